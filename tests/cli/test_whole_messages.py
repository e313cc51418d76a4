"""Advice that can be followed, lists that are whole, and no raw warnings."""

import warnings

import numpy as np
import pytest

import otree_cli
from otree_cli.core.errors import suggestion
from otree_cli.experiments.config import Config
from otree_cli.io import memory
from otree_cli.logs.passes import LogReader


def run_out_of_memory(*_):
    raise MemoryError


@pytest.mark.parametrize("foreseen", [True, False])
@pytest.mark.parametrize("options", ["", "--propensity estimate", "--per-unit sum --unit age"])
def test_a_stream_is_advised_only_where_it_works(otree, log, monkeypatch, options, foreseen):
    log.to_csv("log.csv", index=False)
    if foreseen:
        monkeypatch.setattr(memory, "available_bytes", lambda: 1000)
    else:
        monkeypatch.setattr(LogReader, "whole", run_out_of_memory)
    message = otree(f"fit log.csv --algo argmax --out p.otree {options}", code=2 if foreseen else 1).stderr
    assert ("shortlist" in message) == (not options)
    assert options.partition(" ")[0] in message


def test_the_products_own_keys_are_all_listed_and_a_users_columns_are_not():
    assert suggestion("zzz", Config.model_fields) == f"Choose from: {', '.join(Config.model_fields)}."
    assert suggestion("zzz", map(str, range(5000))).endswith("and 4,986 more.")


@pytest.mark.parametrize("algo", ["argmax", "shortlist"])
@pytest.mark.parametrize("column", ["income", "reward"])
def test_numbers_near_the_limit_give_the_usual_result_and_no_warning(log, column, algo):
    usual = otree_cli.fit(log, algo=algo)[1].estimates["dr"].value
    log[column] = log[column] / log[column].max() * 1e30
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        policy, report = otree_cli.fit(log, algo=algo)
        otree_cli.evaluate(policy, log)
        assert np.isfinite(policy.scores(log).to_numpy()).all()
    assert (report.unit, list(report.features)) == (None, ["age", "city", "income"])
    scale = 1e30 if column == "reward" else 1
    assert report.estimates["dr"].value / scale == pytest.approx(usual, abs=0.1)

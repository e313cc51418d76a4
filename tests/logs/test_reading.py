"""Logs whose first rows mislead, and options that change how a log is read."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.io import text
from otree_cli.io.formats import jsonl
from otree_cli.logs import passes

SHORTLIST = {"algo": "shortlist", "settings": {"bits": 12}}


def coded(codes, seed):
    """`b` pays for the code 007, and `a` for every other, 7 among them."""
    random = np.random.RandomState(seed)
    log = pd.DataFrame({"age": random.randint(18, 80, len(codes)), "code": codes})
    log["action"] = random.choice(["a", "b"], len(codes))
    return log.assign(reward=1 * ((log.code == "007") == (log.action == "b")), propensity=0.5)


@pytest.fixture
def by_code():
    """A policy that reads `code` as text. Also writes later.csv, whose first block has only numeric codes."""
    later = coded(["7", "8"] * 150 + ["007"] * 200, seed=1)
    padding = "x" * (text.BLOCK_BYTES // 250)
    later.assign(padding=[padding] * 300 + ["x"] * 200).to_csv("later.csv", index=False)
    return otree_cli.fit(coded(["7", "8", "007"] * 200, seed=0), text=["code"], **SHORTLIST)[0]


def test_a_late_007_stays_text_when_evaluate_is_given_features(by_code):
    report = otree_cli.evaluate(by_code, "later.csv", features=["code"])
    assert report.action_shares == pytest.approx({"a": 0.6, "b": 0.4})
    assert report.estimates["snips"].value == pytest.approx(1)


def test_a_late_007_stays_text_for_the_policy_compared_against(by_code):
    by_age = otree_cli.fit(coded(["7"] * 200, seed=2), features=["age"], **SHORTLIST)[0]
    report = otree_cli.evaluate(by_age, "later.csv", against=by_code)
    assert report.comparisons[0].value.value == pytest.approx(1, abs=0.1)


@pytest.fixture
def short_head(monkeypatch):
    """A stream's blocks are small, and its look ahead ends within the first 300 rows."""
    monkeypatch.setattr(text, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(passes, "_HEAD_CELLS", 500)


@pytest.mark.usefixtures("short_head")
def test_a_new_key_in_every_chunk_costs_at_most_one_more_pass(log, monkeypatch):
    lines = [row | {f"key{number // 50}": number % 7} for number, row in enumerate(log.to_dict("records"))]
    Path("log.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    passes = []

    def counted_blocks(path, encoding):
        passes.append(path)
        return text.read_blocks(path, encoding)

    monkeypatch.setattr(jsonl, "read_blocks", counted_blocks)
    report = otree_cli.fit("log.jsonl", **SHORTLIST)[1]
    assert report.rows == 600
    assert set(report.features) == {"age", "city", "income", *(f"key{number}" for number in range(12))}
    assert len(passes) <= 2


@pytest.mark.parametrize("algo", ["offset", "shortlist"])
def test_weights_of_one_do_not_hide_the_unit(log, algo):
    log["user_id"] = np.random.RandomState(1).permutation(600) % 150 + 1000
    plain = otree_cli.fit(log, algo=algo)[1]
    weighted = otree_cli.fit(log.assign(ones=1), algo=algo, weight="ones")[1]
    assert (weighted.unit, weighted.units) == ("user_id", 150)
    assert weighted.estimates == plain.estimates


def late_copies():
    """300 distinct rows, and then six copies each of 200 more, shuffled."""
    random = np.random.RandomState(0)
    log = pd.DataFrame({"x": random.random_sample(500).round(6), "action": random.choice(["a", "b"], 500)})
    log = log.assign(reward=random.randint(2, size=500), propensity=0.5)
    later = random.permutation(np.repeat(np.arange(300, 500), 6))
    return log.iloc[[*range(300), *later]]


@pytest.mark.usefixtures("short_head")
def test_copies_that_start_late_in_a_stream_withhold_the_verdict(otree):
    late_copies().to_csv("log.csv", index=False)
    report = otree("fit log.csv --algo shortlist --set bits=12 --out policy --json")
    assert report["verdict"] == "withheld"
    messages = {warning["code"]: warning["message"] for warning in report["warnings"]}
    assert "--unit 'identical rows'" in messages["repeated_rows"]
    assert "unbalanced" not in messages
    remedied = otree_cli.fit("log.csv", unit="identical rows", **SHORTLIST)[1]
    assert "repeated_rows" not in [warning.code for warning in remedied.warnings]
    assert remedied.verdict == "no_gain"


@pytest.mark.usefixtures("short_head")
def test_equal_features_with_actions_drawn_afresh_are_not_repeated_rows(otree):
    log = late_copies()
    random = np.random.RandomState(1)
    log = log.assign(action=random.choice(["a", "b"], len(log)), reward=random.randint(2, size=len(log)))
    log.to_csv("log.csv", index=False)
    report = otree("fit log.csv --algo shortlist --set bits=12 --out policy --json")
    assert (report["verdict"], report["warnings"]) == ("no_gain", [])

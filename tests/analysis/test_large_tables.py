"""A table that is too large to hold is learned from a sample, and judged on all its rows."""

import tracemalloc
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

import otree_cli
from benchmarks import exported_logs
from otree_cli.analysis import pipeline, scheme
from otree_cli.analysis.large_tables import LargeTableScheme
from otree_cli.core import threads
from otree_cli.io import text
from otree_cli.logs import sampling

ROWS = 9000


@pytest.fixture
def sample_of(monkeypatch):
    def limit(rows):
        monkeypatch.setattr(sampling, "_MOST_CELLS", 1000)
        monkeypatch.setattr(sampling, "_SAMPLE_ROWS", rows)
        monkeypatch.setattr(text, "BLOCK_BYTES", 60_000)

    return limit


def campaign(seed=0):
    """`mail` gains 0.3 on half of the rows, and loses as much on the others."""
    random = np.random.RandomState(seed)
    log = pd.DataFrame({"x": random.normal(size=ROWS).round(3), "town": random.choice(list("pqrs"), ROWS)})
    log["action"] = random.choice(["mail", "none"], ROWS)
    log["reward"] = 1 * (random.random_sample(ROWS) < 0.5 + 0.3 * np.sign(log.x) * (log.action == "mail"))
    return log


SHAPES = {
    "plain": (lambda log: log, {}),
    "sorted by action": (lambda log: log.sort_values("action"), {}),
    "sorted by reward": (lambda log: log.sort_values("reward"), {}),
    "with a time": (lambda log: log.assign(time=pd.date_range("2025-01-01", periods=ROWS, freq="min")), {}),
    "with units": (lambda log: log.assign(user_id=[f"u{n // 3}" for n in range(ROWS)]), {}),
    "with lists": (lambda log: log.assign(open="mail|none"), {"eligible": "open"}),
    "by segment": (
        lambda log: log.assign(left=log.reward[::-1].to_numpy()),
        {"by": "town", "outcome": ["left"]},
    ),
    "guarded": (lambda log: log.assign(left=log.reward[::-1].to_numpy()), {"guardrail": "left<=0.2"}),
    "weighted": (lambda log: log.assign(w=1.5 + log.x.abs() % 1), {"sampling_weight": "w"}),
    "priced by row": (lambda log: log.assign(fee=log.x.abs() % 0.002), {"action_cost": {"mail": "fee"}}),
    "a rule": (lambda log: log, {"algo": "rule"}),
    "a rule with units": (
        lambda log: log.assign(user_id=[f"u{n // 3}" for n in range(ROWS)]),
        {"algo": "rule"},
    ),
}


@pytest.mark.parametrize(("shape", "rows"), [*((shape, 3000) for shape in SHAPES), ("plain", ROWS * 2)])
@pytest.mark.slow
def test_a_sampled_table_gives_what_a_whole_one_does(shape, rows, sample_of):
    change, options = SHAPES[shape]
    change(campaign()).to_csv("log.csv", index=False)
    whole = otree_cli.fit("log.csv", propensity="uniform", **options)[1]
    sample_of(rows)
    policy, report = otree_cli.fit("log.csv", propensity="uniform", **options)
    assert (report.rows, report.verdict, report.unit) == (ROWS, "gain", whole.unit)
    assert report.warnings == whole.warnings
    assert ("a random" in report.method + report.notes.get("sample", "")) == (rows < ROWS)
    assert report.gain.value == pytest.approx(whole.gain.value, abs=0.025)
    assert report.control_effects["mail"].value == pytest.approx(
        whole.control_effects["mail"].value, abs=0.01
    )
    assert "training_log" in [warning.code for warning in otree_cli.evaluate(policy, "log.csv").warnings]
    fresh = otree_cli.evaluate(policy, change(campaign(1)))
    assert fresh.verdict == "gain"
    assert fresh.gain.value == pytest.approx(0.15, abs=0.03)


def test_a_policy_that_remembers_its_rows_shows_no_gain_on_noise(sample_of):
    sample_of(3000)
    log = campaign().assign(reward=np.random.RandomState(1).randint(2, size=ROWS))
    report = otree_cli.fit(log.assign(town=[f"t{n % 900}" for n in range(ROWS)]), propensity="uniform")[1]
    assert report.verdict == "no_gain"
    assert abs(report.gain.value) < 0.03


def test_a_row_with_a_blank_unit_is_in_the_same_fold_in_both_passes(sample_of, monkeypatch):
    seen = []
    parts = LargeTableScheme._parts

    def watched(scheme, units):
        seen.append(pd.Series(parts(scheme, units), scheme._lines))
        return seen[-1].to_numpy()

    monkeypatch.setattr(LargeTableScheme, "_parts", watched)
    sample_of(3000)
    campaign().assign(user_id=[f"u{n // 6}" if n % 2 else "" for n in range(ROWS)]).to_csv(
        "log.csv", index=False
    )
    assert otree_cli.fit("log.csv", propensity="uniform")[1].unit == "user_id"
    assert (pd.concat(seen).groupby(level=0).nunique() == 1).all()


def test_a_level_that_only_late_rows_have_is_learned(sample_of):
    log = campaign().assign(town=np.where(np.arange(ROWS) < 7000, "old", "new"))
    log["reward"] = 1 * ((log.town == "new") == (log.action == "mail"))
    log.to_csv("log.csv", index=False)
    sample_of(2000)
    policy = otree_cli.fit("log.csv", propensity="uniform")[0]
    assert list(policy.predict(pd.DataFrame({"x": 0.0, "town": ["old", "new"]}))) == ["none", "mail"]


def test_many_actions_get_the_same_engine_in_blocks(monkeypatch):
    random = np.random.RandomState(0)
    log = pd.DataFrame({"x": random.normal(size=20_000), "action": random.randint(60, size=20_000)})
    log["reward"] = random.normal(size=20_000) + 2 * (log.action == np.where(log.x.abs() < 0.7, 7, 40))
    monkeypatch.setattr(sampling, "_MANY_ACTIONS_SCORES", 100_000)
    policy, report = otree_cli.fit(log, propensity="uniform")
    assert report.model.startswith("auto")
    assert report.verdict == "gain"
    assert list(policy.predict(pd.DataFrame({"x": [-2, 0, 2]}))) == [40, 7, 40]


def test_memory_does_not_grow_with_the_cube_of_the_actions_on_offer():
    random = np.random.RandomState(0)
    oldest = np.arange(1500) // 4
    log = pd.DataFrame({"x": random.normal(size=1500), "reward": random.randint(2, size=1500)})
    log["open"] = [[f"item{first + n}" for n in range(4)] for first in oldest]
    log["action"] = [f"item{n}" for n in oldest + random.randint(4, size=1500)]
    tracemalloc.start()
    try:
        policy = otree_cli.fit(log, propensity="uniform", eligible="open")[0]
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    assert all(chosen in listed for chosen, listed in zip(policy.predict(log), log.open, strict=True))


@pytest.mark.parametrize("shape", ["plain", "with a time", "by segment", "priced by row"])
@pytest.mark.slow
def test_threads_and_tallying_in_blocks_change_no_figure(shape, monkeypatch):
    change, options = SHAPES[shape]
    monkeypatch.setattr(pipeline, "_MOST_GROUPS", 500)

    def figures():
        policy, fitted = otree_cli.fit(change(campaign()), propensity="uniform", **options)
        judged = otree_cli.evaluate(policy, change(campaign(1)), **options)
        assert fitted.verdict == judged.verdict == "gain"
        gains = [
            fitted.gain,
            judged.gain,
            *(point.gain for point in fitted.curve.points + judged.curve.points),
        ]
        return np.array([astuple(gain) for gain in gains])

    at_once = figures()
    monkeypatch.setattr(threads, "_THREADED_ROWS", 0)
    monkeypatch.setattr(scheme, "CACHED_ROWS", 0)
    assert figures() == pytest.approx(at_once)


def test_a_bandits_large_log_gets_the_effects_that_it_gets_in_memory(sample_of):
    case = exported_logs.thompson([0.1, 0.11, 0.2], 0.1, np.random.RandomState(0), days=20)
    case.log.sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    whole = otree_cli.fit("log.csv")[1].control_effects["c"]
    sample_of(3000)
    report = otree_cli.fit("log.csv")[1]
    assert "adaptive" in report.notes
    assert astuple(report.control_effects["c"]) == pytest.approx(astuple(whole), abs=0.01)

"""Totals for very many people are evaluated as their rows would be, without a row for each."""

import itertools

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.features.columns import read_labels
from otree_cli.io.frames import from_frame
from otree_cli.logs import counts

RATES = {("old", "A"): 0.1, ("old", "B"): 0.3, ("new", "A"): 0.5, ("new", "B"): 0.3004}


def totals(people):
    """A third of each segment got B."""
    rows = [
        (segment, action, bought, round(people * (1 + (action == "A")) / 6 * (rate if bought else 1 - rate)))
        for (segment, action), rate in RATES.items()
        for bought in (0, 1)
    ]
    return pd.DataFrame(rows, columns=["segment", "action", "reward", "users"])


@pytest.fixture(autouse=True)
def few_are_expanded(monkeypatch):
    monkeypatch.setattr(counts, "_MOST_EXPANDED", 0)
    monkeypatch.setattr(counts, "_SAMPLE", 3000)


@pytest.mark.parametrize("algo", ["auto", "rule", "shortlist"])
def test_200_million_people_give_the_textbook_interval(algo):
    log = totals(200_000_000)
    report = otree_cli.fit(log, algo=algo, weight="users", propensity="frequency", by="segment")[1]
    assert report.rows == log.users.sum() == sum(action.rows for action in report.actions)
    assert (report.verdict, report.warnings, "totals" in report.notes) == ("gain", [], True)
    variance = sum(p * (1 - p) / 4 / (2e8 * (1 + (action == "A")) / 6) for (_, action), p in RATES.items())
    effect = report.control_effects["B"]
    assert effect.value == pytest.approx(0.0002, abs=2e-6)
    assert effect.high - effect.low == pytest.approx(2 * 1.96 * variance**0.5, rel=0.04)
    assert [estimate.value for estimate in report.estimates.values()] == pytest.approx([0.4] * 4, abs=1e-4)
    assert report.segments["old"].rows == 100_000_000
    assert report.effective_sample_size == pytest.approx(1e8 / (0.5 * 3 + 0.5 * 1.5), rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 0.2, "sequential": True, "clip": 0.4},
        {"outcome": "returned", "guardrail": "returned<=0.5", "action_cost": {"B": 0.05}, "min_effect": 0.01},
        {"eligible": "open", "winsorize": 0.99, "baseline": "A"},
    ],
)
def test_the_figures_are_those_of_a_row_for_each(monkeypatch, options):
    log = totals(18_000).assign(plan=lambda rows: np.where(rows.segment == "old", "B", "A"), open="A|B")
    log = pd.concat([log.assign(returned=0), log.assign(returned=1, users=log.users // 10)])
    options |= {"decisions": "plan", "weight": "users", "propensity": "frequency", "features": "segment"}
    short = otree_cli.evaluate(None, log, **options)
    monkeypatch.setattr(counts, "_MOST_EXPANDED", 10**6)
    full = otree_cli.evaluate(None, log, **options)
    assert ("totals" in short.notes, "totals" in full.notes) == (True, False)
    for key in ("rows", "verdict", "guardrails"):
        assert getattr(short, key) == getattr(full, key)
    assert [warning.code for warning in short.warnings] == [warning.code for warning in full.warnings]
    assert short.effective_sample_size == pytest.approx(full.effective_sample_size)
    assert (short.rows_needed or 0) == pytest.approx(full.rows_needed or 0, rel=0.1)
    for one, other in ((short.gain, full.gain), (short.logged, full.logged)):
        assert one.value == pytest.approx(other.value, abs=0.002)
        assert one.high - one.low == pytest.approx(other.high - other.low, rel=0.06)


def test_totals_with_units_keep_a_row_for_each():
    log = pd.concat([totals(600).assign(user_id=number) for number in range(20)])
    report = otree_cli.fit(log, algo="shortlist", weight="users", propensity="frequency")[1]
    assert (report.rows, "totals" in report.notes) == (log.users.sum(), False)


def faint(seed):
    """Mail adds 0.0003 in one region and takes as much in the other. The device changes nothing."""
    random = np.random.RandomState(seed)
    rows = []
    for region, device, action in itertools.product(["EU", "US"], ["app", "web"], ["mail", "none"]):
        sold = random.binomial(50_000_000, 0.02 + 0.0003 * (action == "mail") * (1 if region == "EU" else -1))
        rows += [(region, device, action, 1, sold), (region, device, action, 0, 50_000_000 - sold)]
    return pd.DataFrame(rows, columns=["region", "device", "action", "reward", "users"])


@pytest.mark.parametrize("algo", ["auto", "rule"])
def test_an_effect_that_only_all_the_people_show_is_learned_and_holds_on_a_new_test(algo):
    policy, report = otree_cli.fit(faint(0), algo=algo, weight="users", propensity="uniform")
    assert policy.predict(pd.DataFrame({"region": ["EU", "US"], "device": "app"})).tolist() == [
        "mail",
        "none",
    ]
    assert report.recommendation.kind == "policy"
    assert [report.gain.value, report.curve.stop.gain.value] == pytest.approx([0.00015] * 2, abs=0.00006)
    assert otree_cli.evaluate(policy, faint(1)).verdict == "gain"
    assert [warning.code for warning in otree_cli.evaluate(policy, faint(0)).warnings] == ["training_log"]


def test_a_rare_action_is_in_the_sample_and_rare_rewards_are_not_favoured():
    rare = pd.DataFrame(
        {"segment": "old", "action": ["C", *"A" * 20], "reward": np.arange(21) + 2, "users": 1}
    )
    table = from_frame(pd.concat([totals(10**7), rare]))
    sample = counts.split_totals(table, "users", read_labels(table, "action").codes, learning=True).sample
    assert (sample[8], sample[9:].sum()) == (1, 0)

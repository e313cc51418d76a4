import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.analysis import evaluating as evaluation
from otree_cli.evaluation.intervals import TAIL, critical_value


@pytest.fixture
def exact():
    """`a` pays 1 for the young, `b` for the old, and `c` never. Every row is there with every action."""
    rows = [(age, action) for age in range(20, 60) for action in "abc"] * 5
    frame = pd.DataFrame(rows, columns=["age", "action"]).sample(frac=1, random_state=0)
    plan = np.where(frame.age < 40, "a", "b")
    return frame.assign(
        plan=plan, reward=1 * (frame.action == plan), propensity=1 / 3, cost=frame.action == "c"
    )


@pytest.mark.parametrize("streamed", [False, True])
def test_epsilon_values_the_exact_chances(exact, monkeypatch, streamed):
    monkeypatch.setattr(evaluation, "_SMALL_BYTES", -1 if streamed else 1e9)
    policy = otree_cli.new_policy(actions=["c", "b", "a"])
    for plan, action, reward in exact[["plan", "action", "reward"]].to_numpy():
        policy.learn({"plan": plan}, action, reward)
    for report in [
        otree_cli.evaluate(policy, exact, epsilon=0.3, outcome="cost", baseline="a"),
        otree_cli.evaluate(None, exact, decisions="plan", epsilon=0.3, outcome="cost", baseline="a"),
    ]:
        assert report.estimates["ips"].value == pytest.approx(0.8)
        assert report.estimates["dr"].value == pytest.approx(0.8, abs=0.02)
        assert report.outcomes["cost"].gain.value == pytest.approx(0.1, abs=0.01)
        assert report.action_shares == pytest.approx({"a": 0.45, "b": 0.45, "c": 0.1})
        assert "epsilon 0.3" in report.model


def test_exploring_what_the_log_never_tried_gets_no_verdict(exact):
    log = exact[exact.action != "c"].assign(propensity=0.5)
    policy = otree_cli.new_policy(actions=["a", "b", "c"])
    policy.learn({}, "a", 1)
    policy.learn({}, "b", 0)
    policy.learn({}, "c", 0)
    assert otree_cli.evaluate(policy, log).verdict == "no_gain"
    assert otree_cli.evaluate(policy, log, epsilon=0.6).warnings[0].code == "no_overlap"
    with pytest.raises(otree_cli.InputError, match="Leave out --epsilon"):
        otree_cli.evaluate(None, log, probability="propensity", epsilon=0.1)


def intervals(content, path=""):
    if isinstance(content, dict) and content.keys() >= {"value", "low", "high"}:
        yield path, content
    elif isinstance(content, dict | list):
        for key, part in content.items() if isinstance(content, dict) else enumerate(content):
            yield from intervals(part, f"{path}.{key}")


def test_sequential_widens_every_interval_and_moves_no_estimate(log):
    policy, _ = otree_cli.fit(log[:200], algo="shortlist")
    later = log[200:].assign(other="mail", visits=log.income[200:] // 1000)
    options = {"by": "city", "outcome": "visits", "decisions": "other", "min_effect": 0.1}
    plain, wide = (otree_cli.evaluate(policy, later, sequential=flag, **options) for flag in (False, True))
    narrow = dict(intervals(plain.to_json()))
    widened = {
        path: interval for path, interval in intervals(wide.to_json()) if interval["low"] < interval["high"]
    }
    assert {path.split(".")[1] for path in widened} >= {
        "gain",
        "segments",
        "outcomes",
        "comparisons",
        "curve",
    }
    for path, interval in widened.items():
        assert interval["value"] == narrow[path]["value"]
        assert interval["high"] - interval["low"] > 1.5 * (narrow[path]["high"] - narrow[path]["low"]), path
    assert wide.rows_needed > 1.5 * plain.rows_needed


def test_the_boundary_holds_at_every_look_where_a_plain_one_does_not():
    rows = np.arange(1, 2001) * 50
    sums = np.random.RandomState(0).normal(size=(1000, len(rows))).cumsum(axis=1) * 50**0.5
    errors = np.abs(sums) / np.sqrt(rows)
    assert 0.02 < (errors > [critical_value(TAIL, count) for count in rows]).any(axis=1).mean() < 0.05
    assert (errors > critical_value(TAIL)).any(axis=1).mean() > 0.5

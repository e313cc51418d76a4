import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli import InputError
from otree_cli.analysis import evaluating
from otree_cli.io import text


def stream(log, **options):
    return otree_cli.fit(log, algo="offset-linear", **options)


@pytest.fixture
def long_log(log):
    frame = pd.concat([log] * 4, ignore_index=True)
    random = np.random.RandomState(0)
    frame["income"] += np.arange(2400)
    frame["action"] = random.permutation(frame.action)
    best = np.where(frame.age < 45, "mail", "None")
    frame["reward"] = 1 * (random.random_sample(2400) < np.where(frame.action == best, 0.85, 0.15))
    frame.loc[1500, "income"] = np.nan
    frame.to_csv("log.csv", index=False)
    return frame


def test_chunks_formats_and_stated_facts_change_nothing(long_log, monkeypatch):
    policy, whole = stream("log.csv")
    assert whole.verdict == "gain"
    assert "understates" in whole.method
    long_log.to_parquet("log.parquet")
    monkeypatch.setattr(text, "BLOCK_BYTES", 5000)
    stated = {"actions": ["None", "007", "mail"], "reward_range": (0, 1)}
    for other, report in (
        stream("log.csv"),
        stream("log.parquet"),
        stream("log.csv", **stated),
        stream(long_log),
    ):
        assert report.estimates["dr"].high == pytest.approx(whole.estimates["dr"].high)
        assert (other.predict("log.csv") == policy.predict(long_log)).all()


def test_an_action_or_a_reward_that_comes_late_is_found(long_log, monkeypatch):
    long_log.loc[2300, "action"] = "late"
    long_log.loc[2350, "reward"] = 5
    long_log.to_csv("log.csv", index=False)
    monkeypatch.setattr(text, "BLOCK_BYTES", 5000)
    policy, report = stream("log.csv")
    assert (policy.actions, policy._decider.reward_transform.reward_range, report.rows) == (
        ("007", "late", "mail", "None"),
        (0, 5),
        2400,
    )


def test_a_streamed_evaluation_agrees_with_one_in_memory(long_log, monkeypatch):
    policy, _ = stream("log.csv")
    in_memory = otree_cli.evaluate(policy, "log.csv")
    monkeypatch.setattr(evaluating, "_SMALL_BYTES", 0)
    streamed = otree_cli.evaluate(policy, "log.csv")
    assert streamed.estimates["ips"].low == pytest.approx(in_memory.estimates["ips"].low)
    assert streamed.estimates["dr"].low < in_memory.estimates["snips"].value < streamed.estimates["dr"].high
    assert [warning.code for warning in streamed.warnings] == ["training_log"]


def test_a_sorted_stream_gets_a_warning_and_no_estimate(long_log):
    report = stream(long_log.sort_values("action"))[1].to_json()
    assert (report["verdict"], report["warnings"][0]["code"]) == ("withheld", "sorted_log")
    assert report["estimates"]["dr"] == {"value": None, "low": None, "high": None}


def test_a_sorted_stream_gives_no_estimate_of_another_policy_either(long_log, monkeypatch):
    policy, _ = stream(long_log)
    monkeypatch.setattr(evaluating, "_SMALL_BYTES", -1)
    report = otree_cli.evaluate(policy, long_log.sort_values("action"), against=policy).to_json()
    assert report["comparisons"][0]["value"] == {"value": None, "low": None, "high": None}


def test_a_stream_that_contradicts_what_was_stated_is_refused(long_log):
    with pytest.raises(InputError, match=r"line \d+: the action '007' is not in --actions"):
        stream("log.csv", actions=["mail", "None"])
    with pytest.raises(InputError, match="outside --reward-range"):
        stream("log.csv", reward_range=(0, 0.5))


def test_a_row_is_scored_before_it_is_learned_from():
    random = np.random.RandomState(0)
    noise = pd.DataFrame(random.normal(size=(1000, 300))).assign(
        action=random.randint(2, size=1000), reward=random.randint(2, size=1000)
    )
    policy, report = stream(noise, propensity="uniform")
    assert report.estimates["dr"].low < 0.5 < report.estimates["dr"].high
    assert otree_cli.evaluate(policy, noise).estimates["dr"].low > 0.55  # Afterwards it remembers the noise.

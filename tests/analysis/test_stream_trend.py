"""A stream's learner does not credit an action with the good times in which it was ramped up."""

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.core.log import ActionSet, Log
from otree_cli.evaluation.trend import RunningTrend
from otree_cli.io import text

ROWS = 3000
STEP = 1.0 * (np.arange(ROWS) >= ROWS // 2)


def ramp_up(progress=STEP, shares=(0.15, 0.85)):
    """`offer` always pays 0.15 less than `plain`, whose mean rises from 0.25 to 0.85."""
    random = np.random.RandomState(3)
    share = np.interp(progress, [0, 1], shares)
    offered = random.random_sample(ROWS) < share
    return pd.DataFrame(
        {
            "time": pd.date_range("2025-01-01", periods=ROWS, freq="17min"),
            "device": random.choice(["phone", "desk"], ROWS),
            "action": np.where(offered, "offer", "plain"),
            "propensity": np.where(offered, share, 1 - share),
            "reward": 1.0 * (random.random_sample(ROWS) < 0.25 + 0.6 * progress - 0.15 * offered),
        }
    )


def scores(log, algo="shortlist", **options):
    if algo == "bilinear":
        options["action_features"] = pd.DataFrame({"name": ["offer", "plain"], "kind": ["a", "b"]})
    policy, _ = otree_cli.fit(log, algo=algo, **options)
    return policy.scores(ramp_up()[:50])[["score_offer", "score_plain"]].mean().to_numpy()


SHAPES = {
    "step": lambda: ramp_up(),
    "gradual": lambda: ramp_up(np.linspace(0, 1, ROWS)),
    "by day": lambda: ramp_up().assign(time=lambda log: log.time.dt.floor("D")),
    "shuffled": lambda: ramp_up().sample(frac=1, random_state=0),
    "newest first": lambda: ramp_up()[::-1],
    "huge first": lambda: ramp_up().assign(reward=lambda log: log.reward.mask(log.index == 0, 1e4)),
    "huge late": lambda: ramp_up().assign(reward=lambda log: log.reward.mask(log.index == 2000, 1e4)),
}


@pytest.mark.parametrize(
    ("shape", "algo"),
    [*((shape, "shortlist") for shape in SHAPES), ("step", "bilinear"), ("step", "sparse-ucb")],
)
def test_scores_are_those_of_the_average_time(shape, algo):
    offer, plain = scores(SHAPES[shape](), algo)
    assert offer - plain == pytest.approx(-0.15, abs=0.1)
    assert plain == pytest.approx(0.55, abs=0.1)


def test_fixed_chances_get_no_correction():
    log = ramp_up(shares=(0.3, 0.3))
    assert scores(log, drop=["time"]).tolist() == scores(log.drop(columns="time")).tolist()


def test_where_a_chunk_ends_changes_nothing(monkeypatch):
    ramp_up().to_csv("log.csv", index=False)
    policy, report = otree_cli.fit("log.csv", algo="shortlist")
    monkeypatch.setattr(text, "BLOCK_BYTES", 5000)
    chunked, chunked_report = otree_cli.fit("log.csv", algo="shortlist")
    assert chunked_report.estimates["dr"].high == pytest.approx(report.estimates["dr"].high)
    pd.testing.assert_frame_equal(chunked.scores("log.csv"), policy.scores("log.csv"))


def test_a_rows_trend_comes_from_earlier_rows_alone():
    frame = ramp_up()

    def trend(rewards):
        feedback = (1 * (frame.action == "offer").to_numpy(), rewards, frame.propensity.to_numpy())
        return RunningTrend().before_each(Log(None, *feedback, ActionSet(2), times=np.arange(ROWS)))

    rewards = frame.reward.to_numpy()
    flipped = np.where(np.arange(ROWS) < 2000, rewards, 1 - rewards)
    assert np.flatnonzero(trend(rewards) != trend(flipped))[0] == 2001

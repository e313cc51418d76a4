"""One huge reward does not upset a stream's learner, and large rewards that recur still count."""

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.algorithms.shared.adagrad import within

NAMES = ["a", "b", "c"]
SHOPS = pd.DataFrame({"shop": ["for a", "for b", "for c"]})


def fit(log, algo):
    options = {"action_features": pd.DataFrame({"name": NAMES, "kind": NAMES})} if algo == "bilinear" else {}
    return otree_cli.fit(log, algo=algo, propensity="uniform", **options)[0]


def clicks():
    random = np.random.RandomState(0)
    shops, actions = random.randint(3, size=(2, 2000))
    rewards = 1.0 * (random.random_sample(2000) < np.where(shops == actions, 0.7, 0.2))
    return pd.DataFrame(
        {"shop": SHOPS.shop.to_numpy()[shops], "action": np.take(NAMES, actions), "reward": rewards}
    )


@pytest.mark.parametrize("row", [0, 1, 40, 1995])
@pytest.mark.parametrize(
    ("algo", "huge"), [("shortlist", 1e4), ("shortlist", -1e4), ("bilinear", 1e4), ("sparse-ucb", 1e4)]
)
def test_other_contexts_keep_their_scores_and_choices(algo, huge, row):
    log = clicks()
    usual = fit(log, algo).scores(SHOPS).to_numpy()
    log.loc[row, "reward"] = huge
    policy = fit(log, algo)
    others = (SHOPS.shop != log.shop[row]).to_numpy()
    scores = policy.scores(SHOPS).to_numpy()
    assert scores[others] == pytest.approx(usual[others], abs=0.1)
    assert (np.array(policy.predict(SHOPS)) == NAMES)[others].all()
    assert log.reward.min() <= scores.min() <= scores.max() <= log.reward.max()


@pytest.mark.parametrize("algo", ["thompson", "shortlist", "bilinear", "sparse-ucb"])
def test_no_score_leaves_the_range_even_far_from_the_rows(algo):
    random = np.random.RandomState(0)
    log = pd.DataFrame({"size": random.normal(size=1000), "action": random.choice(NAMES, 1000)})
    log["reward"] = 1 * ((log["size"] > 0) == (log.action == "a"))
    scores = fit(log, algo).scores(pd.DataFrame({"size": np.linspace(-9, 9, 19)})).to_numpy()
    assert 0 <= scores.min() <= scores.max() <= 1


def test_bounded_scores_keep_their_order():
    bounded = within(np.array([-200, -0.02, -0.01, 0, 0.3, 1, 1.001, 50]), 0, 1)
    assert bounded == pytest.approx([0, 0, 0, 0, 0.3, 1, 1, 1], abs=1e-5)
    assert (np.diff([0, *bounded, 1]) > 0).all()


def test_an_action_that_wins_only_by_rare_large_orders_is_chosen():
    random = np.random.RandomState(0)
    rare = random.random_sample(20_000) < 0.5
    small = (random.random_sample(20_000) < np.where(rare, 0.2, 0.3)) * random.uniform(10, 30, 20_000)
    large = rare * (random.random_sample(20_000) < 0.005) * 2000
    log = pd.DataFrame({"shop": random.choice(SHOPS.shop, 20_000), "action": np.where(rare, "b", "a")})
    assert set(fit(log.assign(reward=small + large), "shortlist").predict(SHOPS)) == {"b"}

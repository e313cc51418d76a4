from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from otree_cli import AutoPolicy, EpsilonGreedy, KernelUCB, LinearThompson, LinUCB, Shortlist, SquareCB


def documents(rows, actions, random):
    """Three words of a document belong to its label, and five to nothing."""
    labels = random.randint(actions, size=rows)
    words = np.hstack(
        [
            4 * labels[:, None] + random.randint(4, size=(rows, 3)),
            4 * actions + random.randint(200, size=(rows, 5)),
        ]
    )
    features = csr_matrix(
        (np.ones(words.size), words.ravel(), 8 * np.arange(rows + 1)), (rows, 4 * actions + 200)
    )
    features.sum_duplicates()
    return features, labels


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-500, -20)])
def test_the_search_finds_what_scoring_every_action_finds(low, high):
    random = np.random.RandomState(0)
    features, labels = documents(62_000, 100, random)
    actions = np.where(random.random_sample(62_000) < 0.1, labels, random.randint(100, size=62_000))
    log = (features[2000:], actions[2000:], np.where(actions == labels, high, low)[2000:])
    policies = [Shortlist(candidates=candidates).fit(*log) for candidates in (4, "all")]
    short, flat = ((policy.predict(features[:2000]) == labels[:2000]).mean() for policy in policies)
    assert short >= 0.97 * flat > 0.9
    # Words that belong to no label nominate by chance. So a search, if one runs, misses some best scores.
    noise = features[:200].multiply(np.arange(features.shape[1]) >= 400).tocsr()
    noise.eliminate_zeros()
    searched, scored = (
        policy.predict(noise) == policy.decision_function(noise).argmax(axis=1) for policy in policies
    )
    assert scored.all()
    assert not searched.all()


def test_rare_noisy_rewards_are_not_chased():
    random = np.random.RandomState(0)
    features = random.normal(size=(100_000, 20))
    actions = random.randint(2, size=100_000)
    rewards = random.random_sample(100_000) < 0.02 + 0.008 * (actions == (features[:, 0] > 0))
    assert (
        Shortlist().fit(features, actions, rewards).predict(features) == (features[:, 0] > 0)
    ).mean() > 0.65


@pytest.mark.parametrize(
    ("kind", "settings", "distinct"),
    [
        (EpsilonGreedy, {"epsilon": 0.3}, 3),
        (LinearThompson, {"alpha": 1}, 3),
        (SquareCB, {"gamma": 2}, 3),
        (LinUCB, {}, 1),
        (KernelUCB, {"landmarks": 12}, 1),
    ],
)
def test_a_player_returns_the_true_chance_of_what_it_played(kind, settings, distinct):
    features = np.random.RandomState(0).normal(size=(12, 2))
    player = kind(**settings, random_state=0).start(3, 2)
    player.play_stream(features, 1 * (features[:, 0] > 0))
    plays = Counter(player.play(np.array([0.1, 2.0])) for _ in range(3000))
    assert len(plays) == distinct
    assert sum(chance for _, chance in plays) == pytest.approx(1)
    for (_, chance), count in plays.items():
        assert count / 3000 == pytest.approx(chance, abs=0.035)


def test_auto_plays_a_kernel_on_dense_rows_and_learns_a_ring():
    features = np.random.RandomState(0).normal(size=(3000, 2))
    labels = 1 * (np.hypot(*features.T) > 1.2)
    auto = AutoPolicy(random_state=0).start(2, 2)
    linear = LinUCB().start(2, 2)
    errors = [(player.play_stream(features, labels) != labels)[1500:].mean() for player in (auto, linear)]
    assert auto.weights_ == {"kernel-ucb": 1.0}
    assert errors[0] < 0.1 < 0.3 < errors[1]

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
    short, flat = (
        (Shortlist(candidates=n).fit(*log).predict(features[:2000]) == labels[:2000]).mean()
        for n in (4, "all")
    )
    assert short >= 0.97 * flat > 0.9


def test_rare_noisy_rewards_are_not_chased():
    random = np.random.RandomState(0)
    features = random.normal(size=(100_000, 20))
    actions = random.randint(2, size=100_000)
    rewards = random.random_sample(100_000) < 0.02 + 0.008 * (actions == (features[:, 0] > 0))
    assert (
        Shortlist().fit(features, actions, rewards).predict(features) == (features[:, 0] > 0)
    ).mean() > 0.65


@pytest.mark.parametrize("kind", [EpsilonGreedy, LinearThompson, SquareCB, LinUCB, KernelUCB])
def test_a_player_returns_the_true_chance_of_what_it_played(kind):
    random = np.random.RandomState(0)
    player = kind(random_state=0).start(3, 2)
    player.play_stream(features := random.normal(size=(12, 2)), 1 * (features[:, 0] > 0))
    plays = [player.play(np.array([0.1, 2.0])) for _ in range(3000)]
    for action, chance in set(plays):
        assert plays.count((action, chance)) / 3000 == pytest.approx(chance, abs=0.035)


def test_auto_plays_a_kernel_on_dense_rows_and_learns_a_ring():
    features = np.random.RandomState(0).normal(size=(3000, 2))
    labels = 1 * (np.hypot(*features.T) > 1.2)
    auto = AutoPolicy(random_state=0).start(2, 2)
    linear = LinUCB().start(2, 2)
    errors = [(player.play_stream(features, labels) != labels)[1500:].mean() for player in (auto, linear)]
    assert auto.weights_ == {"kernel-ucb": 1.0}
    assert errors[0] < 0.1 < 0.3 < errors[1]

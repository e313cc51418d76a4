"""A policy's compiled `play` and `choose_then_update` beside the plain loops of `OnlinePolicy`."""

import numpy as np
import pytest
from scipy import sparse

from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.arrays import as_rows
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import EstimatesRewards, OnlinePolicy

ROUNDS = 200
WIDTH = 8
# `auto` plays one of the others, and `perceptron` is told every label in play.
PLAYERS = [name for name in ALGORITHMS if ALGORITHMS[name].can("online")]
BANDITS = [name for name in PLAYERS if name not in ("auto", "perceptron")]
SETTINGS = {
    "banditron": {"gamma": 0.3},
    "kernel-ucb": {"landmarks": 10},
}
pytestmark = pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])


def new(name, count):
    return ALGORITHMS[name].load()(**SETTINGS.get(name, {})).new_policy(count, WIDTH)


def draw(container, count):
    """Contexts, and what each action pays: often nothing, and else a fraction."""
    random = np.random.RandomState(0)
    features = random.normal(size=(ROUNDS, WIDTH)) * (random.random_sample((ROUNDS, WIDTH)) < 0.4)
    features[np.arange(ROUNDS), random.randint(WIDTH, size=ROUNDS)] = 1
    payoffs = np.clip(features @ random.normal(size=(WIDTH, count)) / 2, 0, 1).astype(np.float32)
    return as_rows(container(features)), payoffs.astype(float), random


def assert_learned_alike(compiled, plain, rows, offered):
    assert compiled.decide(rows, offered).tolist() == plain.decide(rows, offered).tolist()
    chances = [policy.distribution(rows, offered).table(offered.count) for policy in (compiled, plain)]
    np.testing.assert_allclose(*chances, atol=1e-5)
    if isinstance(plain, EstimatesRewards):
        np.testing.assert_allclose(compiled.scores(rows, offered), plain.scores(rows, offered), atol=1e-5)


@pytest.mark.parametrize("name", BANDITS)
def test_play(name, container):
    rows, payoffs, random = draw(container, 7)
    offered = ActionSet(7)
    paid = as_rows(sparse.csr_matrix(payoffs))
    draws = random.random_sample(ROUNDS)
    compiled = new(name, 7)
    plain = new(name, 7)
    for part in (slice(0, 70), slice(70, ROUNDS)):
        rounds = (rows[part], offered, paid[part], draws[part])
        assert compiled.play(*rounds).tolist() == OnlinePolicy.play(plain, *rounds).tolist()
    assert_learned_alike(compiled, plain, rows, offered)


@pytest.mark.parametrize("name", ["shortlist", "offset-linear"])
@pytest.mark.parametrize("limited", [False, True])
def test_choose_then_update(name, limited, container):
    """The others have no loop of their own."""
    rows, payoffs, random = draw(container, 7)
    actions = random.randint(7, size=ROUNDS)
    allowed = (random.random_sample((ROUNDS, 7)) < 0.5) | (np.arange(7) == actions[:, None])
    offered = ActionSet(7, allowed, usable=np.arange(7) != 2) if limited else ActionSet(7)
    log = Log(rows, actions, payoffs[np.arange(ROUNDS), actions], random.uniform(0.1, 1, ROUNDS), offered)
    compiled = new(name, 7)
    plain = new(name, 7)
    assert (
        compiled.choose_then_update(log)[0].tolist()
        == OnlinePolicy.choose_then_update(plain, log)[0].tolist()
    )
    assert_learned_alike(compiled, plain, rows, offered)

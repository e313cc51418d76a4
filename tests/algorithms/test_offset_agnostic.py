"""`offset-agnostic` learns from exploring rounds alone in play, through every interface."""

import numpy as np
import pytest

import otree_cli
from otree_cli.algorithms.offset_perceptron import AgnosticOffsetTree
from otree_cli.core.arrays import as_rows
from otree_cli.core.log import ActionSet, Log


@pytest.mark.parametrize(("propensity", "expected"), [(1 - 1e-6, "a"), (0.5, "b")])
def test_a_live_policy_learns_nothing_from_greedy_rounds(propensity, expected):
    """A policy from `new_policy` also learns its rows again as it grows, by the same rule."""
    policy = otree_cli.new_policy("offset-agnostic", ["a", "b"], c=1e-9, epsilon=0)
    assert policy.decide({"x": 1})[0] == "a"
    for reward in [1] + [0] * 100:
        policy.learn({"x": 1}, "a", reward, propensity)
    assert policy.decide({"x": 1})[0] == expected


def test_without_its_draws_it_learns_each_action_equally_often():
    """Each row has a feature of its own, so the rows that were learned show in the weights."""
    rounds, epsilon = 3000, 0.3
    random = np.random.RandomState(0)
    actions = np.where(random.random_sample(rounds) < epsilon, random.randint(2, size=rounds), 0)
    propensities = np.where(actions == 0, 1 - epsilon / 2, epsilon / 2)
    policy = AgnosticOffsetTree().new_policy(2, rounds)
    policy.learn(Log(as_rows(np.eye(rounds)), actions, np.zeros(rounds), propensities, ActionSet(2)))
    learned = policy.weights[:, 0] != 0
    assert learned[actions == 1].all()
    assert learned[actions == 0].sum() == pytest.approx(rounds * epsilon / 2, rel=0.1)

import itertools

import numpy as np
import pytest

from otree_cli.core.log import ActionSet, Log
from otree_cli.learners.scorers import Constant
from otree_cli.reductions.bracket import balanced_tree
from otree_cli.reductions.tournament import tournament, train_filter_tree, train_importance_weighted


def cheapest_defeat(count, eliminations, label, importances=None):
    """The least weight of wrong matches that defeats the label, over all ways that they can go."""
    bracket, usual = tournament(count, eliminations)
    importances = importances or usual
    costs = []
    for answers in itertools.product([False, True], repeat=len(bracket.matches)):
        slots = list(range(count))
        cost = 0
        for (left, right), importance, answer in zip(bracket.matches, importances, answers, strict=True):
            winner, loser = (slots[right], slots[left]) if answer else (slots[left], slots[right])
            cost += importance * (loser == label != winner)
            slots += [winner, loser]
        if slots[bracket.champion] != label:
            costs.append(cost)
    return min(costs)


@pytest.mark.parametrize(
    ("count", "eliminations"), [(2, 1), (5, 1), (2, 2), (3, 2), (5, 2), (6, 2), (2, 4), (3, 4), (4, 4)]
)
def test_defeating_a_label_takes_wrong_matches_worth_the_eliminations(count, eliminations):
    assert min(cheapest_defeat(count, eliminations, label) for label in range(count)) == eliminations


def test_the_last_match_must_weigh_most():
    """With the final rounds weighted the other way round, three wrong matches would beat four lives."""
    importances = tournament(3, 4)[1]
    assert importances[-3:] == [1, 1, 2]
    assert min(cheapest_defeat(3, 4, label, [*importances[:-3], 2, 2, 1]) for label in range(3)) == 3


def test_a_match_trains_on_the_examples_whose_label_is_exactly_one_of_its_players():
    seen = []

    def left_wins(rows, examples):
        seen.append(rows.tolist())
        return Constant(-1)

    log = Log(
        np.zeros((4, 1)), np.array([0, 1, 2, 2]), np.array([1, 1, 1, 0.0]), np.full(4, 1 / 3), ActionSet(3)
    )
    model = train_importance_weighted(log, 2, left_wins)
    assert seen == [[0, 1], [0, 2], [1, 2], [1, 0], [0, 1]]
    assert model.decide(log.features, log.offered).tolist() == [0] * 4


def test_the_filter_tree_weighs_a_node_by_the_gap_between_its_players():
    seen = []

    def right_wins(rows, examples):
        seen.append((examples.labels[0], examples.weights[0]))
        return Constant(1)

    train_filter_tree(np.zeros((1, 1)), np.array([[5.0, 1, 0, 3]]), balanced_tree(range(4)), right_wins)
    assert seen == [(False, 4), (True, 3), (True, 2)]

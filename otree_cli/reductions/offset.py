"""The Offset Tree (Beygelzimer and Langford 2009): partial feedback, reduced to binary classification."""

import numpy as np

from otree_cli.core.arrays import Bools, Floats
from otree_cli.core.log import Log
from otree_cli.learners.scorers import Scorer
from otree_cli.reductions.bracket import Bracket, TrainedBracket
from otree_cli.reductions.weighting import MatchTrainer, WeightedExamples


def offset_examples(
    sides: Bools, rewards: Floats, propensities: Floats, offset: float | Floats
) -> WeightedExamples:
    """Turn logged choices between two sides into binary examples, of weight `|reward - offset| / p`.

    A reward below the offset is evidence for the side that was not taken.
    """
    surplus = rewards - offset
    return WeightedExamples(labels=sides == (surplus >= 0), weights=np.abs(surplus) / propensities)


def passes_filter(sides: Bools, choices: Bools) -> Bools:
    """A row climbs past a node only if the node picks the side that the row's action is on."""
    return np.equal(sides, choices)


def train_offset_tree(log: Log, tree: Bracket, train: MatchTrainer, offset: float | Floats) -> TrainedBracket:
    """Train each node, from the leaves up, on the rows that survive the nodes below it.

    `offset` is a number, or a cross-fitted reward for each row and action, whose mean over a node's two
    contestants is then used.
    """
    survivors = dict(enumerate(log.rows_by_action()))
    nodes: list[Scorer] = []
    contests = tree.contested(log.allowed)
    for node, (left, right) in enumerate(tree.matches):
        on_left = survivors.pop(left)
        on_right = survivors.pop(right)
        byes = np.zeros(0, np.intp)
        if (contested := contests[node]) is not None:
            byes = np.concatenate([rows[~contested[rows]] for rows in (on_left, on_right)])
            on_left = on_left[contested[on_left]]
            on_right = on_right[contested[on_right]]
        rows = np.concatenate([on_left, on_right])
        sides = np.arange(len(rows)) >= len(on_left)
        level = offset
        if isinstance(offset, np.ndarray):
            below = tree.with_classifiers(nodes)
            opponents_of_left = below.occupants(right, log.features, on_left)
            opponents_of_right = below.occupants(left, log.features, on_right)
            opponents = np.concatenate([opponents_of_left, opponents_of_right])
            level = (offset[rows, log.actions[rows]] + offset[rows, opponents]) / 2
        nodes.append(train(rows, offset_examples(sides, log.rewards[rows], log.propensities[rows], level)))
        if tree.winner(node) != tree.champion:
            winners = rows[passes_filter(sides, nodes[-1].score(log.features, rows) > 0)]
            survivors[tree.winner(node)] = np.concatenate([winners, byes])
    return tree.with_classifiers(nodes)

"""Two routes from weighted multiclass examples to binary ones that need no tournament.

As for the tournament, a row is an example of its own action, weighing reward over propensity.
"""

import itertools

import numpy as np

from otree_cli.core.log import Log
from otree_cli.models.brackets import Vote
from otree_cli.models.tables import Greedy, PerAction
from otree_cli.reductions.bracket import Bracket
from otree_cli.reductions.weighting import MatchTrainer, WeightedExamples


def train_all_pairs(log: Log, train: MatchTrainer) -> Vote:
    """A classifier for each pair of actions, on their examples that allow both. The most wins decide."""
    weights = log.rewards / log.propensities
    examples = [rows[weights[rows] > 0] for rows in log.rows_by_action()]
    matches = []
    for left, right in itertools.combinations(range(log.action_count), 2):
        rows = np.concatenate([examples[left], examples[right]])
        rows = rows[log.mask[rows, left] & log.mask[rows, right]]
        pair = Bracket(log.action_count)
        pair.champion = pair.add_match(left, right)
        classifier = train(rows, WeightedExamples(log.actions[rows] == right, weights[rows]))
        matches.append(pair.judged_by([classifier]))
    return Vote(log.action_count, tuple(matches))


def train_one_against_all(log: Log, train: MatchTrainer) -> Greedy:
    """A classifier for each action, on the examples that allow it and another. The most confident decides."""
    weights = log.rewards / log.propensities
    useful = (log.rewards > 0) & (log.mask.sum(axis=1) > 1)
    classifiers = []
    for action in range(log.action_count):
        rows = np.flatnonzero(useful & log.mask[:, action])
        classifiers.append(train(rows, WeightedExamples(log.actions[rows] == action, weights[rows])))
    return Greedy(PerAction(tuple(classifiers)))

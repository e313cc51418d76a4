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


def train_all_pairs(log: Log, train: MatchTrainer) -> Greedy:
    """A classifier for each pair of actions, trained on the examples of those two. The most wins decide."""
    weights = log.rewards / log.propensities
    examples = [rows[weights[rows] > 0] for rows in log.rows_by_action()]
    matches = []
    for left, right in itertools.combinations(range(log.action_count), 2):
        rows = np.concatenate([examples[left], examples[right]])
        pair = Bracket(log.action_count)
        pair.champion = pair.add_match(left, right)
        classifier = train(rows, WeightedExamples(log.actions[rows] == right, weights[rows]))
        matches.append(pair.judged_by([classifier]))
    # Wins are counted among all actions, allowed or not, since a pair may hold none that is allowed.
    return Greedy(Vote(log.action_count, tuple(matches)))


def train_one_against_all(log: Log, train: MatchTrainer) -> Greedy:
    """A classifier for each action, of its examples against all others. The most confident decides."""
    rows = np.flatnonzero(log.rewards > 0)
    actions = log.actions[rows]
    weights = log.rewards[rows] / log.propensities[rows]
    classifiers = [train(rows, WeightedExamples(actions == own, weights)) for own in range(log.action_count)]
    return Greedy(PerAction(tuple(classifiers)))

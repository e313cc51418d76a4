"""From multiclass examples to binary ones: by a tournament, by all pairs, or by one against all.

The tournaments are the error-correcting one (Beygelzimer, Langford and Ravikumar 2009) and the Filter Tree.
A logged row is an example of its own action, weighing reward over propensity.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from otree_cli.core.arrays import Floats, Matrix
from otree_cli.core.errors import InputError, check_whole
from otree_cli.core.log import Log
from otree_cli.learners.reward_models import Greedy, PerAction
from otree_cli.learners.scorers import Scorer
from otree_cli.reductions.bracket import Bracket, TrainedBracket, Vote
from otree_cli.reductions.weighting import MatchTrainer, WeightedExamples


def check_eliminations(eliminations: int) -> None:
    check_whole("eliminations", eliminations, 1, 64)
    if eliminations & (eliminations - 1):
        raise InputError(f"eliminations must be a power of two (1, 2, 4, ...), not {eliminations}.")


def tournament(action_count: int, eliminations: int, leaves: Sequence[int] = ()) -> tuple[Bracket, list[int]]:
    """The bracket, and each match's importance. A label loses only to wrong matches worth `eliminations`.

    Each knock-out takes the losers of the one before, and then its champion. The champions meet in a
    final knock-out, where a match counts for as many champions as stand behind either side. `leaves`
    gives the actions another order than their own.
    """
    bracket = Bracket(action_count)
    players = list(leaves or range(action_count))
    champions = []
    for _ in range(eliminations):
        first = len(bracket.matches)
        champions.append(_knock_out(bracket, players))
        players = [bracket.winner(match) + 1 for match in range(first, len(bracket.matches))] + champions[-1:]
    importances = [1] * len(bracket.matches)
    bracket.champion = _knock_out(bracket, champions)
    for level in range(eliminations.bit_length() - 1):
        importances += [2**level] * (eliminations >> (level + 1))
    return bracket, importances


def train_importance_weighted(
    log: Log, eliminations: int, train: MatchTrainer, leaves: Sequence[int] = ()
) -> TrainedBracket:
    """Train a tournament, each match on the examples whose label is exactly one of its two players."""
    bracket, importances = tournament(log.action_count, eliminations, leaves)
    weights = log.rewards / log.propensities
    # For each slot, the rows whose label is in it.
    holding = {action: rows[weights[rows] > 0] for action, rows in enumerate(log.rows_by_action())}
    classifiers: list[Scorer] = []
    for match, contested in enumerate(bracket.contested(log.allowed)):
        left, right = bracket.matches[match]
        both = np.intersect1d(holding[left], holding[right], assume_unique=True)
        on_left, on_right = (np.setdiff1d(holding[slot], both, assume_unique=True) for slot in (left, right))
        here = np.concatenate([on_left, on_right])
        sides = np.arange(len(here)) >= len(on_left)
        played = np.ones(len(here), bool) if contested is None else contested[here]
        examples = WeightedExamples(sides[played], weights[here[played]] * importances[match])
        classifiers.append(train(here[played], examples))
        won = ((classifiers[-1].score(log.features, here) > 0) == sides) | ~played
        holding[bracket.winner(match)] = np.concatenate([here[won], both])
        holding[bracket.winner(match) + 1] = np.concatenate([here[~won], both])
    return bracket.with_classifiers(classifiers)


def train_filter_tree(
    features: Matrix, rewards: Floats, tree: Bracket, train: MatchTrainer
) -> TrainedBracket:
    """With a reward for every row and action, each node learns which of its two players pays more.

    An action that is not allowed has NaN, and gives its opponent a bye.
    """
    rows = np.arange(len(rewards))
    paid = dict(enumerate(rewards.T))  # What the occupant of a slot pays, on each row.
    nodes: list[Scorer] = []
    for node, slots in enumerate(tree.matches):
        left, right = (paid.pop(slot) for slot in slots)
        nodes.append(train(rows, WeightedExamples(right > left, np.nan_to_num(np.abs(right - left)))))
        winner = np.where(nodes[-1].score(features, rows) > 0, right, left)
        paid[tree.winner(node)] = np.where(np.isnan(winner), np.fmax(left, right), winner)
    return tree.with_classifiers(nodes)


def _knock_out(bracket: Bracket, players: list[int]) -> int:
    """Pair neighbours round by round. An odd last player gets a bye."""
    while len(players) > 1:
        winners = [bracket.add_match(*players[n : n + 2]) for n in range(0, len(players) - 1, 2)]
        players = winners + players[2 * len(winners) :]
    return players[0]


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
        matches.append(pair.with_classifiers([classifier]))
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

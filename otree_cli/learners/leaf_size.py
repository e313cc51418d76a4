"""Choose from a log how many rows a forest's leaves need."""

import math

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, make_folds, next_seed
from otree_cli.learners.random_trees import Examples, Grower, Limits

_MOST_ROWS = 30_000
_TREES = 3
_FOLDS = 3
"""Enough to measure the signal to about 0.005."""
_CLEAN = 0.18
"""The signal from which leaves may be tiny. Set between the bundled sets and the noisy synthetic ones."""


_Pair = tuple[Ints, Examples]
"""The rows of two actions, and the examples that a lowest node of an offset tree would make of them."""


def choose_leaf_size(log: Log, surplus: Floats, tries: int, random: Random) -> int:
    """Measure how well small forests tell which of two actions pays more, and size the leaves to suit.

    `surplus` is each row's reward above its offset, over its propensity. A search over sizes by held-out
    loss is too noisy on just the logs that need large leaves. So the loss gives one steady number, the
    signal, and the leaves grow as it fades: from 1 row on clean rewards to a twelfth of a node's rows.
    """
    pairs = _pairs(log, surplus, random)
    if not pairs:
        return 1
    size = 2 * len(log) / log.action_count
    fine, fine_error = _signal(log, pairs, 0.0, tries, random)
    coarse, coarse_error = _signal(log, pairs, 1 / 40, tries, random)
    hopeful = max(fine + 1.5 * fine_error, coarse + 1.5 * coarse_error)
    if hopeful >= _CLEAN:
        return max(1, round(size / 2000 * (1 - hopeful) / hopeful))
    return max(1, round(min(size / 12, 0.3 * math.sqrt(size / max(coarse - coarse_error, 0.001)))))


def _pairs(log: Log, surplus: Floats, random: Random) -> list[_Pair]:
    usable = (surplus != 0) & (random.random_sample(len(log)) < _MOST_ROWS / len(log))
    by_action = log.rows_by_action()
    order = random.permutation(log.action_count).tolist()
    pairs = []
    for one, other in zip(order[::2], order[1::2], strict=False):
        rows = np.concatenate([by_action[one], by_action[other]])
        rows = random.permutation(rows[usable[rows]])
        if len(rows) >= 40:
            labels = np.where(log.actions[rows] == one, 1, -1) * np.sign(surplus[rows])
            pairs.append((rows, Examples.of(labels, np.abs(surplus[rows]))))
    return pairs


def _signal(
    log: Log, pairs: list[_Pair], leaf_share: float, tries: int, random: Random
) -> tuple[float, float]:
    """The share of the held-out squared error that a large forest would remove, and its standard error."""
    gains = []
    for rows, examples in pairs:
        grower = Grower.of(log.features, rows)
        limits = Limits(leaf=max(1, round(leaf_share * len(rows))), tries=tries, depth=len(rows))
        units = None if log.units is None else log.units[rows]
        for used, held in make_folds(np.zeros_like(rows), _FOLDS, random, units):
            trees = (grower.grow(examples, limits, next_seed(random), used) for _ in range(_TREES))
            scores = np.array([tree.score(log.features, rows[held]) for tree in trees])
            # Taking off the trees' own scatter leaves the loss that many more of them would have.
            losses = (scores.mean(axis=0) - examples.targets[held]) ** 2 - scores.var(axis=0, ddof=1) / _TREES
            gains.append(examples.weights[held] * (1 - losses))
    terms = np.concatenate(gains)
    total = sum(examples.weights.sum() for _, examples in pairs)
    return float(terms.sum() / total), float(terms.std() * math.sqrt(len(terms)) / total)

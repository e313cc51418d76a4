"""The `forest` learner, made of randomised trees, and the choice of a forest's leaf size."""

import math
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.core.errors import check_whole
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, make_folds, next_seed
from otree_cli.learners.random_trees import Examples, Grower, Limits
from otree_cli.learners.scorers import Weights
from otree_cli.learners.trees import Trees, sum_of_trees

_SIGNAL_ROWS = 30_000
_TREES = 3
_FOLDS = 3
"""Enough to measure the signal to about 0.005."""
_CLEAN = 0.18
"""The signal from which leaves may be tiny. Set between the bundled sets and the noisy synthetic ones."""
_Pair = tuple[Ints, Examples]
"""The rows of two actions, and the examples that a lowest node of an offset tree would make of them."""


@dataclass(frozen=True)
class Forest:
    """Extra-trees. `max_features` cuts are tried at a node: by default, the root of the columns' number."""

    n_estimators: int = 50
    min_samples_leaf: int = 1
    max_features: int | None = None
    max_depth: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None or not name.startswith("max_"):
                check_whole(name, value, 1)

    def classifier(self, features: Matrix, rows: Ints, labels: Bools, weights: Weights, seed: int) -> Trees:
        return self._fit(features, rows, Examples.of(np.where(labels, 1.0, -1.0), weights), seed)

    def regressor(self, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Trees:
        return self._fit(features, rows, Examples.of(targets, None), seed)

    def multiclass(
        self, features: Matrix, rows: Ints, labels: Ints, width: int, seed: int, weights: Weights = None
    ) -> Trees:
        """A model whose `table` holds each class's probability."""
        return self._fit(features, rows, Examples.of(np.ones(len(rows)), weights, labels, width), seed)

    def limits(self, rows: int, columns: int) -> Limits:
        tries = self.max_features or min(40, math.ceil(math.sqrt(columns)))
        return Limits(self.min_samples_leaf, tries, self.max_depth or rows)

    def _fit(self, features: Matrix, rows: Ints, examples: Examples, seed: int) -> Trees:
        grower = Grower.of(features, rows)
        limits = self.limits(grower.size, grower.columns)
        trees = grower.grow(examples, limits, range(seed * 65_537, seed * 65_537 + self.n_estimators))
        return trees[0] if len(trees) == 1 else sum_of_trees(trees, 1 / len(trees))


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
    optimistic = max(fine + 1.5 * fine_error, coarse + 1.5 * coarse_error)
    if optimistic >= _CLEAN:
        return max(1, round(size / 2000 * (1 - optimistic) / optimistic))
    return max(1, round(min(size / 12, 0.3 * math.sqrt(size / max(coarse - coarse_error, 0.001)))))


def _pairs(log: Log, surplus: Floats, random: Random) -> list[_Pair]:
    usable = (surplus != 0) & (random.random_sample(len(log)) < _SIGNAL_ROWS / len(log))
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
            trees = grower.grow(examples, limits, [next_seed(random) for _ in range(_TREES)], used)
            scores = np.array([tree.score(log.features, rows[held]) for tree in trees])
            # Taking off the variance between the trees leaves the loss that many more of them would have.
            losses = (scores.mean(axis=0) - examples.targets[held]) ** 2 - scores.var(axis=0, ddof=1) / _TREES
            gains.append(examples.weights[held] * (1 - losses))
    terms = np.concatenate(gains)
    total = sum(examples.weights.sum() for _, examples in pairs)
    return float(terms.sum() / total), float(terms.std() * math.sqrt(len(terms)) / total)

"""The `forest` and `boosting` learners, made of randomised trees, and the choice of a forest's leaf size."""

import math
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, make_folds, next_seed
from otree_cli.learners.random_trees import Examples, Grower, Limits
from otree_cli.learners.scorers import Constant, Scorer, Weights
from otree_cli.learners.trees import Trees, sum_of_trees

_ROWS_A_TREE = 8000
"""A boosted tree takes half the rows, up to this many: its few leaves need no more."""
_PATIENCE = 1.5
"""Boosting stops when trees whose learning rates add up to this have brought nothing."""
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
        trees = [grower.grow(examples, limits, seed * 65_537 + number) for number in range(self.n_estimators)]
        return trees[0] if len(trees) == 1 else sum_of_trees(trees, 1 / len(trees))


@dataclass(frozen=True)
class Boosting:
    """Least-squares gradient boosting. From 200 rows up, a sixth of them decides when to stop."""

    n_estimators: int = 300
    learning_rate: float = 0.1
    max_depth: int = 4
    min_samples_leaf: int = 10

    def __post_init__(self) -> None:
        for name in ("n_estimators", "max_depth", "min_samples_leaf"):
            check_whole(name, getattr(self, name), 1)
        check_number("learning_rate", self.learning_rate, 0, 1, above=True)

    def classifier(self, features: Matrix, rows: Ints, labels: Bools, weights: Weights, seed: int) -> Scorer:
        return self.regressor(features, rows, np.where(labels, 1.0, -1.0), seed, weights)

    def regressor(
        self, features: Matrix, rows: Ints, targets: Floats, seed: int, weights: Weights = None
    ) -> Scorer:
        weights = np.ones(len(rows)) if weights is None else weights
        random = Random(seed)
        grower = Grower.of(features, rows)
        held_count = len(rows) // 6 if len(rows) >= 200 else 0
        held = random.permutation(len(rows))[:held_count]
        used = np.delete(np.arange(len(rows)), held)
        shuffled = np.tile(random.permutation(used), 2)
        leaf = max(1, min(self.min_samples_leaf, len(used) // 10), min(len(used), 2 * _ROWS_A_TREE) // 200)
        limits = Limits(leaf, tries=min(max(grower.columns, 8), 50), depth=self.max_depth)
        bias = float(np.average(targets, weights=weights))
        examples = Examples.of(targets - bias, weights)
        residuals = examples.targets  # Each round changes them in place.
        trees: list[Trees] = []
        losses = [float(weights[held] @ residuals[held] ** 2)]
        rounds = self.n_estimators if len(held) else min(self.n_estimators, 50)
        for number in range(rounds):
            start = random.randint(len(used))
            sample = shuffled[start : start + min(len(used) // 2, _ROWS_A_TREE)] if len(held) else used
            trees.append(grower.grow(examples, limits, seed * 65_537 + number, sample))
            residuals -= self.learning_rate * trees[-1].score(features, rows)
            losses.append(float(weights[held] @ residuals[held] ** 2) if len(held) else -len(trees))
            if len(trees) - np.argmin(losses) >= _PATIENCE / self.learning_rate:
                break
        kept = trees[: np.argmin(losses)]
        return sum_of_trees(kept, self.learning_rate, bias) if kept else Constant(bias)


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
            trees = (grower.grow(examples, limits, next_seed(random), used) for _ in range(_TREES))
            scores = np.array([tree.score(log.features, rows[held]) for tree in trees])
            # Taking off the variance between the trees leaves the loss that many more of them would have.
            losses = (scores.mean(axis=0) - examples.targets[held]) ** 2 - scores.var(axis=0, ddof=1) / _TREES
            gains.append(examples.weights[held] * (1 - losses))
    terms = np.concatenate(gains)
    total = sum(examples.weights.sum() for _, examples in pairs)
    return float(terms.sum() / total), float(terms.std() * math.sqrt(len(terms)) / total)

"""The `forest` and `boosting` learners, both made of randomised trees."""

import math
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.seeds import Random
from otree_cli.learners.random_trees import Examples, Grower, Limits
from otree_cli.models.scorers import Constant, Scorer, Weights
from otree_cli.models.trees import Trees, sum_of_trees

_ROWS_A_TREE = 8000
"""A boosted tree takes half the rows, up to this many: its few leaves need no more."""
_PATIENCE = 1.5
"""Boosting stops when trees whose learning rates add up to this have brought nothing."""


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

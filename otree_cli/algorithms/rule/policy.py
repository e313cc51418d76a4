"""A shallow decision tree over whole features, in which each split has a side for gaps (missing values)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix, dense
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import Policy

Columns = Mapping[int, Floats]
"""Some columns of a matrix, by their numbers."""


@dataclass(frozen=True)
class Leaf:
    rewards: Floats
    """Each action's mean reward in the leaf."""


@dataclass(frozen=True)
class Split:
    """A row goes left if its value is one of `values`; or with none, if it is at most the `threshold`."""

    feature: int
    threshold: float
    values: tuple[float, ...]
    gaps_left: bool
    left: "Split | Leaf"
    right: "Split | Leaf"

    def sends_left(self, cells: Floats) -> Bools:
        left = np.isin(cells, self.values) if self.values else cells <= self.threshold
        return np.asarray(left | np.isnan(cells) if self.gaps_left else left)

    def is_sound(self, columns: int) -> bool:
        return 0 <= self.feature < columns


@dataclass(frozen=True)
class Rule(Policy):
    root: Split | Leaf
    action_count: int

    def scores(self, features: Matrix, offered: ActionSet) -> Floats:
        rewards, leaves = self._leaves_in(features)
        return rewards.take(leaves, axis=0)

    def decide(self, features: Matrix, offered: ActionSet) -> Ints:
        return _best(*self._leaves_in(features), offered)

    @property
    def features(self) -> set[int]:
        """The columns that its splits ask about."""
        return _features(self.root)

    def best_for(self, columns: Columns, rows: Ints, offered: ActionSet | None = None) -> Ints:
        """The best action for each of these rows of the columns. By default, all are allowed."""
        return _best(*self._leaves(columns, rows), offered or ActionSet(self.action_count))

    def _leaves_in(self, features: Matrix) -> tuple[Floats, Ints]:
        columns = {column: dense(features[:, column : column + 1])[:, 0] for column in self.features}
        return self._leaves(columns, np.arange(features.shape[0]))

    def _leaves(self, columns: Columns, rows: Ints) -> tuple[Floats, Ints]:
        """The leaves' rewards, and for each of the rows, the number of its leaf."""
        rewards: list[Floats] = []
        leaves = np.empty(len(rows), np.intp)
        waiting = [(self.root, np.arange(len(rows)))]
        while waiting:
            node, places = waiting.pop()
            if isinstance(node, Leaf):
                leaves[places] = len(rewards)
                rewards.append(node.rewards)
            else:
                left = node.sends_left(columns[node.feature][rows[places]])
                waiting += [(node.left, places.compress(left)), (node.right, places.compress(~left))]
        return np.array(rewards, np.float64).reshape(-1, self.action_count), leaves


def _best(rewards: Floats, leaves: Ints, offered: ActionSet) -> Ints:
    if offered.allowed is None:
        return offered.best(rewards)[leaves]
    return offered.best(rewards.take(leaves, axis=0))


def _features(node: Split | Leaf) -> set[int]:
    return set() if isinstance(node, Leaf) else {node.feature, *_features(node.left), *_features(node.right)}

"""A shallow decision tree over whole features, in which each split has a side for gaps (missing values)."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix, dense
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import Policy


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
        rewards, leaves = self._leaves(features, np.arange(features.shape[0]))
        return rewards.take(leaves, axis=0)

    def decide(self, features: Matrix, offered: ActionSet) -> Ints:
        rewards, leaves = self._leaves(features, np.arange(features.shape[0]))
        if offered.allowed is None:
            return offered.best(rewards)[leaves]
        return offered.best(rewards.take(leaves, axis=0))

    @property
    def features(self) -> set[int]:
        """The columns that its splits ask about."""
        return _features(self.root)

    def best_for(self, features: Matrix, rows: Ints) -> Ints:
        """The best action for each of these rows, with all allowed."""
        rewards, leaves = self._leaves(features, rows)
        return np.asarray(rewards.argmax(axis=1)[leaves[rows]])

    def _leaves(self, features: Matrix, asked: Ints) -> tuple[Floats, Ints]:
        """The leaves' rewards, and for each row that is `asked` for, the number of its leaf."""
        rewards: list[Floats] = []
        leaves = np.empty(features.shape[0], np.intp)
        waiting = [(self.root, asked)]
        while waiting:
            node, rows = waiting.pop()
            if isinstance(node, Leaf):
                leaves[rows] = len(rewards)
                rewards.append(node.rewards)
            else:
                column = dense(features[:, node.feature : node.feature + 1])[:, 0]
                left = node.sends_left(column[rows])
                waiting += [(node.left, rows.compress(left)), (node.right, rows.compress(~left))]
        return np.array(rewards, np.float64).reshape(-1, self.action_count), leaves


def _features(node: Split | Leaf) -> set[int]:
    return set() if isinstance(node, Leaf) else {node.feature, *_features(node.left), *_features(node.right)}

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
        return np.where(np.isnan(cells), self.gaps_left, left)

    def is_sound(self, columns: int) -> bool:
        return 0 <= self.feature < columns


@dataclass(frozen=True)
class Rule(Policy):
    root: Split | Leaf
    action_count: int

    def scores(self, features: Matrix, offered: ActionSet) -> Floats:
        table = np.empty((features.shape[0], self.action_count))
        waiting = [(self.root, np.arange(features.shape[0]))]
        while waiting:
            node, rows = waiting.pop()
            if isinstance(node, Leaf):
                table[rows] = node.rewards
            else:
                left = node.sends_left(dense(features[:, [node.feature]])[rows, 0])
                waiting += [(node.left, rows[left]), (node.right, rows[~left])]
        return table

    def decide(self, features: Matrix, offered: ActionSet) -> Ints:
        return offered.best(self.scores(features, offered))

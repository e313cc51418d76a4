"""`perceptron`, and the reference for online regret. Both are told every label."""

from collections.abc import Hashable
from typing import Self

import numpy as np

from otree_cli.algorithms import multiclass
from otree_cli.algorithms.checks import UserMatrix
from otree_cli.algorithms.online import OnlinePolicy
from otree_cli.core.arrays import Ints
from otree_cli.core.rows import SparseRows
from otree_cli.core.seeds import RandomState
from otree_cli.features.running_scales import Scales


class Perceptron(OnlinePolicy):
    """The multiclass perceptron with full labels: what a bandit learner would like to match."""

    def __init__(self, *, random_state: RandomState = None) -> None:
        self.random_state = random_state

    def learn(self, x: UserMatrix, label: Hashable) -> Self:
        """Learn the right action for one context."""
        self.play_stream(self._one_row(x), [label])
        return self

    def _start(self) -> None:
        self._weights = self._new_weights(len(self.actions_))

    def _decide(self, rows: SparseRows) -> Ints:
        return multiclass.decide(self._weights, rows)

    def _stream(self, rows: SparseRows, labels: Ints, played: Ints) -> None:
        multiclass.perceptron_stream(self._weights, rows.indptr, rows.indices, rows.values, labels, played)


class AdaptiveReference:
    """A linear learner with full labels, and the same scaling and adaptive steps as `offset-linear`."""

    def __init__(self, action_count: int, n_features: int) -> None:
        self._weights, self._squares = np.zeros((2, n_features + 1, action_count), np.float32)
        self._scales = Scales.new()

    def play_stream(self, rows: SparseRows, labels: Ints) -> Ints:
        scaled = self._scales.prepare(rows, 0, len(rows), learning=True)
        indices = np.insert(rows.indices, rows.indptr[1:], len(self._weights) - 1)  # The bias ends each row.
        played = np.empty(len(rows), np.int64)
        multiclass.adaptive_stream(
            self._weights, self._squares, scaled.indptr, indices, scaled.values, labels, played
        )
        return played

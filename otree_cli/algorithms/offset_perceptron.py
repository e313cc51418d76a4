"""`offset-realizable` and `offset-agnostic`: the paper's online Offset Trees of perceptrons."""

import numpy as np

from otree_cli.algorithms import perceptron_tree
from otree_cli.algorithms.multiclass import explore
from otree_cli.algorithms.online import BanditPolicy
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import check_number
from otree_cli.core.rows import SparseRows
from otree_cli.core.seeds import RandomState


class RealizableOffsetTree(BanditPolicy):
    """Plays greedily and learns from every round. Strong on clean problems, and fails on noisy ones."""

    _every_round = True

    def __init__(self, *, random_state: RandomState = None) -> None:
        self.random_state = random_state

    def _chances(self, rounds: int) -> Floats:
        """The chance of exploring, in each of the next rounds."""
        return np.zeros(rounds)

    def _start(self) -> None:
        self._weights = self._new_weights(len(self.actions_) - 1)
        self._explored = False

    def _decide(self, rows: SparseRows) -> Ints:
        played = np.empty(len(rows), np.int64)
        perceptron_tree.descend_rows(self._weights, rows.indptr, rows.indices, rows.values, played)
        return played

    def _play(self, row: SparseRows) -> tuple[int, float]:
        chance = self._chances(1)[0]
        draw = self._random.random_sample()
        self._explored = bool(draw < chance)
        return explore(self._decide(row)[0], len(self.actions_), chance, draw)

    def _update(self, row: SparseRows, action: int, reward: float, propensity: float) -> None:
        if self._every_round or self._explored:
            perceptron_tree.climb(self._weights, row.indices, row.values, action, reward)

    def _stream(self, rows: SparseRows, labels: Ints, played: Ints) -> None:
        exploring = (self._chances(len(rows)), self._random.random_sample(len(rows)), self._every_round)
        perceptron_tree.stream(
            self._weights, *exploring, rows.indptr, rows.indices, rows.values, labels, played
        )


class AgnosticOffsetTree(RealizableOffsetTree):
    """Explores in round t with chance `min(1, c * t ** (-1 / 3))`, and learns from those rounds only.

    Each `learn` belongs to the `play` just before it.
    """

    _every_round = False

    def __init__(self, c: float = 1.0, *, random_state: RandomState = None) -> None:
        self.c = c
        self.random_state = random_state

    def check_settings(self) -> None:
        check_number("c", self.c, 0, 1e6, above=True)

    def _chances(self, rounds: int) -> Floats:
        return np.asarray(np.minimum(1, self.c / np.cbrt(self.rounds_ + 1 + np.arange(rounds))))

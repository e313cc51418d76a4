"""`auto`: the learner that suits the log or the stream."""

from typing import cast

from otree_cli.algorithms.blend import BlendLearner
from otree_cli.algorithms.checks import UserMatrix
from otree_cli.algorithms.kernel_ucb import KernelUCB
from otree_cli.algorithms.offline import OfflinePolicy
from otree_cli.algorithms.offset_linear import OffsetLinear
from otree_cli.algorithms.online import BanditPolicy
from otree_cli.algorithms.shortlist import Shortlist
from otree_cli.core.arrays import Array, Ints
from otree_cli.core.rows import SparseRows

_MOST_DENSE_FEATURES = 1000
_MOST_KERNEL_ACTIONS = 200
"""A kernel player's memory grows with both."""


class AutoPolicy(BlendLearner, OfflinePolicy, BanditPolicy):
    """From a log, a weighted blend of reward models. Online, the player that suits the first context.

    Attributes:
        weights_: each chosen model's share, by name.
    """

    _player: BanditPolicy | None

    def predict(self, X: UserMatrix) -> Array:
        """An action for each row, with no exploring and no learning."""
        return (
            BanditPolicy.predict(self, X)
            if self._reader is None and hasattr(self, "rounds_")
            else super().predict(X)
        )

    def _start(self) -> None:
        self._player = self._reader = None

    def _chosen(self, rows: SparseRows) -> BanditPolicy:
        if self._player is None:
            count = len(self.actions_)
            width = self.n_features_in_
            filled = width <= 64 or (len(rows) > 0 and rows.indptr[1] >= width / 3)
            if filled and width <= _MOST_DENSE_FEATURES and count <= _MOST_KERNEL_ACTIONS:
                name = "kernel-ucb"
                player = cast(BanditPolicy, KernelUCB())
            else:
                name, player = (
                    ("offset-linear", OffsetLinear()) if count <= 16 else ("shortlist", Shortlist())
                )
            self._player = player.start(count, width)
            self.weights_ = {name: 1.0}
        return self._player

    def _decide(self, rows: SparseRows) -> Ints:
        return self._chosen(rows).predict(rows)

    def _play(self, row: SparseRows) -> tuple[int, float]:
        return cast(tuple[int, float], self._chosen(row).play(row))

    def _update(self, row: SparseRows, action: int, reward: float, propensity: float) -> None:
        self._chosen(row).learn(row, action, reward, propensity)

    def _stream(self, rows: SparseRows, labels: Ints, played: Ints) -> None:
        played[:] = self._chosen(rows).play_stream(rows, labels)

"""`offset-linear`: an Offset Tree of hashed linear classifiers, for play, logs and streams."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from otree_cli.algorithms.checks import check_actions, check_feedback
from otree_cli.algorithms.contexts import ContextReader
from otree_cli.algorithms.offsets import check_offset
from otree_cli.algorithms.online import BanditPolicy
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.rows import SparseRows
from otree_cli.core.seeds import Random
from otree_cli.features.running_scales import Scales, new_moments
from otree_cli.io.source import is_frame
from otree_cli.models import linear_tree
from otree_cli.models.linear_tree import LinearTree

_NO_FLOATS, _NO_INTS = np.zeros(0), np.zeros(0, np.int64)


class OffsetLinear(BanditPolicy):
    """A margin loss with adaptive steps at each node: O(log k) work a row, in fixed memory.

    It plays greedily online, and learns from a log with `fit` or `partial_fit`. Features need no scaling.

    Args:
        bits: the weight table has `2 ** bits` slots, of 8 bytes each.
        learning_rate: AdaGrad's step.
        offset: a number, or "mean" for the mean reward so far (at most 1/2 in greedy play).
    """

    _reader: ContextReader | None

    def __init__(
        self,
        *,
        bits: int = 20,
        learning_rate: float = 0.3,
        offset: float | str = "mean",
        random_state: int | Random | None = None,
    ) -> None:
        self.bits = bits
        self.learning_rate = learning_rate
        self.offset = offset
        self.random_state = random_state

    def fit(self, X: Any, actions: Any, rewards: Any, propensities: Any = None) -> Self:
        """One pass over a log in a random order. The arguments are those of `OffsetTree.fit`."""
        reader = ContextReader()
        framed, X = is_frame(X), reader.fit(X)
        labels, codes = check_actions(actions, X.shape[0])
        rewards, propensities = check_feedback(rewards, propensities, len(codes), len(labels))
        self.start(labels, X.shape[1])
        for rows in np.array_split(self._random.permutation(len(codes)), 1 + len(codes) // 20_000):
            self.partial_fit(X[rows], labels[codes[rows]], rewards[rows], propensities[rows])
        self._reader = reader if framed else None
        return self

    def partial_fit(self, X: Any, actions: Any, rewards: Any, propensities: Any = None) -> Self:
        """After `start`, learn from the next rows of a log, in order."""
        rows = self._rows(X, playing=False)
        codes = self._encode(actions, len(rows), "actions")
        rewards, propensities = check_feedback(rewards, propensities, len(rows), len(self.actions_))
        for part, block in self._blocks(rows):
            self._learn(block, codes[part], rewards[part], propensities[part], _NO_INTS)
        self.rounds_ += len(rows)
        return self

    def check_settings(self) -> None:
        check_whole("bits", self.bits, 4, 28)
        check_number("learning_rate", self.learning_rate, 0, 100, above=True)
        check_offset(self.offset, ("mean",))

    def _start(self) -> None:
        self._model = LinearTree(len(self.actions_), np.zeros(2 << self.bits, np.float32), Scales.new())
        self._reader = None
        self._moments, self._totals = new_moments(), np.zeros(3)

    def _rows(self, X: Any, *, playing: bool = True) -> SparseRows:
        reader = getattr(self, "_reader", None)
        return super()._rows(reader.read(X) if reader else X, playing=playing)

    def _decide(self, rows: SparseRows) -> Ints:
        return self._model.decide(rows)

    def _update(self, row: SparseRows, action: int, reward: float, propensity: float) -> None:
        for _, block in self._blocks(row):
            self._learn(block, np.array([action]), np.array([reward]), np.array([propensity]), _NO_INTS)

    def _stream(self, rows: SparseRows, labels: Ints, played: Ints) -> None:
        for part, block in self._blocks(rows):
            self._learn(block, labels[part], _NO_FLOATS, _NO_FLOATS, played[part])

    def _blocks(self, rows: SparseRows) -> Iterator[tuple[slice, SparseRows]]:
        return self._model.scales.blocks(rows, self._moments)

    def _learn(
        self, block: SparseRows, actions: Ints, rewards: Floats, propensities: Floats, played: Ints
    ) -> None:
        offset = linear_tree.RUNNING_MEAN if self.offset == "mean" else float(self.offset)
        settings = (len(self.actions_), float(self.learning_rate), offset)
        feedback = (actions, rewards, propensities)
        linear_tree.learn(
            self._model.table,
            self._totals,
            *settings,
            block.indptr,
            block.indices,
            block.values,
            *feedback,
            played,
        )

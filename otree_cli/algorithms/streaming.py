"""What all algorithms that learn a log in chunks have in common."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from otree_cli.algorithms.base import LogLearner
from otree_cli.algorithms.checks import UserMatrix, check_feedback
from otree_cli.algorithms.online import BanditPolicy
from otree_cli.core.arrays import Ints
from otree_cli.core.log import Log
from otree_cli.core.model import Model, StreamingModel
from otree_cli.core.rows import SparseRows, as_rows
from otree_cli.core.seeds import Random


class StreamingPolicy(BanditPolicy, LogLearner):
    """A subclass makes a model that updates itself. It can then play, and learn from a log."""

    layout = "hashed"
    _model: StreamingModel

    def new_model(self, action_count: int) -> StreamingModel:
        raise NotImplementedError

    def train(self, log: Log, random: Random) -> Model:
        """One pass over the log, in a random order."""
        self.start(log.action_count, 0)
        for rows in np.array_split(random.permutation(len(log)), 1 + len(log) // 20_000):
            self._model.update(log.take(rows).with_features(as_rows(log.features[rows])))
        self.rounds_ = len(log)
        return self._model

    def partial_fit(
        self, X: UserMatrix, actions: ArrayLike, rewards: ArrayLike, propensities: ArrayLike | None = None
    ) -> Self:
        """After `start` or `fit`, learn from the next rows of a log, in order."""
        rows = self._rows(X, playing=False)
        codes = self._encode(actions, len(rows), "actions")
        count = len(self.actions_)
        feedback = check_feedback(rewards, propensities, len(rows), count, bounded=self.needs_range)
        self._model.update(Log(rows, codes, *feedback, count))
        self.rounds_ += len(rows)
        return self

    def _start(self) -> None:
        self._model = self.new_model(len(self.actions_))
        self._reader = None

    def _rows(self, X: UserMatrix, *, playing: bool = True) -> SparseRows:
        if self._reader and self._reader.names is not None:
            return as_rows(self._reader.read(X))
        return super()._rows(X, playing=playing)

    def _features(self, X: UserMatrix) -> SparseRows:
        return self._rows(X, playing=False)

    def _decide(self, rows: SparseRows) -> Ints:
        return self._model.decide(rows)

    def _update(self, row: SparseRows, action: int, reward: float, propensity: float) -> None:
        feedback = np.array([action]), np.array([reward]), np.array([propensity])
        self._model.update(Log(row, *feedback, len(self.actions_)))

    def _stream(self, rows: SparseRows, labels: Ints, played: Ints) -> None:
        self._model.update(Log(rows, labels, np.zeros(0), np.zeros(0), len(self.actions_)), played)

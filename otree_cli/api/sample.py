"""The rows that the checks look at: all of a log in memory, and a fixed number of a stream's."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import Log
from otree_cli.evaluation.values import Judged
from otree_cli.features.selection import Column, Features
from otree_cli.logs.reading import Chunk
from otree_cli.logs.schema import LogSchema

_STREAM_ROWS = 40_000
_SPARSE_ROWS = 10_000
_MEMORY_ROWS = 300_000
_GOLDEN = (5**0.5 - 1) / 2


class Sample:
    """An even sample of the judged rows."""

    def __init__(self, schema: LogSchema, expected_rows: float) -> None:
        streamed = _STREAM_ROWS if schema.encoder.indices is None else _SPARSE_ROWS
        self._share = (streamed if schema.streaming else _MEMORY_ROWS) / expected_rows
        self._rows = 0
        self._parts: list[Judged] = []
        self._stated: list[Floats] = []
        self._watched: list[Features] = []

    def add(self, chunk: Chunk, judged: Judged, order: Ints) -> None:
        rows = np.flatnonzero((self._rows + np.arange(len(order))) * _GOLDEN % 1 < self._share)
        self._rows += len(order)
        self._parts.append(judged.take(rows))
        self._stated.append(np.array([chunk.log.rewards[order[rows]], chunk.log.propensities[order[rows]]]))
        self._watched.append(Features(len(order), chunk.watched)[order[rows]])

    @cached_property
    def judged(self) -> Judged:
        parts = self._parts
        if len(parts) == 1:
            return parts[0]
        log = Log.join([part.log for part in parts], Features.join([part.log.features for part in parts]))

        def stacked(tables: list[Floats]) -> Floats:
            """A table that is narrower lacks later actions, or has one figure for all."""
            width = log.action_count if any(table.shape[1] > 1 for table in tables) else 1
            return np.vstack(
                [np.pad(table, ((0, 0), (0, width - table.shape[1])), "edge") for table in tables]
            )

        scores = [part.scores for part in parts if part.scores is not None]
        choices = [np.concatenate(chosen) for chosen in zip(*(part.choices for part in parts), strict=True)]
        modelled = stacked([part.modelled for part in parts])
        return Judged(log, choices, modelled, scores=stacked(scores) if len(scores) == len(parts) else None)

    @property
    def as_logged(self) -> Log[Features]:
        """With rewards before prices, and propensities before clipping."""
        rewards, propensities = np.hstack(self._stated)
        return replace(self.judged.log, rewards=rewards, propensities=propensities)

    @property
    def watched(self) -> dict[str, Column]:
        return Features.join(self._watched).columns

"""The rows that the checks look at: all of a log in memory, and a fixed number of a stream's."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from otree_cli.api.reader import Chunk, LogReader
from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.log import Log
from otree_cli.evaluation.values import Judged
from otree_cli.features.hashing import scramble
from otree_cli.features.selection import Column, Features
from otree_cli.features.structure import identical_rows_are_units

_STREAM_ROWS = 40_000
_SPARSE_ROWS = 10_000
_MEMORY_ROWS = 300_000
_KEYS = 4096
_GOLDEN = (5**0.5 - 1) / 2


class Sample:
    """An even sample of the rows; and for a stream, all rows of a sample of what may be its units."""

    def __init__(self, reader: LogReader) -> None:
        size = (
            _MEMORY_ROWS
            if not reader.streaming
            else _STREAM_ROWS
            if reader.encoder.indices is None
            else _SPARSE_ROWS
        )
        self._share = size / reader.expected_rows
        self._rows = 0
        self._parts: list[Judged] = []
        self._stated: list[Floats] = []
        self._watched: list[Features] = []
        self._by_key: list[Array] = [
            np.zeros(0, np.uint64),
            np.zeros(0, np.uint64),
            np.zeros(0, np.int64),
            np.zeros(0),
        ]

    def add(self, chunk: Chunk, judged: Judged, order: Ints) -> None:
        rows = np.flatnonzero((self._rows + np.arange(len(order))) * _GOLDEN % 1 < self._share)
        self._rows += len(order)
        self._parts.append(judged.take(rows))
        self._stated.append(np.array([chunk.log.rewards[order[rows]], chunk.log.propensities[order[rows]]]))
        self._watched.append(Features(len(order), chunk.watched)[order[rows]])
        log = chunk.log
        kept = self._by_key[0]
        keys = chunk.keys if log.units is None else log.units.astype(np.uint64)
        small = np.flatnonzero(keys < kept[-1]) if len(kept) == _KEYS else np.arange(len(keys))
        merged = [
            np.concatenate([old, new[small]])
            for old, new in zip(
                self._by_key, (keys, chunk.hashes, log.actions, log.propensities), strict=True
            )
        ]
        first = np.argsort(merged[0], kind="stable")[:_KEYS]
        self._by_key = [array[first] for array in merged]

    @cached_property
    def judged(self) -> Judged:
        parts = self._parts
        count = self._parts[-1].log.action_count
        if len(parts) == 1:
            return parts[0]
        log = Log.join([part.log for part in parts], Features.join([part.log.features for part in parts]))

        def stacked(tables: list[Floats]) -> Floats:
            """A table that is narrower lacks later actions, or has one figure for all."""
            width = count if any(table.shape[1] > 1 for table in tables) else 1
            return np.vstack(
                [np.pad(table, ((0, 0), (0, width - table.shape[1])), "edge") for table in tables]
            )

        scores = [part.scores for part in parts if part.scores is not None]
        choices = [np.concatenate(chosen) for chosen in zip(*(part.choices for part in parts), strict=True)]
        return Judged(
            log,
            choices,
            stacked([part.modelled for part in parts]),
            scores=stacked(scores) if len(scores) == len(parts) else None,
        )

    @property
    def as_logged(self) -> Log[Features]:
        """With rewards before prices, and propensities before clipping."""
        rewards, propensities = np.hstack(self._stated)
        return replace(self.judged.log, rewards=rewards, propensities=propensities)

    @property
    def watched(self) -> dict[str, Column]:
        return Features.join(self._watched).columns

    def shows_units(self, by_id: bool) -> bool:
        keys, _, actions, propensities = self._by_key
        log = Log(None, actions, propensities, propensities, int(actions.max()) + 1)
        return self.repeats > 0.01 if by_id else identical_rows_are_units(keys, log)

    @property
    def repeats(self) -> float:
        """The share of rows whose unit has an earlier row."""
        return 1 - len(np.unique(self._by_key[0])) / len(self._by_key[0])

    @property
    def copies(self) -> float:
        """The share of rows that are the same as an earlier row of their unit."""
        return 1 - len(np.unique(scramble(self._by_key[0]) ^ self._by_key[1])) / len(self._by_key[0])

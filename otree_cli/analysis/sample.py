"""The rows of a log that are kept for its checks, its curve and its explanation."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from otree_cli.algorithms.shortlist.kernels import FEW_ACTIONS
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import Log
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.features.selection import Column, Features
from otree_cli.logs.reading import Chunk
from otree_cli.logs.schema import LogSchema

_STREAM_ROWS = 40_000
_SPARSE_ROWS = 10_000
_MEMORY_ROWS = 300_000
_GOLDEN = (5**0.5 - 1) / 2


class Sample:
    """A systematic sample of the scored rows, spread evenly by steps of the golden ratio."""

    def __init__(self, schema: LogSchema, expected_rows: float) -> None:
        streamed = _STREAM_ROWS if schema.encoder.indices is None else _SPARSE_ROWS
        if schema.streaming and schema.encoder.layout != "hashed":  # A large table may have many actions.
            expected_rows *= max(1, len(schema.actions) / FEW_ACTIONS)
        self._share = (streamed if schema.encoder.layout == "hashed" else _MEMORY_ROWS) / expected_rows
        self._rows = 0
        self._parts: list[ScoredLog] = []
        self._feedback: list[Floats] = []
        self._watched: list[Features] = []

    def add(self, chunk: Chunk, scored: ScoredLog, order: Ints) -> None:
        turns = (self._rows + np.arange(len(order))) * _GOLDEN
        rows = np.flatnonzero(turns - np.floor(turns) < self._share)
        self._rows += len(order)
        in_chunk = order[rows]
        part = scored.without_features().take(rows if len(rows) < len(order) else slice(None))
        self._parts.append(replace(part, log=part.log.with_features(chunk.log.features[in_chunk])))
        self._feedback.append(np.array([chunk.log.rewards[in_chunk], chunk.log.propensities[in_chunk]]))
        self._watched.append(Features(len(order), chunk.balance_columns)[in_chunk])

    @cached_property
    def scored(self) -> ScoredLog:
        parts = self._parts
        if len(parts) == 1:
            return parts[0]
        log = Log.join([part.log for part in parts], Features.join([part.log.features for part in parts]))

        def stacked(name: str) -> Floats | None:
            """The parts' tables as one. A table that lacks later actions repeats its last column."""
            tables = [getattr(part, name) for part in parts]
            if any(table is None for table in tables):
                return None
            width = log.action_count if any(table.shape[-1] > 1 for table in tables) else 1
            return np.concatenate(
                [table[..., np.arange(width).clip(0, table.shape[-1] - 1)] for table in tables]
            )

        def joined(name: str) -> Any:
            return (
                None if getattr(parts[0], name) is None else np.concatenate([getattr(p, name) for p in parts])
            )

        choices = [np.concatenate(chosen) for chosen in zip(*(part.choices for part in parts), strict=True)]
        return ScoredLog(
            log,
            choices,
            cast(Floats, stacked("modelled")),
            scores=stacked("scores"),
            outcome_models=stacked("outcome_models"),
            other_fold_scores=stacked("other_fold_scores"),
            chances=joined("chances"),
            periods=joined("periods"),
            damping=joined("damping"),
            fold_numbers=joined("fold_numbers"),
            held_out=joined("held_out"),
            other_fold_choices=joined("other_fold_choices"),
            folds=parts[0].folds,
            sequential=parts[0].sequential,
        )

    @property
    def as_logged(self) -> Log[Features]:
        """The sample's log, with rewards before prices and propensities before clipping."""
        rewards, propensities = np.hstack(self._feedback)
        return replace(self.scored.log, rewards=rewards, propensities=propensities)

    @property
    def balance_columns(self) -> dict[str, Column]:
        return Features.join(self._watched).columns

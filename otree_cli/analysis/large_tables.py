"""Cross-fitting for a table that is too large to hold: models learn from a sample, and all rows judge them.

A first pass has drawn the sample from the whole file. A row's fold follows from the row alone, so the second
pass can score each chunk by itself.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.algorithms.shortlist.kernels import FEW_ACTIONS
from otree_cli.analysis.cross_fitting import (
    BY_EARLIER_ROWS,
    BY_FOLDS,
    BY_OTHER_ROWS,
    held_out_by_time,
    with_held_out_choices,
)
from otree_cli.analysis.scheme import Chooser, Scheme
from otree_cli.analysis.training import Trainer, other_folds
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import Listener
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.seeds import Fold, derive_seed, period_starts
from otree_cli.core.threads import cores, single_threaded_blas
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.tally import Tallies
from otree_cli.evaluation.weighting import weighted_rewards
from otree_cli.features.binning import Binned
from otree_cli.features.covariates import Covariates
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.hashing import scramble
from otree_cli.features.selection import Features
from otree_cli.features.training_rows import context_hashes
from otree_cli.learners.cross_fitted import fit_reward_model
from otree_cli.learners.engine.models import TableModel
from otree_cli.logs.options import LogOptions
from otree_cli.logs.reading import Chunk, read_tables
from otree_cli.logs.schema import LogSchema
from otree_cli.logs.source import LogSource

_PARTS = 3
_BY_THE_REST = "The policy learned from a random {:,} of the rows, and is judged on the others."


class LargeTableScheme(Scheme):
    """With an `algorithm`, it gives the final `decider`."""

    def __init__(
        self,
        source: LogSource,
        schema: LogSchema,
        seed: int,
        listener: Listener,
        algorithm: Algorithm | None = None,
    ) -> None:
        assert source.sample is not None
        self._sample = source.sample
        self._seed = seed
        self.reuses_rows = algorithm is not None
        self.method = BY_OTHER_ROWS
        chunk = next(read_tables([self._sample.table], source, schema))
        log = chunk.net_log(source.options.clip)
        self._lines = chunk.table.lines
        self._encoder = fit_encoder(log.features, "bins")
        encoded = self._encoder.encode(log.features)
        self._covariates = Covariates.of(log, encoded)
        self._threads = ThreadPoolExecutor(cores())
        self._trainer = algorithm and Trainer(algorithm, schema, _numbered(log), (self._encoder, encoded))
        self._units_return = schema.units_return
        self._starts = None if log.times is None else period_starts(log.times)
        # Where most rows are left, and each is independent, they can judge the final policy itself.
        self._by_the_rest = self._starts is None and log.units is None and self._sample.share <= 0.5
        with single_threaded_blas():
            self._fit_reward_models(self._covariates.apply(log, encoded))
            if self._trainer:
                self._train(self._trainer, self._folds(log), listener)

    def _fit_reward_models(self, log: Log[Binned]) -> None:
        """A model for each part, of the reward and of each further outcome. Many actions share one."""
        parts = self._parts(log.units)
        targets = [log, *map(log.outcome, range(0 if log.outcomes is None else log.outcomes.shape[1]))]
        self._models: list[list[TableModel]] = []
        for target in map(weighted_rewards, targets):
            target = target.with_rewards(target.rewards + target.offered.price_of(target.actions))
            if target.action_count > FEW_ACTIONS:
                target = replace(target, actions=0 * target.actions, offered=ActionSet(1))
            seed = derive_seed(self._seed, "rewards")
            rows = [np.flatnonzero((parts != part) | (parts == part).all()) for part in range(_PARTS)]
            self._models.append(
                list(self._threads.map(fit_reward_model, [target] * _PARTS, rows, [seed] * _PARTS))
            )

    def _train(self, trainer: Trainer, folds: list[Fold], listener: Listener) -> None:
        self._used = [] if self._by_the_rest else [n for n, (used, _) in enumerate(folds) if len(used)]
        folds = [folds[number] for number in self._used]
        self._others = other_folds(folds, self._starts is not None) or [0]
        self.method = BY_FOLDS.format(len(folds)) if self._starts is None else BY_EARLIER_ROWS
        deciders = []
        for decider in self._threads.map(trainer.train, [None, *(used for used, _ in folds)]):
            deciders.append(decider)
            listener.progress("fitting", len(deciders), len(folds) + 1)
        self.decider = deciders[0]
        self._deciders = deciders[1:] or deciders
        if self._by_the_rest:
            self.method = _BY_THE_REST.format(len(trainer.log))

    def _parts(self, units: Ints | None) -> Ints:
        """Each row's part, by its unit or else by its line."""
        keys = (self._lines if units is None else units).astype(np.uint64)
        return scramble(keys + np.uint64(derive_seed(self._seed, "parts"))) % np.uint64(_PARTS)

    def _folds(self, log: Log[Any]) -> list[Fold]:
        """The same folds for any rows: by part, or else by period, and within that by unit."""
        units = None if self._units_return else log.units
        parts = self._parts(units)
        splits = [(parts != part, parts == part) for part in range(_PARTS)]
        if self._starts is not None and log.times is not None:
            periods = np.searchsorted(self._starts, log.times)
            splits = splits if units is not None else [(periods >= 0, periods >= 0)]
            later = range(1, len(self._starts) + 1)
            splits = [(used & (periods < n), held & (periods == n)) for n in later for used, held in splits]
        return [(np.flatnonzero(used), np.flatnonzero(held)) for used, held in splits]

    def choose_and_score(
        self, chunk: Chunk, choosers: Sequence[Chooser], options: LogOptions
    ) -> tuple[ScoredLog, Ints]:
        self._lines = chunk.table.lines
        return super().choose_and_score(chunk, choosers, options)

    def score(self, log: Log[Features], chosen: Callable[[], Ints]) -> tuple[ScoredLog, Ints]:
        encoded = self._encoder.encode(log.features)
        modelled = self._threads.submit(self._modelled, self._covariates.apply(log, encoded))
        scored = ScoredLog(log, [], np.zeros((0, 0)))
        if trainer := self._trainer:
            encoder = self.decider.schema.encoder
            features = encoded if encoder is self._encoder else encoder.encode(log.features)
            self.training_hashes = context_hashes(features, encoder)
            folds = self._folds(log)
            held = [folds[number][1] for number in self._used] or [
                np.flatnonzero(~self._sample.has(self._lines))
            ]
            scored = with_held_out_choices(
                scored, features, trainer, self._deciders, held, self._others, self._threads
            )
            if self._starts is None and not self._by_the_rest:
                scored = replace(scored, held_out=None)
            if log.action_count > FEW_ACTIONS:
                scored = replace(scored, scores=None, other_fold_scores=None)
        rewards, *further = modelled.result()
        if log.offered.prices is not None and rewards.shape[1] > 1:
            rewards -= log.offered.prices
        outcome_models = np.stack(further, axis=1) if further else None
        return replace(scored, modelled=rewards, outcome_models=outcome_models), np.arange(len(log))

    def _modelled(self, log: Log[Binned]) -> list[Floats]:
        parts = self._parts(log.units)
        tables: list[Floats] = [np.empty((len(log), len(models[0].levels))) for models in self._models]
        for part in range(_PARTS):
            rows = np.flatnonzero(parts == part)
            for table, models in zip(tables, self._models, strict=True):
                table[rows] = models[part].table(log.features, rows)
        return tables

    def in_learning_order(self, scored: ScoredLog) -> ScoredLog | None:
        return None if self._starts is None else held_out_by_time(scored)

    def finish(self, actions: Sequence[str], choosers: Sequence[Chooser], tallies: Tallies) -> None:
        self._threads.shutdown()

    def notes(self, rows: int) -> dict[str, str]:
        learned = len(self._sample.table)
        if not self._trainer or learned >= rows or self._by_the_rest:
            return {}
        return {"sample": f"The policy learned from a random {learned:,} of the rows."}


def _numbered(log: Log[Features]) -> Log[Features]:
    """The log with its units numbered from 0, as learners expect, in place of their hashes."""
    return log if log.units is None else replace(log, units=np.unique(log.units, return_inverse=True)[1])

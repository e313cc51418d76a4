"""Cross-fitting, for a log in memory: each row is scored by models that were trained on other folds."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.analysis.scheme import Scheme
from otree_cli.analysis.training import Trainer, other_folds, unit_scale
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import Listener
from otree_cli.core.log import Log
from otree_cli.core.seeds import forward_folds, make_folds, stream
from otree_cli.core.threads import cores, quiet_libraries, started
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.weighting import weighted_rewards
from otree_cli.features.binning import Binned
from otree_cli.features.covariates import with_covariates
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.hashing import canonical_order
from otree_cli.features.selection import Features
from otree_cli.features.training_rows import context_hashes
from otree_cli.io.memory import check_fits
from otree_cli.logs.schema import LogSchema

BY_OTHER_ROWS = "The reward model is trained on other rows than those that it is used on."
BY_EARLIER_ROWS = (
    "Each row is judged by a policy that was learned from earlier rows alone. The better ends allow for what "
    "the final policy learned later."
)
BY_FOLDS = "Each row is judged by a policy that was learned without it ({} folds)."


@dataclass
class CrossFitting(Scheme):
    """Cross-fits the reward model. An `algorithm` is also cross-validated, and gives the final `decider`."""

    _schema: LogSchema
    _seed: int
    _listener: Listener
    _algorithm: Algorithm | None = None
    _modelled_rewards: list[Floats] = field(default_factory=list)
    """A table for the reward and for each further outcome. Passes over the same log may share the list."""
    method: str = BY_OTHER_ROWS

    def __post_init__(self) -> None:
        self.reuses_rows = self._algorithm is not None

    def in_learning_order(self, scored: ScoredLog) -> ScoredLog | None:
        return held_out_by_time(scored)

    def score(self, log: Log[Features], chosen: Callable[[], Ints]) -> tuple[ScoredLog, Ints]:
        one_hot = self._algorithm and self._algorithm.layout in ("matrix", "rows")
        width = self._schema.encoder.width if one_hot and log.features.sparse is None else 0
        outcomes = [] if log.outcomes is None else range(log.outcomes.shape[1])
        remedy = self._schema.roles.memory_remedy(fitting=self._algorithm is not None)
        check_fits("The log", len(log) * (log.action_count * (1 + len(outcomes)) / 4 + width / 2), remedy)
        features = log.features
        ordering = started(partial(canonical_order, log, self._seed), len(log))
        encoder = fit_encoder(features, "bins")
        encoded = encoder.encode(features)[order := ordering()]
        # Putting every column in order takes long, and only some learners need it.
        needs_columns = self._algorithm and self._algorithm.layout != "bins"
        log = (log if needs_columns else log.with_features(Features(len(log), {}))).take(order)
        scored = ScoredLog(log, [], np.zeros((0, 0)))
        # Compiled code lets go of the interpreter, so the folds can share the cores as threads.
        with quiet_libraries(), ThreadPoolExecutor(cores()) as threads:
            trainer = self._algorithm and Trainer(self._algorithm, self._schema, log, (encoder, encoded))
            finish = self._cross_validate(trainer, threads) if trainer else None
            if not self._modelled_rewards:
                inputs = with_covariates(log, encoded)
                for target in (inputs, *map(inputs.outcome, outcomes)):
                    self._modelled_rewards.append(self._model_rewards(target, threads))
            scored = finish(scored) if finish else scored
        if trainer:
            final = self.decider.schema.encoder
            self.training_hashes = np.empty(len(log), np.uint64)
            rows = trainer.log.features if trainer.encoder else final.encode(log.features)
            self.training_hashes[order] = context_hashes(rows, final)
        further = np.stack(self._modelled_rewards[1:], axis=1) if outcomes else None
        return replace(scored, modelled=self._modelled_rewards[0], outcome_models=further), order

    def _model_rewards(self, log: Log[Binned], threads: Executor) -> Floats:
        from otree_cli.learners.cross_fitted import cross_fit_rewards

        confounded = self._schema.roles.rule == "estimate"
        log = weighted_rewards(replace(log, units=None) if confounded and self._schema.units_return else log)
        scale = unit_scale(log, deducts=True)
        scaled, _ = scale.transform_next(log)
        table = cross_fit_rewards(
            scaled, stream(self._seed, "rewards"), confounded=confounded, mapping=threads.map
        )
        return scale.restore(table, log.offered)

    def _cross_validate(self, trainer: Trainer, threads: Executor) -> Callable[[ScoredLog], ScoredLog]:
        """Start the training, and give a function that waits for it and fills in the held-out choices."""
        assert self._algorithm
        log = trainer.log
        random = stream(self._seed, "folds")
        forward = [] if log.times is None else forward_folds(log.times, random, log.units)
        folds = forward or make_folds(log.actions, self._algorithm.folds(len(log)), random, log.units)
        self.method = BY_EARLIER_ROWS if forward else BY_FOLDS.format(len(folds))
        self._listener.progress("fitting", 0, len(folds) + 1)
        final = threads.submit(trainer.train)
        trained = [threads.submit(trainer.train, used) for used, _ in folds]

        def finish(scored: ScoredLog) -> ScoredLog:
            deciders = []
            for number, future in enumerate(trained):
                self._listener.progress("fitting", number, len(folds) + 1)
                deciders.append(future.result())
            held = [rows for _, rows in folds]
            others = other_folds(folds, bool(forward))
            scored = with_held_out_choices(scored, log.features, trainer, deciders, held, others, threads)
            self.decider = final.result()
            return scored if forward else replace(scored, held_out=None)

        return finish


def with_held_out_choices(
    scored: ScoredLog,
    features: Any,
    trainer: Trainer,
    deciders: Sequence[Decider],
    held: Sequence[Ints],
    others: Sequence[int],
    threads: Executor,
) -> ScoredLog:
    """Add each fold's choices on its `held` rows, and those of one of the `others`: folds err together."""
    log = scored.log
    has_scores = deciders[0].has_scores
    choices = np.full((2, len(log)), -1)
    scores = np.zeros((2, len(log), log.action_count if has_scores else 0))

    fold_numbers = np.zeros(len(log), np.int16)

    def fill(fold: int) -> None:
        rows = held[fold]
        fold_numbers[rows] = fold
        if not len(rows):
            return
        contexts = features[rows], log.offered[rows]
        decided = trainer.decide(deciders[fold], *contexts)
        choices[0, rows], scores[0, rows] = decided
        if others[fold] != fold:
            decided = trainer.decide(deciders[others[fold]], *contexts)
        choices[1, rows], scores[1, rows] = decided

    list(threads.map(fill, range(len(held))))
    if has_scores:
        scored = replace(scored, scores=scores[0], other_fold_scores=scores[1], fold_numbers=fold_numbers)
    return replace(
        scored, choices=[choices[0]], held_out=choices[0] >= 0, other_fold_choices=choices[1], folds=len(held)
    )


def held_out_by_time(scored: ScoredLog) -> ScoredLog | None:
    """The rows that have held-out choices, earliest first, if the folds went by time."""
    if scored.held_out is None or scored.log.times is None:
        return None
    by_time = np.argsort(scored.log.times, kind="stable")
    return scored.take(by_time[scored.held_out[by_time]])

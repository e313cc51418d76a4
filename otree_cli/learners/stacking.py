"""Validate reward models, and weight them by their held-out loss on the logged rewards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, make_folds
from otree_cli.features.binning import Binned
from otree_cli.learners.engine.models import OnMatrix, TableModel
from otree_cli.learners.engine.solving import nnls
from otree_cli.learners.reward_models import Blend, RewardModel

_PULL = 15
"""The prior on the weights counts as this many squared standard errors: a model must beat it clearly."""
_LEAST_SHARE = 0.05
"""A model with less of the blend changes few decisions, and would cost a refit."""
_LEAST_SHARED = 0.1
"""If what all actions share has less of the variance, taking it off would only blur clean rewards."""
_MOST_ROW_WEIGHT = 5
"""Inverse propensities give each action an equal say; the cap keeps a few rows from having it all."""
ONE_FOLD_ROWS = 3000
"""From here up, one held-out third weighs the models as well as all three do."""
_MOST_HELD_OUT = 30_000
Fit = Callable[[Ints, int], RewardModel]
"""What fits a model to some rows, given also the number of their fold."""


@dataclass(frozen=True)
class _Entry:
    fit: Fit
    by_fold: list[RewardModel]
    held_out: Floats


class Stack:
    """Stacked reward models, which compete on the differences between actions, since only those decide.

    What all actions share is taken off first. The fold after the last has all rows.
    """

    def __init__(self, log: Log[Binned], shared: TableModel, random: Random) -> None:
        self.log = log
        strata = 2 * log.actions + (log.rewards > log.rewards.mean())
        self.folds = make_folds(strata, 5, random, log.units)
        if len(log) >= ONE_FOLD_ROWS:
            parts = max(3, len(log) // min(_MOST_HELD_OUT, 2**22 // log.action_count))
            self.folds = make_folds(strata, min(parts, 20), random, log.units)[:1]
        self._held = np.concatenate([held for _, held in self.folds])
        self._row_weights = np.minimum(1 / (log.action_count * log.propensities), _MOST_ROW_WEIGHT)
        self._shared = shared.table(log.features, np.arange(len(log)))[:, 0]
        if self._shared.var() < _LEAST_SHARED * log.rewards.var():
            self._shared[:] = np.average(log.rewards, weights=self._row_weights)
        self.residuals = log.rewards - self._shared
        self._entries: dict[str, _Entry] = {}

    def add(self, name: str, fit: Fit) -> None:
        """Cross-validate a model, in place of any of that name."""
        models = []
        held_out = np.zeros(len(self.log))
        for fold, (used, held) in enumerate(self.folds):
            models.append(fit(used, fold))
            for rows in np.array_split(held, 1 + len(held) * self.log.action_count // 2**22):
                contrasts = self._contrasts(models[-1], rows)
                held_out[rows] = contrasts[np.arange(len(rows)), self.log.actions[rows]]
        self._entries[name] = _Entry(fit, models, held_out)

    def add_on_matrix(
        self, name: str, fit: Callable[[Log], RewardModel], most: int, *, votes: bool = False
    ) -> None:
        """Add a model of the residuals, or of `votes` on the rewards, which gets the `most` rows."""
        log = self.log if votes else self.log.with_rewards(self.residuals)
        self.add(name, lambda rows, _: self._on_matrix(fit, log, thinned(rows, most), votes))

    def add_distilled(self, fits: dict[str, Callable[[Log, Floats], RewardModel]], most: int) -> None:
        """Add models that learn from the blend's predictions for its own training rows.

        In each fold the teacher is that fold's blend, so held-out rewards reach no distilled model.
        """
        teachers = [self.blend(fold) for fold in range(len(self.folds) + 1)]
        soft_targets: dict[int, Floats] = {}

        def distil(name: str, rows: Ints, fold: int) -> RewardModel:
            rows = thinned(rows, most)
            if fold not in soft_targets:
                soft_targets[fold] = self._contrasts(teachers[fold], rows) + self._shared[rows, None]
            return self._on_matrix(lambda log: fits[name](log, soft_targets[fold]), self.log, rows, True)

        for name in fits:
            self.add(name, partial(distil, name))

    def weights(self) -> dict[str, float]:
        """Non-negative least squares on the held-out predictions, less the models that add next to nothing.

        Where held-out rows say little, a prior speaks for equal weights.
        """
        inputs, targets = self._held_out()
        count = len(self._entries)
        noise = np.sqrt(_PULL * np.mean(targets**2) * (1 - self.explained()))
        pull = noise * (np.eye(count) - 1 / count)
        weights = nnls(np.vstack([inputs, pull]), np.append(targets, np.zeros(count)))
        least = _LEAST_SHARE * weights.sum()
        chosen = {name: float(w) for name, w in zip(self._entries, weights, strict=True) if w > least}
        return chosen or dict.fromkeys(self._entries, 1 / count)

    def explained(self, names: Sequence[str] | None = None) -> float:
        """The share of the residuals' variance that these models, or all, predict on held-out rows."""
        inputs, targets = self._held_out()
        inputs = inputs[:, [name in (names or self._entries) for name in self._entries]]
        errors = inputs @ nnls(inputs, targets) - targets
        return float(1 - np.sum(errors**2) / max(float(targets @ targets), 1e-300))

    def blend(self, fold: int) -> Blend:
        """One fold's blend. The models of all rows are fitted when they are needed."""
        weights = self.weights()
        entries = [self._entries[name] for name in weights]
        for entry in entries:
            if fold == len(entry.by_fold):
                entry.by_fold.append(entry.fit(np.arange(len(self.log)), fold))
        return Blend(np.array(list(weights.values())), tuple(entry.by_fold[fold] for entry in entries))

    def _on_matrix(
        self, fit: Callable[[Log], RewardModel], log: Log[Binned], rows: Ints, votes: bool
    ) -> RewardModel:
        part = log.take(rows)
        matrix = part.features.matrix()
        model = OnMatrix(fit(part.with_features(matrix)), matrix.shape[1])
        # Shares of 1 become rewards of the right mean.
        total = np.average(log.rewards, weights=self._row_weights) * log.action_count
        return Blend(np.array([total]), (model,)) if votes else model

    def _held_out(self) -> tuple[Floats, Floats]:
        roots = np.sqrt(self._row_weights[self._held])
        inputs = np.column_stack([entry.held_out[self._held] * roots for entry in self._entries.values()])
        return inputs, self.residuals[self._held] * roots

    def _contrasts(self, model: RewardModel, rows: Ints) -> Floats:
        table = model.table(self.log.features, rows)
        return np.asarray(table - table.mean(axis=1, keepdims=True))


def thinned(rows: Array, most: int) -> Array:
    """At most so many of the rows, evenly spread."""
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]

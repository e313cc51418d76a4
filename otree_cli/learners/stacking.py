"""Validate reward models, and weight them by their held-out loss on the logged rewards."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from otree_cli.core.arrays import Floats, Ints, dense
from otree_cli.core.log import Log
from otree_cli.core.seeds import Fold, Random, make_folds, next_seed
from otree_cli.core.threads import single_threaded_blas
from otree_cli.features.scaling import Scaler
from otree_cli.learners.candidates import QUICK_BOOSTING, Candidates, is_narrow, suits_forests
from otree_cli.learners.engine.solving import nnls
from otree_cli.learners.linear import Problem, fit_kernels, ridge
from otree_cli.learners.reward_models import Blend, GreedyOnRewards, PerAction, RewardModel
from otree_cli.learners.scorers import Constant, Scorer

_PULL = 15
"""The prior on the weights counts as this many squared standard errors: a model must beat it clearly."""
_LINEAR_PRIOR = 0.8
"""The linear model's prior weight. It is below 1, since on noise even ridge's slopes are too steep."""
_CLEAN = 0.1
"""The share of residual variance explained in a clean log. Labelled sets lie far above, real tests below."""
_LEAST_SHARE = 0.05
"""A model with less of the blend changes few decisions, and would cost a refit."""
_MOST_ROW_WEIGHT = 5
"""Inverse propensities give each action an equal say; the cap keeps a few rows from having it all."""
_SHARED_ROWS = 30_000
"""The shared part only lessens noise, and more rows lessen it little."""
ONE_FOLD_ROWS = 3000
"""From here up, one held-out third weighs the models as well as all three do."""


@dataclass(frozen=True)
class _Entry:
    fit: Callable[[Ints, int], RewardModel]
    by_fold: list[RewardModel]
    held_out: Floats


class Stack:
    """Stacked reward models, which compete on the differences between actions, since only those decide.

    What the features predict for all actions alike, `shared`, is cross-fitted and taken off first. The
    plain mean of each action is always a candidate.
    """

    def __init__(self, log: Log, random: Random, *, cross_fitting: bool = False) -> None:
        self.log = log
        small = len(log) < ONE_FOLD_ROWS
        strata = 2 * log.actions + (log.rewards > log.rewards.mean())
        folds = make_folds(strata, 5 if small and not cross_fitting else 3, random, log.units)
        self.folds = folds if small or cross_fitting else folds[:1]
        self._held = np.concatenate([held for _, held in self.folds])
        self._row_weights = np.minimum(1 / (log.action_count * log.propensities), _MOST_ROW_WEIGHT)
        self._level = float(np.average(log.rewards, weights=self._row_weights))
        self._shared_model: RewardModel = PerAction((Constant(self._level),))
        self.shared = self._fit_shared(folds, random)
        self.residuals = log.rewards - self._level - self.shared
        self.candidates = Candidates(log, self.residuals, random)
        self._entries: dict[str, _Entry] = {}
        self.add("mean", action_means)

    def add(self, name: str, fit: Callable[[Log], RewardModel], *, votes: bool = False) -> None:
        """Cross-validate a model of the residuals, or one whose `votes` come from the rewards themselves."""
        log = self.log if votes else self.log.with_rewards(self.residuals)
        self._add(name, lambda rows, _: fit(log.take(rows)), votes)

    def add_distilled(self, fits: dict[str, Callable[[Log, Floats], RewardModel]]) -> None:
        """Cross-validate models that learn from the blend's predictions for its own training rows.

        In each fold the teacher is that fold's blend, so held-out rewards reach no distilled model.
        """
        teachers = [self._blend(fold) for fold in range(len(self.folds) + 1)]
        soft_targets: dict[int, Floats] = {}

        def distil(name: str, rows: Ints, fold: int) -> RewardModel:
            if fold not in soft_targets:
                soft_targets[fold] = self._rewards(teachers[fold], rows)
            return fits[name](self.log.take(rows), soft_targets[fold])

        for name in fits:
            self._add(name, partial(distil, name), votes=True)

    def weights(self) -> dict[str, float]:
        """Non-negative least squares on the held-out predictions, less the models that add next to nothing.

        Where held-out rows say little, a prior speaks: for equal weights if the log is small and clean, and
        for the linear model, which has the least variance, if it is noisy.
        """
        inputs, targets = self._held_out()
        count = len(self._entries)
        noise = np.sqrt(_PULL * np.mean(targets**2) * (1 - self._explained()))
        pull = np.eye(count)
        prior = np.array([name == "linear" for name in self._entries]) * _LINEAR_PRIOR
        if self.is_clean():
            pull = pull - 1 / count
            prior = np.zeros(count)
        weights = nnls(np.vstack([inputs, noise * pull]), np.append(targets, noise * prior))
        least = _LEAST_SHARE * weights.sum()
        chosen = {name: float(w) for name, w in zip(self._entries, weights, strict=True) if w > least}
        return chosen or {"mean": 1.0}

    def is_clean(self) -> bool:
        """Whether the models predict a tenth or more of the residuals' variance on held-out rows."""
        return self._explained() > _CLEAN

    def policy(self) -> GreedyOnRewards:
        """The blend, fitted to all rows."""
        return GreedyOnRewards(self._blend(len(self.folds)), self._shared_model)

    def held_out_rewards(self) -> Floats:
        """A reward for each row and action, from models that did not see the row."""
        table = np.empty((len(self.log), self.log.action_count))
        for fold, (_, held) in enumerate(self.folds):
            table[held] = self._rewards(self._blend(fold), held)
        return table

    def _held_out(self) -> tuple[Floats, Floats]:
        roots = np.sqrt(self._row_weights[self._held])
        inputs = np.column_stack([entry.held_out[self._held] * roots for entry in self._entries.values()])
        return inputs, self.residuals[self._held] * roots

    def _explained(self) -> float:
        inputs, targets = self._held_out()
        errors = inputs @ nnls(inputs, targets) - targets
        return float(1 - np.sum(errors**2) / max(float(targets @ targets), 1e-300))

    def _rewards(self, model: RewardModel, rows: Ints) -> Floats:
        return _contrasts(model, self.log, rows) + self._level + self.shared[rows, None]

    def _blend(self, fold: int) -> Blend:
        """One fold's blend. The fold after the last has all rows, and its models are fitted when needed."""
        weights = self.weights()
        entries = [self._entries[name] for name in weights]
        for entry in entries:
            if fold == len(entry.by_fold):
                entry.by_fold.append(entry.fit(np.arange(len(self.log)), fold))
        return Blend(np.array(list(weights.values())), tuple(entry.by_fold[fold] for entry in entries))

    def _add(self, name: str, fit: Callable[[Ints, int], RewardModel], votes: bool) -> None:
        # Shares of 1 become rewards of the right mean.
        scale = np.array([self._level * self.log.action_count])

        def scaled(rows: Ints, fold: int) -> RewardModel:
            return Blend(scale, (fit(rows, fold),)) if votes else fit(rows, fold)

        models = []
        held_out = np.zeros(len(self.log))
        for fold, (used, held) in enumerate(self.folds):
            models.append(scaled(used, fold))
            for rows in np.array_split(held, 1 + len(held) * self.log.action_count // 2**22):
                contrasts = _contrasts(models[-1], self.log, rows)
                held_out[rows] = contrasts[np.arange(len(rows)), self.log.actions[rows]]
        self._entries[name] = _Entry(scaled, models, held_out)

    def _fit_shared(self, folds: list[Fold], random: Random) -> Floats:
        """Ridge, and boosting on what ridge leaves. Each counts only as far as held-out rows bear it out."""
        log = self.log
        weights = self._row_weights
        if len(log) < 200:
            return np.zeros(len(log))
        targets = log.rewards - _means(log)[log.actions]
        predictions = np.zeros((len(log), 2))
        linear = []
        boosted = []
        for used, held in folds:
            used = used[:: 1 + len(used) // _SHARED_ROWS]
            residuals = targets.copy()
            linear.append(_shared_ridge(log, used, targets[used], weights[used], random))
            residuals[used] -= linear[-1].score(log.features, used)
            seed = next_seed(random)
            boosted.append(QUICK_BOOSTING.regressor(log.features, used, residuals[used], seed, weights[used]))
            for column, model in enumerate((linear[-1], boosted[-1])):
                predictions[held, column] = model.score(log.features, held)
        shares = nnls(predictions * np.sqrt(weights)[:, None], targets * np.sqrt(weights))
        shared = predictions @ shares
        # Below about three standard errors it is chance, and would only blur clean rewards.
        if np.sum(weights * shared * targets) <= 3 * np.linalg.norm(weights * shared * targets):
            return np.zeros(len(log))
        parts = np.append(np.repeat(shares / len(folds), len(folds)), 1)
        models = [PerAction((model,)) for model in (*linear, *boosted)]
        self._shared_model = Blend(parts, (*models, self._shared_model))
        return np.asarray(shared)


def cross_fit_rewards(log: Log, random: Random, *, forest: bool = True) -> Floats:
    """Each row's predicted reward for each action, of shape (rows, actions), from the other rows alone."""
    if len(log) < 10 or np.ptp(log.rewards) == 0:
        return np.full((len(log), log.action_count), log.rewards.mean())
    with single_threaded_blas():
        stack = Stack(log, random, cross_fitting=True)
        stack.add("linear", stack.candidates.linear)
        if forest and suits_forests(log):
            stack.add("forest", stack.candidates.small_forest)
        # The last digits depend on the BLAS kernel, and would settle ties between actions by chance.
        return np.clip(stack.held_out_rewards().round(7), log.rewards.min(), log.rewards.max())


def _contrasts(model: RewardModel, log: Log, rows: Ints) -> Floats:
    table = model.table(log.features, rows)
    return np.asarray(table - table.mean(axis=1, keepdims=True))


def _means(log: Log) -> Floats:
    """Each action's importance-weighted mean reward, with one imagined row at the overall mean."""
    counts = np.bincount(log.actions, minlength=log.action_count)
    weights = np.bincount(log.actions, 1 / log.propensities, log.action_count)
    sums = np.bincount(log.actions, log.rewards / log.propensities, log.action_count)
    means = sums / np.maximum(weights, 1)
    return np.asarray((counts * means + log.rewards.mean()) / (counts + 1))


def action_means(log: Log) -> RewardModel:
    return PerAction(tuple(Constant(float(mean)) for mean in _means(log)))


def _shared_ridge(log: Log, rows: Ints, targets: Floats, weights: Floats, random: Random) -> Scorer:
    features = log.features[rows]
    if not is_narrow(log):
        return ridge(features, targets, 1.0, weights)
    space = Scaler.of(dense(features))
    problem = Problem(space.place(features), targets[:, None], weights)
    return fit_kernels(space, [problem], 0.0, 0, random).models[0]

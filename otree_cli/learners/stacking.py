"""Cross-validate reward models, and weight them by their held-out loss on the logged rewards."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import nnls
from threadpoolctl import ThreadpoolController

from otree_cli.core.arrays import Floats, Ints, dense
from otree_cli.core.folds import make_folds
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, next_seed
from otree_cli.features.scaling import Scaler
from otree_cli.learners import kernel
from otree_cli.learners.candidates import Candidates, is_narrow, suits_forests
from otree_cli.learners.ensembles import Boosting
from otree_cli.learners.linear import ridge
from otree_cli.models.scorers import Constant, Scorer
from otree_cli.models.tables import Blend, GreedyOnRewards, PerAction, RewardModel

_PULL = 15
"""The prior on the weights counts as this many squared standard errors of evidence."""


@dataclass(frozen=True)
class _Entry:
    fit: Callable[[Ints, int], RewardModel]
    by_fold: list[RewardModel]
    held_out: Floats


class Stack:
    """Models compete on the differences between actions alone, since only those change a decision.

    What the features predict for all actions alike, `shared`, is cross-fitted and taken off first. The
    plain mean of each action is always a candidate.
    """

    def __init__(self, log: Log, random: Random, fold_count: int | None = None) -> None:
        self.log = log
        strata = 2 * log.actions + (log.rewards > log.rewards.mean())
        self.folds = make_folds(strata, fold_count or (5 if len(log) < 3000 else 3), random, log.units)
        # Inverse propensities give each action an equal say; the cap keeps a few rows from having it all.
        self._row_weights = np.minimum(1 / (log.action_count * log.propensities), 5)
        self._level = float(np.average(log.rewards, weights=self._row_weights))
        self._shared_model: RewardModel = PerAction((Constant(self._level),))
        self.shared = self._fit_shared(random)
        self.residuals = log.rewards - self._level - self.shared
        self.candidates = Candidates(log, self.residuals, random)
        self._entries: dict[str, _Entry] = {}
        self.add("mean", action_means)

    def add(self, name: str, fit: Callable[[Log], RewardModel], *, votes: bool = False) -> None:
        """Cross-validate a model of the residuals, or one whose `votes` come from the rewards themselves."""
        log = self.log if votes else self.log.with_rewards(self.residuals)
        self._add(name, lambda rows, _: fit(log.take(rows)), votes)

    def add_distilled(
        self, distillers: dict[str, Callable[[Log, Floats], RewardModel]], teacher: Blend
    ) -> None:
        """Cross-validate models that learn from the blend's predictions for its own training rows.

        In each fold the teacher is that fold's blend, so held-out rewards reach no distilled model.
        """
        teachers = [*(self._fold_blend(fold) for fold in range(len(self.folds))), teacher]
        targets_by_fold: dict[int, Floats] = {}

        def soft_targets(rows: Ints, fold: int) -> Floats:
            if fold not in targets_by_fold:
                targets_by_fold[fold] = self._rewards(teachers[fold], rows)
            return targets_by_fold[fold]

        for name, fit in distillers.items():
            self._add(
                name, lambda rows, fold, fit=fit: fit(self.log.take(rows), soft_targets(rows, fold)), True
            )  # type: ignore[misc]

    def weights(self) -> dict[str, float]:
        """Non-negative least squares on the held-out predictions, less the models that add next to nothing.

        Where held-out rows say little, a prior speaks: for equal weights if the log is small and clean, and
        for the linear model, which has the least variance, if it is noisy.
        """
        inputs, targets = self._held_out()
        count, noise = len(self._entries), np.sqrt(_PULL * np.mean(targets**2) * (1 - self._explained()))
        pull, prior = np.eye(count), np.array([name == "linear" for name in self._entries]) * 0.8
        if self.is_clean():
            pull, prior = pull - 1 / count, np.zeros(count)
        weights = _nnls(np.vstack([inputs, noise * pull]), np.append(targets, noise * prior))
        chosen = {
            n: float(w) for n, w in zip(self._entries, weights, strict=True) if w > 0.02 * weights.sum()
        }
        return chosen or {"mean": 1.0}

    def is_clean(self) -> bool:
        """Whether the models predict a tenth or more of the residuals' variance on held-out rows."""
        return self._explained() > 0.1

    def refit(self, earlier: dict[str, RewardModel]) -> Blend:
        """The blend, fitted to all rows. Models that `earlier` lacks are fitted and put there."""
        weights = self.weights()
        for name in weights:
            if name not in earlier:
                earlier[name] = self._entries[name].fit(np.arange(len(self.log)), len(self.folds))
        return Blend(np.array(list(weights.values())), tuple(earlier[name] for name in weights))

    def policy(self, blend: Blend) -> GreedyOnRewards:
        return GreedyOnRewards(blend, self._shared_model)

    def held_out_rewards(self) -> Floats:
        """A reward for each row and action, from models that did not see the row."""
        table = np.empty((len(self.log), self.log.action_count))
        for fold, (_, held) in enumerate(self.folds):
            table[held] = self._rewards(self._fold_blend(fold), held)
        return table

    def _held_out(self) -> tuple[Floats, Floats]:
        roots = np.sqrt(self._row_weights)
        return np.column_stack(
            [entry.held_out * roots for entry in self._entries.values()]
        ), self.residuals * roots

    def _explained(self) -> float:
        inputs, targets = self._held_out()
        return float(
            1 - np.sum((inputs @ _nnls(inputs, targets) - targets) ** 2) / max(targets @ targets, 1e-300)
        )

    def _rewards(self, model: RewardModel, rows: Ints) -> Floats:
        return _contrasts(model, self.log, rows) + self._level + self.shared[rows, None]

    def _fold_blend(self, fold: int) -> Blend:
        weights = self.weights()
        return Blend(
            np.array(list(weights.values())), tuple(self._entries[name].by_fold[fold] for name in weights)
        )

    def _add(self, name: str, fit: Callable[[Ints, int], RewardModel], votes: bool) -> None:
        # Shares of 1 become rewards of the right mean.
        scale = np.array([self._level * self.log.action_count])

        def scaled(rows: Ints, fold: int) -> RewardModel:
            return Blend(scale, (fit(rows, fold),)) if votes else fit(rows, fold)

        models, held_out = [], np.zeros(len(self.log))
        for fold, (used, held) in enumerate(self.folds):
            models.append(scaled(used, fold))
            for rows in np.array_split(held, 1 + len(held) * self.log.action_count // 2**22):
                held_out[rows] = _contrasts(models[-1], self.log, rows)[
                    np.arange(len(rows)), self.log.actions[rows]
                ]
        self._entries[name] = _Entry(scaled, models, held_out)

    def _fit_shared(self, random: Random) -> Floats:
        log, weights = self.log, self._row_weights
        if len(log) < 200:
            return np.zeros(len(log))
        targets = log.rewards - _means(log)[log.actions]
        predictions, by_fold = np.zeros((len(log), 2)), []
        for used, held in self.folds:
            used = used[:: 1 + len(used) // 100_000]
            models: list[Scorer] = [
                _shared_ridge(log, used, targets[used], weights[used], random),
                Boosting().regressor(log.features, used, targets[used], next_seed(random), weights[used]),
            ]
            predictions[held] = np.column_stack([model.score(log.features, held) for model in models])
            by_fold += [PerAction((model,)) for model in models]
        shares = _nnls(predictions * np.sqrt(weights)[:, None], targets * np.sqrt(weights))
        shared = predictions @ shares
        # Below about three standard errors it is chance, and would only blur clean rewards.
        significant = np.sum(weights * shared * targets) > 3 * np.linalg.norm(weights * shared * targets)
        if not significant:
            return np.zeros(len(log))
        parts = np.append(np.tile(shares / len(self.folds), len(self.folds)), 1)
        self._shared_model = Blend(parts, (*by_fold, self._shared_model))
        return np.asarray(shared)


def one_thread_each() -> AbstractContextManager[Any]:
    """On matrices this small BLAS threads gain nothing, and on a busy machine they cost dearly."""
    return _thread_pools().limit(limits=1)  # type: ignore[no-any-return]


@functools.cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def cross_fit_rewards(log: Log, random: Random) -> Floats:
    """Each row's predicted reward for each action, of shape (rows, actions), from the other rows alone."""
    if len(log) < 10 or np.ptp(log.rewards) == 0:
        return np.full((len(log), log.action_count), log.rewards.mean())
    with one_thread_each():
        stack = Stack(log, random, 3)
        stack.add("linear", stack.candidates.linear)
        if suits_forests(log):
            stack.add("forest", stack.candidates.small_forest)
        # The last digits depend on the BLAS kernel, and would settle ties between actions by chance.
        return np.clip(stack.held_out_rewards().round(7), log.rewards.min(), log.rewards.max())


def _contrasts(model: RewardModel, log: Log, rows: Ints) -> Floats:
    table = model.table(log.features, rows)
    return np.asarray(table - table.mean(axis=1, keepdims=True))


def _nnls(inputs: Floats, targets: Floats) -> Floats:
    """On the normal equations, whose size does not grow with the log. A trace of ridge settles ties."""
    gram = inputs.T @ inputs
    root = np.linalg.cholesky(gram + (1e-9 * np.trace(gram) + 1e-100) * np.eye(len(gram)))
    return np.asarray(nnls(root.T, np.linalg.solve(root, inputs.T @ targets), maxiter=1000)[0])


def _means(log: Log) -> Floats:
    """Each action's importance-weighted mean reward, with one imagined row at the overall mean."""
    counts = np.bincount(log.actions, minlength=log.action_count)
    weights = np.bincount(log.actions, 1 / log.propensities, log.action_count)
    means = np.bincount(log.actions, log.rewards / log.propensities, log.action_count) / np.maximum(
        weights, 1
    )
    return np.asarray((counts * means + log.rewards.mean()) / (counts + 1))


def action_means(log: Log) -> RewardModel:
    return PerAction(tuple(Constant(float(mean)) for mean in _means(log)))


def _shared_ridge(log: Log, rows: Ints, targets: Floats, weights: Floats, random: Random) -> Scorer:
    features = log.features[rows]
    if not is_narrow(log):
        return ridge(features, targets, 1.0, weights)
    space = Scaler.of(dense(features))
    problem = kernel.Problem(space.place(features), targets[:, None], weights)
    return kernel.fit_kernels(space, [problem], 0.0, 0, random)[0][0]

"""The forests and kernels that `auto` stacks with the engine's models on a clean log.

Each action's own model sees one row in k. A model distilled from the blend's predictions learns from every
row for every action, which sharpens the boundaries between actions when rewards are clean.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from otree_cli.core.arrays import Floats, Ints, dense
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, next_seed
from otree_cli.features.scaling import Scaler
from otree_cli.learners.centres import LEAST_GROUP
from otree_cli.learners.ensembles import Forest, choose_leaf_size
from otree_cli.learners.linear import Problem, choose_gamma, fit_kernels
from otree_cli.learners.named import Learner, fit_regressor
from otree_cli.learners.reward_models import Kernel, Neighbours, PerAction, RewardModel, nearest_neighbours
from otree_cli.learners.scorers import Constant
from otree_cli.learners.trees import Trees, side_by_side

# Budgets that trade time for accuracy. They were set on the bundled and the synthetic sets.
_KERNEL_WORK = 5e8
"""Rows times landmarks squared."""
_FOREST_WORK = 5e5
"""Rows times trees."""
_FEW_LANDMARKS = 80
_GAMMA_ROWS = 8000
_GAMMA_ACTIONS = 8
_PROPAGATION = 0.85
"""How much of a row's belief comes from its neighbours. Chosen on the bundled sets."""


def per_action(learner: Learner, log: Log, random: Random) -> PerAction:
    """One regressor of the reward for each action, fitted to that action's rows."""
    models = []
    for rows in log.rows_by_action():
        models.append(fit_regressor(learner, log.features, rows, log.rewards[rows], next_seed(random)))
    return PerAction(tuple(models))


def trees_for_each(learner: Forest, log: Log, random: Random) -> RewardModel:
    """A forest for each action, as one model."""
    return side_by_side(cast(Sequence[Trees | Constant], per_action(learner, log, random).scorers))


class Candidates:
    """Each method fits one kind of model to part of the log. Settings are chosen once, and kept."""

    def __init__(self, log: Log, residuals: Floats, random: Random) -> None:
        self._log = log
        self._residuals = log.with_rewards(residuals)
        self._random = random
        self._landmarks = int(np.clip(np.sqrt(_KERNEL_WORK / len(log)), 60, 600))
        self._trees = int(np.clip(_FOREST_WORK / len(log), 12, 100))
        self.tries = forest_tries(log.features.shape[1])
        self._gammas: dict[str, float] = {}
        self._penalties: dict[str, float] = {}

    @cached_property
    def space(self) -> Scaler:
        return Scaler.of(dense(self._log.features[:: 1 + len(self._log) // 20_000]))

    @cached_property
    def leaf(self) -> int:
        surplus = self._residuals.rewards / self._log.propensities
        return choose_leaf_size(self._log, surplus, self.tries, self._random)

    def linear(self, log: Log) -> RewardModel:
        models = fit_kernels(self.space, self._action_problems(log), 0.0, 0, self._random).models
        weights = np.hstack([model.weights for model in models])
        return replace(models[0], weights=weights, bias=np.hstack([model.bias for model in models]))

    def kernel(self, log: Log) -> RewardModel:
        return PerAction(tuple(self._kernels("actions", self._action_problems, log, self._residuals)))

    def forest(self, log: Log) -> RewardModel:
        return trees_for_each(Forest(self._trees, -(-self.leaf // 2), self.tries), log, self._random)

    def small_forest(self, log: Log) -> RewardModel:
        return trees_for_each(Forest(8, max(2, self.leaf), self.tries), log, self._random)

    def weighted_forest(self, log: Log) -> RewardModel:
        """A forest that predicts a rewarded row's action, weighted by reward over propensity."""
        rows, weights = _rewarded(log)
        forest = Forest(self._trees, self.leaf, self.tries)
        seed = next_seed(self._random)
        return forest.multiclass(log.features, rows, log.actions[rows], log.action_count, seed, weights)

    def weighted_kernel(self, log: Log) -> RewardModel:
        return self._kernels("rewarded", self._class_problem, log, self._log)[0]

    def _kernels(self, key: str, pose: Callable[[Log], list[Problem]], log: Log, whole: Log) -> list[Kernel]:
        if key not in self._gammas:
            # A few actions' problems tell the width as well as all do.
            sample = pose(whole.take(self._random.permutation(len(whole))[:_GAMMA_ROWS]))[:_GAMMA_ACTIONS]
            landmarks = min(_FEW_LANDMARKS, self._landmarks)
            self._gammas[key] = choose_gamma(self.space, sample, landmarks, self._random)
        models, self._penalties[key], _ = fit_kernels(
            self.space, pose(log), self._gammas[key], self._landmarks, self._random, self._penalties.get(key)
        )
        return models

    def _action_problems(self, log: Log) -> list[Problem]:
        return [
            Problem(self.space.place(log.features[rows]), log.rewards[rows, None], np.ones(len(rows)))
            for rows in log.rows_by_action()
        ]

    def _class_problem(self, log: Log) -> list[Problem]:
        rows, weights = _rewarded(log)
        targets = 1.0 * (log.actions[rows, None] == np.arange(log.action_count))
        return [Problem(self.space.place(log.features[rows]), targets, weights)]


def forest_tries(columns: int) -> int:
    """How many cuts a node tries. It is above the usual sqrt(columns): in a noisy log, few columns matter."""
    return int(min(max(np.sqrt(columns), min(columns / 2, 16), min(columns, 2)), 40))


def _rewarded(log: Log) -> tuple[Ints, Floats]:
    weights = log.rewards / log.propensities + (0 if log.rewards.any() else 1)
    rows = np.flatnonzero(weights > 0)
    return rows, weights[rows] / weights[rows].mean()


def distil_forest(log: Log, soft_targets: Floats, random: Random) -> Trees:
    """A forest that learns the teacher's choices, and heeds the confident ones most."""
    rows = np.arange(len(log))
    shares = _shares(soft_targets, log.actions, log.rewards, 1)
    choices = shares.argmax(axis=1)
    weights = shares.max(axis=1) ** 2
    forest = Forest(20 if len(rows) >= 3000 else 40)
    return forest.multiclass(log.features, rows, choices, log.action_count, next_seed(random), weights)


def distil_neighbours(log: Log, soft_targets: Floats, space: Scaler, random: Random) -> Neighbours:
    """Let the teacher's beliefs spread along the graph of nearest neighbours (label propagation)."""
    from scipy import sparse

    rows = random.permutation(len(log))
    actions = log.actions[rows]
    rewards = log.rewards[rows]
    placed = space.place(log.features[rows])
    points = np.ascontiguousarray(placed.T, np.float32)
    nearest, weights = nearest_neighbours(points, placed, skip_self=True)
    starts = np.arange(len(rows) + 1) * nearest.shape[1]
    graph = sparse.csr_matrix((weights.ravel(), nearest.ravel(), starts), shape=(len(rows), len(rows)))
    graph = graph + graph.T
    degrees = np.asarray(graph.sum(axis=1))
    shares = beliefs = _shares(soft_targets[rows], actions, rewards, 2)
    for _ in range(20):
        mixed = _PROPAGATION * (graph @ shares) / degrees + (1 - _PROPAGATION) * beliefs
        shares = _shares(mixed, actions, rewards, 1)
    # No row is stored: each point is a mix of a row and its likest neighbours, in shares that are not kept.
    likeness = np.einsum("ij,ikj->ik", shares, shares[nearest]) * weights
    likest = np.take_along_axis(nearest, np.argsort(-likeness, axis=1)[:, : LEAST_GROUP - 1], axis=1)
    groups = np.unique(np.sort(np.column_stack([np.arange(len(rows)), likest]), axis=1), axis=0)
    mixes = random.uniform(1, 1.5, groups.shape)
    mixes /= mixes.sum(axis=1, keepdims=True)
    centres, beliefs = (np.einsum("ik,ikj->ij", mixes, part[groups]) for part in (placed, shares))
    return Neighbours(space, np.ascontiguousarray(centres.T, np.float32), beliefs.astype(np.float32))


def _shares(table: Floats, actions: Ints, rewards: Floats, power: int) -> Floats:
    """Shares that sum to 1, in which the logged action has the reward that was really seen."""
    logged = np.arange(len(table)), actions
    shares = np.clip(table, 1e-3, 1) ** power
    shares[logged] = 1e-12
    shares *= ((1 - rewards) / shares.sum(axis=1))[:, None]
    shares[logged] = rewards
    return np.asarray(shares)

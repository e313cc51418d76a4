"""`kernel-ucb`: upper confidence bounds on Nystrom features of an RBF kernel, for dense rows."""

import itertools
import math
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.least_squares import absorb, predict_all, spread
from otree_cli.core.arrays import Bools, Floats, Ints, Rows, SparseRows
from otree_cli.core.compiling import kernel
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.limits import check_limit
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Certain, Distribution, OnlinePolicy
from otree_cli.features.scaling import Scaler
from otree_cli.models.payoffs import payoff
from otree_cli.models.tables import rbf_features

_REBUILDS = 2 ** np.arange(11)
"""After this many rounds, the scales and landmarks are taken anew from the contexts so far."""
_PENALTY = 0.1
_CONTENDERS = 4


@dataclass(eq=False, repr=False)
class KernelUCB(OnlineAlgorithm):
    """A recursive least-squares fit for each action. It draws nothing, so each play has a chance of 1.

    Args:
        alpha: how many standard deviations are added to a score.
        gamma: the kernel's rate, on standardised rows whose mean squared length is 1.
        landmarks: how many contexts span the model.
    """

    estimates_rewards = True

    alpha: float = 0.15
    _: KW_ONLY
    gamma: float = 1.0
    landmarks: int = 200

    def check_settings(self) -> None:
        check_number("alpha", self.alpha, 0, 1e6)
        check_number("gamma", self.gamma, 0, 1e6, above=True)
        check_whole("landmarks", self.landmarks, 1, int(_REBUILDS[-1]))

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        size = self.landmarks
        numbers = action_count * size**2 + width * int(_REBUILDS[-1])
        check_limit("KernelUCB", numbers, 2**27, "numbers", "Use shortlist.")
        return KernelPolicy(
            alpha=float(self.alpha),
            gamma=float(self.gamma),
            history=np.zeros((_REBUILDS[-1], width + 2)),
            scaler=Scaler(np.zeros(width), np.ones(width)),
            points=np.zeros((size, width)),
            basis=np.zeros((size, size)),
            weights=np.zeros((action_count, size)),
            covariances=np.tile(np.eye(size) / _PENALTY, (action_count, 1, 1)),
        )


Fits: TypeAlias = tuple[Floats, Floats, float, int]
"""The weights, the covariances, alpha, and the number of rounds so far."""


@dataclass
class KernelPolicy(OnlinePolicy):
    alpha: float
    gamma: float
    history: Floats
    """The context, action and reward of each of the first rounds."""
    scaler: Scaler
    points: Floats
    basis: Floats
    weights: Floats
    covariances: Floats
    rounds: int = 0

    @property
    def action_count(self) -> int:
        return len(self.weights)

    def scores(self, features: SparseRows, offered: ActionSet) -> Floats:
        return self._embed(features.dense()) @ self.weights.T

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        return offered.best(self.scores(features, offered))

    def distribution(self, features: SparseRows, offered: ActionSet) -> Distribution:
        return Certain(_choose_rows(self._fits(), self._embed(features.dense()), offered.mask))

    def update(self, log: Log[SparseRows]) -> None:
        for part in self._between_rebuilds(len(log)):
            contexts = log.features[part].dense()
            _update_rows(self._fits(), self._embed(contexts), log.actions[part], log.rewards[part])
            self._remember(contexts, log.actions[part], log.rewards[part])

    def play(self, rows: SparseRows, offered: ActionSet, payoffs: SparseRows, draws: Floats) -> Ints:
        played = np.empty(len(rows), np.int64)
        for part in self._between_rebuilds(len(rows)):
            contexts = rows[part].dense()
            played[part], rewards = _play_rows(self._fits(), self._embed(contexts), payoffs[part].arrays)
            self._remember(contexts, played[part], rewards)
        return played

    def is_sound(self, columns: int) -> bool:
        size = len(self.basis)
        inputs = (self.history.shape, self.points.shape) == ((_REBUILDS[-1], columns + 2), (size, columns))
        fits = self.covariances.shape == (*self.weights.shape, size)
        return inputs and fits and self.basis.shape == self.covariances.shape[1:] == (size, size)

    def _fits(self) -> Fits:
        return self.weights, self.covariances, self.alpha, self.rounds

    def _embed(self, contexts: Floats) -> Floats:
        return rbf_features(self.scaler.apply(contexts), self.points, self.gamma) @ self.basis

    def _between_rebuilds(self, rows: int) -> list[slice]:
        stops = np.union1d(_REBUILDS - self.rounds, [*range(0, rows, 2048), rows])
        return [slice(*ends) for ends in itertools.pairwise(stops[(stops >= 0) & (stops <= rows)].tolist())]

    def _remember(self, contexts: Floats, actions: Ints, rewards: Floats) -> None:
        self.rounds += len(contexts)
        if self.rounds <= len(self.history):
            latest = slice(self.rounds - len(contexts), self.rounds)
            self.history[latest] = np.column_stack([contexts, actions, rewards])
            if self.rounds in _REBUILDS:
                self._rebuild()

    def _rebuild(self) -> None:
        contexts = self.history[: self.rounds, :-2]
        actions, rewards = self.history[: self.rounds, -2:].T
        scaler = Scaler.of(contexts)
        length = math.sqrt((scaler.apply(contexts) ** 2).sum(axis=1).mean()) or 1
        self.scaler = Scaler(scaler.centre, scaler.scale * length)
        used = min(self.rounds, len(self.points))
        self.points[:used] = points = self.scaler.apply(contexts[np.arange(used) * self.rounds // used])
        inner = rbf_features(points, points, self.gamma) + 1e-6 * np.eye(used)
        self.basis[:used, :used] = np.linalg.inv(np.linalg.cholesky(inner)).T
        embedded = self._embed(contexts)
        for action in np.unique(actions).astype(int):
            own = embedded[actions == action]
            self.covariances[action] = np.linalg.inv(own.T @ own + _PENALTY * np.eye(len(self.points)))
            self.weights[action] = self.covariances[action] @ own.T @ rewards[actions == action]


@kernel
def _choose(fits: Fits, earlier: int, x: Floats, allowed: Bools) -> int:
    """The bonus is worked out only for the best few, and for each other action in its turn."""
    weights, covariances, alpha, _ = fits
    means = np.empty(len(weights))
    predict_all(weights, x, means)
    means[~allowed] = -np.inf
    gain = np.empty(len(x))
    best = 0
    highest = -np.inf
    action = earlier % len(means)
    for _ in range(min(_CONTENDERS + 1, len(means))):
        bound = means[action] + alpha * math.sqrt(spread(covariances[action], x, gain))
        if bound > highest + 1e-9:
            best = action
            highest = bound
        means[action] = -np.inf
        action = int(np.argmax(means))
    return best


@kernel
def _choose_rows(fits: Fits, contexts: Floats, allowed: Bools) -> Ints:
    chosen = np.empty(len(contexts), np.int64)
    for row in range(len(chosen)):
        chosen[row] = _choose(fits, fits[3], contexts[row], allowed[min(row, len(allowed) - 1)])
    return chosen


@kernel
def _update_rows(fits: Fits, contexts: Floats, actions: Ints, rewards: Floats) -> None:
    gain = np.empty(contexts.shape[1])
    for row, action in enumerate(actions):
        absorb(fits[0][action], fits[1][action], contexts[row], rewards[row], gain)


@kernel
def _play_rows(fits: Fits, contexts: Floats, payoffs: Rows) -> tuple[Ints, Floats]:
    weights, covariances, _, earlier = fits
    allowed = np.ones(len(weights), np.bool_)
    played = np.empty(len(contexts), np.int64)
    rewards = np.empty(len(contexts))
    gain = np.empty(contexts.shape[1])
    for row in range(len(played)):
        played[row] = action = _choose(fits, earlier + row, contexts[row], allowed)
        rewards[row] = payoff(payoffs, row, action)
        absorb(weights[action], covariances[action], contexts[row], rewards[row], gain)
    return played, rewards

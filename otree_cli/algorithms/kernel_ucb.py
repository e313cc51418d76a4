"""`kernel-ucb`: upper confidence bounds on Nystrom features of an RBF kernel, for dense rows."""

import itertools
import math

import numpy as np

from otree_cli.algorithms.checks import UserMatrix
from otree_cli.algorithms.least_squares import absorb, predict_all, spread
from otree_cli.algorithms.online import BanditPolicy
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.compiling import kernel
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.limits import check_limit
from otree_cli.core.rows import SparseRows
from otree_cli.core.seeds import RandomState
from otree_cli.features.scaling import Scaler
from otree_cli.models.kernel import rbf_features

_REBUILDS = 2 ** np.arange(11)
"""After this many rounds, the scales and landmarks are taken anew from the contexts so far."""
_PENALTY = 0.1
_CONTENDERS = 4


class KernelUCB(BanditPolicy):
    """A recursive least-squares fit for each action. It draws nothing, so each play has a chance of 1.

    Args:
        alpha: how many standard deviations are added to a score.
        gamma: the kernel's rate, on standardised rows whose mean squared length is 1.
        landmarks: how many contexts span the model.
    """

    def __init__(
        self,
        alpha: float = 0.15,
        *,
        gamma: float = 1.0,
        landmarks: int = 200,
        random_state: RandomState = None,
    ) -> None:
        self.alpha = alpha
        self.gamma = gamma
        self.landmarks = landmarks
        self.random_state = random_state

    def check_settings(self) -> None:
        check_number("alpha", self.alpha, 0, 1e6)
        check_number("gamma", self.gamma, 0, 1e6, above=True)
        check_whole("landmarks", self.landmarks, 1, int(_REBUILDS[-1]))

    def decision_function(self, X: UserMatrix) -> Floats:
        """Each row's expected reward for each of `actions_`."""
        return self._embed(self._dense(self._rows(X, playing=False))) @ self._weights.T

    def _start(self) -> None:
        count = len(self.actions_)
        width = self.n_features_in_
        size = self.landmarks
        check_limit(
            "KernelUCB", count * size**2 + width * int(_REBUILDS[-1]), 2**27, "numbers", "Use shortlist."
        )
        self._history = np.zeros((_REBUILDS[-1], width + 2))  # Each round's context, action and reward.
        self._scaler = Scaler(np.zeros(width), np.ones(width))
        self._points = np.zeros((size, width))
        self._basis = np.zeros((size, size))
        self._weights = np.zeros((count, size))
        self._covariances = np.tile(np.eye(size) / _PENALTY, (count, 1, 1))

    def _dense(self, rows: SparseRows) -> Floats:
        matrix = np.zeros((len(rows), self.n_features_in_))
        np.add.at(matrix, (np.repeat(np.arange(len(rows)), np.diff(rows.indptr)), rows.indices), rows.values)
        return matrix

    def _embed(self, contexts: Floats) -> Floats:
        return rbf_features(self._scaler.apply(contexts), self._points, self.gamma) @ self._basis

    def _rebuild(self, rounds: int) -> None:
        contexts = self._history[:rounds, :-2]
        (actions, rewards) = self._history[:rounds, -2:].T
        scaler = Scaler.of(contexts)
        length = math.sqrt((scaler.apply(contexts) ** 2).sum(axis=1).mean()) or 1
        self._scaler = Scaler(scaler.centre, scaler.scale * length)
        used = min(rounds, self.landmarks)
        self._points[:used] = points = self._scaler.apply(contexts[np.arange(used) * rounds // used])
        inner = rbf_features(points, points, self.gamma) + 1e-6 * np.eye(used)
        self._basis[:used, :used] = np.linalg.inv(np.linalg.cholesky(inner)).T
        embedded = self._embed(contexts)
        for action in np.unique(actions).astype(int):
            own = embedded[actions == action]
            self._covariances[action] = np.linalg.inv(own.T @ own + _PENALTY * np.eye(self.landmarks))
            self._weights[action] = self._covariances[action] @ own.T @ rewards[actions == action]

    def _decide(self, rows: SparseRows) -> Ints:
        return np.asarray(self.decision_function(rows).argmax(axis=1))

    def _play(self, row: SparseRows) -> tuple[int, float]:
        x = self._embed(self._dense(row))[0]
        return _choose(self._weights, self._covariances, float(self.alpha), self.rounds_, x), 1.0

    def _update(self, row: SparseRows, action: int, reward: float, propensity: float) -> None:
        context = self._dense(row)
        absorb(self._weights[action], self._covariances[action], self._embed(context)[0], reward)
        self._remember(self.rounds_, context, np.array([action]), np.array([reward]))

    def _stream(self, rows: SparseRows, labels: Ints, played: Ints) -> None:
        stops = np.union1d(_REBUILDS - self.rounds_, [*range(0, len(rows), 2048), len(rows)])
        for start, stop in itertools.pairwise(stops[(stops >= 0) & (stops <= len(rows))].tolist()):
            part = slice(start, stop)
            state = (self._weights, self._covariances, float(self.alpha))
            contexts = self._dense(rows[part])
            _play_rounds(*state, self.rounds_ + start, self._embed(contexts), labels[part], played[part])
            self._remember(self.rounds_ + start, contexts, played[part], 1.0 * (played[part] == labels[part]))

    def _remember(self, earlier: int, contexts: Floats, actions: Ints, rewards: Floats) -> None:
        if (rounds := earlier + len(contexts)) <= len(self._history):
            self._history[earlier:rounds] = np.column_stack([contexts, actions, rewards])
            if rounds in _REBUILDS:
                self._rebuild(rounds)


@kernel
def _choose(weights: Floats, covariances: Floats, alpha: float, earlier: int, x: Floats) -> int:
    """The bonus is worked out only for the best few, and for each other action in its turn."""
    means = np.empty(len(weights))
    gain = np.empty(len(x))
    predict_all(weights, x, means)
    best = 0
    highest = -np.inf
    action = earlier % len(means)
    for _ in range(min(_CONTENDERS + 1, len(means))):
        bound = means[action] + alpha * math.sqrt(spread(covariances[action], x, gain))
        best, highest = (action, bound) if bound > highest + 1e-9 else (best, highest)
        means[action] = -np.inf
        action = int(np.argmax(means))
    return best


@kernel
def _play_rounds(
    weights: Floats,
    covariances: Floats,
    alpha: float,
    earlier: int,
    contexts: Floats,
    labels: Ints,
    played: Ints,
) -> None:
    for row in range(len(played)):
        played[row] = action = _choose(weights, covariances, alpha, earlier + row, contexts[row])
        absorb(weights[action], covariances[action], contexts[row], 1.0 * (action == labels[row]))

"""`epsilon-greedy`, `linucb`, `lints` and `squarecb`: four ways to explore around one ridge fit an action."""

import math
from typing import ClassVar

import numpy as np

from otree_cli.algorithms.checks import UserMatrix
from otree_cli.algorithms.least_squares import absorb, spread
from otree_cli.algorithms.online import BanditPolicy
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.compiling import kernel
from otree_cli.core.errors import check_number
from otree_cli.core.limits import check_limit
from otree_cli.core.rows import SparseRows
from otree_cli.core.seeds import RandomState
from otree_cli.features.running_scales import Scales

_EPSILON, _UCB, _THOMPSON, _GAPS = range(4)
_MOST_FULL = 128
"""Past this many features, each action keeps only the diagonal of its covariance."""
_PENALTY = 0.1
_POINTS, _MASSES = np.polynomial.hermite_e.hermegauss(9)


class _LinearBandit(BanditPolicy):
    _rule: ClassVar[int]

    @property
    def _strength(self) -> float:
        raise NotImplementedError

    def decision_function(self, X: UserMatrix) -> Floats:
        """Each row's expected reward for each of `actions_`."""
        indptr, indices, values = self._scaled(self._rows(X, playing=False), learning=False)
        return np.add.reduceat(self._weights.T[indices] * values[:, None], indptr[:-1])

    def _start(self) -> None:
        count = len(self.actions_)
        width = self.n_features_in_ + 1
        depth = width if width <= _MOST_FULL + 1 else 1
        check_limit(
            type(self).__name__, count * width * depth, 2**28, "weights", "Use shortlist, which hashes them."
        )
        self._weights = np.zeros((count, width))
        self._scales = Scales.new()
        prior = np.eye(width) if depth == width else np.ones((1, width))
        self._covariances = np.tile(prior / _PENALTY, (count, 1, 1))

    def _scaled(self, rows: SparseRows, *, learning: bool) -> tuple[Ints, Ints, Floats]:
        scaled = self._scales.prepare(rows, 0, len(rows), learning)
        return scaled.indptr, np.insert(rows.indices, rows.indptr[1:], self.n_features_in_), scaled.values

    def _decide(self, rows: SparseRows) -> Ints:
        return np.asarray(self.decision_function(rows).argmax(axis=1))

    def _run(self, rows: SparseRows, labels: Ints, rewards: Floats, played: Ints) -> Floats:
        chances = np.empty(len(played))
        draws = self._random.random_sample(len(played))
        settings = (self._rule, self._strength, self.rounds_)
        scaled = self._scaled(rows, learning=len(labels) > 0)
        _rounds(self._weights, self._covariances, *settings, draws, *scaled, labels, rewards, played, chances)
        return chances

    def _play(self, row: SparseRows) -> tuple[int, float]:
        played = np.empty(1, np.int64)
        chance = self._run(row, played[:0], np.zeros(0), played)[0]
        return int(played[0]), chance

    def _update(self, row: SparseRows, action: int, reward: float, propensity: float) -> None:
        self._run(row, np.array([action]), np.array([reward]), np.zeros(0, np.int64))

    def _stream(self, rows: SparseRows, labels: Ints, played: Ints) -> None:
        self._run(rows, labels, np.zeros(0), played)


class EpsilonGreedy(_LinearBandit):
    """Plays a uniform action with chance `epsilon`, and else the best."""

    _rule = _EPSILON

    def __init__(self, epsilon: float = 0.05, *, random_state: RandomState = None) -> None:
        self.epsilon = epsilon
        self.random_state = random_state

    def check_settings(self) -> None:
        check_number("epsilon", self.epsilon, 0, 1)

    @property
    def _strength(self) -> float:
        return float(self.epsilon)


class LinUCB(_LinearBandit):
    """Plays the largest mean plus `alpha` standard deviations (Li, Chu, Langford and Schapire 2010)."""

    _rule = _UCB

    def __init__(self, alpha: float = 0.25, *, random_state: RandomState = None) -> None:
        self.alpha = alpha
        self.random_state = random_state

    def check_settings(self) -> None:
        check_number("alpha", self.alpha, 0, 1e6)

    @property
    def _strength(self) -> float:
        return float(self.alpha)


class LinearThompson(_LinearBandit):
    """Thompson sampling (Agrawal and Goyal 2013), with standard deviations scaled by `alpha`."""

    _rule = _THOMPSON

    def __init__(self, alpha: float = 0.15, *, random_state: RandomState = None) -> None:
        self.alpha = alpha
        self.random_state = random_state

    def check_settings(self) -> None:
        check_number("alpha", self.alpha, 0, 1e6)

    @property
    def _strength(self) -> float:
        return float(self.alpha)


class SquareCB(_LinearBandit):
    """Inverse gap weighting (Foster and Rakhlin 2020), with the rate `gamma * sqrt(t)` in round t."""

    _rule = _GAPS

    def __init__(self, gamma: float = 100.0, *, random_state: RandomState = None) -> None:
        self.gamma = gamma
        self.random_state = random_state

    def check_settings(self) -> None:
        check_number("gamma", self.gamma, 0, 1e9)

    @property
    def _strength(self) -> float:
        return float(self.gamma)


@kernel
def _chances(rule: int, strength: float, played: int, means: Floats, deviations: Floats) -> Floats:
    """Each action's chance. The play is drawn from these very numbers, so they are true."""
    count = len(means)
    chances = np.zeros(len(means))
    best = np.argmax(means + strength * deviations * (rule == _UCB))
    if rule == _THOMPSON and strength > 0:  # The chance that an action's draw is the largest, by quadrature.
        widths = strength * deviations + 1e-12
        rivals = np.flatnonzero(means + 4 * widths >= (means - 4 * widths).max())
        for action in rivals:
            for point in range(len(_POINTS)):
                chance = _MASSES[point]
                draw = means[action] + _POINTS[point] * widths[action]
                for other in rivals:
                    chance *= (
                        1
                        if other == action
                        else math.erfc((means[other] - draw) / widths[other] / 2**0.5) / 2
                    )
                chances[action] += chance
        chances /= chances.sum()
        return chances
    for action in np.arange(count):
        if rule == _EPSILON:
            chances[action] = strength / count
        elif rule == _GAPS:
            chances[action] = 1 / (count + strength * math.sqrt(played + 1) * (means[best] - means[action]))
    chances[best] += 1 - chances.sum()
    return chances


@kernel
def _rounds(
    weights: Floats,
    covariances: Floats,
    rule: int,
    strength: float,
    earlier: int,
    draws: Floats,
    indptr: Ints,
    indices: Ints,
    values: Floats,
    labels: Ints,
    rewards: Floats,
    played: Ints,
    chances: Floats,
) -> None:
    """Play if `played` has room, and learn if there are `labels`: with `rewards`, those are the actions."""
    count, width = weights.shape
    full = covariances.shape[1] == width
    means = np.zeros(count)
    deviations = np.zeros(count)
    x = np.zeros(width if full else 0)
    gain = np.empty(width if full else 0)
    for row in range(len(indptr) - 1):
        entries = range(indptr[row], indptr[row + 1])
        x[:] = 0
        for entry in entries if full else range(0):
            x[indices[entry]] += values[entry]
        for action in range(count):
            mean = variance = 0.0
            for entry in entries:
                mean += weights[action, indices[entry]] * values[entry]
                variance += covariances[action, 0, indices[entry]] * values[entry] ** 2
            if full:
                variance = spread(covariances[action], x, gain) if rule in (_UCB, _THOMPSON) else 0.0
            means[action] = mean
            deviations[action] = math.sqrt(variance)
        if len(played):
            shares = _chances(rule, strength, earlier + row, means, deviations)
            action = 0
            left = draws[row]
            for other in range(count):
                if shares[other] > 0 and left >= 0:
                    action = other
                    left = left - shares[other]
            played[row] = action
            chances[row] = shares[action]
        if len(labels):
            action = labels[row] if len(rewards) else played[row]
            reward = rewards[row] if len(rewards) else 1.0 * (action == labels[row])
            if full:
                absorb(weights[action], covariances[action], x, reward)
            for entry in range(0) if full else entries:
                variance = covariances[action, 0, indices[entry]]
                shrunk = variance * values[entry] / (1 + deviations[action] ** 2)
                weights[action, indices[entry]] += shrunk * (reward - means[action])
                covariances[action, 0, indices[entry]] -= shrunk * variance * values[entry]

"""`epsilon-greedy`, `linucb`, `lints` and `squarecb`: four ways to explore around one ridge fit an action."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.shared.least_squares import prediction_variance, update_fit
from otree_cli.core.arrays import Bools, Floats, Ints, Rows, SparseRows
from otree_cli.core.compiling import bare_kernel, kernel
from otree_cli.core.errors import check_number
from otree_cli.core.game import LEARNED, Game, next_turn, settle
from otree_cli.core.instructions import empty, zeros
from otree_cli.core.limits import check_limit
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Categorical, Distribution, OnlinePolicy
from otree_cli.features.scaling import Scales

_EPSILON, _UCB, _THOMPSON, _GAPS = range(4)
"""The ways to explore. Policy files hold these numbers."""
_ROW, _GAIN = range(2)
_MOST_FULL = 128
"""Past this many features, each action keeps only the diagonal of its covariance."""
_PENALTY = 0.1
_REACH = 4.5
_STEP = 0.25
"""The reach and step of Thompson sampling's integral, in deviations. They leave chances within 0.003."""


@dataclass(eq=False, repr=False)
class EpsilonGreedy(OnlineAlgorithm):
    """Plays a uniform action with chance `epsilon`, and else the best."""

    estimates_rewards = True

    epsilon: float = 0.05

    def check_settings(self) -> None:
        check_number("epsilon", self.epsilon, 0, 1)

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        return RidgePolicy.new(_EPSILON, self.epsilon, action_count, width)


@dataclass(eq=False, repr=False)
class LinUCB(OnlineAlgorithm):
    """Plays the largest mean plus `alpha` standard deviations (Li, Chu, Langford and Schapire 2010)."""

    estimates_rewards = True

    alpha: float = 0.25

    def check_settings(self) -> None:
        check_number("alpha", self.alpha, 0, 1e6)

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        return RidgePolicy.new(_UCB, self.alpha, action_count, width)


@dataclass(eq=False, repr=False)
class LinearThompson(OnlineAlgorithm):
    """Thompson sampling (Agrawal and Goyal 2013), with standard deviations scaled by `alpha`."""

    estimates_rewards = True

    alpha: float = 0.15

    def check_settings(self) -> None:
        check_number("alpha", self.alpha, 0, 1e6)

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        return RidgePolicy.new(_THOMPSON, self.alpha, action_count, width)


@dataclass(eq=False, repr=False)
class SquareCB(OnlineAlgorithm):
    """Inverse gap weighting (Foster and Rakhlin 2020), with the rate `gamma * sqrt(t)` in round t."""

    estimates_rewards = True

    gamma: float = 100.0

    def check_settings(self) -> None:
        check_number("gamma", self.gamma, 0, 1e9)

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        return RidgePolicy.new(_GAPS, self.gamma, action_count, width)


class _Ridge(NamedTuple):
    weights: Floats
    covariances: Floats
    rule: int
    strength: float
    rounds: int


@dataclass
class RidgePolicy(OnlinePolicy):
    weights: Floats
    """Each action's weights for the features, and last for the bias."""
    covariances: Floats
    scales: Scales
    rule: int
    strength: float
    rounds: int = 0

    @classmethod
    def new(cls, rule: int, strength: float, count: int, width: int) -> Self:
        depth = width + 1 if width <= _MOST_FULL else 1
        remedy = "Use auto, which takes any number."
        check_limit("A ridge player", count * (width + 1) * depth, 2**28, "weights", remedy)
        prior = np.eye(depth) if width <= _MOST_FULL else np.ones((1, width + 1))
        covariances = np.tile(prior / _PENALTY, (count, 1, 1))
        return cls(np.zeros((count, width + 1)), covariances, Scales.new(), rule, float(strength))

    @property
    def action_count(self) -> int:
        return len(self.weights)

    def scores(self, features: SparseRows, offered: ActionSet) -> Floats:
        indptr, indices, values = self._scaled(features)
        return np.add.reduceat(self.weights.T[indices] * values[:, None], indptr[:-1])

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        return offered.best(self.scores(features, offered))

    def distribution(self, features: SparseRows, offered: ActionSet) -> Distribution:
        return Categorical(_chance_rows(self._ridge(), self._scaled(features), offered.mask))

    def update(self, log: Log[SparseRows]) -> None:
        _update_rows(self._ridge(), self._scaled(log.features, learning=True), log.actions, log.rewards)
        self.rounds += len(log)

    def play(self, rows: SparseRows, offered: ActionSet, game: Game) -> None:
        _play_rows(self._ridge(), self._scaled(rows, learning=True), game)
        self.rounds += int(game.clock[LEARNED])

    def is_sound(self, columns: int) -> bool:
        shapes = [(self.action_count, depth, columns + 1) for depth in (1, columns + 1)]
        return self.weights.shape[1:] == (columns + 1,) and self.covariances.shape in shapes

    def _scaled(self, rows: SparseRows, learning: bool = False) -> Rows:
        return self.scales.prepare_columns(rows, self.weights.shape[1] - 1, learning)

    def _ridge(self) -> _Ridge:
        return _Ridge(self.weights, self.covariances, self.rule, self.strength, self.rounds)


@kernel
def _new_buffers(ridge: _Ridge) -> tuple[Floats, Floats, Floats, Floats]:
    """A dense row and its gain, empty for diagonal covariances; and the means, deviations and chances."""
    count, depth, width = ridge.covariances.shape
    return (
        zeros((2, width if depth == width else 0), np.float64),
        empty(count, np.float64),
        empty(count, np.float64),
        empty(count, np.float64),
    )


@bare_kernel
def _densify(rows: Rows, row: int, x: Floats) -> None:
    indptr, indices, values = rows
    if len(x):
        for column in range(len(x)):
            x[column] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            x[indices[entry]] += values[entry]


@bare_kernel
def _moments(ridge: _Ridge, rows: Rows, row: int, action: int) -> tuple[float, float]:
    """An action's mean, and its variance under a diagonal covariance."""
    indptr, indices, values = rows
    mean = variance = 0.0
    for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        mean += ridge.weights[action, indices[entry]] * values[entry]
        variance += ridge.covariances[action, 0, indices[entry]] * values[entry] ** 2
    return mean, variance


@bare_kernel
def _score(ridge: _Ridge, rows: Rows, row: int, dense: Floats, means: Floats, deviations: Floats) -> None:
    """Each action's mean, and its standard deviation if the rule needs that."""
    for action in range(len(means)):
        means[action], variance = _moments(ridge, rows, row, action)
        if ridge.rule in (_EPSILON, _GAPS):
            variance = 0.0
        elif dense.size:
            variance = prediction_variance(ridge.covariances[action], dense[_ROW])
        deviations[action] = math.sqrt(variance)


@kernel
def _thompson(means: Floats, widths: Floats, chances: Floats) -> None:
    """The chance that each action's draw is the largest.

    It steps through the largest draw's distribution, at the pace of the narrowest action that can still get
    there. Each step's mass is shared out by the actions' reversed hazard rates.
    """
    chances[:] = 0
    level = (means - _REACH * widths).max()
    contenders = np.flatnonzero(means + _REACH * widths >= level)
    below = zeros(len(contenders), np.float64)
    hazards = zeros(len(contenders), np.float64)
    covered = 0.0
    step = 0.0
    while step < np.inf:
        level = max(level + step, np.nextafter(level, np.inf))
        step = np.inf
        for place, action in enumerate(contenders):
            score = (level - means[action]) / widths[action]
            now = 1.0
            if score < _REACH:
                now = math.erfc(-score / 2**0.5) / 2
                step = min(step, _STEP * widths[action])
            hazards[place] = (now - below[place]) / (now + below[place] + 1e-300)
            below[place] = now
        mass = below.prod() - covered
        covered += mass
        mass /= hazards.sum() + 1e-300
        for place, action in enumerate(contenders):
            chances[action] += mass * hazards[place]


@kernel
def _choose(ridge: _Ridge, played: int, means: Floats, deviations: Floats, chances: Floats) -> None:
    """Write each action's chance. The play is drawn from these very numbers, so they are its propensities."""
    if ridge.rule == _THOMPSON and ridge.strength > 0:
        _thompson(means, ridge.strength * deviations + 1e-12, chances)
        return
    best = np.argmax(means + ridge.strength * deviations)
    for action in range(len(means)):
        chances[action] = ridge.strength / len(means) if ridge.rule == _EPSILON else 0
        if ridge.rule == _GAPS:
            gap = means[best] - means[action]
            chances[action] = 1 / (len(means) + ridge.strength * math.sqrt(played + 1) * gap)
    chances[best] += 1 - chances.sum()


@bare_kernel
def _update(ridge: _Ridge, rows: Rows, row: int, dense: Floats, action: int, reward: float) -> None:
    if dense.size:
        update_fit(ridge.weights[action], ridge.covariances[action], dense[_ROW], reward, dense[_GAIN])
        return
    indptr, indices, values = rows
    mean, total = _moments(ridge, rows, row, action)
    for entry in range(indptr[row], indptr[row + 1]):
        variance = ridge.covariances[action, 0, indices[entry]]
        shrunk = variance * values[entry] / (1 + total)
        ridge.weights[action, indices[entry]] += shrunk * (reward - mean)
        ridge.covariances[action, 0, indices[entry]] -= shrunk * variance * values[entry]


@kernel
def _chance_rows(ridge: _Ridge, rows: Rows, allowed: Bools) -> Floats:
    dense, means, deviations, chances = _new_buffers(ridge)
    table = zeros((len(rows[0]) - 1, len(means)), np.float64)
    for row in range(len(table)):
        _densify(rows, row, dense[_ROW])
        _score(ridge, rows, row, dense, means, deviations)
        actions = np.flatnonzero(allowed[min(row, len(allowed) - 1)])
        _choose(ridge, ridge.rounds, means[actions], deviations[actions], chances[: len(actions)])
        for place, action in enumerate(actions):
            table[row, action] = chances[place]
    return table


@kernel
def _update_rows(ridge: _Ridge, rows: Rows, actions: Ints, rewards: Floats) -> None:
    dense, _, _, _ = _new_buffers(ridge)
    for row in range(len(actions)):
        _densify(rows, row, dense[_ROW])
        _update(ridge, rows, row, dense, actions[row], rewards[row])


@kernel
def _play_rows(ridge: _Ridge, rows: Rows, game: Game) -> None:
    dense, means, deviations, chances = _new_buffers(ridge)
    while True:
        row, is_due = next_turn(game, len(game.draws))
        if row < 0:
            return
        _densify(rows, row, dense[_ROW])
        if is_due:
            _update(ridge, rows, row, dense, game.played[row], game.rewards[row])
            continue
        _score(ridge, rows, row, dense, means, deviations)
        _choose(ridge, ridge.rounds + game.clock[LEARNED], means, deviations, chances)
        played = 0
        left = game.draws[row]
        for action, chance in enumerate(chances):
            if chance > 0 and left >= 0:
                played = action
                left -= chance
        settle(game, row, played, chances[played])

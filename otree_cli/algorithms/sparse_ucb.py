"""`sparse-ucb`: upper confidence bounds on a hashed linear model, for text and other sparse rows."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.shared.adagrad import loosen, new_table, slot_of, table_bits
from otree_cli.algorithms.shared.change_detector import (
    has_changed,
    is_detector,
    mean_of_allowed,
    neighbours,
    new_detector,
    tests_for,
)
from otree_cli.algorithms.shared.payoffs import payoff
from otree_cli.core.arrays import Bools, Floats, Ints, Rows, SparseRows
from otree_cli.core.compiling import row_kernel, vector_kernel
from otree_cli.core.errors import check_flag, check_number, check_whole
from otree_cli.core.log import ActionSet, Feedback, Log
from otree_cli.core.policy import Certain, Distribution, OnlinePolicy
from otree_cli.features.term_weights import Terms, TermWeights, count_row, weigh

_NOISE = 0.5
"""A reward's variance over a weight's prior variance."""
_NEW_ACTION = 10.0
_EARLY_PLAYS = 8.0
"""An action's variance starts so high, and has halved after so many plays. See docs/algorithms.md."""
_HOPE = 3.0
"""The reward that counts as earned before the first round."""


@dataclass(eq=False, repr=False)
class SparseUCB(OnlineAlgorithm):
    """Each feature has a weight and a precision for each action. It draws nothing, and needs no scaling.

    Args:
        alpha: how many standard deviations are added to a score.
        bits: the weight table has `2 ** bits` slots, of 8 bytes each.
        recover: whether it starts anew when it notices that the world has changed.
    """

    layout = "hashed"
    estimates_rewards = True

    alpha: float = 0.35
    _: KW_ONLY
    bits: int = 22
    recover: bool = True

    def check_settings(self) -> None:
        check_number("alpha", self.alpha, 0, 1e6)
        check_whole("bits", self.bits, 4, 28)
        check_flag("recover", self.recover)

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        state = (np.zeros(action_count), np.zeros(1), new_detector(self.recover))
        return SparsePolicy(new_table(self.bits), TermWeights(), float(self.alpha), *state)


class _Model(NamedTuple):
    table: Floats
    terms: Terms
    alpha: float
    plays: Floats
    earned: Floats
    detector: Floats


@dataclass(frozen=True)
class SparsePolicy(OnlinePolicy):
    table: Floats
    """Pairs of a weight and its precision, less the prior's 1."""
    scales: TermWeights
    alpha: float
    plays: Floats
    """Of each action, since the last change."""
    earned: Floats
    """The sum of all rewards."""
    detector: Floats

    @property
    def action_count(self) -> int:
        return len(self.plays)

    def scores(self, features: SparseRows, offered: ActionSet) -> Floats:
        return _score_rows(self._model(), features.arrays)

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        return offered.best(self.scores(features, offered))

    def distribution(self, features: SparseRows, offered: ActionSet) -> Distribution:
        return Certain(_choose_rows(self._model(), features.arrays, offered.mask))

    def update(self, log: Log[SparseRows]) -> None:
        _update_rows(self._model(), log.features.arrays, log.feedback(), log.offered.allowed_mask)

    def learn(self, log: Log[SparseRows]) -> None:
        _update_rows(self._model(live=True), log.features.arrays, log.feedback(), log.offered.allowed_mask)

    def choose_then_update(self, log: Log[SparseRows]) -> tuple[Ints, None]:
        return _choose_then_update(
            self._model(), log.features.arrays, log.feedback(), log.offered.allowed_mask, log.offered.mask
        ), None

    def play(self, rows: SparseRows, offered: ActionSet, payoffs: SparseRows, draws: Floats) -> Ints:
        return _play_rows(self._model(live=True), rows.arrays, payoffs.arrays, offered.mask[0])

    def is_sound(self, columns: int) -> bool:
        shapes = (self.plays.ndim, self.earned.shape, self.plays.dtype.name, self.earned.dtype.name)
        return (
            bool(table_bits(self.table))
            and is_detector(self.detector)
            and shapes == (1, (1,), "float64", "float64")
        )

    def _model(self, *, live: bool = False) -> _Model:
        return _Model(
            self.table,
            self.scales.arrays,
            float(self.alpha),
            self.plays,
            self.earned,
            tests_for(self.detector, live),
        )


class _Room(NamedTuple):
    """For one weighed row, and two figures for each action."""

    hashes: Ints
    values: Floats
    means: Floats
    variances: Floats


@vector_kernel
def _room(model: _Model, rows: Rows) -> _Room:
    size = 1
    for row in range(len(rows[0]) - 1):
        size = max(size, rows[0][row + 1] - rows[0][row] + 1)
    figures = np.empty((2, len(model.plays)), np.float32)
    return _Room(np.empty(size, np.uint32), np.empty(size, np.float32), figures[0], figures[1])


@row_kernel
def _score(model: _Model, room: _Room, size: int, first: Any, last: Any) -> None:
    """The means and variances of these actions."""
    # The less the weights may move, the more a score leans on the mean reward.
    level = (1 - _stakes(model)) * model.earned[0] / max(model.terms[1][0], 1.0)
    for action in range(first, last):
        room.means[action] = level
        room.variances[action] = 0
    for entry in range(size):
        start = slot_of(model.table, room.hashes[entry], 0)
        value = room.values[entry]
        for other in range(np.uint64(first), np.uint64(last)):
            slot = start + np.uint64(2) * other
            room.means[other] += model.table[slot] * value
            room.variances[other] += value * value / (np.float32(1) + model.table[slot + np.uint64(1)])


@row_kernel
def _stakes(model: _Model) -> float:
    """What the best action may pay: at most k times the mean so far. Rare rewards shrink the prior."""
    return float(min(1.0, len(model.plays) * (max(model.earned[0], 0.0) + _HOPE) / (model.terms[1][0] + 1)))


@row_kernel
def _choose(model: _Model, room: _Room, size: int, allowed: Bools) -> int:
    _score(model, room, size, 0, len(model.plays))
    width = model.alpha * _stakes(model)
    best = -1
    highest = 0.0
    for action in range(len(model.plays)):
        variance = room.variances[action] + _NEW_ACTION / (1 + model.plays[action] / _EARLY_PLAYS)
        bound = room.means[action] + width * math.sqrt(variance)
        if allowed[action] and (best < 0 or bound > highest):
            best = action
            highest = bound
    return max(best, 0)


@row_kernel
def _update(
    model: _Model, room: _Room, size: int, allowed: Bools, action: int, reward: float, propensity: float
) -> None:
    """A Kalman filter's step, with a diagonal covariance."""
    first, last = neighbours(action, len(model.plays))
    _score(model, room, size, first, last)
    predicted = np.float64(room.means[action])
    noise = _NOISE / _stakes(model) ** 2
    gain = (reward - min(max(predicted, 0.0), 1.0)) / (room.variances[action] + noise)
    for entry in range(size):
        slot = slot_of(model.table, room.hashes[entry], action)
        value = room.values[entry]
        model.table[slot] += gain * value / (1 + model.table[slot + np.uint64(1)])
        model.table[slot + np.uint64(1)] += value * value / noise
    model.plays[action] += 1
    model.earned[0] += reward
    if has_changed(
        model.detector, reward, propensity, predicted, mean_of_allowed(room.means, allowed, first, last)
    ):
        loosen(model.table, 0.0)  # Stale weights would use up the bonus of new actions.
        for other in range(len(model.plays)):
            model.plays[other] = 0


@vector_kernel
def _score_rows(model: _Model, rows: Rows) -> Floats:
    room = _room(model, rows)
    expected = np.empty((len(rows[0]) - 1, len(model.plays)))
    for row in range(len(expected)):
        _score(model, room, weigh(model.terms, rows, row, room.hashes, room.values), 0, len(model.plays))
        for action in range(len(model.plays)):
            expected[row, action] = room.means[action]
    return expected


@vector_kernel
def _choose_rows(model: _Model, rows: Rows, allowed: Bools) -> Ints:
    room = _room(model, rows)
    chosen = np.empty(len(rows[0]) - 1, np.int64)
    for row in range(len(chosen)):
        size = weigh(model.terms, rows, row, room.hashes, room.values)
        chosen[row] = _choose(model, room, size, allowed[min(row, len(allowed) - 1)])
    return chosen


@vector_kernel
def _update_rows(model: _Model, rows: Rows, logged: Feedback, allowed: Bools) -> None:
    room = _room(model, rows)
    actions, rewards, propensities = logged
    for row in range(len(actions)):
        size = weigh(model.terms, rows, row, room.hashes, room.values)
        _update(
            model,
            room,
            size,
            allowed[min(row, len(allowed) - 1)],
            actions[row],
            rewards[row],
            propensities[row],
        )
        count_row(model.terms, rows, row)


@vector_kernel
def _choose_then_update(
    model: _Model, rows: Rows, logged: Feedback, allowed: Bools, choosable: Bools
) -> Ints:
    room = _room(model, rows)
    actions, rewards, propensities = logged
    chosen = np.empty(len(actions), np.int64)
    for row in range(len(actions)):
        size = weigh(model.terms, rows, row, room.hashes, room.values)
        chosen[row] = _choose(model, room, size, choosable[min(row, len(choosable) - 1)])
        _update(
            model,
            room,
            size,
            allowed[min(row, len(allowed) - 1)],
            actions[row],
            rewards[row],
            propensities[row],
        )
        count_row(model.terms, rows, row)
    return chosen


@vector_kernel
def _play_rows(model: _Model, rows: Rows, payoffs: Rows, allowed: Bools) -> Ints:
    room = _room(model, rows)
    played = np.empty(len(rows[0]) - 1, np.int64)
    for row in range(len(played)):
        size = weigh(model.terms, rows, row, room.hashes, room.values)
        played[row] = _choose(model, room, size, allowed)
        _update(model, room, size, allowed, played[row], payoff(payoffs, row, played[row]), 1.0)
        count_row(model.terms, rows, row)
    return played

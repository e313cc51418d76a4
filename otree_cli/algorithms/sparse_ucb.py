"""`sparse-ucb`: upper confidence bounds on a hashed linear model, for text and other sparse rows."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.shared.adagrad import (
    ACTIONS,
    HIGH,
    LOW,
    MEAN,
    ROUNDS,
    SQUARES,
    count_reward,
    drop_outlier,
    forget,
    loosen,
    new_table,
    slot_of,
    table_bits,
    within,
)
from otree_cli.algorithms.shared.change_detector import (
    active_tests,
    has_changed,
    is_detector,
    mean_of,
    neighbours,
    new_detector,
)
from otree_cli.algorithms.shared.rounds import Choices, longest_row
from otree_cli.core.arrays import Bools, Floats, Ints, Rows, SparseRows
from otree_cli.core.compiling import row_kernel, vector_kernel
from otree_cli.core.errors import check_flag, check_number, check_whole
from otree_cli.core.game import Game, next_turn, settle
from otree_cli.core.instructions import empty
from otree_cli.core.log import ActionSet, Feedback, Log
from otree_cli.core.policy import Certain, Distribution, OnlinePolicy
from otree_cli.features.term_weights import Terms, TermWeights, count_row, weigh

_NOISE = 0.5
"""A reward's variance over a weight's prior variance."""
_NEW_ACTION = 10.0
_EARLY_PLAYS = 8.0
"""An action's variance starts so high, and has halved after so many plays. See docs/algorithms.md."""
_PRIOR_REWARD = 3.0
"""The reward that counts as earned before the first round."""
_TINY = 0.01
"""Rewards all stay below this where one huge reward has set a log's range, and hardly ever otherwise."""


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
        return SparsePolicy(
            new_table(self.bits), TermWeights(), float(self.alpha), *state, np.zeros(ACTIONS), bounded=True
        )


class _Model(NamedTuple):
    table: Floats
    terms: Terms
    alpha: float
    plays: Floats
    earned: Floats
    detector: Floats
    totals: Floats


@dataclass(frozen=True)
class SparsePolicy(OnlinePolicy):
    table: Floats
    """Pairs of a weight and its precision, less the prior's 1."""
    scales: TermWeights
    alpha: float
    plays: Floats
    """How often each action was played since the last change."""
    earned: Floats
    """The sum of all rewards."""
    detector: Floats
    totals: Floats = field(default_factory=lambda: np.array([4, 0.5, 1, 0, 1, 0, 0]))
    """The rewards' running figures, as in `adagrad`. The default is those of two zeros and two ones."""
    bounded: bool = False
    """Whether `scores` keeps within the rewards' range. A policy stored without this scores as it did."""

    @property
    def action_count(self) -> int:
        return len(self.plays)

    def scores(self, features: SparseRows, offered: ActionSet) -> Floats:
        scores = _score_rows(self._model(), features.arrays)
        low, high = min(self.totals[LOW], 0), max(self.totals[HIGH], 1)
        return within(scores, low, high) if self.bounded else scores

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        return offered.best(_score_rows(self._model(), features.arrays))

    def distribution(self, features: SparseRows, offered: ActionSet) -> Distribution:
        return Certain(_choose_rows(self._model(), features.arrays, offered.mask))

    def update(self, log: Log[SparseRows]) -> None:
        _learn_rows(self._model(), log.features.arrays, log.feedback(), log.offered.allowed_mask, None)

    def learn(self, log: Log[SparseRows]) -> None:
        model = self._model(live=True)
        _learn_rows(model, log.features.arrays, log.feedback(), log.offered.allowed_mask, None)

    def choose_then_update(self, log: Log[SparseRows]) -> tuple[Ints, None]:
        chosen = np.empty(len(log), np.int64)
        choices = (log.offered.mask, chosen)
        _learn_rows(self._model(), log.features.arrays, log.feedback(), log.offered.allowed_mask, choices)
        return chosen, None

    def play(self, rows: SparseRows, offered: ActionSet, game: Game) -> None:
        _play_rows(self._model(live=True), rows.arrays, offered.mask[0], game)

    def is_sound(self, columns: int) -> bool:
        shapes = (self.plays.ndim, self.earned.shape, self.plays.dtype.name, self.earned.dtype.name)
        shaped = shapes == (1, (1,), "float64", "float64")
        shaped = shaped and self.totals.shape == (ACTIONS,) and self.totals.dtype == np.float64
        return bool(table_bits(self.table)) and is_detector(self.detector) and shaped

    def _model(self, *, live: bool = False) -> _Model:
        tests = active_tests(self.detector, live)
        state = (self.plays, self.earned, tests, self.totals)
        return _Model(self.table, self.scales.arrays, float(self.alpha), *state)


class _Buffers(NamedTuple):
    """One weighted row, and each action's mean and variance for it."""

    hashes: Ints
    values: Floats
    means: Floats
    variances: Floats


@vector_kernel
def _new_buffers(model: _Model, rows: Rows) -> _Buffers:
    size = longest_row(rows) + 1
    means = empty(len(model.plays), np.float32)
    return _Buffers(empty(size, np.uint32), empty(size, np.float32), means, np.empty_like(means))


@row_kernel
def _score(model: _Model, buffers: _Buffers, size: int, first: Any, last: Any) -> None:
    """The means and variances of these actions."""
    _, rounds = model.terms
    # The less the weights may move, the more a score leans on the mean reward.
    level = (1 - _reward_scale(model)) * model.earned[0] / max(rounds[0], 1.0)
    for action in range(first, last):
        buffers.means[action] = level
        buffers.variances[action] = 0
    for entry in range(size):
        start = slot_of(model.table, buffers.hashes[entry], 0)
        value = buffers.values[entry]
        for other in range(np.uint64(first), np.uint64(last)):
            slot = start + np.uint64(2) * other
            buffers.means[other] += model.table[slot] * value
            buffers.variances[other] += value * value / (np.float32(1) + model.table[slot + np.uint64(1)])


@row_kernel
def _unit(model: _Model) -> float:
    """What a success pays: 1, or if all rewards are tiny, `mean(reward²) / mean(reward)`."""
    totals = model.totals
    if totals[MEAN] <= 0 or totals[HIGH] >= _TINY:
        return 1.0
    return float(min(totals[MEAN] + totals[SQUARES] / totals[ROUNDS] / totals[MEAN], totals[HIGH]))


@row_kernel
def _reward_scale(model: _Model) -> float:
    """What the best action may pay: at most k times the mean so far. Rare rewards shrink the prior."""
    _, rounds = model.terms
    earned = max(model.earned[0], 0.0) / _unit(model)
    return float(min(1.0, len(model.plays) * (earned + _PRIOR_REWARD) / (rounds[0] + 1)))


@row_kernel
def _choose(model: _Model, buffers: _Buffers, size: int, allowed: Bools) -> int:
    _score(model, buffers, size, 0, len(model.plays))
    width = model.alpha * _reward_scale(model) * _unit(model)
    best = -1
    highest = 0.0
    for action in range(len(model.plays)):
        variance = buffers.variances[action] + _NEW_ACTION / (1 + model.plays[action] / _EARLY_PLAYS)
        bound = buffers.means[action] + width * math.sqrt(variance)
        if allowed[action] and (best < 0 or bound > highest):
            best = action
            highest = bound
    return max(best, 0)


@row_kernel
def _update(
    model: _Model, buffers: _Buffers, size: int, allowed: Bools, action: int, reward: float, propensity: float
) -> None:
    """A Kalman filter's step, with a diagonal covariance."""
    if drop_outlier(model.totals, reward):
        forget(model.table, model.detector)
        model.earned[0] = model.totals[MEAN] * model.totals[ROUNDS]
    first, last = neighbours(action, len(model.plays))
    _score(model, buffers, size, first, last)
    predicted = np.float64(buffers.means[action])
    noise = _NOISE / _reward_scale(model) ** 2
    reward = count_reward(model.totals, reward)
    gain = (reward - min(max(predicted, 0.0), 1.0)) / (buffers.variances[action] + noise)
    for entry in range(size):
        slot = slot_of(model.table, buffers.hashes[entry], action)
        value = buffers.values[entry]
        model.table[slot] += gain * value / (1 + model.table[slot + np.uint64(1)])
        model.table[slot + np.uint64(1)] += value * value / noise
    model.plays[action] += 1
    model.earned[0] += reward
    average = mean_of(buffers.means, first, last, allowed)
    if has_changed(model.detector, reward, propensity, predicted, average):
        loosen(model.table, 0.0)  # Stale weights would use up the bonus of new actions.
        for other in range(len(model.plays)):
            model.plays[other] = 0


@vector_kernel
def _score_rows(model: _Model, rows: Rows) -> Floats:
    buffers = _new_buffers(model, rows)
    expected = empty((len(rows[0]) - 1, len(model.plays)), np.float64)
    for row in range(len(expected)):
        size = weigh(model.terms, rows, row, buffers.hashes, buffers.values)
        _score(model, buffers, size, 0, len(model.plays))
        for action in range(len(model.plays)):
            expected[row, action] = buffers.means[action]
    return expected


@vector_kernel
def _choose_rows(model: _Model, rows: Rows, allowed: Bools) -> Ints:
    buffers = _new_buffers(model, rows)
    chosen = empty(len(rows[0]) - 1, np.int64)
    for row in range(len(chosen)):
        size = weigh(model.terms, rows, row, buffers.hashes, buffers.values)
        chosen[row] = _choose(model, buffers, size, allowed[min(row, len(allowed) - 1)])
    return chosen


@vector_kernel
def _play_rows(model: _Model, rows: Rows, allowed: Bools, game: Game) -> None:
    buffers = _new_buffers(model, rows)
    size = weighed = -1
    while True:
        row, is_due = next_turn(game, len(game.draws))
        if row < 0:
            return
        if row != weighed:
            size = weigh(model.terms, rows, row, buffers.hashes, buffers.values)
        weighed = row
        if is_due:
            _update(model, buffers, size, allowed, game.played[row], game.rewards[row], 1.0)
            count_row(model.terms, rows, row)
        else:
            settle(game, row, _choose(model, buffers, size, allowed), 1.0)


@vector_kernel
def _learn_rows(model: _Model, rows: Rows, logged: Feedback, allowed: Bools, choices: Choices | None) -> None:
    buffers = _new_buffers(model, rows)
    actions, rewards, propensities = logged
    for row in range(len(actions)):
        size = weigh(model.terms, rows, row, buffers.hashes, buffers.values)
        if choices is not None:
            choosable, chosen = choices
            chosen[row] = _choose(model, buffers, size, choosable[min(row, len(choosable) - 1)])
        mask = allowed[min(row, len(allowed) - 1)]
        _update(model, buffers, size, mask, actions[row], rewards[row], propensities[row])
        count_row(model.terms, rows, row)

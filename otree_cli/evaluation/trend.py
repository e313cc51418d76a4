"""Take a trend out of the rewards, for learners that see neither the time nor the propensities."""

from typing import Any

import numpy as np

from otree_cli.algorithms.shared.adagrad import ACTIONS, MEAN, count_reward, drop_outlier
from otree_cli.core.arrays import Floats
from otree_cli.core.compiling import kernel
from otree_cli.core.instructions import zeros
from otree_cli.core.log import Form, Log

_MOST_PERIODS = 20
_PERIOD_ROWS = 200
_ROUNDS = 10
_SPLIT_ROWS = 50
_SPLIT_SHARE = 0.02
"""A stream's period is split once it has so many rows, plus this share of all so far."""
_PRIOR_ROWS = 5.0
"""The effective rows that a new period's first level counts as. These three are small, so that the level
follows a jump in a log of 4,000 rows, and under a tenth of the jump goes to the action."""
_MOST_SPLITS = 2048
"""Enough for 10^18 rows."""
_START, _LEVEL, _WEIGHT, _ROWS = range(4)
_PERIODS, _SEEN, _WEIGHTS, _SQUARED_WEIGHTS, _ANCHOR = range(5)


def without_trend(log: Log[Form]) -> Log[Form]:
    """Regress the reward on the period and the action, by backfitting, and remove the period's part.

    Otherwise an action whose chance changed with time would get the credit for the times when it was common.
    """
    count = min(_MOST_PERIODS, len(log) // _PERIOD_ROWS)
    if log.times is None or count < 2 or not log.chances_vary:
        return log
    periods = np.searchsorted(np.quantile(log.times, np.arange(1, count) / count), log.times)
    action_sizes, period_sizes = (np.bincount(groups)[groups] for groups in (log.actions, periods))
    trend = np.zeros(len(log))
    for _ in range(_ROUNDS):
        action_means = np.bincount(log.actions, log.rewards - trend)[log.actions] / action_sizes
        trend = np.bincount(periods, log.rewards - action_means)[periods] / period_sizes
    return log.with_rewards(log.rewards - trend + trend.mean())


class RunningTrend:
    """A stream's trend, from earlier rows alone, however they are ordered or cut into chunks.

    A period's level is its mean reward weighted by `1 / propensity`, which does not depend on the mix of
    actions. The trend is 0 until some action has had two propensities. From then on it is the level less an
    anchor, which is the same mean over the rows before that.
    """

    def __init__(self) -> None:
        self._is_anchored = False
        self._periods = np.zeros((_MOST_SPLITS, _ROWS + 1))
        self._periods[0, _START] = -np.inf
        self._state = np.zeros(_ANCHOR + 1)
        self._state[_PERIODS] = 1
        self._totals = np.zeros(ACTIONS)
        self._chances = np.zeros(0)
        self._varied = False
        self._sum = 0.0

    @property
    def mean(self) -> float:
        """The mean of the trend over the rows so far."""
        return float(self._sum / max(self._state[_SEEN], 1))

    def go_on_from(self, level: float, action_count: int) -> None:
        """Take the level of an earlier log for the anchor, since its mix of actions was another."""
        self._is_anchored = True
        self._state[_ANCHOR] = self._periods[0, _LEVEL] = level
        self._periods[0, _WEIGHT] = _PRIOR_ROWS * action_count

    def before_each(self, log: Log[Any]) -> Floats:
        """The trend at each of the next rows."""
        seen = int(self._state[_SEEN])
        if log.times is None and not self._is_anchored:
            return np.zeros(len(log))
        start = 0 if self._is_anchored else max(self._fixed_rows(log), _PERIOD_ROWS - seen)
        times = seen + np.arange(len(log)) if log.times is None else log.times
        rows = (np.array(column, np.float64) for column in (times, log.rewards, log.propensities))
        trend = _follow(self._periods, self._state, self._totals, start, *rows)
        self._sum = np.append(self._sum, trend).cumsum()[-1]
        return trend

    def _fixed_rows(self, log: Log[Any]) -> int:
        """How many of these rows come before any action is known to have two propensities."""
        if self._varied:
            return 0
        self._chances = np.pad(self._chances, (0, max(0, log.action_count - len(self._chances))))
        actions, firsts = np.unique(log.actions, return_index=True)
        known = self._chances[actions]
        self._chances[actions] = np.where(known > 0, known, log.propensities[firsts])
        differs = self._chances[log.actions] != log.propensities
        self._varied = bool(differs.any())
        return int(differs.argmax()) + 1 if self._varied else len(log)


@kernel
def _follow(
    periods: Floats,
    state: Floats,
    totals: Floats,
    start: int,
    times: Floats,
    rewards: Floats,
    chances: Floats,
) -> Floats:
    """Each row's trend from the row `start` on. The rows before it move the anchor."""
    trend = zeros(len(times), np.float64)
    for row, time in enumerate(times):
        period = periods[_period_at(periods, state, time)]
        if row >= start:
            trend[row] = period[_LEVEL] - state[_ANCHOR]
        if drop_outlier(totals, rewards[row]):
            periods[:, _LEVEL] = state[_ANCHOR] = totals[MEAN]
        reward = count_reward(totals, rewards[row])
        weight = 1 / chances[row]
        state[_SEEN] += 1
        state[_WEIGHTS] += weight
        state[_SQUARED_WEIGHTS] += weight**2
        period[_ROWS] += 1
        period[_WEIGHT] += weight
        period[_LEVEL] += (reward - period[_LEVEL]) * weight / period[_WEIGHT]
        if row < start:
            state[_ANCHOR] += (reward - state[_ANCHOR]) * weight / state[_WEIGHTS]
    return trend


@kernel
def _period_at(periods: Floats, state: Floats, time: float) -> int:
    """The place of a time's period. A full one is first split there, and both parts start from its level."""
    count = int(state[_PERIODS])
    place = int(np.searchsorted(periods[:count, _START], time, side="right")) - 1
    is_full = periods[place, _ROWS] >= _SPLIT_ROWS + _SPLIT_SHARE * state[_SEEN]
    if not is_full or periods[place, _START] == time or count == len(periods):
        return place
    periods[place, _ROWS] = 0
    periods[place, _WEIGHT] = _PRIOR_ROWS * state[_SQUARED_WEIGHTS] / state[_WEIGHTS]
    for later in range(count, place, -1):
        for column in range(_ROWS + 1):
            periods[later, column] = periods[later - 1, column]
    periods[place + 1, _START] = time
    state[_PERIODS] += 1
    return place + 1

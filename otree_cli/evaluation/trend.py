"""Take a trend out of the rewards, for learners that see neither the time nor the propensities."""

import numpy as np

from otree_cli.core.log import Form, Log

_MOST_PERIODS = 20
_PERIOD_ROWS = 200
_ROUNDS = 10


def without_trend(log: Log[Form]) -> Log[Form]:
    """Regress the reward on the period and the action, by backfitting, and remove the period's part.

    Otherwise an action whose chance changed with time would get the credit for the times when it was common.
    """
    count = min(_MOST_PERIODS, len(log) // _PERIOD_ROWS)
    if log.times is None or count < 2:
        return log
    chances = np.zeros(log.action_count)
    chances[log.actions] = log.propensities
    if (chances[log.actions] == log.propensities).all():
        return log
    periods = np.searchsorted(np.quantile(log.times, np.arange(1, count) / count), log.times)
    action_sizes, period_sizes = (np.bincount(groups)[groups] for groups in (log.actions, periods))
    trend = np.zeros(len(log))
    for _ in range(_ROUNDS):
        action_means = np.bincount(log.actions, log.rewards - trend)[log.actions] / action_sizes
        trend = np.bincount(periods, log.rewards - action_means)[periods] / period_sizes
    return log.with_rewards(log.rewards - trend + trend.mean())

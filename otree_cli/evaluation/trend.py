"""Take a trend out of the rewards, for learners that see neither the time nor the propensities."""

import numpy as np

from otree_cli.core.log import Form, Log

_MOST_PERIODS = 20
_PERIOD_ROWS = 200
_ROUNDS = 10


def without_trend(log: Log[Form]) -> Log[Form]:
    """If an action's chance changed with time, it would get the credit for the times when it was common.

    So the reward is regressed on the period and the action, by backfitting, and the period's part is removed.
    """
    count = min(_MOST_PERIODS, len(log) // _PERIOD_ROWS)
    if log.times is None or count < 2:
        return log
    chances = np.zeros(log.action_count)
    chances[log.actions] = log.propensities
    if (chances[log.actions] == log.propensities).all():
        return log
    periods = np.searchsorted(np.quantile(log.times, np.arange(1, count) / count), log.times)
    parts = np.zeros((2, len(log)))
    sides = [(groups, np.bincount(groups)[groups]) for groups in (log.actions, periods)]
    for _ in range(_ROUNDS):
        for side, (groups, sizes) in enumerate(sides):
            parts[side] = np.bincount(groups, log.rewards - parts[1 - side])[groups] / sizes
    return log.with_rewards(log.rewards - parts[1] + parts[1].mean())

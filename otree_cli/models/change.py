"""Notice that the world has changed: Page's CUSUM test on whether a model's advantages still come true.

A row's skill is (reward - usual) x (predicted - usual), where `usual` is what the model expects of the
actions on average. The test is of its mean so far against a mean of 0. So a model that never had skill raises
no alarm, and nor does a season that moves all actions of a uniform log alike.

A second test weighs rows by their propensities. It is slower, and sees a seldom played action improve.
"""

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.compiling import row_kernel

_ROWS, _MEAN, _SQUARES, _EVIDENCE = range(4)
_ALARM = 20.0
"""A log of the likelihood ratio, which a steady world reaches about once in e^20 rows or less."""
_MOST_A_ROW = 1.0
"""So that no few rows raise an alarm, however clean the earlier ones were."""
_LEAST_SKILL = 5.0
"""In standard errors."""
_MOST_WEIGHT = 100.0
KEPT = 0.5
"""The share of its weights that a model keeps after an alarm, which says that under half came true."""
GROUP = 4
"""So many neighbouring actions stand for all, since they are scored for little more than the price of one."""


def new_watch(recover: bool) -> Floats:
    """The state of each test."""
    return np.zeros((2 if recover else 0, 4))


def is_watch(watch: Floats) -> bool:
    return watch.shape in ((0, 4), (2, 4)) and watch.dtype == np.float64


@row_kernel
def neighbours(action: int, count: int) -> tuple[int, int]:
    """The range of the group that an action is in."""
    last = min(action - action % GROUP + GROUP, count)
    return max(last - GROUP, 0), last


@row_kernel
def mean_of(scores: Floats, first: int, last: int) -> float:
    total = 0.0
    for action in range(first, last):
        total += scores[action]
    return total / (last - first)


@row_kernel
def has_changed(watch: Floats, reward: float, propensity: float, predicted: float, usual: float) -> bool:
    """Count a row. After an alarm the tests start anew."""
    skill = (reward - usual) * (predicted - usual)
    alarm = False
    for test in range(len(watch)):
        rows = watch[test, _ROWS]
        mean = watch[test, _MEAN]
        squares = watch[test, _SQUARES]
        if mean > 0 and (mean * rows) ** 2 > _LEAST_SKILL**2 * squares > 0:
            against = mean * (mean / 2 - skill) * rows / squares
            watch[test, _EVIDENCE] = max(watch[test, _EVIDENCE] + min(against, _MOST_A_ROW), 0.0)
            alarm |= watch[test, _EVIDENCE] > _ALARM
        watch[test, _ROWS] = rows + 1
        watch[test, _MEAN] += (skill - mean) / (rows + 1)
        watch[test, _SQUARES] += (skill - mean) * (skill - watch[test, _MEAN])
        skill /= max(propensity, 1 / _MOST_WEIGHT)
    if alarm:
        for test in range(len(watch)):
            for place in range(4):
                watch[test, place] = 0
    return alarm

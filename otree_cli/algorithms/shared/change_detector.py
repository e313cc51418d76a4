"""Notice that the world has changed: Page's CUSUM test on whether a model's advantages still come true.

A row's skill is (reward - average) x (predicted - average), where `average` is the model's mean score over
the actions. Each test weighs two means of the skill against each other, as shares of its mean so far. So a
model that never had skill raises no alarm.

A log gets only the first test, which asks whether the model has become worse than chance: no season makes it
so. A learner that acts on what it learns also gets the other two, which ask whether its skill has gone. They
are far quicker, and play soon mends a false alarm.
"""

import numpy as np

from otree_cli.core.arrays import Bools, Floats
from otree_cli.core.compiling import row_kernel

_ROWS, _MEAN, _SQUARES, _EVIDENCE, _ALARMS = range(5)
_STEADY = (0.0, 1.0, 1.0)
_CHANGED = (-0.25, 0.0, 0.0)
_WEIGHTED = (True, True, False)
"""For each test, its two means, and whether it divides by the propensity, as a seldom played action needs."""
_ALARM = (10.0, 20.0, 20.0)
"""Logs of the likelihood ratio. A world at a test's steady mean reaches h less than once in e^h rows."""
_MOST_A_ROW = 1.0
"""The most evidence that one row adds, so that a few raise no alarm, however clean the earlier ones."""
_LEAST_SKILL = 5.0
"""The standard errors by which the mean skill must be above 0 before a test starts."""
KEPT = 0.5
"""The share of its weights that a model keeps after an alarm, in case only a part of the world changed."""
GROUP = 4
"""So many neighbouring actions stand for all, since they are scored for little more than the price of one."""


def new_detector(recover: bool) -> Floats:
    """The state of each test."""
    return np.zeros((len(_STEADY) if recover else 0, _ALARMS + 1))


def is_detector(detector: Floats) -> bool:
    shapes = (new_detector(False).shape, new_detector(True).shape)
    return detector.shape in shapes and detector.dtype == np.float64


def active_tests(detector: Floats, live: bool) -> Floats:
    """A view of the tests that apply."""
    return detector if live else detector[:1]


def detector_of(policy: object) -> Floats:
    """A policy's detector, or that of the policy that it wraps. One with none gets an empty one."""
    return getattr(getattr(policy, "inner", policy), "detector", new_detector(False))


def alarms_of(policy: object) -> int:
    """How many changes a policy has noticed in its life."""
    return int(detector_of(policy)[:1, _ALARMS].sum())


def rescaled(detector: Floats, factor: float) -> Floats:
    """The same state, for rewards that are `factor` times as large."""
    scaled = detector.copy()
    scaled[:, _MEAN] *= factor**2
    scaled[:, _SQUARES] *= factor**4
    return scaled


@row_kernel
def neighbours(action: int, count: int) -> tuple[int, int]:
    """The range of the group that an action is in."""
    last = min(action - action % GROUP + GROUP, count)
    return max(last - GROUP, 0), last


@row_kernel
def mean_of(scores: Floats, first: int, last: int, allowed: Bools | None) -> float:
    """The mean score of the allowed actions in a range. A growing policy's spare ones would hide a change."""
    total = 0.0
    count = 0
    for action in range(first, last):
        is_allowed = True if allowed is None else allowed[action]
        total += scores[action] * is_allowed
        count += is_allowed
    return total / max(count, 1)


@row_kernel
def has_changed(detector: Floats, reward: float, propensity: float, predicted: float, average: float) -> bool:
    """Count a row, and say whether it raises an alarm, after which the tests start anew."""
    alarm = False
    for test in range(len(detector)):
        skill = (reward - average) * (predicted - average) / (propensity if _WEIGHTED[test] else 1.0)
        rows = detector[test, _ROWS]
        mean = detector[test, _MEAN]
        squares = detector[test, _SQUARES]
        if mean > 0 and (mean * rows) ** 2 > _LEAST_SKILL**2 * squares > 0:
            middle = mean * (_STEADY[test] + _CHANGED[test]) / 2
            against = mean * (_STEADY[test] - _CHANGED[test]) * (middle - skill) * rows / squares
            detector[test, _EVIDENCE] = max(detector[test, _EVIDENCE] + min(against, _MOST_A_ROW), 0.0)
            alarm |= detector[test, _EVIDENCE] > _ALARM[test]
        detector[test, _ROWS] = rows + 1
        detector[test, _MEAN] += (skill - mean) / (rows + 1)
        detector[test, _SQUARES] += (skill - mean) * (skill - detector[test, _MEAN])
    if alarm:
        for test in range(len(detector)):
            for place in range(_ALARMS):
                detector[test, place] = 0
            detector[test, _ALARMS] += 1
    return alarm

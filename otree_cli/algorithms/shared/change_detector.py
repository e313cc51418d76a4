"""Notice that the world has changed: Page's CUSUM test on whether a model's advantages still come true.

A row's skill is (reward - average) x (predicted - average), where `average` is the model's mean score over
the actions. Each test weighs two means of the skill against each other, as shares of its mean so far. So a
model that never had skill raises no alarm.

A log gets only the first test, which asks whether the model has become worse than chance: no season makes it
so. A learner that acts on what it learns also gets the other two, which ask whether its skill has gone. They
are far quicker, and play soon mends a false alarm.

Rewards that are learned a batch at a time may come sorted, such as the clicks and then the time-outs. A run
of low rewards then looks like a change. So after a run of high ones that is too long for chance, the worst
run is excused, and a real change shows in the batches that follow.
"""

import math

import numpy as np

from otree_cli.core.arrays import Bools, Floats
from otree_cli.core.compiling import row_kernel

_ROWS, _MEAN, _SQUARES, _EVIDENCE, _RUN, _EXCUSED, _PIVOT, _HIGHS, _SURPRISE, _WAS_HIGH, _ALARMS = range(11)
"""A test's state. A reward is high from the `_PIVOT` on, which follows `average` slowly. `_RUN` is the
evidence of the current run of high or low ones, `_HIGHS` the latest rewards' share of high ones, and
`_SURPRISE` minus the log of the chance of the last run of those."""
_STEADY = (0.0, 1.0, 1.0)
_CHANGED = (-0.25, 0.0, 0.0)
_WEIGHTED = (True, True, False)
"""For each test, its two means, and whether it divides by the propensity, as a seldom played action needs."""
_ALARM = (10.0, 20.0, 20.0)
"""Logs of the likelihood ratio. A world at a test's steady mean reaches h less than once in e^h rows."""
_SHORTFALL = 0.4
_CALIBRATED_ALARM = 12.0
"""For a calibrated model, the last test asks whether its advantages come true in full, or only by this share.
That also notices drift, and a change in some contexts alone. A lower alarm costs steady worlds too much."""
_MOST_A_ROW = 1.0
"""The most evidence that one row adds, so that a few raise no alarm, however clean the earlier ones."""
_LEAST_SKILL = 5.0
"""The standard errors by which the mean skill must be above 0 before a test starts."""
_SORTED = 6.0
"""The surprise that shows sorting. One run in 400 has it by chance, and delays an alarm by the next run."""
_HIGHS_ROWS = 32
_PIVOT_ROWS = 4096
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
    scaled[:, _PIVOT] *= factor
    scaled[:, _MEAN] *= factor**2
    scaled[:, _SQUARES] *= factor**4
    return scaled


@row_kernel
def reset(detector: Floats) -> None:
    """Forget all but the alarms."""
    for test in range(len(detector)):
        for place in range(_ALARMS):
            detector[test, place] = 0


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
def _is_sorted(state: Floats, reward: float, average: float) -> bool:
    """Count a reward, and say whether the latest run of high ones was too long for chance."""
    rows = min(state[_ROWS] + 1, _PIVOT_ROWS) if state[_PIVOT] else 1.0
    state[_PIVOT] += (average - state[_PIVOT]) / rows
    is_high = reward >= state[_PIVOT]
    if is_high != state[_WAS_HIGH]:
        state[_RUN] = 0
    if is_high:
        earlier = state[_SURPRISE] * state[_WAS_HIGH]
        state[_SURPRISE] = earlier - math.log(max(state[_HIGHS], 1 / _HIGHS_ROWS))
    state[_WAS_HIGH] = is_high
    state[_HIGHS] += (is_high - state[_HIGHS]) / _HIGHS_ROWS
    return bool(state[_SURPRISE] > _SORTED)


@row_kernel
def _add_evidence(state: Floats, against: float, is_excusable: bool) -> float:
    """Page's sum, less the run that is excused."""
    added = min(against, _MOST_A_ROW)
    state[_EVIDENCE] = max(state[_EVIDENCE] + added, 0.0)
    state[_RUN] = max(state[_RUN] + added * is_excusable, 0.0)
    state[_EXCUSED] = max(state[_EXCUSED], state[_RUN]) if state[_EVIDENCE] > 0 else 0.0
    return float(state[_EVIDENCE] - state[_EXCUSED])


@row_kernel
def amend(detector: Floats, skill: float, noise: float) -> None:
    """Add to the skill of a row that a calibrated model has counted, whose reward was corrected."""
    for test in range(len(detector)):
        if not _WEIGHTED[test]:
            _add_evidence(detector[test], -(1 - _SHORTFALL) * skill / noise, False)


@row_kernel
def has_changed(
    detector: Floats, reward: float, propensity: float, predicted: float, average: float, noise: float = 0.0
) -> bool:
    """Count a row, and say whether it raises an alarm, after which the tests start anew.

    A model whose predictions are calibrated gives the variance of the `noise` around them.
    """
    alarm = False
    for test in range(len(detector)):
        state = detector[test]
        is_excusable = _is_sorted(state, reward, average)
        skill = (reward - average) * (predicted - average) / (propensity if _WEIGHTED[test] else 1.0)
        rows = state[_ROWS]
        mean = state[_MEAN]
        squares = state[_SQUARES]
        if noise > 0 and not _WEIGHTED[test]:
            promised = (predicted - average) ** 2
            against = (1 - _SHORTFALL) * (promised * (1 + _SHORTFALL) / 2 - skill) / noise
            alarm |= _add_evidence(state, against, is_excusable) > _CALIBRATED_ALARM
        elif mean > 0 and (mean * rows) ** 2 > _LEAST_SKILL**2 * squares > 0:
            middle = mean * (_STEADY[test] + _CHANGED[test]) / 2
            against = mean * (_STEADY[test] - _CHANGED[test]) * (middle - skill) * rows / squares
            alarm |= _add_evidence(state, against, is_excusable) > _ALARM[test]
        state[_ROWS] = rows + 1
        state[_MEAN] += (skill - mean) / (rows + 1)
        state[_SQUARES] += (skill - mean) * (skill - state[_MEAN])
    if alarm:
        for test in range(len(detector)):
            for place in range(_PIVOT):
                detector[test, place] = 0
            detector[test, _ALARMS] += 1
    return alarm

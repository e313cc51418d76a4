"""Least-squares steps on a hashed table, for rewards of any size that are not known in advance.

A table holds pairs of a weight and its sum of squared gradients. Predictions start from the mean reward
so far. `totals` holds that mean and the other running figures named below.
"""

from typing import Any, TypeAlias

import numpy as np

from otree_cli.algorithms.shared.change_detector import reset
from otree_cli.core.arrays import Floats
from otree_cli.core.compiling import bare_kernel, inlined, row_kernel
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.instructions import leading_zeros
from otree_cli.core.limits import MAX_ACTIONS

ROUNDS, MEAN, SQUARES, LOW, HIGH, ERRORS, FOURTHS, ACTIONS = range(8)
Step: TypeAlias = tuple[float, float, float, float]
"""The error, the damping, and the inverses of AdaGrad's rate and of Newton's."""
_DAMPING = 0.05
_NEWTON = 3.0
"""AdaGrad's steps fall as 1 / sqrt(t), which leaves weights jittering on noisy rewards. So they are also
held below this many times the 1 / t of a Newton step. Both were set on WordNet and the synthetic sets."""
_CLEAN = 0.05
"""The share of the rewards' variance that a model must predict for them to count as clean."""
_LEAST_SPAN = 1e-15
"""Rewards that are closer than this would make steps that overflow single precision."""
_HUGE_SPAN = 1e18
_HUGE_UNIT = 1e23
"""Past that span, squared errors would overflow single precision. In this unit they fit, up to 1e30."""
_MOST_GROWTH = 3.0
"""One reward widens the range at most so many times. Then a huge one among 4,000 zeros and ones moves
other contexts' scores by 0.06 at most, and orders of 100 times the usual count in full from the fifth."""
_OUTLIER = 30.0
"""A reward so many times as far out as all the others together is no guide to their scale. Two orders of
one shop seldom differ so much."""
_MARGIN = 1e-6
"""The share of the range, at each end, that holds the scores beyond it. It is too small to show."""


def check_table(bits: int, learning_rate: float) -> None:
    check_whole("bits", bits, 4, 28)
    check_number("learning_rate", learning_rate, 0, 100, above=True)


def new_table(bits: int) -> Floats:
    """A table with spare slots at its end, so that a feature's actions lie side by side without wrapping."""
    return np.zeros(2 * (2**bits + MAX_ACTIONS), np.float32)


def table_bits(table: Floats) -> int:
    """The `bits` that `new_table` was given, or 0 for an array that is no such table."""
    bits = max(len(table) // 2 - MAX_ACTIONS, 1).bit_length() - 1
    fits = table.shape == (2 * (2**bits + MAX_ACTIONS),) and table.dtype == np.float32
    return bits if fits and 4 <= bits <= 28 else 0


@row_kernel
def slot_of(table: Floats, feature: Any, action: Any) -> Any:
    """Where an action's weight for a hashed feature is."""
    shift = leading_zeros(np.uint32(len(table) // 2 - MAX_ACTIONS)) + 1
    return (np.uint64(feature >> np.uint32(shift)) + np.uint64(action)) << np.uint64(1)


@bare_kernel
def forget(table: Floats, detector: Floats) -> None:
    """Forget the weights, and all that the change detector knows."""
    loosen(table, 0.0)
    reset(detector)


@bare_kernel
def loosen(table: Floats, kept: float) -> None:
    """After a change, forget how sure the weights are, and shrink them. Untouched memory stays so."""
    for slot in range(0, len(table), 2):
        if table[slot + 1] != 0:
            table[slot] *= kept
            table[slot + 1] = 0


def within(scores: Floats, low: float, high: float) -> Floats:
    """The scores clipped to a range, except that those beyond an end keep their order, just inside it."""
    if high <= low:
        return scores
    margin = _MARGIN * (high - low)
    clipped = scores.clip(low + margin, high - margin)
    excess = scores - clipped
    return np.asarray(clipped + margin * excess / (high - low + np.abs(excess)))


@row_kernel
def drop_outlier(totals: Floats, reward: float) -> bool:
    """If this reward shows that the range rests on one outlier, take that out of `totals` and return True.

    The first reward that differs from the rest has no scale to be bounded by, so it is judged afterwards.
    What was learned from it is the caller's to forget.
    """
    low, high = totals[LOW], totals[HIGH]
    usual = low if reward - low < high - reward else high
    distances = totals[ROUNDS] * abs(totals[MEAN] - usual) + abs(reward - usual)
    if distances >= (high - low) * (1 + 1 / _OUTLIER) or reward == usual:
        return False
    totals[MEAN] = totals[LOW] = totals[HIGH] = usual
    totals[SQUARES] = totals[ERRORS] = totals[FOURTHS] = 0
    return True


@row_kernel
def count_reward(totals: Floats, reward: float) -> float:
    """Count a reward, and return it as it is to be learned: no further out than the range may grow at once.

    So one huge reward counts as a large one, and those that recur soon count in full.
    """
    first = totals[ROUNDS] == 0
    span = totals[HIGH] - totals[LOW]
    if span >= _LEAST_SPAN:
        reward = min(max(reward, totals[HIGH] - _MOST_GROWTH * span), totals[LOW] + _MOST_GROWTH * span)
    deviation = reward - totals[MEAN]
    totals[ROUNDS] += 1
    totals[MEAN] += deviation / totals[ROUNDS]
    totals[SQUARES] += deviation * (reward - totals[MEAN])
    totals[LOW] = reward if first else min(totals[LOW], reward)
    totals[HIGH] = reward if first else max(totals[HIGH], reward)
    return reward


@row_kernel
def observe(totals: Floats, reward: float, predicted: float, rate: float) -> Step:
    """The error to learn from a counted reward, which may be 0, and the three terms of its step.

    A prediction beyond the worst or the best reward so far is right for a row that has that reward.
    """
    low, high = totals[LOW], totals[HIGH]
    error = reward - min(max(predicted, low), high)
    if error == 0 or totals[SQUARES] <= 0 or high - low < _LEAST_SPAN:
        return 0.0, 1.0, 1.0, 1.0
    totals[ERRORS] += error**2
    totals[FOURTHS] += error**4
    # One huge order must not set the size of every step.
    scale = min(high - low, 8 * np.sqrt(totals[SQUARES] / totals[ROUNDS]))
    # Newton's step follows from the mean squared error. Rare rewards that the features do explain bear
    # longer steps, which follow from the squared error of the rows that were rewarded.
    clean = min(max((1 - totals[ERRORS] / totals[SQUARES]) / _CLEAN, 0.0), 1.0)
    typical = (1 - clean) * totals[ERRORS] / totals[ROUNDS] + clean * totals[FOURTHS] / totals[ERRORS]
    unit = _HUGE_UNIT if high - low > _HUGE_SPAN else 1.0  # It cancels out of a step.
    size = scale / unit
    return error / unit, _DAMPING * size * size, 1 / (rate * scale), unit / (_NEWTON * typical)


@inlined
def step(table: Floats, slot: Any, value: Any, terms: Step) -> None:
    error, damping, slow, newton = terms
    gradient = np.float32(error) * value
    squares = table[slot + np.uint64(1)] + gradient * gradient
    table[slot + np.uint64(1)] = squares
    brake = np.sqrt(np.float32(damping) + squares) * np.float32(slow) + squares * np.float32(newton)
    table[slot] += gradient / brake

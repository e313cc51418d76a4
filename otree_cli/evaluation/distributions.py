"""Student's distribution and the range of normal draws. SciPy's take a seventh of a short `fit` to load."""

import math
from statistics import NormalDist

import numpy as np

from otree_cli.core.compiling import bare_kernel

_MANY_DEGREES = 100
"""From this many degrees of freedom, Fisher's expansion of Student's quantile is right to four digits."""
_MOST_STEPS = 1000


def student_tail(t: float, freedom: float) -> float:
    """The chance that Student's statistic is above `t`, which is not negative."""
    return _tail_and_density(float(t), float(freedom))[0]


def student_quantile(z: float, freedom: float) -> float:
    """The t whose tail is that of the normal quantile `z`, which is positive."""
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    for _ in range(_MOST_STEPS if freedom < _MANY_DEGREES else 0):  # Newton's method, on logarithms.
        tail, density = _tail_and_density(float(t), float(freedom))
        step = math.log(2 * tail / math.erfc(z / math.sqrt(2))) * tail / (density * t)
        t *= math.exp(step)
        if abs(step) < 1e-7:
            break
    return t


@bare_kernel
def _tail_and_density(t: float, freedom: float) -> tuple[float, float]:
    """The tail is half an incomplete beta function, whose series converges quickly from the nearer end."""
    half = freedom / 2
    x = 1 / (1 + t * t / freedom)
    scale = math.exp(math.lgamma(half + 0.5) - math.lgamma(half) - half * math.log1p(t * t / freedom))
    density = scale * math.sqrt(x / (math.pi * freedom))
    is_far = t > 3 or x < 0.5
    ratio = x if is_far else t * t / (freedom + t * t)
    first = half if is_far else 0.5
    total = term = 1 / first
    count = 0.0
    while term > 1e-16 * total:
        term *= ratio * (half + 0.5 + count) / (first + 1 + count)
        total += term
        count += 1
    part = scale * math.sqrt((1 - x if is_far else ratio) / math.pi) * total / 2
    return (part if is_far else 0.5 - part), density


def range_quantile(level: float, count: int) -> float:
    """The range within which so many standard normal draws all lie, with this chance."""
    step = 0.05
    lowest = np.arange(-9, 9, step)
    below = np.vectorize(NormalDist().cdf)
    weights = count * step * np.exp(-(lowest**2) / 2) / math.sqrt(2 * math.pi)
    low = 0.0
    high = 16.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        if weights @ (below(lowest + middle) - below(lowest)) ** (count - 1) < level:
            low = middle
        else:
            high = middle
    return high

"""Intervals for a mean, from sums over independent groups of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.evaluation.distributions import student_quantile

_NORMAL = NormalDist()
TAIL = 0.025
_TIGHTEST_ROWS = 10_000
"""A confidence sequence is narrowest, beside a plain interval, at this size. It holds at any."""


def critical_value(tail: float, sequential_rows: float = 0) -> float:
    """The normal quantile for this tail; or with `sequential_rows`, one that holds at all sizes at once.

    That is the normal mixture of Waudby-Smith and others (2024), an asymptotic confidence sequence.
    """
    if not sequential_rows:
        return _NORMAL.inv_cdf(1 - tail)
    level = -2 * math.log(2 * TAIL)
    information = sequential_rows * (level + math.log(level + 1)) / _TIGHTEST_ROWS
    return math.sqrt(2 * (information + 1) / information * math.log(math.sqrt(information + 1) / (2 * tail)))


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float

    def plus(self, shift: float) -> "Interval":
        return Interval(self.value + shift, self.low + shift, self.high + shift)

    def reaching(self, higher: float) -> "Interval":
        """The interval with its upper end raised by this much."""
        return Interval(self.value, self.low, self.high + higher)

    def times(self, factor: float) -> "Interval":
        low, high = sorted((self.low * factor + 0.0, self.high * factor + 0.0))
        return Interval(self.value * factor + 0.0, low, high)


@dataclass(frozen=True)
class Sums:
    """An estimate's terms, summed over each group of rows. They add and scale as the estimates do."""

    groups: Floats
    pooled: Floats | float = 0.0
    """Under adaptive weights, the sum's independent sources of noise, if all actions are as noisy.

    A bandit starves an action whose first rewards were few, so its own rows show too little noise.
    """

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.groups + other.groups, self.pooled + other.pooled)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.groups - other.groups, self.pooled - other.pooled)

    def __mul__(self, factor: float) -> "Sums":
        return Sums(self.groups * factor, self.pooled * factor)

    @property
    def total(self) -> float:
        return float(self.groups.sum())

    @property
    def pooled_error(self) -> float:
        return float(np.linalg.norm(self.pooled))


@dataclass(frozen=True)
class Mean:
    """An estimated mean, with its standard error, degrees of freedom and skew."""

    value: float
    error: float
    freedom: float = math.inf
    skew: float = 0.0
    sequential_rows: int = 0
    """The number of rows so far, if the interval must hold however often one looks; else 0."""

    @classmethod
    def of(cls, sums: Floats, counts: Floats, extra_variance: float = 0.0) -> "Mean":
        """The ratio of the groups' sums to their counts, with Satterthwaite's degrees of freedom."""
        total = float(counts.sum())
        groups = len(sums)
        if not total:
            return cls(math.nan, math.nan)
        value = float(sums.sum() / total)
        deviations = sums - value * counts
        scatter = float(deviations @ deviations)
        error = math.sqrt(scatter * groups / max(1, groups - 1) + extra_variance) / total
        if scatter <= 1e-24 * value**2 * float(counts @ counts):  # Nothing but rounding.
            return cls(value, math.sqrt(extra_variance) / total)
        deviations /= math.sqrt(scatter)
        squares = deviations * deviations
        freedom = min(groups - 1, 2 / max(float(squares @ squares) - 1 / groups, 1e-12))
        return cls(value, error, max(freedom, 2), float(squares @ deviations))

    def interval(self, below: float = TAIL, above: float = TAIL) -> Interval:
        """Student's interval with these tails, lengthened on the side that skew makes too short."""
        low = self._half_width(below, -self.skew)
        high = self._half_width(above, self.skew)
        return Interval(self.value, self.value - low * self.error, self.value + high * self.error)

    def _half_width(self, tail: float, skew: float) -> float:
        z = critical_value(tail, self.sequential_rows)
        return student_quantile(z, self.freedom) + max(skew, 0) * (2 * z * z + 1) / 6


def contenders(gaps: Sequence[Mean]) -> float:
    """How many actions are in the running, given each one's gap to the one that was picked as best."""
    return 1 + sum(math.exp(-((gap.value / gap.error) ** 2) / 4) for gap in gaps if gap.error > 0)


def tails_over_best(gaps: Sequence[Mean], learned: bool) -> tuple[float, float]:
    """The chances of missing below and above, given each action's gap to the one that was picked as best.

    The best of several close actions is overestimated (the winner's curse), so a gain over it is too low,
    and the tails shift with their number. The lower stops at 5%, the level of a test against each action.
    A policy that was `learned` where the actions are close errs on some rows, which allows 7.5%.
    The powers were set by the error rates on simulated logs, with other seeds than the benchmark's.
    """
    count = contenders(gaps)
    return TAIL * min(count**3, 3 if learned else 2), TAIL / count**2

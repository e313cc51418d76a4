"""The one test by which tables and claims compare two algorithms or estimators."""

import math
from dataclasses import dataclass

from otree_cli.core.arrays import Floats
from otree_cli.evaluation.distributions import student_tail

LEVEL = 0.05


@dataclass(frozen=True)
class Comparison:
    difference: float
    p: float
    """The two-sided p-value, or NaN where a single pair allows no test."""

    @property
    def sign(self) -> int:
        """1 or -1 if the difference is above or below zero at the 5% level, and else 0."""
        return int(math.copysign(1, self.difference)) if self.p < LEVEL else 0

    @property
    def p_text(self) -> str:
        if math.isnan(self.p):
            return ""
        # Rounded down, so that a figure below 0.05 never shows as 0.050.
        return "p<0.001" if self.p < 0.001 else f"p={math.floor(self.p * 1000) / 1000:.3f}"


def paired_test(differences: Floats, overlap: float, noise: float = 0.0) -> Comparison:
    """A t-test on the mean of the differences, one for each split.

    Splits of one set share rows, which a plain t-test takes for independent evidence. Nadeau and Bengio
    (2003) correct the variance by `overlap`, the number of test rows over the number of training rows.
    `noise` is the part of the differences' variance that is known to come from independent logs, and so
    needs no correction.
    """
    count = len(differences)
    mean = float(differences.mean())
    if count < 2:
        return Comparison(mean, math.nan)
    variance = float(differences.var(ddof=1))
    error = math.sqrt(variance / count + overlap * max(variance - noise, 0))
    statistic = 0.0 if abs(mean) < 1e-12 else abs(mean) / max(error, 1e-300)
    return Comparison(mean, 2 * student_tail(statistic, count - 1))

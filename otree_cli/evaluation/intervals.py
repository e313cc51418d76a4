"""Normal intervals from running sums, so that rows can arrive in chunks."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from otree_cli.core.arrays import Floats

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, error: float) -> "Interval":
        return cls(value, value - Z * error, value + Z * error)

    def times(self, factor: float) -> "Interval":
        low, high = sorted((self.low * factor + 0.0, self.high * factor + 0.0))
        return Interval(self.value * factor + 0.0, low, high)


class Moments:
    """The means and covariances of named per-row terms."""

    def __init__(self, *names: str) -> None:
        self._names = names
        self.count = 0
        self._means, self._products = np.zeros(len(names)), np.zeros((len(names), len(names)))

    def add(self, **terms: Floats) -> None:
        """Merge centred sums, which loses no digits when the terms are large and close together."""
        values = np.array([terms[name] for name in self._names], np.float64)
        count = values.shape[1]
        if count:
            means = values.mean(axis=1)
            centred, shift, total = values - means[:, None], means - self._means, self.count + count
            self._products += (
                np.einsum("ir,jr->ij", centred, centred) + np.outer(shift, shift) * self.count * count / total
            )
            self._means += shift * count / total
            self.count = total

    def mean(self, name: str) -> float:
        return float(self._means[self._names.index(name)])

    def error(self, **factors: float) -> float:
        """The standard error of the mean of a weighted sum of terms."""
        vector = np.array([factors.get(name, 0.0) for name in self._names])
        return math.sqrt(max(vector @ self._products @ vector, 0) / max(1, self.count * (self.count - 1)))

    def interval(self, name: str) -> Interval:
        return Interval.around(self.mean(name), self.error(**{name: 1}))

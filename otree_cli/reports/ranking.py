"""Mean ranks over data sets, and which of them differ (Demšar 2006)."""

import math
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats

_TIE = 1.5e-6
"""Result files have six decimals. Figures that near are tied, so that a redrawn table has the same ranks."""


@dataclass(frozen=True)
class Ranking:
    """`scores` has a row for each data set and a column for each name. Lower is better."""

    names: list[str]
    scores: Floats

    @property
    def ranks(self) -> Floats:
        """Tied scores share the mean of their ranks."""
        own = self.scores[:, :, None]
        other = self.scores[:, None, :]
        beaten = (other < own - _TIE).sum(axis=2)
        beats = (own < other - _TIE).sum(axis=2)
        return np.asarray(((len(self.names) + 1 + beaten - beats) / 2).mean(axis=0))

    @property
    def critical_difference(self) -> float:
        """The least gap between two mean ranks that Nemenyi's test finds at 5%."""
        from scipy.stats import studentized_range

        datasets, count = self.scores.shape
        spread = math.sqrt(count * (count + 1) / (12 * datasets))
        return float(studentized_range.ppf(0.95, count, math.inf)) * spread

    def row(self) -> list[str]:
        return ["mean rank", *(f"{rank:.2f}" for rank in self.ranks)]

    def groups(self) -> list[tuple[float, float]]:
        """The best and worst rank of each largest group in which no two differ."""
        ranks = np.sort(self.ranks)
        gap = self.critical_difference
        groups = []
        reached = 0
        for first, rank in enumerate(ranks):
            last = int(np.searchsorted(ranks, rank + gap)) - 1
            if last > max(first, reached):
                groups.append((float(rank), float(ranks[last])))
                reached = last
        return groups

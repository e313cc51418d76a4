"""Running counts of a judged log, in any number of chunks."""

import numpy as np

from otree_cli.core.arrays import Bools, Floats
from otree_cli.evaluation.values import Judged, Valuation


class Tally:
    def __init__(self, groups: int) -> None:
        self.valuation, self.groups = Valuation(groups), groups
        self.rows = self.matches = 0
        self.by_action: Floats = np.zeros((3, 0))
        self.lowest, self.highest, self.smallest_propensity = np.inf, -np.inf, 1.0
        self._ratios: Floats = np.zeros(2)
        self._usual: float | None = None
        self._unusual_matches = self._matches_at_lowest = 0

    def add(self, judged: Judged, outcomes: Floats) -> None:
        """`outcomes` are the rewards before prices."""
        log, chosen = judged.log, judged.choices[0]
        self.valuation.add(judged, (self.rows + np.arange(len(log))) % self.groups)
        count, matches = log.action_count, chosen == log.actions
        self.by_action = np.pad(self.by_action, ((0, 0), (0, count - self.by_action.shape[1])))
        self.by_action += [
            np.bincount(*pair, count)
            for pair in ((log.actions, None), (log.actions, log.rewards), (chosen, None))
        ]
        ratios = 1 / log.propensities[matches]
        self._ratios += ratios.sum(), ratios @ ratios
        self._count_events(outcomes, matches)
        self.rows, self.matches = self.rows + len(log), self.matches + len(ratios)
        self.smallest_propensity = min(self.smallest_propensity, log.propensities.min())

    @property
    def counts(self) -> Floats:
        return self.by_action[0]

    @property
    def chosen(self) -> Floats:
        return self.by_action[2]

    @property
    def effective_sample_size(self) -> float:
        return float(self._ratios[0] ** 2 / self._ratios[1]) if self.matches else 0.0

    @property
    def events(self) -> int:
        """The matching rows that were rewarded, or where nine rows in ten have one outcome, had another."""
        return self.matches - self._matches_at_lowest if self._usual is None else self._unusual_matches

    def _count_events(self, outcomes: Floats, matches: Bools) -> None:
        if not self.rows and (outcomes == np.median(outcomes)).mean() >= 0.9:
            self._usual = float(np.median(outcomes))
        if self._usual is not None:
            # All rare losses count, since a policy may gain by avoiding them.
            self._unusual_matches += int(
                ((outcomes > self._usual) & matches | (outcomes < self._usual)).sum()
            )
        if outcomes.min() < self.lowest:
            self.lowest, self._matches_at_lowest = outcomes.min(), 0
        self.highest = max(self.highest, outcomes.max())
        self._matches_at_lowest += int((matches & (outcomes == self.lowest)).sum())

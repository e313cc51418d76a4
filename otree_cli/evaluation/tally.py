"""Running counts of a judged log, in any number of chunks."""

import math

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.log import ENOUGH_ROWS
from otree_cli.evaluation.values import Judged, Valuation

_TAIL_ROWS = 60


class Tally:
    """`whole` values actions on all rows, and `valuation` values policies on the rows that are held out."""

    def __init__(self, groups: int) -> None:
        self._extremes = np.zeros(0)
        self.groups = groups
        self.whole = Valuation(groups)
        self.valuation = self.whole
        self.rows = self.matches = 0
        self._by_action: Floats = np.zeros((4, 0))
        self.lowest = np.inf
        self.highest = -np.inf
        self.smallest_propensity = 1.0
        self._ratios: Floats = np.zeros(2)
        self._powers: Floats = np.zeros((2, 2))
        self._usual: float | None = None
        self._unusual_matches = self._matches_at_lowest = 0

    def add(self, judged: Judged, outcomes: Floats) -> None:
        """`outcomes` are the rewards before prices."""
        log = judged.log
        count = judged.log.action_count
        if not self.rows:
            self.named = log.offered.named
            self._centre = log.rewards.mean()
            self._median = np.median(outcomes)
            self._usual = float(self._median) if (outcomes == self._median).mean() >= 0.9 else None
        numbers = self.rows + np.arange(len(log)) if log.units is None else log.units
        groups = (numbers % self.groups).astype(np.int64)
        self.whole.add(judged, groups)
        known = self._by_action.shape[1]
        self._by_action = np.pad(self._by_action, ((0, 0), (0, count - known)))
        if log.allowed is not None:
            self._by_action[3, known:] = self.rows
            self._by_action[3] += (~log.allowed).sum(axis=0)
        distances = np.abs(outcomes - self._median)
        least = self._extremes[0] if len(self._extremes) == _TAIL_ROWS else 0
        self._extremes = np.sort(np.append(self._extremes, distances[distances > least]))[-_TAIL_ROWS:]
        self._by_action[:2] += [np.bincount(log.actions, terms, count) for terms in (None, log.rewards)]
        self.rows += len(log)
        self.smallest_propensity = min(self.smallest_propensity, log.propensities.min())
        if outcomes.min() < self.lowest:
            self.lowest = outcomes.min()
            self._matches_at_lowest = 0
        self.highest = max(self.highest, outcomes.max())
        if judged.held_out is not None:
            rows = np.flatnonzero(judged.held_out)
            self.valuation = Valuation(self.groups)
            judged = judged.take(rows)
            outcomes = outcomes[rows]
            self.valuation.add(judged, groups[rows])
        self._add_choices(judged, outcomes)

    def _add_choices(self, judged: Judged, outcomes: Floats) -> None:
        log = judged.log
        chosen = judged.choices[0]
        matches = chosen == log.actions
        ratios = 1 / log.propensities[matches]
        self._by_action[2] += np.bincount(chosen, minlength=log.action_count)
        self._ratios += ratios.sum(), ratios @ ratios
        self.matches += len(ratios)
        squares = (np.array([log.rewards, judged.robust(chosen)]) - self._centre) ** 2
        self._powers += squares.sum(axis=1), (squares * squares).sum(axis=1)
        if self._usual is not None:
            # All rare losses count, since a policy may gain by avoiding them.
            unusual = (outcomes > self._usual) & matches | (outcomes < self._usual)
            self._unusual_matches += int(unusual.sum())
        self._matches_at_lowest += int((matches & (outcomes == self.lowest)).sum())

    @property
    def counts(self) -> Floats:
        return self._by_action[0, :]

    @property
    def totals(self) -> Floats:
        return self._by_action[1, :]

    @property
    def chosen(self) -> Floats:
        return self._by_action[2, :]

    @property
    def nameable(self) -> Ints:
        """The actions that may be called the best: always allowed, and logged often enough."""
        enough = self.counts >= min(ENOUGH_ROWS, self.counts.max() / 2)
        return np.flatnonzero(enough & self.always_allowed & self.named)

    @property
    def effective_sample_size(self) -> float:
        return float(self._ratios[0] ** 2 / self._ratios[1]) if self.matches else 0.0

    @property
    def events(self) -> int:
        """The matching rows that were rewarded, or where nine rows in ten have one outcome, had another."""
        return self.matches - self._matches_at_lowest if self._usual is None else self._unusual_matches

    @property
    def carriers(self) -> float:
        """How many rows, in effect, carry the variance of the rewards or of the policy's scores."""
        return float((self._powers[0] ** 2 / np.maximum(self._powers[1], 1e-300)).min())

    @property
    def tail_index(self) -> float:
        """Hill's estimate, from the most extreme rewards. At 0.5, the variance would be infinite."""
        extremes = self._extremes[len(self._extremes) // 2 if len(self._extremes) < _TAIL_ROWS else 0 :]
        return float(np.log(extremes / extremes[0]).mean()) if len(extremes) else 0.0

    @property
    def reward_spread(self) -> float:
        return math.sqrt(self._powers[0, 0] / self.chosen.sum())

    @property
    def always_allowed(self) -> Bools:
        return np.asarray(self._by_action[3] == 0)

"""What actions and policies would have earned on a log: the estimators' terms, summed over groups of rows."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from otree_cli.core.arrays import Floats, Ints, sum_by_group
from otree_cli.evaluation.adaptive import AdaptiveCorrections
from otree_cli.evaluation.estimators import ESTIMATORS, Terms, estimate
from otree_cli.evaluation.intervals import Interval, Mean, Sums
from otree_cli.evaluation.scored_log import ScoredLog

_PLAIN = ("ips", "snips", "dm")
"""The estimators that are reported beside the doubly robust one."""


class EstimatorSums:
    """The estimators' terms, summed over groups of rows that arrive in any number of chunks.

    The groups are independent, so their variance gives every interval. In a stream they are a fixed number
    of random ones, and the memory does not grow. With `periods`, the doubly robust sums are adaptive.
    """

    def __init__(self, groups: int, periods: int = 0) -> None:
        self._sums: dict[tuple[str, int, str], Floats] = defaultdict(partial(np.zeros, groups))
        self._by_action: Floats = np.zeros((0, groups))
        self._adaptive = AdaptiveCorrections(periods, groups) if periods else None
        self._is_opaque = False
        self.sequential_rows = 0

    def add(self, scored: ScoredLog, groups: Ints) -> None:
        log = scored.log
        size = self._by_action.shape[1]
        if scored.sequential:
            self.sequential_rows += int(scored.people.sum())
        self._is_opaque = scored.is_opaque
        weights = scored.people if log.weights is None else log.weights
        shared = scored.modelled.shape[1] == 1
        terms = {("count", 0): Terms(np.ones(len(log))), ("logged", 0): Terms(log.rewards)}
        for policy, chosen in enumerate(scored.choices):
            evidence = scored.evidence(chosen if policy else None)
            terms |= {(name, policy): ESTIMATORS[name](evidence) for name in (*_PLAIN, "dr")}
        modelled = scored.evidence(log.actions).modelled
        errors = log.rewards - modelled
        terms["residual", 0] = Terms(errors)
        if shared:
            terms["shared", 0] = Terms(modelled)
        if scored.other_fold_choices is not None:
            terms["fold_gap", 0] = Terms(scored.fold_gaps(scored.choices[0], scored.other_fold_choices))
        for key, parts in terms.items():
            for part, cells in vars(parts).items():
                if cells is not None:
                    self._sums[*key, part] += sum_by_group(groups, cells * weights, size)

        if new := log.action_count - len(self._by_action):
            self._by_action = np.pad(self._by_action, ((0, new), (0, 0)))
        if self._adaptive:
            self._adaptive.add(scored, groups, weights, errors)
        else:
            corrections = errors / log.propensities
            np.add.at(self._by_action.reshape(-1), log.actions * size + groups, corrections * weights)
        if not shared:
            for action, column in enumerate(scored.modelled.T):
                self._by_action[action] += sum_by_group(groups, column * weights, size)

    def sums(self, name: str, policy: int = 0) -> Sums:
        """`count`, `logged`, `residual`, or an estimator's plain terms."""
        return Sums(self._sums[name, policy, "plain"])

    @property
    def units(self) -> int:
        """The number of groups that have rows."""
        return int(np.count_nonzero(self.sums("count").groups))

    def policy(self, number: int = 0) -> Sums:
        """A policy's doubly robust sums. Adaptive ones need its chance of every action."""
        if self._adaptive and (number or not self._is_opaque):
            return self.sums("dm", number) + self._adaptive.of_policy(number)
        return self.sums("dr", number)

    def always(self, action: int | None) -> Sums:
        """The doubly robust sums of always taking one action, or for None, the logged rewards' sums."""
        if action is None:
            return self.sums("logged")
        sums = Sums(self._by_action[action]) + self.sums("shared")
        return sums + self._adaptive.of_action(action) if self._adaptive else sums

    def effect(self, action: int, against: int | None, extra_variance: float = 0.0) -> Mean:
        """What always taking one action gains over always taking another, or for None, over the log."""
        return self.mean(self.always(action) - self.always(against), extra_variance)

    def mean(self, sums: Sums, extra_variance: float = 0.0) -> Mean:
        counts = self.sums("count")
        mean = Mean.of(sums.groups[self._filled], counts.groups[self._filled], extra_variance)
        if (pooled := sums.pooled_error / (counts.total or 1)) > mean.error:
            mean = Mean(mean.value, pooled, mean.freedom if self.units < 100 else self.units)
        return replace(mean, sequential_rows=self.sequential_rows)

    @cached_property
    def fold_variance(self) -> float:
        """The variance from cross-fitting, whose folds err together by as much as their policies disagree.

        This adds nothing for a stable policy, and up to the whole variance again for one fitted to noise.
        """
        fold_gaps = self.sums("fold_gap").groups
        return float(fold_gaps @ fold_gaps)

    def estimates(self) -> dict[str, Interval]:
        """The first policy's value by IPS, SNIPS and the direct method."""
        counts = {"count": self.sums("count").groups[self._filled]}
        intervals = {}
        for name in _PLAIN:
            sums = {key[2]: part[self._filled] for key, part in self._sums.items() if key[:2] == (name, 0)}
            mean = estimate(sums | counts, 0.0 if name == "dm" else self.fold_variance)
            intervals[name] = replace(mean, sequential_rows=self.sequential_rows).interval()
        return intervals

    @cached_property
    def _filled(self) -> "Ints | slice":
        """The groups that have rows. Ask only once all rows are in."""
        counts = self.sums("count").groups
        return slice(None) if counts.all() else np.flatnonzero(counts)

"""What a policy would have earned on a log: IPS, SNIPS, the direct method and doubly robust."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, sum_by_group
from otree_cli.core.log import Log
from otree_cli.evaluation.intervals import Interval, Mean
from otree_cli.features.selection import Features


@dataclass(frozen=True)
class Judged:
    """Rows of a log, with choices and modelled rewards that were made without them. Rewards are net."""

    log: Log[Features]
    choices: list[Ints]
    """Of each policy. The first is the one that gets the verdict."""
    modelled: Floats
    """Of shape (rows, actions); or (rows, 1), where one figure for the first policy stands for all actions.
    """

    held_out: Bools | None = None
    """The rows that have choices, where the earliest have none."""
    rivals: Ints | None = None
    """The choices of a policy from another fold, where folds judge each other."""
    scores: Floats | None = None
    """The first policy's own expected rewards."""
    rival_scores: Floats | None = None

    def take(self, rows: Ints) -> "Judged":
        optional: Iterable[Any] = (
            None if part is None else part[rows]
            for part in (self.held_out, self.rivals, self.scores, self.rival_scores)
        )
        return Judged(
            self.log.take(rows), [chosen[rows] for chosen in self.choices], self.modelled[rows], *optional
        )

    def modelled_for(self, actions: Ints) -> Floats:
        return np.asarray(self.modelled[np.arange(len(actions)), actions % self.modelled.shape[1]])

    @cached_property
    def corrections(self) -> Floats:
        """What the logged action's doubly robust score adds to its modelled reward."""
        return (self.log.rewards - self.modelled_for(self.log.actions)) / self.log.propensities

    def robust(self, actions: Ints) -> Floats:
        """Each row's doubly robust score for one action."""
        return np.asarray(self.modelled_for(actions) + self.corrections * (actions == self.log.actions))

    def robust_table(self) -> Floats:
        table = np.broadcast_to(self.modelled, (len(self.log), self.log.action_count)).copy()
        table[np.arange(len(table)), self.log.actions] += self.corrections
        return table

    def by_unit(self, terms: Floats) -> Floats:
        terms = terms if self.log.weights is None else terms * self.log.weights
        return terms if self._units is None else sum_by_group(self._units, terms)

    def mean(self, terms: Floats, extra_variance: float = 0.0) -> Mean:
        return Mean.of(self.by_unit(terms), self.by_unit(np.ones(len(terms))), extra_variance)

    @cached_property
    def _units(self) -> Ints | None:
        return None if self.log.units is None else np.unique(self.log.units, return_inverse=True)[1]


class Valuation:
    """Sums over groups of rows, which arrive in any number of chunks.

    The groups are independent, so their spread gives every interval. In a stream they are a fixed number
    of random ones, and the memory does not grow.
    """

    def __init__(self, groups: int) -> None:
        self._sums: dict[tuple[str, int], Floats] = defaultdict(partial(np.zeros, groups))
        self._by_action: Floats = np.zeros((0, groups))

    def add(self, judged: Judged, groups: Ints) -> None:
        log = judged.log
        size = self._by_action.shape[1]
        weights = np.ones(len(log)) if log.weights is None else log.weights

        def summed(terms: Floats | float) -> Floats:
            return sum_by_group(groups, terms * weights, size)

        shared = judged.modelled.shape[1] == 1
        for name, terms in {
            "count": 1.0,
            "logged": log.rewards,
            "shared": judged.modelled[:, 0] * shared,
        }.items():
            self._sums[name, 0] += summed(terms)
        for policy, chosen in enumerate(judged.choices):
            ratios = (chosen == log.actions) / log.propensities
            self._sums["weight", policy] += summed(ratios)
            self._sums["ips", policy] += summed(ratios * log.rewards)
            self._sums["dm", policy] += summed(judged.modelled_for(chosen))
            self._sums["dr", policy] += summed(judged.robust(chosen))
        if judged.rivals is not None:
            self._sums["swing", 0] += summed(judged.robust(judged.choices[0]) - judged.robust(judged.rivals))
        if new := log.action_count - len(self._by_action):
            self._by_action = np.pad(self._by_action, ((0, new), (0, 0)))
        np.add.at(self._by_action.reshape(-1), log.actions * size + groups, judged.corrections * weights)
        for action, column in enumerate(() if shared else judged.modelled.T):
            self._by_action[action] += summed(column)

    def sums(self, name: str, policy: int = 0) -> Floats:
        """For each group with rows: `count`, `logged`, or a policy's `weight`, `ips`, `dm` or `dr`."""
        return self._sums[name, policy][self._filled]

    def always(self, action: int) -> Floats:
        """The doubly robust sums of always taking one action."""
        return np.asarray(self._by_action[action] + self._sums["shared", 0])[self._filled]

    def mean(self, sums: Floats, extra_variance: float = 0.0) -> Mean:
        return Mean.of(sums, self.sums("count"), extra_variance)

    @cached_property
    def fold_variance(self) -> float:
        """Folds that train on each other's rows err together, by as much as their policies disagree.

        This adds nothing for a stable policy, and up to the whole variance again for one fitted to noise.
        """
        swings = self.sums("swing")
        return float(swings @ swings)

    def estimates(self) -> dict[str, Interval]:
        extra_variance = self.fold_variance
        means = {
            "ips": self.mean(self.sums("ips"), extra_variance),
            "snips": Mean.of(self.sums("ips"), self.sums("weight"), extra_variance),
            "dm": self.mean(self.sums("dm")),
            "dr": self.mean(self.sums("dr"), extra_variance),
        }
        return {name: mean.interval() for name, mean in means.items()}

    @cached_property
    def _filled(self) -> "Ints | slice":
        """To be asked for only once all rows are in."""
        counts = self._sums["count", 0]
        return slice(None) if counts.all() else np.flatnonzero(counts)

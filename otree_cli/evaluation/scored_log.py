"""What policies would have earned on a log: the estimators' terms, summed over groups of rows."""

from collections import defaultdict
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, entries, sum_by_group
from otree_cli.core.log import Log
from otree_cli.core.policy import Categorical, Certain
from otree_cli.evaluation.estimators import ESTIMATORS, Evidence, Terms, doubly_robust, estimate
from otree_cli.evaluation.intervals import Interval, Mean
from otree_cli.features.selection import Features

REPORTED = ("ips", "snips", "dm", "dr")


@dataclass(frozen=True)
class ScoredLog:
    """Rows of a log, with choices and modelled rewards from models that did not see them. Rewards are net."""

    log: Log[Features]
    choices: list[Ints]
    """The action that each policy chose for each row. The verdict is on the first policy."""
    modelled: Floats
    """Modelled rewards, of rows by actions; or one column, the first policy's, that stands for all."""

    held_out: Bools | None = None
    """The rows that have choices, where the earliest have none."""
    other_fold_choices: Ints | None = None
    """The choices of a policy from another fold, under cross-fitting."""
    scores: Floats | None = None
    """The rewards that the first policy expects. `other_fold_scores` are those of another fold's policy."""
    other_fold_scores: Floats | None = None
    outcome_models: Floats | None = None
    """For each row and further outcome, a row like those of `modelled`."""
    chances: Floats | None = None
    """Where the first policy is random: its chance of the logged action, which `choices` then repeats."""
    target: Floats | None = None
    """A random first policy's chance of every action, if known and `modelled` tells them apart."""
    copies: Ints | None = None
    """How many people each row stands for, who are as independent as rows are. Only tallies heed this."""
    folds: int = 1
    sequential: bool = False
    """Whether intervals must hold however often one looks at a growing log."""

    def take(self, rows: Ints | slice) -> "ScoredLog":
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        arrays: Any = {name: part[rows] for name, part in parts.items() if isinstance(part, np.ndarray)}
        choices = [chosen[rows] for chosen in self.choices]
        return replace(self, log=self.log.take(rows), choices=choices, **arrays)

    def without_features(self) -> "ScoredLog":
        """Quicker to take rows from."""
        return replace(self, log=self.log.with_features(Features(len(self.log), {})))

    @cached_property
    def people(self) -> Floats:
        return np.ones(len(self.log)) if self.copies is None else self.copies.astype(np.float64)

    def outcome(self, number: int) -> "ScoredLog":
        """The same rows, with a further outcome in place of the reward."""
        assert self.outcome_models is not None
        log = self.log.outcome(number)
        return replace(self, log=log, modelled=self.outcome_models[:, number])

    def evidence(self, actions: Ints | None) -> Evidence:
        """The estimators' inputs for these actions, or with None, for the first policy."""
        if actions is not None or self.chances is None:
            chosen = self.choices[0] if actions is None else actions
            return Evidence.of(Certain(chosen), self.log, self.modelled)
        if self.target is not None:
            return Evidence.of(Categorical(self.target), self.log, self.modelled)
        # The other actions' chances are unknown, so the model must be the same for all actions.
        level = self.modelled.mean(axis=1)
        return Evidence(self.log.rewards, self.chances / self.log.propensities, level, level)

    def dr_scores(self, actions: Ints | None) -> Floats:
        """Each row's doubly robust score for these actions, or with None, for the first policy."""
        if actions is None:
            return cast(Floats, doubly_robust(self.evidence(None)).plain)
        # A curve asks for a hundred sets of actions, so what they have in common is worked out once.
        modelled = self.modelled[:, 0] if self.modelled.shape[1] == 1 else entries(self.modelled, actions)
        return np.asarray(modelled + (actions == self.log.actions) * self._corrections)

    @cached_property
    def _corrections(self) -> Floats:
        evidence = self.evidence(self.log.actions)
        return (evidence.rewards - evidence.modelled) * evidence.weights

    def fold_gaps(self, chosen: Ints, other_fold: Ints | None) -> Floats:
        """By how much a fold's choices and those of another fold differ in what they earn.

        With more folds, any two agree more, while all of them err together just as much.
        """
        gaps = self.dr_scores(chosen) - self.dr_scores(chosen if other_fold is None else other_fold)
        return np.asarray(gaps * max(1, self.folds / 5) ** 0.25)

    def by_unit(self, terms: Floats) -> Floats:
        terms = terms if self.log.weights is None else terms * self.log.weights
        return terms if self._units is None else sum_by_group(self._units, terms)

    def mean(self, terms: Floats, extra_variance: float = 0.0) -> Mean:
        mean = Mean.of(self.by_unit(terms), self.by_unit(np.ones(len(terms))), extra_variance)
        return replace(mean, sequential_rows=len(terms)) if self.sequential else mean

    @cached_property
    def _units(self) -> Ints | None:
        return None if self.log.units is None else np.unique(self.log.units, return_inverse=True)[1]


class EstimatorSums:
    """The estimators' terms, summed over groups of rows that arrive in any number of chunks.

    The groups are independent, so their variance gives every interval. In a stream they are a fixed number
    of random ones, and the memory does not grow.
    """

    def __init__(self, groups: int) -> None:
        self._sums: dict[tuple[str, int, str], Floats] = defaultdict(partial(np.zeros, groups))
        self._by_action: Floats = np.zeros((0, groups))
        self.sequential_rows = 0

    def add(self, scored: ScoredLog, groups: Ints) -> None:
        log = scored.log
        size = self._by_action.shape[1]
        if scored.sequential:
            self.sequential_rows += int(scored.people.sum())
        weights = scored.people if log.weights is None else log.weights
        shared = scored.modelled.shape[1] == 1
        terms = {("count", 0): Terms(np.ones(len(log))), ("logged", 0): Terms(log.rewards)}
        for policy, chosen in enumerate(scored.choices):
            evidence = scored.evidence(chosen if policy else None)
            terms |= {(name, policy): ESTIMATORS[name](evidence) for name in REPORTED}
        modelled = scored.evidence(log.actions).modelled
        terms["residual", 0] = Terms(log.rewards - modelled)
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
        corrections = (log.rewards - modelled) / log.propensities
        np.add.at(self._by_action.reshape(-1), log.actions * size + groups, corrections * weights)
        if not shared:
            for action, column in enumerate(scored.modelled.T):
                self._by_action[action] += sum_by_group(groups, column * weights, size)

    def sums(self, name: str, policy: int = 0, part: str = "plain") -> Floats:
        """For each group with rows: `count`, `logged`, `residual`, or a part of an estimator's terms."""
        return self._sums[name, policy, part][self._filled]

    def always(self, action: int | None) -> Floats:
        """The doubly robust sums of always taking one action, or for None, the logged rewards' sums."""
        if action is None:
            return self.sums("logged")
        return np.asarray(self._by_action[action][self._filled] + self.sums("shared"))

    def effect(self, action: int, against: int | None, extra_variance: float = 0.0) -> Mean:
        """What always taking one action gains over always taking another, or for None, over the log."""
        return self.mean(self.always(action) - self.always(against), extra_variance)

    def mean(self, sums: Floats, extra_variance: float = 0.0) -> Mean:
        mean = Mean.of(sums, self.sums("count"), extra_variance)
        return replace(mean, sequential_rows=self.sequential_rows)

    @cached_property
    def fold_variance(self) -> float:
        """The variance from cross-fitting, whose folds err together by as much as their policies disagree.

        This adds nothing for a stable policy, and up to the whole variance again for one fitted to noise.
        """
        fold_gaps = self.sums("fold_gap")
        return float(fold_gaps @ fold_gaps)

    def estimates(self) -> dict[str, Interval]:
        intervals = {}
        for name in REPORTED:
            sums = {key[2]: self.sums(*key) for key in list(self._sums) if key[:2] == (name, 0)}
            extra_variance = 0.0 if name == "dm" else self.fold_variance
            mean = estimate(sums | {"count": self.sums("count")}, extra_variance)
            intervals[name] = replace(mean, sequential_rows=self.sequential_rows).interval()
        return intervals

    @cached_property
    def _filled(self) -> "Ints | slice":
        """The groups that have rows. Ask only once all rows are in."""
        counts = self._sums["count", 0, "plain"]
        return slice(None) if counts.all() else np.flatnonzero(counts)

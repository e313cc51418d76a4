"""What policies would have earned on a log: the estimators' terms, summed over groups of rows."""

from collections import defaultdict
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, sum_by_group
from otree_cli.core.log import Log
from otree_cli.core.policy import Categorical, Certain
from otree_cli.evaluation.estimators import ESTIMATORS, Evidence, Terms, doubly_robust, estimate
from otree_cli.evaluation.intervals import Interval, Mean
from otree_cli.features.selection import Features

REPORTED = ("ips", "snips", "dm", "dr")


@dataclass(frozen=True)
class ScoredLog:
    """Rows of a log, with choices and modelled rewards that were made without them. Rewards are net."""

    log: Log[Features]
    choices: list[Ints]
    """Of each policy. The first is the one that gets the verdict."""
    modelled: Floats
    """Of shape (rows, actions); or (rows, 1), where the first policy's figure stands for all actions."""

    held_out: Bools | None = None
    """The rows that have choices, where the earliest have none."""
    rivals: Ints | None = None
    """The choices of a policy from another fold, where folds judge each other."""
    scores: Floats | None = None
    """The first policy's own expected rewards."""
    rival_scores: Floats | None = None
    outcome_models: Floats | None = None
    """For each row and further outcome, a row like those of `modelled`."""
    chances: Floats | None = None
    """Where the first policy is random: its chance of the logged action, which `choices` then repeats."""
    target: Floats | None = None
    """Its chance of every action, if that is known and `modelled` tells the actions apart."""
    copies: Ints | None = None
    """How many people each row stands for, who are as independent as rows are. Only tallies heed this."""
    folds: int = 1
    sequential: bool = False
    """Whether intervals must hold however often one looks at a growing log."""

    def take(self, rows: Ints) -> "ScoredLog":
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        arrays: dict[str, Any] = {
            name: part[rows] for name, part in parts.items() if isinstance(part, np.ndarray)
        }
        return replace(self, log=self.log.take(rows), choices=[own[rows] for own in self.choices], **arrays)

    @cached_property
    def people(self) -> Floats:
        return np.ones(len(self.log)) if self.copies is None else self.copies.astype(np.float64)

    def outcome(self, number: int) -> "ScoredLog":
        """With a further outcome for the reward."""
        assert self.outcome_models is not None
        log = self.log.outcome(number)
        return replace(self, log=log, modelled=self.outcome_models[:, number])

    def evidence(self, actions: Ints | None) -> Evidence:
        """Of these actions, or with None, of the first policy."""
        if actions is not None or self.chances is None:
            return Evidence.of(
                Certain(self.choices[0] if actions is None else actions), self.log, self.modelled
            )
        if self.target is not None:
            return Evidence.of(Categorical(self.target), self.log, self.modelled)
        # The other actions' chances are unknown, so the model must be the same for all actions.
        level = self.modelled.mean(axis=1)
        return Evidence(self.log.rewards, self.chances / self.log.propensities, level, level)

    def robust(self, actions: Ints | None) -> Floats:
        """Each row's doubly robust score for one action."""
        return cast(Floats, doubly_robust(self.evidence(actions)).plain)

    def fold_gaps(self, own: Ints, rivals: Ints | None) -> Floats:
        """By how much a fold's choices and those of another fold differ in what they earn.

        With more folds, any two agree more, while all of them err together just as much.
        """
        gaps = self.robust(own) - self.robust(own if rivals is None else rivals)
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
    """Sums over groups of rows, which arrive in any number of chunks.

    The groups are independent, so their spread gives every interval. In a stream they are a fixed number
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
        if scored.rivals is not None:
            terms["swing", 0] = Terms(scored.fold_gaps(scored.choices[0], scored.rivals))
        for key, own in terms.items():
            for part, cells in vars(own).items():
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

    def always(self, action: int) -> Floats:
        """The doubly robust sums of always taking one action."""
        return np.asarray(self._by_action[action][self._filled] + self.sums("shared"))

    def mean(self, sums: Floats, extra_variance: float = 0.0) -> Mean:
        mean = Mean.of(sums, self.sums("count"), extra_variance)
        return replace(mean, sequential_rows=self.sequential_rows)

    @cached_property
    def fold_variance(self) -> float:
        """Folds that train on each other's rows err together, by as much as their policies disagree.

        This adds nothing for a stable policy, and up to the whole variance again for one fitted to noise.
        """
        fold_gaps = self.sums("swing")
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
        """To be asked for only once all rows are in."""
        counts = self._sums["count", 0, "plain"]
        return slice(None) if counts.all() else np.flatnonzero(counts)

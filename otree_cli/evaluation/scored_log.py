"""Rows of a log with held-out choices and modelled rewards, and what each policy would have earned there."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, entries, sum_by_group
from otree_cli.core.log import Log
from otree_cli.core.policy import Categorical, Certain
from otree_cli.evaluation.estimators import Evidence, doubly_robust
from otree_cli.evaluation.intervals import Mean
from otree_cli.features.selection import Features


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
    periods: Ints | None = None
    """Each row's period, where the propensities change with time. Only `EstimatorSums` heeds it."""
    damping: Floats | None = None
    """What then multiplies each row's `1 / propensity`."""
    fold_numbers: Ints | None = None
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

    @property
    def is_opaque(self) -> bool:
        """Whether the first policy is random, and only its chances of the logged actions are known."""
        return self.chances is not None and self.target is None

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

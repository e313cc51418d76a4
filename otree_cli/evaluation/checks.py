"""Checks on a log's rows, or on a sample of a stream's: are the propensities right, and is there overlap?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, entries, unique
from otree_cli.core.errors import LogWarning, listing
from otree_cli.core.log import ENOUGH_ROWS, Log
from otree_cli.evaluation.balance import Gap, find_gaps, sparse_columns
from otree_cli.evaluation.propensities import contradicts_uniform
from otree_cli.evaluation.weighting import unweighted_rows
from otree_cli.features.hashing import number_by_features, position_follows_play
from otree_cli.features.selection import Column, Features
from otree_cli.logs.leaks import drop_flag
from otree_cli.logs.roles import Roles
from otree_cli.logs.structure import action_correlation

MOST_UNSUPPORTED = 0.02
"""The largest share of rows on which a policy may choose an action that had no chance."""
_NO_CHANCE = 0.2
"""Rows where an action's mean weight is below this are taken never to have had it."""
_NEARLY_EVEN = 1.35
"""Designs are seldom this close to even without being so."""
_LOST = "rows were lost, which no option can mend: find them."


class AssignmentChecks:
    """Checks on how actions were assigned. `extra` has the time and other columns that are no features."""

    def __init__(
        self,
        log: Log[Features],
        extra: Mapping[str, Column],
        actions: list[str],
        roles: Roles,
        dropped: Sequence[str],
        thin: Bools | None,
        learned: bool,
    ) -> None:
        """Under adaptive weights, `thin` marks where an action counts for little, as rows by actions.

        `learned` is whether the policy is learned from these rows.
        """
        self._learned = learned
        self._rows = unweighted_rows(log)
        self._thin = None if thin is None else thin[self._rows]
        log = log if log.weights is None else log.take(self._rows)
        self._renumbered = position_follows_play(log)
        if self._renumbered:
            log = replace(log, actions=number_by_features(log.actions, log.offered))
        self._log = log
        self._actions = ["an action" if self._renumbered else repr(name) for name in actions]
        self._roles = roles
        self._dropped = dropped
        sparse = log.features.sparse
        columns = dict(log.features.columns if sparse is None else sparse_columns(sparse))
        self._not_features = extra.keys() - columns.keys()
        columns |= {name: column[self._rows] for name, column in extra.items()}
        self._design_effect = design_effect(log)
        gaps = find_gaps(log, columns, self._design_effect)
        self._gaps = [replace(gap, columns=tuple(map(log.features.source_of, gap.columns))) for gap in gaps]
        self._fault = self._find_fault()

    @property
    def supported(self) -> Bools:
        """The actions that had a chance on nearly every row; or all, if the propensities are wrong."""
        log = self._log
        supported = np.ones(log.action_count, bool)
        if self._fault or not log.offered.named:
            return supported
        mean_weights = np.bincount(log.actions, 1 / log.propensities, log.action_count) / len(log)
        counts = np.bincount(log.actions, minlength=log.action_count)
        suspects = (mean_weights < 0.9) & (counts >= ENOUGH_ROWS)
        suspects[[gap.action for gap in self._gaps]] = True
        suspects |= self._certain.mean() > MOST_UNSUPPORTED
        for action in np.flatnonzero(suspects & log.mask.all(axis=0)):
            supported[action] = self._unsupported(np.full(len(log), action)) <= MOST_UNSUPPORTED
        return supported

    def lack_support(self, chosen: Ints) -> bool:
        """Whether these choices are of actions that had no chance, on too many rows."""
        return not self._fault and self._unsupported(chosen[self._rows]) > MOST_UNSUPPORTED

    def columns_without(self, actions: Bools) -> list[str]:
        """The columns that mark where these actions had no chance."""
        gaps = (gap for gap in self._gaps if actions[gap.action] and gap.mean_weight < _NO_CHANCE)
        return list(dict.fromkeys(name for gap in gaps for name in gap.columns))

    def warnings(self, choices: Mapping[str, Ints], chances: Floats | None, stated: bool) -> list[LogWarning]:
        """At most one warning: of wrong propensities, of no overlap, or of an uneven split.

        `choices` are by policy. If the first policy is random, `chances` are its probabilities of the logged
        actions, which a column may have `stated`.
        """
        if self._fault:
            return [self._fault]
        if chances is not None and (fault := self._wrong_chances(chances[self._rows], stated)):
            return [fault]
        for whose, chosen in list(choices.items())[chances is not None :]:
            chosen = chosen[self._rows]
            share = self._unsupported(
                number_by_features(chosen, self._log.offered) if self._renumbered else chosen
            )
            if share > MOST_UNSUPPORTED:
                return [overlap_warning(share, whose, self._gaps[0].columns if self._gaps else ())]
        if self._roles.rule == "frequency" and 1 < self._unevenness() < _NEARLY_EVEN:
            message = (
                f"The split is nearly even, but too far off for chance. If it was meant to be even, {_LOST} "
                "The winner may then be wrong."
            )
            return [LogWarning("near_even_split", message)]
        return []

    @property
    def _certain(self) -> Bools:
        return self._log.propensities > (0.97 if self._roles.rule == "estimate" else 1 - 1e-6)

    def _unevenness(self) -> float:
        """The most rows of an action over the fewest, or 1 if an even split could give that."""
        counts = np.bincount(self._log.actions)
        counts = counts[counts > 0]
        uneven = self._log.allowed is None and contradicts_uniform(counts / self._design_effect)
        return float(counts.max() / counts.min()) if uneven else 1.0

    def _find_fault(self) -> LogWarning | None:
        log = self._log
        rule = self._roles.rule
        if rule == "uniform" and (ratio := self._unevenness()) > 1:
            message = (
                f"One action was logged {ratio:.3g} times as often as another. If the split was meant to be "
                f"even, {_LOST} Only if it was unequal by design, use --propensity frequency."
            )
            return LogWarning("not_uniform", message)
        # A shortfall alone may be an action that had no chance on some rows, unless all chances are alike.
        fixed = np.ptp(log.propensities) == 0 and log.propensities[0] * log.action_count < 1.1
        alike = fixed or rule == "frequency" or log.action_count == 2
        two_sided = alike and log.propensities.max() < 1 and log.offered.features is None
        two_sided = two_sided and self._thin is None
        wrong = [gap for gap in self._gaps if rule != "estimate" and (gap.mean_weight > 1 or two_sided)]
        if overall := [gap for gap in wrong if not gap.columns and rule in (None, "uniform")]:
            return _weights_off(log, overall[0], self._actions, self._renumbered)
        wrong = [gap for gap in wrong if gap.columns]
        return self._unbalanced(wrong) if wrong else None

    def _unbalanced(self, gaps: list[Gap]) -> LogWarning:
        gap = gaps[0]
        time = self._roles.time
        action = self._actions[gap.action]
        size = f"{action} was taken {gap.mean_weight:.2f} times as often as the propensities say"
        if any(set(other.columns) == {time} and other.evidence > gap.evidence / 2 for other in gaps):
            message = (
                f"The split drifted over {time!r}: in one period {size}. If that was planned, give each "
                "row's own propensity, or use --propensity estimate. If not, rows were lost then."
            )
            if self._roles.per_unit:
                message += " But if a unit's first row may come after its action, give --time none."
            return LogWarning("drifting_split", message)
        names = list(dict.fromkeys(name for gap in gaps for name in gap.columns))[:5]
        features = [name for name in names if name not in self._not_features]
        remedy = f"give {drop_flag(self._dropped, features)}" if features else "no option may name it"
        message = (
            f"The action can be predicted from {listing(map(repr, names))}: on some rows {size}. If that was "
            f"recorded after the action, {remedy}. If it steered the action, use it as a feature with "
            "--propensity estimate. If neither, rows were lost."
        )
        return LogWarning("unbalanced", message)

    def _wrong_chances(self, chances: Floats, stated: bool) -> LogWarning | None:
        weights = chances / self._log.propensities
        error = weights.std() * math.sqrt(self._design_effect / len(weights))
        if abs(weights.mean() - 1) <= max(MOST_UNSUPPORTED, 4 * error):
            return None
        if not stated:
            return overlap_warning(1 - weights.mean(), "the policy") if weights.mean() < 1 else None
        message = (
            f"The --probability over the propensity averages {weights.mean():.2f}, and should be 1. Either "
            "it is not the chance of each row's logged action, or the policy takes actions that the log "
            "never could."
        )
        return LogWarning("no_overlap", message)

    def _is_vouched_for(self, chosen: Ints, thin: Bools) -> Bools:
        """The rows whose chosen action was starved, and is judged by the times when it was not.

        A given policy must choose it at those times too, about as often. A learned one changes as it learns.
        """
        starved = entries(thin, chosen)
        if self._learned:
            return starved
        count = self._log.action_count
        then = np.bincount(chosen[starved], minlength=count) / np.maximum(thin.sum(axis=0), 1)
        otherwise = np.bincount(chosen[~starved], minlength=count) / np.maximum((~thin).sum(axis=0), 1)
        return np.asarray(starved & (otherwise >= then / 4)[chosen])

    def _unsupported(self, chosen: Ints) -> float:
        """The share of rows on which the chosen action had no chance. A row with no choice has -1."""
        log = self._log
        if self._thin is not None:
            chosen = np.where(self._is_vouched_for(chosen, self._thin), -1, chosen)
        if not (scored := chosen >= 0).any():
            return 0.0
        lacking = (chosen != log.actions) & self._certain
        for gap in self._gaps:
            if gap.mean_weight >= _NO_CHANCE:
                continue
            # The action may have had its chance on just those of the gap's rows where it is chosen.
            rows = gap.rows & (chosen == gap.action)
            weight = ((log.actions == gap.action) / log.propensities)[rows].sum()
            lacking |= rows & (weight < _NO_CHANCE * rows.sum())
        # The weights' mean is the share of rows that do have overlap.
        weights = ((chosen == log.actions) / log.propensities)[scored]
        shortfall = 1 - weights.mean()
        error = weights.std() * math.sqrt(self._design_effect / len(weights))
        if self._thin is not None:  # A bandit's rarest rows may just not have come up.
            error = max(error, math.sqrt(max(shortfall, 0) / log.propensities.min() / len(weights)))
        significant = np.count_nonzero(weights) >= ENOUGH_ROWS and shortfall > max(0.1, 4 * error)
        return float(max(lacking[scored].mean(), shortfall if significant else 0))


def overlap_warning(share: float, whose: str, columns: Sequence[str] = ()) -> LogWarning:
    where = f" (see {listing(map(repr, columns))})" if columns else ""
    message = (
        f"On about {share:.0%} of the rows{where}, {whose} takes an action that the log never tried on such "
        "rows, so its worth there is unknown. Randomise there too, or if the action is not allowed there, "
        "say so with --eligible."
    )
    return LogWarning("no_overlap", message)


def design_effect(log: Log[Any]) -> float:
    """Kish's design effect on the assignment: `1 + within-unit correlation * (rows a unit - 1)`."""
    if log.units is None:
        return 1.0
    units = np.unique(log.units, return_inverse=True)[1]
    return float(1 + action_correlation(units, log) * (np.bincount(units)[units].mean() - 1))


def _weights_off(log: Log[Features], gap: Gap, actions: list[str], renumbered: bool) -> LogWarning:
    two_sided = log.action_count == 2 and log.propensities.max() < 1 and not renumbered
    for action in unique(log.actions).tolist() if two_sided else []:
        flipped = np.where(log.actions == action, 1 - log.propensities, log.propensities)
        if not find_gaps(replace(log, propensities=flipped), {}, design_effect(log)):
            message = (
                f"The propensities look like the chance of {actions[1 - action]} on every row, but each "
                f"must be the chance of its own row's action. Put 1 - p on the {actions[action]} rows, or "
                "for a fixed split use --propensity frequency."
            )
            return LogWarning("weights_off", message)
    subject = "An action" if renumbered else actions[gap.action]
    message = (
        f"{subject} was logged {gap.mean_weight:.2f} times as often as its propensities say, "
        f"so either they are wrong or {_LOST} Only if none were, correct the propensities, or for a fixed "
        "split use --propensity frequency."
    )
    return LogWarning("weights_off", message)

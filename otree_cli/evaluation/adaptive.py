"""Estimates for a log whose propensities change with time: actions are compared within each period.

The reward model's errors are fitted as `period's level + action's effect`, by weighted least squares. A row's
weight is `damping / propensity`, so times when an action had little chance count for little. All actions
share each period's level, so a trend cancels from their differences. logs/periods.py sets the damping.

The model's mean for each period and action counts among the errors. Otherwise its guess at how an action
would have done while it was starved would go uncorrected.
"""

from collections import defaultdict
from functools import cached_property, partial
from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.evaluation.intervals import Sums
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.logs.periods import POWER

MOST_ADAPTIVE_GROUPS = 2**11
"""Each period holds a sum for each group of rows. An interval's width is right to 1.6% with so many."""
_WEIGHTS, _FOUND, _EXPECTED = range(3)
"""A cell's sums of squared weights, with damping and without, and the expected mean of the latter."""


class _Cells:
    """Some rows' weights by period and action, and their weighted errors by action and group."""

    def __init__(self, periods: int, groups: int) -> None:
        self.weights: Floats = np.zeros((periods, 0))
        self.errors: Floats = np.zeros((0, groups))

    def add(self, scored: ScoredLog, groups: Ints, weights: Floats, errors: Floats) -> None:
        log = scored.log
        assert scored.periods is not None
        self.weights = _widened(self.weights, log.action_count)
        self.errors = _widened(self.errors.T, log.action_count).T
        np.add.at(self.weights, (scored.periods, log.actions), weights)
        np.add.at(self.errors, (log.actions, groups), weights * errors)


class AdaptiveCorrections:
    """What to add to the reward model's sums, in place of IPS on its errors. Rows may come in chunks."""

    def __init__(self, periods: int, groups: int) -> None:
        self._all = _Cells(periods, groups)
        self._matching: dict[int, _Cells] = defaultdict(partial(_Cells, periods, groups))
        self._chosen: dict[int, Floats] = defaultdict(partial(np.zeros, (periods, 0)))
        self._modelled: Floats = np.zeros((periods, 0))
        self._by_period = np.zeros((periods, groups))
        self._squares: Floats = np.zeros((3, periods, 0))
        self._group_rows = np.zeros(groups)
        self._rows, self._people, self._squared_errors = np.zeros((3, periods))

    def add(self, scored: ScoredLog, groups: Ints, counts: Floats, errors: Floats) -> None:
        """`counts` are how much each row stands for, and `errors` the reward less the modelled one."""
        log = scored.log
        periods = scored.periods
        assert periods is not None
        assert scored.damping is not None
        weights = counts * scored.damping / log.propensities
        self._all.add(scored, groups, weights, errors)
        for policy, chosen in enumerate(scored.choices):
            self._chosen[policy] = _widened(self._chosen[policy], log.action_count)
            if not policy and scored.target is not None:
                matches: Any = scored.chances
                np.add.at(self._chosen[policy], periods, counts[:, None] * scored.target)
            else:
                matches = chosen == log.actions
                np.add.at(self._chosen[policy], (periods, chosen), counts)
            self._matching[policy].add(scored, groups, weights * matches, errors)
        self._modelled = _widened(self._modelled, log.action_count)
        for action, column in enumerate(scored.modelled.T if scored.modelled.shape[1] > 1 else ()):
            self._modelled[:, action] += np.bincount(periods, counts * column, len(self._rows))
        np.add.at(self._by_period, (periods, groups), weights * errors)
        self._squares = _widened(self._squares, log.action_count)
        cells = periods, log.actions
        np.add.at(self._squares[_WEIGHTS], cells, weights**2 / scored.people)
        np.add.at(self._squares[_FOUND], cells, scored.people / log.propensities**2)
        self._squares[_EXPECTED][cells] = scored.damping ** (-1 / POWER)
        self._people += np.bincount(periods, scored.people, len(self._rows))
        self._group_rows += np.bincount(groups, counts, len(self._group_rows))
        self._rows += np.bincount(periods, counts, len(self._rows))
        self._squared_errors += np.bincount(periods, counts * errors**2, len(self._rows))

    def of_action(self, action: int) -> Sums:
        chosen = np.outer(self._rows, np.arange(self._all.weights.shape[1]) == action)
        return self._correction(chosen, self._all)

    def of_policy(self, policy: int) -> Sums:
        return self._correction(self._chosen[policy], self._matching[policy])

    def _correction(self, chosen: Floats, matching: _Cells) -> Sums:
        """`Σ rows * level + Σ chosen * effect`, where an effect is of the action's `matching` rows.

        That is linear in the errors, with a factor for each period, each action and each action's matches.
        """
        weights = self._all.weights
        matched = matching.weights.sum(axis=0)
        totals = weights.sum(axis=0)
        # An action with no rows at all is left to the model, and is as uncertain as one row would leave it.
        unknown = chosen.sum(axis=0) * (totals == 0) * np.sqrt(self._variance)
        chosen = chosen * (totals > 0)
        of_matches = _ratio(chosen.sum(axis=0), matched)
        # With no match, all of an action's rows stand in.
        of_unmatched = _ratio(chosen.sum(axis=0) * (matched == 0), totals)
        of_periods = self._inverse @ (
            chosen.sum(axis=1) - matching.weights @ of_matches - weights @ of_unmatched
        )
        of_actions = of_unmatched - _ratio(of_periods @ weights, totals)
        groups = of_periods @ self._by_period + of_actions @ self._all.errors + of_matches @ matching.errors
        factors = of_periods[:, None] + of_actions
        surplus = factors * weights + of_matches * matching.weights - chosen
        groups += (surplus * _ratio(self._modelled, self._rows[:, None])).sum() * self._shares
        factors += of_matches * np.sqrt(_ratio(matching.weights, weights))
        return Sums(groups, np.append(factors * self._noise, unknown))

    @property
    def _shares(self) -> Floats:
        return np.asarray(self._group_rows / self._group_rows.sum())

    @cached_property
    def _inverse(self) -> Floats:
        """The inverse of the normal equations for the levels, once the actions' effects are eliminated."""
        weights = self._all.weights
        equations = np.diag(weights.sum(axis=1)) - _ratio(weights, weights.sum(axis=0)) @ weights.T
        return np.linalg.pinv(equations, 1e-12, hermitian=True)

    @cached_property
    def _noise(self) -> Floats:
        """The standard deviation of each cell's weighted errors, if all actions in a period are as noisy.

        A quiet period is moved halfway to the whole log, since a bandit's choices follow its lucky ones.
        Rare rows with large weights count even where none came up.
        """
        variances = _ratio(self._squared_errors, self._rows)
        variances = np.maximum(variances, (variances + self._variance) / 2)
        missed = np.maximum(
            1, _ratio(self._squares[_EXPECTED] * self._people[:, None], self._squares[_FOUND])
        )
        return np.asarray(np.sqrt(self._squares[_WEIGHTS] * missed * variances[:, None]))

    @property
    def _variance(self) -> float:
        return float(self._squared_errors.sum() / self._rows.sum())


def _ratio(above: Floats, below: Floats) -> Floats:
    """`above / below`, or 0 where `below` is."""
    return np.asarray(above / np.where(below > 0, below, np.inf))


def _widened(table: Floats, actions: int) -> Floats:
    """With zeros along the last axis, for actions that are new."""
    new = actions - table.shape[-1]
    return np.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, new)]) if new else table

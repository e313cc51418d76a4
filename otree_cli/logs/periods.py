"""Find whether a log's propensities change with time, and if so, cut it into periods and weigh them.

That is so in a bandit's log, after a ramp-up, and where an action was added or withdrawn. Only the times,
the actions and the propensities have a say here. evaluation/adaptive.py makes the estimates.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, rows_by_group, sum_by_group
from otree_cli.core.log import Log
from otree_cli.features.columns import has_words
from otree_cli.io.spelling import fold, match_labels
from otree_cli.io.table import Table
from otree_cli.logs.feedback import Feedback
from otree_cli.logs.order import Sortedness
from otree_cli.logs.reading import Chunk
from otree_cli.logs.roles import Roles
from otree_cli.logs.structure import chi_squared_exceeds, read_times

_COUNTER = re.compile(
    r"(?:t|time|day|week|round|step|batch|period|wave|phase|stage|iteration|epoch|trial)"
    r"(?:[ _.-]?(?:no|nr|num|number|id|index|step))?"
)
_MOST_PERIODS = 128
_PERIOD_ROWS = 40
_POWER = 7 / 8
"""A row's weight is `chance ** _POWER / propensity`. Hadad and others (2021) take 1/2, and least squares 1.

On simulated Thompson logs, 7/8 named a true winner nearly twice as often as 1/2 did. 1 named it no more
often, and its intervals covered less where the actions tie.
"""
_LEAST_CHANGE = 0.1
"""Propensities change with time if their logarithm's standard deviation between periods is above this."""
_CONTEXTUAL = 1.2
"""An action's chance depends on the context if its propensities are this many times its shares."""
_WELL_TRIED = 5
"""The effective rows with which an action was well tried in a period."""
_LAST_ROWS = 20
_MISSED_TURNS = 15
"""An action was withdrawn if, at the pace of its `_LAST_ROWS`, so many more should have followed."""


@dataclass(frozen=True)
class Periods:
    """Stretches of a log's time. The tables are of periods by actions."""

    column: str | None
    """The time or the counter. None stands for the order of the rows."""
    starts: Floats
    actions: Sequence[str]
    damping: Floats
    """What multiplies `1 / propensity`. It is small where the action had little chance."""
    thin: Bools
    """Where an action had next to no chance, although it was well tried beside another at other times."""
    withdrawn: Bools

    def __len__(self) -> int:
        return len(self.starts) + 1

    def order_of(self, chunk: Chunk) -> Floats:
        if chunk.log.times is not None:
            return chunk.log.times
        if self.column:
            return read_times(chunk.table, self.column)
        return chunk.first_row + np.arange(len(chunk.log), dtype=np.float64)

    def of_rows(self, chunk: Chunk) -> Ints:
        return np.searchsorted(self.starts, self.order_of(chunk))

    def for_actions(self, actions: Sequence[str]) -> "Periods":
        """With these actions' columns. One that a sample lacked is as rare as the rarest."""
        places = match_labels(actions, self.actions)
        damping = np.column_stack([self.damping, self.damping.min(axis=1)])[:, places]
        thin = np.pad(self.thin, ((0, 0), (0, 1)))[:, places]
        withdrawn = np.append(self.withdrawn, False)[places]
        return Periods(self.column, self.starts, actions, damping, thin, withdrawn)


def counters(table: Table, names: Iterable[str]) -> list[str]:
    """The columns of numbers that are named like a count of days or rounds."""
    return [name for name in names if _COUNTER.fullmatch(fold(name)) and not has_words(table, name)]


def find_periods(rows: Feedback, roles: Roles, features: Collection[str] | None) -> Periods | None:
    """The periods, or None if the propensities stay as they are.

    `features` are the log's, or None if the `rows` are a sample, whose order is then not used.
    """
    table, actions, log = rows
    chances = np.zeros(log.action_count)
    chances[log.actions] = log.propensities
    if table.actions is not None or (chances[log.actions] == log.propensities).all():
        return None
    for column, order in _orders(table, roles):
        starts = _starts(order)
        periods = np.searchsorted(starts, order)
        if not _change(log, periods, surely_time=bool(roles.time)):
            continue
        if column is None and (features is None or _sorted_by_another(rows, periods, roles, features)):
            continue
        variances, counts = _variances(log, periods)
        sizes = counts.sum(axis=1, keepdims=True)
        well_tried = (sizes >= _WELL_TRIED * variances) & (counts >= _WELL_TRIED)
        # Estimated chances take a switch from one action to another for one period with both.
        least = 2 if roles.rule == "estimate" else 1
        compared = (well_tried & (sizes - counts >= _WELL_TRIED)).sum(axis=0) >= least
        if compared.sum() >= 2:
            thin = ~well_tried & compared
            return Periods(column, starts, actions, variances**-_POWER, thin, _withdrawn(log, order))
    return None


def _orders(table: Table, roles: Roles) -> Iterator[tuple[str | None, Floats]]:
    """The log's time; or with none, what may stand for it."""
    free = (name for name in table.columns if name not in roles.feedback_columns)
    for name in [roles.time] if roles.time else counters(table, free):
        yield name, read_times(table, name)
    if not roles.time:
        yield None, np.arange(len(table), dtype=np.float64)


def _starts(order: Floats) -> Floats:
    """The values after which each later period starts. The first are short, as a bandit moves most then."""
    shares = (np.arange(1, _MOST_PERIODS) / _MOST_PERIODS) ** 2
    ends = np.unique(np.ceil(len(order) * shares / _PERIOD_ROWS).astype(np.intp)) * _PERIOD_ROWS
    ranked = np.sort(order)
    starts = np.unique(ranked[ends[ends <= len(order) - _PERIOD_ROWS] - 1])
    return np.asarray(starts[starts < ranked[-1]])


def _cell_sums(log: Log[None], periods: Ints, terms: Floats | None = None) -> Floats:
    cells = periods * log.action_count + log.actions
    terms = np.ones(len(log)) if terms is None else terms
    return sum_by_group(cells, terms, (periods.max() + 1) * log.action_count).reshape(-1, log.action_count)


def _change(log: Log[None], periods: Ints, *, surely_time: bool) -> bool:
    """Whether some action's log propensity differs between the periods, by analysis of variance.

    An order that only may be the time must also explain most of that variance.
    """
    counts = _cell_sums(log, periods)
    rows = np.maximum(counts.sum(axis=0), 1)
    logs = np.log(log.propensities)
    logs -= (np.bincount(log.actions, logs, log.action_count) / rows)[log.actions]
    between = (_cell_sums(log, periods, logs) ** 2 / np.maximum(counts, 1)).sum(axis=0)
    within = np.maximum(np.bincount(log.actions, logs * logs, log.action_count) - between, 1e-12)
    freedom = np.count_nonzero(counts, axis=0) - 1
    noise = within / np.maximum(rows - freedom - 1, 1)
    excess = between - freedom * noise
    large = (excess > _LEAST_CHANGE**2 * rows) & (rows > 2 * freedom) & (surely_time | (excess > within))
    return any(chi_squared_exceeds(between[n] / noise[n], freedom[n], 5) for n in np.flatnonzero(large))


def _sorted_by_another(rows: Feedback, periods: Ints, roles: Roles, features: Collection[str]) -> bool:
    """Whether the order of the rows is that of something other than the time."""
    table, _, log = rows
    names = [name for name in table.columns if name in features and not counters(table, [name])]
    if roles.unit in table.columns and len(table.distinct(roles.unit)[0]) < len(table) / 20:
        names.append(roles.unit)
    columns = [log.rewards, *(table.distinct(name)[1] for name in names)]
    if any(Sortedness().add(values).is_sorted() for values in columns):
        return True
    # In time's order, an action's weights average at most 1. Sorted by action or propensity, they do not.
    weights = 1 / log.propensities
    excess = _cell_sums(log, periods, weights) - np.bincount(periods)[:, None]
    return bool((excess > 4 * np.sqrt(_cell_sums(log, periods, weights * (weights - 1)) + 1)).any())


def _variances(log: Log[None], periods: Ints) -> tuple[Floats, Floats]:
    """Each action's mean of `1 / chance` over each period's rows, and its number of rows there.

    The rows that took the action estimate that mean, but miss the chances too small to have come up. The
    others bound it from below, since the action had at most `1 - propensity` there. Where its chance depends
    on the context, the estimate would damp just the periods in which a rare row came up, and is not used.
    """
    counts = _cell_sums(log, periods)
    sizes = counts.sum(axis=1, keepdims=True)
    bounds = 1 / np.maximum(1 - log.propensities, 1e-6)
    for rows in rows_by_group(periods, 0):  # A few rows with a forced action do not spoil their period.
        bounds[rows] = np.minimum(bounds[rows], np.quantile(bounds[rows], 0.98, method="lower"))
    at_least = np.bincount(periods, bounds)[:, None] + _cell_sums(log, periods, 1 / log.propensities - bounds)
    # An action's propensities exceed its share of the period's rows by as much as they vary by context.
    by_share = (counts * (counts - 1) / np.maximum(sizes - 1, 1)).sum(axis=0)
    is_contextual = np.bincount(log.actions, log.propensities, log.action_count) > _CONTEXTUAL * by_share + 1
    estimated = np.where(
        is_contextual | (counts == 0),
        sizes**2 / np.maximum(counts, 1),
        _cell_sums(log, periods, log.propensities**-2.0),
    )
    return np.maximum(estimated, at_least) / sizes, counts


def _withdrawn(log: Log[None], order: Floats) -> Bools:
    """The actions that stopped well before the log did."""
    later = len(order) - np.searchsorted(np.sort(order), order, "right")
    withdrawn = np.zeros(log.action_count, bool)
    for action, rows in enumerate(log.rows_by_action()):
        if len(last := np.sort(later[rows])[:_LAST_ROWS]) == _LAST_ROWS:
            gap = max((last[-1] - last[0]) / _LAST_ROWS, len(log) / len(rows))
            withdrawn[action] = last[0] > max(_MISSED_TURNS * gap, 0.02 * len(log))
    return withdrawn

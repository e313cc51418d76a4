"""Whether a log's propensities change with time, or only seem to."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from otree_cli.core.arrays import Floats, Ints, sum_by_group
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.features.columns import has_words
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table
from otree_cli.logs.feedback import Feedback
from otree_cli.logs.order import Sortedness
from otree_cli.logs.roles import Roles
from otree_cli.logs.structure import chi_squared_exceeds

_COUNTER = re.compile(
    r"(?:t|time|day|week|round|step|batch|iteration|epoch)"
    r"(?:[ _.-]?(?:no|nr|num|number|id|index|step))?"
)
_LEAST_CHANGE = 0.1
"""Propensities change with time if their logarithm's standard deviation between periods is above this."""
_SAMPLED_ROWS = 5000
LEAST_ABSENCE = 0.02
MISSED_TURNS = 15
"""An action has stopped if it is missing from that share of the log, in which it should have so many rows."""


def counters(table: Table, names: Iterable[str]) -> list[str]:
    """The columns of numbers that are named like a count of days or rounds."""
    return [name for name in names if _COUNTER.fullmatch(fold(name)) and not has_words(table, name)]


def cell_sums(log: Log[None], periods: Ints, terms: Floats | None = None) -> Floats:
    cells = periods * log.action_count + log.actions
    terms = np.ones(len(log)) if terms is None else terms
    return sum_by_group(cells, terms, (periods.max() + 1) * log.action_count).reshape(-1, log.action_count)


def change_with(log: Log[None], periods: Ints, *, surely_time: bool) -> bool:
    """Whether some action's log propensity differs between the periods, by analysis of variance.

    An order that only may be the time must also explain most of that variance.
    """
    counts = cell_sums(log, periods)
    rows = np.maximum(counts.sum(axis=0), 1)
    logs = np.log(log.propensities)
    logs -= (np.bincount(log.actions, logs, log.action_count) / rows)[log.actions]
    between = (cell_sums(log, periods, logs) ** 2 / np.maximum(counts, 1)).sum(axis=0)
    within = np.maximum(np.bincount(log.actions, logs * logs, log.action_count) - between, 1e-12)
    freedom = np.count_nonzero(counts, axis=0) - 1
    noise = within / np.maximum(rows - freedom - 1, 1)
    excess = between - freedom * noise
    large = (excess > _LEAST_CHANGE**2 * rows) & (rows > 2 * freedom) & (surely_time | (excess > within))
    return any(chi_squared_exceeds(between[n] / noise[n], freedom[n], 5) for n in np.flatnonzero(large))


def come_or_go(log: Log[None], order: Floats) -> bool:
    """Whether an action is missing from the start or the end of the log, for far longer than by chance."""
    first = np.full(log.action_count, np.inf)
    last = -first
    np.minimum.at(first, log.actions, order)
    np.maximum.at(last, log.actions, order)
    sample = np.sort(order[:: 1 + len(order) // 2000])
    outside = 1 - (np.searchsorted(sample, last, "right") - np.searchsorted(sample, first)) / len(sample)
    missed = outside * np.bincount(log.actions, minlength=log.action_count)
    return bool(((outside > LEAST_ABSENCE) & (missed > 2 * MISSED_TURNS)).any())


def follow_a_column(rows: Feedback, order: Floats, roles: Roles) -> bool:
    """Whether one column that is not itself a time settles the propensities. Only its mix then changes."""
    drawn = stream("periods").permutation(len(order))[:_SAMPLED_ROWS]
    log = rows.log.take(drawn)
    by_time = np.argsort(order[drawn], kind="stable")
    logs = np.log(log.propensities)

    def roughness(codes: Ints) -> float:
        ranked = np.lexsort((codes, log.actions))
        return float((np.diff(logs[ranked]) ** 2)[np.diff(log.actions[ranked]) == 0].sum())

    shuffled = roughness(np.zeros(len(drawn), np.intp))
    columns = _other_columns(rows.table.take(drawn), roles)
    settling = (codes for codes in columns if roughness(codes) < 0.02 * shuffled)
    return any(not Sortedness().add(codes[by_time]).is_sorted() for codes in settling)


def sorted_by_another(rows: Feedback, periods: Ints, roles: Roles) -> bool:
    """Whether the order of the rows is that of something other than the time. Ids may follow the time."""
    table, _, log = rows
    groups = (codes for codes in _other_columns(table, roles) if codes.max() < len(table) / 2)
    columns = [log.rewards, *groups]
    if any(Sortedness().add(values).is_sorted() for values in columns):
        return True
    # In time's order, an action's weights average at most 1. Sorted by action or propensity, they do not.
    weights = 1 / log.propensities
    excess = cell_sums(log, periods, weights) - np.bincount(periods)[:, None]
    return bool((excess > 4 * np.sqrt(cell_sums(log, periods, weights * (weights - 1)) + 1)).any())


def _other_columns(table: Table, roles: Roles) -> Iterator[Ints]:
    """The codes of the columns that are no counters, and record no decision."""
    names = [name for name in table.columns if name not in (roles.time, *roles.feedback_columns)]
    return (table.distinct(name)[1] for name in names if not counters(table, [name]))

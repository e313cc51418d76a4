"""Cut a log whose propensities change with time into periods, and weigh them.

They change in a bandit's log, after a ramp-up, and where an action was added or withdrawn. The weights follow
from the times, the actions and the propensities alone. evaluation/adaptive.py makes the estimates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, rows_by_group, unique
from otree_cli.core.log import Log
from otree_cli.io.spelling import match_labels
from otree_cli.io.table import Table
from otree_cli.logs.changing_chances import (
    LEAST_ABSENCE,
    MISSED_TURNS,
    cell_sums,
    change_with,
    come_or_go,
    counters,
    follow_a_column,
    sorted_by_another,
)
from otree_cli.logs.feedback import Feedback
from otree_cli.logs.roles import Roles
from otree_cli.logs.structure import read_times

_MOST_PERIODS = 128
_PERIOD_ROWS = 40
POWER = 7 / 8
"""A row's weight is `chance ** POWER / propensity`. Hadad and others (2021) take 1/2, and least squares 1.

On simulated Thompson logs, 7/8 named a true winner nearly twice as often as 1/2 did. 1 named it no more
often, and its intervals covered less where the actions tie.
"""
_CONTEXTUAL = 1.2
"""An action's chance depends on the context if its propensities are this many times its shares."""
_WELL_TRIED = 5
"""The effective rows with which an action was well tried in a period."""
_CHANGE_Z = 3.5
"""The z-score at which an effect is taken to change with time."""
_LAST_ROWS = 20
"""An action's pace is taken from so many of its last rows."""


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

    def order_of(self, table: Table, first_row: int) -> Floats:
        if self.column:
            return read_times(table, self.column)
        return first_row + np.arange(len(table), dtype=np.float64)

    def for_actions(self, actions: Sequence[str]) -> "Periods":
        """With these actions' columns. One that a sample lacked is as rare as the rarest."""
        places = match_labels(actions, self.actions)
        damping = np.column_stack([self.damping, self.damping.min(axis=1)])[:, places]
        thin = np.pad(self.thin, ((0, 0), (0, 1)))[:, places]
        withdrawn = np.append(self.withdrawn, False)[places]
        return Periods(self.column, self.starts, actions, damping, thin, withdrawn)


def find_periods(rows: Feedback, roles: Roles, *, is_whole: bool) -> Periods | None:
    """The periods, or None where plain weights are the better ones.

    Unless the `rows` are the whole log with all its columns, their order does not stand for the time.
    """
    table, actions, log = rows
    vary = log.chances_vary
    if table.actions is not None or (not vary and roles.rule):
        return None
    for column, order in _orders(table, roles, by_row=is_whole and vary):
        has_absences = column is not None and come_or_go(log, order)
        if not (vary or has_absences):
            continue
        starts = _starts(order)
        periods = np.searchsorted(starts, order)
        changes = has_absences or change_with(log, periods, surely_time=bool(roles.time))
        if not changes or follow_a_column(rows, order, roles):
            continue
        if column is None and sorted_by_another(rows, periods, roles):
            continue
        variances, counts = _variances(log, periods)
        well_tried = (counts.sum(axis=1, keepdims=True) >= _WELL_TRIED * variances) & (counts >= _WELL_TRIED)
        compared = _compared(well_tried)
        if compared.any() and not _effects_change(log, periods, variances, compared):
            thin = ~well_tried & compared
            return Periods(column, starts, actions, variances**-POWER, thin, _withdrawn(log, order))
    return None


def _orders(table: Table, roles: Roles, *, by_row: bool) -> Iterator[tuple[str | None, Floats]]:
    """The log's time; or with none, what may stand for it."""
    free = (name for name in table.columns if name not in roles.feedback_columns)
    for name in [roles.time] if roles.time else counters(table, free):
        yield name, read_times(table, name)
    if by_row and not roles.time:
        yield None, np.arange(len(table), dtype=np.float64)


def _starts(order: Floats) -> Floats:
    """The values after which each later period starts. The first are short, as a bandit moves most then."""
    shares = (np.arange(1, _MOST_PERIODS) / _MOST_PERIODS) ** 2
    ends = unique(np.ceil(len(order) * shares / _PERIOD_ROWS).astype(np.intp)) * _PERIOD_ROWS
    ranked = np.sort(order)
    starts = unique(ranked[ends[ends <= len(order) - _PERIOD_ROWS] - 1])
    return np.asarray(starts[starts < ranked[-1]])


def _variances(log: Log[None], periods: Ints) -> tuple[Floats, Floats]:
    """Each action's mean of `1 / chance` over each period's rows, and its number of rows there.

    The rows that took the action estimate that mean, but miss the chances too small to have come up. The
    others bound it from below, since the action had at most `1 - propensity` there. Where its chance depends
    on the context, the estimate would damp just the periods in which a rare row came up, and is not used.
    """
    counts = cell_sums(log, periods)
    sizes = counts.sum(axis=1, keepdims=True)
    bounds = 1 / np.maximum(1 - log.propensities, 1e-6)
    for rows in rows_by_group(periods, 0):  # A few rows with a forced action do not spoil their period.
        bounds[rows] = np.minimum(bounds[rows], np.quantile(bounds[rows], 0.98, method="lower"))
    at_least = np.bincount(periods, bounds)[:, None] + cell_sums(log, periods, 1 / log.propensities - bounds)
    # An action's propensities exceed its share of the period's rows by as much as they vary by context.
    by_share = (counts * (counts - 1) / np.maximum(sizes - 1, 1)).sum(axis=0)
    is_contextual = np.bincount(log.actions, log.propensities, log.action_count) > _CONTEXTUAL * by_share + 1
    estimated = np.where(
        is_contextual | (counts == 0),
        sizes**2 / np.maximum(counts, 1),
        cell_sums(log, periods, log.propensities**-2.0),
    )
    return np.maximum(estimated, at_least) / sizes, counts


def _compared(well_tried: Bools) -> Bools:
    """The actions that were well tried beside another; or none, if some never met, even through others.

    One shared period is not enough, as a switch may fall within it, unless it is the first.
    """
    tried = np.flatnonzero(well_tried.any(axis=0))
    shared = well_tried[:, tried].astype(np.float32)
    shared[0] *= 2
    links = shared.T @ shared >= 2
    np.fill_diagonal(links, False)
    if not links.any():
        return np.zeros(well_tried.shape[1], bool)
    reached: Bools = np.arange(len(tried)) == links.sum(axis=1).argmax()
    while (wider := reached | links[reached].any(axis=0)).sum() > reached.sum():
        reached = wider
    compared = np.zeros(well_tried.shape[1], bool)
    compared[tried] = reached & reached[shared.sum(axis=0) >= 2].all()
    return compared


def _effects_change(log: Log[None], periods: Ints, variances: Floats, compared: Bools) -> bool:
    """Whether some effect clearly differs between the times that adaptive weights favour and the others.

    This is Hausman's test. Adaptive weights would then estimate something other than the average effect.
    """
    weights = cell_sums(log, periods, 1 / log.propensities)
    means = cell_sums(log, periods, log.rewards / log.propensities) / np.maximum(weights, 1e-300)
    sizes = np.bincount(periods)
    levels = np.bincount(periods, log.rewards) / sizes
    noise = np.bincount(periods, (log.rewards - levels[periods]) ** 2) / sizes
    noise = np.maximum(noise, noise.mean())
    usual, *others = sorted(
        np.flatnonzero(compared), key=lambda action: -np.count_nonzero(weights[:, action])
    )
    for other in others:
        both = weights[:, [usual, other]].all(axis=1)
        spread = variances[both, usual] + variances[both, other]
        adaptive = sizes[both] * spread**-POWER
        contrast = sizes[both] / sizes[both].sum() - adaptive / adaptive.sum()
        gap = contrast @ (means[both, other] - means[both, usual])
        if gap**2 > _CHANGE_Z**2 * (contrast**2 @ (noise[both] * spread / sizes[both])) + 1e-18:
            return True
    return False


def _withdrawn(log: Log[None], order: Floats) -> Bools:
    """The actions that stopped well before the log did."""
    later = len(order) - np.searchsorted(np.sort(order), order, "right")
    withdrawn = np.zeros(log.action_count, bool)
    for action, rows in enumerate(log.rows_by_action()):
        if len(last := np.sort(later[rows])[:_LAST_ROWS]) == _LAST_ROWS:
            gap = max((last[-1] - last[0]) / _LAST_ROWS, len(log) / len(rows))
            withdrawn[action] = last[0] > max(MISSED_TURNS * gap, LEAST_ABSENCE * len(log))
    return withdrawn

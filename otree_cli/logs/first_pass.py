"""What must be counted before a log is learned from, and the first pass that does so for a stream."""

from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import TEXT, Bools, Floats, unique
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.features.dates import as_seconds
from otree_cli.features.selection import LeftOut
from otree_cli.features.times import time_of, with_lasting_cycles
from otree_cli.io.table import Table, join_tables
from otree_cli.logs.columns import Columns, find_columns
from otree_cli.logs.counts import read_weights
from otree_cli.logs.eligibility import read_lists
from otree_cli.logs.feedback import Feedback, per_unit, read_feedback
from otree_cli.logs.outcomes import winsorizing_limits
from otree_cli.logs.outline import Outline
from otree_cli.logs.periods import Periods, find_periods
from otree_cli.logs.reading import with_propensities
from otree_cli.logs.roles import no_usable_rows
from otree_cli.logs.sampling import RowSample
from otree_cli.logs.schema import Frequencies
from otree_cli.logs.source import LogSource
from otree_cli.logs.structure import (
    read_times,
    unit_keys,
)

_LATE_ROWS = 2000
"""The kind of a column that the first rows lack or leave empty is inferred from this many later rows."""
_LEAST_REPEATS = 0.01
"""An id is the unit if this share of the rows repeat it."""


@dataclass(frozen=True)
class SchemaNeeds:
    """What the algorithm or the evaluation needs of a schema."""

    streaming: bool
    fixed_actions: bool = False
    """Whether all actions and the range of the rewards must be known before the first row is learned."""
    continued: bool = False
    """Whether the first of the source's policies goes on learning."""
    sampled: bool = False
    """Whether the stream's models learn from a sample of it, which a first pass leaves in the source."""


class LogCounts:
    """The frequencies of the actions and the range of the rewards, gathered in one pass."""

    def __init__(self, source: LogSource) -> None:
        self._source = source
        self.frequencies = Frequencies()
        self.lowest = np.inf
        self.highest = -np.inf
        self._rewards: list[Floats] = []
        self._weights: list[Floats] = []

    def add(self, chunk: Table, count_column: str | None = None, *, as_typed: bool = False) -> Feedback:
        """Count a chunk and return its usable rows. A rule's propensities are from the rows so far.

        With `as_typed`, they are the chunk's own rows, even under --per-unit.
        """
        roles = self._source.roles
        rows = read_feedback(chunk, roles, self._source.options.drop_invalid)
        table, names, log = rows if as_typed else per_unit(rows, roles)
        if len(table):
            lists = read_lists(table, roles.eligible, names)
            weights = read_weights(table, count_column) if count_column else self._source.weights(table)
            self.frequencies.add(names, log.actions, lists, weights)
            if roles.winsorize:
                self._rewards.append(log.rewards)
                self._weights.append(np.ones(len(log)) if weights is None else weights)
            check_limit(table.source, len(self.frequencies.actions), MAX_ACTIONS, "actions")
            self.lowest = min(self.lowest, float(log.rewards.min()))
            self.highest = max(self.highest, float(log.rewards.max()))
            log = with_propensities(log, names, lists, self._source, self.frequencies)
        return Feedback(table, names, log)

    def caps(self) -> tuple[float, float] | None:
        """The lowest and highest reward that --winsorize leaves."""
        roles = self._source.roles
        if not roles.winsorize or not self._rewards:
            return None
        weights = np.concatenate(self._weights)
        outcomes = roles.sign * np.concatenate(self._rewards)
        low, high = winsorizing_limits(outcomes, weights if np.ptp(weights) else None, roles.winsorize)
        return (-high, -low) if roles.is_cost else (low, high)


def scan_if_needed(
    source: LogSource, needs: SchemaNeeds, counts: LogCounts, columns: Columns, outline: Outline
) -> tuple[LogCounts, Columns]:
    """Make a first pass over a stream, if its first rows cannot show its actions, its unit or its columns."""
    first = source.first
    roles = source.roles
    options = source.options
    stated = options.actions is not None and options.reward_range is not None
    counting = (
        (needs.fixed_actions and not stated and not needs.continued)
        or (roles.rule == "uniform" and options.actions is None and first.actions is None)
        or roles.rule == "frequency"
        or roles.winsorize
    )
    blank = {n for n in first.columns if n in columns.features.columns and not _filled(first, n).any()}
    known = first.columns.keys() - blank
    takes_columns = not source.policy or (needs.continued and source.policy.encoder.takes_new_columns)
    growing = first.sparse is None and takes_columns and (first.facts.open_ended or bool(blank))
    if not (counting or outline.is_needed or growing or needs.sampled):
        return counts, columns

    counts = LogCounts(source)
    late = []
    rows = 0
    drawn = RowSample.of(source.rows, len(first.columns)) if needs.sampled else None
    for chunk in source.reader.scan(None if growing or drawn else outline.columns):
        table = counts.add(chunk).table
        outline.add(table)
        if drawn:
            drawn.add(table)
        rows += len(table)
        if growing and (new := [n for n in table.columns if n not in known and _filled(table, n).any()]):
            known.update(new)
            filling = [np.flatnonzero(_filled(table, name))[:_LATE_ROWS] for name in new]
            late.append(table.take(unique(np.concatenate(filling))))
    if drawn:
        if not rows:
            raise no_usable_rows(first.source)
        drawn.allow_for(len(counts.frequencies.actions) if roles.eligible else 0)
        source.sample = drawn
        sample, _, log = LogCounts(source).add(drawn.table)
        columns = find_columns(sample, log, source, whole=False, continued=False)
    elif late:
        sample, _, log = LogCounts(source).add(join_tables([first, *late]))
        columns = find_columns(sample, log, source, whole=False, continued=needs.continued)
    if columns.roles.unit is None and not outline.by_unit.is_empty:
        keys = unit_keys(outline.by_unit.table, str(outline.unit))
        if len(unique(keys)) < (1 - _LEAST_REPEATS) * len(keys):
            columns = replace(columns, roles=replace(columns.roles, unit=outline.unit))
    return counts, columns


def _filled(table: Table, name: str) -> Bools:
    cells = table.columns[name]
    return np.asarray(cells != "" if cells.dtype == TEXT else cells == cells)


def stream_periods(
    source: LogSource, needs: SchemaNeeds, columns: Columns, outline: Outline
) -> tuple[Periods | None, Columns]:
    """A stream's periods, and its columns less any that would stand in for those."""
    if outline.by_row.is_empty:
        return None, columns
    rows = LogCounts(source).add(outline.by_row.table)
    time = columns.roles.time
    periods = find_periods(rows, columns.roles, is_whole=source.reader.is_short and not source.totals)
    if periods is None or needs.sampled or not time or not time_of(columns.features.derived):
        return periods, columns
    # A streaming learner does not shrink what it learns of a starved action on one Monday.
    features = with_lasting_cycles(columns.features, float(np.ptp(as_seconds(read_times(rows.table, time)))))
    is_used = any(derived.is_time for derived in features.derived)
    left_out = columns.left_out if is_used else columns.left_out | {time: LeftOut.TIME}
    return periods, replace(columns, features=features, left_out=left_out)

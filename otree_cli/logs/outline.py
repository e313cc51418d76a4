"""What a first pass keeps of a stream: a few columns that show its units and its periods."""

from dataclasses import replace

import numpy as np

from otree_cli.io.table import Table
from otree_cli.logs.changing_chances import counters
from otree_cli.logs.crossing import telling_columns
from otree_cli.logs.roles import Roles
from otree_cli.logs.sampling import RowSample
from otree_cli.logs.source import LogSource
from otree_cli.logs.structure import unit_keys

_UNIT_ROWS = 1_000_000
_TIMELINE_ROWS = 300_000


class Outline:
    """Two samples: `by_unit` has all rows of some units, and `by_row` has rows from all times.

    A short log is kept with all its columns.
    """

    def __init__(self, source: LogSource, roles: Roles, unit: str | None) -> None:
        first = source.first
        self.unit = unit
        self._time = roles.time
        self._is_short = source.reader.is_short
        orders = [roles.time] if roles.time else counters(first, first.columns)
        may_change = first.actions is None and (roles.rule is None or roles.eligible is not None)
        self._has_timeline = may_change and (bool(orders) or self._is_short)
        self.columns = [*roles.feedback_columns, *orders]
        if unit:
            self.columns += [unit, *telling_columns(first.columns)]
        self.by_unit = RowSample(1.0 if self._is_short else min(1.0, _UNIT_ROWS / source.rows))
        self.by_row = RowSample(1.0 if self._is_short else min(1.0, _TIMELINE_ROWS / source.rows))
        self._rows = 0

    @property
    def is_needed(self) -> bool:
        return bool(self.unit) or self._has_timeline

    def add(self, table: Table) -> None:
        if not self.is_needed or not len(table):
            return
        if not self._is_short:
            kept = {name: cells for name, cells in table.columns.items() if name in self.columns}
            table = replace(table, columns=kept, sparse=None, actions=None, requests=None)
        numbers = self._rows + np.arange(len(table))
        self._rows += len(table)
        if self.unit in table.columns:
            self.by_unit.add(table, unit_keys(table, str(self.unit), numbers))
        if self._has_timeline:
            self.by_row.add(table, numbers)

"""When a table is too large to hold, and the sample of it that models then learn from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import Bools, Ints
from otree_cli.features.hashing import scramble
from otree_cli.io.memory import fits_in_memory
from otree_cli.io.table import Table, join_tables

_MOST_CELLS = 24_000_000
MOST_SCORES = 12_000_000
"""Rows times columns, and rows times actions, up to which a table is held whole: in about 1.5 GB."""
_MANY_ACTIONS = 32
_MANY_ACTIONS_SCORES = 5_000_000
"""With many actions, tables of scores take longer than a second pass does."""
_SAMPLE_CELLS = 34_000_000
_SAMPLE_ROWS = 3_000_000
_ALLOWED_CELLS = 2**27
"""Limits on the sample: its cells, its rows, and if rows list their actions, rows times actions."""


def is_large(rows: float, columns: int, actions: int) -> bool:
    most_scores = MOST_SCORES if actions <= _MANY_ACTIONS else _MANY_ACTIONS_SCORES
    return rows * columns > _MOST_CELLS or rows * actions > most_scores or not fits_in_memory(rows * columns)


@dataclass
class RowSample:
    """A random share of a table's rows, drawn by their line numbers as the chunks pass."""

    share: float
    _parts: list[Table] = field(default_factory=list)

    @classmethod
    def of(cls, rows: float, columns: int) -> "RowSample":
        kept = min(_SAMPLE_ROWS, _SAMPLE_CELLS / columns)
        while not fits_in_memory(kept * columns / 2) and kept > 10_000:
            kept /= 2
        return cls(min(1.0, kept / rows))

    def has(self, lines: Ints) -> Bools:
        return np.asarray(scramble(lines.astype(np.uint64) + np.uint64(1)) / 2.0**64 <= self.share)

    def add(self, table: Table, keys: Ints | None = None) -> None:
        """Rows with one of the `keys` are drawn together."""
        if (drawn := self.has(table.lines if keys is None else keys)).any():
            self._parts.append(table if drawn.all() else table.take(np.flatnonzero(drawn)))

    def allow_for(self, listed_actions: int) -> None:
        """Thin the sample, so that a table of which of these actions each row allows stays small."""
        parts = self._parts
        if (cells := listed_actions * sum(map(len, parts))) > _ALLOWED_CELLS:
            self.share *= _ALLOWED_CELLS / cells
            self._parts = []
            for part in parts:
                self.add(part)

    @property
    def is_empty(self) -> bool:
        return not self._parts and "table" not in vars(self)

    @cached_property
    def table(self) -> Table:
        """Ask only once all rows have passed."""
        parts = self._parts
        self._parts = []
        return join_tables(parts)

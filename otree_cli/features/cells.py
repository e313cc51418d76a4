"""Encode one mapping as an `Encoder` does a table's row, but where possible without making a table."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from otree_cli.core.arrays import TEXT, Array, SparseRows, as_rows
from otree_cli.core.limits import LARGEST_NUMBER
from otree_cli.features.binning import Cells
from otree_cli.features.column_encoding import TextColumn
from otree_cli.features.columns import read_categories
from otree_cli.features.encoding import Encoder
from otree_cli.features.hashing import hash_name
from otree_cli.io.lists import spell_cell
from otree_cli.io.nested import LISTS, Pairs, flatten, members_of
from otree_cli.io.source import in_dialect
from otree_cli.io.spelling import fold, fold_name, tidy
from otree_cli.io.table import IN_ROWS, Dialect, Table

_NUMBERS = (float, int, bool, np.float64, np.int64, np.int32)


class CellEncoder:
    def __init__(self, encoder: Encoder, dialect: Dialect) -> None:
        self._encoder = encoder
        self._dialect = dialect
        self._hashed = encoder.layout == "hashed"
        # Dates, words and a rule's codes are rare in a request handler, and take the general way.
        self._quick = not encoder.derived and encoder.layout != "codes"
        starts = itertools.accumulate(encoder.widths, initial=0)
        self._plan = [
            (column.name, column, start, hash_name(fold(column.name)), hash_name(f"{fold(column.name)}="))
            for column, start in zip(encoder.columns, starts, strict=False)
        ]
        self._indptr = np.array([0, len(encoder.columns)])
        self._width = encoder.width
        self._is_level = np.repeat([type(c) is TextColumn for c in encoder.columns], encoder.widths) > 0
        self._category = functools.lru_cache(2**14, typed=True)(self._find_category)

    def encode(self, context: Mapping[str, object]) -> Any:
        try:
            return self._quickly(context) if self._quick else self._by_table(context)
        except (KeyError, TypeError):  # A name in another case, or a cell that needs reading.
            return self._by_table(context)

    def _quickly(self, context: Mapping[str, Any]) -> Any:
        places = []
        values = []
        for number, (name, column, start, value_hash, gap_hash) in enumerate(self._plan):
            value = context[name]
            if type(value) is np.float32:
                value = float(str(value))  # As in a table.
            if type(column) is TextColumn:
                place, value = self._category(number, value)
            elif type(value) in _NUMBERS and -LARGEST_NUMBER <= value <= LARGEST_NUMBER:
                place = value_hash if self._hashed else start
                if column.is_code:  # type: ignore[union-attr]
                    place = column.hash_code(float(value))  # type: ignore[union-attr]
                    value = 1.0
            elif value is not None and value == value:
                raise TypeError
            elif self._hashed:
                place = gap_hash
                value = 1.0
            else:
                places.append(start + 1 if column.flagged else -1)  # type: ignore[union-attr]
                values.append(1.0)
                place = start
                value = column.median  # type: ignore[union-attr]
            places.append(place)
            values.append(value)
        if self._hashed:
            return SparseRows(self._indptr, np.array(places, np.uint32), np.array(values, np.float32))
        row = np.zeros(self._width + 1)  # What sets nothing goes to the spare place, -1.
        row[places] = values
        if (binning := self._encoder.binning) is not None:
            cells = row[: len(self._is_level), None]
            return binning.apply(
                Cells(1, cells[~self._is_level], list(cells[self._is_level].astype(np.int32)))
            )
        matrix = row[None, :-1].copy()
        return as_rows(matrix) if self._encoder.layout == "rows" else matrix

    def _find_category(self, number: int, value: object) -> tuple[int, float]:
        """The place that a category sets, and the value there."""
        name, column, start, *_ = self._plan[number]
        assert isinstance(column, TextColumn)
        cell = read_categories(one_row_table({name: value}, [name]), name, column.blanks)
        if self._hashed:
            return int(np.ravel(column.hashed(cell)[0])[0]), 1.0
        if self._encoder.binning is not None:
            return start, float(column.levels(cell)[0])
        position = int(column.positions(cell)[0])
        return start + position if position >= 0 else -1, 1.0

    def _by_table(self, context: Mapping[str, object]) -> Any:
        table = next(in_dialect([one_row_table(context, self._encoder.kinds)], self._dialect))
        return self._encoder.encode(self._encoder.read(table))


def one_row_table(context: Mapping[str, object], wanted: Iterable[str] = ()) -> Table:
    """A mapping as a table of one row, with its nested values flattened.

    A list that is itself a `wanted` column stays one cell. A wanted item that a list is too short for, as
    `vector.2` may be, is missing, as it is in a file whose other rows have longer lists.
    """
    sought = {fold_name(name): name for name in wanted}
    items: set[str] = set()

    def members(name: str, value: object) -> Pairs | None:
        if isinstance(value, LISTS) or value is None:
            whole = fold_name(name)
            parts = {item for item in sought if f"{item}.".startswith(f"{whole}.")}
            if parts <= {whole}:
                return None
            items.update(parts)
        return members_of(name, value)

    cells = {tidy(name): value for name, value in flatten(context.items(), members)}
    cells |= {sought[item]: None for item in items.difference(map(fold_name, cells))}
    columns = {name: _one_cell(value) for name, value in cells.items()}
    return Table("the context", columns, np.zeros(1, np.int64), IN_ROWS)


def _one_cell(value: object) -> Array:
    if isinstance(value, np.float32):
        return np.array([value])
    is_long = isinstance(value, Integral) and not -(2**63) <= int(value) < 2**63
    if isinstance(value, Real) and not isinstance(value, bool) and not is_long:
        return np.array([value], np.int64 if isinstance(value, Integral) else np.float64)
    return np.array(["" if value is None else str(spell_cell(value)).strip()], TEXT)

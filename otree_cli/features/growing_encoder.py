"""The encoder of a policy that started from nothing, which takes in columns as they come."""

import functools
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np

from otree_cli.core.arrays import SparseRows
from otree_cli.core.limits import MAX_OPEN_COLUMNS
from otree_cli.features.cells import one_row_table
from otree_cli.features.column_encoding import NumberColumn, TextColumn
from otree_cli.features.columns import Categories, cached_category_of, categories_of, cell_words, read_answers
from otree_cli.features.encoding import Encoder
from otree_cli.features.hashing import hash_name
from otree_cli.features.selection import Column, Features
from otree_cli.io.nested import Words, present_cells
from otree_cli.io.spelling import MISSING, fold_name, tidy

GAP_COLUMNS = 50
"""Only the first so many columns have a feature for a gap, since tags may make thousands."""
NUMBERS = (float, int, np.number, np.bool_, Decimal)


@dataclass(frozen=True)
class GrowingEncoder(Encoder):
    """A hashing encoder that gains columns as its policy learns. A column that rows lack is a gap.

    A column of categories may hold lists of words. Each word then counts as that category does alone.
    """

    takes_new_columns = True

    def going_on_with(self, features: Features) -> Encoder:
        plain = (name for name in features.columns if features.source_of(name) == name)
        kinds = [(name, not isinstance(features.columns[name], Categories)) for name in plain]
        kinds += [(derived.column, False) for derived in features.derived if derived.kind == "set"]
        return self.with_columns(kinds)

    def with_columns(self, kinds: Iterable[tuple[str, bool]]) -> Self:
        """Add the new ones among these names, each given with whether it holds numbers."""
        columns = {fold_name(column.name): column for column in self.columns}
        for name, is_number in kinds:
            # Read as answers are, a word among numbers is a gap and no error.
            column = NumberColumn(name, 0.0, False, True, 1.0) if is_number else TextColumn(name, (), 1.0)
            columns.setdefault(fold_name(name), column)
        return replace(self, columns=tuple(columns.values())[:MAX_OPEN_COLUMNS])

    def column_rows(self, column: NumberColumn | TextColumn, features: Features) -> SparseRows:
        """One column's hashed entries for each row: one for each value or word, and none for a gap."""
        cells = features.columns[column.name]
        name = fold_name(column.name)
        if isinstance(column, TextColumn) and isinstance(cells, Categories) and _may_have_lists(cells):
            typed = {category: cell for cell, category in cells.spellings.items()}
            used, codes = np.unique(cells.codes, return_inverse=True)
            texts = ("" if code < 0 else cells.names[code] for code in used.tolist())
            lists = [_hashes(name, typed.get(text, text), column.blanks) for text in texts]
            return SparseRows.of_lists(lists)[codes]
        hashes, values = (np.broadcast_to(part, len(features)) for part in column.hashed(cells))
        present = hashes != hash_name(f"{name}=")
        indptr = np.append(0, present.cumsum())
        return SparseRows(indptr, hashes[present].astype(np.uint32), values[present].astype(np.float32))

    def _hashed(self, features: Features) -> SparseRows:
        first = self.columns[:GAP_COLUMNS]
        if any(_may_have_lists(features.columns[column.name]) for column in first):
            parts = [_with_gaps(self.column_rows(column, features), column.name) for column in first]
        else:
            parts = [Encoder(first)._hashed(features)]
        later = (self.column_rows(column, features) for column in self.columns[GAP_COLUMNS:])
        parts += [rows for rows in later if len(rows.indices)]
        return SparseRows.side_by_side(parts, len(features)) if parts[1:] else parts[0]


def _may_have_lists(cells: Column) -> bool:
    return isinstance(cells, Categories) and any(name.startswith("[") for name in cells.names)


def _with_gaps(rows: SparseRows, name: str) -> SparseRows:
    """Give each row that has no entry the one for a gap in this column."""
    is_gap = np.diff(rows.indptr) == 0
    hashes = np.full(is_gap.sum(), hash_name(f"{fold_name(name)}="), np.uint32)
    gaps = SparseRows(np.append(0, is_gap.cumsum()), hashes, np.ones(len(hashes), np.float32))
    return SparseRows.side_by_side([rows, gaps], len(rows))


def _hashes(name: str, value: str | Words, blanks: tuple[str, ...]) -> tuple[int, ...]:
    """The hash of a category, or of each word of a list, in the column with this folded name."""
    words = value if isinstance(value, Words) else cell_words(value.strip())
    return tuple(hash_name(f"{name}={word}") for word in sorted(categories_of(words).difference(blanks)))


_cached_hashes = functools.lru_cache(2**14)(_hashes)


class GrowingCellEncoder:
    """Encodes one mapping as a `GrowingEncoder` does a table's row."""

    def __init__(self, encoder: GrowingEncoder) -> None:
        self._encoder = encoder
        self._places = {fold_name(column.name): place for place, column in enumerate(encoder.columns)}
        self._is_text = [type(column) is TextColumn for column in encoder.columns]
        self._blanks = [column.blanks if type(column) is TextColumn else () for column in encoder.columns]
        self._gaps = [hash_name(f"{name}=") for name in list(self._places)[:GAP_COLUMNS]]

    def encode(self, context: Mapping[str, object]) -> SparseRows:
        indices = self._gaps.copy()
        values = [1.0] * len(indices)
        for name, value in self._encoder.list_items.add_to_cells(present_cells([context])).items():
            name = fold_name(name)
            place = self._places.get(name)
            if place is None:
                continue
            if self._is_text[place]:
                if type(value) is Words:
                    hashes = _hashes(name, value, self._blanks[place])
                else:
                    hashes = _cached_hashes(name, str(value), self._blanks[place])
                if not hashes:
                    continue
                index = hashes[0]
                value = 1.0
                for other in hashes[1:]:
                    indices.append(other)
                    values.append(1.0)
            else:
                index = hash_name(name)
                value = value if isinstance(value, NUMBERS) else number_in(str(value))
                if value != value:
                    continue
            if place < GAP_COLUMNS:
                indices[place] = index
                values[place] = value
            else:
                indices.append(index)
                values.append(value)
        indptr = np.array([0, len(indices)])
        return SparseRows(indptr, np.array(indices, np.uint32), np.array(values, np.float32))

    def grown(self, context: Mapping[str, object]) -> Encoder | None:
        """The encoder extended by the context's new features, or None. A first value sets a column's kind."""
        new = []
        for name, value in present_cells([context]).items():
            place = self._places.get(fold_name(name))
            if place is None:
                if (
                    cached_category_of(str(value)) not in MISSING
                ):  # `NA` may yet turn out to be among numbers.
                    new.append((tidy(name), isinstance(value, NUMBERS)))
            elif type(value) is not bool and isinstance(value, NUMBERS) and self._is_text[place]:
                message = f"{name!r} was first a word, so each of its numbers is a category too."
                warnings.warn(message, stacklevel=5)
        if new and len(self._places) == MAX_OPEN_COLUMNS:
            message = f"The policy has {MAX_OPEN_COLUMNS:,} features, and ignores more."
            warnings.warn(f"{message} thompson has no limit.", stacklevel=5)
            return None
        return self._encoder.with_columns(new) if new else None


@functools.lru_cache(2**10)
def number_in(text: str) -> float:
    """The number or the answer that a word among numbers stands for, or NaN."""
    return float(read_answers(one_row_table({"value": text}), "value")[0])

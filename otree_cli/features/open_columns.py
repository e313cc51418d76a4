"""The encoder of a policy that started from nothing, which takes in columns as they come."""

import functools
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal

import numpy as np

from otree_cli.core.arrays import SparseRows
from otree_cli.core.limits import MAX_OPEN_COLUMNS
from otree_cli.features.cells import one_row_table
from otree_cli.features.columns import category_of, read_answers
from otree_cli.features.encoding import GAP_COLUMNS, Encoder, NumberColumn, TextColumn
from otree_cli.features.hashing import hash_name
from otree_cli.io.nested import present_cells
from otree_cli.io.spelling import MISSING, fold_name, tidy

_NUMBERS = (float, int, np.number, np.bool_, Decimal)


def with_columns(encoder: Encoder, kinds: Iterable[tuple[str, bool]]) -> Encoder:
    """Given names, each with whether it holds numbers. Those that it has stay as they are."""
    columns = {fold_name(column.name): column for column in encoder.columns}
    for name, is_number in kinds:
        # Read as answers are, a word among numbers is a gap and no error.
        column = NumberColumn(name, 0.0, False, True, 1.0) if is_number else TextColumn(name, (), 1.0)
        columns.setdefault(fold_name(name), column)
    return replace(encoder, columns=tuple(columns.values())[:MAX_OPEN_COLUMNS])


class OpenCellEncoder:
    """Encodes one mapping as an open encoder does a table's row."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._places = {fold_name(column.name): place for place, column in enumerate(encoder.columns)}
        self._gaps = [hash_name(f"{name}=") for name in list(self._places)[:GAP_COLUMNS]]

    def encode(self, context: Mapping[str, object]) -> SparseRows:
        indices = self._gaps.copy()
        values = [1.0] * len(indices)
        for name, value in present_cells([context]).items():
            name = fold_name(name)
            place = self._places.get(name)
            if place is None:
                continue
            if type(self._encoder.columns[place]) is TextColumn:
                category = _category(value)
                if category in MISSING:
                    continue
                index = hash_name(f"{name}={category}")
                value = 1.0
            else:
                index = hash_name(name)
                value = value if isinstance(value, _NUMBERS) else _number(str(value))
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
        """With the context's new features, if it has any. A feature's first value settles its kind."""
        new = []
        for name, value in present_cells([context]).items():
            place = self._places.get(fold_name(name))
            if place is None:
                if _category(value) not in MISSING:
                    new.append((tidy(name), isinstance(value, _NUMBERS)))
            elif (
                type(value) is not bool
                and isinstance(value, _NUMBERS)
                and type(self._encoder.columns[place]) is TextColumn
            ):
                warnings.warn(
                    f"{name!r} was first a word, so each of its numbers is a category too.", stacklevel=5
                )
        if new and len(self._places) == MAX_OPEN_COLUMNS:
            message = (
                f"The policy has {MAX_OPEN_COLUMNS:,} features, and ignores more. bilinear has no limit."
            )
            warnings.warn(message, stacklevel=5)
            return None
        return with_columns(self._encoder, new) if new else None


_category_of = functools.lru_cache(2**14)(category_of)


def _category(value: object) -> str:
    return _category_of(str(value))


@functools.lru_cache(2**10)
def _number(text: str) -> float:
    return float(read_answers(one_row_table({"value": text}), "value")[0])

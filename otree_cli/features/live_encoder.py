"""The encoder of the live learner: hashed features whose low bits say which column they came from.

A feature counts from its first row on, since its index follows from its name alone. The list of columns only
says how to read a table, and whether a column holds numbers.
"""

import contextlib
import warnings
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import Floats, Ints, SparseRows
from otree_cli.core.limits import LARGEST_NUMBER, MAX_OPEN_COLUMNS
from otree_cli.features.column_encoding import TextColumn, names_a_code
from otree_cli.features.columns import category_of, cell_words
from otree_cli.features.growing_encoder import NUMBERS, GrowingEncoder, number_in
from otree_cli.features.hashing import hash_name
from otree_cli.features.selection import Features
from otree_cli.io.formats.vw_parser import ID_SPACE, SPACE_BITS
from otree_cli.io.nested import LISTS, Pairs, Words, flatten, members_of, too_large, without_position
from otree_cli.io.spelling import MISSING, MISSING_TEXT, fold_name, label_key, tidy

_SHORTEST_VECTOR = 8
"""A list of fewer numbers is read sooner one by one."""
_MOST_CACHED = 2**14
_MOST_VECTORS = 64
_PASSING_COLUMNS = 2000
"""A column leaves the list if it is not read while so many others join it."""
_LONGEST_CACHED = 200
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.int64})


@dataclass(frozen=True)
class LiveEncoder(GrowingEncoder):
    def name_hashes(self, names: Sequence[str]) -> list[int]:
        return list(map(id_index, names))

    def _hashed(self, features: Features) -> SparseRows:
        parts = []
        for column in self.columns:
            rows = self.column_rows(column, features)
            parts.append(replace(rows, indices=rows.indices & ~np.uint32(SPACE_BITS) | _group(column.name)))
        return SparseRows.side_by_side(parts, len(features))


@lru_cache(_MOST_CACHED)
def id_index(name: str) -> int:
    """The feature that is an action's id. Names that differ only in spelling have the same."""
    return hash_name(f"={label_key(name)}") & ~SPACE_BITS | ID_SPACE


@lru_cache(_MOST_CACHED)
def _group(name: str) -> int:
    """A column's low bits, which are never those of an id. All items of a vector have the same."""
    group = hash_name(without_position(fold_name(name))) % SPACE_BITS
    return group + (group >= ID_SPACE)


class Row(NamedTuple):
    """One mapping's features, and its columns that the encoder lacks, each with whether it holds numbers."""

    indices: list[int]
    values: list[float]
    vectors: list[tuple[Ints, Floats]]
    new: list[tuple[str, bool]]


def stacked(rows: Sequence[Row]) -> SparseRows:
    indptr = [0]
    indices: list[int] = []
    values: list[float] = []
    for row in rows:
        if row.vectors:
            return _stacked_with_vectors(rows)
        indices += row.indices
        values += row.values
        indptr.append(len(indices))
    return SparseRows(np.array(indptr), np.array(indices, np.uint32), np.array(values, np.float32))


def _stacked_with_vectors(rows: Sequence[Row]) -> SparseRows:
    indptr = [0]
    parts: list[tuple[Any, Any]] = []
    for row in rows:
        parts += [*row.vectors, (np.array(row.indices, np.uint32), row.values)]
        indptr.append(indptr[-1] + len(row.indices) + sum([len(indices) for indices, _ in row.vectors]))
    indices, values = zip(*parts, strict=True)
    return SparseRows(np.array(indptr), np.concatenate(indices), np.concatenate(values, dtype=np.float32))


class LiveCells:
    """Encodes one mapping as a `LiveEncoder` does a table's row."""

    def __init__(self, encoder: LiveEncoder) -> None:
        self._encoder = encoder
        self._is_number = {
            fold_name(column.name): type(column) is not TextColumn for column in encoder.columns
        }
        self._names = {fold_name(column.name): column.name for column in encoder.columns}
        self._is_stale = False
        self._used = set(self._names)
        self._added = 0
        """The columns that were read, and the number that were added, since idle ones were last dropped."""
        self._numbers: dict[str, int] = {}
        self._words: dict[tuple[str, str], int] = {}
        self._vectors: dict[tuple[str, int], Ints] = {}
        """These three are caches, for columns whose kind is settled."""

    @property
    def encoder(self) -> LiveEncoder:
        if self._is_stale:
            kinds = zip(self._names.values(), self._is_number.values(), strict=True)
            self._encoder = replace(self._encoder, columns=()).with_columns(kinds)
            self._is_stale = False
        return self._encoder

    def add_columns(self, new: list[tuple[str, bool]]) -> None:
        for name, is_number in new:
            folded = fold_name(name)
            if folded not in self._is_number and not self._is_full:
                self._is_number[folded] = is_number
                self._names[folded] = tidy(name)
                self._used.add(folded)
                self._added += 1
                self._is_stale = True
        if self._added >= _PASSING_COLUMNS:
            self._drop_idle_columns()

    def _drop_idle_columns(self) -> None:
        for folded in self._is_number.keys() - self._used:
            del self._is_number[folded], self._names[folded]
        self._added = 0
        for cache in (self._used, self._numbers, self._words, self._vectors):
            cache.clear()

    def encode(self, cells: Mapping[str, Any]) -> Row:
        """What is in the caches is added at once. All else goes the general way."""
        indices: list[int] = []
        values: list[float] = []
        row = Row(indices, values, [], [])
        for name, value in cells.items():
            kind = type(value)
            if kind is str:
                if index := self._words.get((name, value)):
                    indices.append(index)
                    values.append(1.0)
                    continue
            elif kind in _PLAIN_NUMBERS:
                if (index := self._numbers.get(name)) and abs(value) <= LARGEST_NUMBER:
                    indices.append(index)
                    values.append(value)
                    continue
            elif kind is list and value and type(value[0]) is str:
                words = {self._words.get((name, word), 0) if type(word) is str else 0 for word in value}
                if 0 not in words:
                    indices += sorted(words)
                    values += [1.0] * len(words)
                    continue
            self._add_nested(row, name, value)
        return row

    def _add_nested(self, row: Row, key: object, content: object) -> None:
        for name, value in flatten([(key, content)], _members):
            if type(value) is not Words and _is_vector(value):
                self._add_vector(row, name, value)
            elif type(value) is str and (index := self._words.get((name, value))):
                row.indices.append(index)
                row.values.append(1.0)
            else:
                self._add(row, name, value)

    def encode_action(self, name: str | None, cells: Mapping[str, object]) -> Row:
        """An action's features, and last its id, if it has a name."""
        row = self.encode(cells)
        if name is not None:
            row.indices.append(id_index(name))
            row.values.append(1.0)
        return row

    def _add_vector(self, row: Row, name: str, items: Any) -> None:
        """A vector that is all plain numbers is read at once."""
        indices = self._vectors.get((name, len(items)))
        if indices is None:
            names = [f"{name}.{position}" for position in range(len(items))]
            if all(self._is_number.get(fold_name(item), self._is_full) for item in names):
                self._used.update(self._is_number.keys() & map(fold_name, names))
                indices = np.array(list(map(_number_index, names)), np.uint32)
                _remember(self._vectors, (name, len(items)), indices, _MOST_VECTORS)
        if indices is not None:
            with contextlib.suppress(TypeError, OverflowError):
                values = np.frombuffer(array("d", items.tolist() if type(items) is np.ndarray else items))
                if abs(values).max() <= LARGEST_NUMBER:
                    row.vectors.append((indices, values))
                    return
        for item, value in flatten(enumerate(items), prefix=f"{name}."):
            self._add(row, item, value)

    def _add(self, row: Row, name: str, value: Any) -> None:
        is_number = isinstance(value, NUMBERS)
        if value is None or (is_number and value != value) or (type(value) is Words and not value):
            return
        if is_number and not -LARGEST_NUMBER <= value <= LARGEST_NUMBER:
            raise too_large(name)
        if hasattr(value, "tolist") and not isinstance(value, np.generic):  # Such as a Series or a tensor.
            self._add_nested(row, name, value.tolist())
            return
        folded = fold_name(name)
        is_amount = is_number and not (names_a_code(name) and value % 1 == 0)
        is_settled = folded in self._is_number or self._is_full
        if folded in self._is_number:
            self._used.add(folded)
        elif not is_settled:
            if not is_number and fold_name(str(value)) in MISSING:  # `NA` may be among numbers.
                return
            row.new.append((name, is_amount))
        if self._is_number.get(folded, is_amount):
            self._add_number(row, name, value)
            return
        if is_amount and not isinstance(value, bool | np.bool_):
            warnings.warn(
                f"{name!r} was first a word, so each of its numbers is a category too.", stacklevel=7
            )
        indices = set()
        for word in value if type(value) is Words else cell_words(str(value).strip()):
            if index := self._words.get((name, word)):
                indices.add(index)
            elif (category := category_of(word)) not in MISSING_TEXT:
                indices.add(index := hash_name(f"{folded}={category}") & ~SPACE_BITS | _group(name))
                if is_settled and len(word) < _LONGEST_CACHED and not word.startswith("["):
                    _remember(self._words, (name, word), index, _MOST_CACHED)
        row.indices.extend(sorted(indices))
        row.values.extend([1.0] * len(indices))

    def _add_number(self, row: Row, name: str, value: Any) -> None:
        number = float(value) if isinstance(value, NUMBERS) else number_in(str(value))
        if number == number:
            row.indices.append(_number_index(name))
            row.values.append(number)
        elif fold_name(str(value)) not in MISSING:
            warnings.warn(
                f"{name!r} was first a number, so each of its words is a missing value.", stacklevel=8
            )
        if fold_name(name) in self._is_number:
            _remember(self._numbers, name, _number_index(name), _MOST_CACHED)

    @property
    def _is_full(self) -> bool:
        return len(self._is_number) >= MAX_OPEN_COLUMNS


def _is_vector(value: Any) -> bool:
    """Whether a value is a long list that starts with a number."""
    if not isinstance(value, LISTS) or (isinstance(value, np.ndarray) and value.ndim != 1):
        return False
    return len(value) >= _SHORTEST_VECTOR and isinstance(value[0], NUMBERS) and value[0] == value[0]


def _members(name: str, value: Any) -> Pairs | None:
    """`members_of`, but a vector stays whole, and so does an array that is one number."""
    return None if _is_vector(value) or getattr(value, "ndim", None) == 0 else members_of(name, value)


@lru_cache(_MOST_CACHED)
def _number_index(name: str) -> int:
    return hash_name(fold_name(name)) & ~SPACE_BITS | _group(name)


def _remember(cache: dict[Any, Any], key: object, value: object, most: int) -> None:
    if len(cache) >= most:
        cache.clear()
    cache[key] = value

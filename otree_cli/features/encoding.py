"""Turn features into numbers, in a way learned from training rows alone."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, SparseRows, as_rows, is_dense
from otree_cli.core.errors import InputError, listing
from otree_cli.core.log import Log
from otree_cli.features.columns import Categories, read_answers, read_categories, read_numbers
from otree_cli.features.hashing import hash_categories, hash_name
from otree_cli.features.selection import Column, Derived, Features
from otree_cli.features.times import row_times, time_of
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table

EncodingLayout = Literal["matrix", "rows", "hashed", "codes"]
"""`matrix` is one-hot, `rows` the same as `SparseRows`, and `codes` one column a feature, NaN for gaps."""
MOST_CATEGORIES = 100
MOST_SET_VALUES = 30
"""A rule splits whole numbers from 0 to below this as sets, and so categories too."""
Hashed = tuple[Ints | int, Floats | float]
"""A column's index and value in each row, or in all rows."""
_Reader = Callable[[Table, str], Column]
_READERS: dict[str, _Reader] = {"text": read_categories, "number": read_numbers, "answer": read_answers}


@dataclass(frozen=True)
class NumberColumn:
    """Missing numbers become the median, and are `flagged` beside it if training rows had any."""

    name: str
    median: float
    flagged: bool
    yes_or_no: bool
    gaps: float = 0.0
    """The share of training rows in which the number was missing."""

    @property
    def kind(self) -> str:
        return "answer" if self.yes_or_no else "number"

    @property
    def width(self) -> int:
        return 1 + self.flagged

    def describe(self, hashed: bool) -> str:
        flagged = self.flagged and not hashed
        return "numbers; missing ones become the median, with a flag" if flagged else "numbers"

    def count_gaps(self, column: Column) -> int:
        assert not isinstance(column, Categories)
        return int(np.isnan(column).sum())

    def codes(self, column: Column) -> Floats:
        """The numbers, with NaN for gaps. In a `yes_or_no` column, any but 0 and 1 is a gap."""
        cells = np.asarray(column, np.float64)
        return np.where((cells == 0) | (cells == 1), cells, np.nan) if self.yes_or_no else cells

    def write(self, column: Column, out: Floats) -> None:
        assert not isinstance(column, Categories)
        missing = np.isnan(column)
        if math.isnan(self.median) and missing.any():
            raise InputError(f"{self.name!r} has gaps, and this policy was trained on an array with none.")
        out[:, 0] = np.where(missing, self.median, column)
        if self.flagged:
            out[:, 1] = missing

    def hashed(self, column: Column) -> Hashed:
        """Each row's hash and value. A gap is a feature of its own."""
        assert not isinstance(column, Categories)
        missing = np.isnan(column)
        name = fold(self.name)
        if not missing.any():
            return hash_name(name), column
        return np.where(missing, hash_name(f"{name}="), hash_name(name)), np.where(missing, 1, column)


@dataclass(frozen=True)
class TextColumn:
    """One indicator for each common category. Missing, rare and unseen ones set none."""

    name: str
    categories: tuple[str, ...]
    gaps: float = 0.0
    spellings: tuple[tuple[str, ...], ...] = ()
    """How the log typed each category."""
    ranks: tuple[int, ...] = ()
    """Each category's place when the commonest comes first."""
    blanks: tuple[str, ...] = ()
    """Values that a hashed row has as missing, although they are categories."""
    kind = "text"

    @property
    def width(self) -> int:
        return len(self.categories)

    def describe(self, hashed: bool) -> str:
        cut = f" for the {MOST_CATEGORIES} commonest values" if self.width == MOST_CATEGORIES else ""
        return "text, hashed" if hashed else f"text, one-hot{cut}"

    def positions(self, column: Column) -> Ints:
        """Each row's place in `categories`, or -1."""
        assert isinstance(column, Categories)
        known = {name: position for position, name in enumerate(self.categories)}
        return np.array([*(known.get(name, -1) for name in column.names), -1])[column.codes]

    def spelling(self, position: int) -> str:
        return next(iter(self.spellings[position]), self.categories[position])

    def codes(self, column: Column) -> Floats:
        """Each row's category as its rank by frequency, or NaN if it is not among the commonest."""
        codes = np.array([*self.ranks, np.nan])[self.positions(column)]
        return np.where(codes < MOST_SET_VALUES, codes, np.nan)

    def count_gaps(self, column: Column) -> int:
        return int((self.positions(column) < 0).sum()) if self.categories else 0

    def write(self, column: Column, out: Floats) -> None:
        positions = self.positions(column)
        out[positions >= 0, positions[positions >= 0]] = 1

    def hashed(self, column: Column) -> Hashed:
        assert isinstance(column, Categories)
        if self.blanks:
            column = replace(column, names=["" if name in self.blanks else name for name in column.names])
        return hash_categories(f"{fold(self.name)}=", column), 1.0


@dataclass(frozen=True)
class Encoder:
    """Turns features into a matrix or, for a streaming learner, into hashed rows."""

    columns: tuple[NumberColumn | TextColumn, ...] = ()
    indices: Ints | None = None
    """For sparse input, the features that training rows have. In a matrix, others are ignored."""
    layout: EncodingLayout = "matrix"
    derived: tuple[Derived, ...] = ()
    old_hashes: int = 0
    """How sparse features are hashed. Weights are stored by hash, so this cannot be migrated.

    0 is the current way. With 1, dsjson's names and values with no name have other hashes. With 2, a
    namespace's scale also applies to its categories. docs/policy-files.md gives the details.
    """
    takes_new_columns: ClassVar[bool] = False

    @property
    def width(self) -> int:
        """The number of encoded columns. With no features there is one, of zeros, to spare a special case."""
        widths = (1 if self.layout == "codes" else column.width for column in self.columns)
        return max(1, sum(widths) if self.indices is None else len(self.indices))

    @property
    def kinds(self) -> dict[str, str]:
        """Each column that gives features, and how to read it. Rows need all but the `time`."""
        derived_names = {name for derived in self.derived for name in derived.names}
        plain = {column.name: column.kind for column in self.columns if column.name not in derived_names}
        return plain | {derived.column: "time" if derived.is_time else "derived" for derived in self.derived}

    def describe(self) -> dict[str, str]:
        hashed = self.layout == "hashed"
        if self.indices is not None:
            return {"all": "sparse, hashed"} if hashed else {f"{len(self.indices):,} distinct": "sparse"}
        kinds = self.kinds
        phrases = {column.name: column.describe(hashed) for column in self.columns if column.name in kinds}
        for derived in self.derived:
            by_date = f"{'the time' if derived.is_time else 'dates'}, by {listing(derived.parts)}"
            phrases[derived.column] = by_date if derived.kind == "date" else "text, by its commonest words"
        return phrases

    def read(self, table: Table) -> Features:
        """The columns that a policy was trained on, as the kinds that they were then."""
        if self.indices is not None and table.sparse is None:
            raise InputError(
                f"{table.source} is a table, but the policy was trained on sparse features. "
                "Give Vowpal Wabbit or svmlight text."
            )
        headers = {fold(name): name for name in table.columns} | {name: name for name in table.columns}
        optional = table.facts.features_are_optional
        readers = _READERS | {"number": read_answers} if optional else _READERS  # A word is then a gap.
        blanks = {column.name: column.blanks for column in self.columns if isinstance(column, TextColumn)}
        columns: dict[str, Column] = {}
        times = None
        if time := time_of(self.derived):
            times = row_times(table, time)
            columns |= next((one.of_seconds(times) for one in self.derived if one.is_time), {})
        for name, kind in self.kinds.items():
            if kind == "time":
                continue
            sought = table.facts.column_for(name)
            header = headers.get(sought) or headers.get(fold(sought))
            holder = table
            if not header and (self.takes_new_columns or optional):
                holder = replace(table, columns={name: np.broadcast_to(np.nan, len(table))})
            header = header or holder.require(name, ", a feature of the policy")
            parts = [one.read(holder, header, times) for one in self.derived if one.column == name]
            if parts:
                columns |= parts[0]
            elif blanks.get(name):
                columns[name] = read_categories(holder, header, blanks[name])
            else:
                columns[name] = readers[kind](holder, header)
        columns = {column.name: columns[column.name] for column in self.columns}
        return Features(len(table), columns, None if self.indices is None else table.sparse, self.derived)

    def encode(self, features: Features) -> Any:
        """The features as numbers, in the encoder's `layout`."""
        if self.layout == "hashed":
            return as_rows(features.sparse or self._hashed(features))
        if self.layout == "codes":
            codes = [column.codes(features.columns[column.name]) for column in self.columns]
            return np.column_stack(codes) if codes else np.zeros((len(features), 1))
        return as_rows(self._matrix(features)) if self.layout == "rows" else self._matrix(features)

    def going_on_with(self, features: Features) -> "Encoder":
        """The encoder with which a policy goes on learning from a later log that has these features."""
        return self

    def _hashed(self, features: Features) -> SparseRows:
        """Rows with one hashed entry for each column, a gap included."""
        count = len(features)
        indices = np.empty((len(self.columns), count), np.uint32)
        values = np.empty((len(self.columns), count), np.float32)
        for place, column in enumerate(self.columns):
            indices[place], values[place] = column.hashed(features.columns[column.name])
        return SparseRows(np.arange(count + 1) * len(self.columns), indices.T.ravel(), values.T.ravel())

    def _matrix(self, features: Features) -> Matrix:
        if features.sparse is not None and self.indices is not None:
            return _sparse_matrix(features.sparse, self.indices)
        matrix = np.zeros((len(features), self.width))
        start = 0
        for column in self.columns:
            column.write(features.columns[column.name], matrix[:, start : start + column.width])
            start += column.width
        return matrix


def fit_encoder(features: Features, layout: EncodingLayout = "matrix") -> Encoder:
    if features.sparse is not None:
        layout = "matrix" if layout == "codes" else layout
        indices = features.sparse.indices[: 0 if layout == "hashed" else None]
        return Encoder((), np.unique(indices).astype(np.int64), layout)
    columns = tuple(_fit_column(name, column) for name, column in features.columns.items())
    return Encoder(columns, None, layout, features.derived)


def covariates(log: Log[Features]) -> Matrix:
    """What a model of rewards or propensities may use: the features, the time, and what is allowed."""
    matrix = fit_encoder(log.features).encode(log.features)
    times = None if log.times is None else log.times - log.times.min()
    more = [part for part in (times, log.allowed) if part is not None]
    return np.column_stack([matrix, *more]) if more and is_dense(matrix) else matrix


def _sparse_matrix(rows: SparseRows, indices: Ints) -> Matrix:
    from scipy.sparse import csr_matrix

    columns = np.searchsorted(indices, rows.indices)
    known = np.append(indices, -1)[columns] == rows.indices
    indptr = np.concatenate(([0], np.cumsum(known)))[rows.indptr]
    values = rows.values[known].astype(np.float64)
    matrix = csr_matrix((values, columns[known], indptr), shape=(len(rows), max(1, len(indices))))
    matrix.sum_duplicates()
    return matrix


def _fit_column(name: str, column: Column) -> NumberColumn | TextColumn:
    if isinstance(column, Categories):
        counts = column.counts()
        common = np.sort(np.argsort(-counts, kind="stable")[:MOST_CATEGORIES])
        known = tuple(column.names[code] for code in common if counts[code])
        typed = defaultdict(list)
        for spelling, category in sorted(column.spellings.items()):
            typed[category].append(spelling)
        ranks = np.argsort(np.argsort(-counts[common][counts[common] > 0], kind="stable")).tolist()
        gaps = 1 - float(counts[common].sum()) / max(1, len(column))
        spellings = tuple(tuple(typed[category][:20]) for category in known)
        return TextColumn(name, known, gaps, spellings, tuple(ranks))
    present = column[~np.isnan(column)]
    median = float(np.median(present)) if len(present) else 0.0
    gaps = 1 - len(present) / max(1, len(column))
    return NumberColumn(name, median, len(present) < len(column), is_yes_or_no(column), gaps)


def is_yes_or_no(column: Column) -> bool:
    return isinstance(column, np.ndarray) and bool(np.all((column == 0) | (column == 1) | np.isnan(column)))

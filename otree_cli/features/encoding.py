"""Turn features into a matrix of numbers, in a way learned from training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix
from otree_cli.core.errors import InputError
from otree_cli.core.rows import SparseRows
from otree_cli.features.columns import Categories, read_answers, read_categories, read_numbers
from otree_cli.features.selection import Column, Features
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table

MOST_CATEGORIES = 100
_READERS: dict[str, Callable[[Table, str], Column]] = {
    "text": read_categories,
    "number": read_numbers,
    "answer": read_answers,
}


@dataclass(frozen=True)
class NumberColumn:
    """Missing numbers become the median, with a flag beside them if training rows had any."""

    name: str
    median: float
    flagged: bool
    yes_or_no: bool

    @property
    def kind(self) -> str:
        return "answer" if self.yes_or_no else "number"

    @property
    def width(self) -> int:
        return 1 + self.flagged

    @property
    def description(self) -> str:
        return "numbers; missing ones become the median, with a flag" if self.flagged else "numbers"

    def write(self, column: Column, out: Floats) -> None:
        assert not isinstance(column, Categories)
        missing = np.isnan(column)
        out[:, 0] = np.where(missing, self.median, column)
        if self.flagged:
            out[:, 1] = missing


@dataclass(frozen=True)
class TextColumn:
    """One indicator for each common category. Missing, rare and unseen ones set none."""

    name: str
    categories: tuple[str, ...]
    kind = "text"

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def description(self) -> str:
        return "text, one-hot" + f" for the {MOST_CATEGORIES} commonest values" * (
            self.width == MOST_CATEGORIES
        )

    def write(self, column: Column, out: Floats) -> None:
        assert isinstance(column, Categories)
        known = {name: position for position, name in enumerate(self.categories)}
        positions = np.array([*(known.get(name, -1) for name in column.names), -1])[column.codes]
        out[positions >= 0, positions[positions >= 0]] = 1


@dataclass(frozen=True)
class TableEncoder:
    columns: tuple[NumberColumn | TextColumn, ...]

    @property
    def width(self) -> int:
        """With no features there is still one column, of zeros, so that learners need no special case."""
        return max(1, sum(column.width for column in self.columns))

    @property
    def kinds(self) -> dict[str, str]:
        """Each column that is needed, and how to read it."""
        return {column.name: column.kind for column in self.columns}

    def read(self, table: Table) -> Features:
        return read_named(table, self.kinds)

    def describe(self) -> dict[str, str]:
        return {column.name: column.description for column in self.columns}

    def encode(self, features: Features) -> Matrix:
        matrix, start = np.zeros((len(features), self.width)), 0
        for column in self.columns:
            column.write(features.columns[column.name], matrix[:, start : start + column.width])
            start += column.width
        return matrix


@dataclass(frozen=True)
class SparseEncoder:
    """A column for each feature that the training rows have. Others are ignored."""

    indices: Ints

    @property
    def width(self) -> int:
        return max(1, len(self.indices))

    @property
    def kinds(self) -> dict[str, str]:
        return {}

    def describe(self) -> dict[str, str]:
        return {f"{len(self.indices):,} distinct": "sparse"}

    def read(self, table: Table) -> Features:
        return Features(len(table), {}, sparse_features(table))

    def encode(self, features: Features) -> Matrix:
        from scipy.sparse import csr_matrix

        rows = features.sparse
        assert rows is not None
        columns = np.searchsorted(self.indices, rows.indices)
        known = np.append(self.indices, -1)[columns] == rows.indices
        indptr = np.concatenate(([0], np.cumsum(known)))[rows.indptr]
        values = rows.values[known].astype(np.float64)
        matrix = csr_matrix((values, columns[known], indptr), shape=(len(rows), self.width))
        matrix.sum_duplicates()
        return matrix


def fit_encoder(features: Features) -> TableEncoder | SparseEncoder:
    if features.sparse is not None:
        return SparseEncoder(np.unique(features.sparse.indices).astype(np.int64))
    return TableEncoder(tuple(_fit_column(name, column) for name, column in features.columns.items()))


def read_named(table: Table, kinds: dict[str, str]) -> Features:
    """Read the columns that a policy was trained on, as the kinds that they were then."""
    found = {fold(name): name for name in table.columns} | {name: name for name in table.columns}
    columns: dict[str, Column] = {}
    for name, kind in kinds.items():
        here = found.get(name) or found.get(fold(name)) or table.require(name, ", a feature of the policy")
        columns[name] = _READERS[kind](table, here)
    return Features(len(table), columns)


def sparse_features(table: Table) -> SparseRows:
    if table.sparse is None:
        raise InputError(
            f"{table.source} is a table, but the policy was trained on sparse features. "
            "Give Vowpal Wabbit or svmlight text."
        )
    return table.sparse


def _fit_column(name: str, column: Column) -> NumberColumn | TextColumn:
    if isinstance(column, Categories):
        counts = column.counts()
        common = np.sort(np.argsort(-counts, kind="stable")[:MOST_CATEGORIES])
        return TextColumn(name, tuple(column.names[code] for code in common if counts[code]))
    present = column[~np.isnan(column)]
    median = float(np.median(present)) if len(present) else 0.0
    return NumberColumn(name, median, len(present) < len(column), is_yes_or_no(column))


def is_yes_or_no(column: Column) -> bool:
    return not isinstance(column, Categories) and bool(
        ((column == 0) | (column == 1) | np.isnan(column)).all()
    )

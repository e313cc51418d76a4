"""The arrays that pass between layers: names for their types, and sparse rows as the kernels take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from typing_extensions import TypeIs

Array: TypeAlias = NDArray[Any]
"""Labels or cells, whose type is the user's."""
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Texts: TypeAlias = NDArray[Any]
"""An array of dtype TEXT, which NumPy's annotations lose in nearly every call."""

Matrix: TypeAlias = "Floats | csr_matrix"
"""Encoded features: a C-ordered float64 array, or a SciPy CSR matrix with sorted 32-bit indices."""

TEXT = np.dtypes.StringDType()
CACHED_ROWS = 2**17
"""Work of many steps goes through so many rows at a time, which stay in the processor's cache."""


def is_dense(features: object) -> "TypeIs[Floats]":
    return isinstance(features, np.ndarray)


def dense(features: Matrix) -> Floats:
    return np.asarray(features if is_dense(features) else features.toarray())


def entries(table: Array, columns: Ints) -> Array:
    """One entry from each row of a table. A column of -1 gives any entry."""
    return np.asarray(table.ravel().take(np.arange(0, table.size, table.shape[1]) + columns))


def unique(values: Array) -> Array:
    """The distinct values, in order. With counts NumPy sorts, which is many times as quick as its hashing."""
    return np.unique(values, return_counts=True)[0]


def rows_by_group(groups: Ints, count: int) -> list[Ints]:
    """For each group 0..count-1, the rows that belong to it, ascending."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.cumsum(np.bincount(groups, minlength=count))[:-1])


def sum_by_group(groups: Ints, terms: Floats, count: int = 0) -> Floats:
    return np.asarray(np.bincount(groups, terms, count), np.float64)


Rows: TypeAlias = tuple[Ints, Ints, Floats]
"""`SparseRows.arrays`, as a kernel takes them."""


@dataclass(frozen=True)
class SparseRows:
    """Compressed sparse rows. The indices name features: column numbers, or hashes of names."""

    indptr: Ints
    indices: Ints
    values: Floats
    width: int = 2**32

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def arrays(self) -> Rows:
        return self.indptr, self.indices, self.values

    def __getitem__(self, rows: Ints | slice) -> Self:
        if isinstance(rows, slice):
            indptr = self.indptr[rows.start : rows.stop + 1]
            entries = slice(indptr[0], indptr[-1])
            return type(self)(indptr - indptr[0], self.indices[entries], self.values[entries], self.width)
        lengths = self.indptr[rows + 1] - self.indptr[rows]
        indptr = np.concatenate(([0], np.cumsum(lengths)))
        cells = np.repeat(self.indptr[rows] - indptr[:-1], lengths) + np.arange(indptr[-1])
        return type(self)(indptr, self.indices[cells], self.values[cells], self.width)

    def is_consistent(self) -> bool:
        ends = self.indptr[0] == 0 and self.indptr[-1] == len(self.indices) == len(self.values)
        return bool(ends and np.diff(self.indptr).min(initial=0) >= 0)

    def dense(self) -> Floats:
        cells = np.repeat(np.arange(len(self)) * self.width, np.diff(self.indptr)) + self.indices
        return sum_by_group(cells, self.values, len(self) * self.width).reshape(self.shape)

    @classmethod
    def of_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        """Rows that have the value 1 at each of their listed indices."""
        indices = np.array([index for indices in lists for index in indices], np.uint32)
        return cls(np.cumsum([0, *map(len, lists)]), indices, np.ones(len(indices), np.float32))

    @classmethod
    def one_hot(cls, indices: Ints, width: int = 2**32) -> Self:
        values = np.ones(len(indices), np.float32)
        return cls(np.arange(len(indices) + 1), indices.astype(np.uint32), values, width)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
        indices = np.concatenate([part.indices for part in parts])
        return cls(np.cumsum(lengths), indices, np.concatenate([part.values for part in parts]))

    @classmethod
    def side_by_side(cls, parts: Sequence[Self], rows: int) -> Self:
        """Join the parts so that each row has the features of all of them, in their order."""
        starts = sum((part.indptr for part in parts), np.zeros(rows + 1, np.int64))
        indices = np.empty(starts[-1], np.uint32)
        values = np.empty(starts[-1], np.float32)
        free = starts[:-1]
        for part in parts:
            lengths = np.diff(part.indptr)
            cells = free
            if (lengths != 1).any():
                cells = np.repeat(free - part.indptr[:-1], lengths) + np.arange(len(part.values))
            indices[cells] = part.indices
            values[cells] = part.values
            free = free + lengths
        return cls(starts, indices, values)


def as_rows(matrix: "Matrix | SparseRows") -> SparseRows:
    """Rows in the types that the kernels are compiled for. A negative index turns huge.

    A dense matrix keeps its zeros, which tell a learner that every row has the feature.
    """
    width = matrix.shape[1]
    if is_dense(matrix):
        rows, columns = matrix.shape
        numbers = np.tile(np.arange(columns, dtype=np.uint32), rows)
        matrix = SparseRows(np.arange(rows + 1) * columns, numbers, matrix.ravel())
    indices = matrix.indices.view(np.uint32) if matrix.indices.dtype == np.int32 else matrix.indices
    values = matrix.values if isinstance(matrix, SparseRows) else matrix.data
    with np.errstate(over="ignore"):
        values = np.require(values, np.float32, ("C", "W"))
    indptr = np.require(matrix.indptr, np.int64, ("C", "W"))
    return SparseRows(indptr, np.require(indices, np.uint32, ("C", "W")), values, width)


@dataclass(frozen=True)
class ActionFeatures:
    """The features of a row's action `a` are `rows[first + a]`, for `a` below the row's count."""

    rows: SparseRows
    first: Ints
    counts: Ints
    tags: Texts | None = None
    """The tag of each of `rows`. None for a catalogue, which all rows of the log share."""

    @classmethod
    def consecutive(cls, rows: SparseRows, counts: Ints, tags: Texts) -> "ActionFeatures":
        """Each row's actions follow those of the row before."""
        return cls(rows, np.cumsum(counts) - counts, counts, tags)

    def __getitem__(self, rows: Ints | slice) -> "ActionFeatures":
        first = self.first[rows]
        counts = self.counts[rows]
        if self.tags is None:
            return ActionFeatures(self.rows, first, counts)
        starts = np.cumsum(counts) - counts
        shifts = first - starts
        kept: Ints | slice = slice(shifts[0], shifts[0] + counts.sum()) if len(first) else slice(0, 0)
        if (shifts != shifts[:1]).any():  # Rows that lie together need no copy.
            kept = np.repeat(shifts, counts) + np.arange(counts.sum())
        return ActionFeatures(self.rows[kept], starts, counts, self.tags[kept])

    @classmethod
    def join(cls, parts: Sequence["ActionFeatures"]) -> "ActionFeatures":
        counts = np.concatenate([part.counts for part in parts])
        tags = [p.tags for p in parts if p.tags is not None]
        if not tags:
            rows = parts[-1].rows  # An earlier catalogue is the start of a later one.
            return cls(rows, np.concatenate([part.first * (part.rows is rows) for part in parts]), counts)
        rows = SparseRows.join([part.rows for part in parts])
        return cls.consecutive(rows, counts, np.concatenate(tags, dtype=TEXT))

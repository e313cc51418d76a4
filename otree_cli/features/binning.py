"""The binned form of a table: a byte for each number, a level for each category, and the words of its text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from otree_cli.core.arrays import Array, Bools, Floats, Ints, Matrix, SparseRows, as_rows, dense, is_dense
from otree_cli.core.compiling import kernel
from otree_cli.features.hashing import sparse_hashes
from otree_cli.features.scaling import Scaler

BINS = 248
STEP = 8
"""A tree looks at bins this many at a time, from any offset, and so at 32 groups at most."""
_LEAST_ROWS = 3
"""A bin has about this many rows or more, so that its mean is not one row's value."""
_SAMPLE_ROWS = 30_000
_FEWEST_CODES = 4
"""Trees tell fewer whole numbers apart as well as levels would."""
_ONE_HOT_LEVELS = 100
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_NARROW = 200
_WIDE_COLUMNS = 32
"""A sparse matrix of up to `_NARROW` columns is binned whole. Of a wider one, only these commonest are."""


@dataclass(frozen=True)
class Binned:
    """Encoded rows. Each array has a line for each column, and along it the rows."""

    bins: Array
    """The numbers' bins. After them come the categories, with a group of bins for each common level."""
    values: Floats
    """For each number and bin, the standardised value."""
    levels: Ints
    """Each category's level, from 1 for the commonest, or 0 if it is missing or unseen.

    After the categories come the columns of whole numbers, which may be codes.
    """
    sizes: tuple[int, ...]
    """The number of levels in each line of `levels`, with the missing one."""
    hashes: Ints
    """A hash of each row's cells, as they were before binning."""
    words: SparseRows | None = None
    """Sparse features, numbered from the commonest."""

    def __len__(self) -> int:
        return self.bins.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.bins)

    @property
    def categories(self) -> int:
        return len(self.bins) - len(self.values)

    def __getitem__(self, rows: Ints | slice) -> Self:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        words = None if self.words is None else self.words[rows]
        bins = self.bins.take(rows, axis=1)
        levels = self.levels.take(rows, axis=1)
        return type(self)(bins, self.values, levels, self.sizes, self.hashes[rows], words)

    def numbers(self) -> Floats:
        """The standardised numbers, of shape (numbers, rows)."""
        return _look_up(self.bins, self.values)

    def matrix(self) -> Floats:
        """The numbers, and an indicator for each common level, of shape (rows, columns)."""
        parts = [self.numbers().T]
        for levels, size in zip(self.levels[: self.categories], self.sizes, strict=False):
            parts.append(levels[:, None] == np.arange(1, min(size, _ONE_HOT_LEVELS + 1)))
        return np.ascontiguousarray(np.hstack(parts), np.float64)

    def beside(self, other: "Binned") -> "Binned":
        """These rows with the numbers and the categories of `other` too."""
        numbers = len(self.values)
        return Binned(
            np.vstack([self.bins[:numbers], other.bins, self.bins[numbers:]]),
            np.vstack([self.values, other.values]),
            np.vstack([other.levels[: other.categories], self.levels]),
            other.sizes[: other.categories] + self.sizes,
            self.hashes,
            self.words,
        )


class Cells(NamedTuple):
    """What `Binning` takes: numbers with no gaps, of shape (columns, rows); levels; and words."""

    numbers: Floats
    levels: Sequence[Ints] = ()
    words: SparseRows | None = None


@dataclass(frozen=True)
class Binning:
    """Turns cells into `Binned` rows. It is learned from the features alone."""

    edges: Floats
    """For each number, 255 ascending edges. Its bin is how many of them lie below it."""
    values: Floats
    sizes: tuple[int, ...] = ()
    """The number of levels of each category, with the missing one."""
    codes: tuple[tuple[int, Floats], ...] = ()
    """Each column of whole numbers that recur, with those numbers in order."""
    sparse_columns: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """For a matrix that was sparse: its columns in use, the commonest first."""
    unhashed: tuple[int, ...] = ()
    """The lines of `Binned.bins` that change with a row's time, by which a row is not recognised."""

    @classmethod
    def of(cls, numbers: Floats, sizes: Sequence[int] = (), *, codes: bool = True) -> Self:
        """With `codes`, whole numbers that recur get levels too."""
        edges = np.empty((len(numbers), 255))
        means = np.empty((len(numbers), 256))
        sample = numbers[:, :: 1 + numbers.shape[1] // _SAMPLE_ROWS]
        coded = []
        for column, cells in enumerate(sample):
            edges[column], means[column] = _quantile_bins(cells)
            is_whole = codes and (cells == np.floor(cells)).all()
            if is_whole and len(recurring := _recurring(numbers[column])) >= _FEWEST_CODES:
                coded.append((column, recurring))
        values = Scaler.of(sample.T).place(means.T).T
        return cls(edges, np.ascontiguousarray(values, np.float32), tuple(sizes), tuple(coded))

    @classmethod
    def of_matrix(cls, matrix: Matrix, *, codes: bool = True) -> Self:
        if is_dense(matrix):
            return cls.of(matrix.T, codes=codes)
        counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
        columns = np.argsort(-counts, kind="stable")[: max(_WIDE_COLUMNS, np.count_nonzero(counts > 1))]
        common = columns if len(columns) <= _NARROW else columns[:_WIDE_COLUMNS]
        return replace(cls.of(dense(matrix[:, common]).T, codes=False), sparse_columns=columns)

    def apply(self, cells: Cells) -> Binned:
        numbers = np.require(cells.numbers, np.float64, ("C", "W"))
        rows = numbers.shape[1]
        if (len(numbers), len(cells.levels)) != (len(self.edges), len(self.sizes)):
            raise ValueError("The cells are not those that the bins were made for.")
        bins = np.empty((len(numbers) + len(self.sizes), rows), np.uint8)
        hashes = np.zeros(rows, np.uint64) if cells.words is None else sparse_hashes(cells.words)
        is_hashed = np.ones(len(bins), bool)
        is_hashed[list(self.unhashed)] = False
        _find_bins(numbers, self.edges, bins, is_hashed, hashes)
        levels = np.empty((len(self.sizes) + len(self.codes), rows), np.int32)
        for line, category in enumerate(cells.levels):
            levels[line] = category
            if is_hashed[len(numbers) + line]:
                hashes = (hashes ^ category.astype(np.uint64)) * _MIXER
            bins[len(numbers) + line] = np.minimum(category, BINS // STEP - 1) * STEP
        for line, (column, known) in enumerate(self.codes, len(self.sizes)):
            places = known.searchsorted(numbers[column]).clip(max=len(known) - 1)
            levels[line] = (places + 1) * (known[places] == numbers[column])
        sizes = (*self.sizes, *(len(known) + 1 for _, known in self.codes))
        return Binned(bins, self.values, levels, sizes, hashes, cells.words)

    def apply_to_matrix(self, matrix: Matrix) -> Binned:
        if not len(self.sparse_columns):
            return self.apply(Cells(dense(matrix).T))
        used = matrix[:, self.sparse_columns]
        numbers = dense(used[:, : len(self.edges)]).T
        if len(self.edges) == len(self.sparse_columns):
            return self.apply(Cells(numbers))
        from scipy.sparse import csr_matrix

        words = as_rows(csr_matrix(used))
        # Counts and amounts are brought near to the size of a word's weight.
        sizes = np.abs(words.values)
        scaled = np.where(sizes > 1, np.sign(words.values) * (1 + np.log(sizes.clip(1))), words.values)
        return self.apply(Cells(numbers, (), replace(words, values=scaled)))

    def is_sound(self, columns: int) -> bool:
        shapes = (self.edges.shape, self.values.shape) == ((len(self.edges), 255), (len(self.edges), 256))
        types = (self.edges.dtype, self.values.dtype) == (np.float64, np.float32)
        inside = all(0 <= column < columns for column in self.sparse_columns.tolist())
        return shapes and types and inside and bool((self.edges[:, BINS - 1 :] == np.inf).all())


def _quantile_bins(cells: Floats) -> tuple[Floats, Floats]:
    """The edges of bins with about equal rows, and each bin's mean.

    A value that many rows share has a bin to itself. Few bins are spread out over all `BINS` numbers, by
    repeating their edges.
    """
    distinct, counts = np.unique(cells, return_counts=True)
    step = max(_LEAST_ROWS, np.minimum(counts, 2 * len(cells) / BINS + 2 * _LEAST_ROWS).sum() / (BINS - 1))
    weights = np.minimum(counts, 2 * step)
    groups = np.unique((weights.cumsum() - weights / 2) // step, return_inverse=True)[1]
    means = np.bincount(groups, distinct * counts) / np.bincount(groups, counts)
    firsts = np.flatnonzero(np.diff(groups)) + 1
    middles = np.append(distinct[firsts - 1] / 2 + distinct[firsts] / 2, np.inf)
    group_of_bin = np.minimum(np.arange(256) * len(means) // BINS, len(means) - 1)
    return middles[group_of_bin[:-1]], means[group_of_bin]


def _recurring(cells: Floats) -> Floats:
    """The whole numbers that come more than once, or none if most rows have a number of their own."""
    distinct, counts = np.unique(cells, return_counts=True)
    return distinct[(counts > 1) & (len(distinct) <= len(cells) / 2)].astype(np.float64)


@kernel
def _find_bins(numbers: Floats, edges: Floats, bins: Array, is_hashed: Bools, hashes: Ints) -> None:
    """A binary search with no branch, so that those of several rows overlap. It extends the `hashes` too."""
    for column in range(len(numbers)):
        cells = numbers[column]
        limits = edges[column]
        for row in range(len(cells)):
            below = np.uint64(0)
            for level in range(8):
                half = np.uint64(128 >> level)
                below += half * np.uint64(limits[below + half - np.uint64(1)] < cells[row])
            bins[column, row] = below
        for row in range(len(cells) if is_hashed[column] else 0):
            mixed = (hashes[row] ^ np.float32(cells[row] + 0.0).view(np.uint32)) * _MIXER
            hashes[row] = mixed ^ mixed >> np.uint64(29)


@kernel
def _look_up(bins: Array, values: Floats) -> Floats:
    numbers = np.empty((len(values), bins.shape[1]), np.float32)
    for column in range(len(values)):
        for row in range(bins.shape[1]):
            numbers[column, row] = values[column, bins[column, row]]
    return numbers

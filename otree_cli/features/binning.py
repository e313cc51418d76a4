"""The binned form of a table: a byte for each number, a level for each category, and its words."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from otree_cli.core import lanes
from otree_cli.core.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    Matrix,
    SparseRows,
    as_rows,
    dense,
    is_dense,
    unique,
)
from otree_cli.core.compiling import bare_kernel, kernel
from otree_cli.core.instructions import empty
from otree_cli.core.lanes import LANES
from otree_cli.core.threads import map_rows
from otree_cli.features.hashing import sparse_hashes

BINS = 248
STEP = 8
"""A tree looks at bins this many at a time, from any offset, and so at 32 groups at most."""
_LEAST_ROWS = 3
"""A bin has about this many rows or more, so that its mean is not one row's value."""
_SAMPLE_ROWS = 30_000
_LARGEST = 5
"""A standardised value is clipped here, so that no outlier dominates a slope."""
_FEWEST_CODES = 4
"""Trees tell fewer whole numbers apart as well as levels would."""
_ONE_HOT_LEVELS = 100
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_NARROW = 200
_FILLED = 0.3
"""A sparse matrix of up to `_NARROW` columns is binned whole. Of a wider one, only columns so filled are."""


_BLOCK_CELLS = 2**18
Numbers: TypeAlias = Floats | Sequence[Floats]
"""Columns of numbers, or an array with a line for each."""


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
        return len(self.hashes)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.bins)

    @property
    def categories(self) -> int:
        return len(self.bins) - len(self.values)

    def __getitem__(self, rows: Ints | slice) -> Self:
        if isinstance(rows, slice):
            span = range(len(self))[rows]
            rows = slice(span.start, span.stop) if span.step == 1 else np.array(span, np.intp)
        words = None if self.words is None else self.words[rows]
        bins, levels = (
            np.ascontiguousarray(lines[:, rows]) if isinstance(rows, slice) else lines.take(rows, axis=1)
            for lines in (self.bins, self.levels)
        )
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
    """What `Binning` takes: so many rows, as columns of numbers with no gaps and of levels, and words."""

    rows: int
    numbers: Numbers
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
    def of(cls, numbers: Numbers, sizes: Sequence[int] = (), *, codes: bool = True) -> Self:
        """With `codes`, whole numbers that recur get levels too. The order of the rows changes nothing."""
        edges = np.empty((len(numbers), 255))
        values = np.empty((len(numbers), 256), np.float32)

        def fit(column: int) -> Floats:
            ordered = np.sort(numbers[column])
            sample = ordered[:: 1 + len(ordered) // _SAMPLE_ROWS].astype(np.float64)
            edges[column], means = _quantile_bins(sample)
            values[column] = _standardised(means, sample)
            fractions = sample[sample > np.floor(sample)]  # Among codes, only the `gap_filler` is one.
            return _recurring(ordered) if codes and (fractions == fractions[:1]).all() else sample[:0]

        recurring = map_rows(fit, range(len(numbers)), len(numbers[0]) if len(numbers) else 0)
        coded = ((column, known) for column, known in enumerate(recurring) if len(known) >= _FEWEST_CODES)
        return cls(edges, values, tuple(sizes), tuple(coded))

    @classmethod
    def of_matrix(cls, matrix: Matrix, *, codes: bool = True) -> Self:
        if is_dense(matrix):
            return cls.of(matrix.T, codes=codes)
        counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
        columns = np.argsort(-counts, kind="stable")[: max(1, np.count_nonzero(counts > 1))]
        filled = np.count_nonzero(counts > _FILLED * matrix.shape[0])
        common = columns if len(columns) <= _NARROW else columns[: np.clip(filled, 1, _NARROW)]
        return replace(cls.of(dense(matrix[:, common]).T, codes=False), sparse_columns=columns)

    def apply(self, cells: Cells) -> Binned:
        rows, numbers, categories, words = cells
        if (len(numbers), len(categories)) != (len(self.edges), len(self.sizes)):
            raise ValueError("The cells are not those that the bins were made for.")
        bins = np.empty((len(numbers) + len(categories), rows), np.uint8)
        levels = np.empty((len(categories) + len(self.codes), rows), np.int32)
        hashes = np.zeros(rows, np.uint64) if words is None else sparse_hashes(words)
        size = 1 + _BLOCK_CELLS // max(1, len(bins))

        def fill(start: int) -> None:
            part = slice(start, min(start + size, rows))
            block = np.empty((len(bins), part.stop - start))
            if isinstance(numbers, np.ndarray):
                block[: len(numbers)] = numbers[:, part]
            else:
                for line, cells in enumerate(numbers):
                    block[line] = cells[part]
            for line, category in enumerate(categories):
                block[len(numbers) + line] = levels[line, part] = category[part]
            _find_bins(block, self._ladders, self._is_hashed, start, bins, hashes)
            for line, (column, known) in enumerate(self.codes, len(categories)):
                find_codes(block[column], known, levels[line, part])

        map_rows(fill, range(0, rows, size), rows)
        sizes = (*self.sizes, *(len(known) + 1 for _, known in self.codes))
        return Binned(bins, self.values, levels, sizes, hashes, words)

    @cached_property
    def _ladders(self) -> Floats:
        """Each number's edges in `LANES` runs of `LANES`, and then the last edge of each run."""
        edges = np.pad(self.edges, ((0, 0), (0, 1)), constant_values=np.inf)
        return np.ascontiguousarray(np.hstack([edges, edges[:, LANES - 1 :: LANES]]))

    @cached_property
    def _is_hashed(self) -> Bools:
        return ~np.isin(np.arange(len(self.edges) + len(self.sizes)), self.unhashed)

    def apply_to_matrix(self, matrix: Matrix) -> Binned:
        if not len(self.sparse_columns):
            return self.apply(Cells(matrix.shape[0], dense(matrix).T))
        used = matrix[:, self.sparse_columns]
        numbers = dense(used[:, : len(self.edges)]).T
        if len(self.edges) == len(self.sparse_columns):
            return self.apply(Cells(matrix.shape[0], numbers))
        from scipy.sparse import csr_matrix

        words = as_rows(csr_matrix(used))
        # Counts and amounts are brought near to the size of a word's weight.
        sizes = np.abs(words.values)
        scaled = np.where(sizes > 1, np.sign(words.values) * (1 + np.log(sizes.clip(1))), words.values)
        return self.apply(Cells(matrix.shape[0], numbers, (), replace(words, values=scaled)))

    def is_sound(self, columns: int) -> bool:
        shapes = (self.edges.shape, self.values.shape) == ((len(self.edges), 255), (len(self.edges), 256))
        types = (self.edges.dtype.name, self.values.dtype.name) == ("float64", "float32")
        inside = all(0 <= column < columns for column in self.sparse_columns.tolist())
        known = all(part.dtype == np.float64 and part.ndim == 1 and part.size for _, part in self.codes)
        return shapes and types and inside and known and bool((self.edges[:, BINS - 1 :] == np.inf).all())


def gap_filler(known: Floats) -> float:
    """The median. Where it could be taken for a code, it is moved a little, within its bin."""
    median = float(np.median(known)) if len(known) else 0.0
    are_whole = median.is_integer() and (known == np.floor(known)).all()
    return median + 0.25 * bool(are_whole and len(unique(known)) >= _FEWEST_CODES)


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


def _standardised(values: Floats, ordered: Floats) -> Floats:
    """The values, scaled as a `Scaler` would for a column with these `ordered` cells."""
    low, high = ordered[[len(ordered) // 100, -1 - len(ordered) // 100]]
    spread = max(ordered.clip(low, high).std(), (high - low or ordered[-1] - ordered[0]) / 3)
    return np.asarray(((values - ordered.mean()) / (spread or 1)).clip(-_LARGEST, _LARGEST))


def _recurring(ordered: Floats) -> Floats:
    """The whole numbers that come more than once, or none if most rows have a number of their own."""
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    counts = np.diff(starts, append=len(ordered))
    recurring = ordered[starts[(counts > 1) & (len(starts) <= len(ordered) / 2)]]
    return np.asarray(recurring[recurring == np.floor(recurring)], np.float64)


@bare_kernel
def _find_bins(
    block: Floats, ladders: Floats, is_hashed: Bools, start: int, bins: Array, hashes: Ints
) -> None:
    """Fill in the bins and extend the hashes, from row `start`. The block has numbers, and then levels."""
    for line in range(len(block)):
        cells = block[line]
        found = bins[line][start:]
        if line < len(ladders):
            limits = ladders[line]
            coarse = lanes.load(limits, LANES * LANES)
            for row in range(len(cells)):
                below = np.uint64(LANES) * lanes.count_below(coarse, cells[row])
                found[row] = below + lanes.count_below(lanes.load(limits, below), cells[row])
        else:
            for row in range(len(cells)):
                found[row] = np.uint8(min(cells[row], BINS // STEP - 1)) * STEP
        so_far = hashes[start:]
        for row in range(len(cells) if is_hashed[line] else 0):
            mixed = (so_far[row] ^ np.float32(cells[row] + 0.0).view(np.uint32)) * _MIXER
            so_far[row] = mixed ^ mixed >> np.uint64(29)


@bare_kernel
def find_codes(cells: Floats, known: Floats, levels: Ints) -> None:
    """Each cell's place among the `known` numbers, from 1, or 0 if it is none of them."""
    for row in range(len(cells)):
        levels[row] = 0
    span = len(known)
    while span > 1:  # Each step of a binary search goes through all rows, so that none waits for its last.
        half = span // 2
        for row in range(len(cells)):
            levels[row] += half * (known[np.uint32(levels[row] + half)] <= cells[row])
        span -= half
    for row in range(len(cells)):
        levels[row] = (levels[row] + 1) * (known[np.uint32(levels[row])] == cells[row])


@kernel
def _look_up(bins: Array, values: Floats) -> Floats:
    numbers = empty((len(values), bins.shape[1]), np.float32)
    for column in range(len(values)):
        for row in range(bins.shape[1]):
            numbers[column, row] = values[column, bins[column, row]]
    return numbers

"""Centre and scale features: the columns of a matrix at once, or a stream's rows by running estimates.

The hash and the rules of `Scales` are part of the policy file format.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, Rows, SparseRows, dense, is_dense
from otree_cli.core.compiling import vector_kernel
from otree_cli.core.game import Game
from otree_cli.core.instructions import empty, zeros

_SAMPLE_ROWS = 20_000
_DISTANCE_CLIP = 5
HASH_FACTOR = np.uint32(2654435761)
"""A feature's hash is its index times this, modulo 2^32. Tables use the hash's top bits."""
BIAS_INDEX = 2**32 - 1
BIAS_VALUE = 0.2
SCALE_BITS = 18
_ROW_CLIP = np.float32(4)
_BLOCK_ROWS = 1024
# The columns of `Scales.table` and `Scales.moments`, and the places in `Scales.progress`.
_CENTRE, _FACTOR = range(2)
COUNT, MEAN, SQUARES, _LARGEST = range(4)
ROWS_SEEN, _ROWS_SAMPLED, _IS_SCALING, COMMON_CELLS, SAMPLED_CELLS = range(5)
_State: TypeAlias = tuple[Floats, Ints, Floats, bool]


@dataclass(frozen=True)
class Scaler:
    """`(x - centre) / scale` by column. Unlike scikit-learn's, it withstands rare indicators and outliers."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, features: Matrix) -> "Scaler":
        """Fit a scaler. A sparse matrix is not centred, and its word weights keep their scale."""
        if not is_dense(features):
            largest = abs(features).max(axis=0).toarray().ravel()
            means = np.ravel(features.mean(axis=0))
            squares = np.ravel(features.power(2).mean(axis=0))
            filled = np.ravel((features != 0).mean(axis=0))
            spread = np.sqrt(np.maximum(squares - means**2, 0))
            unscaled = ((filled <= 0.5) & (largest <= 1)) | (spread <= 1e-7 * largest)
            return cls(np.zeros(len(spread)), np.where(unscaled, np.maximum(largest, 1), spread))
        values = features[:: 1 + len(features) // _SAMPLE_ROWS]
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        ranges = np.where(high > low, high - low, np.ptp(values, axis=0))
        spread = np.maximum(np.clip(values, low, high).std(axis=0), ranges / 3)
        return cls(values.mean(axis=0), np.where(spread > 0, spread, 1.0))

    def apply(self, features: Matrix) -> Matrix:
        if is_dense(features):
            return (features - self.centre) / self.scale
        scaled = features.copy()
        scaled.data /= self.scale[scaled.indices]
        return scaled

    def place(self, features: Matrix) -> Floats:
        """The scaled features, dense and clipped so that no outlier dominates a distance."""
        return np.asarray(np.clip(self.apply(dense(features)), -_DISTANCE_CLIP, _DISTANCE_CLIP))


@dataclass(frozen=True)
class Scales:
    """Running scales for hashed features: x becomes `(x - centre) * factor`, with both in `table`.

    A feature that nine rows in ten have is standardised. Any other is divided by its largest size if that
    is above 1, so that indicators and word weights stay as they are. So does a common word among rare ones.
    """

    table: Floats
    progress: Ints
    """Rows seen, rows sampled, whether any feature has needed scaling, and common and all cells sampled."""
    moments: Floats = field(default_factory=lambda: np.zeros((2**SCALE_BITS, 4)))
    """Each hashed feature's count, mean, sum of squared deviations and largest size."""
    measures_all: bool = False
    """Whether every feature that varies gets a deviation of 1, as suits those that come late or have gaps.

    Such a feature's mean stays up to 2 away from 0, so that its presence still shows.
    """

    @classmethod
    def new(cls, measures_all: bool = False) -> "Scales":
        table = np.tile(np.array([0, 1], np.float32), (2**SCALE_BITS, 1))
        return cls(table, np.zeros(5, np.int64), measures_all=measures_all)

    @property
    def _state(self) -> _State:
        return self.table, self.progress, self.moments, bool(self.measures_all)

    def prepare(self, rows: SparseRows, learning: bool = False, *, unit: bool = True) -> Rows:
        """Hashed, scaled rows of `unit` length that end in the bias. If `learning`, they move the scales."""
        return _prepare(self._state, rows.arrays, learning, unit)

    def blocks(self, rows: SparseRows, learning: bool = False) -> Iterator[tuple[slice, Rows]]:
        """Prepared rows, few enough at a time to stay in the cache until they are used."""
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = (rows.indptr[start : start + _BLOCK_ROWS + 1], rows.indices, rows.values)
            prepared = _prepare(self._state, block, learning, True)
            yield slice(start, start + _BLOCK_ROWS), prepared

    def windows(self, rows: SparseRows, game: Game) -> Iterator[tuple[int, Rows]]:
        """`blocks` for play, each with its first row. One starts at the oldest row that is not learned."""
        while not game.is_over:
            window = game.window(_BLOCK_ROWS)
            yield window.start, self.prepare(rows[window], learning=True)

    def prepare_columns(self, rows: SparseRows, width: int, learning: bool = False) -> Rows:
        """Scaled rows that keep their columns. The bias is column `width`."""
        indptr, _, values = self.prepare(rows, learning)
        return indptr, np.insert(rows.indices, rows.indptr[1:], width), values

    def is_sound(self, columns: int) -> bool:
        shapes = (self.table.shape, self.progress.shape, self.moments.shape)
        typed = self.table.dtype == np.float32 and self.progress.dtype == np.int64
        return typed and shapes == ((2**SCALE_BITS, 2), (5,), (2**SCALE_BITS, 4))


@vector_kernel
def _observe(scales: _State, hashes: Ints, values: Floats) -> None:
    table, progress, moments, measures_all = scales
    progress[_ROWS_SAMPLED] += 1
    sampled = progress[_ROWS_SAMPLED]
    for entry in range(len(values)):
        slot = hashes[entry] >> (32 - SCALE_BITS)
        value = np.float64(values[entry])
        count = moments[slot, COUNT] + 1
        deviation = value - moments[slot, MEAN]
        moments[slot, COUNT] = count
        mean = moments[slot, MEAN] + deviation / count
        moments[slot, MEAN] = mean
        moments[slot, SQUARES] += deviation * (value - mean)
        moments[slot, _LARGEST] = max(moments[slot, _LARGEST], abs(value))
        common = sampled >= 8 and count >= 0.9 * sampled
        progress[COMMON_CELLS] += common
        progress[SAMPLED_CELLS] += sampled >= 8
        mostly_rare = 2 * progress[COMMON_CELLS] < progress[SAMPLED_CELLS]
        is_word = moments[slot, _LARGEST] <= 1 and (sampled < 16 or mostly_rare)
        if common and not is_word and moments[slot, SQUARES] > 1e-60:
            table[slot, _CENTRE] = mean
            table[slot, _FACTOR] = np.sqrt(count / moments[slot, SQUARES])
            progress[_IS_SCALING] = 1
        elif measures_all and count >= 8 and moments[slot, SQUARES] > 1e-60:
            spread = np.sqrt(moments[slot, SQUARES] / count)
            table[slot, _CENTRE] = mean - min(max(mean, -2 * spread), 2 * spread)
            table[slot, _FACTOR] = 1 / spread
            progress[_IS_SCALING] = 1
        else:
            table[slot, _CENTRE] = 0
            table[slot, _FACTOR] = 1 / max(moments[slot, _LARGEST], 1.0)
            progress[_IS_SCALING] |= moments[slot, _LARGEST] > 1


@vector_kernel
def _prepare(scales: _State, rows: Rows, learning: bool, unit: bool) -> Rows:
    table, progress, _, measures_all = scales
    indptr, indices, values = rows
    size = indptr[-1] - indptr[0] + len(indptr) - 1
    starts = zeros(len(indptr), np.int64)
    hashes = empty(size, np.uint32)
    scaled = empty(size, np.float32)
    for row in range(len(indptr) - 1):
        starts[row + 1] = indptr[row + 1] - indptr[0] + row + 1
        first = np.uint64(indptr[row])
        count = np.uint64(indptr[row + 1] - indptr[row])
        out = np.uint64(indptr[row] - indptr[0] + row)
        for entry in range(count):
            hashes[out + entry] = indices[first + entry] * HASH_FACTOR
        if progress[_IS_SCALING]:
            for entry in range(count):
                slot = hashes[out + entry] >> np.uint32(32 - SCALE_BITS)
                scaled[out + entry] = (values[first + entry] - table[slot, _CENTRE]) * table[slot, _FACTOR]
        else:
            for entry in range(count):
                scaled[out + entry] = values[first + entry]
        squares = np.float32(1e-30)
        for entry in range(count):
            value = min(max(scaled[out + entry], -_ROW_CLIP), _ROW_CLIP)
            scaled[out + entry] = value
            squares += value * value
        # A row of small deviations is not stretched, or a lone feature would keep nothing but its sign.
        factor = np.float32(1) / np.sqrt(max(squares, np.float32(4 if progress[_IS_SCALING] else 0)))
        if unit:
            for entry in range(count):
                scaled[out + entry] *= factor
        hashes[out + count] = np.uint32(BIAS_INDEX) * HASH_FACTOR
        scaled[out + count] = BIAS_VALUE
        if learning:
            # A sample is enough, once the scales have converged.
            if progress[ROWS_SEEN] < 512 or progress[ROWS_SEEN] % (7 if measures_all else 61) == 0:
                _observe(scales, hashes[out : out + count], values[first : first + count])
            progress[ROWS_SEEN] += 1
    return starts, hashes, scaled

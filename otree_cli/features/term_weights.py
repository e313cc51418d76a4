"""TF-IDF weights for a stream's sparse features, from their frequencies so far."""

import math
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Rows
from otree_cli.core.compiling import row_kernel
from otree_cli.features.scaling import BIAS_INDEX, COUNT, HASH_FACTOR, MEAN, SCALE_BITS, SQUARES

_BIAS_VALUE = 0.7
_COMMON = 0.9
_FEWEST_ROWS = 8
_CLIP = 4.0
_MEASUREMENT = 0.5
"""The weight of a standard deviation, where a word that one row in a hundred has once weighs 1.8."""
Terms: TypeAlias = tuple[Floats, Floats]


@dataclass(frozen=True)
class TermWeights:
    """Weighs x as `sign(x) * sqrt(log(1 + |x|) * idf)`, where `idf = log(1 + (rows + 1) / (count + 1))`.

    A feature that 90% of rows have is standardised. Zeros count as absent. A row's norm is at most 1.
    """

    moments: Floats = field(default_factory=lambda: np.zeros((2**SCALE_BITS, 3)))
    """Each hashed feature's count, mean and sum of squared deviations."""
    rows: Floats = field(default_factory=lambda: np.zeros(1))

    @property
    def arrays(self) -> Terms:
        return self.moments, self.rows

    def is_sound(self, columns: int) -> bool:
        typed = self.moments.dtype == self.rows.dtype == np.float64
        return typed and (self.moments.shape, self.rows.shape) == ((2**SCALE_BITS, 3), (1,))


@row_kernel
def weigh(terms: Terms, rows: Rows, row: int, hashes: Ints, weighed: Floats) -> int:
    """Write a row's hashes and weighted values, with the bias last. Returns how many there are."""
    moments, row_count = terms
    seen = row_count[0]
    indptr, indices, values = rows
    size = 0
    squares = 1e-30
    for entry in range(indptr[row], indptr[row + 1]):
        value = np.float64(values[entry])
        if value != 0:
            hashes[size] = indices[entry] * HASH_FACTOR
            slot = hashes[size] >> np.uint32(32 - SCALE_BITS)
            count = moments[slot, COUNT]
            if seen >= _FEWEST_ROWS and count >= _COMMON * seen and moments[slot, SQUARES] > 1e-60:
                deviations = (value - moments[slot, MEAN]) * math.sqrt(count / moments[slot, SQUARES])
                weighed[size] = _MEASUREMENT * min(max(deviations, -_CLIP), _CLIP)
            else:
                rarity = math.log(1 + (seen + 1) / (count + 1))
                weighed[size] = math.copysign(math.sqrt(math.log1p(abs(value)) * rarity), value)
            squares += weighed[size] ** 2
            size += 1
    # A short row is not stretched, or a lone measurement would keep nothing but its sign.
    factor = 1 / math.sqrt(max(squares, 1.0))
    for entry in range(size):
        weighed[entry] *= factor
    hashes[size] = np.uint32(BIAS_INDEX) * HASH_FACTOR
    weighed[size] = _BIAS_VALUE
    return size + 1


@row_kernel
def count_row(terms: Terms, rows: Rows, row: int) -> None:
    moments, seen = terms
    indptr, indices, values = rows
    seen[0] += 1
    for entry in range(indptr[row], indptr[row + 1]):
        if values[entry] != 0:
            slot = np.uint32(indices[entry] * HASH_FACTOR) >> np.uint32(32 - SCALE_BITS)
            deviation = values[entry] - moments[slot, MEAN]
            moments[slot, COUNT] += 1
            moments[slot, MEAN] += deviation / moments[slot, COUNT]
            moments[slot, SQUARES] += deviation * (values[entry] - moments[slot, MEAN])

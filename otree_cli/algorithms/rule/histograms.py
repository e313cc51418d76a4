"""The compiled passes over the rows that the search for a rule makes."""

import numpy as np

from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.compiling import kernel

_BLOCK = 8192


@kernel
def bin_codes(cells: Floats, edges: Floats, gap: int) -> Array:
    """How many edges lie below each cell. With so few, counting is quicker than a binary search."""
    codes = np.empty(len(cells), np.uint8)
    for row, cell in enumerate(cells):
        below = 0
        for edge in edges:
            below += edge < cell
        codes[row] = gap if np.isnan(cell) else below
    return codes


def single_histograms(codes: Array, channels: Floats, size: int) -> Floats:
    """Sums of shape (channels, features, bins). `codes` are features by rows, and `channels` sums by rows."""
    features = np.arange(len(codes))
    return _sums(codes, features, features, channels, size).diagonal(axis1=2, axis2=3)


def pair_sums(codes: Array, channels: Floats, size: int) -> Floats:
    """Sums for each pair of features, in the compact form that `joint_histograms` takes."""
    ones, others = np.triu_indices(len(codes))
    return _sums(codes, ones, others, channels, size).transpose(1, 0, 2, 3)


def joint_histograms(sums: Floats, features: int) -> Floats:
    """`pair_sums` in the shape (features, channels, bins, features, bins)."""
    ones, others = np.triu_indices(features)
    _, channels, size, _ = sums.shape
    joint = np.empty((features, channels, size, features, size))
    joint[ones, :, :, others] = sums
    joint[others, :, :, ones] = sums.swapaxes(2, 3)
    return joint


def _sums(codes: Array, ones: Ints, others: Ints, channels: Floats, size: int) -> Floats:
    """Of shape (channels, pairs, bins, bins)."""
    sums = np.zeros(((len(channels) + 1) // 2, len(ones), size * size * 2))
    _add_up(codes, np.array([ones, others]), channels, size, sums)
    by_channel = np.moveaxis(sums.reshape(len(sums), len(ones), size, size, 2), 4, 1)
    return by_channel.reshape(-1, len(ones), size, size)[: len(channels)]


@kernel
def _add_up(codes: Array, pairs: Ints, channels: Floats, size: int, sums: Floats) -> None:
    """Channels are added in twos, for a block of rows at a time, which stays in the cache."""
    for start in range(0, codes.shape[1], _BLOCK):
        cells = np.empty(min(_BLOCK, codes.shape[1] - start), np.uint16)
        for pair in range(pairs.shape[1]):
            firsts = codes[pairs[0, pair], start:]
            seconds = codes[pairs[1, pair], start:]
            for row in range(len(cells)):
                cells[row] = (firsts[row] * size + seconds[row]) * 2
            for channel in range(0, len(channels), 2):
                both = sums[channel // 2, pair]
                lower = channels[channel, start:]
                upper = channels[min(channel + 1, len(channels) - 1), start:]
                for row in range(len(cells)):
                    cell = np.uint64(cells[row])
                    low = both[cell] + lower[row]
                    high = both[cell + np.uint64(1)] + upper[row]
                    both[cell] = low
                    both[cell + np.uint64(1)] = high

"""The compiled passes over the rows that the search for a rule makes."""

import numpy as np

from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.compiling import bare_kernel, inlined, kernel
from otree_cli.core.instructions import add_four, empty, zeros

_BLOCK = 4096


@kernel
def bin_codes(cells: Floats, edges: Floats, gap: int) -> Array:
    """How many edges lie below each cell. With so few, counting is quicker than a binary search."""
    codes = zeros(len(cells), np.uint8)
    for start in range(0, len(cells), _BLOCK):
        block = cells[start : start + _BLOCK]
        below = codes[start:]
        for edge in edges:
            for row in range(len(block)):
                below[row] += edge < block[row]
        for row in range(len(block)):
            below[row] = gap if np.isnan(block[row]) else below[row]
    return codes


@inlined
def _row_mean(table: Floats, row: int) -> float:
    total = 0.0
    for column in range(table.shape[1]):
        total += table[row, column]
    return total / int(table.shape[1])


@kernel
def channels_of(rewards: Floats) -> Floats:
    """Each row's rewards less their mean, and then ones, in fours: of shape (fours, rows, 4)."""
    rows, count = rewards.shape
    channels = empty((count // 4 + 1, rows, 4), np.float64)
    for row in range(rows):
        mean = _row_mean(rewards, row)
        for action in range(count):
            channels[action >> 2, row, action & 3] = rewards[row, action] - mean
        for spare in range(count & 3, 4):
            channels[-1, row, spare] = 1
    return channels


@kernel
def column_sums(table: Floats, rows: Ints) -> Floats:
    sums = zeros(table.shape[1], np.float64)
    for row in rows:
        for column in range(len(sums)):
            sums[column] += table[row, column]
    return sums


def moments_by_level(rewards: Floats, means: Floats, levels: Ints, count: int, rows: Ints) -> Floats:
    """For each action, the moments that `shrunk_means` takes, of its lead on these rows less its `means`."""
    moments = np.zeros((count, len(means), 3))
    _add_moments(rewards, means, levels, rows, moments)
    return moments.transpose(1, 2, 0).copy()


@bare_kernel
def _add_moments(rewards: Floats, means: Floats, levels: Ints, rows: Ints, moments: Floats) -> None:
    for row in rows:
        own = moments[levels[row]]
        mean = _row_mean(rewards, row)
        for action in range(len(means)):
            gap = rewards[row, action] - mean - means[action]
            own[action, 0] += 1
            own[action, 1] += gap
            own[action, 2] += gap * gap


def single_histograms(codes: Array, channels: Floats, size: int) -> Floats:
    """Sums of shape (channels, features, bins). `codes` are features by rows; see `channels_of`."""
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
    sums = np.zeros((len(channels), len(ones), size * size * 4))
    _add_up(codes, np.array([ones, others]), channels.reshape(len(channels), -1), size, sums)
    by_channel = np.moveaxis(sums.reshape(len(sums), len(ones), size, size, 4), 4, 1)
    return by_channel.reshape(-1, len(ones), size, size)


@kernel
def _add_up(codes: Array, pairs: Ints, channels: Floats, size: int, sums: Floats) -> None:
    """Channels are added in fours, for a block of rows at a time, which stays in the cache."""
    for start in range(0, codes.shape[1], _BLOCK):
        cells = empty(min(_BLOCK, codes.shape[1] - start), np.uint16)
        for pair in range(pairs.shape[1]):
            firsts = codes[pairs[0, pair], start:]
            seconds = codes[pairs[1, pair], start:]
            for row in range(len(cells)):
                cells[row] = (firsts[row] * size + seconds[row]) * 4
            for four in range(len(channels)):
                found = sums[four, pair]
                terms = channels[four, start * 4 :]
                for row in range(len(cells)):
                    add_four(found, cells[row], terms, row * 4)

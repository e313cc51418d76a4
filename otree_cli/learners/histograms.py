"""Sums by bin, for the search for a rule. `codes` are features by rows, and `channels` rows by sums."""

import numpy as np

from otree_cli.core.arrays import Array, Floats
from otree_cli.core.compiling import kernel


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


@kernel
def single_histograms(codes: Array, channels: Floats, size: int) -> Floats:
    """Of shape (features, bins, channels)."""
    sums = np.zeros((len(codes), size, channels.shape[1]))
    for row in range(len(channels)):
        for feature in range(len(codes)):
            code = codes[feature, row]
            for channel in range(channels.shape[1]):
                sums[feature, code, channel] += channels[row, channel]
    return sums


@kernel
def joint_histograms(codes: Array, channels: Floats, size: int) -> Floats:
    """Of shape (features, channels, bins, features, bins)."""
    joint = np.zeros((len(codes), channels.shape[1], size, len(codes), size))
    for one in range(len(codes)):
        for other in range(one, len(codes)):
            sums = np.zeros((size, size, channels.shape[1]))
            for row in range(len(channels)):
                first = codes[one, row]
                second = codes[other, row]
                for channel in range(channels.shape[1]):
                    sums[first, second, channel] += channels[row, channel]
            for first, second, channel in np.ndindex(sums.shape):
                joint[one, channel, first, other, second] = sums[first, second, channel]
                joint[other, channel, second, one, first] = sums[first, second, channel]
    return joint

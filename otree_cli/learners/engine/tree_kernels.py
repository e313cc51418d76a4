"""The compiled steps of boosting: search for a tree, send rows through it, and give its leaves values.

A tree is oblivious: all nodes of a level ask the same question. The question is a mask over a column's 32
groups of bins, so a row's leaf takes a few instructions and no branch. Sums are of whole numbers, which add
up alike in any order and on any processor.
"""

from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.compiling import bare_kernel, inlined, kernel
from otree_cli.core.instructions import add_four, count_bits, empty, zeros

GROUPS = 32
_ALL_GROUPS = 2**GROUPS - 1
BLOCK = 64
"""A tree is searched on blocks of this many rows, or fewer in a small log."""
_COUNT_BITS = 26
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_UNIT = 1024.0
"""A row's residual, in 1 / `_UNIT` of a standard deviation, and its count share one integer."""
_CACHED_ROWS = 1024
_GAIN, _TOTAL, _COUNT, _NODE_TOTAL, _NODE_COUNT = range(5)
_ALWAYS_DEEP = 3
"""Levels that are grown even if they gain nothing, since two columns may matter only together."""
_LUCK = 8
"""A further level must gain this many variances of the noise, and four standard errors more."""


class Tree(NamedTuple):
    """A row goes right at a level if bit `(bin + offset) // 8` of the level's mask is set."""

    columns: Ints
    masks: Ints
    offset: Any


class Search(NamedTuple):
    """What a tree may ask of the rows."""

    columns: Ints
    bonuses: Floats
    """What is added to each column's gain, in units of the noise's variance."""
    numbers: int
    """Columns from this one on are categories, whose groups have no order."""
    teams: Ints
    """Each action's team. The search tells teams apart, and not the actions within one."""
    team_count: int
    depth: int
    offset: int
    noise: float
    penalty: float
    """So many imagined rows with no residual, in each leaf for each team."""


@inlined
def _packed(residual: float) -> Any:
    return (np.int64(np.float32(residual) * np.float32(_UNIT)) << _COUNT_BITS) + 1


@bare_kernel
def find_leaves(bins: Array, tree: Tree, start: int, leaves: Array) -> None:
    """The leaves of as many rows as `leaves` has, from `start`."""
    for row in range(len(leaves)):
        leaves[row] = 0
    for level in range(len(tree.columns)):
        line = bins[tree.columns[level]]
        mask = np.uint32(tree.masks[level])
        if mask and mask | (mask - np.uint32(1)) == _ALL_GROUPS:  # A threshold takes bytes alone.
            edge = np.uint8(8 * (GROUPS - count_bits(mask)))
            for row in range(np.uint64(len(leaves))):
                goes_right = np.uint8(line[np.uint64(start) + row] + np.uint8(tree.offset)) >= edge
                leaves[row] = np.uint8(2) * leaves[row] + np.uint8(goes_right)
            continue
        for row in range(np.uint64(len(leaves))):
            group = np.uint32(np.uint8(line[np.uint64(start) + row] + np.uint8(tree.offset)) >> np.uint8(3))
            leaves[row] = np.uint8(2) * leaves[row] + np.uint8(np.uint32(mask >> group) & np.uint32(1))


@kernel
def search_tree(
    bins: Array, residuals: Floats, actions: Ints, starts: Ints, size: int, search: Search
) -> Tree:
    """The greedy tree on the blocks of `size` rows at `starts`."""
    rows = len(starts) * size
    teams = search.team_count
    groups = empty((len(search.columns), rows), np.uint8)
    terms = empty(rows, np.int64)
    cells = empty(rows, np.uint32)
    for place in range(len(search.columns)):
        for block in range(len(starts)):
            column = np.uint64(search.columns[place])
            source = np.uint64(starts[block])
            target = np.uint64(block * size)
            for row in range(np.uint64(size)):
                groups[place, target + row] = np.uint8(
                    bins[column, source + row] + np.uint8(search.offset)
                ) >> np.uint8(3)
    for block in range(len(starts)):
        for row in range(size):
            at = np.uint64(starts[block] + row)
            terms[np.uint64(block * size + row)] = _packed(residuals[at])
            cells[np.uint64(block * size + row)] = search.teams[np.uint32(actions[at])] * GROUPS
    columns = zeros(search.depth, np.int32)
    masks = zeros(search.depth, np.uint32)
    sums = empty((2, (teams << search.depth) * GROUPS // 2), np.int64)
    for level in range(search.depth):
        size = (teams << level) * GROUPS
        best = -np.inf
        best_gain = 0.0
        chosen = 0
        for first in range(0, len(groups), 2):
            second = min(first + 1, len(groups) - 1)
            one, other, ones, others = groups[first], groups[second], sums[0], sums[1]
            for cell in range(size):
                ones[cell] = others[cell] = 0
            for row in range(rows):  # Two columns at once share the loading of each row.
                cell = cells[row]
                term = terms[row]
                ones[np.uint64(cell) + np.uint64(one[row])] += term
                others[np.uint64(cell) + np.uint64(other[row])] += term
            for place in range(first, second + 1):
                is_category = search.columns[place] >= search.numbers
                gain, mask = _best_mask(
                    sums[place - first][:size], teams, is_category, search.noise, search.penalty
                )
                if gain + search.bonuses[place] > best:
                    best = gain + search.bonuses[place]
                    best_gain = gain
                    chosen = place
                    masks[level] = mask
        freedom = max(teams - 1, 1) << level
        if best == -np.inf or (level >= _ALWAYS_DEEP and best_gain < _LUCK + 4 * np.sqrt(2 * freedom)):
            return Tree(columns[:level], masks[:level], search.offset)
        columns[level] = search.columns[chosen]
        mask = masks[level]
        for row in range(rows):
            cells[row] += np.uint32(size) * (np.uint32(mask >> np.uint32(groups[chosen, row])) & np.uint32(1))
    return Tree(columns, masks, search.offset)


@inlined
def _best_mask(sums: Ints, teams: int, is_category: bool, noise: float, penalty: float) -> tuple[float, int]:
    """The best split of a column, and its gain beyond what noise gives, in units of the noise's variance.

    `sums` has the shape (nodes, teams, groups). With several teams, only their differences count.
    """
    order = empty(GROUPS, np.int64)
    for place in range(GROUPS):
        order[place] = place
    if is_category:
        _order_levels(sums, order)
    # For the left side and then the right: the gains, and a team's and a node's totals and counts.
    table = zeros((5, 2 * GROUPS), np.float32)
    filled = zeros(GROUPS, np.int64)
    below = empty(GROUPS, np.int64)
    single_noise = np.float32(noise)
    for cell in range(len(sums) // GROUPS):
        running = 0
        for place in range(GROUPS):
            running += sums[np.uint64(cell * GROUPS + order[place])]
            below[place] = running
        for place in range(GROUPS):
            filled[place] += below[place] & _COUNT_MASK
            table[_TOTAL, place] = np.float32(below[place] >> _COUNT_BITS) / np.float32(_UNIT)
            table[_TOTAL, GROUPS + place] = np.float32((running - below[place]) >> _COUNT_BITS) / np.float32(
                _UNIT
            )
            table[_COUNT, place] = below[place] & _COUNT_MASK
            table[_COUNT, GROUPS + place] = (running - below[place]) & _COUNT_MASK
        for place in range(2 * GROUPS):
            total = table[_TOTAL, place]
            count = table[_COUNT, place]
            table[_GAIN, place] += (total * total - single_noise * count) / (count + np.float32(penalty))
            table[_NODE_TOTAL, place] += total
            table[_NODE_COUNT, place] += count
        if teams > 1 and cell % teams == teams - 1:
            for place in range(2 * GROUPS):
                total = table[_NODE_TOTAL, place]
                count = table[_NODE_COUNT, place]
                table[_GAIN, place] -= (total * total - single_noise * count) / (
                    count + np.float32(teams) * np.float32(penalty)
                )
                table[_NODE_TOTAL, place] = table[_NODE_COUNT, place] = 0
    best = -np.inf
    best_mask = 0
    mask = _ALL_GROUPS
    levels = 0
    for place in range(GROUPS):
        mask -= 1 << order[place]
        is_filled = filled[place] > (filled[place - 1] if place else 0)
        levels += is_filled
        gain = table[_GAIN, place] + table[_GAIN, GROUPS + place]
        if is_filled and filled[place] < filled[-1] and gain > best:
            best = gain
            best_mask = mask
    # Putting levels in order fits the noise, by about this much.
    charge = max(levels - 3, 0) if is_category else 0
    return (best - table[_GAIN, GROUPS - 1]) / single_noise - charge, best_mask


@inlined
def _order_levels(sums: Ints, order: Ints) -> None:
    """Put a category's groups in order of how like the most unusual one they are."""
    cells = len(sums) // GROUPS
    gaps = zeros((cells, GROUPS), np.float64)
    sizes = zeros(GROUPS, np.float64)
    for cell in range(cells):
        whole = 0
        for group in range(GROUPS):
            whole += sums[cell * GROUPS + group]
        mean = (whole >> _COUNT_BITS) / max(whole & _COUNT_MASK, 1)
        for group in range(GROUPS):
            term = sums[cell * GROUPS + group]
            gaps[cell, group] = (term >> _COUNT_BITS) - mean * (term & _COUNT_MASK)
            sizes[group] += term & _COUNT_MASK
    squares = zeros(GROUPS, np.float64)
    for cell in range(cells):
        for group in range(GROUPS):
            squares[group] += gaps[cell, group] ** 2 / (sizes[group] + 1)
    unusual = _largest(squares)
    likeness = zeros(GROUPS, np.float64)
    for cell in range(cells):
        for group in range(GROUPS):
            likeness[group] += gaps[cell, group] * gaps[cell, unusual] / (sizes[group] + 1)
    for place in range(GROUPS):
        order[place] = _largest(likeness)
        likeness[order[place]] = -np.inf


@inlined
def _largest(values: Floats) -> int:
    """`argmax`. A kernel with one of NumPy's reductions takes a tenth of a second longer to load."""
    best = 0
    for place in range(len(values)):
        best = place if values[place] > values[best] else best
    return best


@kernel
def leaf_sums(
    leaves: Array, residuals: Floats, actions: Ints, searched: Array, size: int, depth: int, count: int
) -> Floats:
    """The table of nodes that `leaf_values` takes. `searched` marks the blocks of `size` rows."""
    packed = zeros((2, count << depth), np.int64)
    for block in range(len(searched)):
        sums = packed[1 - searched[block]]
        for row in range(np.uint64(block * size), np.uint64(min(block * size + size, len(residuals)))):
            sums[np.uint64(leaves[row]) * np.uint64(count) + np.uint64(actions[row])] += _packed(
                residuals[row]
            )
    nodes = zeros((2, 2 << depth, count, 2), np.float64)
    for part in range(2):
        for cell in range(count << depth):
            node = (1 << depth) + cell // count
            while node:
                nodes[part, node, cell % count, 0] += (packed[part, cell] >> _COUNT_BITS) / _UNIT
                nodes[part, node, cell % count, 1] += packed[part, cell] & _COUNT_MASK
                node //= 2
    return nodes


@bare_kernel
def subtract_leaves(leaves: Array, values: Floats, actions: Ints, residuals: Floats) -> None:
    """Take each row's value off its residual."""
    for row in range(len(residuals)):
        residuals[row] -= values[leaves[row], np.uint32(actions[row])]


@kernel
def add_trees(
    bins: Array, starts: Ints, columns: Ints, masks: Ints, offsets: Ints, values: Floats, sums: Floats
) -> None:
    """Add the trees' values to `sums`. Both have a line for each four outputs, which lie side by side."""
    for start in range(0, bins.shape[1], _CACHED_ROWS):
        leaves = empty(min(_CACHED_ROWS, bins.shape[1] - start), np.uint8)
        first = 0
        for number in range(len(offsets)):
            levels = slice(starts[number], starts[number + 1])
            find_leaves(bins, Tree(columns[levels], masks[levels], np.int64(offsets[number])), start, leaves)
            for four in range(len(sums)):
                table = values[four][4 * first :]
                target = sums[four][4 * start :]
                for row in range(len(leaves)):
                    add_four(target, 4 * row, table, 4 * leaves[row])
            first += 1 << (starts[number + 1] - starts[number])

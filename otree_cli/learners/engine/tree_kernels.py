"""The compiled steps of boosting: search for a tree, send rows through it, and give its leaves values.

A tree is oblivious: all nodes of a level ask the same question. The question is a mask over a column's 32
groups of bins, so a row's leaf takes a few instructions and no branch. Sums are of whole numbers, which add
up alike in any order and on any processor.
"""

from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.compiling import inlined, kernel

GROUPS = 32
BLOCK = 64
"""A tree is searched on blocks of this many rows, or fewer in a small log."""
_COUNT_BITS = 26
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_UNIT = 1024.0
"""A row's residual, in 1 / `_UNIT` of a standard deviation, and its count share one integer."""
_CACHED_ROWS = 4096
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


@inlined
def _descend(bins: Array, mask: int, offset: int, leaves: Array) -> None:
    for row in range(len(leaves)):
        group = np.uint32(np.uint8(bins[row] + np.uint8(offset)) >> np.uint8(3))
        leaves[row] = np.uint8(2) * leaves[row] + np.uint8(np.uint32(np.uint32(mask) >> group) & np.uint32(1))


@kernel
def find_leaves(bins: Array, tree: Tree, start: int, leaves: Array) -> None:
    """The leaves of as many rows as `leaves` has, from `start`."""
    leaves[:] = 0
    for level in range(len(tree.columns)):
        _descend(
            bins[tree.columns[level], start : start + len(leaves)], tree.masks[level], tree.offset, leaves
        )


@kernel
def search_tree(
    bins: Array, residuals: Floats, actions: Ints, starts: Ints, size: int, search: Search
) -> Tree:
    """The greedy tree on the blocks of `size` rows at `starts`."""
    rows = len(starts) * size
    teams = search.team_count
    groups = np.empty((len(search.columns), rows), np.uint8)
    terms = np.empty(rows, np.int64)
    cells = np.empty(rows, np.uint32)
    for place in range(len(search.columns)):
        for block in range(len(starts)):
            source = bins[search.columns[place], starts[block] : starts[block] + size]
            target = groups[place, block * size : (block + 1) * size]
            for row in range(size):
                target[row] = np.uint8(source[row] + np.uint8(search.offset)) >> np.uint8(3)
    for block in range(len(starts)):
        for row in range(size):
            at = np.uint64(starts[block] + row)
            terms[np.uint64(block * size + row)] = _packed(residuals[at])
            cells[np.uint64(block * size + row)] = search.teams[np.uint32(actions[at])] * GROUPS
    columns = np.zeros(search.depth, np.int32)
    masks = np.zeros(search.depth, np.uint32)
    sums = np.empty((2, (teams << search.depth) * GROUPS // 2), np.int64)
    for level in range(search.depth):
        size = (teams << level) * GROUPS
        best = -np.inf
        best_gain = 0.0
        chosen = 0
        for first in range(0, len(groups), 2):
            second = min(first + 1, len(groups) - 1)
            sums[:, :size] = 0
            _add_up(groups[first], groups[second], cells, terms, sums[0], sums[1])
            for place in range(first, second + 1):
                is_category = search.columns[place] >= search.numbers
                gain, mask = _best_mask(sums[place - first, :size], teams, is_category, search)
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


@kernel
def _add_up(one: Array, other: Array, cells: Ints, terms: Ints, ones: Ints, others: Ints) -> None:
    """The histograms of two columns at once, which share the loading of each row."""
    for row in range(len(terms)):
        cell = np.uint64(cells[row])
        term = terms[row]
        ones[cell + np.uint64(one[row])] += term
        others[cell + np.uint64(other[row])] += term


@kernel
def _best_mask(sums: Ints, teams: int, is_category: bool, search: Search) -> tuple[float, int]:
    """The best split of a column, and its gain beyond what noise gives, in units of the noise's variance.

    `sums` has the shape (nodes, teams, groups). With several teams, only their differences count.
    """
    order = _ordered_levels(sums, teams) if is_category else np.arange(GROUPS)
    # For the left side and the right: the gains, and a node's totals over the teams.
    gains = np.zeros((2, GROUPS), np.float32)
    totals, counts, node_totals, node_counts = np.zeros((4, 2, GROUPS), np.float32)
    filled = np.zeros(GROUPS, np.int64)
    below = np.empty(GROUPS, np.int64)
    noise = np.float32(search.noise)
    penalty = np.float32(search.penalty)
    for cell in range(len(sums) // GROUPS):
        running = 0
        for place in range(GROUPS):
            running += sums[np.uint64(cell * GROUPS + order[place])]
            below[place] = running
        for place in range(GROUPS):
            filled[place] += below[place] & _COUNT_MASK
            totals[0, place] = np.float32(below[place] >> _COUNT_BITS) / np.float32(_UNIT)
            totals[1, place] = np.float32((running - below[place]) >> _COUNT_BITS) / np.float32(_UNIT)
            counts[0, place] = below[place] & _COUNT_MASK
            counts[1, place] = (running - below[place]) & _COUNT_MASK
        _add_gains(totals.ravel(), counts.ravel(), noise, penalty, np.float32(1), gains.ravel())
        if teams > 1:
            for side in range(2):
                for place in range(GROUPS):
                    node_totals[side, place] += totals[side, place]
                    node_counts[side, place] += counts[side, place]
            if cell % teams == teams - 1:
                shared = np.float32(teams) * penalty
                _add_gains(
                    node_totals.ravel(), node_counts.ravel(), noise, shared, np.float32(-1), gains.ravel()
                )
                node_totals[:] = 0
                node_counts[:] = 0
    best = -np.inf
    best_mask = 0
    mask = (1 << GROUPS) - 1
    levels = 0
    for place in range(GROUPS):
        mask -= 1 << order[place]
        is_filled = filled[place] > (filled[place - 1] if place else 0)
        levels += is_filled
        if is_filled and filled[place] < filled[-1] and gains[0, place] + gains[1, place] > best:
            best = gains[0, place] + gains[1, place]
            best_mask = mask
    # Putting levels in order fits the noise, by about this much.
    charge = max(levels - 3, 0) if is_category else 0
    return (best - gains[0, -1]) / noise - charge, best_mask


@kernel
def _add_gains(totals: Floats, counts: Floats, noise: Any, penalty: Any, sign: Any, gains: Floats) -> None:
    for place in range(len(gains)):
        gains[place] += (
            sign * (totals[place] * totals[place] - noise * counts[place]) / (counts[place] + penalty)
        )


@kernel
def _ordered_levels(sums: Ints, teams: int) -> Ints:
    """A category's groups, in order of how like the most unusual one they are."""
    cells = len(sums) // GROUPS
    gaps = np.empty((cells, GROUPS))
    sizes = np.ones(GROUPS)
    for cell in range(cells):
        whole = 0
        for group in range(GROUPS):
            whole += sums[cell * GROUPS + group]
        mean = (whole >> _COUNT_BITS) / max(whole & _COUNT_MASK, 1)
        for group in range(GROUPS):
            term = sums[cell * GROUPS + group]
            gaps[cell, group] = (term >> _COUNT_BITS) - mean * (term & _COUNT_MASK)
            sizes[group] += term & _COUNT_MASK
    squares = np.zeros(GROUPS)
    for cell in range(cells):
        for group in range(GROUPS):
            squares[group] += gaps[cell, group] ** 2 / sizes[group]
    unusual = _largest(squares)
    likeness = np.zeros(GROUPS)
    for cell in range(cells):
        for group in range(GROUPS):
            likeness[group] += gaps[cell, group] * gaps[cell, unusual] / sizes[group]
    order = np.empty(GROUPS, np.int64)
    for place in range(GROUPS):
        order[place] = _largest(likeness)
        likeness[order[place]] = -np.inf
    return order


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
    packed = np.zeros((2, count << depth), np.int64)
    for block in range(len(searched)):
        sums = packed[1 - searched[block]]
        for row in range(np.uint64(block * size), np.uint64(min(block * size + size, len(residuals)))):
            sums[np.uint64(leaves[row]) * np.uint64(count) + np.uint64(actions[row])] += _packed(
                residuals[row]
            )
    nodes = np.zeros((2, 2 << depth, count, 2))
    for part in range(2):
        for cell in range(count << depth):
            node = (1 << depth) + cell // count
            while node:
                nodes[part, node, cell % count, 0] += (packed[part, cell] >> _COUNT_BITS) / _UNIT
                nodes[part, node, cell % count, 1] += packed[part, cell] & _COUNT_MASK
                node //= 2
    return nodes


@kernel
def subtract_leaves(leaves: Array, values: Floats, actions: Ints, residuals: Floats) -> None:
    """Take each row's value off its residual."""
    flat = values.ravel()
    count = np.uint64(values.shape[1])
    for row in range(len(residuals)):
        residuals[row] -= flat[np.uint64(leaves[row]) * count + np.uint64(actions[row])]


@kernel
def add_trees(
    bins: Array, starts: Ints, columns: Ints, masks: Ints, offsets: Ints, values: Floats, sums: Floats
) -> None:
    """Add the trees' values to `sums`, of shape (outputs, rows). A tree's levels begin at its start."""
    for start in range(0, bins.shape[1], _CACHED_ROWS):
        leaves = np.empty(min(_CACHED_ROWS, bins.shape[1] - start), np.uint8)
        first = 0
        for number in range(len(offsets)):
            levels = slice(starts[number], starts[number + 1])
            find_leaves(bins, Tree(columns[levels], masks[levels], np.int64(offsets[number])), start, leaves)
            for output in range(len(sums)):
                table = values[output, first:]
                target = sums[output, start:]
                for row in range(len(leaves)):
                    target[row] += table[leaves[row]]
            first += 1 << (starts[number + 1] - starts[number])

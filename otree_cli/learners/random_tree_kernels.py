"""The compiled steps that grow an extremely randomised tree.

A node draws its cuts first, and one pass over its rows then tries those of `LANES` columns at once. Sums are
of whole numbers, which add up alike in any order and on any processor.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from otree_cli.core import lanes
from otree_cli.core.arrays import Array, Floats, Ints, Rows
from otree_cli.core.compiling import bare_kernel, inlined, pasted_kernel
from otree_cli.core.lanes import LANES
from otree_cli.learners.trees import Nodes, sparse_cell

_WIDE = 200
"""Past this many columns, a sparse matrix offers only columns that have a cell in the node."""
_VISITED = 2**31
"""This plus a node's place in the order of growth marks its rows, and is no leaf's entry."""
_LANES = np.uint64(LANES)
_SUMS = np.uint64(2 * LANES)
TERM = np.dtype(
    [("sum", np.int32), ("weight", np.int32), ("output", np.uint32), ("node", np.uint32)], align=True
)
"""A row's weighted target and weight, in whole units; its class; and its node, or last its leaf's entry."""
Scratch: TypeAlias = tuple[Array, Ints, Floats, Ints, Ints, Ints, Ints, Ints, Ints]
Sparse: TypeAlias = tuple[Rows, Rows]
"""A sparse matrix by row, and by column."""


@inlined
def _unit(largest: float) -> float:
    """The step to which values are rounded."""
    return math.ldexp(1.0, math.ceil(math.log2(largest) - 28.5))


@pasted_kernel
def _uniform(state: Ints) -> float:
    """The SplitMix64 generator, which gives the same trees under every version of NumPy and numba."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) / 2.0**53


@pasted_kernel
def _fill_lane(
    cells: Floats, lane: Any, sparse: Sparse, column: int, rows: Ints, terms: Array, node: int
) -> tuple[Any, Any]:
    """Write a sparse column's cells of a node's `rows` into an empty lane. Returns their range."""
    (indptr, indices, data), (starts, column_rows, column_data) = sparse
    lowest = np.float32(np.inf)
    highest = -lowest
    filled = 0
    reads_column = starts[column + 1] - starts[column] < 10 * len(rows)  # A small node looks its rows up.
    for place in range(starts[column + 1] - starts[column] if reads_column else len(rows)):
        row: Any = np.uint32(column_rows[starts[column] + place] if reads_column else rows[place])
        if terms[row].node == node:
            stored = (
                column_data[starts[column] + place]
                if reads_column
                else sparse_cell(indptr, indices, data, row, column)
            )
            cells[row * _LANES + lane] = value = np.float32(stored)
            lowest = min(lowest, value)
            highest = max(highest, value)
            filled += 1
    if filled < len(rows):
        return min(lowest, np.float32(0)), max(highest, np.float32(0))
    return lowest, highest


@pasted_kernel
def _add_up(terms: Array, rows: Ints, node: int, sums: Ints, present: Ints, seen_in: Ints) -> tuple[int, int]:
    """Fill in each class's sum, and the classes in the rows' order. Returns the weight and their number."""
    weight = total = 0
    if len(sums) == 2:  # One class, and the spare place.
        for row in rows:
            weight += terms[row].weight
            total += terms[row].sum
        sums[0] = total
        present[0] = 0
        return weight, 1
    kinds = 0
    for row in rows:
        term = terms[row]
        if seen_in[term.output] != node:
            seen_in[term.output] = node
            sums[term.output] = 0
            present[kinds] = term.output
            kinds += 1
        sums[term.output] += term.sum
        weight += term.weight
    return weight, kinds


@pasted_kernel
def _targets_differ(terms: Array, rows: Ints) -> bool:
    first = terms[rows[0]]
    for row in rows:
        term = terms[row]
        if (
            abs(float(term.sum) * first.weight - float(first.sum) * term.weight)
            > 1e-6 * term.weight * first.weight
        ):
            return True
    return False


@pasted_kernel
def _add_up_left(
    cells: Floats, terms: Array, rows: Ints, present: Ints, cuts: Floats, first: Any, leaf: int, left: Ints
) -> None:
    """Fill in lanes of the rows to the left of the cuts, of their weight, and of each class's sum."""
    limits = lanes.load(cuts, first)
    counts = weights = sums = lanes.zeros_for(left)
    if len(present) == 1:
        for row in rows:
            line = lanes.load(cells, row * _LANES)
            weights = lanes.add_up_to(weights, terms[row].weight, line, limits)
            sums = lanes.add_up_to(sums, terms[row].sum, line, limits)
        lanes.store(left, _SUMS + np.uint64(present[0]) * _LANES, sums)
    else:
        for output in present:
            lanes.store(left, _SUMS + np.uint64(output) * _LANES, sums)
        for row in rows:
            line = lanes.load(cells, row * _LANES)
            weights = lanes.add_up_to(weights, terms[row].weight, line, limits)
            at = _SUMS + terms[row].output * _LANES
            lanes.store(left, at, lanes.add_up_to(lanes.load(left, at), terms[row].sum, line, limits))
    if leaf > 1:  # Otherwise every cut leaves enough rows on each side.
        for row in rows:
            counts = lanes.add_up_to(counts, 1, lanes.load(cells, row * _LANES), limits)
        lanes.store(left, 0, counts)
    lanes.store(left, _LANES, weights)


@bare_kernel
def grow_tree(
    cells: Floats,
    sparse: Sparse | None,
    order: Ints,
    examples: tuple[Floats, Floats, Ints],
    limits: tuple[int, int, int],
    seed: int,
    scratch: Scratch,
    room: Nodes,
) -> tuple[int, int]:
    """Grow a tree into `room`, and rearrange `order`. Returns its numbers of nodes and of leaves' entries."""
    targets, row_weights, classes = examples
    terms, deck, by_lane, left, by_block, candidate_list, by_class, pending, state = scratch
    # A block's ranges and sums are worked out when a node, or a turn of its draws, first needs them.
    lows, highs, cuts = by_lane[0], by_lane[1], by_lane[2]
    ranged_in, summed_in = by_block[0], by_block[1]
    drawn_lanes, drawn_columns = candidate_list[0], candidate_list[1]
    node_sums, present, seen_in = by_class[0], by_class[1], by_class[2]
    columns = len(deck)
    width = len(node_sums) - 1
    feature, threshold, child, outputs, values = room
    leaf, tries, max_depth = limits
    largest_sum = largest_weight = 1e-100
    for row in order:
        largest_sum = max(largest_sum, abs(row_weights[row] * targets[row]))
        largest_weight = max(largest_weight, row_weights[row])
    sum_unit = _unit(largest_sum)
    weight_unit = _unit(largest_weight)
    for row in order:
        terms[row].sum = np.rint(row_weights[row] * targets[row] * (1 / sum_unit))
        terms[row].weight = max(np.rint(row_weights[row] * (1 / weight_unit)), 1.0)
        terms[row].output = classes[row]
    wide = False
    if sparse is not None:
        wide = columns > _WIDE
        for term in terms:
            term.node = 0
    most_draws = 2 * tries if wide else max(columns, tries) * (columns > 0)
    for column in range(0 if wide else columns):
        deck[column] = column
    for place in range(len(ranged_in)):
        ranged_in[place] = summed_in[place] = 0
    for output in range(width):
        seen_in[output] = 0
    state[0] = seed
    # For each node that waits: its number, the end of its rows, and its depth.
    pending[0] = pending[2] = 0
    pending[1] = len(order)
    waiting = nodes = 1
    entries = visit = turn = 0
    start = 0
    while waiting:
        waiting -= 1
        visit += 1
        node = pending[3 * waiting]
        rows = order[start : pending[3 * waiting + 1]]
        depth = pending[3 * waiting + 2]
        count = len(rows)
        weight, kinds = _add_up(terms, rows, visit, node_sums, present, seen_in)
        if sparse is not None:
            for row in rows:
                terms[row].node = _VISITED + visit
        mixed = kinds > 1 or _targets_differ(terms, rows)

        best = -1.0
        best_column = -1
        best_cut = np.float32(0)
        tried = drawn = top = 0
        while mixed and count >= 2 * leaf and depth < max_depth and tried < tries and drawn < most_draws:
            turn += 1
            candidates = 0
            last_draw = min(most_draws, drawn + columns)  # No lane is used twice in a turn.
            if sparse is not None:
                last_draw = min(most_draws, drawn + LANES)
                for row in rows:
                    lanes.store(cells, row * _LANES, lanes.zeros_for(cells))
            elif top:
                last_draw = min(most_draws, drawn + columns - top)
            while tried + candidates < tries and drawn < last_draw:
                column = 0
                if not wide:
                    pick = np.uint64(top + int(_uniform(state) * (columns - top)))
                    column = deck[pick]
                    deck[pick] = deck[np.uint64(top)]
                    deck[np.uint64(top)] = column
                    top = top + 1 if top + 1 < columns else 0
                drawn += 1
                if sparse is not None:
                    if wide:
                        indptr, indices, _ = sparse[0]
                        row = rows[int(_uniform(state) * count)]
                        cell = indptr[row] + int(_uniform(state) * (indptr[row + 1] - indptr[row]))
                        column = indices[cell] if cell < indptr[row + 1] else 0
                    base = np.uint64(0)
                    lane = np.uint64(last_draw - drawn)
                    lowest, highest = _fill_lane(cells, lane, sparse, column, rows, terms, _VISITED + visit)
                else:
                    lane = np.uint64(column)
                    block = lane // _LANES
                    base = block * _LANES * np.uint64(len(targets))
                    if ranged_in[block] != visit:
                        ranged_in[block] = visit
                        low = high = lanes.load(cells, base + rows[0] * _LANES)
                        for row in rows:
                            low = lanes.lower(low, lanes.load(cells, base + row * _LANES))
                            high = lanes.higher(high, lanes.load(cells, base + row * _LANES))
                        lanes.store(lows, block * _LANES, low)
                        lanes.store(highs, block * _LANES, high)
                    lowest = lows[lane]
                    highest = highs[lane]
                if lowest == highest:
                    continue
                # A cut between two rows' values seldom leaves one side too small, however skewed.
                if leaf > 1:
                    one = cells[base + rows[np.uint64(_uniform(state) * count)] * _LANES + lane % _LANES]
                    other = cells[base + rows[np.uint64(_uniform(state) * count)] * _LANES + lane % _LANES]
                    if one != other:
                        lowest = min(one, other)
                        highest = max(one, other)
                cut = np.float32(lowest + _uniform(state) * (float(highest) - float(lowest)))
                cuts[lane] = cut if cut < highest else lowest
                drawn_lanes[np.uint64(candidates)] = lane
                drawn_columns[np.uint64(candidates)] = column
                candidates += 1
            for candidate in range(np.uint64(candidates)):
                lane = np.uint64(drawn_lanes[candidate])
                block = lane // _LANES
                first_sum = block * _LANES * np.uint64(width + 2)
                if summed_in[block] != turn:
                    summed_in[block] = turn
                    own = cells[block * _LANES * np.uint64(len(targets)) :]
                    _add_up_left(
                        own, terms, rows, present[:kinds], cuts, block * _LANES, leaf, left[first_sum:]
                    )
                at = first_sum + lane % _LANES
                if leaf > 1 and not leaf <= left[at] <= count - leaf:
                    continue
                tried += 1
                merit = 0.0
                for kind in range(np.uint64(kinds)):
                    present_class = np.uint64(present[kind])
                    on_left = float(left[at + _SUMS + present_class * _LANES])
                    on_right = node_sums[present_class] - on_left
                    merit += on_left**2 / left[at + _LANES] + on_right**2 / (weight - left[at + _LANES])
                if merit > best:
                    best = merit
                    best_column = drawn_columns[candidate]
                    best_cut = cuts[lane]

        threshold[node] = best_cut
        if best_column < 0:
            feature[node] = -kinds
            child[node] = entries
            for row in rows:
                terms[row].node = entries
            for kind in range(kinds):
                outputs[entries] = present[kind]
                mean = np.float32(node_sums[present[kind]] / weight)
                values[entries] = mean * np.float32(sum_unit / weight_unit)
                entries += 1
            start += count
            continue
        base = np.uint64(best_column // LANES * LANES * len(targets) + best_column % LANES)
        if sparse is not None:
            base = np.uint64(0)
            for row in rows:
                cells[row * _LANES] = 0
            _fill_lane(cells, base, sparse, best_column, rows, terms, _VISITED + visit)
        middle = np.uint64(0)
        # Swapping every time costs less than a branch that cannot be foreseen.
        for position in range(np.uint64(count)):
            row = rows[position]
            rows[position] = rows[middle]
            rows[middle] = row
            middle += np.uint64(cells[base + row * _LANES] <= best_cut)
        feature[node] = best_column
        child[node] = nodes
        pending[3 * waiting] = nodes + 1
        pending[3 * waiting + 3] = nodes
        pending[3 * waiting + 4] = start + np.int64(middle)
        pending[3 * waiting + 2] = pending[3 * waiting + 5] = depth + 1
        waiting += 2
        nodes += 2
    return nodes, entries


@pasted_kernel
def leaf_value(cells: Floats, size: int, row: int, tree: Nodes) -> float:
    """The first value in the leaf of one of a dense `Grower`'s rows."""
    feature, threshold, child, _, values = tree
    node = 0
    while feature[node] >= 0:
        cell = cells[(feature[node] // LANES * size + row) * LANES + feature[node] % LANES]
        node = child[node] + (cell > threshold[node])
    return float(values[child[node]])

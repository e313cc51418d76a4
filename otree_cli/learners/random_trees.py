"""The compiled grower of extremely randomised trees (Geurts, Ernst and Wehenkel 2006).

Forests here are thousands of small trees, where scikit-learn's cost for each call would dominate;
benchmarks/parts.py measures the gain. A node draws its cuts first, and one pass over its rows then tries
those of `LANES` columns at once. Sums are of whole numbers, which add up alike on any processor.
"""

import math
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from otree_cli.core import lanes
from otree_cli.core.arrays import Array, Floats, Ints, Matrix, Rows, is_dense
from otree_cli.core.compiling import bare_kernel, inlined, kernel, pasted_kernel
from otree_cli.core.instructions import empty, zeros
from otree_cli.core.lanes import LANES
from otree_cli.learners.trees import Nodes, Trees, sparse_cell

_WIDE = 200
"""Past this many columns, a sparse matrix offers only columns that have a cell in the node."""
_LANES = np.uint64(LANES)
_SUMS = np.uint64(2 * LANES)
_TERM = np.dtype(
    [("sum", np.int32), ("weight", np.int32), ("output", np.uint32), ("node", np.uint32)], align=True
)
"""A row's weighted target and its weight, in whole units; its class; and the latest node that it was in."""
_Sparse: TypeAlias = tuple[Rows, Rows]
"""A sparse matrix by row, and by column."""


class Examples(NamedTuple):
    """Weighted targets, each for its class's output and 0 for the rest. Targets of 1 give class shares."""

    targets: Floats
    weights: Floats
    classes: Ints
    width: int

    @classmethod
    def of(cls, targets: Floats, weights: Floats | None, classes: Ints | None = None, width: int = 1) -> Self:
        weights = np.ones(len(targets)) if weights is None else np.require(weights, np.float64, ["C", "W"])
        classes = np.zeros(len(targets), np.uint32) if classes is None else classes.astype(np.uint32)
        return cls(np.require(targets, np.float64, ["C", "W"]), weights, classes, width)


class Limits(NamedTuple):
    """The fewest rows in a leaf, the random cuts tried at a node, and the most levels."""

    leaf: int
    tries: int
    depth: int


class Grower(NamedTuple):
    """Rows to grow trees on. Positions count from 0 within them."""

    cells: Floats
    """Blocks of `LANES` columns, each row by row. For a sparse matrix, one block that nodes fill in."""
    sparse: _Sparse | None
    size: int
    columns: int

    @classmethod
    def of(cls, features: Matrix, rows: Ints) -> "Grower":
        part = features[rows]
        size, columns = part.shape
        if not is_dense(part):
            by_row, by_column = ((form.indptr, form.indices, form.data) for form in (part, part.tocsc()))
            return cls(lanes.aligned_zeros(size), (by_row, by_column), size, columns)
        cells = lanes.aligned_zeros(-(-columns // LANES) * size)
        for start in range(0, columns, LANES):
            block = cells[start * size : (start + LANES) * size].reshape(size, LANES)
            block[:, : columns - start] = part[:, start : start + LANES]
        return cls(cells, None, size, columns)

    def grow(self, examples: Examples, limits: Limits, seed: int, positions: Ints | None = None) -> Trees:
        """One tree whose leaves hold weighted mean targets. `positions` picks the rows to use."""
        order = np.arange(self.size, dtype=np.uint32) if positions is None else positions.astype(np.uint32)
        room = empty_nodes(len(order))
        nodes, entries = grow_tree(self.cells, self.sparse, self.columns, order, examples, limits, seed, room)
        return Trees(np.zeros(1, np.int32), *copy_nodes(room, 0, nodes, entries), width=examples.width)


def empty_nodes(rows: int) -> Nodes:
    """Room for trees on so many rows in all."""
    feature, child, outputs = np.empty((3, 2 * rows + 2), np.int32)
    threshold, values = np.empty((2, 2 * rows + 2), np.float32)
    return feature, threshold, child, outputs, values


def copy_nodes(room: Nodes, start: int, nodes: int, entries: int) -> Nodes:
    """The tree that has so many nodes, and so many entries in its leaves, from `start` on."""
    feature, threshold, child, outputs, values = room
    inner = slice(start, start + nodes)
    leaves = slice(start, start + entries)
    return (
        feature[inner].copy(),
        threshold[inner].copy(),
        child[inner].copy(),
        outputs[leaves].copy(),
        values[leaves].copy(),
    )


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
    cells: Floats, lane: Any, sparse: _Sparse, column: int, rows: Ints, terms: Array, node: int
) -> tuple[Any, Any]:
    """Write a sparse column's cells of a node's `rows` into an empty lane. Returns their lowest and highest."""
    (indptr, indices, data), (starts, column_rows, column_data) = sparse
    lowest = np.float32(np.inf)
    highest = -lowest
    filled = 0
    reads_column = starts[column + 1] - starts[column] < 10 * len(rows)  # A small node looks its rows up.
    for place in range(starts[column + 1] - starts[column] if reads_column else len(rows)):
        row = np.uint32(column_rows[starts[column] + place] if reads_column else rows[place])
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


@bare_kernel
def _add_up(terms: Array, rows: Ints, node: int, sums: Ints, present: Ints, seen_in: Ints) -> tuple[int, int]:
    """Fill in each class's sum, and the classes in the order of the rows. Returns the weight and their number."""
    weight = total = 0
    if len(sums) == 1:
        for row in rows:
            weight += terms[row].weight
            total += terms[row].sum
        sums[0] = total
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


@inlined
def _add_up_left(
    cells: Floats, terms: Array, rows: Ints, present: Ints, cuts: Floats, first: Any, left: Ints
) -> None:
    """Fill in lanes of the rows to the left of the cuts, of their weight, and of each class's sum."""
    limits = lanes.load(cuts, first)
    counts = weights = sums = lanes.zeros_for(left)
    if len(present) == 1:
        for row in rows:
            line = lanes.load(cells, row * _LANES)
            counts = lanes.add_up_to(counts, 1, line, limits)
            weights = lanes.add_up_to(weights, terms[row].weight, line, limits)
            sums = lanes.add_up_to(sums, terms[row].sum, line, limits)
        lanes.store(left, _SUMS + present[0] * _LANES, sums)
    else:
        for output in present:
            lanes.store(left, _SUMS + output * _LANES, sums)
        for row in rows:
            line = lanes.load(cells, row * _LANES)
            counts = lanes.add_up_to(counts, 1, line, limits)
            weights = lanes.add_up_to(weights, terms[row].weight, line, limits)
            at = _SUMS + terms[row].output * _LANES
            lanes.store(left, at, lanes.add_up_to(lanes.load(left, at), terms[row].sum, line, limits))
    lanes.store(left, 0, counts)
    lanes.store(left, _LANES, weights)


@kernel
def grow_tree(
    cells: Floats,
    sparse: _Sparse | None,
    columns: int,
    order: Ints,
    examples: Examples,
    limits: Limits,
    seed: int,
    room: Nodes,
) -> tuple[int, int]:
    """Grow a tree into `room`, and rearrange `order`. Returns the numbers of nodes and of entries in leaves."""
    targets, row_weights, classes, width = examples
    feature, threshold, child, outputs, values = room
    leaf, tries, max_depth = limits
    largest_sum = largest_weight = 1e-100
    for row in order:
        largest_sum = max(largest_sum, abs(row_weights[row] * targets[row]))
        largest_weight = max(largest_weight, row_weights[row])
    sum_unit = _unit(largest_sum)
    weight_unit = _unit(largest_weight)
    terms = empty(len(targets), _TERM)
    if sparse is not None:
        for term in terms:
            term.node = 0
    for row in order:
        terms[row].sum = np.rint(row_weights[row] * targets[row] * (1 / sum_unit))
        terms[row].weight = max(np.rint(row_weights[row] * (1 / weight_unit)), 1.0)
        terms[row].output = classes[row]
    wide = False
    blocks = (columns + LANES - 1) // LANES
    if sparse is not None:
        wide = columns > _WIDE
        blocks = 1
    most_draws = 2 * tries if wide else max(columns, tries)
    deck = zeros(0 if wide else columns, np.int64)
    for column in range(len(deck)):
        deck[column] = column
    # These have a place for each lane. A block's ranges and sums are worked out when they are first needed.
    lows = zeros(blocks * LANES, np.float32)
    highs = zeros(blocks * LANES, np.float32)
    cuts = zeros(blocks * LANES, np.float32)
    left = empty(blocks * (width + 2) * LANES, np.int64)
    ranged_in = zeros(blocks, np.int64)
    summed_in = zeros(blocks, np.int64)
    drawn_lanes = zeros(tries, np.uint64)
    drawn_columns = zeros(tries, np.int64)
    node_sums = zeros(width, np.int64)
    present = zeros(width + 1, np.uint64)
    seen_in = zeros(width, np.int64)
    state = zeros(1, np.uint64)
    state[0] = seed
    pending = empty(3 * len(order) + 3, np.int64)  # For each node that waits: its number, end and depth.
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
                terms[row].node = visit
        mixed = kinds > 1 or _targets_differ(terms, rows)

        best = -1.0
        best_column = -1
        best_cut = np.float32(0)
        tried = drawn = 0
        while mixed and count >= 2 * leaf and depth < max_depth and tried < tries and drawn < most_draws:
            turn += 1
            candidates = 0
            last_draw = min(most_draws, drawn + columns)  # No lane is used twice in a turn.
            if sparse is not None:
                last_draw = min(most_draws, drawn + LANES)
                for row in rows:
                    lanes.store(cells, row * _LANES, lanes.zeros_for(cells))
            elif drawn:
                last_draw = min(most_draws, drawn + columns - drawn % columns)
            while tried + candidates < tries and drawn < last_draw:
                column = 0
                if not wide:
                    top = drawn if drawn < columns else drawn % columns
                    pick = np.uint64(top + int(_uniform(state) * (columns - top)))
                    column = deck[pick]
                    deck[pick] = deck[np.uint64(top)]
                    deck[np.uint64(top)] = column
                drawn += 1
                if sparse is not None:
                    if wide:
                        indptr, indices, _ = sparse[0]
                        row = rows[int(_uniform(state) * count)]
                        cell = indptr[row] + int(_uniform(state) * (indptr[row + 1] - indptr[row]))
                        column = indices[cell] if cell < indptr[row + 1] else 0
                    base = np.uint64(0)
                    lane = np.uint64(last_draw - drawn)
                    lowest, highest = _fill_lane(cells, lane, sparse, column, rows, terms, visit)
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
                if (
                    leaf > 1
                ):  # A cut between two rows' values seldom leaves one side too small, however skewed.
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
                lane = drawn_lanes[candidate]
                block = lane // _LANES
                first_sum = block * _LANES * np.uint64(width + 2)
                if summed_in[block] != turn:
                    summed_in[block] = turn
                    own = cells[block * _LANES * np.uint64(len(targets)) :]
                    _add_up_left(own, terms, rows, present[:kinds], cuts, block * _LANES, left[first_sum:])
                at = first_sum + lane % _LANES
                if not leaf <= left[at] <= count - leaf:
                    continue
                tried += 1
                merit = 0.0
                for kind in range(np.uint64(kinds)):
                    on_left = float(left[at + _SUMS + present[kind] * _LANES])
                    on_right = node_sums[present[kind]] - on_left
                    merit += on_left**2 / left[at + _LANES] + on_right**2 / (weight - left[at + _LANES])
                if merit > best:
                    best = merit
                    best_column = drawn_columns[candidate]
                    best_cut = cuts[lane]

        threshold[node] = best_cut
        if best_column < 0:
            feature[node] = -kinds
            child[node] = entries
            for kind in range(kinds):
                outputs[entries] = present[kind]
                values[entries] = np.float32(node_sums[present[kind]] / weight) * np.float32(
                    sum_unit / weight_unit
                )
                entries += 1
            start += count
            continue
        base = np.uint64(best_column // LANES * LANES * len(targets) + best_column % LANES)
        if sparse is not None:
            base = np.uint64(0)
            for row in rows:
                cells[row * _LANES] = 0
            _fill_lane(cells, base, sparse, best_column, rows, terms, visit)
        middle = np.uint64(0)
        for at in range(
            np.uint64(count)
        ):  # Swapping every time costs less than a branch that cannot be foreseen.
            row = rows[at]
            rows[at] = rows[middle]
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

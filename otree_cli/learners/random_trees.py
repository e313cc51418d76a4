"""The compiled grower of extremely randomised trees (Geurts, Ernst and Wehenkel 2006).

Forests here are thousands of small trees, where scikit-learn's cost for each call would dominate;
benchmarks/parts.py measures the gain.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, Rows, is_dense
from otree_cli.core.compiling import finite_kernel, inlined, kernel
from otree_cli.core.instructions import WINDOW, at_most, count_bits
from otree_cli.learners.trees import Nodes, Trees, sparse_cell

_WIDE = 200
"""Past this many columns, a sparse matrix offers only columns that have a cell in the node."""
_MOST_COUNTED = 128
"""Up to so many classes, a bit for each row and class is the quickest way to count them."""


class Examples(NamedTuple):
    """Weighted targets, each for its class's output and 0 for the rest. Targets of 1 give class shares."""

    targets: Floats
    weights: Floats
    classes: Ints
    width: int

    @classmethod
    def of(cls, targets: Floats, weights: Floats | None, classes: Ints | None = None, width: int = 1) -> Self:
        weights = np.ones(len(targets)) if weights is None else np.require(weights, np.float64, ["C", "W"])
        classes = np.zeros(len(targets), np.int32) if classes is None else classes.astype(np.int32)
        return cls(np.require(targets, np.float64, ["C", "W"]), weights, classes, width)


class Limits(NamedTuple):
    """The fewest rows in a leaf, the random cuts tried at a node, and the most levels."""

    leaf: int
    tries: int
    depth: int


class Grower(NamedTuple):
    """Rows to grow trees on, in the layout that is quickest to scan. Positions count from 0 within it."""

    by_column: Floats
    sparse_rows: Rows
    sparse_columns: Rows
    size: int
    columns: int

    @classmethod
    def of(cls, features: Matrix, rows: Ints) -> "Grower":
        if is_dense(features):
            nothing = (np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))
            return cls(column_major_rows(features, rows), nothing, nothing, len(rows), features.shape[1])
        part = features[rows]
        by_row, by_column = ((form.indptr, form.indices, form.data) for form in (part, part.tocsc()))
        return cls(np.zeros((0, 0), np.float32), by_row, by_column, len(rows), features.shape[1])

    def grow(self, examples: Examples, limits: Limits, seed: int, positions: Ints | None = None) -> Trees:
        """One tree whose leaves hold weighted mean targets. `positions` picks the rows to use."""
        order = np.arange(self.size, dtype=np.int32) if positions is None else positions.astype(np.int32)
        nodes = grow_tree(self, order, examples, limits, seed)
        return Trees(np.zeros(1, np.int32), *nodes, width=examples.width)


@inlined
def _unit(largest: float) -> float:
    """The step to which values are rounded. Whole numbers add up alike in any order, and on any processor."""
    return 2.0 ** math.ceil(math.log2(largest) - 28.5)


@kernel
def column_major_rows(features: Floats, rows: Ints) -> Floats:
    """The rows' features in single precision, of shape (columns, rows)."""
    block = np.empty((features.shape[1], len(rows)), np.float32)
    for position in range(len(rows)):
        for column in range(features.shape[1]):
            block[column, position] = features[rows[position], column]
    return block


@inlined
def _uniform(state: Ints) -> float:
    """The SplitMix64 generator, which gives the same trees under every version of NumPy and numba."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@finite_kernel
def grow_tree(grower: Grower, order: Ints, examples: Examples, limits: Limits, seed: int) -> Nodes:
    """`Grower.grow`, for other kernels. It rearranges `order`."""
    by_column, (indptr, indices, data), (column_starts, column_rows, column_data), _, columns = grower
    targets, row_weights, row_classes, width = examples
    leaf, tries, max_depth = limits
    size = len(order)
    sparse = len(indptr) > 0
    largest_sum = largest_weight = 1e-100
    for row in order:
        largest_sum = max(largest_sum, abs(row_weights[row] * targets[row]))
        largest_weight = max(largest_weight, row_weights[row])
    sum_unit = _unit(largest_sum)
    weight_unit = _unit(largest_weight)
    # These run parallel to `order`, and are rearranged with it.
    classes = np.empty(size, np.int32)
    sums = np.empty(size, np.int32)
    weights = np.empty(size, np.int32)
    alike = True  # Whether rows differ in their class alone, as in a plain multiclass forest.
    for at, row in enumerate(order):
        classes[at] = row_classes[row]
        sums[at] = np.rint(row_weights[row] * targets[row] / sum_unit)
        weights[at] = max(np.rint(row_weights[row] / weight_unit), 1)
        alike &= sums[at] == sums[0] and weights[at] == weights[0]
    # Then every cut is valid, and counts give the sums.
    counting = alike and leaf == 1 and 1 < width <= _MOST_COUNTED and size > 0
    step = sums[0] if counting else 1
    places = np.full(len(indptr), -1, np.int32)  # Where each sparse row stands in `order`.
    wide = sparse and columns > _WIDE
    most_draws = 2 * tries if wide else max(columns, tries)
    feature = np.empty(2 * (size // leaf + 1), np.int32)
    child = np.empty_like(feature)
    threshold = np.zeros(len(feature), np.float32)
    outputs = np.empty(size, np.int32)
    values = np.empty(size, np.float32)
    stride = np.uint64(size + 2 * WINDOW)
    cells = np.empty(2 * int(stride), np.float32)  # The best column so far, and the one being tried.
    members = np.zeros((size // 64 + 1 if counting else 0, width), np.uint64)
    deck = np.arange(0 if wide else columns)
    node_sums = np.zeros(width, np.int64)
    left_sums = np.zeros(width, np.int64)
    present = np.empty(width + 1, np.int32)
    seen_at = np.full(width, -1)
    state = np.full(1, seed, np.uint64)
    pending = [(0, 0, size, 0)]
    nodes = 1
    entries = 0
    while len(pending) > 0:
        node, start, stop, depth = pending.pop()
        first = np.uint64(start)
        last = np.uint64(stop)
        count = stop - start
        words = np.uint64((count + 63) // 64)
        if sparse:
            for at in range(first, last):
                places[order[at]] = at
        weight = 0
        total = 0
        kinds = 0
        if counting:
            weight = count * weights[0]
        else:
            for at in range(first, last):
                weight += weights[at]
                total += sums[at]
        if width == 1:
            node_sums[0] = total
            present[0] = 0
            kinds = 1
        elif counting:
            for word in range(words):
                for kind in range(width):
                    members[word, kind] = 0
            for at in range(first, last):
                output = np.uint32(classes[at])
                present[kinds] = output
                kinds += seen_at[output] != node
                seen_at[output] = node
                offset = at - first
                members[offset >> np.uint64(6), output] |= np.uint64(1) << (offset & np.uint64(63))
            for kind in range(kinds):
                output = np.uint32(present[kind])
                node_sums[output] = 0
                for word in range(words):
                    node_sums[output] += count_bits(members[word, output]) * step
        else:
            for at in range(first, last):
                output = np.uint32(classes[at])
                if seen_at[output] != node:
                    seen_at[output] = node
                    node_sums[output] = 0
                    present[kinds] = output
                    kinds += 1
                node_sums[output] += sums[at]
        mixed = kinds > 1
        if not mixed and not alike:
            for at in range(first, last):
                gap = abs(float(sums[at]) * weights[first] - float(sums[first]) * weights[at])
                if gap > 1e-6 * weights[at] * weights[first]:
                    mixed = True
                    break

        best = -1.0
        best_column = -1
        best_cut = np.float32(0)
        slot = 0
        tried = 0
        drawn = 0
        splittable = mixed and count >= 2 * leaf and depth < max_depth
        while splittable and tried < tries and drawn < most_draws:
            if wide:
                row = order[start + int(_uniform(state) * count)]
                cell = indptr[row] + int(_uniform(state) * (indptr[row + 1] - indptr[row]))
                column = indices[cell] if cell < indptr[row + 1] else 0
            else:
                top = drawn if drawn < columns else drawn % columns
                pick = top + int(_uniform(state) * (columns - top))
                deck[top], deck[pick] = deck[pick], deck[top]
                column = deck[top]
            drawn += 1
            base = np.uint64(slot) * stride
            if not sparse:
                lowest = highest = by_column[np.uint64(column), np.uint32(order[first])]
                for at in range(first, last):
                    cells[base + at] = value = by_column[np.uint64(column), np.uint32(order[at])]
                    lowest = value if value < lowest else lowest
                    highest = value if value > highest else highest
            else:
                if column_starts[column + 1] - column_starts[column] < 10 * count:
                    for at in range(first, last):
                        cells[base + at] = 0
                    for cell in range(column_starts[column], column_starts[column + 1]):
                        place = places[column_rows[cell]]
                        if start <= place < stop and order[place] == column_rows[cell]:
                            cells[base + np.uint64(place)] = column_data[cell]
                else:  # A small node looks its rows up, rather than read a long column.
                    for at in range(first, last):
                        cells[base + at] = sparse_cell(indptr, indices, data, order[at], column)
                lowest = highest = cells[base + first]
                for at in range(first, last):
                    lowest = cells[base + at] if cells[base + at] < lowest else lowest
                    highest = cells[base + at] if cells[base + at] > highest else highest
            if lowest == highest:
                continue
            if leaf > 1:  # A cut between two rows' values seldom leaves one side too small, however skewed.
                one = cells[base + first + np.uint64(_uniform(state) * count)]
                other = cells[base + first + np.uint64(_uniform(state) * count)]
                if one != other:
                    lowest = min(one, other)
                    highest = max(one, other)
            cut = np.float32(lowest + _uniform(state) * (float(highest) - float(lowest)))
            cut = cut if cut < highest else lowest
            left = 0
            left_weight = 0
            left_sum = 0
            if counting:
                for word in range(words):
                    ahead = base + first + np.uint64(64) * word
                    upper_bits = at_most(cells, ahead + np.uint64(WINDOW), cut)
                    bits = at_most(cells, ahead, cut) | upper_bits << np.uint64(WINDOW)
                    for kind in range(np.uint64(kinds)):
                        output = np.uint32(present[kind])
                        on_the_left = count_bits(bits & members[word, output])
                        left += on_the_left
                        left_sums[output] += on_the_left
                left_weight = left * weights[0]
            else:
                for at in range(first, last):
                    on_the_left = cells[base + at] <= cut
                    left += on_the_left
                    left_weight += weights[at] * on_the_left
                    left_sum += sums[at] * on_the_left
                if not leaf <= left <= count - leaf:
                    continue
                if width == 1:
                    left_sums[0] = left_sum
                else:
                    for at in range(first, last):
                        left_sums[np.uint32(classes[at])] += (cells[base + at] <= cut) * sums[at]
            merit = 0.0
            for kind in range(np.uint64(kinds)):
                output = np.uint32(present[kind])
                on_left = float(left_sums[output] * step)
                left_sums[output] = 0
                on_right = node_sums[output] - on_left
                merit += on_left**2 / left_weight + on_right**2 / (weight - left_weight)
            tried += 1
            if merit > best:
                best = merit
                best_column = column
                best_cut = cut
                slot = 1 - slot

        if best_column < 0:
            feature[node] = -kinds
            child[node] = entries
            for kind in range(kinds):
                outputs[entries] = present[kind]
                values[entries] = node_sums[present[kind]] / weight
                entries += 1
            continue
        middle = first
        for at in range(first, last):  # Swapping every time costs less than a branch that cannot be foreseen.
            order[at], order[middle] = order[middle], order[at]
            if width > 1:
                classes[at], classes[middle] = classes[middle], classes[at]
            if not alike:
                sums[at], sums[middle] = sums[middle], sums[at]
                weights[at], weights[middle] = weights[middle], weights[at]
            middle += np.uint64(cells[np.uint64(1 - slot) * stride + at] <= best_cut)
        feature[node] = best_column
        threshold[node] = best_cut
        child[node] = nodes
        pending.append((nodes + 1, np.int64(middle), stop, depth + 1))  # type: ignore[arg-type]
        pending.append((nodes, start, np.int64(middle), depth + 1))  # type: ignore[arg-type]
        nodes += 2
    means = values[:entries] * np.float32(sum_unit / weight_unit)
    outputs = outputs[:entries].copy()
    return feature[:nodes].copy(), threshold[:nodes].copy(), child[:nodes].copy(), outputs, means

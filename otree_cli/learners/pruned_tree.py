"""A pruned decision tree in the manner of C4.5, for two classes or for numbers.

scikit-learn has neither the gain ratio nor the charge for a threshold, and without them the published
Offset Tree errors are missed. The grower sorts the nonzero cells once and keeps them sorted as it
splits, so that dense and sparse features give the same tree.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix, is_dense
from otree_cli.core.compiling import inlined, kernel
from otree_cli.core.errors import check_number, check_whole
from otree_cli.models.trees import Trees

_WEIGHT, _SUM, _COUNT = range(3)
_BLOCK = 32  # Cells in a block.
_LARGE = 2048  # Cells in the shortest column where bounding blocks pays.


class _Cells(NamedTuple):
    """The nonzero cells, in order of column and then of value."""

    columns: Ints
    values: Floats
    rows: Ints


class _Criterion(NamedTuple):
    """What cuts are judged by: each row's weight and weighted target, and by entropy or squared error."""

    stats: Floats
    xlogx_table: Floats
    entropy: bool
    leaf: int


@dataclass(frozen=True)
class PrunedTree:
    """`confidence` is C4.5's pruning level: lower prunes more, and 0.5 prunes least."""

    max_depth: int | None = None
    min_samples_leaf: int = 2
    confidence: float = 0.25

    def __post_init__(self) -> None:
        if self.max_depth is not None:
            check_whole("max_depth", self.max_depth, 1)
        check_whole("min_samples_leaf", self.min_samples_leaf, 1)
        check_number("confidence", self.confidence, 0, 0.5, above=True)

    def classifier(
        self, features: Matrix, rows: Ints, labels: Bools, weights: Floats | None, seed: int
    ) -> Trees:
        feature, threshold, child, totals = self._grow(features[rows], labels * 1.0, weights, entropy=True)
        weight = totals[:, _WEIGHT]
        positive = totals[:, _SUM]
        errors = pessimistic_errors(weight, np.minimum(positive, weight - positive), self.confidence)
        _prune(feature, child, errors, 0.1)
        return _tree(feature, threshold, child, 2 * positive / weight - 1)

    def regressor(self, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Trees:
        feature, threshold, child, totals = self._grow(features[rows], targets, None, entropy=False)
        # Each leaf is charged, as by Mallows's Cp, a multiple of the targets' variance.
        charge = 6 * targets.var() * math.log(self.confidence) / math.log(0.25)
        _prune(feature, child, charge - totals[:, _SUM] ** 2 / totals[:, _WEIGHT], 0.0)
        return _tree(feature, threshold, child, totals[:, _SUM] / totals[:, _WEIGHT])

    def _grow(
        self, features: Matrix, targets: Floats, weights: Floats | None, entropy: bool
    ) -> tuple[Ints, Floats, Ints, Floats]:
        table = np.zeros(0)
        if entropy and weights is None:
            counts = np.arange(len(targets) + 1.0)
            table = counts * np.log2(np.maximum(counts, 1))
        weights = np.ones(len(targets)) if weights is None else weights
        stats = np.stack([weights, weights * targets], axis=1).astype(np.float32)
        depth = self.max_depth or len(targets)
        cells = _sorted_cells(features)
        # NumPy asks for huge pages, which compiled code does not, and they are much quicker to touch.
        spare = np.empty((max(len(cells.rows), len(stats)) + 1, 3), np.int32)
        return _grow(cells, _Criterion(stats, table, entropy, self.min_samples_leaf), spare, depth)


def pessimistic_errors(weight: Floats, errors: Floats, confidence: float) -> Floats:
    """The upper confidence limit on a leaf's errors: exact for none, Wilson's from one, linear between."""
    z = NormalDist().inv_cdf(1 - confidence)
    rate = np.minimum((np.maximum(errors, 1) + 0.5) / weight, 1)
    spread = z * np.sqrt(rate * (1 - rate) / weight + (z / weight) ** 2 / 4)
    wilson = weight * (rate + z * z / (2 * weight) + spread) / (1 + z * z / weight)
    clean = weight * (1 - confidence ** (1 / weight))
    return np.asarray(np.where(errors < 1, clean + errors * (wilson - clean), wilson))


def _sorted_cells(features: Matrix) -> _Cells:
    if is_dense(features):
        # With a row's number packed under its value's bits, one plain sort orders a column.
        block = np.ascontiguousarray(features.astype(np.float32).T)
        keys = _packed(block.view(np.int32))
        keys.sort(axis=1)
        return _Cells(*_unpacked(keys, int(np.count_nonzero(block))))
    cells = features.tocoo()
    values = cells.data.astype(np.float32)
    ranked = np.lexsort((cells.row, values, cells.col))
    ranked = ranked[values[ranked] != 0]
    return _Cells(cells.col[ranked].astype(np.int32), values[ranked], cells.row[ranked].astype(np.int32))


@kernel
def _packed(bits: Ints) -> Ints:
    """Each cell as an integer that sorts by the cell's value, and then by its row."""
    keys = np.empty(bits.shape, np.int64)
    for column in range(bits.shape[0]):
        for row in range(bits.shape[1]):
            keys[column, row] = _ordered(np.int64(bits[column, row])) << 32 | row
    return keys


@kernel
def _unpacked(keys: Ints, count: int) -> tuple[Ints, Floats, Ints]:
    columns = np.empty(count + 1, np.int32)
    bits = np.empty(count + 1, np.int32)
    rows = np.empty(count + 1, np.int32)
    at = np.uint64(0)
    for column in range(keys.shape[0]):
        for key in keys[column]:
            columns[at] = column
            bits[at] = _ordered(key >> 32)
            rows[at] = key & 0xFFFFFFFF
            at += np.uint64(bits[at] & 0x7FFFFFFF != 0)
    return columns[:count], bits[:count].view(np.float32), rows[:count]


@inlined
def _ordered(bits: Any) -> Any:
    """Turn the bits of a float into an integer of the same order, or turn them back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def _tree(feature: Ints, threshold: Floats, child: Ints, values: Floats) -> Trees:
    """Drop the nodes that pruning cut off."""
    kept = feature != -2
    inner = feature[kept] >= 0
    number = np.cumsum(kept) - 1
    child = np.where(inner, number[child[kept]], np.cumsum(~inner) - 1).astype(np.int32)
    leaves = values[kept][~inner].astype(np.float32)
    outputs = np.zeros(len(leaves), np.int32)
    return Trees(np.zeros(1, np.int32), feature[kept], threshold[kept], child, outputs, leaves)


@kernel
def _prune(feature: Ints, child: Ints, costs: Floats, margin: float) -> None:
    """Make a leaf (-1) of each node that costs no more than its subtree, and mark what lay below (-2)."""
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] >= 0:
            below = costs[child[node]] + costs[child[node] + 1]
            if costs[node] <= below + margin:
                feature[node] = -1
            else:
                costs[node] = below
    for node in range(len(feature)):
        if feature[node] < 0 and child[node] > 0:
            feature[child[node]] = feature[child[node] + 1] = -2


@inlined
def _xlogx(amount: float, table: Floats) -> float:
    if len(table) > 0:
        return table[np.uint32(amount)]  # type: ignore[no-any-return]
    return amount * math.log2(amount) if amount > 0 else 0.0


@inlined
def _purity(weight: float, total: float, entropy: bool, table: Floats) -> float:
    if entropy:
        return _xlogx(total, table) + _xlogx(weight - total, table) - _xlogx(weight, table)
    return total * total / weight


@kernel
def _ceiling(weight: float, total: float, more: float, positive: float, node: Floats, table: Floats) -> float:
    """No cut within the next `more` weight is purer. Purity is convex, so it peaks at a corner."""
    highest = -np.inf
    for corner in range(4):
        ones = positive * (corner & 1)
        noughts = (more - positive) * (corner >> 1)
        left = _purity(weight + ones + noughts, total + ones, True, table)
        right = _purity(node[_WEIGHT] - weight - ones - noughts, node[_SUM] - total - ones, True, table)
        highest = max(highest, left + right)
    return highest


@kernel
def _best_cut(
    values: Floats, rows: Ints, stats: Floats, node: Floats, table: Floats, entropy: bool, least: float
) -> tuple[float, float, float]:
    """The gain, threshold and weight on the left of the best cut along one column's nonzero cells."""
    zero_weight = node[_WEIGHT]
    zero_sum = node[_SUM]
    zeros = node[_COUNT] - len(rows)
    if zeros > 0:
        for position in range(len(rows)):
            zero_weight -= stats[rows[position], _WEIGHT]
            zero_sum -= stats[rows[position], _SUM]
    best = -np.inf
    threshold = 0.0
    best_weight = 0.0
    cuts = 0
    weight = 0.0
    total = 0.0
    previous = -np.inf
    position = 0
    leap = 0 if entropy and len(rows) >= _LARGE else len(rows)
    while position < len(rows) or zeros > 0:
        if leap == position < len(rows) - _BLOCK:  # Pass over a block of cells whose cuts cannot win.
            leap += _BLOCK
            more = 0.0
            positive = 0.0
            steps = 0
            last = previous
            for at in range(np.uint64(position), np.uint64(leap)):
                row = np.uint32(rows[at])
                more = more + stats[row, _WEIGHT]
                positive = positive + stats[row, _SUM]
                steps = steps + (values[at] > last)
                last = float(values[at])
            plain = (zeros == 0 or last < 0) and least <= weight <= node[_WEIGHT] - least - more
            if plain and _ceiling(weight, total, more, positive, node, table) <= best:
                weight = weight + more
                total = total + positive
                previous = last
                position = leap
                cuts = cuts + steps
                continue
        if zeros > 0 and (position == len(rows) or values[position] > 0):
            value = 0.0
            more_weight = zero_weight
            more_sum = zero_sum
            zeros = 0.0
        else:
            row = np.uint32(rows[position])
            value = float(values[position])
            more_weight = stats[row, _WEIGHT]
            more_sum = stats[row, _SUM]
            position += 1
        if value > previous and least <= weight <= node[_WEIGHT] - least:
            cuts += 1
            right = _purity(node[_WEIGHT] - weight, node[_SUM] - total, entropy, table)
            purity = _purity(weight, total, entropy, table) + right
            if purity > best + 1e-9:
                middle = float(np.float32(previous / 2 + value / 2))
                best = purity
                threshold = middle if middle < value else previous
                best_weight = weight
        weight = weight + more_weight
        total = total + more_sum
        previous = value
    gain = best - _purity(node[_WEIGHT], node[_SUM], entropy, table)
    return gain - (math.log2(cuts) if entropy and cuts > 0 else 0.0), threshold, best_weight


@kernel
def _best_split(cells: _Cells, criterion: _Criterion, node: Floats, found: Floats) -> tuple[int, int, float]:
    """The span of cells of the column to split on, which is empty if none gains, and the threshold."""
    columns, values, rows = cells
    stats, table, entropy, leaf = criterion
    least = max(leaf, min(25.0, 0.05 * node[_WEIGHT])) if entropy else float(leaf)
    start = 0
    count = 0
    gains = 0.0
    for stop in range(1, len(columns) + 1):
        if stop < len(columns) and columns[stop] == columns[start]:
            continue
        gain, threshold, left = _best_cut(
            values[start:stop], rows[start:stop], stats, node, table, entropy, least
        )
        if gain > 1e-9:
            found[count, 0] = gain
            found[count, 1] = gain / -_purity(node[_WEIGHT], left, True, table) if entropy else gain
            found[count, 2] = threshold
            found[count, 3] = start
            found[count, 4] = stop
            count = count + 1
            gains = gains + gain
        start = stop
    best = -1
    for entry in range(count):  # The best gain ratio among the columns whose gain is at least average.
        if found[entry, 0] >= gains / count - 1e-9 and (best < 0 or found[entry, 1] > found[best, 1] + 1e-12):
            best = entry
    return (int(found[best, 3]), int(found[best, 4]), found[best, 2]) if best >= 0 else (0, 0, 0.0)


@kernel
def _partition(columns: Ints, values: Ints, rows: Ints, right: Bools, spare: Ints) -> int:
    """Move the cells whose rows go left to the front, keeping their order. Returns how many did."""
    kept = np.uint64(0)
    moved = np.uint64(0)
    for position in range(len(rows)):
        column = columns[position]
        value = values[position]
        row = rows[position]
        columns[kept] = column
        values[kept] = value
        rows[kept] = row
        spare[moved, 0] = column
        spare[moved, 1] = value
        spare[moved, 2] = row
        kept += np.uint64(not right[np.uint32(row)])
        moved += np.uint64(right[np.uint32(row)])
    for position in range(np.int64(moved)):
        at = kept + np.uint64(position)
        columns[at] = spare[position, 0]
        values[at] = spare[position, 1]
        rows[at] = spare[position, 2]
    return np.int64(kept)  # type: ignore[return-value]


@kernel
def _grow(
    cells: _Cells, criterion: _Criterion, spare: Ints, max_depth: int
) -> tuple[Ints, Floats, Ints, Floats]:
    columns, values, rows = cells
    stats = criterion.stats
    size = 2 * len(stats)
    feature = np.full(size, -1, np.int32)
    child = np.zeros(size, np.int32)
    threshold = np.zeros(size, np.float32)
    totals = np.zeros((size, 3))
    members = np.arange(len(stats), dtype=np.int32)
    right = np.zeros(len(stats), np.bool_)
    found = np.zeros((columns[-1] + 1 if len(columns) else 0, 5))
    pending = [(0, 0, len(stats), 0, len(rows), 0)]
    nodes = 1
    while len(pending) > 0:
        node, first, last, start, stop, depth = pending.pop()
        inside = members[first:last]
        lowest = np.inf
        highest = -np.inf
        for row in inside:
            totals[node, _WEIGHT] += stats[row, _WEIGHT]
            totals[node, _SUM] += stats[row, _SUM]
            target = stats[row, _SUM] / stats[row, _WEIGHT]
            lowest = min(lowest, target)
            highest = max(highest, target)
        totals[node, _COUNT] = len(inside)
        if lowest == highest or depth >= max_depth:
            continue
        own = _Cells(columns[start:stop], values[start:stop], rows[start:stop])
        begin, end, cut = _best_split(own, criterion, totals[node], found)
        if begin == end:
            continue
        feature[node] = own.columns[begin]
        threshold[node] = cut
        child[node] = nodes
        for row in inside:
            right[row] = cut < 0
        for position in range(begin, end):
            right[own.rows[position]] = own.values[position] > cut
        middle = start + _partition(own.columns, own.values.view(np.int32), own.rows, right, spare)
        centre = first + _partition(inside, inside, inside, right, spare)
        pending.append((nodes + 1, centre, last, middle, stop, depth + 1))
        pending.append((nodes, first, centre, start, middle, depth + 1))
        nodes += 2
    return feature[:nodes], threshold[:nodes], child[:nodes], totals[:nodes]

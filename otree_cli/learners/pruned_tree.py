"""A pruned decision tree in the manner of C4.5, for two classes or for numbers.

scikit-learn has neither the gain ratio nor the charge for a threshold, and without them the published
Offset Tree errors are missed. The grower sorts the nonzero cells once and keeps them sorted as it
splits, so that dense and sparse features give the same tree.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from otree_cli.core.arrays import Array, Bools, Floats, Ints, Matrix, is_dense
from otree_cli.core.compiling import bare_kernel, inlined, kernel
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.instructions import empty, zeros
from otree_cli.learners.scorers import Weights
from otree_cli.learners.trees import Trees

_WEIGHT, _SUM, _COUNT = range(3)
_BLOCK = 32  # Cells in a block.
_LARGE = 2048  # Cells in the shortest column where bounding blocks pays.
_CELL = np.dtype([("column", np.int32), ("value", np.float32), ("row", np.uint32)], align=True)
_Splits = tuple[Ints, Floats, Ints]
"""Each node's feature, threshold and first child."""


@dataclass(frozen=True)
class PrunedTree:
    """A C4.5 tree. `confidence` is its pruning level: lower prunes more, and 0.5 prunes least."""

    max_depth: int | None = None
    min_samples_leaf: int = 2
    confidence: float = 0.25

    def __post_init__(self) -> None:
        if self.max_depth is not None:
            check_whole("max_depth", self.max_depth, 1)
        check_whole("min_samples_leaf", self.min_samples_leaf, 1)
        check_number("confidence", self.confidence, 0, 0.5, above=True)

    def classifier(self, features: Matrix, rows: Ints, labels: Bools, weights: Weights, seed: int) -> Trees:
        splits, (weight, positive, _) = self._grow(features[rows], labels * 1.0, weights, entropy=True)
        errors = pessimistic_errors(weight, np.minimum(positive, weight - positive), self.confidence)
        return _pruned(splits, errors, 0.1, 2 * positive / weight - 1)

    def regressor(self, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Trees:
        splits, (weight, total, _) = self._grow(features[rows], targets, None, entropy=False)
        # Each leaf is charged, as by Mallows's Cp, a multiple of the targets' variance.
        charge = 6 * targets.var() * math.log(self.confidence) / math.log(0.25)
        return _pruned(splits, charge - total**2 / weight, 0.0, total / weight)

    def _grow(
        self, features: Matrix, targets: Floats, weights: Weights, entropy: bool
    ) -> tuple[_Splits, Floats]:
        table = np.zeros(0)
        if entropy and weights is None:
            counts = np.arange(len(targets) + 1.0)
            table = counts * np.log2(np.maximum(counts, 1))
        weights = np.ones(len(targets)) if weights is None else weights
        stats = np.array([weights, weights * targets], np.float32).T.copy()
        cells = _sorted_cells(features)
        # NumPy asks for huge pages, which compiled code does not, and they are much quicker to touch.
        spare = np.empty(max(len(cells), len(stats)), _CELL)
        return _grow(cells, stats, table, entropy, self.min_samples_leaf, self.max_depth or len(stats), spare)


def pessimistic_errors(weight: Floats, errors: Floats, confidence: float) -> Floats:
    """The upper confidence limit on a leaf's errors: exact for none, Wilson's from one, linear between."""
    z = NormalDist().inv_cdf(1 - confidence)
    rate = np.minimum((np.maximum(errors, 1) + 0.5) / weight, 1)
    margin = z * np.sqrt(rate * (1 - rate) / weight + (z / weight) ** 2 / 4)
    wilson = weight * (rate + z * z / (2 * weight) + margin) / (1 + z * z / weight)
    clean = weight * (1 - confidence ** (1 / weight))
    return np.asarray(np.where(errors < 1, clean + errors * (wilson - clean), wilson))


def _sorted_cells(features: Matrix) -> Array:
    """The nonzero cells, in order of column and then of value."""
    if is_dense(features):
        # With a row's number packed under its value's bits, one plain sort orders a column.
        block = np.ascontiguousarray(features.T, np.float32)
        keys = _packed(block.view(np.int32))
        keys.sort(axis=1)
        return _unpacked(keys, block)
    cells = features.tocoo()
    values = cells.data.astype(np.float32)
    ranked = np.lexsort((cells.row, values, cells.col))
    ranked = ranked[values[ranked] != 0]
    return np.asarray(np.rec.fromarrays([cells.col[ranked], values[ranked], cells.row[ranked]], _CELL), _CELL)


@kernel
def _packed(bits: Ints) -> Ints:
    keys = empty(bits.shape, np.int64)
    for column in range(bits.shape[0]):
        for row in range(bits.shape[1]):
            signed = np.int64(bits[column, row])
            ordered = signed ^ (signed >> 31 & 0x7FFFFFFF)  # Such integers sort as the floats do.
            keys[column, row] = ordered << 32 | row
    return keys


@kernel
def _unpacked(keys: Ints, block: Floats) -> Array:
    cells = empty(keys.size, _CELL)
    count = np.uint64(0)
    for column in range(len(keys)):
        for key in keys[column]:
            cell = cells[count]
            cell.column = column
            cell.row = key & 0xFFFFFFFF
            cell.value = block[column, cell.row]
            count += np.uint64(cell.value != 0)
    return cells[:count]


def _pruned(splits: _Splits, costs: Floats, margin: float, values: Floats) -> Trees:
    """The tree, without the nodes that pruning cuts off."""
    feature, threshold, child = splits
    _prune(feature, child, costs, margin)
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


@bare_kernel
def _ceiling(weight: float, total: float, more: float, positive: float, node: Floats, table: Floats) -> float:
    """A bound on any cut's purity within the next `more` weight. Purity is convex, so peaks at a corner."""
    highest = -np.inf
    for corner in range(4):
        ones = positive * (corner & 1)
        noughts = (more - positive) * (corner >> 1)
        left = _purity(weight + ones + noughts, total + ones, True, table)
        right = _purity(node[_WEIGHT] - weight - ones - noughts, node[_SUM] - total - ones, True, table)
        highest = max(highest, left + right)
    return highest


@bare_kernel
def _best_cut(
    cells: Array, stats: Floats, node: Floats, table: Floats, entropy: bool, least: float
) -> tuple[float, float, float]:
    """The gain, threshold and weight on the left of the best cut along one column's nonzero cells."""
    zero_weight = node[_WEIGHT]
    zero_sum = node[_SUM]
    zeros = node[_COUNT] - len(cells)
    if zeros > 0:
        for cell in cells:
            zero_weight -= stats[cell.row, _WEIGHT]
            zero_sum -= stats[cell.row, _SUM]
    best = -np.inf
    threshold = 0.0
    best_weight = 0.0
    cuts = 0
    weight = 0.0
    total = 0.0
    previous = -np.inf
    position = 0
    leap = 0 if entropy and len(cells) >= _LARGE else len(cells)
    while position < len(cells) or zeros > 0:
        if leap == position < len(cells) - _BLOCK:  # Pass over a block of cells whose cuts cannot win.
            leap += _BLOCK
            more = 0.0
            positive = 0.0
            steps = 0
            last = previous
            for cell in cells[position:leap]:
                more += stats[cell.row, _WEIGHT]
                positive += stats[cell.row, _SUM]
                steps += cell.value > last
                last = float(cell.value)
            plain = (zeros == 0 or last < 0) and least <= weight <= node[_WEIGHT] - least - more
            if plain and _ceiling(weight, total, more, positive, node, table) <= best:
                weight += more
                total += positive
                previous = last
                position = leap
                cuts += steps
                continue
        if zeros > 0 and (position == len(cells) or cells[position].value > 0):
            value = 0.0
            more_weight = zero_weight
            more_sum = zero_sum
            zeros = 0.0
        else:
            cell = cells[np.uint64(position)]
            value = float(cell.value)
            more_weight = stats[cell.row, _WEIGHT]
            more_sum = stats[cell.row, _SUM]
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
        weight += more_weight
        total += more_sum
        previous = value
    gain = best - _purity(node[_WEIGHT], node[_SUM], entropy, table)
    return gain - (math.log2(cuts) if entropy and cuts > 0 else 0.0), threshold, best_weight


@kernel
def _best_split(
    cells: Array, stats: Floats, node: Floats, table: Floats, entropy: bool, leaf: int
) -> tuple[Array, float]:
    """The cells of the column to split on, which are none if no column gains, and the threshold."""
    least = max(leaf, min(25.0, 0.05 * node[_WEIGHT])) if entropy else float(leaf)
    candidates = []
    gains = 0.0
    start = 0
    for stop in range(1, len(cells) + 1):
        if stop == len(cells) or cells[stop].column != cells[stop - 1].column:
            gain, threshold, left = _best_cut(cells[start:stop], stats, node, table, entropy, least)
            if gain > 1e-9:
                merit = gain / -_purity(node[_WEIGHT], left, True, table) if entropy else gain
                candidates.append((gain, merit, start, stop, threshold))
                gains += gain
            start = stop
    best = cells[:0], 0.0
    highest = -np.inf
    for gain, merit, start, stop, threshold in candidates:  # The best gain ratio, of gains at least average.
        if gain >= gains / len(candidates) - 1e-9 and merit > highest + 1e-12:
            best = cells[start:stop], threshold
            highest = merit
    return best


@bare_kernel
def _partition(cells: Array, right: Bools, spare: Array) -> int:
    """Move the cells whose rows go left to the front, keeping their order. Returns how many did."""
    kept = np.uint64(0)
    moved = np.uint64(0)
    for cell in cells:
        goes_right = right[cell.row]
        spare[moved] = cell
        cells[kept] = cell
        kept += np.uint64(not goes_right)
        moved += np.uint64(goes_right)
    for position in range(moved):
        cells[kept + np.uint64(position)] = spare[position]
    return np.int64(kept)  # type: ignore[return-value]


@kernel
def _grow(
    cells: Array, stats: Floats, table: Floats, entropy: bool, leaf: int, max_depth: int, spare: Array
) -> tuple[_Splits, Floats]:
    """The splits, and each node's weight, sum and count. `stats` are rows' weights and weighted targets."""
    size = 2 * len(stats)
    feature = empty(size, np.int32)
    child = zeros(size, np.int32)
    threshold = zeros(size, np.float32)
    totals = zeros((size, 3), np.float64)
    members: Array = zeros(len(stats), _CELL)
    for row in range(len(stats)):
        members[row].row = row
    right = zeros(len(stats), np.bool_)
    pending = [(0, members, cells, 0)]
    nodes = 1
    while len(pending) > 0:
        node, members, cells, depth = pending.pop()
        lowest = np.inf
        highest = -np.inf
        for member in members:
            totals[node, _WEIGHT] += stats[member.row, _WEIGHT]
            totals[node, _SUM] += stats[member.row, _SUM]
            target = stats[member.row, _SUM] / stats[member.row, _WEIGHT]
            lowest = min(lowest, target)
            highest = max(highest, target)
        totals[node, _COUNT] = len(members)
        feature[node] = -1
        if lowest == highest or depth >= max_depth:
            continue
        column, cut = _best_split(cells, stats, totals[node], table, entropy, leaf)
        if len(column) == 0:
            continue
        feature[node] = column[0].column
        threshold[node] = cut
        child[node] = nodes
        for member in members:
            right[member.row] = cut < 0
        for cell in column:
            right[cell.row] = cell.value > cut
        middle = _partition(cells, right, spare)
        centre = _partition(members, right, spare)
        pending.append((nodes + 1, members[centre:], cells[middle:], depth + 1))
        pending.append((nodes, members[:centre], cells[:middle], depth + 1))
        nodes += 2
    return (feature[:nodes], threshold[:nodes], child[:nodes]), totals[:nodes].T

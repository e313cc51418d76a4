"""Decision trees as flat arrays, and the compiled walk through them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, is_dense
from otree_cli.core.compiling import inlined, kernel
from otree_cli.core.instructions import empty
from otree_cli.learners.scorers import Constant

Nodes = tuple[Ints, Floats, Ints, Ints, Floats]
"""The arrays of `Trees` from `feature` to `values`. A named tuple would slow the walk of a single row."""
_BLOCK = 4096
"""Rows that stay in the cache from tree to tree, and enough of them to be worth loading a tree for."""


@dataclass(frozen=True)
class Trees:
    """A sum of trees with `width` outputs.

    An inner node sends a row to node `child` if its `feature`, in single precision, is at most the
    `threshold`, and else to `child + 1`. A leaf has `feature = -n`, and adds the n `values` that start at
    `child` to their `outputs`.
    """

    roots: Ints
    feature: Ints
    threshold: Floats
    child: Ints
    outputs: Ints
    values: Floats
    bias: float = 0.0
    width: int = 1

    @property
    def nodes(self) -> Nodes:
        return self.feature, self.threshold, self.child, self.outputs, self.values

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return self.table(features, rows)[:, 0]

    def table(self, features: Matrix, rows: Ints) -> Floats:
        """All outputs, of shape (rows, width)."""
        sums = np.empty((len(rows), self.width))
        sums.fill(self.bias)  # Quicker than `np.full`, which counts on a single row.
        if is_dense(features):
            walk_dense(features, rows, self.roots, self.nodes, sums)
        else:
            _walk_sparse(features.indptr, features.indices, features.data, rows, self.roots, self.nodes, sums)
        return sums

    def is_sound(self, columns: int) -> bool:
        """Whether every walk stays inside the arrays and ends, for trees read from a file."""
        integers = (self.roots, self.feature, self.child, self.outputs)
        floats = (self.threshold, self.values)
        size = len(self.feature)
        inner = self.feature >= 0
        child = self.child.astype(np.int64)
        return bool(
            all(array.ndim == 1 and array.dtype == np.int32 for array in integers)
            and all(array.ndim == 1 and array.dtype == np.float32 for array in floats)
            and size == len(self.threshold) == len(child)
            and len(self.outputs) == len(self.values)
            and ((self.roots >= 0) & (self.roots < size)).all()
            and ((self.outputs >= 0) & (self.outputs < self.width)).all()
            and (self.feature < columns).all()
            and ((child > np.arange(size)) & (child + 1 < size))[inner].all()
            and ((child >= 0) & (child - self.feature <= len(self.values)))[~inner].all()
        )


def sum_of_trees(models: Sequence[Trees], scale: float, bias: float = 0.0) -> Trees:
    """Join models into one that gives `bias + scale * (their sum)`. Their own biases are left out."""
    parts = zip(*(model.nodes for model in models), strict=True)
    feature, threshold, child, outputs, values = map(np.concatenate, parts)
    sizes = [len(model.feature) for model in models]
    first_nodes = np.cumsum([0, *sizes[:-1]])
    first_values = np.cumsum([0, *(len(model.values) for model in models[:-1])])
    shift = np.where(feature >= 0, np.repeat(first_nodes, sizes), np.repeat(first_values, sizes))
    roots = np.concatenate([model.roots + first_nodes[n] for n, model in enumerate(models)]).astype(np.int32)
    child = (child + shift).astype(np.int32)
    return Trees(roots, feature, threshold, child, outputs, values * np.float32(scale), bias, models[0].width)


def side_by_side(scorers: Sequence[Trees | Constant]) -> Trees:
    """One model with an output for each scorer, which is far quicker on a single row."""
    width = len(scorers)
    zero = np.zeros(1, np.int32)
    levels = np.array([s.bias if isinstance(s, Trees) else s.value for s in scorers], np.float32)
    outputs = np.arange(width, dtype=np.int32)
    leaf = Trees(zero, zero - width, np.zeros(1, np.float32), zero, outputs, levels, width=width)
    moved = [replace(s, outputs=s.outputs + n) for n, s in enumerate(scorers) if isinstance(s, Trees)]
    return sum_of_trees([leaf, *moved], 1.0)


@inlined
def sparse_cell(indptr: Ints, indices: Ints, data: Floats, row: int, column: int) -> float:
    """One cell of a CSR matrix, by binary search."""
    low = indptr[row]
    high = indptr[row + 1]
    while low < high:
        middle = (low + high) // 2
        if indices[middle] < column:
            low = middle + 1
        else:
            high = middle
    return data[low] if low < indptr[row + 1] and indices[low] == column else 0.0


@kernel
def walk_dense(features: Floats, rows: Ints, roots: Ints, trees: Nodes, sums: Floats) -> None:
    """Add the trees' outputs to `sums`. A block of rows goes down a level at a time, so no step waits."""
    feature, threshold, child, outputs, values = trees
    nodes = empty(min(_BLOCK, len(rows)), np.uint32)
    moving = empty(len(nodes), np.uint32)
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        for root in roots:
            for position in range(len(block)):
                nodes[position] = root
                moving[position] = position
            count = np.uint32(len(block) if feature[root] >= 0 else 0)
            while count:
                still = np.uint32(0)
                for number in range(count):
                    at = moving[number]
                    node = nodes[at]
                    value = np.float32(features[np.uint64(block[at]), np.uint32(feature[node])])
                    node = np.uint32(child[node] + (value > threshold[node]))
                    nodes[at] = node
                    moving[still] = at
                    still = np.uint32(still + (feature[node] >= 0))
                count = still
            for position in range(len(block)):
                first = child[nodes[position]]
                for entry in range(np.uint32(first), np.uint32(first - feature[nodes[position]])):
                    sums[np.uint64(start + position), np.uint32(outputs[entry])] += values[entry]


@kernel
def _walk_sparse(
    indptr: Ints, indices: Ints, data: Floats, rows: Ints, roots: Ints, trees: Nodes, sums: Floats
) -> None:
    feature, threshold, child, outputs, values = trees
    for start in range(0, len(rows), _BLOCK):
        for root in roots:
            for position in range(start, min(start + _BLOCK, len(rows))):
                node = root
                while feature[node] >= 0:
                    value = sparse_cell(indptr, indices, data, rows[position], feature[node])
                    node = child[node] + (np.float32(value) > threshold[node])
                for entry in range(child[node], child[node] - feature[node]):
                    sums[position, outputs[entry]] += values[entry]

"""Decision trees as flat arrays, and the compiled walk through them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.arrays import Floats, Ints, Matrix, is_dense
from otree_cli.compiling import kernel

NO_INTS = np.zeros(0, np.int32)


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

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return self.table(features, rows)[:, 0]

    def table(self, features: Matrix, rows: Ints) -> Floats:
        """All outputs, of shape (rows, width)."""
        sums = np.full((len(rows), self.width), self.bias)
        if is_dense(features):
            matrix = (features, NO_INTS, NO_INTS, np.zeros(0))
        else:
            matrix = (np.zeros((0, 0)), features.indptr, features.indices, features.data)
        nodes = (self.roots, self.feature, self.threshold, self.child, self.outputs, self.values)
        _walk(*matrix, rows, *nodes, sums)
        return sums

    def is_sound(self, columns: int) -> bool:
        """Whether every walk stays inside the arrays and ends, for trees read from a file."""
        integers, floats = (self.roots, self.feature, self.child, self.outputs), (self.threshold, self.values)
        size, inner, child = len(self.feature), self.feature >= 0, self.child.astype(np.int64)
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


def sum_of_trees(trees: Sequence[Trees], scale: float, bias: float = 0.0) -> Trees:
    """Join single trees into one model that gives `bias + scale * (their sum)`."""
    nodes = np.array([len(tree.feature) for tree in trees])
    values = np.array([len(tree.values) for tree in trees])
    roots, starts = np.cumsum(nodes) - nodes, np.cumsum(values) - values
    feature = np.concatenate([tree.feature for tree in trees])
    shift = np.where(feature >= 0, np.repeat(roots, nodes), np.repeat(starts, nodes))
    return Trees(
        roots.astype(np.int32),
        feature,
        np.concatenate([tree.threshold for tree in trees]),
        (np.concatenate([tree.child for tree in trees]) + shift).astype(np.int32),
        np.concatenate([tree.outputs for tree in trees]),
        np.concatenate([tree.values for tree in trees]) * np.float32(scale),
        bias,
        trees[0].width,
    )


@kernel
def _walk(
    dense: Floats,
    indptr: Ints,
    indices: Ints,
    data: Floats,
    rows: Ints,
    roots: Ints,
    feature: Ints,
    threshold: Floats,
    child: Ints,
    outputs: Ints,
    values: Floats,
    sums: Floats,
) -> None:
    for start in range(0, len(rows), 1024):  # A block of rows stays in the cache from tree to tree.
        for root in roots:
            for position in range(start, min(start + 1024, len(rows))):
                row, node = np.uint64(rows[position]), np.uint32(root)
                while feature[node] >= 0:
                    if len(indptr) == 0:
                        value = dense[row, np.uint32(feature[node])]
                    else:  # Spelled out, since the grower's `_sparse_cell` is slower here.
                        low, end = indptr[row], indptr[rows[position] + 1]
                        high = end
                        while low < high:
                            middle = (low + high) // 2
                            low, high = (
                                (middle + 1, high) if indices[middle] < feature[node] else (low, middle)
                            )
                        value = data[low] if low < end and indices[low] == feature[node] else 0.0
                    node = np.uint32(child[node] + (np.float32(value) > threshold[node]))
                for entry in range(child[node], child[node] - feature[node]):
                    sums[position, outputs[entry]] += values[entry]

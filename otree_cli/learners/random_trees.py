"""Extremely randomised trees (Geurts, Ernst and Wehenkel 2006).

Forests here are thousands of small trees, where scikit-learn's cost for each call would dominate;
benchmarks/parts.py measures the gain.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self, cast

import numpy as np

from otree_cli.core import lanes
from otree_cli.core.arrays import Floats, Ints, Matrix, is_dense
from otree_cli.core.lanes import LANES
from otree_cli.learners.random_tree_kernels import TERM, Scratch, Sparse, grow_tree
from otree_cli.learners.trees import Nodes, Trees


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
    sparse: Sparse | None
    size: int
    columns: int

    @classmethod
    def of(cls, features: Matrix, rows: Ints) -> "Grower":
        part = features[rows]
        size, columns = part.shape
        if not is_dense(part):
            by_row, by_column = ((form.indptr, form.indices, form.data) for form in (part, part.tocsc()))
            return cls(lanes.aligned_zeros(size, np.float32), (by_row, by_column), size, columns)
        cells = lanes.aligned_zeros(-(-columns // LANES) * size, np.float32)
        for start in range(0, columns, LANES):
            block = cells[start * size : (start + LANES) * size].reshape(size, LANES)
            block[:, : columns - start] = part[:, start : start + LANES]
        return cls(cells, None, size, columns)

    def grow(
        self, examples: Examples, limits: Limits, seeds: Iterable[int], positions: Ints | None = None
    ) -> list[Trees]:
        """For each seed, a tree whose leaves hold weighted mean targets. `positions` picks its rows."""
        used = np.arange(self.size) if positions is None else positions
        room = empty_nodes(len(used))
        scratch = self.scratch(examples.width, limits.tries)
        root = np.zeros(1, np.int32)
        trees = []
        for seed in seeds:
            order = used.astype(np.uint32)
            sizes = grow_tree(self.cells, self.sparse, order, examples[:3], limits[:], seed, scratch, room)
            trees.append(Trees(root, *copied(nodes_in(room, 0, *sizes)), width=examples.width))
        return trees

    def scratch(self, width: int, tries: int) -> Scratch:
        """The arrays that `grow_tree` works in. If it made its own, it would count references to them."""
        blocks = 1 if self.sparse else -(-self.columns // LANES)
        return (
            np.empty(self.size, TERM),
            np.empty(self.columns, np.int64),
            lanes.aligned_zeros(3 * blocks, np.float32).reshape(3, -1),
            lanes.aligned_zeros(blocks * (width + 2), np.int64),
            np.empty((2, blocks), np.int64),
            np.empty((2, min(tries, self.columns + LANES)), np.int64),
            np.empty((3, width + 1), np.int64),
            np.empty(3 * self.size + 3, np.int64),
            np.empty(1, np.uint64),
        )


def empty_nodes(rows: int) -> Nodes:
    """Room for trees on so many rows in all."""
    feature, child, outputs = np.empty((3, 2 * rows + 2), np.int32)
    threshold, values = np.empty((2, 2 * rows + 2), np.float32)
    return feature, threshold, child, outputs, values


def nodes_in(room: Nodes, start: int, nodes: int, entries: int) -> Nodes:
    """A view of the tree that has so many nodes, and so many entries in its leaves, from `start` on."""
    feature, threshold, child, outputs, values = room
    inner = slice(start, start + nodes)
    leaves = slice(start, start + entries)
    return feature[inner], threshold[inner], child[inner], outputs[leaves], values[leaves]


def copied(nodes: Nodes) -> Nodes:
    return cast(Nodes, tuple(part.copy() for part in nodes))

"""One member of an offset forest in one compiled call. `train_offset_tree` is its plain twin.

A forest has thousands of small nodes, where the calls to NumPy would take longer than growing the trees.
"""

import math

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.compiling import kernel
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, next_seed
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.random_trees import by_column_of, grow_tree
from otree_cli.models.brackets import JudgedBracket
from otree_cli.models.scorers import Constant, Scorer
from otree_cli.models.trees import Trees
from otree_cli.reductions.bracket import Bracket

_Tree = tuple[Ints, Floats, Ints, Ints, Floats]


def train_random_offset_tree(
    log: Log, tree: Bracket, node: Forest, offset: float, random: Random
) -> JudgedBracket:
    """For dense features, with one of `node`'s extra-trees at each node."""
    matches = np.array(tree.matches, np.int64).reshape(-1, 2)
    seeds = np.array([next_seed(random) * 65_537 for _ in matches], np.int64)
    tries = node.max_features or min(40, math.ceil(math.sqrt(log.features.shape[1])))
    rows = (log.features, log.actions.astype(np.int64), log.rewards - offset, log.propensities)
    grown = _train(*rows, matches, seeds, node.min_samples_leaf, tries, node.max_depth or len(log))
    root = np.zeros(1, np.int32)
    scorers: list[Scorer] = [
        Trees(root, *parts) if len(parts[0]) else Constant(float(parts[4][0])) for parts in grown
    ]
    return tree.judged_by(scorers)


@kernel
def _train(
    features: Floats,
    actions: Ints,
    surplus: Floats,
    propensities: Floats,
    matches: Ints,
    seeds: Ints,
    leaf: int,
    tries: int,
    depth: int,
) -> list[_Tree]:
    """A node with one label only gets no nodes, and that label as its one value."""
    count = len(matches) + 1
    width = min(count, 1)  # For a literal 1, numba would compile the grower a second time.
    survivors = [np.empty(size, np.int64) for size in np.bincount(actions, minlength=count)]
    filled = np.zeros(count, np.int64)
    for row, action in enumerate(actions):
        survivors[action][filled[action]] = row
        filled[action] += 1
    no_ints = np.zeros(0, np.int32)
    no_floats = np.zeros(0)
    grown: list[_Tree] = []
    for node in range(len(matches)):
        on_left = len(survivors[matches[node, 0]])
        rows = np.concatenate((survivors[matches[node, 0]], survivors[matches[node, 1]]))
        labels = np.empty(len(rows))
        weights = np.empty(len(rows))
        for at, row in enumerate(rows):
            labels[at] = 1.0 if (at >= on_left) == (surplus[row] >= 0) else -1.0
            weights[at] = abs(surplus[row]) / propensities[row]
        order = np.flatnonzero(weights > 1e-12 * (weights.max() if len(rows) else 0.0)).astype(np.int32)
        balance = 0.0
        total = 0.0
        for kept in order:
            balance = balance + labels[kept]
            total = total + weights[kept]
        if abs(balance) == len(order):
            answer = np.full(1, 1 if balance > 0 else -1, np.float32)
            grown.append((no_ints, answer[:0], no_ints, no_ints, answer))
            climbing = rows[on_left:] if balance > 0 else rows[:on_left]
        else:
            cells = by_column_of(features, rows)
            classes = np.zeros(len(rows), np.int32)
            sparse = (no_ints, no_ints, no_floats)
            stats = (classes, labels, weights / (total / len(order)))
            grown.append(
                grow_tree(
                    cells,
                    *sparse,
                    *sparse,
                    len(cells),
                    order,
                    *stats,
                    width,
                    leaf,
                    tries,
                    depth,
                    seeds[node],
                )
            )
            climbing = rows[:0] if node == len(matches) - 1 else _filter(cells, rows, on_left, grown[-1])
        survivors.append(climbing)
        survivors.append(rows[:0])  # The loser's slot.
    return grown


@kernel
def _filter(cells: Floats, rows: Ints, on_left: int, tree: _Tree) -> Ints:
    """The rows whose own side the tree picks. They go down together, so that no step waits for another."""
    feature, threshold, child, _, values = tree
    nodes = np.zeros(len(rows), np.uint32)
    moving = np.arange(len(rows), dtype=np.uint32)
    count = np.uint32(len(rows) if feature[0] >= 0 else 0)
    while count:
        still = np.uint32(0)
        for number in range(count):
            at = moving[number]
            node = nodes[at]
            node = np.uint32(child[node] + (cells[np.uint32(feature[node]), at] > threshold[node]))
            nodes[at] = node
            moving[still] = at
            still = np.uint32(still + (feature[node] >= 0))
        count = still
    climbing = np.empty(len(rows), np.int64)
    kept = 0
    for at in range(len(rows)):
        climbing[kept] = rows[at]
        kept += (values[child[nodes[at]]] > 0) == (at >= on_left)
    return climbing[:kept]

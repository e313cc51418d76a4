"""Many offset trees, each with its own bracket, that vote.

Each grows in one compiled call, of which `train_offset_tree` is the plain twin. A forest has thousands of
small nodes, where the calls to NumPy would take longer than growing the trees.
"""

from dataclasses import replace

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, is_dense
from otree_cli.core.compiling import kernel
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, next_seed
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.random_trees import Examples, Grower, Limits, column_major_rows, grow_tree
from otree_cli.learners.scorers import Constant
from otree_cli.learners.trees import Nodes, Trees, walk_dense
from otree_cli.reductions.bracket import Bracket, TrainedBracket, Vote, balanced_tree
from otree_cli.reductions.offset import train_offset_tree
from otree_cli.reductions.weighting import with_sample_weights

_ROWS_A_TREE = 200_000


def grow_offset_forest(log: Log, count: int, offset: float | Floats, node: Forest, random: Random) -> Vote:
    """Grow `count` offset trees. In a large log each takes a random part, of a fifth or more, for speed."""
    share = max(0.2, min(1.0, _ROWS_A_TREE / len(log)))
    node = replace(node, min_samples_leaf=max(1, round(node.min_samples_leaf * share)))
    members = []
    for _ in range(count):
        part = log
        level = offset
        if share < 1:
            rows = np.flatnonzero(random.random_sample(len(log)) < share)
            part = log.take(rows)
            level = offset[rows] if isinstance(offset, np.ndarray) else offset
        tree = balanced_tree(random.permutation(log.action_count).tolist())
        if is_dense(part.features) and not isinstance(level, np.ndarray):
            members.append(train_random_offset_tree(part, tree, node, level, random))
        else:
            train = with_sample_weights(node, part.features, random)
            members.append(train_offset_tree(part, tree, train, level))
    return Vote(log.action_count, tuple(members))


def train_random_offset_tree(
    log: Log, tree: Bracket, node: Forest, offset: float, random: Random
) -> TrainedBracket:
    """`train_offset_tree` in one compiled call, for dense features and one extra-tree at each node."""
    matches = np.array(tree.matches, np.int64).reshape(-1, 2)
    seeds = np.array([next_seed(random) * 65_537 for _ in matches], np.int64)
    limits = node.limits(len(log), log.features.shape[1])
    surplus = (log.rewards - offset) / log.propensities
    contested = np.ones((len(matches), 1), bool)
    if log.allowed is not None:
        contested = np.array(tree.contested(log.allowed), bool).reshape(len(matches), len(log))
    grown = _train(log.features, log.actions.astype(np.int64), surplus, (matches, contested), seeds, limits)
    root = np.zeros(1, np.int32)
    trees = [Trees(root, *nodes) for nodes in grown]
    scorers = [one if len(one.feature) else Constant(float(one.values[0])) for one in trees]
    return tree.with_classifiers(scorers)


@kernel
def _train(
    features: Floats, actions: Ints, surplus: Floats, bracket: tuple[Ints, Bools], seeds: Ints, limits: Limits
) -> list[Nodes]:
    """Each match's tree. `surplus` is each row's reward above the offset, over its propensity.

    A node with one label only gets no nodes, and that label as its one value.
    """
    matches, contested = bracket
    count = len(matches) + 1
    width = min(count, 1)  # For a literal 1, numba would compile the grower a second time.
    survivors = [np.empty(size, np.int64) for size in np.bincount(actions, minlength=count)]
    filled = np.zeros(count, np.int64)
    for row, action in enumerate(actions):
        survivors[action][filled[action]] = row
        filled[action] += 1
    no_ints = np.zeros(0, np.int32)
    not_sparse = (no_ints, no_ints, np.zeros(0))
    grown: list[Nodes] = []
    for node in range(len(matches)):
        on_left = len(survivors[matches[node, 0]])
        rows = np.concatenate((survivors[matches[node, 0]], survivors[matches[node, 1]]))
        byes = rows[:0]
        if not contested[node].all():
            played = np.array([contested[node, row] for row in rows], np.bool_)
            byes = rows[~played]
            on_left = int(played[:on_left].sum())
            rows = rows[played]
        labels = np.empty(len(rows))
        weights = np.empty(len(rows))
        for at, row in enumerate(rows):
            labels[at] = 1.0 if (at >= on_left) == (surplus[row] >= 0) else -1.0
            weights[at] = abs(surplus[row])
        order = np.flatnonzero(weights > 1e-12 * (weights.max() if len(rows) else 0.0)).astype(np.int32)
        balance = 0.0
        total = 0.0
        for kept in order:
            balance += labels[kept]
            total += weights[kept]
        if abs(balance) == len(order):
            answer = np.full(1, 1 if balance > 0 else -1, np.float32)
            grown.append((no_ints, answer[:0], no_ints, no_ints, answer))
            climbing = rows[on_left:] if balance > 0 else rows[:on_left]
        else:
            cells = column_major_rows(features, rows)
            grower = Grower(cells, not_sparse, not_sparse, len(rows), len(cells))
            examples = Examples(labels, weights / (total / len(order)), np.zeros(len(rows), np.int32), width)
            grown.append(grow_tree(grower, order, examples, limits, seeds[node]))
            climbing = rows[:0] if node == len(matches) - 1 else _filter(cells, rows, on_left, grown[-1])
        survivors.append(np.concatenate((climbing, byes)))
        survivors.append(rows[:0])  # The loser's slot.
    return grown


@kernel
def _filter(cells: Floats, rows: Ints, on_left: int, tree: Nodes) -> Ints:
    """The rows for which the tree picks the side that their action is on."""
    scores = np.zeros((len(rows), 1))
    walk_dense(cells.T, np.arange(len(rows)), np.zeros(1, np.int32), tree, scores)
    climbing = np.empty(len(rows), np.int64)
    kept = 0
    for at in range(len(rows)):
        climbing[kept] = rows[at]
        kept += (scores[at, 0] > 0) == (at >= on_left)
    return climbing[:kept]

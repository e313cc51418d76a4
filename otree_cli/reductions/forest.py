"""Many offset trees, each with its own bracket, that vote.

Each grows in one compiled call, of which `train_offset_tree` is the plain twin. A forest has thousands of
small nodes, where the calls to NumPy would take longer than growing the trees.
"""

from dataclasses import replace

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, is_dense
from otree_cli.core.compiling import kernel
from otree_cli.core.instructions import empty, zeros
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, next_seed
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.random_trees import Examples, Grower, Limits, copy_nodes, empty_nodes, grow_tree
from otree_cli.learners.scorers import Constant, Scorer
from otree_cli.learners.trees import Nodes, Trees, walk_dense
from otree_cli.reductions.bracket import Bracket, TrainedBracket, Vote, balanced_tree
from otree_cli.reductions.offset import train_offset_tree
from otree_cli.reductions.weighting import with_sample_weights

_ROWS_A_TREE = 200_000
_Bracket = tuple[Ints, Bools, Ints, Ints, Ints]
"""The matches, the rows that contest each, their seeds, the rows in each slot, and where each slot's begin."""


def grow_offset_forest(log: Log, count: int, offset: float | Floats, node: Forest, random: Random) -> Vote:
    """Grow `count` offset trees. In a large log each takes a random part, of a fifth or more, for speed."""
    share = max(0.2, min(1.0, _ROWS_A_TREE / len(log)))
    node = replace(node, min_samples_leaf=max(1, round(node.min_samples_leaf * share)))
    members = []
    grower = None
    for _ in range(count):
        part = log
        level = offset
        if share < 1:
            rows = np.flatnonzero(random.random_sample(len(log)) < share)
            part = log.take(rows)
            level = offset[rows] if isinstance(offset, np.ndarray) else offset
        tree = balanced_tree(random.permutation(log.action_count).tolist())
        if is_dense(part.features) and not isinstance(level, np.ndarray):
            if grower is None or share < 1:
                grower = Grower.of(part.features, np.arange(len(part)))
            members.append(train_random_offset_tree(part, grower, tree, node, level, random))
        else:
            train = with_sample_weights(node, part.features, random)
            members.append(train_offset_tree(part, tree, train, level))
    return Vote(log.action_count, tuple(members))


def train_random_offset_tree(
    log: Log, grower: Grower, tree: Bracket, node: Forest, offset: float, random: Random
) -> TrainedBracket:
    """`train_offset_tree` in one compiled call, for dense features and one extra-tree at each node.

    The `grower` has all the rows of the log.
    """
    matches = np.array(tree.matches, np.int64).reshape(-1, 2)
    seeds = np.array([next_seed(random) * 65_537 for _ in matches], np.int64)
    limits = node.limits(len(log), log.features.shape[1])
    surplus = (log.rewards - offset) / log.propensities
    contested = np.ones((len(matches), 1), bool)
    if log.allowed is not None:
        contested = np.array(tree.contested(log.allowed), bool).reshape(len(matches), len(log))
    counts = np.bincount(log.actions, minlength=log.action_count)
    most_rows = counts.tolist()  # In each slot.
    for left, right in tree.matches:
        most_rows += [most_rows[left] + most_rows[right], 0]
    plays = sum(most_rows) - len(log)
    survivors = np.empty(len(log) + plays + 1, np.int64)
    survivors[: len(log)] = np.argsort(log.actions.astype(np.int32), kind="stable")
    ends = np.zeros(len(most_rows) + 1, np.int64)
    ends[1 : log.action_count + 1] = counts.cumsum()
    room = empty_nodes(plays)
    examples = Examples.of(np.empty(len(log)), None)
    bracket = (matches, contested, seeds, survivors, ends)
    grown = _train(log.features, grower.cells, surplus, bracket, examples, limits, room)
    root = np.zeros(1, np.int32)
    scorers: list[Scorer] = [
        Trees(root, *copy_nodes(room, start, nodes, entries)) if nodes else Constant(float(entries))
        for start, nodes, entries in grown.tolist()
    ]
    return tree.with_classifiers(scorers)


@kernel
def _train(
    features: Floats,
    cells: Floats,
    surplus: Floats,
    bracket: _Bracket,
    examples: Examples,
    limits: Limits,
    room: Nodes,
) -> Ints:
    """Grow each match's tree into `room`. `surplus` is each row's reward above the offset, over its propensity.

    Returns each tree's start and its numbers of nodes and entries; or for one label only, 0 nodes and that label.
    """
    matches, contested, seeds, survivors, ends = bracket
    labels, weights, _, _ = examples
    grown = zeros((len(matches), 3), np.int64)
    rows = empty(len(surplus), np.int64)
    order = empty(len(surplus), np.uint32)
    root = zeros(1, np.int32)
    start = 0
    for match in range(len(matches)):
        count = on_left = byes = 0
        largest = 0.0
        for side in range(2):
            on_left = count
            for at in range(ends[matches[match, side]], ends[matches[match, side] + 1]):
                row = survivors[at]
                if contested[match, min(row, contested.shape[1] - 1)]:
                    labels[row] = 1.0 if (side == 1) == (surplus[row] >= 0) else -1.0
                    largest = max(largest, abs(surplus[row]))
                    rows[count] = row
                    count += 1
                else:
                    byes += 1
                    rows[len(rows) - byes] = row
        used = 0
        balance = total = 0.0
        for at in range(count):
            if abs(surplus[rows[at]]) > 1e-12 * largest:
                order[used] = rows[at]
                used += 1
                balance += labels[rows[at]]
                total += abs(surplus[rows[at]])
        for at in range(used):
            weights[order[at]] = abs(surplus[order[at]]) / (total / used)
        is_final = match == len(matches) - 1
        scores = zeros((0 if is_final else count, 1), np.float64)
        lean = 0.0
        if abs(balance) == used:
            lean = grown[match, 2] = 1 if balance > 0 else -1
        else:
            feature, threshold, child, outputs, values = room
            tree = (feature[start:], threshold[start:], child[start:], outputs[start:], values[start:])
            sizes = grow_tree(
                cells, None, features.shape[1], order[:used], examples, limits, seeds[match], tree
            )
            grown[match, 0] = start
            grown[match, 1], grown[match, 2] = sizes
            start += sizes[0]
            walk_dense(features, rows[: len(scores)], root, tree, scores)
        # The rows for which the tree picks their action's side climb, and so do those with a bye.
        slot = len(ends) - 1 - 2 * (len(matches) - match)
        end = ends[slot]
        for at in range(len(scores)):
            survivors[end] = rows[at]
            end += (scores[at, 0] + lean > 0) == (at >= on_left)
        for bye in range(byes):
            survivors[end + bye] = rows[len(rows) - 1 - bye]
        ends[slot + 1] = ends[slot + 2] = end + byes  # The second is the loser's slot.
    return grown

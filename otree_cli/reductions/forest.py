"""Many offset trees, each with its own bracket, that vote.

Each grows in one compiled call, of which `train_offset_tree` is the plain twin. A forest has thousands of
small nodes, where the calls to NumPy would take longer than growing the trees.
"""

from dataclasses import replace

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, is_dense
from otree_cli.core.compiling import bare_kernel
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, next_seed
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.random_tree_kernels import Scratch, grow_tree, leaf_value
from otree_cli.learners.random_trees import Grower, copied, empty_nodes, nodes_in
from otree_cli.learners.scorers import Constant, Scorer
from otree_cli.learners.trees import Nodes, Trees
from otree_cli.reductions.bracket import Bracket, TrainedBracket, Vote, balanced_tree
from otree_cli.reductions.offset import train_offset_tree
from otree_cli.reductions.weighting import with_sample_weights

_ROWS_A_TREE = 200_000
_Bracket = tuple[Ints, Bools, Ints, Ints, Ints]
"""The matches, the rows that contest each, their seeds, the rows in each slot, and the slots' bounds."""


def grow_offset_forest(log: Log, count: int, offset: float | Floats, node: Forest, random: Random) -> Vote:
    """Grow `count` offset trees. In a large log each takes a random part, of a fifth or more, for speed."""
    share = max(0.2, min(1.0, _ROWS_A_TREE / len(log)))
    node = replace(node, min_samples_leaf=max(1, round(node.min_samples_leaf * share)))
    members = []
    trainer = None
    for _ in range(count):
        part = log
        level = offset
        if share < 1:
            rows = np.flatnonzero(random.random_sample(len(log)) < share)
            part = log.take(rows)
            level = offset[rows] if isinstance(offset, np.ndarray) else offset
        tree = balanced_tree(random.permutation(log.action_count).tolist())
        if is_dense(part.features) and not isinstance(level, np.ndarray):
            if trainer is None or share < 1:
                trainer = RandomOffsetTrees(part, node, level)
            members.append(trainer.train(tree, random))
        else:
            train = with_sample_weights(node, part.features, random)
            members.append(train_offset_tree(part, tree, train, level))
    return Vote(log.action_count, tuple(members))


class RandomOffsetTrees:
    """`train_offset_tree` in one compiled call, for dense features and one extra-tree at each node."""

    def __init__(self, log: Log, node: Forest, offset: float) -> None:
        self._log = log
        self._limits = node.limits(len(log), log.features.shape[1])
        self._surplus = (log.rewards - offset) / log.propensities
        self._counts = np.bincount(log.actions, minlength=log.action_count)
        self._by_action = np.argsort(log.actions, kind="stable")
        grower = Grower.of(log.features, np.arange(len(log)))
        self._cells = grower.cells
        self._examples = (np.empty(len(log)), np.empty(len(log)), np.zeros(len(log), np.uint32))
        self._work = (np.empty((2, len(log)), np.uint32), grower.scratch(1, self._limits.tries))

    def train(self, tree: Bracket, random: Random) -> TrainedBracket:
        log = self._log
        matches = np.array(tree.matches, np.int64).reshape(-1, 2)
        seeds = np.array([next_seed(random) * 65_537 for _ in tree.matches], np.int64)
        contested = np.ones((len(matches), 1), bool)
        if log.allowed is not None:
            contested = np.array(tree.contested(log.allowed), bool).reshape(len(matches), len(log))
        most_rows = self._counts.tolist()  # In each slot.
        for left, right in tree.matches:
            most_rows += [most_rows[left] + most_rows[right], 0]
        survivors = np.empty(sum(most_rows) + 1, np.int64)
        survivors[: len(log)] = self._by_action
        ends = np.zeros(len(most_rows) + 1, np.int64)
        ends[1 : log.action_count + 1] = self._counts.cumsum()
        bracket = (matches, contested, seeds, survivors, ends)
        room = empty_nodes(sum(most_rows) - len(log))
        grown = np.zeros((len(matches), 3), np.int64)
        _train(self._cells, self._surplus, bracket, self._examples, self._limits[:], self._work, room, grown)
        size = int(grown[:, 1].sum())
        kept = copied(nodes_in(room, 0, size, size))
        root = np.zeros(1, np.int32)
        scorers: list[Scorer] = [
            Trees(root, *nodes_in(kept, start, nodes, entries)) if nodes else Constant(float(entries))
            for start, nodes, entries in grown.tolist()
        ]
        return tree.with_classifiers(scorers)


@bare_kernel
def _train(
    cells: Floats,
    surplus: Floats,
    bracket: _Bracket,
    examples: tuple[Floats, Floats, Ints],
    limits: tuple[int, int, int],
    work: tuple[Ints, Scratch],
    room: Nodes,
    grown: Ints,
) -> None:
    """Grow each match's tree into `room`. `surplus` is the reward above the offset, over the propensity.

    `grown` gets each tree's start, nodes and entries. A match of one label has 0 nodes and that label.
    """
    matches, contested, seeds, survivors, ends = bracket
    labels, weights, _ = examples
    lists, scratch = work
    rows, order = lists[0], lists[1]
    start = 0
    for match in range(len(matches)):
        count = on_left = byes = 0
        largest = 0.0
        for side in range(2):
            on_left = count
            for at in range(ends[matches[match, side]], ends[matches[match, side] + 1]):
                row = np.uint32(survivors[at])
                if contested[match, min(np.int64(row), contested.shape[1] - 1)]:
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
        feature, threshold, child, outputs, values = room
        tree = (feature[start:], threshold[start:], child[start:], outputs[start:], values[start:])
        if abs(balance) == used:
            grown[match, 2] = 1 if balance > 0 else -1
        else:
            nodes, entries = grow_tree(
                cells, None, order[:used], examples, limits, seeds[match], scratch, tree
            )
            grown[match, 0] = start
            grown[match, 1] = nodes
            grown[match, 2] = entries
            start += nodes
        # The rows for which the tree picks their action's side climb, and so do those with a bye.
        slot = len(ends) - 1 - 2 * (len(matches) - match)
        end = ends[slot]
        for at in range(count):
            row = rows[at]
            score = balance
            if grown[match, 1] and abs(surplus[row]) > 1e-12 * largest:
                score = tree[4][scratch[0][row].node]
            elif grown[match, 1]:
                score = leaf_value(cells, len(rows), row, tree)
            survivors[end] = row
            end += (score > 0) == (at >= on_left)
        for bye in range(byes):
            survivors[end + bye] = rows[len(rows) - 1 - bye]
        ends[slot + 1] = ends[slot + 2] = end + byes  # The second is the loser's slot.

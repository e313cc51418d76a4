"""`offset-linear`: an Offset Tree of linear classifiers that share one hashed table, trained by AdaGrad.

Nodes are numbered as in `shared/rounds.py`. The weight of (node, feature) is in slot
`(top bits of the feature's hash + node) mod 2^bits`, beside its sum of squared gradients, so a feature's
upper nodes share a cache line. Rows come from `Scales`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.shared.adagrad import check_table
from otree_cli.algorithms.shared.rounds import Choices, mark_live
from otree_cli.core.arrays import Bools, Floats, Ints, Rows, SparseRows
from otree_cli.core.compiling import kernel, row_kernel, vector_kernel
from otree_cli.core.errors import check_choice, check_number
from otree_cli.core.game import Game, next_turn, settle
from otree_cli.core.instructions import empty
from otree_cli.core.log import ActionSet, Feedback, Log
from otree_cli.core.policy import OnlinePolicy
from otree_cli.features.scaling import Scales

RUNNING_MEAN = -1.0
"""In place of an offset: use the mean reward so far."""
_DAMPING = np.float32(0.1)
_ROUNDS, _REWARDS, _WEIGHTS = range(3)


@dataclass(eq=False, repr=False, kw_only=True)
class OffsetLinear(OnlineAlgorithm):
    """A margin loss with adaptive steps at each node: O(log k) work a row, in fixed memory.

    It plays greedily online, and learns from a log with `fit` or `partial_fit`. Features need no scaling.

    Args:
        bits: the weight table has `2 ** bits` slots, of 8 bytes each.
        learning_rate: AdaGrad's step.
        offset: a number, or "mean" for the mean reward so far (at most 1/2 in greedy play).
    """

    layout = "hashed"

    bits: int = 20
    learning_rate: float = 0.3
    offset: float | str = "mean"

    def check_settings(self) -> None:
        check_table(self.bits, self.learning_rate)
        if isinstance(self.offset, str):
            check_choice("offset", self.offset, ["mean"])
        else:
            check_number("offset", self.offset, 0, 1)

    def new_policy(self, action_count: int, width: int) -> "LinearTree":
        offset = RUNNING_MEAN if self.offset == "mean" else float(self.offset)
        table = np.zeros(2 << self.bits, np.float32)
        return LinearTree(action_count, table, Scales.new(), float(self.learning_rate), offset, np.zeros(3))


class Tree(NamedTuple):
    table: Floats
    totals: Floats
    inner: int
    """The number of inner nodes, and so the first leaf."""
    rate: float
    offset: float


@dataclass(frozen=True)
class LinearTree(OnlinePolicy):
    """The policy of `offset-linear`. `table` holds 2^bits pairs of a weight and its squared gradients."""

    action_count: int
    table: Floats
    scales: Scales
    rate: float
    offset: float
    totals: Floats
    """The number of rounds, and the sums of rewards and of inverse propensities."""

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        chosen = np.empty(len(features), np.int64)
        for part, rows in self.scales.blocks(features):
            chosen[part] = _choose_rows(self._tree(), rows, offered[part].mask)
        return chosen

    def update(self, log: Log[SparseRows]) -> None:
        for part, rows in self.scales.blocks(log.features, learning=True):
            _learn_rows(self._tree(), rows, log.feedback(part), log.offered[part].allowed_mask, None)

    def choose_then_update(self, log: Log[SparseRows]) -> tuple[Ints, None]:
        chosen = np.empty(len(log), np.int64)
        for part, rows in self.scales.blocks(log.features, learning=True):
            choices = (log.offered[part].mask, chosen[part])
            _learn_rows(self._tree(), rows, log.feedback(part), log.offered[part].allowed_mask, choices)
        return chosen, None

    def play(self, rows: SparseRows, offered: ActionSet, game: Game) -> None:
        for start, block in self.scales.windows(rows, game):
            _play_rows(self._tree(), block, start, game)

    def _tree(self) -> Tree:
        return Tree(self.table, self.totals, self.action_count - 1, float(self.rate), float(self.offset))

    def is_sound(self, columns: int) -> bool:
        size = len(self.table)
        whole = self.table.shape == (size,) and self.table.dtype == np.float32
        return whole and self.totals.shape == (3,) and 4 <= size <= 2**31 and size & (size - 1) == 0


class Walk(NamedTuple):
    """Rows with slots for hashes, each node's score on the way down, and whether it has an allowed leaf."""

    rows: Rows
    scores: Floats
    live: Bools


@kernel
def new_walk(tree: Tree, rows: Rows) -> Walk:
    indptr, hashes, values = rows
    slots = np.empty_like(hashes)
    shift = np.uint32(33 - round(np.log2(len(tree.table))))
    for entry in range(len(hashes)):
        slots[entry] = np.uint32(hashes[entry] >> shift) << np.uint32(1)
    scores = empty(tree.inner + 1, np.float32)
    return Walk((indptr, slots, values), scores, np.ones(2 * tree.inner + 1, np.bool_))


@row_kernel
def score_node(table: Floats, rows: Rows, row: int, node: int) -> Any:
    indptr, slots, values = rows
    mask = np.uint64(len(table) - 1)
    score = np.float32(0)
    for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        score += table[(slots[entry] + np.uint64(2 * node)) & mask] * values[entry]
    return score


@row_kernel
def step_node(tree: Tree, rows: Rows, row: int, node: int, pull: float) -> None:
    """One AdaGrad step along `pull` times the row."""
    indptr, slots, values = rows
    table = tree.table
    mask = np.uint64(len(table) - 1)
    for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        slot = (slots[entry] + np.uint64(2 * node)) & mask
        gradient = np.float32(pull) * values[entry]
        squares = table[slot + np.uint64(1)] + gradient * gradient
        table[slot + np.uint64(1)] = squares
        table[slot] += np.float32(tree.rate) * gradient / np.sqrt(_DAMPING + squares)


@row_kernel
def descend(tree: Tree, walk: Walk, row: int, live: Bools) -> int:
    """The leaf at the end of the way down."""
    node = 0
    while node < tree.inner:
        walk.scores[node] = score_node(tree.table, walk.rows, row, node)
        side = walk.scores[node] > 0
        node = 2 * node + 1 + (side == live[2 * node + 1 + side])
    return node


@row_kernel
def _update(tree: Tree, walk: Walk, row: int, logged: tuple[int, float, float], scored: int) -> None:
    """Climb from the logged action. Above the leaf `scored`, unless that is -1, the scores are known."""
    action, reward, propensity = logged
    totals = tree.totals
    offset = tree.offset
    if offset == RUNNING_MEAN:
        offset = (totals[_REWARDS] + 0.5) / (totals[_ROUNDS] + 1)
        if totals[_WEIGHTS] == totals[_ROUNDS]:  # In greedy play, failures must not outweigh successes.
            offset = min(offset, 0.5)
    totals[_ROUNDS] += 1
    totals[_REWARDS] += reward
    totals[_WEIGHTS] += 1 / propensity
    weight = 2 * abs(reward - offset) / propensity * totals[_ROUNDS] / totals[_WEIGHTS]
    node = tree.inner + action
    while node > 0:
        from_right = node % 2 == 0
        node = (node - 1) // 2
        if not walk.live[2 * node + 2 - from_right]:  # A bye teaches nothing.
            continue
        while scored > node:
            scored = (scored - 1) // 2
        score = walk.scores[node] if scored == node else score_node(tree.table, walk.rows, row, node)
        label = 1.0 if from_right == (reward >= offset) else -1.0
        slack = min(1 - label * score, 1.0)  # A squared hinge that turns straight, so noise cannot drag it.
        if slack > 0:
            step_node(tree, walk.rows, row, node, label * weight * slack)
        if (score > 0) != from_right:  # The score from before the update: a later one would hide failures.
            break


@vector_kernel
def _choose_rows(tree: Tree, rows: Rows, offered: Bools) -> Ints:
    walk = new_walk(tree, rows)
    chosen = empty(len(rows[0]) - 1, np.int64)
    for row in range(len(chosen)):
        mark_live(offered, row, walk.live)
        chosen[row] = descend(tree, walk, row, walk.live) - tree.inner
    return chosen


@vector_kernel
def _play_rows(tree: Tree, rows: Rows, start: int, game: Game) -> None:
    walk = new_walk(tree, rows)
    leaf = scored = -1
    while True:
        row, is_due = next_turn(game, start + len(rows[0]) - 1)
        if row < 0:
            return
        if is_due:
            logged = (game.played[row], game.rewards[row], 1.0)
            _update(tree, walk, row - start, logged, leaf if row == scored else -1)
        else:
            leaf = descend(tree, walk, row - start, walk.live)
            settle(game, row, leaf - tree.inner, 1.0)
        scored = -1 if is_due else row


@vector_kernel
def _learn_rows(tree: Tree, rows: Rows, logged: Feedback, allowed: Bools, choices: Choices | None) -> None:
    walk = new_walk(tree, rows)
    choosable = walk.live if choices is None else walk.live.copy()
    actions, rewards, propensities = logged
    for row in range(len(actions)):
        leaf = -1
        if choices is not None:
            offered, chosen = choices
            mark_live(offered, row, choosable)
            leaf = descend(tree, walk, row, choosable)
            chosen[row] = leaf - tree.inner
        mark_live(allowed, row, walk.live)
        _update(tree, walk, row, (actions[row], rewards[row], propensities[row]), leaf)

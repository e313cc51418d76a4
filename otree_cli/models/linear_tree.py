"""An Offset Tree of linear classifiers that share one hashed table, trained by AdaGrad.

Nodes are numbered as a heap, as in `perceptron_tree`. The weight of (node, feature) is in slot
`(top bits of the feature's hash + node) mod 2^bits`, beside its sum of squared gradients, so a feature's
upper nodes share a cache line. Rows come from `scaling`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.compiling import inlined, kernel, vector_kernel
from otree_cli.core.rows import SparseRows
from otree_cli.features.running_scales import Scales

RUNNING_MEAN = -1.0
"""In place of an offset: use the mean reward so far."""
_DAMPING = np.float32(0.1)


@dataclass(frozen=True)
class LinearTree:
    """`table` holds 2^bits pairs of a weight and its sum of squared gradients."""

    action_count: int
    table: Floats
    scales: Scales

    def decide(self, features: SparseRows) -> Ints:
        played = np.empty(len(features), np.int64)
        for part, block in self.scales.blocks(features):
            played[part] = self.decide_block(block)
        return played

    def decide_block(self, block: SparseRows) -> Ints:
        """For rows that `scales` has prepared."""
        played = np.empty(len(block), np.int64)
        _descend_rows(self.table, self.action_count, block.indptr, block.indices, block.values, played)
        return played

    def is_sound(self, columns: int) -> bool:
        size = len(self.table)
        whole = self.table.shape == (size,) and self.table.dtype == np.float32
        return whole and 4 <= size <= 2**31 and size & (size - 1) == 0


@kernel
def _slots(table: Floats, hashes: Ints) -> Ints:
    """Where each feature's weight at node 0 is."""
    slots, shift = np.empty_like(hashes), np.uint32(33 - round(np.log2(len(table))))
    for entry in range(len(hashes)):
        slots[entry] = np.uint32(hashes[entry] >> shift) << np.uint32(1)
    return slots


@inlined
def _score(table: Floats, slots: Ints, values: Floats, first: Any, last: Any, node: int) -> Any:
    step, mask, score = np.uint64(2 * node), np.uint64(len(table) - 1), np.float32(0)
    for entry in range(first, last):
        score += table[(slots[entry] + step) & mask] * values[entry]
    return score


@inlined
def _step(
    table: Floats, slots: Ints, values: Floats, first: Any, last: Any, node: int, pull: Any, rate: float
) -> None:
    """One AdaGrad step along `pull` times the row."""
    step, mask = np.uint64(2 * node), np.uint64(len(table) - 1)
    for entry in range(first, last):
        slot, gradient = (slots[entry] + step) & mask, np.float32(pull) * values[entry]
        squares = table[slot + np.uint64(1)] + gradient * gradient
        table[slot + np.uint64(1)] = squares
        table[slot] += np.float32(rate) * gradient / np.sqrt(_DAMPING + squares)


@inlined
def _descend(
    table: Floats, slots: Ints, values: Floats, first: Any, last: Any, inner: int, scores: Floats
) -> int:
    """The action at the end of the way down. Each node on the way leaves its score in `scores`."""
    node = 0
    while node < inner:
        scores[node] = _score(table, slots, values, first, last, node)
        node = 2 * node + 1 + (scores[node] > 0)
    return node - inner


@vector_kernel
def _descend_rows(
    table: Floats, action_count: int, indptr: Ints, hashes: Ints, values: Floats, played: Ints
) -> None:
    slots, scores = _slots(table, hashes), np.empty(action_count, np.float32)
    for row in range(len(indptr) - 1):
        first, last = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        played[row] = _descend(table, slots, values, first, last, action_count - 1, scores)


@vector_kernel
def learn(
    table: Floats,
    totals: Floats,
    action_count: int,
    rate: float,
    offset: float,
    indptr: Ints,
    hashes: Ints,
    values: Floats,
    actions: Ints,
    rewards: Floats,
    propensities: Floats,
    played: Ints,
) -> None:
    """Learn from each row in turn, after writing the tree's own choice for it to `played`, if that has room.

    With no `rewards`, the tree plays: it is paid 1 when its choice is the label given in `actions`, and is
    told nothing else. `totals` keeps the number of rounds and the sums of rewards and inverse propensities.
    """
    slots, inner, scores = _slots(table, hashes), action_count - 1, np.empty(action_count, np.float32)
    for row in range(len(indptr) - 1):
        first, last = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        if len(played):
            played[row] = _descend(table, slots, values, first, last, inner, scores)
        if len(rewards):
            action, reward, propensity = actions[row], rewards[row], propensities[row]
        else:
            action, reward, propensity = played[row], 1.0 * (played[row] == actions[row]), 1.0
        level = offset
        if offset == RUNNING_MEAN:
            level = (totals[1] + 0.5) / (totals[0] + 1)
            if totals[2] == totals[0]:  # Greedy play: its failures must weigh no more than its successes.
                level = min(level, 0.5)
        totals[0], totals[1], totals[2] = totals[0] + 1, totals[1] + reward, totals[2] + 1 / propensity
        weight = 2 * abs(reward - level) / propensity * totals[0] / totals[2]
        node, way = inner + action, inner + played[row] if len(played) else -1
        while node > 0:
            from_right, node = node % 2 == 0, (node - 1) // 2
            while way > node:  # Where the way up joins the way down, the scores are known.
                way = (way - 1) // 2
            score = scores[node] if way == node else _score(table, slots, values, first, last, node)
            label = 1.0 if from_right == (reward >= level) else -1.0
            # A squared hinge that turns straight, so noise cannot drag it.
            slack = min(1 - label * score, 1.0)
            if slack > 0:
                _step(table, slots, values, first, last, node, label * weight * slack, rate)
            # The score from before the update: a later one would hide failures.
            if (score > 0) != from_right:
                break


@vector_kernel
def predict_rewards(
    table: Floats,
    tallies: Floats,
    indptr: Ints,
    hashes: Ints,
    values: Floats,
    actions: Ints,
    rewards: Floats,
    propensities: Floats,
    chosen: Ints,
    leaders: Ints,
    predictions: Floats,
) -> None:
    """A linear reward model for each action, which predicts for each row before it learns from it.

    Writes the action with the best mean so far to `leaders`, and to `predictions` the rewards expected of
    the `chosen` action and of that leader. `tallies` has, for each action, the sums of
    inverse propensities and of weighted rewards, and their ratio.
    """
    slots = _slots(table, hashes)
    leader: Any = np.argmax(tallies[2])
    for row in range(len(indptr) - 1):
        first, last = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        action, choice, leaders[row] = actions[row], chosen[row], leader
        of_choice = of_leader = tallies[2, choice] + _score(table, slots, values, first, last, choice)
        if leader != choice:
            of_leader = tallies[2, leader] + _score(table, slots, values, first, last, leader)
        predictions[row, 0], predictions[row, 1] = (
            min(max(of_choice, 0.0), 1.0),
            min(max(of_leader, 0.0), 1.0),
        )
        # A settled model needs fewer rows.
        if tallies[0, action] < 20_000 * tallies.shape[1] or row % 8 == 0:
            expected = tallies[2, action] + _score(table, slots, values, first, last, action)
            _step(table, slots, values, first, last, action, rewards[row] - expected, 0.05)
        before = tallies[2, action]
        tallies[0, action] += 1 / propensities[row]
        tallies[1, action] += rewards[row] / propensities[row]
        # Ten imagined rows with no reward keep one lucky row from making a leader.
        tallies[2, action] = tallies[1, action] / (tallies[0, action] + 10 * tallies.shape[1])
        if action == leader and tallies[2, action] < before:
            leader = np.argmax(tallies[2])
        elif tallies[2, action] > tallies[2, leader]:
            leader = action

"""An Offset Tree of linear classifiers that share one hashed table, trained by AdaGrad.

Nodes are numbered as a heap, as in `perceptron_tree`. The weight of (node, feature) is in slot
`(top bits of the feature's hash + node) mod 2^bits`, beside its sum of squared gradients, so a feature's
upper nodes share a cache line. Rows come from `running_scales`.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.compiling import inlined, kernel, vector_kernel
from otree_cli.core.log import Log
from otree_cli.core.model import as_mask, rows_of
from otree_cli.core.rows import SparseRows, as_rows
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
    rate: float = 0.3
    offset: float = RUNNING_MEAN
    totals: Floats = field(default_factory=lambda: np.zeros(3))
    """The number of rounds, and the sums of rewards and of inverse propensities."""

    def decide(self, features: SparseRows, allowed: Bools | None = None) -> Ints:
        played = np.empty(len(features), np.int64)
        for part, block in self.scales.blocks(as_rows(features)):
            mask = as_mask(rows_of(allowed, part))
            _descend_rows(self.table, self.action_count, *block.arrays, mask, played[part])
        return played

    def update(self, log: Log[SparseRows], chosen: Ints | None = None) -> None:
        chosen = np.zeros(0, np.int64) if chosen is None else chosen
        state = (self.table, self.totals, self.action_count, float(self.rate), float(self.offset))
        for part, block in self.scales.blocks(log.features, learning=True):
            _learn(
                *state,
                *block.arrays,
                log.actions[part],
                log.rewards[part],
                log.propensities[part],
                as_mask(rows_of(log.allowed, part)),
                chosen[part],
            )

    def is_sound(self, columns: int) -> bool:
        size = len(self.table)
        whole = self.table.shape == (size,) and self.table.dtype == np.float32
        return whole and self.totals.shape == (3,) and 4 <= size <= 2**31 and size & (size - 1) == 0


@kernel
def _slots(table: Floats, hashes: Ints) -> Ints:
    """Where each feature's weight at node 0 is."""
    slots = np.empty_like(hashes)
    shift = np.uint32(33 - round(np.log2(len(table))))
    for entry in range(len(hashes)):
        slots[entry] = np.uint32(hashes[entry] >> shift) << np.uint32(1)
    return slots


@inlined
def _score(table: Floats, slots: Ints, values: Floats, first: Any, last: Any, node: int) -> Any:
    step = np.uint64(2 * node)
    mask = np.uint64(len(table) - 1)
    score = np.float32(0)
    for entry in range(first, last):
        score += table[(slots[entry] + step) & mask] * values[entry]
    return score


@inlined
def _step(
    table: Floats, slots: Ints, values: Floats, first: Any, last: Any, node: int, pull: Any, rate: float
) -> None:
    """One AdaGrad step along `pull` times the row."""
    step = np.uint64(2 * node)
    mask = np.uint64(len(table) - 1)
    for entry in range(first, last):
        slot = (slots[entry] + step) & mask
        gradient = np.float32(pull) * values[entry]
        squares = table[slot + np.uint64(1)] + gradient * gradient
        table[slot + np.uint64(1)] = squares
        table[slot] += np.float32(rate) * gradient / np.sqrt(_DAMPING + squares)


@kernel
def _mark_live(allowed: Bools, live: Bools) -> None:
    """A node is live if an allowed action lies under it."""
    for node in range(len(live) - 1, -1, -1):
        leaf = node - len(allowed) + 1
        live[node] = allowed[leaf] if leaf >= 0 else live[2 * node + 1] | live[2 * node + 2]


@inlined
def _descend(
    table: Floats, slots: Ints, values: Floats, first: Any, last: Any, inner: int, scores: Floats, live: Bools
) -> int:
    """The action at the end of the way down. Each node on the way leaves its score in `scores`."""
    node = 0
    while node < inner:
        scores[node] = _score(table, slots, values, first, last, node)
        side = scores[node] > 0
        node = 2 * node + 1 + (side == live[2 * node + 1 + side])
    return node - inner


@vector_kernel
def _descend_rows(
    table: Floats, action_count: int, indptr: Ints, hashes: Ints, values: Floats, allowed: Bools, played: Ints
) -> None:
    slots = _slots(table, hashes)
    scores = np.empty(action_count, np.float32)
    live = np.ones(2 * action_count - 1, np.bool_)
    for row in range(len(indptr) - 1):
        if row < len(allowed):
            _mark_live(allowed[row], live)
        first = np.uint64(indptr[row])
        last = np.uint64(indptr[row + 1])
        played[row] = _descend(table, slots, values, first, last, action_count - 1, scores, live)


@vector_kernel
def _learn(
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
    allowed: Bools,
    played: Ints,
) -> None:
    """Learn from each row in turn, after writing the tree's own choice for it to `played`, if that has room.

    With no `rewards`, the tree plays: it is paid 1 when its choice is the label given in `actions`, and is
    told nothing else.
    """
    slots = _slots(table, hashes)
    inner = action_count - 1
    scores = np.empty(action_count, np.float32)
    live = np.ones(2 * action_count - 1, np.bool_)
    for row in range(len(indptr) - 1):
        if row < len(allowed):
            _mark_live(allowed[row], live)
        first = np.uint64(indptr[row])
        last = np.uint64(indptr[row + 1])
        if len(played):
            played[row] = _descend(table, slots, values, first, last, inner, scores, live)
        if len(rewards):
            action = actions[row]
            reward = rewards[row]
            propensity = propensities[row]
        else:
            action = played[row]
            reward = 1.0 * (played[row] == actions[row])
            propensity = 1.0
        level = offset
        if offset == RUNNING_MEAN:
            level = (totals[1] + 0.5) / (totals[0] + 1)
            if totals[2] == totals[0]:  # Greedy play: its failures must weigh no more than its successes.
                level = min(level, 0.5)
        totals[0], totals[1], totals[2] = totals[0] + 1, totals[1] + reward, totals[2] + 1 / propensity
        weight = 2 * abs(reward - level) / propensity * totals[0] / totals[2]
        node = inner + action
        way = inner + played[row] if len(played) else -1
        while node > 0:
            from_right = node % 2 == 0
            node = (node - 1) // 2
            if not live[2 * node + 2 - from_right]:  # A bye teaches nothing.
                continue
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

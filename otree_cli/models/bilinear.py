"""One linear model of (context, action) pairs, which can score an action that it never saw.

Its terms are each feature of the context and of the action, and products of two features.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.compiling import inlined, vector_kernel
from otree_cli.core.log import Log
from otree_cli.core.model import as_mask
from otree_cli.core.rows import Pairs
from otree_cli.features.running_scales import HASH_FACTOR, Scales
from otree_cli.io.formats.vw_parser import SPACE_BITS
from otree_cli.models.adagrad import ACTIONS, MEAN, new_table, observe, step, table_bits
from otree_cli.models.shortlist import FEW_ACTIONS, NO_FEEDBACK, NO_TABLE

CONTEXT = -1
ACTION = -2
"""A side of a product takes all features of one of these, or those of the namespaces with one first letter.
"""
_MIX = np.uint32(0x85EBCA6B)
_NO_STEP = (0.0, 1.0, 1.0, 1.0)


@dataclass(frozen=True)
class BilinearModel:
    table: Floats
    scales: Scales
    action_scales: Scales
    totals: Floats
    rate: float
    products: Ints
    """Of shape (products, 2)."""

    @classmethod
    def new(cls, products: Ints | None = None, bits: int = 22, rate: float = 0.5) -> "BilinearModel":
        sides = np.array([[CONTEXT, ACTION]]) if products is None else products
        return cls(new_table(bits), Scales.new(), Scales.new(), np.zeros(ACTIONS + 1), rate, sides)

    def decide(self, features: Pairs, allowed: Bools | None = None) -> Ints:
        chosen = np.empty(features.shape[0], np.int64)
        self._run(features, allowed, NO_FEEDBACK, True, chosen, NO_TABLE)
        return chosen

    def scores(self, features: Pairs) -> Floats:
        """NaN past a row's last action."""
        counts = features.actions.counts
        table = np.empty((len(counts), counts.max(initial=1)))
        self._run(features, None, NO_FEEDBACK, False, np.zeros(len(counts), np.int64), table)
        return np.where(np.arange(table.shape[1]) < counts[:, None], table, np.nan)

    def update(self, log: Log[Pairs], chosen: Ints | None = None) -> None:
        played = NO_FEEDBACK[0] if chosen is None else chosen
        self._run(log.features, log.allowed, (log.actions, log.rewards), chosen is not None, played, NO_TABLE)

    def model_rewards(self, log: Log[Pairs], chosen: Ints, *, choosing: bool) -> Floats:
        table = np.empty((len(log), log.action_count if log.action_count <= FEW_ACTIONS else 1))
        self._run(log.features, log.allowed, (log.actions, log.rewards), choosing, chosen, table)
        return table

    def is_sound(self, columns: int) -> bool:
        shapes: object = (self.totals.shape, self.totals.dtype, self.products.shape[1:], self.products.dtype)
        return bool(table_bits(self.table)) and shapes == ((ACTIONS + 1,), np.float64, (2,), np.int64)

    @cached_property
    def _state(self) -> tuple[Floats, Floats, int, float, Ints]:
        # Scaling multiplies each index by an odd number, and so maps its low bits one to one.
        sides = np.where(self.products < 0, self.products, self.products * int(HASH_FACTOR) & SPACE_BITS)
        return self.table, self.totals, table_bits(self.table), float(self.rate), sides

    def _run(
        self,
        pairs: Pairs,
        allowed: Bools | None,
        feedback: tuple[Ints, Floats],
        choosing: bool,
        chosen: Ints,
        expected: Floats,
    ) -> None:
        own = pairs.actions
        learning = len(feedback[0]) > 0
        if (
            learning and own.tags is None and not self.action_scales.progress[0]
        ):  # A catalogue is scaled once.
            self.action_scales.prepare(own.rows, 0, len(own.rows), True)
        actions = self.action_scales.prepare(
            own.rows, 0, len(own.rows), learning and own.tags is not None, unit=False
        )
        contexts = self.scales.prepare(pairs.contexts, 0, len(pairs.contexts), learning, unit=False)
        _pair_rows(
            *self._state,
            *contexts.arrays,
            *actions.arrays,
            own.first,
            own.counts,
            as_mask(allowed),
            *feedback,
            choosing,
            chosen,
            expected,
        )


@inlined
def _sweep(
    table: Floats,
    shift: Any,
    products: Ints,
    hashes: Ints,
    values: Floats,
    split: int,
    size: int,
    picked: Ints,
    picked_values: Floats,
    terms: tuple[float, float, float, float],
) -> tuple[Any, Any]:
    """A pair's score and squared length; and with an error in `terms`, a step on each of its weights.

    `hashes` and `values` hold the bias, the context's features up to `split`, and then the action's.
    """
    score = np.float32(0)
    length = np.float32(0)
    for entry in range(size):
        slot = np.uint64(np.uint32((hashes[entry] + np.uint32(entry >= split)) * _MIX) >> shift) << np.uint64(
            1
        )
        score = score + table[slot] * values[entry]
        length = length + values[entry] * values[entry]
        if terms[0] != 0:
            step(table, slot, values[entry], terms)
    for product in range(len(products)):
        left = products[product, 0]
        right = products[product, 1]
        count = np.uint64(0)
        for entry in range(split if right == ACTION else 1, split if right == CONTEXT else size):
            picked[count] = hashes[entry]
            picked_values[count] = values[entry]
            count += np.uint64(right < 0 or hashes[entry] & SPACE_BITS == right)
        for entry in range(split if left == ACTION else 1, split if left == CONTEXT else size):
            if left < 0 or hashes[entry] & SPACE_BITS == left:
                turned = np.uint32(hashes[entry] << np.uint32(15) | hashes[entry] >> np.uint32(17))
                for other in range(count):
                    slot = np.uint64(np.uint32((turned ^ picked[other]) * _MIX) >> shift) << np.uint64(1)
                    value = values[entry] * picked_values[other]
                    score = score + table[slot] * value
                    length = length + value * value
                    if terms[0] != 0:
                        step(table, slot, value, terms)
    return score, length


@vector_kernel
def _pair_rows(
    table: Floats,
    totals: Floats,
    bits: int,
    rate: float,
    products: Ints,
    indptr: Ints,
    context_hashes: Ints,
    context_values: Floats,
    starts: Ints,
    action_hashes: Ints,
    action_values: Floats,
    first: Ints,
    counts: Ints,
    allowed: Bools,
    actions: Ints,
    rewards: Floats,
    choosing: bool,
    chosen: Ints,
    expected: Floats,
) -> None:
    """For each row: choose, write what is `expected`, and learn, as far as each array has room."""
    shift = np.uint32(32 - bits)
    width = expected.shape[1]
    longest = 0
    widest = 0
    for row in range(len(indptr) - 1):
        longest = max(longest, indptr[row + 1] - indptr[row])
    for row in range(len(starts) - 1):
        widest = max(widest, starts[row + 1] - starts[row])
    hashes = np.empty(longest + widest, np.uint32)
    picked = np.empty(longest + widest + 1, np.uint32)
    values = np.empty(len(hashes), np.float32)
    picked_values = np.empty(len(picked), np.float32)
    for row in range(len(indptr) - 1):
        split = indptr[row + 1] - indptr[row]
        for entry in range(split):  # Backwards, so that the bias comes first.
            hashes[entry] = context_hashes[indptr[row + 1] - 1 - entry]
            values[entry] = context_values[indptr[row + 1] - 1 - entry]
        values[0] = 1
        best = -1
        best_score = np.float32(-np.inf)
        for action in range(width):
            expected[row, action] = totals[MEAN]
        # Each action is scored; then the logged one is scored again, and then stepped on.
        terms = _NO_STEP
        for turn in range(0 if choosing or width else counts[row], counts[row] + 2 * (len(actions) > 0)):
            learning = turn >= counts[row]
            action = actions[row] if learning else turn
            is_allowed = not len(allowed) or allowed[row % len(allowed), action]
            if not (learning or width > 1 or (is_allowed if choosing else action == chosen[row])):
                continue
            size = split
            for entry in range(starts[first[row] + action], starts[first[row] + action + 1] - 1):
                hashes[size] = action_hashes[entry]
                values[size] = action_values[entry]
                size += 1
            score, length = _sweep(
                table, shift, products, hashes, values, split, size, picked, picked_values, terms
            )
            if turn == counts[row]:
                error, damping, slow, newton = observe(totals, rewards[row], totals[MEAN] + score, rate)
                terms = (
                    error,
                    damping * length,
                    slow * np.sqrt(length),
                    newton,
                )  # As for a row of unit length.
            elif not learning:
                leads = choosing and is_allowed and (score > best_score or best < 0)
                if leads:
                    best = action
                    best_score = score
                    chosen[row] = action
                if width > 1 or (width == 1 and (leads or not choosing)):
                    expected[row, action % width] = totals[MEAN] + score

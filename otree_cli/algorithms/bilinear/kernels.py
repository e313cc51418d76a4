"""The compiled steps of `bilinear`, which score and update for one row, and the loops over them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from otree_cli.algorithms.shared.adagrad import MEAN, loosen, observe, step
from otree_cli.algorithms.shared.change_detector import KEPT, has_changed, mean_of, neighbours
from otree_cli.core.arrays import Bools, Floats, Ints, Rows
from otree_cli.core.compiling import row_kernel, vector_kernel
from otree_cli.core.log import Feedback
from otree_cli.io.formats.vw_parser import SPACE_BITS

CONTEXT = -1
ACTION = -2
"""A side of a product takes all features of one of these, or of the namespaces with one first letter."""
_MIX = np.uint32(0x85EBCA6B)

Weights: TypeAlias = tuple[Floats, Floats, int, float, Ints, Floats]
"""The table, the totals, the table's bits, the learning rate, the products and the watch for a change."""
PairRows: TypeAlias = tuple[Rows, Rows, Ints, Ints]
"""The contexts and the actions; and for each context, its first action's place and its number of them."""


class _Room(NamedTuple):
    """For one pair: its features, those that the right side of a product picks, and all its terms."""

    hashes: Ints
    values: Floats
    picked: Ints
    picked_values: Floats
    slopes: Floats
    slots: Ints
    terms: Floats


@row_kernel
def _longest(indptr: Ints) -> int:
    longest = 0
    for row in range(len(indptr) - 1):
        longest = max(longest, indptr[row + 1] - indptr[row])
    return longest


@vector_kernel
def _room(weights: Weights, pairs: PairRows) -> _Room:
    context = _longest(pairs[0][0])
    action = _longest(pairs[1][0])
    size = terms = context + action + 1
    for product in weights[4]:
        cells = 1
        for side in product:
            cells *= (0 if side == ACTION else context) + (0 if side == CONTEXT else action)
        terms += cells
    hashes = np.empty((2, size), np.uint32)
    values = np.empty((3, size), np.float32)
    slots = np.empty(terms, np.uint32)
    return _Room(hashes[0], values[0], hashes[1], values[1], values[2], slots, np.empty(terms, np.float32))


@row_kernel
def _slot(feature: Any, bits: int) -> Any:
    return np.uint32(np.uint32(feature * _MIX) >> np.uint32(32 - bits)) << np.uint32(1)


@row_kernel
def _turned(feature: Any) -> Any:
    return np.uint32(feature << np.uint32(15) | feature >> np.uint32(17))


@row_kernel
def _is_on(side: int, owner: int, feature: Any) -> bool:
    """Whether a side of a product takes this feature of the context or the action."""
    return bool(side == owner if side < 0 else feature & SPACE_BITS == side)


@row_kernel
def _load_context(pairs: PairRows, row: int, room: _Room) -> int:
    """Backwards, so that the bias comes first. Returns where the action's features start."""
    indptr, hashes, values = pairs[0]
    split = int(indptr[row + 1] - indptr[row])
    for entry in range(split):
        room.hashes[entry] = hashes[indptr[row + 1] - 1 - entry]
        room.values[entry] = values[indptr[row + 1] - 1 - entry]
    room.values[0] = 1
    return split


@row_kernel
def _expand(weights: Weights, actions: Rows, place: int, split: int, room: _Room) -> Any:
    """Write the terms of the loaded context with the action at this place. Returns their number."""
    hashes, values, picked, picked_values, _, slots, terms = room
    bits, _, products, _ = weights[2:]
    size = split
    for entry in range(actions[0][place], actions[0][place + 1] - 1):
        hashes[size] = actions[1][entry]
        values[size] = actions[2][entry]
        size += 1
    for entry in range(size):
        slots[entry] = _slot(hashes[entry] + np.uint32(entry >= split), bits)
        terms[entry] = values[entry]
    total = np.uint64(size)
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
                turned = _turned(hashes[entry])
                value = values[entry]
                for other in range(count):
                    slots[total + other] = _slot(turned ^ picked[other], bits)
                    terms[total + other] = value * picked_values[other]
                total += count
    return total


@row_kernel
def _weight(weights: Weights, one: Any, other: Any) -> Any:
    """Of the product of two features."""
    return weights[0][_slot(_turned(one) ^ other, weights[2])]


@row_kernel
def _products(weights: Weights, room: _Room, start: int, stop: Any, side: int) -> Any:
    """The weighted sum of the products of two features that are both in this stretch, on this side."""
    total = np.float32(0)
    for product in range(len(weights[4])):
        left = weights[4][product, 0]
        right = weights[4][product, 1]
        if left >= 0 or right >= 0 or left == right == side:
            for one in range(start, stop):
                if _is_on(left, side, room.hashes[one]):
                    for other in range(start, stop):
                        if _is_on(right, side, room.hashes[other]):
                            value = room.values[one] * room.values[other]
                            total += _weight(weights, room.hashes[one], room.hashes[other]) * value
    return total


@row_kernel
def _slope(weights: Weights, feature: Any, split: int, room: _Room) -> Any:
    """What one unit of an action's feature adds, alone and in products with the loaded context."""
    total = weights[0][_slot(feature + np.uint32(1), weights[2])]
    for product in range(len(weights[4])):
        left = weights[4][product, 0]
        right = weights[4][product, 1]
        if _is_on(right, ACTION, feature):
            for entry in range(np.uint64(1), np.uint64(split)):
                if _is_on(left, CONTEXT, room.hashes[entry]):
                    total += _weight(weights, room.hashes[entry], feature) * room.values[entry]
        if _is_on(left, ACTION, feature):
            for entry in range(np.uint64(1), np.uint64(split)):
                if _is_on(right, CONTEXT, room.hashes[entry]):
                    total += _weight(weights, feature, room.hashes[entry]) * room.values[entry]
    return total


@row_kernel
def _score_actions(
    weights: Weights, actions: Rows, first: int, split: int, room: _Room, scores: Floats
) -> None:
    """The sums of `_expand`'s terms, for as many actions as there are `scores`, from the `first` place.

    A feature that the action before had in the same position is not looked up again.
    """
    indptr, hashes, values = actions
    context = weights[1][MEAN] + _products(weights, room, 1, split, CONTEXT)
    for entry in range(split):
        context += weights[0][_slot(room.hashes[entry], weights[2])] * room.values[entry]
    known = np.uint64(split)
    for action in range(len(scores)):
        place = first + action
        score = np.float32(0)
        size = np.uint64(split)
        for entry in range(np.uint64(indptr[place]), np.uint64(indptr[place + 1] - 1)):
            if size >= known or room.hashes[size] != hashes[entry]:
                room.hashes[size] = hashes[entry]
                room.slopes[size] = _slope(weights, hashes[entry], split, room)
            room.values[size] = values[entry]
            score += room.slopes[size] * values[entry]
            size += np.uint64(1)
        known = size
        scores[action] = context + score + _products(weights, room, split, np.int64(size), ACTION)


@row_kernel
def _update(weights: Weights, pairs: PairRows, place: int, split: int, reward: float, room: _Room) -> None:
    table, totals, _, rate, _, _ = weights
    count = _expand(weights, pairs[1], place, split, room)
    score = length = np.float32(0)
    for term in range(count):
        score += table[room.slots[term]] * room.terms[term]
        length += room.terms[term] * room.terms[term]
    error, damping, slow, newton = observe(totals, reward, totals[MEAN] + score, rate)
    as_unit_row: Any = (error, damping * length, slow * np.sqrt(length), newton)
    if error != 0:
        for term in range(count):
            step(table, np.uint64(room.slots[term]), room.terms[term], as_unit_row)


@row_kernel
def _learn(
    weights: Weights, pairs: PairRows, logged: Feedback, row: int, room: _Room, scores: Floats
) -> None:
    """Given the loaded context, and the scores of the logged action's neighbours."""
    actions, rewards, propensities = logged
    split = int(pairs[0][0][row + 1] - pairs[0][0][row])
    _update(weights, pairs, pairs[2][row] + actions[row], split, rewards[row], room)
    if len(weights[5]):
        usual = mean_of(scores, *neighbours(actions[row], pairs[3][row]))
        if has_changed(weights[5], rewards[row], propensities[row], scores[actions[row]], usual):
            loosen(weights[0], KEPT)


@vector_kernel
def choose_rows(weights: Weights, pairs: PairRows, allowed: Bools) -> Ints:
    room = _room(weights, pairs)
    first, counts = pairs[2:]
    chosen = np.zeros(len(counts), np.int64)
    scores = np.empty(allowed.shape[1])
    for row in range(len(counts)):
        split = _load_context(pairs, row, room)
        _score_actions(weights, pairs[1], first[row], split, room, scores[: counts[row]])
        highest = -1e300
        for action in range(counts[row]):
            if allowed[min(row, len(allowed) - 1), action] and scores[action] > highest:
                chosen[row] = action
                highest = scores[action]
    return chosen


@vector_kernel
def score_rows(weights: Weights, pairs: PairRows, expected: Floats) -> None:
    room = _room(weights, pairs)
    first, counts = pairs[2:]
    for row in range(len(counts)):
        split = _load_context(pairs, row, room)
        _score_actions(weights, pairs[1], first[row], split, room, expected[row, : counts[row]])


@vector_kernel
def update_rows(weights: Weights, pairs: PairRows, logged: Feedback, action_count: int) -> None:
    room = _room(weights, pairs)
    first, counts = pairs[2:]
    scores = np.empty(action_count)
    for row, action in enumerate(logged[0]):
        split = _load_context(pairs, row, room)
        low, high = neighbours(action, counts[row])
        _score_actions(weights, pairs[1], first[row] + low, split, room, scores[low:high])
        _learn(weights, pairs, logged, row, room, scores)


@vector_kernel
def score_then_update(weights: Weights, pairs: PairRows, logged: Feedback, expected: Floats) -> None:
    room = _room(weights, pairs)
    first, counts = pairs[2:]
    for row in range(len(counts)):
        split = _load_context(pairs, row, room)
        expected[row, counts[row] :] = weights[1][MEAN]
        _score_actions(weights, pairs[1], first[row], split, room, expected[row, : counts[row]])
        _learn(weights, pairs, logged, row, room, expected[row])

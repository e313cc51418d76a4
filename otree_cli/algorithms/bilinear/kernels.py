"""The compiled steps of `bilinear`, which score and update for one row, and the loops over them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from otree_cli.algorithms.shared.adagrad import (
    MEAN,
    count_reward,
    drop_outlier,
    forget,
    loosen,
    observe,
    step,
)
from otree_cli.algorithms.shared.change_detector import KEPT, has_changed, mean_of, neighbours
from otree_cli.algorithms.shared.rounds import longest_row
from otree_cli.core.arrays import Bools, Floats, Ints, Rows
from otree_cli.core.compiling import row_kernel, vector_kernel
from otree_cli.core.game import Game, next_turn, settle
from otree_cli.core.instructions import empty, zeros
from otree_cli.core.log import Feedback
from otree_cli.io.formats.vw_parser import SPACE_BITS

CONTEXT = -1
ACTION = -2
"""A side of a product takes all features of one of these, or of the namespaces with one first letter."""
_LEFT, _RIGHT = range(2)
_MIX = np.uint32(0x85EBCA6B)

Tables: TypeAlias = tuple[Floats, Floats, int, float, Ints, Floats]
"""The fields of `_Model`, as a plain tuple, which Python passes sooner than a named one."""
PairRows: TypeAlias = tuple[Rows, Rows, Ints, Ints]
"""The contexts and the actions; and for each context, its first action's place and its number of them."""


class _Model(NamedTuple):
    table: Floats
    totals: Floats
    bits: int
    rate: float
    products: Ints
    detector: Floats


class _Buffers(NamedTuple):
    """Buffers for one pair: its features, those that a product's right side picks, and all its terms."""

    hashes: Ints
    values: Floats
    picked: Ints
    picked_values: Floats
    slopes: Floats
    slots: Ints
    terms: Floats


@vector_kernel
def _new_buffers(model: _Model, contexts: Rows, actions: Rows) -> _Buffers:
    context = longest_row(contexts)
    action = longest_row(actions)
    size = terms = context + action + 1
    for product in model.products:
        cells = 1
        for side in product:
            cells *= (0 if side == ACTION else context) + (0 if side == CONTEXT else action)
        terms += cells
    hashes = empty(size, np.uint32)
    values = empty(size, np.float32)
    slots = empty(terms, np.uint32)
    term_values = empty(terms, np.float32)
    return _Buffers(hashes, values, hashes.copy(), values.copy(), values.copy(), slots, term_values)


@row_kernel
def _slot(feature: Any, bits: int) -> Any:
    return np.uint32(np.uint32(feature * _MIX) >> np.uint32(32 - bits)) << np.uint32(1)


@row_kernel
def _rotated(feature: Any) -> Any:
    return np.uint32(feature << np.uint32(15) | feature >> np.uint32(17))


@row_kernel
def _is_on(side: int, owner: int, feature: Any) -> bool:
    """Whether a side of a product takes this feature of the context or the action."""
    return bool(side == owner if side < 0 else feature & SPACE_BITS == side)


@row_kernel
def _load_context(contexts: Rows, row: int, buffers: _Buffers) -> int:
    """Copy a context backwards, so that the bias comes first. Returns where the action's features start."""
    indptr, hashes, values = contexts
    split = int(indptr[row + 1] - indptr[row])
    for entry in range(split):
        buffers.hashes[entry] = hashes[indptr[row + 1] - 1 - entry]
        buffers.values[entry] = values[indptr[row + 1] - 1 - entry]
    buffers.values[0] = 1
    return split


@row_kernel
def _expand(model: _Model, actions: Rows, place: int, split: int, buffers: _Buffers) -> Any:
    """Write the terms of the loaded context with the action at this place. Returns their number."""
    hashes, values, picked, picked_values, _, slots, terms = buffers
    indptr, action_hashes, action_values = actions
    size = split
    for entry in range(indptr[place], indptr[place + 1] - 1):
        hashes[size] = action_hashes[entry]
        values[size] = action_values[entry]
        size += 1
    for entry in range(size):
        slots[entry] = _slot(hashes[entry] + np.uint32(entry >= split), model.bits)
        terms[entry] = values[entry]
    total = np.uint64(size)
    for product in range(len(model.products)):
        left = model.products[product, _LEFT]
        right = model.products[product, _RIGHT]
        count = np.uint64(0)
        for entry in range(split if right == ACTION else 1, split if right == CONTEXT else size):
            picked[count] = hashes[entry]
            picked_values[count] = values[entry]
            count += np.uint64(right < 0 or hashes[entry] & SPACE_BITS == right)
        for entry in range(split if left == ACTION else 1, split if left == CONTEXT else size):
            if left < 0 or hashes[entry] & SPACE_BITS == left:
                rotated = _rotated(hashes[entry])
                value = values[entry]
                for other in range(count):
                    slots[total + other] = _slot(rotated ^ picked[other], model.bits)
                    terms[total + other] = value * picked_values[other]
                total += count
    return total


@row_kernel
def _weight(model: _Model, one: Any, other: Any) -> Any:
    """The weight of the product of two features."""
    return model.table[_slot(_rotated(one) ^ other, model.bits)]


@row_kernel
def _products(model: _Model, buffers: _Buffers, start: int, stop: Any, side: int) -> Any:
    """The weighted sum of the products of two features that are both in this stretch, on this side."""
    total = np.float32(0)
    for product in range(len(model.products)):
        left = model.products[product, _LEFT]
        right = model.products[product, _RIGHT]
        if left >= 0 or right >= 0 or left == right == side:
            for one in range(start, stop):
                if _is_on(left, side, buffers.hashes[one]):
                    for other in range(start, stop):
                        if _is_on(right, side, buffers.hashes[other]):
                            value = buffers.values[one] * buffers.values[other]
                            total += _weight(model, buffers.hashes[one], buffers.hashes[other]) * value
    return total


@row_kernel
def _slope(model: _Model, feature: Any, split: int, buffers: _Buffers) -> Any:
    """What one unit of an action's feature adds, alone and in products with the loaded context."""
    total = model.table[_slot(feature + np.uint32(1), model.bits)]
    for product in range(len(model.products)):
        left = model.products[product, _LEFT]
        right = model.products[product, _RIGHT]
        if _is_on(right, ACTION, feature):
            for entry in range(np.uint64(1), np.uint64(split)):
                if _is_on(left, CONTEXT, buffers.hashes[entry]):
                    total += _weight(model, buffers.hashes[entry], feature) * buffers.values[entry]
        if _is_on(left, ACTION, feature):
            for entry in range(np.uint64(1), np.uint64(split)):
                if _is_on(right, CONTEXT, buffers.hashes[entry]):
                    total += _weight(model, feature, buffers.hashes[entry]) * buffers.values[entry]
    return total


@row_kernel
def _score_actions(
    model: _Model, actions: Rows, first: int, split: int, buffers: _Buffers, scores: Floats
) -> None:
    """The sums of `_expand`'s terms, for as many actions as there are `scores`, from the `first` place.

    A feature that the action before had in the same position is not looked up again.
    """
    indptr, hashes, values = actions
    context = model.totals[MEAN] + _products(model, buffers, 1, split, CONTEXT)
    for entry in range(split):
        context += model.table[_slot(buffers.hashes[entry], model.bits)] * buffers.values[entry]
    known = np.uint64(split)
    for action in range(len(scores)):
        place = first + action
        score = np.float32(0)
        size = np.uint64(split)
        for entry in range(np.uint64(indptr[place]), np.uint64(indptr[place + 1] - 1)):
            if size >= known or buffers.hashes[size] != hashes[entry]:
                buffers.hashes[size] = hashes[entry]
                buffers.slopes[size] = _slope(model, hashes[entry], split, buffers)
            buffers.values[size] = values[entry]
            score += buffers.slopes[size] * values[entry]
            size += np.uint64(1)
        known = size
        scores[action] = context + score + _products(model, buffers, split, np.int64(size), ACTION)


@row_kernel
def _update(model: _Model, actions: Rows, place: int, split: int, reward: float, buffers: _Buffers) -> float:
    """Learn a reward, and return it as it was counted."""
    table = model.table
    count = _expand(model, actions, place, split, buffers)
    score = length = np.float32(0)
    for term in range(count):
        score += table[buffers.slots[term]] * buffers.terms[term]
        length += buffers.terms[term] * buffers.terms[term]
    predicted = model.totals[MEAN] + score
    reward = count_reward(model.totals, reward)
    error, damping, slow, newton = observe(model.totals, reward, predicted, model.rate)
    as_unit_row: Any = (error, damping * length, slow * np.sqrt(length), newton)
    if error != 0:
        for term in range(count):
            step(table, np.uint64(buffers.slots[term]), buffers.terms[term], as_unit_row)
    return reward


@row_kernel
def _learn(
    model: _Model, pairs: PairRows, logged: Feedback, row: int, buffers: _Buffers, scores: Floats
) -> None:
    """Learn one row, given its loaded context and the scores of the logged action's neighbours."""
    (indptr, _, _), action_rows, first, counts = pairs
    actions, rewards, propensities = logged
    split = int(indptr[row + 1] - indptr[row])
    dropped = drop_outlier(model.totals, rewards[row])
    if dropped:
        forget(model.table, model.detector)
    reward = _update(model, action_rows, first[row] + actions[row], split, rewards[row], buffers)
    if len(model.detector) and not dropped:
        low, high = neighbours(actions[row], counts[row])
        average = mean_of(scores, low, high, None)
        if has_changed(model.detector, reward, propensities[row], scores[actions[row]], average):
            loosen(model.table, KEPT)


@vector_kernel
def choose_rows(tables: Tables, pairs: PairRows, allowed: Bools) -> Ints:
    model = _Model(*tables)
    contexts, actions, first, counts = pairs
    buffers = _new_buffers(model, contexts, actions)
    chosen = zeros(len(counts), np.int64)
    scores = empty(allowed.shape[1], np.float64)
    for row in range(len(counts)):
        split = _load_context(contexts, row, buffers)
        _score_actions(model, actions, first[row], split, buffers, scores[: counts[row]])
        highest = -1e300
        for action in range(counts[row]):
            if allowed[min(row, len(allowed) - 1), action] and scores[action] > highest:
                chosen[row] = action
                highest = scores[action]
    return chosen


@vector_kernel
def play_rows(tables: Tables, pairs: PairRows, game: Game) -> None:
    model = _Model(*tables)
    contexts, actions, first, counts = pairs
    buffers = _new_buffers(model, contexts, actions)
    scores = empty(counts.max(), np.float64)
    while True:
        row, is_due = next_turn(game, len(game.draws))
        if row < 0:
            return
        split = _load_context(contexts, row, buffers)
        low, high = neighbours(game.played[row], counts[row]) if is_due else (0, counts[row])
        _score_actions(model, actions, first[row] + low, split, buffers, scores[low:high])
        if is_due:
            _learn(model, pairs, (game.played, game.rewards, game.propensities), row, buffers, scores)
        else:
            settle(game, row, int(np.argmax(scores[:high])), 1.0)


@vector_kernel
def update_rows(tables: Tables, pairs: PairRows, logged: Feedback, action_count: int) -> None:
    model = _Model(*tables)
    contexts, actions, first, counts = pairs
    buffers = _new_buffers(model, contexts, actions)
    scores = empty(action_count, np.float64)
    played, _, _ = logged
    for row, action in enumerate(played):
        split = _load_context(contexts, row, buffers)
        low, high = neighbours(action, counts[row])
        _score_actions(model, actions, first[row] + low, split, buffers, scores[low:high])
        _learn(model, pairs, logged, row, buffers, scores)


@vector_kernel
def score_rows(tables: Tables, pairs: PairRows, expected: Floats, logged: Feedback | None) -> None:
    """Write every action's score. Given what was `logged`, learn each row after scoring it."""
    model = _Model(*tables)
    contexts, actions, first, counts = pairs
    buffers = _new_buffers(model, contexts, actions)
    for row in range(len(counts)):
        split = _load_context(contexts, row, buffers)
        _score_actions(model, actions, first[row], split, buffers, expected[row, : counts[row]])
        if logged is not None:
            expected[row, counts[row] :] = model.totals[MEAN]
            _learn(model, pairs, logged, row, buffers, expected[row])

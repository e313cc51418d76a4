"""The compiled steps of `shortlist`, which score, choose and update for one row, and the loops over them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from otree_cli.algorithms.shared.adagrad import (
    ACTIONS,
    MEAN,
    ROUNDS,
    count_reward,
    drop_outlier,
    forget,
    loosen,
    observe,
    slot_of,
    step,
)
from otree_cli.algorithms.shared.change_detector import GROUP, KEPT, has_changed, mean_of, neighbours
from otree_cli.core.arrays import Bools, Floats, Ints, Rows
from otree_cli.core.compiling import inlined, row_kernel, vector_kernel
from otree_cli.core.game import Game, next_turn, settle
from otree_cli.core.instructions import empty, prefetch, zeros
from otree_cli.core.log import Feedback
from otree_cli.features.scaling import COMMON_CELLS, SAMPLED_CELLS

FEW_ACTIONS = 32
"""Up to here, scoring every action is as quick as a search."""
_FEW_DENSE_ACTIONS = 256
"""Dense rows keep their weights in the cache, and no one feature says much: they need more candidates too."""
LISTED = 8
UNLISTED = ACTIONS + 1
"""The place in `totals` of the number of rows that were learned with no lists."""

Tables: TypeAlias = tuple[Floats, Floats, Floats, Ints, Floats, float, int]
"""The fields of `_Model`. Python passes a plain tuple a microsecond sooner than a named one."""
Limits: TypeAlias = tuple[Bools, Bools]
"""The actions that each row may choose, and whether the row may search."""


class _Model(NamedTuple):
    table: Floats
    lists: Floats
    totals: Floats
    progress: Ints
    detector: Floats
    rate: float
    candidates: int


class _Row(NamedTuple):
    hashes: Ints
    values: Floats
    first: Any
    last: Any


@inlined
def _row(rows: Rows, row: int) -> _Row:
    indptr, hashes, values = rows
    return _Row(hashes, values, np.uint64(indptr[row]), np.uint64(indptr[row + 1]))


@row_kernel
def _list(lists: Floats, feature: Any, value: Any) -> Any:
    number = np.uint64(feature >> np.uint32(11)) + np.uint64(value < 0)
    return number * np.uint64(2 * LISTED) & np.uint64(len(lists) - 1)


@row_kernel
def _is_dense(model: _Model) -> bool:
    return bool(2 * model.progress[COMMON_CELLS] > model.progress[SAMPLED_CELLS])


@row_kernel
def _prefetch(model: _Model, rows: Rows, row: int, action: int) -> None:
    """Start to load what a coming row needs."""
    if row + 1 < len(rows[0]) and not _is_dense(model):
        x = _row(rows, row)
        many = model.totals[ACTIONS] > FEW_ACTIONS
        for entry in range(x.first, x.last):
            slot = slot_of(model.table, x.hashes[entry], action - action % GROUP if many else 0)
            prefetch(model.table, slot)
            prefetch(model.table, slot + np.uint64(2 * GROUP - 1))
            if many:
                start = _list(model.lists, x.hashes[entry], x.values[entry])
                prefetch(model.lists, start)
                prefetch(model.lists, start + np.uint64(2 * LISTED - 1))


@row_kernel
def _score(model: _Model, x: _Row, action: Any) -> Any:
    """An action's score, beyond the mean reward."""
    score = np.float32(0)
    for entry in range(x.first, x.last):
        score += model.table[slot_of(model.table, x.hashes[entry], action)] * x.values[entry]
    return score


@row_kernel
def _score_group(model: _Model, x: _Row, first: Any) -> tuple[Any, Any, Any, Any]:
    table = model.table
    one = two = three = four = np.float32(0)
    for entry in range(x.first, x.last):
        start = slot_of(table, x.hashes[entry], first)
        value = x.values[entry]
        one += table[start] * value
        two += table[start + np.uint64(2)] * value
        three += table[start + np.uint64(4)] * value
        four += table[start + np.uint64(6)] * value
    return one, two, three, four


@row_kernel
def _score_all(model: _Model, x: _Row, scores: Floats) -> None:
    if len(scores) <= 2 * GROUP:
        for first in range(0, len(scores), GROUP):
            group = _score_group(model, x, first)
            for action in range(first, min(first + GROUP, len(scores))):
                scores[action] = group[action - first]
        return
    for action in range(len(scores)):
        scores[action] = 0
    for entry in range(x.first, x.last):
        start = slot_of(model.table, x.hashes[entry], 0)
        value = x.values[entry]
        for other in range(np.uint64(len(scores))):
            scores[other] += model.table[start + np.uint64(2) * other] * value


@row_kernel
def _nominate(model: _Model, x: _Row, votes: Floats, tallies: Floats, voted: Ints) -> int:
    """Add up the row's lists, and put the leaders first in `voted`, counted from 1. Returns their number."""
    count = np.uint64(0)
    for entry in range(x.first, x.last):
        start = _list(model.lists, x.hashes[entry], x.values[entry])
        size = abs(x.values[entry])
        for place in range(start, start + np.uint64(LISTED)):
            action = np.uint32(model.lists[place])
            voted[count] = action
            count += np.uint64(votes[action] == 0)
            votes[action] += model.lists[place + np.uint64(LISTED)] * size + np.float32(1e-20)
            if not action:  # The rest of the list is empty too.
                break
    votes[0] = 0  # The empty places of the lists.
    for place in range(count):
        tallies[place] = votes[voted[place]]
        votes[voted[place]] = 0
    ranks = tallies.view(np.int32)  # Tallies are not negative, so their bits are in the same order.
    leaders = min(int(np.int64(count)), model.candidates * (8 if _is_dense(model) else 1))
    for rank in range(leaders):
        highest: Any = 0
        for place in range(np.uint64(rank), count):
            highest = max(highest, np.int64(ranks[place]) << 32 | np.int64(count - place))
        top = np.int64(count) - (highest & 0xFFFFFFFF)
        voted[rank], voted[top] = voted[top], voted[rank]
        ranks[top] = ranks[rank]
        for entry in range(x.first, x.last):
            prefetch(model.table, slot_of(model.table, x.hashes[entry], max(voted[rank], 1) - 1))
    return leaders


@vector_kernel
def _new_buffers(model: _Model, limits: Limits) -> tuple[Floats, Floats, Floats, Ints]:
    masks, _ = limits
    _, count = masks.shape
    size = max(count, int(model.totals[ACTIONS]))
    votes = zeros(size + 2, np.float32)
    return empty(count, np.float32), votes, np.zeros_like(votes), empty(size + 2, np.uint32)


@row_kernel
def _choose(model: _Model, rows: Rows, row: int, limits: Limits, extra: int, buffers: Any) -> tuple[int, Any]:
    """The best action and its score. A search also scores the `extra` candidate, unless that is -1."""
    scores, votes, tallies, voted = buffers
    x = _row(rows, row)
    masks, may_search = limits
    allowed = masks[min(row, len(masks) - 1)]
    many = model.totals[ACTIONS] > (_FEW_DENSE_ACTIONS if _is_dense(model) else FEW_ACTIONS)
    # Lists that began late are trusted once they have seen most of the rows.
    trusted = model.candidates > 0 and model.totals[ROUNDS] >= 4 * model.totals[UNLISTED]
    best = -1
    highest = np.float32(0)
    if many and trusted and may_search[min(row, len(may_search) - 1)]:
        leaders = _nominate(model, x, votes, tallies, voted)
        voted[leaders] = extra + 1
        for place in range(leaders + 1):
            action = int(voted[place]) - 1
            if 0 <= action < len(allowed) and allowed[action]:
                score = _score(model, x, action)
                if best < 0 or score > highest:
                    best = action
                    highest = score
    if best >= 0:
        return best, highest
    _score_all(model, x, scores)
    for action in range(len(scores)):
        # An action that it has not met is chosen only where no other is allowed.
        if allowed[action] and (best < 0 or (scores[action] > highest and action < model.totals[ACTIONS])):
            best = action
            highest = scores[action]
    return best, highest


@row_kernel
def _round_robin(model: _Model) -> int:
    """The extra candidate: each action in turn, or one that was never tried never would be."""
    return int(model.totals[ROUNDS] % max(model.totals[ACTIONS], 1))


@row_kernel
def _enlist(lists: Floats, start: Any, action: Any, weight: Any) -> None:
    """Refresh the action's entry, or let it replace a weaker one."""
    target = start
    name = np.float32(action + 1)
    for place in range(start, start + np.uint64(LISTED)):
        if lists[place] == name:
            lists[place + np.uint64(LISTED)] = max(weight, np.float32(0))
            return
        target = place if lists[place + np.uint64(LISTED)] < lists[target + np.uint64(LISTED)] else target
    if weight > lists[target + np.uint64(LISTED)]:
        lists[target] = name
        lists[target + np.uint64(LISTED)] = weight


@row_kernel
def _shrink_lists(model: _Model, kept: float) -> None:
    for start in range(LISTED, len(model.lists), 2 * LISTED):
        for place in range(start, start + LISTED):
            if model.lists[place] != 0:
                model.lists[place] *= kept


@row_kernel
def _update(model: _Model, x: _Row, action: int, reward: float, propensity: float) -> None:
    table, lists, totals = model[:3]
    totals[ACTIONS] = max(totals[ACTIONS], action + 1)
    if drop_outlier(totals, reward):
        forget(table, model.detector)
        _shrink_lists(model, 0.0)
    first, last = neighbours(action, int(totals[ACTIONS]))
    group: Any = _score_group(model, x, first)
    predicted = totals[MEAN] + group[action - first]
    average = totals[MEAN] + mean_of(group, 0, last - first, None)
    reward = count_reward(totals, reward)
    terms = observe(totals, reward, predicted, model.rate)
    listing = model.candidates > 0 and totals[ACTIONS] > FEW_ACTIONS
    if not listing:
        totals[UNLISTED] += 1
    error, _, _, _ = terms
    enlisting = listing and (error > 0 or _is_dense(model))
    if error != 0:
        for entry in range(x.first, x.last):
            slot = slot_of(table, x.hashes[entry], action)
            value = x.values[entry]
            step(table, slot, value, terms)
            if enlisting:
                weight = -table[slot] if value < 0 else table[slot]
                _enlist(lists, _list(lists, x.hashes[entry], value), action, weight)
    if has_changed(model.detector, reward, propensity, predicted, average):
        loosen(table, KEPT)
        _shrink_lists(model, KEPT)


@vector_kernel
def choose_rows(tables: Tables, rows: Rows, limits: Limits) -> Ints:
    model = _Model(*tables)
    buffers = _new_buffers(model, limits)
    chosen = empty(len(rows[0]) - 1, np.int64)
    for row in range(len(chosen)):
        _prefetch(model, rows, row + 1, 0)
        chosen[row] = _choose(model, rows, row, limits, _round_robin(model), buffers)[0]
    return chosen


@vector_kernel
def play_rows(tables: Tables, rows: Rows, start: int, limits: Limits, game: Game) -> None:
    model = _Model(*tables)
    buffers = _new_buffers(model, limits)
    while True:
        row, is_due = next_turn(game, start + len(rows[0]) - 1)
        if row < 0:
            return
        if is_due:
            _update(model, _row(rows, row - start), game.played[row], game.rewards[row], 1.0)
        else:
            _prefetch(model, rows, row - start + 1, 0)
            settle(game, row, _choose(model, rows, row - start, limits, _round_robin(model), buffers)[0], 1.0)


@vector_kernel
def score_rows(tables: Tables, rows: Rows, expected: Floats, logged: Feedback | None) -> None:
    """Write every action's score. Given what was `logged`, learn each row after scoring it."""
    model = _Model(*tables)
    scores = empty(expected.shape[1], np.float32)
    for row in range(len(expected)):
        _prefetch(model, rows, row + 1, 0)
        _score_all(model, _row(rows, row), scores)
        for action in range(len(scores)):
            expected[row, action] = model.totals[MEAN] + scores[action]
        if logged is not None:
            actions, rewards, propensities = logged
            _update(model, _row(rows, row), actions[row], rewards[row], propensities[row])


@vector_kernel
def update_rows(tables: Tables, rows: Rows, logged: Feedback, asked: tuple[Ints, Floats] | None) -> None:
    """Learn each row. `asked` holds an action for each row, and an array for its score before that."""
    model = _Model(*tables)
    actions, rewards, propensities = logged
    for row in range(len(actions)):
        _prefetch(model, rows, row + 1, actions[min(row + 1, len(actions) - 1)])
        x = _row(rows, row)
        if asked is not None:
            asked_actions, expected = asked
            expected[row] = model.totals[MEAN] + _score(model, x, asked_actions[row])
        _update(model, x, actions[row], rewards[row], propensities[row])


@vector_kernel
def choose_then_update(tables: Tables, rows: Rows, logged: Feedback, limits: Limits) -> tuple[Ints, Floats]:
    model = _Model(*tables)
    actions, rewards, propensities = logged
    buffers = _new_buffers(model, limits)
    chosen = empty(len(actions), np.int64)
    expected = empty(len(actions), np.float64)
    for row in range(len(actions)):
        _prefetch(model, rows, row + 1, actions[min(row + 1, len(actions) - 1)])
        chosen[row], score = _choose(model, rows, row, limits, -1, buffers)
        expected[row] = model.totals[MEAN] + score
        x = _row(rows, row)
        _update(model, x, actions[row], rewards[row], propensities[row])
    return chosen, expected

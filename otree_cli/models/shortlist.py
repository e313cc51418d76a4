"""A linear reward model for each action in one hashed table, and a search whose cost ignores their number.

The weight of (feature, action) is in slot `top bits of the feature's hash + action`. For each feature and
sign, `lists` holds the actions that it speaks for most, and their weights. To decide, a row adds up its
features' lists, and the leaders are scored exactly. Rows come from `running_scales`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.core.compiling import inlined, prefetch, vector_kernel
from otree_cli.core.limits import MAX_ACTIONS
from otree_cli.core.log import Log
from otree_cli.core.model import as_mask, rows_of
from otree_cli.core.rows import SparseRows, as_rows
from otree_cli.features.running_scales import Scales
from otree_cli.models.adagrad import ACTIONS, MEAN, ROUNDS, new_table, observe, step, table_bits

FEW_ACTIONS = 32
"""Up to here, scoring every action is as quick as a search."""
_FEW_DENSE_ACTIONS = 256
"""Dense rows keep their weights in the cache, and no one feature says much: they need more candidates too."""
_LISTED = 8
_LIST_BITS = 17
_UNLISTED = ACTIONS + 1
"""The place in `totals` of the number of rows that were learned with no lists."""


@dataclass(frozen=True)
class ShortlistModel:
    """With no `candidates`, it is the flat model, which scores every action."""

    table: Floats
    lists: Floats
    scales: Scales
    totals: Floats
    rate: float
    candidates: int

    @classmethod
    def new(
        cls, action_count: int, bits: int = 22, rate: float = 0.3, candidates: int = 4
    ) -> "ShortlistModel":
        """Actions that come later are added as they come."""
        totals = np.zeros(_UNLISTED + 1)
        lists = np.zeros(2 * _LISTED << min(_LIST_BITS, bits), np.float32)
        totals[ACTIONS] = action_count
        return cls(new_table(bits), lists, Scales.new(), totals, rate, candidates)

    def decide(self, features: "Matrix | SparseRows", allowed: Bools | None = None) -> Ints:
        chosen = np.empty(features.shape[0], np.int64)
        self._run(as_rows(features), allowed, NO_FEEDBACK, chosen, NO_TABLE, choosing=True)
        return chosen

    def scores(self, features: "Matrix | SparseRows") -> Floats:
        table = np.empty((features.shape[0], int(self.totals[ACTIONS])))
        self._run(as_rows(features), None, NO_FEEDBACK, np.zeros(len(table), np.int64), table, choosing=False)
        return table

    def update(self, log: Log[SparseRows], chosen: Ints | None = None) -> None:
        """With no rewards it plays: it is paid 1 where it chooses the log's action, and told nothing else."""
        played = NO_FEEDBACK[0] if chosen is None else chosen
        self._run(
            log.features,
            log.allowed,
            (log.actions, log.rewards),
            played,
            NO_TABLE,
            choosing=chosen is not None,
        )

    def model_rewards(self, log: Log[SparseRows], chosen: Ints, *, choosing: bool) -> Floats:
        table = np.empty((len(log), log.action_count if log.action_count <= FEW_ACTIONS else 1))
        self._run(log.features, log.allowed, (log.actions, log.rewards), chosen, table, choosing=choosing)
        return table

    def is_sound(self, columns: int) -> bool:
        size = len(self.lists)
        listed = self.lists.reshape(-1, 2, _LISTED)[:, 0]
        return bool(
            table_bits(self.table)
            and self.totals.shape == (_UNLISTED + 1,)
            and (self.totals.dtype.name, self.lists.dtype.name) == ("float64", "float32")
            and size >= 256
            and size & (size - 1) == 0
            and 0 <= listed.min() <= listed.max() <= self.totals[ACTIONS] <= MAX_ACTIONS
            and 0 <= self.candidates <= MAX_ACTIONS
        )

    @property
    def action_count(self) -> int:
        return int(self.totals[ACTIONS])

    @cached_property
    def state(self) -> tuple[Floats, Floats, Floats, int, float, int, Ints]:
        settings = table_bits(self.table), float(self.rate), int(self.candidates)
        return self.table, self.lists, self.totals, *settings, self.scales.progress

    def _run(
        self,
        rows: SparseRows,
        allowed: Bools | None,
        feedback: tuple[Ints, Floats],
        chosen: Ints,
        expected: Floats,
        *,
        choosing: bool,
    ) -> None:
        scales = self.scales
        (actions, rewards) = feedback
        if len(rows.indptr) == 2:  # Cutting one row into blocks would take as long as the work.
            row = scales.arrays_for(rows, 0, 1, len(actions) > 0)
            shortlist_rows(*self.state, *row, as_mask(allowed), actions, rewards, choosing, chosen, expected)
            return
        for part, block in scales.blocks(rows, learning=len(actions) > 0):
            inputs = (*block.arrays, as_mask(rows_of(allowed, part)), actions[part], rewards[part])
            shortlist_rows(*self.state, *inputs, choosing, chosen[part], expected[part])


NO_FEEDBACK = (np.zeros(0, np.int64), np.zeros(0))
NO_TABLE = np.zeros((0, 0))


@inlined
def _slot(feature: Any, shift: Any, action: Any) -> Any:
    return (np.uint64(feature >> shift) + np.uint64(action)) << np.uint64(1)


@inlined
def _list(lists: Floats, feature: Any, value: Any) -> Any:
    return (
        np.uint64(feature >> np.uint32(11)) * np.uint64(2 * _LISTED)
        + np.uint64(value < 0) * np.uint64(2 * _LISTED)
    ) & np.uint64(len(lists) - 1)


@inlined
def _score(
    table: Floats, shift: Any, hashes: Ints, values: Floats, first: Any, last: Any, action: Any
) -> Any:
    score = np.float32(0)
    for entry in range(first, last):
        score += table[_slot(hashes[entry], shift, action)] * values[entry]
    return score


@inlined
def _nominate(
    lists: Floats, hashes: Ints, values: Floats, first: Any, last: Any, votes: Floats, voted: Ints
) -> int:
    """Add up the row's lists in `votes`, whose place 0 stands for no action. Returns how many are `voted`."""
    count = np.uint64(0)
    for entry in range(first, last):
        start = _list(lists, hashes[entry], values[entry])
        size = abs(values[entry])
        for place in range(start, start + np.uint64(_LISTED)):
            action = np.uint32(lists[place])
            voted[count] = action
            count += np.uint64(votes[action] == 0)
            votes[action] += lists[place + np.uint64(_LISTED)] * size + np.float32(1e-20)
    return np.int64(count)  # type: ignore[return-value]


@inlined
def _enlist(lists: Floats, start: Any, action: Any, weight: Any) -> None:
    """Refresh the action's entry, or let it replace a weaker one."""
    target = start
    name = np.float32(action + 1)
    for place in range(start, start + np.uint64(_LISTED)):
        if lists[place] == name:
            lists[place + np.uint64(_LISTED)] = max(weight, np.float32(0))
            return
        target = place if lists[place + np.uint64(_LISTED)] < lists[target + np.uint64(_LISTED)] else target
    if weight > lists[target + np.uint64(_LISTED)]:
        lists[target] = name
        lists[target + np.uint64(_LISTED)] = weight


@vector_kernel
def shortlist_rows(
    table: Floats,
    lists: Floats,
    totals: Floats,
    bits: int,
    rate: float,
    candidates: int,
    progress: Ints,
    indptr: Ints,
    hashes: Ints,
    values: Floats,
    allowed: Bools,
    actions: Ints,
    rewards: Floats,
    choosing: bool,
    chosen: Ints,
    expected: Floats,
) -> None:
    """For each row: choose, write what is `expected`, and learn, as far as each array has room."""
    shift = np.uint32(32 - bits)
    rows = len(indptr) - 1
    width = expected.shape[1]
    most = max(int(totals[ACTIONS]), width, 1)
    for row in range(len(actions)):
        most = max(most, actions[row] + 1)
    scores = np.empty(most, np.float32)
    votes = np.zeros(most + 1, np.float32)
    voted = np.empty(most + 2, np.uint32)
    for row in range(rows):
        first = np.uint64(indptr[row])
        last = np.uint64(indptr[row + 1])
        known = max(int(totals[ACTIONS]), 1)
        dense = 2 * progress[3] > progress[4]
        mask = row % max(len(allowed), 1)
        # Lists that began late are trusted once they have seen most of the rows.
        searching = (
            candidates > 0
            and known > (_FEW_DENSE_ACTIONS if dense else FEW_ACTIONS)
            and totals[ROUNDS] >= 4 * totals[_UNLISTED]
        )
        if row + 1 < rows and not dense:
            coming = actions[row + 1] if len(actions) and known > FEW_ACTIONS else 0
            for entry in range(last, np.uint64(indptr[row + 2])):
                prefetch(table, _slot(hashes[entry], shift, coming))
                if known > FEW_ACTIONS:
                    prefetch(lists, _list(lists, hashes[entry], values[entry]))
        best = -1
        best_score = np.float32(-np.inf)
        if choosing and searching and len(allowed) <= 1:
            count = _nominate(lists, hashes, values, first, last, votes, voted)
            leaders = 0
            votes[0] = 0
            while leaders < min(count, candidates * (8 if dense else 1)):
                top = leaders
                for place in range(leaders + 1, count):
                    top = place if votes[voted[place]] > votes[voted[top]] else top
                voted[leaders], voted[top] = voted[top], voted[leaders]
                for entry in range(first, last):
                    prefetch(table, _slot(hashes[entry], shift, max(voted[leaders], 1) - 1))
                leaders += 1
            for place in range(count):
                votes[voted[place]] = 0
            # In play, each action in turn gets a hearing, or one that was never tried never would be.
            voted[leaders] = totals[ROUNDS] % known + 1
            for place in range(leaders + (not len(rewards))):
                action = int(voted[place]) - 1
                if action >= 0 and (not len(allowed) or allowed[0, action]):
                    score = _score(table, shift, hashes, values, first, last, action)
                    best, best_score = (action, score) if score > best_score else (best, best_score)
        scored = max(known, width) if width > 1 or (choosing and best < 0) else 0
        for action in range(scored):
            scores[action] = 0
        for entry in range(first, last if scored else first):
            start = _slot(hashes[entry], shift, 0)
            value = values[entry]
            for other in range(np.uint64(scored)):
                scores[other] += table[start + np.uint64(2) * other] * value
        for action in range(scored if choosing and best < 0 else 0):
            if (allowed[mask, action] if len(allowed) else action < known) and scores[action] > best_score:
                best = action
                best_score = scores[action]
        # Where only new actions are allowed, the first will do.
        for action in range(allowed.shape[1] if choosing and best < 0 else 0):
            best = action if best < 0 and allowed[mask, action] else best
        if choosing:
            chosen[row] = max(best, 0)
        for action in range(width):
            own = (
                scores[action]
                if width > 1
                else _score(table, shift, hashes, values, first, last, chosen[row])
            )
            expected[row, action] = totals[MEAN] + own
        if not len(actions):
            continue
        action = actions[row] if len(rewards) else chosen[row]
        reward = rewards[row] if len(rewards) else 1.0 * (action == actions[row])
        own = scores[action] if action < scored else _score(table, shift, hashes, values, first, last, action)
        terms = observe(totals, reward, totals[MEAN] + own, rate)
        totals[ACTIONS] = max(totals[ACTIONS], action + 1)
        enlisting = candidates > 0 and totals[ACTIONS] > FEW_ACTIONS
        totals[_UNLISTED] += not enlisting
        for entry in range(first, last if terms[0] != 0 else first):
            slot = _slot(hashes[entry], shift, action)
            step(table, slot, values[entry], terms)
            if enlisting and (terms[0] > 0 or dense):
                weight = table[slot]
                _enlist(
                    lists,
                    _list(lists, hashes[entry], values[entry]),
                    action,
                    -weight if values[entry] < 0 else weight,
                )

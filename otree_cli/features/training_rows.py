"""A small sketch of the rows that a policy has learned, by which it knows them again.

A row is its context, as the policy encodes it, and its action. The reward is no part of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, SparseRows, as_rows, is_dense
from otree_cli.features.columns import Categories
from otree_cli.features.hashing import extend_hashes, hash_categories, scramble, sparse_hashes

_SAMPLE = 1024
_RUN = 32
"""So many rows in a row are as good as unique, even with two actions and no features."""
_MOST_BATCHES = 1000
_ACTION_BITS = np.uint64(16)
_FEW_KINDS = 50
"""Two designed logs with no more kinds of rows than this may well have the same number of each."""
_SHARE = 0.2
"""Of a log's rows, from which on it counts as seen."""


def _none() -> Ints:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True)
class RowSketch:
    """Three signs, for a log that is the same in any order, that shares rows, or that shares a stretch."""

    totals: Ints = field(default_factory=lambda: np.zeros((1, 2), np.uint64))
    """For each log, the sum of its rows' hashes, and that with their rewards. The last is still growing."""
    rows: Ints = field(default_factory=_none)
    """The smallest distinct hashes of contexts, with the action's in their lowest bits."""
    runs: Ints = field(default_factory=_none)
    """The smallest hashes of `_RUN` rows in a row."""
    latest: Ints = field(default_factory=_none)
    """The rows that the next run begins with."""

    def add(self, contexts: Ints, actions: Categories, rewards: Floats) -> "RowSketch":
        names = scramble(hash_categories("", actions).astype(np.uint64)) >> np.uint64(64) - _ACTION_BITS
        rows = scramble(contexts) >> _ACTION_BITS << _ACTION_BITS | names
        hashes = scramble(rows)
        totals = self.totals.copy()
        totals[-1] += np.array([hashes.sum(), extend_hashes(hashes, rewards).sum()], np.uint64)
        recent = np.concatenate([self.latest, hashes])
        runs = _run_hashes(recent, _RUN)
        return RowSketch(
            totals, _distinct(self.rows, rows), _smallest(self.runs, runs), recent[1 - _RUN :].copy()
        )

    def join(self, log: "RowSketch") -> "RowSketch":
        """With one more log. Rows that are added later start another."""
        totals = np.vstack([self.totals, log.totals, np.zeros((1, 2), np.uint64)])
        totals = np.vstack([totals[totals.any(axis=1)][-_MOST_BATCHES:], totals[-1:]])
        return RowSketch(totals, _distinct(self.rows, log.rows), _smallest(self.runs, log.runs))

    def recur_in(self, log: "RowSketch", chance: float) -> bool:
        """`chance` is the log's mean propensity, with which a context would get the same action afresh."""
        kind = int(len(log.rows) <= _FEW_KINDS)
        wholes = [*self.totals[:, kind], self.totals[:, kind].sum()]
        return log.totals[-1, kind] in wholes or self._shares_runs(log) or self._shares_rows(log, chance)

    def _shares_runs(self, log: "RowSketch") -> bool:
        runs = log.runs[log.runs <= _reach(self.runs)]
        # In a sorted or a designed log the runs repeat, and so would be those of another such log.
        varied = len(np.unique(runs)) > 0.98 * len(runs) and len(log.rows) > 1
        return bool(varied and np.isin(runs, self.runs).sum() >= max(5, _SHARE * len(runs)))

    def _shares_rows(self, log: "RowSketch", chance: float) -> bool:
        """The same customers in a new test are no fault. Their having the same actions is."""
        reach = min(_reach(self.rows), _reach(log.rows))
        own, other = (_with_one_action(rows[rows <= reach]) for rows in (self.rows, log.rows))
        shared = int(np.isin(other >> _ACTION_BITS, own >> _ACTION_BITS).sum())
        if shared < max(5, _SHARE * (log.rows <= reach).sum()) or len(log.rows) <= _FEW_KINDS:
            return False
        excess = np.isin(other, own).sum() / shared - chance
        return bool(excess > max(0.7 * (1 - chance), 3 * math.sqrt(chance * (1 - chance) / shared), 0.01))

    def is_sound(self) -> bool:
        arrays = (self.totals, self.rows, self.runs, self.latest)
        shaped = [array.ndim for array in arrays] == [2, 1, 1, 1] and self.totals[-1].shape == (2,)
        return shaped and all(array.dtype == np.uint64 for array in arrays)


class TrainingRows:
    """Adds to a sketch a row at a time, at little cost a row."""

    def __init__(self, seen: RowSketch | None = None) -> None:
        self._seen = seen or RowSketch()
        self._waiting: list[tuple[int, str, float]] = []

    def add_row(self, row: SparseRows, action: str, reward: float) -> None:
        self._waiting.append((sparse_hashes(row).item(), action, reward))
        if len(self._waiting) >= 4 * _SAMPLE:
            self.sketch()

    def add(self, contexts: Ints, names: Sequence[str], actions: Ints, rewards: Floats) -> None:
        self._seen = self.sketch().add(contexts, Categories(list(names), actions), rewards)

    @property
    def is_empty(self) -> bool:
        return not self._waiting and not len(self._seen.rows)

    def sketch(self) -> RowSketch:
        if self._waiting:
            contexts, names, rewards = zip(*self._waiting, strict=True)
            actions = Categories(list(names), np.arange(len(names)))
            self._seen = self._seen.add(np.array(contexts, np.uint64), actions, np.array(rewards, np.float64))
            self._waiting = []
        return self._seen


def context_hashes(encoded: "Matrix | SparseRows") -> Ints:
    rows, width = encoded.shape
    size = 1 + (2**22 // max(1, width) if is_dense(encoded) else rows)
    parts = (as_rows(encoded[start : min(start + size, rows)]) for start in range(0, rows, size))
    return np.concatenate([_none(), *map(sparse_hashes, parts)])


def _run_hashes(hashes: Ints, length: int) -> Ints:
    """Of every stretch, whose length is a power of 2, from those of its two halves."""
    if length == 1:
        return hashes
    half = length // 2
    halves = _run_hashes(hashes, half)
    mixed = halves[:-half] * np.uint64(0x94D049BB133111EB)
    return np.asarray((mixed ^ mixed >> np.uint64(29)) + halves[half:])


def _reach(sample: Ints) -> np.uint64:
    """Up to here, a sample has every hash."""
    return np.uint64(sample[-1] if len(sample) == _SAMPLE else 2**64 - 1)


def _smallest(sample: Ints, hashes: Ints) -> Ints:
    return np.sort(np.concatenate([sample, hashes[hashes <= _reach(sample)]]))[:_SAMPLE].copy()


def _distinct(sample: Ints, hashes: Ints) -> Ints:
    both = np.sort(np.concatenate([sample, hashes[hashes <= _reach(sample)]]))
    return np.delete(both, np.flatnonzero(both[1:] == both[:-1]))[:_SAMPLE].copy()


def _with_one_action(rows: Ints) -> Ints:
    _, first, counts = np.unique(rows >> _ACTION_BITS, return_index=True, return_counts=True)
    return np.asarray(rows[first[counts == 1]])

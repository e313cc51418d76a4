"""A small sketch of a policy's training rows, to detect that a later log overlaps with them.

A row is its context, as the policy encodes it, and its action. The reward and the time are no part of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from otree_cli.core.arrays import CACHED_ROWS, Floats, Ints, Matrix, SparseRows, as_rows, is_dense, unique
from otree_cli.features.binning import Binned
from otree_cli.features.columns import Categories
from otree_cli.features.dates import WEEKDAYS
from otree_cli.features.encoding import Encoder
from otree_cli.features.hashing import extend_hashes, hash_categories, hash_name, scramble, sparse_hashes
from otree_cli.features.times import timed_features
from otree_cli.io.spelling import fold

_SAMPLE = 1024
_RUN = 32
"""This many consecutive rows are as good as unique, even with two actions and no features."""
_MOST_BATCHES = 1000
_ACTION_BITS = np.uint64(16)
_WITHOUT_REWARDS, _WITH_REWARDS = range(2)
_FEW_KINDS = 50
"""Two designed logs with no more kinds of rows than this may well have the same number of each."""
_SHARE = 0.2
"""A log counts as trained on if at least this share of its rows were training rows."""


def _no_hashes() -> Ints:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True)
class RowSketch:
    """Recognises a log that equals a training log in any order, shares rows with it, or shares a stretch."""

    totals: Ints = field(default_factory=lambda: np.zeros((1, 2), np.uint64))
    """For each log, the sum of its rows' hashes, without and with rewards. The last is still growing."""
    rows: Ints = field(default_factory=_no_hashes)
    """The smallest distinct hashes of contexts, with the action's in their lowest bits."""
    runs: Ints = field(default_factory=_no_hashes)
    """The smallest hashes of runs of `_RUN` consecutive rows."""
    latest: Ints = field(default_factory=_no_hashes)
    """The hashes of the last rows, with which the next run begins."""
    old_sum: int = 0
    old_rows: Ints = field(default_factory=_no_hashes)
    """The sum and the smallest of `Chunk.hashes`. A migrated policy may have only these of its first log."""

    def add(self, contexts: Ints, actions: Categories, rewards: Floats) -> "RowSketch":
        names = scramble(hash_categories("", actions).astype(np.uint64)) >> np.uint64(64) - _ACTION_BITS
        rows = scramble(contexts) >> _ACTION_BITS << _ACTION_BITS | names
        hashes = scramble(rows)
        totals = self.totals.copy()
        totals[-1] += np.array([hashes.sum(), extend_hashes(hashes, rewards).sum()], np.uint64)
        recent = np.concatenate([self.latest, hashes])
        runs = _smallest(self.runs, _run_hashes(recent, _RUN))
        latest = recent[1 - _RUN :].copy()
        return replace(self, totals=totals, rows=_distinct(self.rows, rows), runs=runs, latest=latest)

    def join(self, log: "RowSketch") -> "RowSketch":
        """This sketch merged with that of one more log. Rows that are added later start another log."""
        totals = np.vstack([self.totals, log.totals, np.zeros((1, 2), np.uint64)])
        totals = np.vstack([totals[totals.any(axis=1)][-_MOST_BATCHES:], totals[-1:]])
        runs = _smallest(self.runs, log.runs)
        return replace(
            self, totals=totals, rows=_distinct(self.rows, log.rows), runs=runs, latest=_no_hashes()
        )

    def overlaps(self, log: "RowSketch", chance: float) -> bool:
        """Whether the `log` overlaps with these rows. `chance` is its mean propensity."""
        column = _WITH_REWARDS if len(log.rows) <= _FEW_KINDS else _WITHOUT_REWARDS
        sums = [*self.totals[:, column], self.totals[:, column].sum()]
        if log.totals[-1, column] in sums or log.old_sum == self.old_sum != 0:
            return True
        shares_runs = len(log.rows) > 1 and _shares(log.runs[log.runs <= _threshold(self.runs)], self.runs)
        comparable = log.old_rows[log.old_rows <= self.old_rows.max(initial=0)]
        return shares_runs or _shares(comparable, self.old_rows) or self._shares_rows(log, chance)

    def _shares_rows(self, log: "RowSketch", chance: float) -> bool:
        """Whether shared contexts have the same action beyond chance. Shared customers alone are no fault."""
        threshold = min(_threshold(self.rows), _threshold(log.rows))
        trained, other = (_with_one_action(rows[rows <= threshold]) for rows in (self.rows, log.rows))
        shared = int(np.isin(other >> _ACTION_BITS, trained >> _ACTION_BITS).sum())
        if shared < max(5, _SHARE * (log.rows <= threshold).sum()) or len(log.rows) <= _FEW_KINDS:
            return False
        excess = np.isin(other, trained).sum() / shared - chance
        return bool(excess > max(0.7 * (1 - chance), 3 * math.sqrt(chance * (1 - chance) / shared), 0.01))

    def is_sound(self) -> bool:
        arrays = (self.totals, self.rows, self.runs, self.latest, self.old_rows)
        shaped = [array.ndim for array in arrays] == [2, 1, 1, 1, 1] and self.totals[-1].shape == (2,)
        return shaped and all(array.dtype == np.uint64 for array in arrays)


class TrainingRows:
    """Builds the `RowSketch` of training rows. Single rows are buffered, so that each costs little."""

    def __init__(self, sketch: RowSketch | None = None) -> None:
        self._sketch = sketch or RowSketch()
        self._buffer: list[tuple[int, str, float]] = []

    def add_rows(self, rows: SparseRows, actions: Sequence[str], rewards: Sequence[float]) -> None:
        self._buffer += zip(sparse_hashes(rows).tolist(), actions, rewards, strict=True)
        if len(self._buffer) >= 4 * _SAMPLE:
            self.sketch()

    def add(self, contexts: Ints, names: Sequence[str], actions: Ints, rewards: Floats) -> None:
        for start in range(0, len(actions), CACHED_ROWS):
            part = slice(start, start + CACHED_ROWS)
            logged = Categories(list(names), actions[part])
            self._sketch = self.sketch().add(contexts[part], logged, rewards[part])

    def add_old(self, hashes: Ints) -> None:
        """Add `Chunk.hashes`, for comparing this log with a policy that has `old_rows`."""
        sketch = self.sketch()
        total = (sketch.old_sum + int(hashes.sum())) % 2**64
        self._sketch = replace(sketch, old_sum=total, old_rows=_smallest(sketch.old_rows, hashes))

    def sketch(self) -> RowSketch:
        if self._buffer:
            contexts, names, rewards = zip(*self._buffer, strict=True)
            actions = Categories(list(names), np.arange(len(names)))
            hashes = np.array(contexts, np.uint64)
            self._sketch = self._sketch.add(hashes, actions, np.array(rewards, np.float64))
            self._buffer = []
        return self._sketch


def context_hashes(encoded: "Matrix | SparseRows | Binned", encoder: Encoder | None = None) -> Ints:
    if isinstance(encoded, Binned):
        return encoded.hashes
    rows, width = encoded.shape
    size = 1 + (2**22 // max(1, width) if is_dense(encoded) else rows)
    parts = (as_rows(encoded[start : min(start + size, rows)]) for start in range(0, rows, size))
    return np.concatenate([_no_hashes(), *(sparse_hashes(without_time(part, encoder)) for part in parts)])


def without_time(rows: SparseRows, encoder: Encoder | None) -> SparseRows:
    """The rows with zeros for what changes with their time, so that they are known without that column."""
    if encoder is None or not encoder.derived or not (timed := timed_features(encoder.derived)):
        return rows
    if encoder.layout == "hashed":
        endings = ["", "=", *(f"={day}" for day in WEEKDAYS)]
        indices = np.array([hash_name(fold(name) + ending) for name in timed for ending in endings])
    else:
        indices = np.flatnonzero(
            np.repeat([column.name in timed for column in encoder.columns], encoder.widths)
        )
    kept = ~np.isin(rows.indices, indices)
    return SparseRows(rows.indptr, rows.indices * kept, np.where(kept, rows.values, np.float32(0)))


def _shares(hashes: Ints, trained: Ints) -> bool:
    """Whether many hashes are trained ones. In a designed log they repeat, and would be in another too."""
    varied = len(unique(hashes)) > 0.98 * len(hashes)
    return bool(varied and np.isin(hashes, trained).sum() >= max(5, _SHARE * len(hashes)))


def _run_hashes(hashes: Ints, length: int) -> Ints:
    """A hash of every run of `length` rows, a power of 2, from the hashes of its two halves."""
    if length == 1:
        return hashes
    half = length // 2
    halves = _run_hashes(hashes, half)
    mixed = halves[:-half] * np.uint64(0x94D049BB133111EB)
    return np.asarray((mixed ^ mixed >> np.uint64(29)) + halves[half:])


def _threshold(sample: Ints) -> np.uint64:
    """The value up to which a sample of the smallest hashes is complete."""
    return np.uint64(sample[-1] if len(sample) == _SAMPLE else 2**64 - 1)


def _smallest(sample: Ints, hashes: Ints) -> Ints:
    return np.sort(np.concatenate([sample, hashes[hashes <= _threshold(sample)]]))[:_SAMPLE].copy()


def _distinct(sample: Ints, hashes: Ints) -> Ints:
    both = np.sort(np.concatenate([sample, hashes[hashes <= _threshold(sample)]]))
    return np.delete(both, np.flatnonzero(both[1:] == both[:-1]))[:_SAMPLE].copy()


def _with_one_action(rows: Ints) -> Ints:
    _, first, counts = np.unique(rows >> _ACTION_BITS, return_index=True, return_counts=True)
    return np.asarray(rows[first[counts == 1]])

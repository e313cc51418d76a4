"""The features in use on one side of the model, the context's or the action's: their scales and their places.

A common feature has a slot in the side's dense vector, whose first slot is always 1. Numbers that are too
many for slots of their own are pooled, and their leading directions get slots. All else goes to the tail.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Rows
from otree_cli.core.compiling import bare_kernel, row_kernel
from otree_cli.core.seeds import stream
from otree_cli.io.formats.vw_parser import SPACE_BITS

BIAS, ID, POOL, RESIDUAL, BEND, GROUPS = range(SPACE_BITS + 1, SPACE_BITS + 7)
"""Features share a prior with their group: their column or namespace, which is in an index's low bits, or one
of these."""
SEEN, FIRST, LAST, _LOWEST, _HIGHEST, _INNER_MEAN, _INNER_SQUARES, _CENTRE, _FACTOR = range(9)
PLACE, BEND_PLACE = range(9, 11)
"""The columns of `Vocabulary.stats`. The inner moments leave out the lowest and the highest value. `PLACE` is
a slot, `POOLED`, or 0 for the tail."""
POOLED = -1
KEY, VALUE, GROUP, RECURRENCE = range(4)
"""The columns of an encoded row's entries."""
DIRECTIONS = 16
_BITS = 14
_WINDOW = 8
"""A feature lies in one of so many neighbouring entries. A new one replaces the stalest that has no place."""
_HASH_FACTOR = 2654435761
_CLIP = 3.0
_OUTLIER = 10.0
"""A number moves its scale as if it were at most so many deviations out."""
_BLUR = 0.999
"""The extremes creep toward the mean, so that they are no row's values."""
_BEND_CENTRE = 0.8
_BEND_SCALE = 1.6
"""A number's bend is its size, which these standardise. With it, the middle of a range can differ from its
ends."""
_LEAST_SHARE = 0.015
"""A feature is common if this share of the rows have it. Slots could hold about one such category."""
_LEAST_ROWS = 5
_YOUTH = 30
"""It also needs up to so many rows more, one for each so many rows that there have been."""
_LONG_VECTOR = 32
"""A column with more numbers than this is pooled."""
_IDLE_GAPS = 100
"""A feature is out of use once it has been absent for so many times its usual gap."""
_STEADYING = 50.0
"""The pool's directions turn as if so many more rows had confirmed them."""


class Side(NamedTuple):
    """A `Vocabulary`, as a kernel takes it."""

    keys: Ints
    stats: Floats
    slots: Ints
    pool: Floats
    tallies: Floats


class Encoded(NamedTuple):
    """Buffers for one row: its dense vector, and its entries, of which those of the tail come first."""

    dense: Floats
    entries: Floats
    found: Ints


class Candidates(NamedTuple):
    """The entries that deserve a slot, the most deserving first."""

    entries: Ints
    is_number: Bools
    is_long: Bools

    @property
    def wanted(self) -> int:
        """The size of a dense vector that would hold them all."""
        return int(1 + (~self.is_long).sum() + DIRECTIONS * self.is_long.any())


@dataclass
class Vocabulary:
    keys: Ints = field(default_factory=lambda: np.zeros(2**_BITS + _WINDOW, np.int64))
    """Each entry's index plus 1, or 0 where it is free."""
    stats: Floats = field(default_factory=lambda: np.zeros((2**_BITS + _WINDOW, BEND_PLACE + 1)))
    slots: Ints = field(default_factory=lambda: np.array([[-1, BIAS]]))
    """Each slot's key and group."""
    pool: Floats = field(default_factory=lambda: np.zeros((0, 2, DIRECTIONS), np.float32))
    """For each entry, its part in each direction, and the sum of its value times each direction's."""
    tallies: Floats = field(default_factory=lambda: np.zeros(GROUPS + 1))
    """Each group's sum of squared values in the rows that were learned; and last, the rows observed."""

    @property
    def arrays(self) -> tuple[Ints, Floats, Ints, Floats, Floats]:
        return self.keys, self.stats, self.slots, self.pool, self.tallies

    def is_idle(self, entries: Ints, least_gap: float = 1.0) -> Bools:
        seen, first, last = self.stats[entries, : LAST + 1].T
        gaps = np.maximum((last - first) / np.maximum(seen - 1, 1), least_gap)
        return np.asarray(self.tallies[GROUPS] - last > _IDLE_GAPS * gaps)

    def candidates(self, ids: Ints, rows_an_event: float) -> Candidates:
        """The common features but the `ids`. One that has a place counts double, so that few come and go."""
        used = self.keys != 0
        used[ids] = False
        entries = used.nonzero()[0]
        seen, first, lowest, highest, place = self.stats[entries][
            :, [SEEN, FIRST, _LOWEST, _HIGHEST, PLACE]
        ].T
        rows = self.tallies[GROUPS]
        ages = rows - first + 1
        counted = seen * (1 + (place != 0))
        common = counted >= _LEAST_SHARE * ages + min(_LEAST_ROWS, 0.5 + rows / _YOUTH)
        common &= (self.keys[entries] > 0) & ~self.is_idle(entries, 2 * rows_an_event)
        order = common.nonzero()[0]
        order = order[np.argsort(-counted[order] / (ages[order] + _YOUTH), kind="stable")]
        is_number = (((lowest != 1) | (highest != 1)) & (2 * counted >= ages))[order]
        groups = self.keys[entries[order]] - 1 & SPACE_BITS
        is_long = is_number & (np.bincount(groups, is_number)[groups] > _LONG_VECTOR)
        return Candidates(entries[order], is_number, is_long)

    def arrange(self, candidates: Candidates, size: int, room: int) -> Ints:
        """Give out at most `size` slots, or `room` with bends. Returns each slot's old number, or -1."""
        entries, is_number, is_long = candidates
        pools = bool(is_long.any() or is_number.sum() >= size)
        directions = min(DIRECTIONS, size - 1) * pools
        slotted = ~is_long & ((~is_long).cumsum() < size - directions)
        pooled = entries[is_number & ~slotted] if pools else entries[:0]
        spare = max(0, room - 1 - directions - int(slotted.sum()))
        bent = np.sort(entries[slotted & is_number][:spare])
        singles = np.sort(entries[slotted])
        keys = np.concatenate([-1 - np.arange(1 + directions), self.keys[singles], self.keys[bent] + 2**32])
        groups = np.concatenate(
            [[BIAS], [POOL] * directions, self.keys[singles] - 1 & SPACE_BITS, [BEND] * len(bent)]
        )
        earlier = {key: slot for slot, key in enumerate(self.slots[:, 0].tolist())}
        self.slots = np.column_stack([keys, groups]).astype(np.int64)
        self.stats[(self.keys > 0).nonzero()[0], PLACE:] = 0
        self.stats[singles, PLACE] = 1 + directions + np.arange(len(singles))
        self.stats[bent, BEND_PLACE] = 1 + directions + len(singles) + np.arange(len(bent))
        self.stats[pooled, PLACE] = POOLED
        if len(pooled):
            self._turn_pool(pooled, directions)
        return np.array([earlier.get(key, -1) for key in keys.tolist()])

    def _turn_pool(self, pooled: Ints, directions: int) -> None:
        """A step of power iteration that turns the directions no more than it must, so that old sums hold."""
        if not len(self.pool):
            self.pool = np.zeros((len(self.keys), 2, DIRECTIONS), np.float32)
        basis, sums = self.pool[pooled, :, :directions].astype(np.float64).transpose(1, 0, 2)
        target = sums + _STEADYING * basis
        if not basis.any(axis=0).all():
            target += stream("pool").normal(size=target.shape)
        lengths, axes = np.linalg.eigh(target.T @ target)
        lengths = np.maximum(lengths, 1e-9 * lengths[-1])
        self.pool[pooled, 0] = 0
        self.pool[pooled, 0, :directions] = target @ (axes / np.sqrt(lengths)) @ axes.T

    def is_sound(self, columns: int) -> bool:
        new = Vocabulary()
        pairs = zip(self.arrays, new.arrays, strict=True)
        typed = all(
            array.dtype == other.dtype and array.shape[1:] == other.shape[1:] for array, other in pairs
        )
        sized = len(self.keys) == len(self.stats) == len(new.keys) and len(self.tallies) == len(new.tallies)
        places = self.stats[self.keys > 0, PLACE:]
        pools = len(self.pool) == len(self.keys) or not (len(self.pool) or (places < 0).any())
        groups = self.slots[:, 1]
        grouped = groups.min() >= 0 and groups.max() < GROUPS
        return bool(typed and sized and pools and grouped and (places < len(self.slots)).all())


@row_kernel
def find(side: Side, key: Any) -> int:
    """The entry of a key, or -1. An id's key is negative."""
    start = (key * _HASH_FACTOR & 0xFFFFFFFF) >> (32 - _BITS)
    for entry in range(start, start + _WINDOW):
        if side.keys[entry] == key:
            return entry
    return -1


@row_kernel
def observe(side: Side, key: Any, value: float) -> int:
    """Count a feature of the current row. Returns its entry, or -1 if there is no room."""
    stats = side.stats
    entry = find(side, key)
    if entry < 0:
        start = (key * _HASH_FACTOR & 0xFFFFFFFF) >> (32 - _BITS)
        for other in range(start, start + _WINDOW):
            if stats[other, PLACE] == 0 and (entry < 0 or stats[other, LAST] < stats[entry, LAST]):
                entry = other
        if entry < 0:
            return entry
        side.keys[entry] = key
        stats[entry, SEEN] = stats[entry, _INNER_SQUARES] = stats[entry, _FACTOR] = 0
        stats[entry, _LOWEST] = stats[entry, _HIGHEST] = stats[entry, _INNER_MEAN] = value
        stats[entry, FIRST] = side.tallies[GROUPS]
    stats[entry, SEEN] += 1
    stats[entry, LAST] = side.tallies[GROUPS]
    if not stats[entry, _LOWEST] == value == stats[entry, _HIGHEST]:
        _rescale(stats[entry], value)
    return entry


@row_kernel
def _rescale(stats: Floats, value: float) -> None:
    """Move a number's centre and factor. Its extremes are kept apart, as even the first may be an outlier."""
    inner = min(max(value, stats[_LOWEST]), stats[_HIGHEST])
    stats[_LOWEST] = min(value, stats[_LOWEST])
    stats[_HIGHEST] = max(value, stats[_HIGHEST])
    count = stats[SEEN] - 2
    if count > 0:
        deviation = _bounded(inner - stats[_INNER_MEAN], stats[_INNER_SQUARES], count)
        stats[_INNER_MEAN] = inner if count == 1 else stats[_INNER_MEAN] + deviation / count
        stats[_INNER_SQUARES] += deviation**2 * (count - 1) / count
    below = _bounded(stats[_LOWEST] - stats[_INNER_MEAN], stats[_INNER_SQUARES], count)
    above = _bounded(stats[_HIGHEST] - stats[_INNER_MEAN], stats[_INNER_SQUARES], count)
    if stats[_INNER_SQUARES] > 0:
        stats[_LOWEST] = stats[_INNER_MEAN] + _BLUR * below
        stats[_HIGHEST] = stats[_INNER_MEAN] + _BLUR * above
    shift = (below + above) / stats[SEEN]
    stats[_CENTRE] = stats[_INNER_MEAN] + shift
    stats[_FACTOR] = 1 / np.sqrt(
        (stats[_INNER_SQUARES] + below**2 + above**2) / stats[SEEN] - shift**2 + 1e-200
    )


@row_kernel
def _bounded(deviation: float, squares: float, count: float) -> Any:
    most = _OUTLIER * np.sqrt(squares / count) if squares > 0 else abs(deviation)
    return min(max(deviation, -most), most)


@bare_kernel
def observe_row(side: Side, rows: Rows, start: int, stop: int) -> None:
    _, indices, values = rows
    side.tallies[GROUPS] += 1
    for cell in range(start, stop):
        observe(side, np.int64(indices[cell]) + 1, np.float64(values[cell]))


@row_kernel
def _absent(side: Side, entry: int) -> Any:
    """The share of the rows that lack a feature, since it first came."""
    return max(0.0, 1 - side.stats[entry, SEEN] / (side.tallies[GROUPS] - side.stats[entry, FIRST] + 1))


@row_kernel
def _scaled(side: Side, entry: int, value: float) -> float:
    """A number in deviations from its mean. One that is often absent stays off 0, to show its presence."""
    stats = side.stats
    if entry >= 0 and stats[entry, _FACTOR] > 0:
        offset = _absent(side, entry) * min(max(stats[entry, _CENTRE] * stats[entry, _FACTOR], -2.0), 2.0)
        return float(
            min(max((value - stats[entry, _CENTRE]) * stats[entry, _FACTOR] + offset, -_CLIP), _CLIP)
        )
    is_constant = entry >= 0 and stats[entry, PLACE] != 0 and value == stats[entry, _LOWEST] != 1
    return float(np.sign(value) * (_absent(side, entry) if is_constant else 1.0))


@bare_kernel
def encode(side: Side, rows: Rows, start: int, stop: int, out: Encoded, learning: bool) -> tuple[int, int]:
    """Encode a stretch of cells. Returns the number of entries in the tail, and of all entries."""
    _, indices, values = rows
    dense, entries, found = out
    for slot in range(len(dense)):
        dense[slot] = slot == 0
    directions = min(DIRECTIONS, len(dense) - 1)
    count = 0
    pools = False
    for cell in range(start, stop):
        key = np.int64(indices[cell]) + 1
        entry = find(side, key)
        value = _scaled(side, entry, np.float64(values[cell]))
        place = int(side.stats[entry, PLACE]) if entry >= 0 else 0
        if place > 0:
            dense[place] += value
            if side.stats[entry, BEND_PLACE] > 0:
                dense[int(side.stats[entry, BEND_PLACE])] = _BEND_SCALE * (abs(value) - _BEND_CENTRE)
        elif value != 0:
            entries[count, KEY] = key
            entries[count, VALUE] = value
            entries[count, GROUP] = RESIDUAL if place < 0 else key - 1 & SPACE_BITS
            entries[count, RECURRENCE] = side.stats[entry, SEEN] if entry >= 0 else 0
            found[count] = entry if place < 0 else -1
            count += 1
            if place < 0:
                pools = True
                for direction in range(directions):
                    dense[1 + direction] += value * side.pool[entry, 0, direction]
    for tail in range(count if pools else 0):
        if found[tail] >= 0:
            _take_off_directions(side, found[tail], dense, entries, tail, learning)
    total = count
    for slot in range(len(dense)):
        if dense[slot] != 0:
            entries[total, KEY] = side.slots[slot, 0]
            entries[total, VALUE] = dense[slot]
            entries[total, GROUP] = side.slots[slot, 1]
            entries[total, RECURRENCE] = side.tallies[GROUPS]
            found[total] = slot
            total += 1
    return count, total


@row_kernel
def _take_off_directions(
    side: Side, entry: int, dense: Floats, entries: Floats, tail: int, learning: bool
) -> None:
    """Leave in the tail only that part of a pooled number which the directions miss."""
    value = entries[tail, VALUE]
    spanned = 0.0
    for direction in range(min(DIRECTIONS, len(dense) - 1)):
        spanned += side.pool[entry, 0, direction] * dense[1 + direction]
    entries[tail, VALUE] = value - spanned
    for direction in range(min(DIRECTIONS, len(dense) - 1) if learning else 0):
        side.pool[entry, 1, direction] += value * dense[1 + direction]

"""Hashes of names, and of whole rows."""

import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from otree_cli.core.arrays import Ints, SparseRows, as_rows, unique
from otree_cli.core.compiling import kernel
from otree_cli.core.instructions import empty
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.seeds import stream
from otree_cli.features.columns import Categories
from otree_cli.features.selection import Column, Features
from otree_cli.features.times import timed_features

_NEARLY_ALWAYS = 0.98
_GAP, _INFINITY = np.array([-3e38, np.inf], np.float32).view(np.uint32).astype(np.uint64)


def row_hashes(features: Features) -> Ints:
    """A 64-bit hash of each row's content, whatever its position, its time or its spelling in the file."""
    hashes: Ints = np.zeros(len(features), np.uint64)
    if features.sparse is not None:
        hashes = sparse_hashes(as_rows(features.sparse))
    timed = timed_features(features.derived)
    return extend_hashes(hashes, *(cells for name, cells in features.columns.items() if name not in timed))


def sparse_hashes(rows: SparseRows) -> Ints:
    """A hash of each sparse row, whatever the order of its features."""
    return _sparse_hashes(rows.indptr, rows.indices, rows.values.view(np.uint32))


@kernel
def _sparse_hashes(indptr: Ints, indices: Ints, bits: Ints) -> Ints:
    hashes = empty(len(indptr) - 1, np.uint64)
    for row in range(len(hashes)):
        total = np.uint32(0)
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            term = np.uint32(bits[entry] ^ indices[entry] * np.uint32(2654435761))
            total = np.uint32(total + term * (term >> np.uint32(15) | np.uint32(1)))
        hashes[row] = total
    return hashes


def position_follows_play(log: Log[Any]) -> bool:
    """Whether rows bring their own actions, and the played one nearly always comes first, or last."""
    if log.offered.named or log.offered.features is None:
        return False
    ends = (0, log.offered.features.counts - 1)
    return any(np.mean(log.actions == end) >= _NEARLY_ALWAYS for end in ends)


def number_by_features(actions: Ints, offered: ActionSet) -> Ints:
    """Number each row's own actions by their features, and identical ones at random. -1 stays as it is."""
    assert offered.features is not None
    features = offered.features
    hashes = sparse_hashes(features.rows)
    owners = np.repeat(np.arange(len(features.counts)), features.counts)
    order = np.lexsort((stream("twins").random_sample(len(hashes)), hashes, owners))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - features.first[owners]
    return np.where(actions < 0, actions, ranks[features.first + actions.clip(0, features.counts - 1)])


def actions_are_identical(offered: ActionSet) -> bool:
    """Whether rows bring several actions of their own, and in each row all have the same features."""
    if offered.named or offered.features is None or offered.features.counts.max() < 2:
        return False
    features = offered.features
    hashes = sparse_hashes(features.rows)
    return bool((hashes == np.repeat(hashes[features.first], features.counts)).all())


def extend_hashes(hashes: Ints, *columns: Column | Ints) -> Ints:
    for column in columns:
        if isinstance(column, Categories):
            hashes = _extended(hashes, hash_categories("", column), False)
        else:
            # Single precision forgives a program that rounds the last digits when it saves a file again.
            hashes = _extended(hashes, column.astype(np.float32).view(np.uint32), True)
    return hashes


@kernel
def _extended(hashes: Ints, bits: Ints, are_numbers: bool) -> Ints:
    """Mix one column's `bits` into the hashes. Among numbers, both zeros count as one, and so do all NaNs."""
    extended = empty(len(hashes), np.uint64)
    for row in range(len(hashes)):
        word = np.uint64(bits[row])
        if are_numbers:
            size = word & np.uint64(0x7FFFFFFF)
            word = _GAP if size > _INFINITY else word * np.uint64(size > 0)
        product = (hashes[row] ^ word) * np.uint64(0x9E3779B97F4A7C15)
        extended[row] = product ^ product >> np.uint64(29)
    return extended


def hash_categories(prefix: str, column: Categories) -> Ints:
    return np.array([hash_name(prefix + name) for name in [*column.names, ""]], np.uint32)[column.codes]


@functools.lru_cache(maxsize=2**14)
def hash_name(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def canonical_order(log: Log[Features], seed: int) -> Ints:
    """A random order that depends on the rows' content and the seed, and never on the file's order."""
    ranks = unique(log.rewards).searchsorted(log.rewards)  # So that the rewards' unit changes nothing.
    hashes = extend_hashes(row_hashes(log.features), log.actions, ranks, log.propensities)
    if log.units is not None:
        hashes = hashes ^ log.units.astype(np.uint64)
    if log.times is not None:
        hashes = hashes + scramble(log.times.astype(np.float64).view(np.uint64))
    return _ascending(hashes)[stream(seed, "order").permutation(len(log))]


def _ascending(hashes: Ints) -> Ints:
    """The hashes' order, by all but their last bits. Sorting numbers is far quicker than `argsort`."""
    bits = np.uint64(len(hashes).bit_length())
    numbered = hashes >> bits << bits | np.arange(len(hashes), dtype=np.uint64)
    return (np.sort(numbered) & (np.uint64(1) << bits) - np.uint64(1)).astype(np.intp)


def scramble(keys: Ints) -> Ints:
    """Spread 64-bit keys evenly over their range, one to one."""
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def logged_hashes(contexts: Ints, names: Sequence[str], log: Log[Any]) -> Ints:
    """A hash of each row's features, action and reward, given the hashes of the features."""
    return extend_hashes(contexts, Categories(list(names), log.actions), log.rewards)

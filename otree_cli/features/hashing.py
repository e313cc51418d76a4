"""Features named by hashes, for learners that cannot look at all rows first, and hashes of whole rows."""

import functools
import zlib
from dataclasses import dataclass, field

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.rows import SparseRows
from otree_cli.features.columns import Categories
from otree_cli.features.encoding import is_yes_or_no, read_named, sparse_features
from otree_cli.features.selection import Column, Features
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table

_SAMPLE = 512


@dataclass(frozen=True)
class HashEncoder:
    """A number is the value of its column's feature. A category, or a gap, is a feature of its own."""

    names: tuple[str, ...]
    ways: tuple[str, ...]
    """How each column is read: as `text`, a `number` or an `answer`."""
    sparse: bool

    @classmethod
    def of(cls, features: Features) -> "HashEncoder":
        ways = (
            "text" if isinstance(column, Categories) else "answer" if is_yes_or_no(column) else "number"
            for column in features.columns.values()
        )
        return cls(tuple(features.columns), tuple(ways), features.sparse is not None)

    @property
    def kinds(self) -> dict[str, str]:
        return dict(zip(self.names, self.ways, strict=True))

    def describe(self) -> dict[str, str]:
        named = {name: "text, hashed" if kind == "text" else "numbers" for name, kind in self.kinds.items()}
        return {"all": "sparse, hashed"} if self.sparse else named

    def read(self, table: Table) -> Features:
        if self.sparse:
            return Features(len(table), {}, sparse_features(table))
        return read_named(table, self.kinds)

    def encode(self, features: Features) -> SparseRows:
        if features.sparse is not None:
            return features.sparse
        shape = (len(features), len(self.names))
        indices, values = np.empty(shape, np.uint32), np.ones(shape, np.float32)
        for position, name in enumerate(self.names):
            column = features.columns[name]
            if isinstance(column, Categories):
                indices[:, position] = _name_hashes(f"{fold(name)}=", column)
            else:
                missing = np.isnan(column)
                indices[:, position] = np.where(missing, _hash(f"{fold(name)}="), _hash(fold(name)))
                values[:, position] = np.where(missing, 1, column)
        return SparseRows(np.arange(len(features) + 1) * shape[1], indices.ravel(), values.ravel())


@dataclass(frozen=True)
class Fingerprint:
    """Recognises a log, in any order of its rows, and most of one if its rows are all different.

    `sample` holds the smallest row hashes. Logs full of duplicates share rows by chance, so for them
    only the whole counts.
    """

    rows: int = 0
    total: int = 0
    sample: Ints = field(default_factory=lambda: np.zeros(0, np.uint64))

    def add(self, hashes: Ints) -> "Fingerprint":
        small = hashes if len(self.sample) < _SAMPLE else hashes[hashes < self.sample[-1]]
        sample = np.sort(np.concatenate([self.sample, small]))[:_SAMPLE]
        return Fingerprint(self.rows + len(hashes), (self.total + int(hashes.sum())) % 2**64, sample)

    def recurs_in(self, other: "Fingerprint") -> bool:
        """Whether the other log is this one, or takes a fifth or more of its rows from it."""
        if (self.rows, self.total) == (other.rows, other.total):
            return True
        comparable = other.sample[other.sample <= self.sample[-1]]
        shared = int(np.isin(comparable, self.sample).sum())
        distinct = len(np.unique(self.sample)) > 0.98 * len(self.sample) > 100
        return distinct and shared >= max(5, 0.2 * len(comparable))


def row_hashes(features: Features, *others: Column) -> Ints:
    """A 64-bit hash of each row's content, whatever its position or its spelling in the file."""
    hashes = np.zeros(len(features), np.uint64)
    if (rows := features.sparse) is not None:
        terms = rows.values.astype(np.float32, copy=False).view(np.uint32) ^ (
            rows.indices * np.uint32(2654435761)
        )
        filled = np.diff(rows.indptr) > 0
        hashes[filled] = np.add.reduceat(terms * (terms >> 15 | 1), rows.indptr[:-1][filled], dtype=np.uint32)
    for column in (*features.columns.values(), *others):
        bits = _name_hashes("", column) if isinstance(column, Categories) else _number_bits(column)
        hashes = (hashes ^ bits) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _number_bits(numbers: Floats) -> Ints:
    # Single precision forgives a program that rounds the last digits when it saves a file again.
    return np.asarray(np.nan_to_num(numbers.astype(np.float32) + np.float32(0), nan=-3e38).view(np.uint32))


def _name_hashes(prefix: str, column: Categories) -> Ints:
    return np.array([_hash(prefix + name) for name in [*column.names, ""]], np.uint32)[column.codes]


@functools.lru_cache(maxsize=2**14)
def _hash(name: str) -> int:
    return zlib.crc32(name.encode())

"""The words of a free text or a list that are too many to be columns, as sparse features."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from otree_cli.core.arrays import SparseRows
from otree_cli.features.columns import Categories
from otree_cli.features.hashing import hash_name
from otree_cli.features.selection import Column, Features

_LEAST_ROWS = 3
"""A word recurs if so many rows have it."""


@dataclass(frozen=True)
class WordsColumn:
    name: str
    common: tuple[str, ...]
    """The words that are columns of their own, and so are left out here."""
    words: tuple[str, ...] = ()
    """The other words that recur, the commonest first. Hashed rows need no list."""

    @classmethod
    def of(cls, name: str, features: Features, *, listed: bool) -> Self:
        common = next(derived.parts for derived in features.derived if name in derived.names)
        texts = features.columns[name]
        assert isinstance(texts, Categories)
        rows = Counter[str]()
        for text, count in zip(texts.names, texts.counts().tolist(), strict=True) if listed else ():
            for word in text.split(" "):
                rows[word] += count
        recurring = (word for word in rows.keys() - {*common, ""} if rows[word] >= _LEAST_ROWS)
        return cls(name, common, tuple(sorted(recurring, key=lambda word: (-rows[word], word))))

    def numbered(self, texts: Column) -> SparseRows:
        """Each row's known words, by their places in `words`."""
        return _rows(texts, lambda words: (self._places[word] for word in words if word in self._places))

    def hashed(self, texts: Column) -> SparseRows:
        skipped = {*self.common, ""}
        return _rows(texts, lambda words: (hash_name(f"{self.name}={w}") for w in words if w not in skipped))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}


def words_of(texts: Sequence[WordsColumn], features: Features) -> SparseRows | None:
    """The words of all these texts, numbered in turns, so that the common ones of each come first."""
    if not texts:
        return None
    parts = [text.numbered(features.columns[text.name]) for text in texts]
    parts = [replace(part, indices=part.indices * len(parts) + turn) for turn, part in enumerate(parts)]
    width = len(texts) * max(1, *(len(text.words) for text in texts))
    return replace(SparseRows.side_by_side(parts, len(features)), width=width)


def _rows(texts: Column, number: Callable[[list[str]], Iterable[int]]) -> SparseRows:
    assert isinstance(texts, Categories)
    used, codes = np.unique(texts.codes, return_inverse=True)
    lists = [list(number(texts.names[code].split(" "))) for code in used.tolist()]
    return SparseRows.of_lists(lists)[codes]

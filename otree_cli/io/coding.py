"""A column of text as its distinct spellings and a code for each row, which is far quicker to work on."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from otree_cli.core.arrays import TEXT, Ints, Texts

_SHORT = 40


@dataclass(frozen=True)
class Coded:
    """A column whose `cells` are its `spellings` at the `codes`. Each spelling is in some row."""

    cells: Texts
    spellings: list[str]
    codes: Ints
    readings: dict[Hashable, Any] = field(default_factory=dict)
    """What has been worked out from the spellings, which takes long where they are many."""

    @classmethod
    def of_cells(cls, cells: Texts) -> "Coded":
        return cls(cells, *_factorize(cells.tolist()))

    @classmethod
    def of_values(cls, values: list[str], codes: Ints) -> "Coded":
        """The `values` may repeat, or have spaces around them, which are dropped."""
        spellings = list(map(str.strip, values))
        codes = codes.astype(np.intp)
        if len(set(spellings)) < len(spellings):
            spellings, places = _factorize(spellings)
            codes = places[codes]
        return cls(_cells(spellings, codes), spellings, codes)

    @classmethod
    def join(cls, parts: Sequence["Coded"], cells: Texts) -> "Coded":
        spellings, places = _factorize(itertools.chain.from_iterable(part.spellings for part in parts))
        starts = np.cumsum([0, *(len(part.spellings) for part in parts)])
        codes = [places[start:][part.codes] for start, part in zip(starts, parts, strict=False)]
        return cls(cells, spellings, np.concatenate(codes))

    def take(self, rows: Ints) -> "Coded":
        codes = self.codes[rows]
        is_used = np.zeros(len(self.spellings), bool)
        is_used[codes] = True
        spellings = [self.spellings[code] for code in np.flatnonzero(is_used).tolist()]
        codes = (is_used.cumsum() - 1)[codes]
        return Coded(_cells(spellings, codes), spellings, codes)


def _cells(spellings: list[str], codes: Ints) -> Texts:
    """`spellings[codes]`, by way of bytes or objects, which NumPy indexes two to five times as fast."""
    joined = "".join(spellings)
    are_bytes = joined.isascii() and "\0" not in joined and max(map(len, spellings), default=0) <= _SHORT
    return np.array(spellings, np.bytes_ if are_bytes else object)[codes].astype(TEXT)


def _factorize(cells: Iterable[str]) -> tuple[list[str], Ints]:
    seen: dict[str, int] = {}
    codes = np.array([seen.setdefault(cell, len(seen)) for cell in cells], np.intp)
    return list(seen), codes

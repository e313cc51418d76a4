"""A column of text as its distinct spellings and a code for each row, which is far quicker to work on."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import TEXT, Ints, Texts

_SHORT = 40


class Coded(NamedTuple):
    """A column whose `cells` are its `spellings` at the `codes`. Each spelling is in some row."""

    cells: Texts
    spellings: list[str]
    codes: Ints

    @classmethod
    def of_cells(cls, cells: Texts) -> "Coded":
        return cls(cells, *_factorize(cells.tolist()))

    @classmethod
    def of_values(cls, values: Iterable[str], codes: Ints) -> "Coded":
        """The `values` may repeat, as they do once they are stripped."""
        spellings, places = _factorize(values)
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

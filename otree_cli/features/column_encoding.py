"""How one column becomes numbers, in each layout."""

import hashlib
import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.features.binning import gap_filler
from otree_cli.features.columns import Categories, category_of
from otree_cli.features.hashing import hash_categories, hash_name
from otree_cli.features.selection import ID_NAME, Column
from otree_cli.io.spelling import fold

EncodingLayout = Literal["matrix", "rows", "hashed", "codes", "bins"]
"""`matrix` is one-hot, and `rows` the same as `SparseRows`. `codes` has one column a feature, with NaN for
gaps. `bins` is `Binned`."""
MOST_CATEGORIES = 100
"""The one-hot layouts keep only so many values of a category. The others keep all."""
_MEDIAN_ROWS = 50_000
"""A column with no gaps needs its median only for later rows, so a sample will do."""
_CODE_NAME = re.compile(r"(?i)(?:code|(?:^|[ _.-])(?:zip|plz|sku))$")
Hashed = tuple[Ints | int, Floats | float]
"""A column's index and value in each row, or in all rows."""


@dataclass(frozen=True)
class NumberColumn:
    """Missing numbers become the median, and are `flagged` beside it if training rows had any."""

    name: str
    median: float
    flagged: bool
    yes_or_no: bool
    gaps: float = 0.0
    """The share of training rows in which the number was missing, or was a code with no level."""
    is_code: bool = False
    """Whether each number is hashed as a category. A stream cannot try both ways, so the name decides."""

    @property
    def kind(self) -> str:
        return "answer" if self.yes_or_no else "number"

    @property
    def width(self) -> int:
        return 1 + self.flagged

    def describe(self, layout: EncodingLayout) -> str:
        if self.is_code:
            return "codes, hashed"
        flagged = self.flagged and layout not in ("hashed", "codes")
        return "numbers; missing ones become the median, with a flag" if flagged else "numbers"

    def count_gaps(self, column: Column) -> int:
        assert not isinstance(column, Categories)
        return int(np.isnan(column).sum())

    def codes(self, column: Column) -> Floats:
        """The numbers, with NaN for gaps. In a `yes_or_no` column, any but 0 and 1 is a gap."""
        cells = np.asarray(column, np.float64)
        return np.where((cells == 0) | (cells == 1), cells, np.nan) if self.yes_or_no else cells

    def numbers(self, column: Column) -> list[Floats]:
        """The numbers with no gaps, and if `flagged`, whether each was one."""
        assert not isinstance(column, Categories)
        missing = np.isnan(column)
        if missing.any():
            if math.isnan(self.median):
                raise InputError(
                    f"{self.name!r} has gaps, and this policy was trained on an array with none."
                )
            column = np.where(missing, self.median, column)
        return [column, missing.astype(np.float32)] if self.flagged else [column]

    def write(self, column: Column, out: Floats) -> None:
        for place, numbers in enumerate(self.numbers(column)):
            out[:, place] = numbers

    def hashed(self, column: Column) -> Hashed:
        """Each row's hash and value. A gap is a feature of its own."""
        assert not isinstance(column, Categories)
        if self.is_code:
            values, codes = np.unique(column, return_inverse=True)
            return np.array(list(map(self.hash_code, values.tolist())), np.uint32)[codes], 1.0
        missing = np.isnan(column)
        name = fold(self.name)
        if not missing.any():
            return hash_name(name), column
        return np.where(missing, hash_name(f"{name}="), hash_name(name)), np.where(missing, 1, column)

    def hash_code(self, number: float) -> int:
        return hash_name(f"{fold(self.name)}={number + 0.0 if number == number else ''}")


@dataclass(frozen=True)
class TextColumn:
    """A category. One that is missing, unseen or left out has no level, and sets no indicator."""

    name: str
    categories: tuple[str, ...]
    gaps: float = 0.0
    spellings: tuple[tuple[str, ...], ...] = ()
    """How the log typed each category."""
    ranks: tuple[int, ...] = ()
    """Each category's place when the commonest comes first."""
    blanks: tuple[str, ...] = ()
    """Values that are read as missing, although a later log would have them as categories."""
    digested: bool = False
    """Whether the `categories` are digests of the values."""
    kind = "text"

    @property
    def width(self) -> int:
        return len(self.categories)

    def describe(self, layout: EncodingLayout) -> str:
        if layout in ("codes", "bins"):
            return "categories"
        cut = f" for the {MOST_CATEGORIES} commonest values" if self.width == MOST_CATEGORIES else ""
        return "text, hashed" if layout == "hashed" else f"text, one-hot{cut}"

    def positions(self, column: Column) -> Ints:
        """Each row's place in `categories`, or -1."""
        assert isinstance(column, Categories)
        names, codes = column.names, column.codes
        if len(names) > len(codes):  # A few rows of a long column.
            names = [names[code] if code >= 0 else "" for code in codes.tolist()]
            codes = np.where(codes < 0, -1, np.arange(len(codes)))
        keys = map(_digest, names) if self.digested else names
        return np.array([*map(self._positions.get, keys, itertools.repeat(-1)), -1])[codes]

    def concealed(self) -> "TextColumn":
        """The same encoding, without the text of its values if they are many, and so may name people."""
        if self.digested or self.width <= MOST_CATEGORIES:
            return self
        return replace(self, categories=tuple(map(_digest, self.categories)), spellings=(), digested=True)

    def without(self, value: str) -> "TextColumn":
        """The same encoding, in which no cell is this category any more, and nothing spells it."""
        category = category_of(value)
        place = self._positions.get(_digest(category) if self.digested else category)
        if place is None:
            return self
        categories = (*self.categories[:place], f"(erased {place})", *self.categories[place + 1 :])
        spellings = tuple(() if number == place else typed for number, typed in enumerate(self.spellings))
        return replace(self, categories=categories, spellings=spellings)

    def levels(self, column: Column) -> Ints:
        """Each row's category as its rank by frequency, from 1; or 0."""
        return np.asarray(self._levels[self.positions(column)])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.categories)}

    @cached_property
    def _levels(self) -> Ints:
        return np.array([*self.ranks, -1], np.int32) + 1

    def spelling(self, position: int) -> str:
        return next(iter(self.spellings[position]), self.categories[position])

    def codes(self, column: Column) -> Floats:
        """Each row's category as its rank by frequency, from 0; or NaN."""
        levels = self.levels(column)
        return np.where(levels > 0, levels - 1.0, np.nan)

    def count_gaps(self, column: Column) -> int:
        return int((self.positions(column) < 0).sum()) if self.categories else 0

    def write(self, column: Column, out: Floats) -> None:
        positions = self.positions(column)
        out[positions >= 0, positions[positions >= 0]] = 1

    def hashed(self, column: Column) -> Hashed:
        assert isinstance(column, Categories)
        return hash_categories(f"{fold(self.name)}=", column), 1.0


def fit_column(name: str, column: Column, layout: EncodingLayout) -> NumberColumn | TextColumn:
    if isinstance(column, Categories):
        counts = column.counts()
        most = None if layout in ("codes", "bins") else MOST_CATEGORIES
        common = np.sort(np.argsort(-counts, kind="stable")[:most])
        known = tuple(column.names[code] for code in common[counts[common] > 0])
        ranks = np.argsort(np.argsort(-counts[common][counts[common] > 0], kind="stable")).tolist()
        gaps = 1 - float(counts[common].sum()) / max(1, len(column))
        typed = defaultdict(list)
        for spelling, category in sorted(column.spellings.items()) if layout == "codes" else ():
            typed[category].append(spelling)
        spellings = tuple(tuple(typed[category][:20]) for category in known) if layout == "codes" else ()
        return TextColumn(name, known, gaps, spellings, tuple(ranks))
    missing = np.isnan(column)
    present = column[~missing] if missing.any() else column
    typical = present if missing.any() else present[:: 1 + len(present) // _MEDIAN_ROWS]
    median = gap_filler(typical) if layout == "bins" or not len(present) else float(np.median(typical))
    gaps = 1 - len(present) / max(1, len(column))
    is_code = layout == "hashed" and names_a_code(name)
    is_code = is_code and not (typical % 1).any()
    return NumberColumn(name, median, len(present) < len(column), is_yes_or_no(column), gaps, is_code)


def names_a_code(name: str) -> bool:
    """Whether whole numbers under this name, such as `user_id` or `zip`, are labels and not amounts."""
    return bool(_CODE_NAME.search(name) or ID_NAME.search(name))


def is_yes_or_no(column: Column) -> bool:
    if not isinstance(column, np.ndarray):
        return False
    # The first rows rule most columns out.
    return all(((part == 0) | (part == 1) | np.isnan(part)).all() for part in (column[:100], column))


@lru_cache(2**16)
def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()

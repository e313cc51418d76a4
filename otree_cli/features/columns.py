"""Read one column of a table as numbers, labels or categories."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from otree_cli.core.arrays import TEXT, Bools, Floats, Ints, unique
from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import LARGEST_NUMBER
from otree_cli.io import spelling
from otree_cli.io.decimal_marks import looks_grouped, surely_grouped
from otree_cli.io.lists import parse_words
from otree_cli.io.spelling import WHOLE_FLOATS, fold
from otree_cli.io.table import Table, has_padded_codes, plain_numbers

_HEAD_ROWS = 5000


@dataclass(frozen=True)
class Categories:
    """Each row's position in `names`, or -1 where the cell is missing."""

    names: list[str]
    codes: Ints
    typed: tuple[tuple[list[str], list[str]], ...] = ()
    """For each part of the rows: its cells as they were typed, and the names that those became."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints) -> "Categories":
        return replace(self, codes=self.codes[rows])

    @property
    def spellings(self) -> dict[str, str]:
        """The name that each cell, as typed, became."""
        return {cell: name for part in self.typed for cell, name in zip(*part, strict=True)}

    def counts(self) -> Ints:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.names))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        lists = {id(part.names): part for part in parts}  # Parts of one column share their names.
        names = sorted(set().union(*(part.names for part in lists.values())))
        positions = dict(zip(names, itertools.count()))
        moved = {key: _positions([*part.names, ""], positions) for key, part in lists.items()}
        codes = np.concatenate([moved[id(part.names)][part.codes] for part in parts])
        return cls(names, codes, tuple(typed for part in lists.values() for typed in part.typed))


class _Reading(NamedTuple):
    """A column read with one decimal mark: NaN where a cell is missing or a word."""

    numbers: Floats
    words: Bools
    mark: str = "."
    doubt: str = ""
    """The error to give for these numbers, if the other mark may be the right one."""

    def sure_numbers(self) -> Floats:
        if self.doubt:
            raise InputError(self.doubt)
        return self.numbers


def read_labels(table: Table, name: str) -> Categories:
    """Labels as typed. Only an empty cell or `?` is missing: `None` and `NA` are ordinary names."""
    spellings, codes = table.distinct(name)
    labels = [spelling.unescape_formula(spelling.tidy(text)) for text in spellings]
    return _recode(labels, codes, spelling.sorted_labels(set(labels) - {"", "?"}))


def read_categories(table: Table, name: str, blanks: Collection[str] = ()) -> Categories:
    """A text feature. Letter case, spacing and the spelling of a number make no difference.

    `blanks` are missing, besides what is missing in any text.
    """

    def read() -> Categories:
        values, codes = category_values(table, name)
        names = sorted(
            itertools.filterfalse({*spelling.MISSING_TEXT, *blanks}.__contains__, dict.fromkeys(values))
        )
        return replace(_recode(values, codes, names), typed=((table.distinct(name)[0], values),))

    return table.reading(name, ("categories", frozenset(blanks), table.declared.get(name)), read)


def category_values(table: Table, name: str) -> tuple[list[str], Ints]:
    """`Table.distinct`, with the category of each spelling in its place."""
    values, codes = table.folded(name)
    if "." in "".join(values):
        values = list(map(_without_zeros, values))
    declared: dict[str, str] = {}
    for value in table.declared.get(name, ()):
        clashes = category_of(value) in {*declared.values(), *spelling.MISSING}
        declared[value] = f"{category_of(value)} ({len(declared) + 1})" if clashes else category_of(value)
    if declared:
        values = [
            declared.get(text) or value for text, value in zip(table.distinct(name)[0], values, strict=True)
        ]
    return values, codes


def read_numbers(table: Table, name: str, remedy: str = "Correct the cell.") -> Floats:
    """Numbers, with NaN for missing ones. Yes and no count as 1 and 0; any other word is an error."""
    reading = _read(table, name)
    if len(rows := np.flatnonzero(reading.words)):
        word = str(table.text(name)[rows[0]])[:40]
        raise InputError(f"{table.place(rows)}: {word!r} in column {name!r} is not a number. {remedy}")
    return reading.sure_numbers()


def read_answers(table: Table, name: str) -> Floats:
    """A yes-or-no feature as 1 and 0. Any other word is missing, and no error."""
    if not has_words(table, name):
        return read_numbers(table, name)
    spellings, codes = table.distinct(name)
    answers = [spelling.TRUTHS.get(text, spelling.parse_number(text, ".")) for text in map(fold, spellings)]
    return np.asarray(np.array(answers, np.float64)[codes])


def read_known_answers(table: Table, name: str) -> Floats:
    """As `read_answers`, but refuse a column that answers only in other words, such as `ja` and `nein`."""
    answers = read_answers(table, name)
    if np.isnan(answers).all():
        words = sorted(set(map(fold, table.distinct(name)[0])) - spelling.MISSING_NUMBER)
        if len(words) > 1:
            raise InputError(
                f"{table.source}: column {name!r} holds {listing(map(repr, words), 3)}, and the policy takes "
                "it as yes or no. Write yes and no, or 1 and 0."
            )
    return answers


def has_words(table: Table, name: str) -> bool:
    return bool(_read(table, name).words.any())


def is_formatted(table: Table, name: str) -> bool:
    """Whether a column has cells with digits that are neither plain numbers nor ISO dates, such as `1,5`."""
    if table.columns[name].dtype.kind != "T":
        return False
    cells = [
        text for text in table.distinct(name)[0] if any(map(str.isdigit, text)) and not spelling.is_iso(text)
    ]
    return plain_numbers(np.array(cells, TEXT), table.has_decimal_comma and name not in table.typed) is None


def shown_thousands(table: Table, names: Iterable[str | None]) -> dict[str, bool]:
    """`Table.thousands` for a later file, from these columns' first rows.

    It is true where they group their thousands, and false where they are small and have a third decimal.
    """
    thousands = dict(table.thousands)
    head = table.take(np.arange(min(len(table), _HEAD_ROWS)))
    for name in filter(None, map(table.find, filter(None, names))):
        numbers, _, mark, _ = _read(head, name)
        group = "," if mark == "." else "."
        if _largest(numbers) >= 1000:
            if head.columns[name].dtype == TEXT and group in "".join(head.distinct(name)[0]):
                thousands[fold(name)] = True
        elif (np.abs(numbers - numbers.round(2)) > 1e-9).any():
            thousands[fold(name)] = False
    return thousands


def read_feature(table: Table, name: str) -> Floats | Categories:
    """Numbers if the column holds them, and categories if it holds text."""
    if name in table.nominal:
        return read_categories(table, name)
    reading = _read(table, name)
    words = np.count_nonzero(reading.words)
    if not words:
        if _loses_digits(table, name, reading.numbers) or has_padded_codes(table, name):
            return read_categories(table, name, spelling.MISSING)
        return reading.sure_numbers()
    numbers = reading.numbers[~np.isnan(reading.numbers)]
    if not len(numbers):
        return read_categories(table, name)
    # A scale such as 2, 3, 4, "5more" uses its word often, and has few numbers.
    rare = words <= max(1, 0.05 * len(numbers))
    measured = len(unique(numbers)) > 20
    distinct_words = len(unique(table.distinct(name)[1][reading.words]))
    outnumbered = words >= len(numbers) and distinct_words > (3 if measured else 0)
    if outnumbered or not (rare or measured):
        return read_categories(table, name)
    return read_numbers(table, name, "Correct the cell, or have the column read as categories with --text.")


def _loses_digits(table: Table, name: str, numbers: Floats) -> bool:
    """Whether floats would round many of a column's values into one, as they do long ids."""
    if _largest(numbers) < WHOLE_FLOATS:
        return False
    return len(unique(numbers)) < 0.9 * len(read_categories(table, name).names)


def category_of(text: str) -> str:
    """The category that a cell stands for: its text folded, with `7.0` as `7`."""
    return _without_zeros(fold(spelling.unescape_formula(text)))


def _without_zeros(folded: str) -> str:
    whole, point, fraction = folded.partition(".")
    return whole if point and whole.lstrip("-").isdecimal() and not fraction.strip("0") else folded


cached_category_of = lru_cache(2**14)(category_of)


def categories_of(words: Iterable[str]) -> set[str]:
    """The categories that these words stand for, without the missing ones."""
    return set(map(cached_category_of, words)) - spelling.MISSING_TEXT


def cell_words(cell: str) -> Sequence[str]:
    """The words of a cell that spells a list. Any other cell is one word."""
    words = parse_words(cell)
    return [cell] if words is None else words


def _recode(values: list[str], codes: Ints, names: list[str]) -> Categories:
    return Categories(names, _positions(values, dict(zip(names, itertools.count())))[codes])


def _positions(values: list[str], positions: dict[str, int]) -> Ints:
    return np.fromiter(map(positions.get, values, itertools.repeat(-1)), np.intp, len(values))


def _read(table: Table, name: str) -> _Reading:
    if name in table.typed:
        reading = _read_partly_typed(table, name)
    elif (plain := _plain_numbers(table, name)) is not None:
        reading = _Reading(plain, np.zeros(len(table), bool))
        is_inferred = not table.decimal and (table.facts.has_points or table.point_seen)
        if (
            is_inferred
            and table.thousands.get(fold(name)) is not False
            and (odd := surely_grouped(plain)).any()
        ):
            row = int(odd.argmax())
            doubt = _two_ways(table, name, row, f"{plain[row]:.3f}", plain[row], 1000 * plain[row])
            reading = reading._replace(doubt=doubt)
    else:
        reading = _read_text(table, name)
    if _largest(reading.numbers) <= LARGEST_NUMBER:
        return reading
    huge = np.abs(reading.numbers) > LARGEST_NUMBER
    if not reading.words.any():
        raise InputError(
            f"{table.place(np.flatnonzero(huge))}: column {name!r} holds an infinite number, or one past "
            f"{LARGEST_NUMBER:g}. Correct the cell, or empty it."
        )
    return _Reading(np.where(huge, np.nan, reading.numbers), reading.words | huge)


def _plain_numbers(table: Table, name: str) -> Floats | None:
    """`plain_numbers` of a column. If that is coded, each spelling is read once."""
    doubts_points = not table.trusts_points(name)
    if not table.is_coded(name):
        return plain_numbers(table.columns[name], doubts_points)
    spellings, codes = table.distinct(name)
    if plain_numbers(np.array(spellings[:100], TEXT), doubts_points) is None:
        return None
    numbers = plain_numbers(np.array(spellings, TEXT), doubts_points)
    return None if numbers is None else numbers[codes]


def _largest(numbers: Floats) -> float:
    """The largest size of a number, found with no copy of the column."""
    return float(max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0)))


def _read_partly_typed(table: Table, name: str) -> _Reading:
    """Only the spelling of the cells that the file does not type as numbers is open to doubt."""
    typed = table.typed[name]
    column = replace(table, columns={name: table.columns[name]}, typed={})
    stored = _read(replace(column.take(np.flatnonzero(typed)), decimal="."), name).numbers
    text = replace(column, columns={name: np.where(typed, "", table.columns[name])})
    rest = _read(text, name) if table.trusts_points(name) or typed.all() else _read_text(text, name, stored)
    numbers = rest.numbers.copy()
    numbers[typed] = stored
    return rest._replace(numbers=numbers)


def _read_text(table: Table, name: str, stored: Floats | None = None) -> _Reading:
    """Read cells with the mark that suits them. `stored` are the column's typed numbers, if it has any."""
    folded, codes = table.folded(name)

    def with_mark(mark: str) -> _Reading:
        return table.reading(name, mark, lambda: _with_mark(folded, codes, mark))

    if table.decimal:
        return with_mark(table.decimal)
    point = with_mark(".")
    joined = "".join(folded)
    if "," not in joined and "." not in joined:
        return point
    comma = with_mark(",")
    if point.words.sum() != comma.words.sum():
        return min(point, comma, key=lambda reading: reading.words.sum())
    differs = np.abs(point.numbers - comma.numbers) > 0
    if not differs.any() or point.words.any():
        return point
    row = int(differs.argmax())
    example = str(table.text(name)[row])
    numbers = point.numbers if stored is None else np.append(point.numbers, stored)
    has_mark = np.pad(differs, (0, len(numbers) - len(differs)))
    like_amounts = spelling.has_currency(folded[codes[row]]) or looks_grouped(numbers, has_mark)
    if mark := _mark_from_outside(table, name, example, like_amounts):
        return point if mark == "." else comma
    return point._replace(doubt=_two_ways(table, name, row, example, point.numbers[row], comma.numbers[row]))


def _two_ways(table: Table, name: str, row: int, cell: str, one: float, other: float) -> str:
    return (
        f"{table.place([row])}: {cell!r} in column {name!r} can be read two ways, as {one:g} or {other:g}. "
        "Settle it with --decimal point or --decimal comma."
    )


def _mark_from_outside(table: Table, name: str, example: str, like_amounts: bool) -> str | None:
    """The decimal mark of a column whose cells all read both ways, or None if nothing settles it."""
    thousands = table.thousands.get(fold(name))
    if "," in example:
        return "," if table.comma_seen or thousands is False else "." if thousands else None
    if table.trusts_points(name):
        return "."
    if table.point_seen:  # The file shows both ways of writing.
        return None
    if table.comma_seen:
        return "," if thousands or (like_amounts and thousands is None) else None
    if thousands is not None:
        return "," if thousands else "."
    return None if like_amounts or table.facts.has_semicolons else "."


def _with_mark(folded: list[str], codes: Ints, mark: str) -> _Reading:
    numbers = [spelling.parse_number(text, mark) for text in folded]
    blank = [text in spelling.MISSING_NUMBER for text in folded]
    answers = zip(folded, numbers, blank, strict=True)
    if "none" not in folded and all(t in spelling.TRUTHS or n in (0, 1) or b for t, n, b in answers):
        numbers = [spelling.TRUTHS.get(text, number) for text, number in zip(folded, numbers, strict=True)]
    values = np.array(numbers, np.float64)
    if np.isnan(values).all():  # With no number in sight, "none" is a category.
        blank = [text in spelling.MISSING for text in folded]
    return _Reading(values[codes], (np.isnan(values) & ~np.array(blank, bool))[codes], mark)

"""Features that are derived from a column: the parts of a date, and the words of a text or a list."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.features.columns import Categories, categories_of, cell_words
from otree_cli.features.dates import (
    DAY,
    calendar,
    compact_lengths,
    read_dates,
)
from otree_cli.io.table import Table

MOST_WORDS = 100
"""So many words of a text are features of their own, which a rule or an explanation can name."""
OTHER_WORDS = "*"
"""The part of a text that stands for all its other words. Its feature is the text itself."""
PUNCTUATION = '.,;:!?()"/-\t\n\r'
"""The characters that split words. They are few, so that a rule's SQL can split at the same ones."""
AGE = "age in days"
"""The part of a date that says how long it lies before the row's time."""
DAY_NUMBER = "day"
"""The part of a date that counts the days since 1970, for a log with no time."""


@dataclass(frozen=True)
class Derived:
    """Features derived from a column: the parts of a date, or whether it has each of some words."""

    column: str
    kind: Literal["date", "words", "set"]
    """`words` are split from free text, and a `set` has the whole items of a list."""
    parts: tuple[str, ...]
    day_first: bool | None = None
    compact: tuple[int, ...] = ()
    """The lengths at which a number is a date such as 20240106."""
    is_time: bool = False
    """Whether the column is the log's time, which later rows may lack."""
    time: "Derived | None" = None
    """The log's time, if the parts include the `AGE`."""

    @property
    def names(self) -> dict[str, str]:
        """The name of each derived feature, with the part that it holds."""
        return {self._name_of(part): part for part in self.parts}

    def _name_of(self, part: str) -> str:
        if self.kind == "date":
            return f"{self.column} ({part})"
        return f"{self.column} (other words)" if part == OTHER_WORDS else f"{self.column} has {part!r}"

    def seconds(self, table: Table, name: str) -> Floats:
        return read_dates(table, name, self.day_first, self.compact)[0]

    def of_seconds(self, seconds: Floats, times: Floats | None = None) -> dict[str, Floats | Categories]:
        """The features of dates, given as seconds since 1970. `times` are those of their rows."""
        parts = calendar(seconds) | {DAY_NUMBER: seconds // DAY}
        if times is not None:
            parts[AGE] = (np.floor(times) - np.floor(seconds)) / DAY
        return {feature: parts[part] for feature, part in self.names.items()}

    def read(self, table: Table, name: str, times: Floats | None = None) -> dict[str, Floats | Categories]:
        if self.kind == "date":
            return self.of_seconds(self.seconds(table, name), times)
        texts, codes = _sets(table, name) if self.kind == "set" else _words(table, name)
        places = {word: n for n, word in enumerate(self.parts) if word != OTHER_WORDS or self.kind != "set"}
        present = np.zeros((len(self.parts), len(texts)), np.float32)
        for number, words in enumerate(texts):
            for word in words & places.keys():
                present[places[word], number] = 1
        columns: dict[str, Floats | Categories] = dict(zip(self.names, present[:, codes], strict=True))
        if OTHER_WORDS in self.parts:
            if self.kind == "set":  # Spaces part the words here, and no category has a tab.
                texts = [{word.replace(" ", "\t") for word in text - places.keys()} for text in texts]
            columns[self._name_of(OTHER_WORDS)] = Categories(
                [" ".join(sorted(text)) for text in texts], codes
            )
        return columns


class LogTime(NamedTuple):
    """A log's time: how it is read, and each row's seconds since 1970."""

    reading: Derived
    seconds: Floats


def date_parts(table: Table, name: str, time: LogTime | None = None) -> Derived:
    """The features to derive from dates: those that vary, of weekday, month, hour, and age or else day."""
    compact = compact_lengths(table, name)
    seconds, day_first = read_dates(table, name, None, compact)
    parts = varying_parts(seconds)
    days = seconds // DAY
    if not _varies(days) or (time and not _varies(time.seconds // DAY - days)):
        return Derived(name, "date", parts, day_first, compact)
    if time:
        # Of recent dates in a short log, the month is the age again, and would mean another age later on.
        middle = np.ptp(np.nanpercentile(seconds, [25, 75]))
        if max(middle, np.nanmax(time.seconds) - np.nanmin(time.seconds)) < 350 * DAY:
            parts = tuple(part for part in parts if part != "month")
        return Derived(name, "date", (*parts, AGE), day_first, compact, time=time.reading)
    return Derived(name, "date", (*parts, DAY_NUMBER), day_first, compact)


def varying_parts(seconds: Floats) -> tuple[str, ...]:
    """Those of the weekday, the month and the hour that differ between these dates."""
    parts = calendar(seconds[~np.isnan(seconds)])
    numbers = {part: cells.codes if isinstance(cells, Categories) else cells for part, cells in parts.items()}
    return tuple(part for part, cells in numbers.items() if _varies(cells))


def _varies(numbers: Floats | Ints) -> bool:
    present = numbers[~np.isnan(numbers)]
    return bool((present != present[:1]).any())


def common_words(table: Table, name: str) -> Derived:
    """The words that best split the rows in two, and any others that recur.

    Ids and other text of one word a cell have none.
    """
    texts, codes = _words(table, name)
    several_words = sum(len(words) > 1 for words in texts) > len(texts) / 2
    if not several_words or not (np.strings.find(table.text(name)[:200], " ") >= 0).any():
        return Derived(name, "words", ())
    common, others_recur = _best_splitting(texts, codes, lambda word: any(map(str.isalpha, word)))
    return Derived(name, "words", (*common, OTHER_WORDS) if others_recur else common)


def set_words(table: Table, name: str, *, whole: bool) -> Derived:
    """The items of a column of lists that best split the rows in two, and all others as one part.

    If the table is the `whole` log and all its rows have the same set, there are none.
    """
    sets, codes = _sets(table, name)
    if whole and all(words == sets[0] for words in sets):
        return Derived(name, "set", ())
    common, _ = _best_splitting(sets, codes, lambda word: word != OTHER_WORDS)
    return Derived(name, "set", (*common, OTHER_WORDS))


def _best_splitting(
    texts: list[set[str]], codes: Ints, is_usable: Callable[[str], bool]
) -> tuple[tuple[str, ...], bool]:
    """The usable words that split the rows most evenly, and whether any other one recurs."""
    sample = codes[:: 1 + len(codes) // 20_000]
    rows = Counter(word for code in sample for word in texts[code])
    sides = {word: min(n, len(sample) - n) for word, n in rows.items() if is_usable(word)}
    useful = [word for word in sides if sides[word] >= max(5, len(sample) / 200)]
    useful.sort(key=lambda word: (-sides[word], word))
    common = tuple(sorted(useful[:MOST_WORDS]))
    return common, any(rows[word] > 1 for word in sides.keys() - set(common) if sides[word])


def _sets(table: Table, name: str) -> tuple[list[set[str]], Ints]:
    spellings, codes = table.distinct(name)
    return [categories_of(cell_words(cell)) for cell in spellings], codes


def _words(table: Table, name: str) -> tuple[list[set[str]], Ints]:
    spellings, codes = table.distinct(name)
    to_spaces = str.maketrans(dict.fromkeys(PUNCTUATION, " "))
    return [set(text.lower().translate(to_spaces).split(" ")) - {""} for text in spellings], codes

"""Features that are made from a column of dates or of free text."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.features.columns import Categories
from otree_cli.features.dates import DAY, read_dates
from otree_cli.io.table import Table

MOST_WORDS = 100
PUNCTUATION = '.,;:!?()"/-\t\n'
"""Few enough for a rule's SQL to split words just as we do."""
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_YEAR = "january february march april may june july august september october november december"
MONTHS = tuple(_YEAR.split())
_TO_SPACES = str.maketrans(dict.fromkeys(PUNCTUATION, " "))


@dataclass(frozen=True)
class Derived:
    """The `parts` of a column: its weekday, month and hour, or whether it has each of some words."""

    column: str
    kind: Literal["date", "words"]
    parts: tuple[str, ...]
    day_first: bool | None = None

    @property
    def names(self) -> dict[str, str]:
        """Each feature's part."""
        return {
            f"{self.column} ({part})" if self.kind == "date" else f"{self.column} has {part!r}": part
            for part in self.parts
        }

    def read(self, table: Table, name: str) -> dict[str, Floats | Categories]:
        if self.kind == "date":
            parts = _calendar(read_dates(table, name, self.day_first)[0])
            return {feature: parts[part] for feature, part in self.names.items()}
        texts, codes = _words(table, name)
        places = {word: n for n, word in enumerate(self.parts)}
        present = np.zeros((len(self.parts), len(texts)), np.float32)
        for number, words in enumerate(texts):
            for word in words & places.keys():
                present[places[word], number] = 1
        return dict(zip(self.names, present[:, codes], strict=True))


def date_parts(table: Table, name: str) -> Derived:
    """The parts that vary."""
    seconds, day_first = read_dates(table, name)
    parts = _calendar(seconds[~np.isnan(seconds)])
    numbers = {part: own.codes if isinstance(own, Categories) else own for part, own in parts.items()}
    return Derived(name, "date", tuple(part for part, n in numbers.items() if (n != n[:1]).any()), day_first)


def common_words(table: Table, name: str) -> Derived:
    """The words that best split the rows in two. Ids and other text of one word a cell have none."""
    texts, codes = _words(table, name)
    several_words = sum(len(words) > 1 for words in texts) > len(texts) / 2
    if not several_words or not (np.strings.find(table.text(name)[:200], " ") >= 0).any():
        return Derived(name, "words", ())
    sample = codes[:: 1 + len(codes) // 20_000]
    rows = Counter(word for code in sample for word in texts[code])
    sides = {word: min(n, len(sample) - n) for word, n in rows.items() if any(map(str.isalpha, word))}
    useful = [word for word in sides if sides[word] >= max(5, len(sample) / 200)]
    useful.sort(key=lambda word: (-sides[word], word))
    return Derived(name, "words", tuple(sorted(useful[:MOST_WORDS])))


def _words(table: Table, name: str) -> tuple[list[set[str]], Ints]:
    spellings, codes = table.distinct(name)
    return [set(text.lower().translate(_TO_SPACES).split(" ")) - {""} for text in spellings], codes


def _calendar(seconds: Floats) -> dict[str, Floats | Categories]:
    missing = np.isnan(seconds)
    days = (np.nan_to_num(seconds) // DAY).astype(np.int64)
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
    weekdays = (days + 3) % 7  # 1970 began on a Thursday.
    return {
        "weekday": Categories(list(WEEKDAYS), np.where(missing, -1, weekdays)),
        "month": Categories(list(MONTHS), np.where(missing, -1, months)),
        "hour": seconds % DAY // 3600,
    }

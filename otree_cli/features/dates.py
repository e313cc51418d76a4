"""Read one column of a table as dates, and take them apart."""

import contextlib
import math
import re
from collections.abc import Sequence

import numpy as np

from otree_cli.core.arrays import Array, Bools, Floats, unique
from otree_cli.core.errors import InputError
from otree_cli.features.columns import Categories, has_words, read_numbers
from otree_cli.io import spelling
from otree_cli.io.table import Table

SPREADSHEET_DAYS_TO_1970 = 25_569
DAY = 86_400
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = tuple(_MONTH_NAMES.split())
COMPACT_DIGITS = (8, 10, 12, 14)
"""The lengths of compact dates: 20240106, and the same with an hour, minutes and seconds."""
NO_DATE = (0, 99_991_231, 99_999_999)
"""What stands for a gap among compact dates."""
_SAMPLED_CELLS = 200
_LEAST_DATES = 8
"""Fewer distinct numbers may be dates by chance. Of other numbers in the same range, 1 in 27 is one."""
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b")
_ZONE = re.compile(r"(?<=:\d\d)(?:[.,]\d+)? ?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?$|(?<=\d{4})z$", re.IGNORECASE)


class AmbiguousDatesError(InputError):
    """The day and the month could be either way round."""


def read_dates(
    table: Table, name: str, day_first: bool | None = None, compact: Sequence[int] | None = None
) -> tuple[Floats, bool | None]:
    """Seconds since 1970 by the clock as written, or NaN; and whether days come first, if the cells show it.

    `day_first` decides cells that read both ways. Numbers count seconds or finer, or a spreadsheet's days.
    But those with one of the `compact` lengths are dates such as 20240106. With None, the cells decide that.
    """
    if (plain := plain_iso_seconds(table.columns[name])) is not None:
        return plain, None
    if not has_words(table, name):
        return _numbers_as_seconds(table, name, compact), None
    spellings, codes = table.distinct(name)
    texts = ["" if text.lower() in spelling.MISSING or text == "NaT" else text for text in spellings]
    if all(spelling.is_iso(text) for text in texts if text):
        with contextlib.suppress(ValueError):
            return _seconds(np.array([text[:19] for text in texts], "datetime64[s]"))[codes], None
    day_first = _usual_order(table, texts) if day_first is None else day_first
    local = [_ZONE.sub("", text) for text in texts]
    readings = {order: _parse_dates(local, order) for order in (True, False)}
    unread = {order: np.isnan(seconds) & (np.array(texts) != "") for order, (seconds, _) in readings.items()}
    order = min(readings, key=lambda order: (unread[order].sum(), readings[order][1], order != day_first))
    if len(rows := np.flatnonzero(unread[order][codes])):
        text = texts[codes[rows[0]]][:40]
        raise InputError(f"{table.place(rows)}: {text!r} in column {name!r} is not a date.")
    (one, swaps), (other, other_swaps) = readings.values()
    differing = np.flatnonzero((np.abs(one - other) > 0)[codes])
    if len(differing) and swaps == other_swaps and day_first is None:
        raise AmbiguousDatesError(
            f"{table.place(differing[:1])}: {texts[codes[differing[0]]]!r} in column {name!r} can be "
            "read two ways. Write dates as 2025-01-31."
        )
    return readings[order][0][codes], order if len(differing) or swaps != other_swaps else None


def _usual_order(table: Table, texts: list[str]) -> bool | None:
    """Whether days come first, going by the file's other dates, or else by the form of these."""
    columns = (cells[:_SAMPLED_CELLS].tolist() for cells in table.columns.values() if cells.dtype.kind == "T")
    others = [found for cells in columns for text in cells if (found := _DAY_AND_MONTH.match(text))]
    shown = {place == 1 for found in others for place in (1, 3) if 12 < int(found[place]) <= 31}
    if len(shown) == 1:
        return shown.pop()
    dates = [found for text in texts[:_SAMPLED_CELLS] if (found := _DAY_AND_MONTH.match(text))]
    if {found[2] for found in dates} == {"."}:
        return True
    # Dates of several years that all have a 1 in one place are the firsts of months, and not all in January.
    firsts = [place == 1 for place in (1, 3) if {int(found[place]) for found in dates} == {1}]
    return firsts[0] if len(firsts) == 1 and len({found[4] for found in dates}) > 1 else None


def _parse_dates(texts: list[str], day_first: bool) -> tuple[Floats, int]:
    """Seconds since 1970, and how many dates pandas could read only with day and month swapped."""
    import pandas as pd

    cells = pd.Series(texts)
    parts = cells.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]").astype(float)
    year_first = cells.str.match(r"\d{4}").any()
    dates = pd.to_datetime(cells, errors="coerce", format="mixed", dayfirst=day_first and not year_first)
    return _seconds(dates.to_numpy("datetime64[s]")), int((parts[int(day_first)] > 12).sum())


def _seconds(dates: Array) -> Floats:
    return np.where(np.isnat(dates), np.nan, dates.astype(np.int64))


def plain_iso_seconds(cells: Array) -> Floats | None:
    """The seconds if every cell is empty or an ISO date, which needs no loop over them. Otherwise None."""
    if cells.dtype.kind != "T" or not any(map(spelling.is_iso, cells[:_SAMPLED_CELLS].tolist())):
        return None
    with contextlib.suppress(ValueError):
        texts = cells.astype("S19")
        letters = texts.view("S1").reshape(-1, 19)
        dashes = (letters[:, [4, 7]] == b"-").all(axis=1) | (texts == b"")
        colons = np.isin(letters[:, [13, 16]], [b":", b""])
        longer = cells[np.flatnonzero(np.strings.str_len(cells) > 19)]
        twelve_hours = any((np.strings.find(longer, letter, 19) >= 0).any() for letter in "mM")
        if dashes.all() and colons.all() and not twelve_hours:
            return _seconds(texts.astype("datetime64[s]"))
    return None


def _numbers_as_seconds(table: Table, name: str, compact: Sequence[int] | None) -> Floats:
    numbers = read_numbers(table, name)
    if compact is None:
        compact = COMPACT_DIGITS if are_compact(numbers) else ()
    dates, in_range = _compact_seconds(numbers, compact)
    if len(rows := np.flatnonzero(in_range & np.isnan(dates))):
        raise InputError(f"{table.place(rows)}: {numbers[rows[0]]:.0f} in column {name!r} is not a date.")
    if compact:
        numbers = np.where(in_range | np.isin(numbers, NO_DATE), np.nan, numbers)
    return np.where(in_range, dates, as_seconds(numbers))


def as_seconds(numbers: Floats) -> Floats:
    """Seconds since 1970, from those or finer units, or from a spreadsheet's days."""
    largest = np.nanmax(numbers, initial=1)
    if largest < 1e6:
        seconds = (numbers - SPREADSHEET_DAYS_TO_1970) * DAY
    else:
        seconds = numbers / 1000 ** max(0, math.ceil(math.log(largest / 1e11, 1000)))
    return np.asarray(seconds.round(3))  # As a fraction of a day, one o'clock may fall a hair short.


def compact_range(digits: int) -> tuple[int, int]:
    """The lowest and the highest number of so many digits that starts with a year from 1900 to 2099."""
    return 19 * 10 ** (digits - 2), 21 * 10 ** (digits - 2) - 1


def _compact_seconds(numbers: Floats, lengths: Sequence[int]) -> tuple[Floats, Bools]:
    """The seconds of compact dates, with NaN for other numbers; and which numbers are in their range."""
    stamps = np.zeros(len(numbers), np.int64)
    for digits in lengths:
        low, high = compact_range(digits)
        rows = (low <= numbers) & (numbers <= high)
        stamps[rows] = numbers[rows].astype(np.int64) * 10 ** (14 - digits)
    in_range = stamps > 0
    if not in_range.any():
        return np.full(len(numbers), np.nan), in_range
    month, day, hour, minute, second = (stamps // 10**place % 100 for place in (8, 6, 4, 2, 0))
    months = ((stamps // 10**10 - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    valid &= (hour < 24) & (minute < 60) & (second < 60) & (numbers == np.floor(numbers))
    seconds = days.astype(np.int64) * DAY + hour * 3600 + minute * 60 + second
    return np.where(valid, seconds, np.nan), in_range


def are_compact(numbers: Floats, *, named: bool = True) -> bool:
    """Whether numbers are dates such as 20240106, going by a sample.

    Unless their column is `named` like dates, they must all be valid, and vary in more than their day.
    """
    sample = numbers[:: 1 + len(numbers) // _SAMPLED_CELLS]
    if (np.abs(sample) > 0).any() and np.nanmax(sample) < compact_range(8)[0]:
        return False
    present = numbers[~np.isnan(numbers) & ~np.isin(numbers, NO_DATE)]
    seconds = _compact_seconds(present[:: 1 + len(present) // _SAMPLED_CELLS], COMPACT_DIGITS)[0]
    dates = seconds[~np.isnan(seconds)]
    if len(dates) <= 0.8 * len(seconds):
        return False
    if named:
        return True
    varied = len(unique(dates)) >= _LEAST_DATES and np.ptp(present) > 31
    return bool(varied and not np.isnan(_compact_seconds(present, COMPACT_DIGITS)[0]).any())


def counts_time(numbers: Floats) -> bool:
    """Whether numbers may be seconds since 1970 or finer, or the days since 1900 that spreadsheets count."""
    return bool(np.nanmin(numbers) > 3e8 or 32_000 < np.nanmin(numbers) <= np.nanmax(numbers) < 55_000)


def compact_lengths(table: Table, name: str) -> tuple[int, ...]:
    """The lengths at which a number in this column of dates is a compact date, in this file or a later one.

    10 or 12 digits may also count time since 1970, so they are dates only if this column is compact.
    """
    if plain_iso_seconds(table.columns[name][:_SAMPLED_CELLS]) is not None or has_words(table, name):
        return (8, 14)
    return COMPACT_DIGITS if are_compact(read_numbers(table, name)) else ()


def calendar(seconds: Floats) -> dict[str, Floats | Categories]:
    missing = np.isnan(seconds)
    days = (np.nan_to_num(seconds) // DAY).astype(np.int64)
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
    weekdays = (days + 3) % 7  # 1970 began on a Thursday.
    return {
        "weekday": Categories(list(WEEKDAYS), np.where(missing, -1, weekdays)),
        "month": Categories(list(MONTHS), np.where(missing, -1, months)),
        "hour": seconds % DAY // 3600,
    }


def spell_day(day: float) -> str:
    """The date that lies so many days after the start of 1970."""
    return str(np.datetime64(math.floor(day), "D"))

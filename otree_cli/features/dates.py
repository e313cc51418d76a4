"""Read a column of dates or times."""

import contextlib
import math
import re

import numpy as np

from otree_cli.core.arrays import Array, Floats
from otree_cli.core.errors import InputError
from otree_cli.features.columns import has_words, read_numbers
from otree_cli.io.spelling import MISSING
from otree_cli.io.table import Table

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d.*)?)?")
_ZONE = re.compile(r"(?<=:\d\d)(?:[.,]\d+)? ?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?$", re.IGNORECASE)
_SPREADSHEET_DAYS_TO_1970 = 25_569
DAY = 86_400


class AmbiguousDatesError(InputError):
    """The day and the month could be either way round."""


def read_dates(table: Table, name: str, day_first: bool | None = None) -> tuple[Floats, bool | None]:
    """Seconds since 1970 by the clock as written, or NaN; and whether days come first, if the cells show it.

    `day_first` settles cells that read both ways. Numbers count seconds or finer, or a spreadsheet's days.
    """
    if not has_words(table, name):
        numbers = read_numbers(table, name)
        largest = np.nanmax(numbers, initial=1)
        if largest < 1e6:
            return (numbers - _SPREADSHEET_DAYS_TO_1970) * DAY, None
        return numbers / 1000 ** max(0, math.ceil(math.log(largest / 1e11, 1000))), None
    spellings, codes = table.distinct(name)
    texts = ["" if text.lower() in MISSING or text == "NaT" else text for text in spellings]
    if all(_ISO.fullmatch(text) for text in texts if text):
        with contextlib.suppress(ValueError):
            return _seconds(np.array([text[:19] for text in texts], "datetime64[s]"))[codes], None
    readings = {order: _parse([_ZONE.sub("", text) for text in texts], order) for order in (True, False)}
    unread = {order: np.isnan(seconds) & (np.array(texts) != "") for order, (seconds, _) in readings.items()}
    order = min(readings, key=lambda order: (unread[order].sum(), readings[order][1], order != day_first))
    if len(rows := np.flatnonzero(unread[order][codes])):
        text = texts[codes[rows[0]]][:40]
        raise InputError(f"{table.place(rows)}: {text!r} in column {name!r} is not a date.")
    (one, turned), (other, other_turned) = readings.values()
    differing = np.flatnonzero((np.abs(one - other) > 0)[codes])
    if len(differing) and turned == other_turned and day_first is None:
        raise AmbiguousDatesError(
            f"{table.place(differing[:1])}: {texts[codes[differing[0]]]!r} in column {name!r} can be "
            "read two ways. Write dates as 2025-01-31."
        )
    return readings[order][0][codes], order if len(differing) or turned != other_turned else None


def _parse(texts: list[str], day_first: bool) -> tuple[Floats, int]:
    """Also counts the dates that pandas could read only the other way round."""
    import pandas as pd

    cells = pd.Series(texts)
    parts = cells.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]").astype(float)
    year_first = cells.str.match(r"\d{4}").any()
    dates = pd.to_datetime(cells, errors="coerce", format="mixed", dayfirst=day_first and not year_first)
    return _seconds(dates.to_numpy("datetime64[s]")), int((parts[int(day_first)] > 12).sum())


def _seconds(dates: Array) -> Floats:
    return np.where(np.isnat(dates), np.nan, dates.astype(np.int64))

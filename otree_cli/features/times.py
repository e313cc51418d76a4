"""The log's time as a source of features: its weekday and hour, and the moment that ages count to."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError
from otree_cli.features.columns import read_numbers
from otree_cli.features.dates import DAY, compact_lengths, counts_time, read_dates
from otree_cli.features.derived import AGE, Derived, LogTime, varying_parts
from otree_cli.features.selection import Features
from otree_cli.io.formats.request import EVENT_TIME
from otree_cli.io.table import Table

_CYCLES = {"weekday": 7 * DAY, "hour": DAY}
_LEAST_CYCLES = 20


def read_log_time(table: Table, name: str, times_over: float) -> LogTime | None:
    """The time with its weekday and hour where they vary, or None if it has no dates, as a counter has none.

    The whole log has `times_over` times these rows, and its later ones may bring other weekdays and hours.
    """
    try:
        compact = compact_lengths(table, name)
        seconds, day_first = read_dates(table, name, None, compact)
    except InputError:
        return None
    if np.isnan(seconds).all() or not (compact or counts_time(read_numbers(table, name))):
        return None
    if ":" in table.take(np.flatnonzero(~np.isnan(seconds))[:1]).text(name)[0][:3]:
        return None  # A time of day alone.
    parts = tuple(part for part in varying_parts(seconds) if part != "month")
    span = np.nanmax(seconds) - np.nanmin(seconds)
    if times_over > 1 and not 0 < span * times_over < 3600:
        parts = ("weekday", "hour") if (seconds % DAY > 0).any() else ("weekday",)
    return LogTime(Derived(name, "date", parts, day_first, compact, is_time=True), seconds)


def with_time(features: Features, log_time: LogTime) -> Features:
    """The features, followed by those of the time itself."""
    reading, seconds = log_time
    if not reading.parts:
        return features
    columns = features.columns | reading.of_seconds(seconds)
    return replace(features, columns=columns, derived=(*features.derived, reading))


def with_lasting_cycles(features: Features, span: float) -> Features:
    """The features less the time's weekday or hour, if a log of `span` seconds has few weeks or days."""
    columns = dict(features.columns)
    derived = [one for one in features.derived if not one.is_time]
    for reading in (one for one in features.derived if one.is_time):
        parts = tuple(part for part in reading.parts if span >= _LEAST_CYCLES * _CYCLES[part])
        for name in (name for name, part in reading.names.items() if part not in parts):
            del columns[name]
        derived += [replace(reading, parts=parts)] if parts else []
    return replace(features, columns=columns, derived=tuple(derived))


def time_of(derived: Iterable[Derived]) -> Derived | None:
    """The log's time, if any of these features need it."""
    return next(filter(None, (part if part.is_time else part.time for part in derived)), None)


def timed_features(derived: Iterable[Derived]) -> set[str]:
    """The names of the features that change with a row's time."""
    return {name for one in derived for name, part in one.names.items() if one.is_time or part == AGE}


def row_times(table: Table, reading: Derived) -> Floats:
    """Each row's seconds since 1970. With no such column, they are the service's record, or the present."""
    header = table.find(reading.column)
    if EVENT_TIME not in table.facts.reserved:
        return reading.seconds(table, header) if header else np.full(len(table), time.time())
    recorded = table.columns[EVENT_TIME]
    sent = reading.seconds(table, header) if header else recorded
    return np.where(np.isnan(sent), recorded, sent)


def missing_time(table: Table, derived: Iterable[Derived]) -> str:
    """A sentence on a time that features need and these rows lack, or "" if there is none."""
    reading = time_of(derived)
    if not reading or table.find(reading.column) or EVENT_TIME in table.facts.reserved:
        return ""
    return f"There is no column {reading.column!r}, so each row's time is taken to be the present, in UTC."


def require_time(table: Table, derived: Sequence[Derived]) -> None:
    """Refuse a log that lacks the time, if ages count to it: its rows were not decided at present."""
    if missing_time(table, derived) and (aged := next((one for one in derived if one.time), None)):
        assert aged.time
        table.require(aged.time.column, f", to which the policy counts the age of {aged.column!r}")

"""Find what ties a log's rows together: the unit that they belong to, and their time."""

import contextlib
import itertools
import math
import re
import zlib
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, unique
from otree_cli.core.errors import InputError
from otree_cli.core.log import ActionSet, Log
from otree_cli.features.columns import category_values, has_words, read_categories, read_numbers
from otree_cli.features.dates import compact_lengths, read_dates
from otree_cli.features.hashing import number_by_features, position_follows_play, scramble
from otree_cli.features.selection import ID_NAME
from otree_cli.io.spelling import MISSING, fold
from otree_cli.io.table import Table

IDENTICAL = "identical rows"
"""In place of a column's name: rows with the same features are one unit."""

_PERSON = re.compile(
    r"(?:user|cust|client|member|patient|person|visitor|subject|account|household|student|pupil)"
)
_BARE_PERSON = ("user", "uid", "customer", "visitor", "patient")
_EVENT_TIME = re.compile(
    r"(?:(?:event|log|logged|sent|send|shown|served|assign(?:ed|ment)?|decision|action|exposure|impression|"
    r"visit|session|test|campaign|order|created?|request|treatment)[ _.-]?)?"
    r"(?:date[ _.-]?time|time[ _.-]?stamp|date|time|day|week|ts|dt|ds|at|on|when|epoch|sent|created)"
    r"(?:[ _.-]?(?:utc|ms))?"
)
_ASSIGNED = (
    re.compile(r"assign|randomi|allocat|bucket"),
    re.compile(r"expos|enrol|treat|variant|experiment|entered|trigger|test.?start|(?<![a-z])sen[dt]"),
)
"""Names for the time of the action, the surest first."""
_NOT_ASSIGNED = re.compile(r"(?<![a-z])(?:end|last|until|expir|prev)")
_SAMPLED_ROWS = 4096
_UNIT_Z = 6
"""The z-score that shows a unit. It is high since every column is tried, and a false unit costs power."""


def find_time(table: Table, timestamps: Iterable[str]) -> str | None:
    """The first of the `timestamps` that is named like the action's time, or else that orders the rows."""
    readable = {}
    for name in timestamps:
        with contextlib.suppress(InputError):
            seconds = read_dates(table, name)[0]
            if np.isnan(seconds).mean() < 0.01:
                readable[name] = np.diff(seconds[~np.isnan(seconds)])
    named = [name for name in readable if _EVENT_TIME.fullmatch(fold(name))]
    ordering = (name for name, steps in readable.items() if steps.min(initial=0) >= 0 and len(steps) >= 30)
    return next(itertools.chain(assignment_times(named), named, ordering), None)


def assignment_times(names: Collection[str]) -> list[str]:
    """The columns that are named like the time at which a unit got its action, the surest first."""
    current = [name for name in names if not _NOT_ASSIGNED.search(fold(name))]
    return [name for pattern in _ASSIGNED for name in current if pattern.search(fold(name))]


def read_times(table: Table, name: str) -> Floats:
    """A column as numbers in time order. A missing time counts as the earliest."""
    compact = compact_lengths(table, name)
    times = read_dates(table, name, None, compact)[0] if compact else read_numbers(table, name)
    return np.nan_to_num(times, nan=float(np.nanmin(times, initial=1e30)))


def unit_keys(table: Table, name: str, numbers: Ints | None = None) -> Ints:
    """A 64-bit hash of each row's cell, the same in every chunk.

    An empty cell is a unit of its own. Its key comes from its row's number: the place, or one of `numbers`.
    """
    cells = table.columns[name]
    if cells.dtype.kind == "T":
        keys, missing = table.reading(name, "keys", lambda: _text_keys(table, name))
    else:
        missing = cells != cells
        if cells.dtype.kind == "f" and ((cells[~missing] % 1).any() or (np.abs(cells) >= 2**63).any()):
            keys = cells.astype(np.float64).view(np.uint64)
        else:
            keys = np.nan_to_num(cells).astype(np.int64).view(np.uint64)
    row_keys = (np.arange(len(cells)) if numbers is None else numbers).astype(np.uint64) + np.uint64(2**63)
    return scramble(np.where(missing, row_keys, keys))


def unit_numbers(table: Table, name: str) -> Ints:
    """Each row's unit, numbered from 0. Text and small whole numbers, if none is missing, need no sorting."""
    cells = table.columns[name]
    if cells.dtype.kind == "T":
        values, codes = category_values(table, name)
        if not (categories := set(values)) & MISSING:
            return codes if len(categories) == len(values) else read_categories(table, name).codes
    elif 0 <= cells.min() <= cells.max() <= len(cells) and ((codes := cells.astype(np.intp)) == cells).all():
        return np.asarray(((np.bincount(codes) > 0).cumsum() - 1)[codes])
    return np.unique(unit_keys(table, name), return_inverse=True)[1]


def _text_keys(table: Table, name: str) -> tuple[Ints, Bools]:
    """A key for each row's category, and whether it is missing."""
    values, codes = category_values(table, name)
    encoded = list(map(str.encode, values))
    high, low = (
        np.fromiter(map(sums, encoded), np.uint64, len(values)) for sums in (zlib.crc32, zlib.adler32)
    )
    keys = high << np.uint64(32) | low
    numbers = [
        code
        for code in itertools.compress(itertools.count(), map(str.isdecimal, values))
        if len(values[code]) < 19
    ]
    keys[numbers] = [int(values[code]) for code in numbers]
    return keys[codes], np.fromiter(map(MISSING.__contains__, values), bool, len(values))[codes]


def names_a_person(name: str) -> bool:
    return bool(ID_NAME.search(name) and _PERSON.match(fold(name))) or fold(name) in _BARE_PERSON


def _is_named_like_a_unit(name: str) -> bool:
    return bool(ID_NAME.search(name) or _PERSON.match(fold(name)))


def identifies_units(table: Table, name: str) -> bool:
    """Whether equal values surely mean one unit. Two people's incomes, say, may be equal by chance."""
    return (
        _is_named_like_a_unit(name)
        or has_words(table, name)
        or len(table.distinct(name)[0]) < len(table) / 20
    )


def _has_fractions(head: Table, name: str) -> bool:
    cells = head.columns[name]
    if cells.dtype.kind != "T":
        return bool((cells % 1 > 0).any())
    return not has_words(head, name) and bool((np.strings.find(cells, ".") >= 0).any())


def find_unit(table: Table, names: Iterable[str], ids: Collection[str], log: Log[Any]) -> str | None:
    """An id whose values repeat, or a many-valued column within which the action hardly varies.

    Among several, the coarsest by which the action was assigned wins: the school, and not the class.
    """
    candidates = []
    head = table.take(np.arange(min(200, len(table))))
    for name in names:
        named = name in ids or _is_named_like_a_unit(name)
        if not named and _has_fractions(head, name):
            continue
        units = unit_numbers(table, name)
        count = int(units.max()) + 1
        correlation = action_correlation(units, log)
        if correlation and not named and _follows_action(table, name, units, log):
            continue
        personal = names_a_person(name) and count >= 20
        assigned = count >= (6 if correlation > 0.9 else 20) and correlation > (0.1 if named else 0.6)
        is_opposed = not correlation and count > len(table) / 4 and _always_differ(units, log)
        if assigned or is_opposed or ((name in ids or personal) and count < 0.99 * len(table)):
            candidates.append((not assigned, count / (2 if named else 1), name))
    return min(candidates)[2] if candidates else None


def _always_differ(units: Ints, log: Log[Any]) -> bool:
    """Whether two rows with one value nearly always have different actions, as a user in both arms has."""
    pairs = np.flatnonzero(np.bincount(units)[units] == 2)
    actions = log.actions[pairs[np.argsort(units[pairs], kind="stable")]]
    expected = len(pairs) / 2 * ((np.bincount(log.actions) / len(log)) ** 2).sum()
    return bool(expected >= 15 and (actions[::2] == actions[1::2]).sum() < expected / 10)


def _follows_action(table: Table, name: str, units: Ints, log: Log[Any]) -> bool:
    """Whether a column is blank, or has one value, under some action, as `opened` does under the control."""
    values, codes = table.distinct(name)
    blank = np.array([fold(value) in MISSING for value in values])[codes]
    cells = np.where(blank, 0, units + 1)
    common = (rows for rows in log.rows_by_action() if len(rows) > len(log) / (4 * log.action_count))
    return any(np.bincount(cells[rows]).max() > 0.9 * len(rows) for rows in common)


def action_correlation(units: Ints, log: Log[Any]) -> float:
    """The actions' correlation within units, `(agreement - chance) / (1 - chance)`, or 0 if insignificant."""
    sizes = np.bincount(units)[units]
    if not (repeated := sizes > 1).any():
        return 0.0
    cells = units * log.action_count + log.actions
    if cells.max() > 4 * len(cells):
        cells = np.unique(cells, return_inverse=True)[1]
    agreement = ((np.bincount(cells)[cells] - 1)[repeated] / (sizes[repeated] - 1)).mean()
    # Another row with this one's context would take its action with this row's propensity.
    chance = min(log.propensities[repeated].mean(), 1 - 1e-9)
    error = math.sqrt(chance * (1 - chance) / (len(units) - units.max() - 1))
    significant = agreement - chance > _UNIT_Z * error and chance < 0.99
    return float((agreement - chance) / (1 - chance)) if significant else 0.0


def chi_squared_exceeds(statistic: float, freedom: int, deviations: float) -> bool:
    """Whether a chi-squared statistic's z-score, after Wilson and Hilferty, exceeds `deviations`."""
    # Importing SciPy's exact tail would slow a short stream by 9%.
    if freedom < 1:
        return False
    variance = 2 / (9 * freedom)
    return bool(((statistic / freedom) ** (1 / 3) - 1 + variance) / math.sqrt(variance) > deviations)


def identical_rows_are_units(contexts: Ints, log: Log[Any]) -> bool:
    """Whether rows with equal `contexts` (hashes) share their action, and not just coarse features."""
    ordered = np.sort(contexts)
    if (ordered[1:] != ordered[:-1]).all():  # Far quicker to see than each row's unit.
        return False
    distinct, units = np.unique(contexts, return_inverse=True)
    return len(distinct) >= max(10, len(units) / 50) and action_correlation(units, log) > 0.1


def copy_units(hashes: Ints) -> Ints | None:
    """Each row's unit if a join wrote every row the same number of times, and otherwise None."""
    counts = np.unique(hashes, return_counts=True)[1]
    copies = int(np.gcd.reduce(counts))
    # Counts that were designed or typed are often round, but then they are few, or all alike.
    if copies == 1 or len(unique(counts)) < 12:
        return None
    return np.argsort(np.argsort(hashes, kind="stable")) // copies


class UnitSample:
    """All rows of a sample of the units: those whose keys are the smallest. Its size is fixed."""

    def __init__(self) -> None:
        self._log: Log[Ints] | None = None

    def add(self, keys: Ints, hashes: Ints, log: Log[Any]) -> None:
        new = Log(hashes, *log.feedback(), log.offered, log.weights, keys.astype(np.uint64))
        rows = np.arange(len(new))
        if (old := self._log) is not None and len(old) == _SAMPLED_ROWS:
            rows = np.flatnonzero(new.units < self.keys[-1])
        if len(rows) > 10 * _SAMPLED_ROWS:
            keys = cast(Ints, new.units)[rows]
            rows = rows[keys <= np.partition(keys, _SAMPLED_ROWS)[_SAMPLED_ROWS]]
        new = new.take(rows[np.argsort(cast(Ints, new.units)[rows], kind="stable")[:_SAMPLED_ROWS]])
        actions = number_by_features(new.actions, new.offered) if position_follows_play(log) else new.actions
        new = replace(new, actions=actions, offered=ActionSet(log.action_count))
        if old is not None:
            new = Log.join([old, new], np.concatenate([old.features, new.features]))
        self._log = new.take(np.argsort(cast(Ints, new.units), kind="stable")[:_SAMPLED_ROWS])

    @property
    def log(self) -> Log[Ints]:
        """The sampled rows, with each row's hash in place of its features."""
        assert self._log is not None
        return self._log

    @property
    def keys(self) -> Ints:
        return cast(Ints, self.log.units)

    @property
    def repeats(self) -> float:
        """The share of rows whose unit has an earlier row."""
        return 0.0 if self._log is None else 1 - len(unique(self.keys)) / len(self.keys)

    @property
    def copies(self) -> float:
        """The share of rows that are the same as an earlier row of their unit."""
        return 1 - len(unique(scramble(self.keys) ^ self.log.features)) / len(self.keys)

    @property
    def shares_actions(self) -> bool:
        return self._log is not None and identical_rows_are_units(self.keys, self._log)

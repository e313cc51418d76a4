"""Choose which columns of a table are features, and read them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats, Ints, SparseRows, unique
from otree_cli.core.errors import InputError
from otree_cli.core.threads import map_rows
from otree_cli.features.columns import Categories, read_categories, read_feature
from otree_cli.features.dates import (
    AmbiguousDatesError,
    are_compact,
    counts_time,
    plain_iso_seconds,
)
from otree_cli.features.derived import Derived, LogTime, common_words, date_parts, set_words
from otree_cli.io.lists import holds_lists
from otree_cli.io.spelling import MISSING, fold, is_date
from otree_cli.io.table import PANDAS_INDEX, UNNAMED, Table

Column = Floats | Categories
ID_NAME = re.compile(
    r"(?i:(?:^|[ _.-])(?:id|uuid|guid|key|index|idx|no|nr)\.?$|^id[ _.-]|^row|^#$)|[a-z]I[Dd]$"
    r"|(?i:(?<![a-z])(?!(?:un|pre)?paid$|(?:max|min)?bid$|acid$|lipid$|fluid$)[a-z]{3,}id$)"
)
_TIME_NAME = re.compile(
    r"(?i)time_?stamp|date|(?:^|[ _.-])"
    r"(?:time|ts|at|on|epoch|when|day|created|updated|joined|registered|sign(?:ed)?[ _]?up|born|dob)$"
)
_LASTING = re.compile(
    r"(?i)(?:product|item|sku|article|brand|category|shop|store|branch|merchant|seller|vendor|supplier"
    r"|publisher|campaign|site|city|town|region|location)[ _.-]?(?:id|uuid|guid|key|no|nr)?\.?$"
)
"""Things that later rows will have too, so that their recurring ids are categories."""
_COMPACT_NAME = re.compile(r"(?i)(?:^|[ _.-])(?:ds|dt|hour|week|month|sent|birthday)$|ymd|yyyymmdd")


class LeftOut(StrEnum):
    """Why a column is no feature. The values are the words in which a report says so."""

    DROPPED = "dropped"
    CONSTANT = "constant"
    EMPTY = "empty"
    INDEX = "an unnamed index"
    ID = "an id"
    ID_OR_TEXT = "an id or free text"
    TIMESTAMP = "a timestamp"
    AMBIGUOUS_DATES = "dates whose day and month could be either way round"
    BROKEN_DATES = "a timestamp, with cells that are no dates"
    TIME = "the time"
    UNIT = "the unit"
    VARIES_IN_UNIT = "differs within a unit"
    RECORD = "records a decision or its result"
    LEAK = "gives the outcome away"


@dataclass(frozen=True)
class Features:
    """Contexts before encoding: named columns, or sparse rows."""

    rows: int
    columns: dict[str, Column]
    sparse: SparseRows | None = None
    derived: tuple[Derived, ...] = ()
    """How the features that are not columns of the table were derived."""

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, rows: Ints | slice) -> "Features":
        rows = np.arange(*rows.indices(self.rows)) if isinstance(rows, slice) else rows
        taken = map_rows(lambda column: column[rows], self.columns.values(), len(rows))
        columns = dict(zip(self.columns, taken, strict=True))
        sparse = None if self.sparse is None else self.sparse[rows]
        return Features(len(rows), columns, sparse, self.derived)

    def source_of(self, name: str) -> str:
        """The table's column that a feature comes from."""
        return next((derived.column for derived in self.derived if name in derived.names), name)

    @classmethod
    def join(cls, parts: Sequence["Features"]) -> "Features":
        columns: dict[str, Column] = {}
        for name, first in parts[0].columns.items():
            pieces: list[Any] = [part.columns[name] for part in parts]
            join = Categories.join if isinstance(first, Categories) else np.concatenate
            columns[name] = join(pieces)
        sparse = [part.sparse for part in parts if part.sparse is not None]
        joined = SparseRows.join(sparse) if sparse else None
        return cls(sum(map(len, parts)), columns, joined, parts[0].derived)

    @classmethod
    def of_matrix(cls, matrix: Floats) -> "Features":
        return cls(len(matrix), {f"x{number + 1}": column for number, column in enumerate(matrix.T)})


@dataclass(frozen=True)
class Selection:
    """What the user said about features. Columns named in `features` are used whatever they look like."""

    features: Sequence[str] | None = None
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    words: bool = True
    """Whether free text gives features. Its words are picked from all rows, which must not be test rows."""


def select_features(
    table: Table,
    selection: Selection,
    taken: Iterable[str],
    *,
    whole: bool = True,
    time: LogTime | None = None,
) -> tuple[Features, dict[str, LeftOut]]:
    """The features, and why each other column was left out.

    `taken` names the columns that have another role. Features come in order of name, so that the order
    of a file's columns changes nothing. Unless the table is the `whole` file, constant columns stay.
    """
    if selection.features is not None and selection.drop:
        raise InputError("Give either --features or --drop, not both.")
    if table.sparse is not None:
        if selection.features is not None or selection.drop or selection.text:
            raise InputError(f"{table.source} has sparse features, which cannot be chosen by name.")
        return Features(len(table), {}, table.sparse), {}
    nominal = table.nominal
    if nominal and selection.features is None:  # A format may type its dates as text.
        head = replace(table.take(np.arange(min(200, len(table)))), nominal=frozenset())
        reasons = {name: reason_to_leave_out(head, name) for name in nominal & head.columns.keys()}
        nominal -= {name for name in reasons if reasons[name] is LeftOut.TIMESTAMP}
    stated_text = {table.require(name) for name in selection.text}
    # A request's values are typed one by one, so there a column of single words may go on with lists.
    never_sets = stated_text if table.facts.features_are_optional else stated_text | nominal
    table = replace(table, nominal=nominal | stated_text)
    roles = set(taken)
    dropped = [table.require(name, " to drop") for name in selection.drop]
    left_out = {name: LeftOut.DROPPED for name in dropped if name not in roles}
    if selection.features is None:
        names = [name for name in table.columns if name not in roles and name not in left_out]
    else:
        names = [table.require(name, " to use as a feature") for name in selection.features]
        if clash := roles.intersection(names):
            raise InputError(f"Column {min(clash)!r} has another role, so it cannot be a feature too.")
    columns: dict[str, Column] = {}
    derived: list[Derived] = []
    chosen = selection.features is not None
    for name in sorted(names, key=lambda name: (fold(name), name)):
        if name not in never_sets and holds_lists(table, name):
            words = set_words(table, name, whole=whole and not chosen)
            if words.parts:
                derived.append(words)
                columns |= words.read(table, name)
            else:
                left_out[name] = LeftOut.CONSTANT
            continue
        column = _read(table, name, chosen=chosen)
        reason = _reason(name, column, whole)
        derivation = None
        if name not in table.nominal and (
            not chosen or isinstance(column, Categories) or are_compact(column)
        ):
            try:
                if reason is LeftOut.TIMESTAMP:
                    derivation = date_parts(table, name, time)
                elif reason is LeftOut.ID_OR_TEXT and selection.words:
                    derivation = common_words(table, name)
            except AmbiguousDatesError:
                reason = LeftOut.AMBIGUOUS_DATES
            except InputError:
                reason = LeftOut.BROKEN_DATES
        if derivation and derivation.parts:
            derived.append(derivation)
            columns |= derivation.read(table, name, time.seconds if time else None)
        elif reason and not chosen:
            left_out[name] = reason
        else:
            columns[name] = column
    return Features(len(table), columns, derived=tuple(derived)), left_out


def reason_to_leave_out(table: Table, name: str) -> LeftOut | None:
    """Why a column, had it not been dropped, would be no feature."""
    if not name.startswith((PANDAS_INDEX, UNNAMED)) and plain_iso_seconds(table.columns[name]) is not None:
        return LeftOut.TIMESTAMP  # Times are too many to read as categories.
    try:
        return _reason(name, _read(table, name, chosen=False), whole=False)
    except InputError:
        return None


def _read(table: Table, name: str, chosen: bool) -> Column:
    try:
        return read_feature(table, name)
    except InputError:
        categories = read_categories(table, name, MISSING)  # Ids such as 17, 18, A19 need not be numbers.
        if chosen or not ID_NAME.search(name) or len(categories.names) < 0.5 * len(categories):
            raise
        return categories


def _reason(name: str, column: Column, whole: bool) -> LeftOut | None:
    if isinstance(column, np.ndarray) and not (
        name.startswith((PANDAS_INDEX, UNNAMED)) or _TIME_NAME.search(name)
    ):
        head = column[:100]
        if len(unique(head[head > np.floor(head)])) > 1:  # Measurements need no sorting to be known.
            return None
    if isinstance(column, Categories):
        distinct = len(column.names)
        present = int((column.codes >= 0).sum())
    else:
        values = column[~np.isnan(column)]
        distinct = len(unique(values))
        present = len(values)
    if whole and (distinct == 0 or (distinct == 1 and present == len(column))):
        return LeftOut.CONSTANT if distinct else LeftOut.EMPTY
    if distinct == 0:  # A stream's later rows may fill it, unless it is only a sheet's margin.
        return LeftOut.EMPTY if name.startswith(UNNAMED) else None
    if isinstance(column, Categories) and distinct > 1 and "na" in column.names:
        distinct -= 1  # Among ids and dates, it is missing.
        present -= int((column.codes == column.names.index("na")).sum())
    if name.startswith(PANDAS_INDEX) or (name.startswith(UNNAMED) and distinct > 0.9 * present):
        return LeftOut.INDEX
    most = present / 2 if _LASTING.search(name) else present / 20
    named_id = bool(ID_NAME.search(name)) and (distinct > 0.9 * present or distinct > max(100, most))
    if isinstance(column, Categories):
        sample = [text for text in column.names[:: 1 + distinct // 50] if text not in MISSING]
        if sum(map(is_date, sample)) > 0.8 * len(sample):
            return LeftOut.TIMESTAMP
        return LeftOut.ID_OR_TEXT if named_id or distinct > max(20, 0.5 * present) else None
    if _TIME_NAME.search(name) and counts_time(values):
        return LeftOut.TIMESTAMP
    named_date = bool(_TIME_NAME.search(name) or _COMPACT_NAME.search(name))
    if (named_date or not ID_NAME.search(name)) and are_compact(values, named=named_date):
        return LeftOut.TIMESTAMP
    if (values % 1).any():
        return None
    counts_rows = distinct == present >= 50 and np.ptp(values) == present - 1
    return LeftOut.ID if named_id or counts_rows else None

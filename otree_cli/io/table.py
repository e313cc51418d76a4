"""Rows as a file holds them, before any column is given a meaning."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from otree_cli.core.arrays import TEXT, ActionFeatures, Array, Bools, Floats, Ints, SparseRows, Texts, unique
from otree_cli.core.errors import InputError, listing, suggestion
from otree_cli.core.threads import map_rows
from otree_cli.io.coding import Coded
from otree_cli.io.spelling import fold, fold_all

GAPS = ("None", "null", "nan", "NaN", "<NA>")
"""How Python, JSON and pandas spell a missing item of a list."""
_PADDED = re.compile(r"0\d+")
Reading = TypeVar("Reading")
UNNAMED = "Unnamed: "
PANDAS_INDEX = "__index_level_"


class EventQuery(NamedTuple):
    """What to read of a service's database."""

    action_columns: frozenset[str] = frozenset()
    """The folded names of the actions' features that become columns."""
    with_requests: bool = False


@dataclass(frozen=True)
class Dialect:
    """The options for a reader of files. What a reader finds out is in the `Table` that it returns."""

    decimal: str | None = None
    """The decimal mark, if the user stated it."""
    encoding: str | None = None
    comma_seen: bool = False
    """Whether an earlier log had decimal commas, which casts doubt on `8.250`."""
    point_seen: bool = False
    """Whether the first rows have shown a decimal point, so that the spelling of `8.250` is not needed."""
    thousands: Mapping[str, bool] = field(default_factory=dict)
    """`Table.thousands` of an earlier log."""
    own_actions: bool = False
    """Whether each row is known to bring its own actions, with their features."""
    old_hashes: int = 0
    """See `Encoder.old_hashes`."""
    action_tags: bool = True
    """Whether to read the tags of a multi-line example's actions."""
    events: EventQuery = field(default_factory=EventQuery)
    list_column: str | None = None
    """A nested list that stays one column."""
    plain_numbers: frozenset[str] = frozenset()
    """Folded names of columns that may be handed over as numbers, because no one needs their spelling."""
    number_features: frozenset[str] = frozenset()
    """Folded names of the columns that a policy takes as numbers, whatever labels their values have."""
    only: frozenset[str] | None = None
    """Folded names of the columns that are needed. All else may be left unread."""


@dataclass(frozen=True)
class FormatFacts:
    """What a reader knows of its rows from their format, so that later code need not ask which that was."""

    roles: Mapping[str, str] = field(default_factory=dict)
    """The format's own column for any of `action`, `reward`, `propensity`, `eligible` and `weight`."""
    unit_or_time: tuple[str, ...] | None = None
    """The only columns that may turn out to be the unit or the time. None allows any."""
    row_id: str | None = None
    """A column that differs on every row, but for the slots of one page."""
    features_came_first: bool = False
    """Whether every feature was recorded before the action, and so cannot give the outcome away."""
    features_are_optional: bool = False
    """Whether rows give only the features they have. An absent column, or a word among numbers, is a gap."""
    reserved: frozenset[str] = frozenset()
    """The names that the format's own columns take."""
    open_ended: bool = False
    """Whether later rows may bring new columns."""
    has_points: bool = False
    """Whether numbers stand unquoted between commas, which rules out a decimal comma."""
    has_semicolons: bool = False
    """Whether semicolons separate the cells, as they do where a point groups thousands."""
    row_word: str = "line"
    """What a message calls a row."""

    def column_for(self, feature: str) -> str:
        """The column that holds a feature: its name, with `context.` before it if that is reserved."""
        return f"context.{feature}" if feature.strip().lower() in self.reserved else feature


IN_ROWS = FormatFacts(row_word="row")


@dataclass(frozen=True)
class Table:
    """Named columns of text or numbers, and for the sparse formats the features beside them."""

    source: str
    columns: dict[str, Array]
    lines: Ints
    facts: FormatFacts = FormatFacts()
    nominal: frozenset[str] = frozenset()
    """Columns that are text whatever they look like."""
    sparse: SparseRows | None = None
    position: float = 0
    """How many bytes of the file had been read by the end of these rows."""
    typed: dict[str, Bools] = field(default_factory=dict)
    """In columns of text, the cells that the file itself types as numbers."""
    declared: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Categories that the file declares, and that are distinct however alike they look."""
    singles: frozenset[str] = frozenset()
    """Columns that had single precision."""
    labels: dict[str, dict[float, str]] = field(default_factory=dict)
    """Value labels: in columns of numbers, the names that stand for some values."""
    actions: ActionFeatures | None = None
    """For the multi-line formats, each row's own actions."""
    sources: Texts | None = None
    """Each row's file, where there are several."""
    requests: Array | None = None
    """The `Request` behind each row, where the log has kept it."""
    decimal: str | None = None
    comma_seen: bool = False
    """Whether these rows, or earlier ones, show a decimal comma beyond doubt."""
    point_seen: bool = False
    """The same for a decimal point."""
    thousands: Mapping[str, bool] = field(default_factory=dict)
    """Whether `1.345` or `1,345` is over a thousand, in the columns that have shown it, by folded name."""
    notices: dict[str, str] = field(default_factory=dict)
    """What the user should know of how the file was read, by subject."""
    empty_rows: int = 0
    """How many rows were skipped because all their cells were empty."""
    coded: dict[str, Coded] = field(default_factory=dict)
    """The columns of text that have been coded so far. Each is valid while its `cells` are the column."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def cells(self) -> int:
        sparse = [self.sparse, self.actions.rows if self.actions else None]
        return len(self) * len(self.columns) + sum(len(rows.values) for rows in sparse if rows is not None)

    def times_over(self, size: int) -> float:
        """The ratio of the whole file's `size` in bytes to the part that has been read."""
        return (size or 1) / self.position if self.position else 1

    @property
    def has_decimal_comma(self) -> bool:
        return self.decimal == "," if self.decimal else self.comma_seen

    def trusts_points(self, name: str) -> bool:
        """Whether `1.345` is a decimal in this column, whatever its other cells are."""
        if self.decimal:
            return self.decimal == "."
        if self.comma_seen:
            return False
        if self.facts.has_points or self.sparse is not None:
            return True
        return self.point_seen and not self.thousands.get(fold(name))

    def find(self, name: str) -> str | None:
        """The column with this name, in any letter case."""
        if name in self.columns:
            return name
        return next((column for column in self.columns if fold(column) == fold(name)), None)

    def require(self, name: str, purpose: str = "") -> str:
        column = self.find(name)
        if column is None:
            hint = suggestion(name, self.columns)
            raise InputError(f"{self.source} has no column {name!r}{purpose}. {hint}")
        return column

    def text(self, name: str) -> Texts:
        """A column as text. Numbers get their shortest spelling, and missing ones are empty."""
        if self.columns[name].dtype.kind == "T":
            return self.columns[name]
        spellings, codes = self.distinct(name)
        return np.array(spellings, TEXT)[codes]

    def distinct(self, name: str) -> tuple[list[str], Ints]:
        """A column's distinct spellings, and for each row the position of its own."""
        column = self.columns[name]
        if column.dtype.kind != "T":
            values = unique(column)  # Asking for the inverse would sort the rows, which takes longer.
            codes = np.searchsorted(values, column)
            spellings = [str(value).removesuffix(".0").replace("nan", "") for value in values]
            if labels := self.labels.get(name):
                spellings = list(map(labels.get, values.tolist(), spellings))
            return spellings, codes
        if not self.is_coded(name):
            self.coded[name] = Coded.of_cells(column)
        return self.coded[name].spellings, self.coded[name].codes

    def reading(self, name: str, key: Hashable, read: Callable[[], Reading]) -> Reading:
        """The result of `read`, which goes by a column's cells and the `key` alone. For text, it is kept."""
        if self.columns[name].dtype.kind != "T":
            return read()
        self.distinct(name)
        readings: dict[Hashable, Reading] = self.coded[name].readings
        if key not in readings:
            readings[key] = read()
        return readings[key]

    def folded(self, name: str) -> tuple[list[str], Ints]:
        """`distinct`, with each spelling folded, so that some may be equal."""
        spellings, codes = self.distinct(name)
        return self.reading(name, "folded", lambda: fold_all(spellings)), codes

    def is_coded(self, name: str) -> bool:
        return name in self.coded and self.coded[name].cells is self.columns.get(name)

    def place(self, rows: Sequence[int] | Ints) -> str:
        """Where the rows are, for a message: the file, and the lines in it."""
        rows = np.asarray(rows)
        source = self.source if self.sources is None else self.sources[rows[0]]
        if self.sources is not None:
            rows = rows[self.sources[rows] == self.sources[rows[0]]]
        lines = list(dict.fromkeys(self.lines[rows].tolist()))
        plural = "s" if len(lines) > 1 else ""
        return f"{source}, {self.facts.row_word}{plural} {listing(lines, 5)}"

    def spelled_as(self, headers: Mapping[str, str]) -> Self:
        """The same table with other spellings of its column names, given by their folded forms."""
        new = {name: headers.get(fold(name), name) for name in self.columns}
        parts: dict[str, Any] = {}
        for part in ("columns", "typed", "declared", "labels", "coded"):
            parts[part] = {new.get(name, name): value for name, value in getattr(self, part).items()}
        for part in ("nominal", "singles"):
            parts[part] = frozenset(new.get(name, name) for name in getattr(self, part))
        return replace(self, **parts)

    def take(self, rows: Ints) -> Self:
        # A few rows of a column with many values are quicker to code anew.
        kept = (
            n for n in self.columns if self.is_coded(n) and len(self.coded[n].spellings) <= 10 * len(rows)
        )
        coded = {name: self.coded[name].take(rows) for name in kept}
        columns = {
            name: coded[name].cells if name in coded else cells[rows] for name, cells in self.columns.items()
        }
        return replace(
            self,
            columns=columns,
            lines=self.lines[rows],
            typed={name: cells[rows] for name, cells in self.typed.items()},
            sparse=None if self.sparse is None else self.sparse[rows],
            actions=None if self.actions is None else self.actions[rows],
            sources=None if self.sources is None else self.sources[rows],
            requests=None if self.requests is None else self.requests[rows],
            coded=coded,
        )


def join_tables(chunks: Sequence[Table]) -> Table:
    """Stack chunks. A column that one lacks is empty there."""
    if len(chunks) == 1:
        return chunks[0]
    typed = {}
    coded = {}

    def join(name: str) -> Array:
        parts = [c.columns[name] if name in c.columns else np.zeros(len(c), TEXT) for c in chunks]
        textual = [part.dtype == TEXT for part in parts]
        if any(textual) and (not all(textual) or any(name in chunk.typed for chunk in chunks)):
            marks = zip(chunks, parts, textual, strict=True)
            typed[name] = np.concatenate([c.typed.get(name, (p == p) & (not text)) for c, p, text in marks])
            parts = [c.text(name) if name in c.columns else p for c, p in zip(chunks, parts, strict=True)]
        cells = np.concatenate(parts)
        if all(chunk.is_coded(name) for chunk in chunks):
            coded[name] = Coded.join([chunk.coded[name] for chunk in chunks], cells)
        return cells

    names = list(dict.fromkeys(name for chunk in chunks for name in chunk.columns))
    columns = dict(zip(names, map_rows(join, names, sum(map(len, chunks))), strict=True))
    sparse = [chunk.sparse for chunk in chunks if chunk.sparse is not None]
    actions = [chunk.actions for chunk in chunks if chunk.actions is not None]
    requests = [chunk.requests for chunk in chunks if chunk.requests is not None]
    several = any(chunk.source != chunks[0].source or chunk.sources is not None for chunk in chunks)
    sources = (np.full(len(c), c.source, TEXT) if c.sources is None else c.sources for c in chunks)
    return replace(
        chunks[-1],
        columns=columns,
        facts=replace(chunks[-1].facts, has_points=all(chunk.facts.has_points for chunk in chunks)),
        typed=typed,
        coded=coded,
        labels={name: labels for chunk in chunks for name, labels in chunk.labels.items()},
        nominal=frozenset().union(*(chunk.nominal for chunk in chunks)),
        lines=np.concatenate([chunk.lines for chunk in chunks]),
        sparse=SparseRows.join(sparse) if sparse else None,
        actions=ActionFeatures.join(actions) if actions else None,
        sources=np.concatenate(list(sources)) if several else None,
        requests=np.concatenate(requests) if requests else None,
        comma_seen=any(chunk.comma_seen for chunk in chunks),
        point_seen=any(chunk.point_seen for chunk in chunks),
        thousands={name: shown for chunk in chunks for name, shown in chunk.thousands.items()},
        notices={subject: notice for chunk in chunks for subject, notice in chunk.notices.items()},
    )


def plain_numbers(cells: Array, doubts_points: bool = False) -> Floats | None:
    """The cells as floats if Python's own parser reads them all, which is quick, and otherwise None."""
    if cells.dtype.kind != "T":
        return cells.astype(np.float64, copy=False)
    if len(cells) > 1000 and plain_numbers(cells[:100], doubts_points) is None:
        return None
    with contextlib.suppress(ValueError):
        numbers = np.where(cells == "", np.array("nan", TEXT), cells).astype(np.float64)
        doubtful = "_." if doubts_points else "_"  # Python reads 1_2 as twelve.
        if not any((np.strings.find(cells, mark) >= 0).any() for mark in doubtful):
            return numbers
    return None


def has_padded_codes(table: Table, name: str) -> bool:
    """Whether leading zeros tell a column's values apart, as in `007` and `7`, on more than a stray row."""
    cells = table.columns[name]
    if cells.dtype != TEXT or not any(map(_PADDED.fullmatch, cells[:2000].tolist())):
        return False
    spellings, codes = table.distinct(name)
    counts = defaultdict(list)
    for text, count in zip(spellings, np.bincount(codes).tolist(), strict=True):
        if text.isdecimal():
            counts[text.lstrip("0")].append(count)
    return sum(sum(alike) - max(alike) for alike in counts.values()) > 0.05 * len(table)

"""Rows as a file holds them, before any column is given a meaning."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Self

import numpy as np

from otree_cli.core.arrays import TEXT, Array, Bools, Ints, Texts
from otree_cli.core.errors import InputError, listing, suggestion
from otree_cli.core.limits import MAX_COLUMNS, check_limit
from otree_cli.core.rows import ActionFeatures, SparseRows
from otree_cli.io.spelling import fold, tidy, unescape_formula

if TYPE_CHECKING:
    from pandas import DataFrame

UNNAMED = "Unnamed: "


@dataclass
class Dialect:
    """What is known of how one file is written. All its chunks share one."""

    decimal: str | None = None
    """The decimal mark, if the user stated it."""
    encoding: str | None = None
    notices: dict[str, str] = field(default_factory=dict)
    """What the user should know of how the file was read, by subject."""
    comma_seen: bool = False
    plain_numbers: frozenset[str] = frozenset()
    """Columns that a reader may hand over as numbers, because no one needs their spelling."""
    skip_features: bool = False
    """Whether a reader of a sparse format may leave the features unread."""
    multi_line: bool = False
    """Whether Vowpal Wabbit text is known to have a line for each action."""
    scale_categories: bool = False
    """Whether a namespace's scale applies to its categories. For Vowpal Wabbit it does not."""
    sheet: str | None = None
    searched_line: int = -1
    """The first line of the last chunk that was searched for a decimal comma."""
    empty_rows: int = 0
    """How many rows were skipped because all their cells were empty."""

    @property
    def has_decimal_comma(self) -> bool:
        return self.decimal == "," if self.decimal else self.comma_seen


@dataclass(frozen=True)
class Table:
    """Named columns of text or numbers, and for the sparse formats the features beside them."""

    source: str
    columns: dict[str, Array]
    lines: Ints
    unit: str = "line"
    dialect: Dialect = field(default_factory=Dialect)
    nominal: frozenset[str] = frozenset()
    """Columns that are text whatever they look like."""
    sparse: SparseRows | None = None
    position: float = 0
    """How many bytes of the file had been read by the end of these rows."""
    typed: dict[str, Bools] = field(default_factory=dict)
    """In columns of text, the cells that the file itself types as numbers."""
    declared: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Categories that the file declares, and that are distinct however alike they look."""
    actions: ActionFeatures | None = None
    """For the multi-line formats, each row's own actions."""
    sources: Texts | None = None
    """Each row's file, where there are several."""

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str | None:
        """The column with this name, in any letter case."""
        if name in self.columns:
            return name
        return next((column for column in self.columns if fold(column) == fold(name)), None)

    def require(self, name: str, purpose: str = "") -> str:
        found = self.find(name)
        if found is None:
            hint = suggestion(name, self.columns)
            raise InputError(f"{self.source} has no column {name!r}{purpose}. {hint}")
        return found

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
            values, codes = np.unique(column, return_inverse=True)
            return [str(value).removesuffix(".0").replace("nan", "") for value in values], codes
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(cell, len(seen)) for cell in column.tolist()], np.intp)
        return list(seen), codes

    def place(self, rows: Sequence[int] | Ints) -> str:
        """Name rows by where the user will find them."""
        source = self.source
        rows = np.asarray(rows)
        if self.sources is not None:
            source = self.sources[rows[0]]
            rows = rows[self.sources[rows] == self.sources[rows[0]]]
        lines = list(dict.fromkeys(self.lines[rows].tolist()))
        return f"{source}, {self.unit}{'s' * (len(lines) > 1)} {listing(lines, 5)}"

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            columns={name: column[rows] for name, column in self.columns.items()},
            lines=self.lines[rows],
            typed={name: cells[rows] for name, cells in self.typed.items()},
            **{
                name: part[rows]
                for name in ("sparse", "actions", "sources")
                if (part := getattr(self, name)) is not None
            },
        )


def join_tables(chunks: Sequence[Table]) -> Table:
    """Stack chunks. A column that one lacks is empty there."""
    if len(chunks) == 1:
        return chunks[0]
    columns = {}
    typed = {}
    for name in dict.fromkeys(name for chunk in chunks for name in chunk.columns):
        parts = [chunk.columns.get(name, np.zeros(len(chunk), TEXT)) for chunk in chunks]
        # Early chunks were read before it was known which columns hold plain numbers.
        if name in chunks[-1].dialect.plain_numbers and not chunks[-1].dialect.has_decimal_comma:
            with contextlib.suppress(ValueError):
                parts = [
                    np.where(p == "", "nan", p).astype(np.float64) if p.dtype == TEXT else p for p in parts
                ]
        textual = [part.dtype == TEXT for part in parts]
        if any(textual) and (not all(textual) or any(name in chunk.typed for chunk in chunks)):
            marks = zip(chunks, parts, textual, strict=True)
            typed[name] = np.concatenate([c.typed.get(name, (p == p) & (not text)) for c, p, text in marks])
            parts = [c.text(name) if name in c.columns else p for c, p in zip(chunks, parts, strict=True)]
        columns[name] = np.concatenate(parts)
    sparse, actions = (
        [part for c in chunks if (part := getattr(c, name)) is not None] for name in ("sparse", "actions")
    )
    several = len({chunk.source for chunk in chunks}) > 1 or any(
        chunk.sources is not None for chunk in chunks
    )
    sources = [np.full(len(c), c.source, TEXT) if c.sources is None else c.sources for c in chunks if several]
    return replace(
        chunks[-1],
        columns=columns,
        typed=typed,
        lines=np.concatenate([chunk.lines for chunk in chunks]),
        sparse=SparseRows.join(sparse) if sparse else None,
        actions=ActionFeatures.join(actions) if actions else None,
        sources=np.concatenate(sources) if several else None,
    )


class TypedNumber(str):
    """The spelling of a cell that its file types as a number."""


def typed_cells(names: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, Bools]:
    marks = (np.array([type(cell) is TypedNumber for cell in column]) for column in zip(*rows, strict=True))
    return {name: cells for name, cells in zip(names, marks, strict=True) if cells.any()}


def column_names(header: Sequence[str], place: str) -> list[str]:
    """Tidy a header, and refuse one that names a column twice."""
    check_limit(place, len(header), MAX_COLUMNS, "columns", "Use a sparse format such as svmlight.")
    names = [unescape_formula(tidy(cell)) or f"{UNNAMED}{number}" for number, cell in enumerate(header)]
    if len(set(names)) < len(names):
        twice = next(name for number, name in enumerate(names) if name in names[:number])
        raise InputError(f"{place}: the header names two columns {twice!r}. Rename one.")
    return names


def text_columns(names: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, Array]:
    cells = zip(*rows, strict=True)
    return {name: np.strings.strip(np.array(column, TEXT)) for name, column in zip(names, cells, strict=True)}


def from_frame(frame: "DataFrame", source: str = "the DataFrame") -> Table:
    """View a pandas DataFrame as a table. Its rows are named by position, from 0."""
    columns = {}
    nominal = set()
    typed = {}
    names = column_names([str(name) for name in frame.columns], source)
    for number, name in enumerate(names):
        series = frame.iloc[:, number]
        kind = series.dtype.kind
        if kind in "iu" and not series.hasnans:
            columns[name] = np.asarray(series, np.dtype(f"{kind}8"))
        elif kind in "iuf":
            columns[name] = series.to_numpy(np.float64, na_value=np.nan)
        elif kind == "m":
            columns[name] = series.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        else:
            codes, values = series.factorize()
            if kind == "O" and any(numbers := [isinstance(value, float | Decimal) for value in values]):
                typed[name] = np.array([*numbers, False])[codes]
            columns[name] = np.array([*(str(value).strip() for value in values), ""], TEXT)[codes]
            if series.dtype.name == "category":
                nominal.add(name)
    return Table(source, columns, np.arange(len(frame)), "row", nominal=frozenset(nominal), typed=typed)

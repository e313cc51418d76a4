"""Rows as a file holds them, before any column is given a meaning."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from otree_cli.core.arrays import TEXT, Array, Ints, Texts
from otree_cli.core.errors import InputError, listing, suggestion
from otree_cli.core.limits import MAX_COLUMNS, check_limit
from otree_cli.core.rows import SparseRows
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
    position: int = 0
    """How many bytes of the file had been read by the end of these rows."""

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
        unit = self.unit if len(rows) == 1 else f"{self.unit}s"
        return f"{self.source}, {unit} {listing(self.lines[rows].tolist(), 5)}"

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            columns={name: column[rows] for name, column in self.columns.items()},
            lines=self.lines[rows],
            sparse=None if self.sparse is None else self.sparse[rows],
        )


def join_tables(chunks: Sequence[Table]) -> Table:
    """Stack the chunks of one file. A column that an early chunk lacks is empty there."""
    if len(chunks) == 1:
        return chunks[0]
    columns = {}
    for name in chunks[-1].columns:
        parts = [chunk.columns.get(name, np.zeros(len(chunk), TEXT)) for chunk in chunks]
        if len({part.dtype.kind for part in parts}) > 1:
            parts = [c.text(name) if name in c.columns else p for c, p in zip(chunks, parts, strict=True)]
        columns[name] = np.concatenate(parts)
    sparse = [chunk.sparse for chunk in chunks if chunk.sparse is not None]
    return replace(
        chunks[-1],
        columns=columns,
        lines=np.concatenate([chunk.lines for chunk in chunks]),
        sparse=SparseRows.join(sparse) if sparse else None,
    )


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
    columns, nominal = {}, set()
    names = column_names([str(name) for name in frame.columns], source)
    for number, name in enumerate(names):
        series = frame.iloc[:, number]
        kind = series.dtype.kind
        if kind in "iu" and not series.hasnans:
            columns[name] = np.asarray(series, np.dtype(f"{kind}8"))
        elif kind in "iuf":
            columns[name] = series.to_numpy(np.float64, na_value=np.nan)
        else:
            codes, values = series.factorize()
            columns[name] = np.array([*(str(value).strip() for value in values), ""], TEXT)[codes]
            if series.dtype.name == "category":
                nominal.add(name)
    return Table(source, columns, np.arange(len(frame)), "row", nominal=frozenset(nominal))

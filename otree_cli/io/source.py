"""The one way in for data: the rows of one log, in a DataFrame or in files and sheets, as tables.

A file's format is told from its content. The rows can be read more than once.
"""

import atexit
import itertools
import os
import pkgutil
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from otree_cli.core.arrays import TEXT, Array, Floats
from otree_cli.core.errors import InputError, check_choice, listing
from otree_cli.core.seeds import stream
from otree_cli.io.decimal_marks import grouped_columns, shows_decimal_comma, shows_decimal_point
from otree_cli.io.detection import detect_format
from otree_cli.io.formats import database
from otree_cli.io.formats.request import EVENT_ID, is_export
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.frames import from_frame, with_doubles
from otree_cli.io.lists import with_list_column
from otree_cli.io.spelling import fold, tidy, unescape_formula
from otree_cli.io.table import Dialect, Table, has_padded_codes, join_tables, plain_numbers

if TYPE_CHECKING:
    from pandas import DataFrame

_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
Origin: TypeAlias = "str | os.PathLike[str] | DataFrame | Sequence[str | os.PathLike[str]]"
ALL_SHEETS = "all"


def new_dialect(decimal: str | None, encoding: str | None, earlier: Dialect | None = None) -> Dialect:
    """The `earlier` log's dialect, with the decimal mark and the encoding that the user stated."""
    if decimal is not None:
        check_choice("decimal mark", decimal, _MARKS)
    try:
        b" ".decode(encoding or "ascii", "replace")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Give a name such as utf-8 or cp1251.") from None
    return replace(earlier or Dialect(), decimal=_MARKS.get(decimal or ""), encoding=encoding)


def read_table(path: Path, decimal: str | None = None, encoding: str | None = None) -> Table:
    return join_tables(list(Input(path, new_dialect(decimal, encoding)).chunks()))


def in_dialect(chunks: Iterable[Table], dialect: Dialect, if_empty: str = "") -> Iterator[Table]:
    """The chunks that have rows, in double precision, and with the decimal mark and the list column."""
    comma_seen = False
    point_seen = dialect.point_seen
    grouped: dict[str, bool] = {}
    chunk = None
    for chunk in filter(len, chunks):
        decimal = chunk.decimal or dialect.decimal
        if not decimal:
            point_seen = point_seen or chunk.point_seen or shows_decimal_point(chunk)
            comma_seen = comma_seen or chunk.comma_seen or shows_decimal_comma(chunk)
            grouped |= dict.fromkeys(grouped_columns(chunk), True)
        # What this file shows of itself counts for more than a policy's log does.
        has_points = point_seen or chunk.facts.has_points
        suggests_comma = (dialect.comma_seen or bool(grouped)) and not has_points
        facts = chunk.facts
        if is_export(chunk):
            facts = replace(facts, roles={"eligible": ELIGIBLE}, row_id=EVENT_ID)
        table = replace(
            with_doubles(chunk),
            facts=facts,
            decimal=decimal,
            comma_seen=not decimal and (comma_seen or suggests_comma),
            point_seen=point_seen,
            thousands={**dialect.thousands, **chunk.thousands, **grouped},
        )
        yield with_list_column(table, dialect.list_column) if dialect.list_column else table
    if chunk is None:
        raise InputError(if_empty)


def stem(path: Path) -> str:
    """A file's name without its format's ending: `a` for both a.csv and a.csv.gz."""
    return (path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip") else path).stem


def is_frame(X: object) -> bool:
    return hasattr(X, "iloc") and hasattr(X, "columns")


class Input:
    """The files, sheets or DataFrame of one log. `-` is standard input. Chunks read ahead are reused."""

    def __init__(self, origin: "Origin | Table", dialect: Dialect, sheets: Sequence[str] = ()) -> None:
        self.dialect = dialect
        self._frame: DataFrame | None = origin if is_frame(origin) else None
        self._held: Callable[[], Iterator[Table]] | None = None
        self._parts: list[tuple[Path, str | None]] = []
        if is_frame(origin) or isinstance(origin, Table):
            table = origin if isinstance(origin, Table) else from_frame(origin)
            whole = next(in_dialect([table], dialect, "The DataFrame has no rows."))
            self._held = lambda: iter([whole])
        else:
            self._parts = [(path, sheet) for path in _paths(origin) for sheet in _sheets(path, sheets)]
        if len({(path.resolve(), sheet) for path, sheet in self._parts}) < len(self._parts):
            raise InputError("A file is given twice, and its rows would count twice.")
        self.databases = {
            path: database.last_settled(path) for path, _ in self._parts if database.is_database(path)
        }
        """The number of each database's last event, at the time of opening."""
        if 0 < len(self.databases) < len(self._parts):
            raise InputError(
                "The service's databases make one log with each other, and not with other files."
            )
        self._parts = [part for part in self._parts if self.databases.get(part[0], True)] or self._parts
        self._part_column: str | None = None
        self._kept: list[Table] = []
        self._rest: Iterator[Table] | None = None

    @cached_property
    def size(self) -> int:
        return sum(_size(path) for path, _ in self._parts)

    @cached_property
    def _formats(self) -> dict[Path, str]:
        return {path: detect_format(path, self.dialect.encoding) for path, _ in self._parts}

    def name_parts(self, column: str) -> None:
        """If there are several files or sheets, mix their rows, and put each one's name in `column`."""
        if len(self._parts) > 1:
            self._part_column = column
            self._rest = None

    def expect_numbers(self, first: Table, as_text: Iterable[str | None]) -> None:
        """From now on, have the columns that start with numbers read as numbers, except `as_text`."""
        if next(iter(self._formats.values()), "") != "delimited" or first.has_decimal_comma:
            return
        heads = {fold(name): plain_numbers(cells[:2000]) for name, cells in first.columns.items()}
        sizes = {name: np.nanmax(np.abs(head), initial=0) for name, head in heads.items() if head is not None}
        numeric = frozenset(name for name in sizes if 0 < sizes[name] < 1e12)
        padded = [name for name in first.columns if fold(name) in numeric and has_padded_codes(first, name)]
        numeric = numeric.difference(map(fold, filter(None, [*as_text, *padded])))
        point_seen = first.point_seen and not any(first.thousands.values())
        if (numeric, point_seen) != (self.dialect.plain_numbers, self.dialect.point_seen):
            self.dialect = replace(self.dialect, plain_numbers=numeric, point_seen=point_seen)
            self._rest = None

    def raw_column(self, table: Table, name: str) -> Array:
        """A column of one of the chunks, with the cells as the user gave them."""
        if self._frame is not None:
            return np.asarray(self._frame.iloc[:, list(table.columns).index(name)])
        spellings, codes = table.distinct(name)
        if "'" in "".join(spellings):
            spellings = list(map(unescape_formula, spellings))
        return np.asarray(np.array(spellings, object)[codes])

    def kind_of(self, name: str) -> str:
        """The NumPy kind of a column's values, such as `i`. Only a DataFrame types them."""
        if self._frame is None:
            return "T"
        column = next(self._frame[header] for header in self._frame.columns if name == tidy(str(header)))
        return str(getattr(column.dtype, "categories", column).infer_objects().dtype.kind)

    def head(self, cells: float = 1) -> list[Table]:
        """The first chunks, with at least so many cells."""
        if self._rest is None:
            self._rest = self.read(self.dialect)
            self._kept = []
        while sum(chunk.cells for chunk in self._kept) < cells and (chunk := next(self._rest, None)):
            self._kept.append(chunk)
        return list(self._kept)

    def chunks(self) -> Iterator[Table]:
        head = deque(self.head())
        rest = self._rest or ()
        self._rest = None
        self._kept = []
        return itertools.chain((head.popleft() for _ in range(len(head))), rest)

    def hold(self, chunks: Callable[[], Iterator[Table]]) -> None:
        """Take the chunks of each later pass from memory, and not from the files."""
        self._held = chunks
        self._rest = None

    def read(self, dialect: Dialect) -> Iterator[Table]:
        """The chunks for a separate pass, which leaves those read ahead as they are."""
        if self._held:
            return self._held()
        if len(self._parts) == 1:
            return self._read_part(*self._parts[0], dialect)
        columns: dict[str, str] = {}
        parts = [self._aligned(path, sheet, dialect, columns) for path, sheet in self._parts]
        sizes = [_size(path) for path, _ in self._parts]
        merge = _interleaved if self._part_column else _in_turn
        return in_dialect(merge(parts, sizes), dialect)

    def _read_part(self, path: Path, sheet: str | None, dialect: Dialect) -> Iterator[Table]:
        read = pkgutil.resolve_name(f"otree_cli.io.formats.{self._formats[path]}:read")
        # A workbook's reader is also told which sheet to read, and a database's up to which event.
        part = self.databases.get(path, sheet)
        chunks = read(path, dialect) if part is None else read(path, dialect, part)
        return in_dialect(chunks, dialect, f"{path} has no rows of data.")

    def _aligned(
        self, path: Path, sheet: str | None, dialect: Dialect, names: dict[str, str]
    ) -> Iterator[Table]:
        """One file's chunks, with the first file's spelling of the column `names`."""
        for number, chunk in enumerate(self._read_part(path, sheet, dialect)):
            headers = {fold(name): name for name in chunk.columns if name != ELIGIBLE or chunk.sparse is None}
            if not names or chunk.facts.features_are_optional:
                names |= headers | names
            elif not number and dialect.only is None:
                check_same_columns(f"{chunk.source} and {self._parts[0][0]}", names, headers)
            table = chunk.spelled_as(names)
            notices = dict(chunk.notices)
            if self._part_column:
                alone = sum(other == path for other, _ in self._parts) == 1
                table.columns[self._part_column] = np.full(len(chunk), stem(path) if alone else sheet, TEXT)
                part = "sheet" if sheet else "file"
                notices["actions"] = f"With no action column, each {part}'s name is its action."
            yield replace(table, notices=notices)


def check_same_columns(files: str, names: dict[str, str], others: dict[str, str]) -> None:
    """Refuse two files whose columns differ. Each file's headers are given by their folded forms."""
    if odd := sorted((names | others)[name] for name in names.keys() ^ others.keys()):
        raise InputError(f"{files} differ in the columns {listing(map(repr, odd))}.")


def _paths(origin: object) -> list[Path]:
    paths: Sequence[Any] = origin if isinstance(origin, list | tuple) else [origin]
    wrong = [type(path).__name__ for path in paths if not isinstance(path, str | os.PathLike)]
    if wrong or not paths:
        raise InputError(f"Give a file's path or a pandas DataFrame, not {listing(wrong) or 'nothing'}.")
    return [_standard_input() if str(path) == "-" else Path(path).expanduser() for path in paths]


def _size(path: Path) -> int:
    parts = path.rglob("*") if path.is_dir() else [path]
    return sum(part.stat().st_size for part in parts) if path.exists() else 0


def _sheets(path: Path, sheets: Sequence[str]) -> Sequence[str | None]:
    if not sheets:
        return [None]
    if detect_format(path, None) != "excel":
        raise InputError(f"--sheet is for xlsx workbooks, and {path} is not one.")
    from otree_cli.io.formats.excel import sheet_names

    return sheet_names(path) if list(sheets) == [ALL_SHEETS] else sheets


def _standard_input() -> Path:
    """Copy standard input to a file that lasts as long as the program, since a log may need a second pass."""
    path = Path(tempfile.mkdtemp(prefix="otree-"), "standard input")
    atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    with path.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    return path


def _in_turn(parts: list[Iterator[Table]], sizes: list[int]) -> Iterator[Table]:
    for part, start in zip(parts, itertools.accumulate(sizes, initial=0), strict=False):
        yield from (replace(chunk, position=start + chunk.position) for chunk in part)


def _interleaved(parts: list[Iterator[Table]], sizes: list[int]) -> Iterator[Table]:
    """Go through all files at one relative pace, so that a stream meets every action all along."""
    random = stream("mixed")
    reached = np.zeros(len(parts))
    waiting: list[tuple[Table, Floats]] = []
    while reached.min() < 1 or waiting:
        behind = int(reached.argmin())
        chunk = next(parts[behind], None) if reached[behind] < 1 else None
        stop = 1.0 if chunk is None else min(chunk.position / sizes[behind], 0.999) or 0.999
        if chunk is not None:
            waiting.append((chunk, np.linspace(reached[behind], stop, len(chunk), endpoint=False)))
        reached[behind] = stop
        due = [(table, at, at < reached.min() + (reached.min() == 1)) for table, at in waiting]
        waiting = [(table.take(np.flatnonzero(~now)), at[~now]) for table, at, now in due if not now.all()]
        if ready := [table.take(np.flatnonzero(now)) for table, _, now in due if now.any()]:
            joined = join_tables(ready)
            position = int(reached.min() * sum(sizes))
            yield replace(joined.take(random.permutation(len(joined))), position=position)

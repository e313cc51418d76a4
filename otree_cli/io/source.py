"""The rows of one log, in a DataFrame or in files and sheets. They can be read more than once."""

import functools
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from otree_cli.core.arrays import TEXT, Floats
from otree_cli.core.errors import InputError, listing
from otree_cli.core.seeds import stream
from otree_cli.io.archives import size_of
from otree_cli.io.reading import detect_format, new_dialect, read_chunks, stem
from otree_cli.io.spelling import fold
from otree_cli.io.table import Dialect, Table, from_frame, join_tables

if TYPE_CHECKING:
    from pandas import DataFrame

Origin: TypeAlias = "str | os.PathLike[str] | DataFrame | Sequence[str | os.PathLike[str]]"
ALL_SHEETS = "all"


def is_frame(X: object) -> bool:
    return hasattr(X, "iloc") and hasattr(X, "columns")


class Input:
    """`-` is standard input."""

    def __init__(
        self,
        origin: Origin,
        decimal: str | None = None,
        encoding: str | None = None,
        sheets: Sequence[str] = (),
    ) -> None:
        self.dialect = new_dialect(decimal, encoding)
        self._encoding = encoding
        self.frame: DataFrame | None = origin if is_frame(origin) else None
        self._paths = [] if is_frame(origin) else _paths(origin)
        self._parts = [(path, sheet) for path in self._paths for sheet in _sheets(path, sheets)]
        if len({(path.resolve(), sheet) for path, sheet in self._parts}) < len(self._parts):
            raise InputError("A file is given twice, and its rows would count twice.")
        self._named: str | None = None

    @cached_property
    def size(self) -> int:
        return sum(size_of(path) for path, _ in self._parts if path.exists())

    def name_parts_in(self, column: str) -> bool:
        """With several files or sheets, have this column hold each one's name, and mix their rows."""
        if len(self._parts) > 1:
            self._named = column
            part = "sheet" if self._parts[0][1] else "file"
            self.dialect.notices["actions"] = f"With no action column, each {part}'s name is its action."
            self.dialect.notices.pop("sheets", None)
        return self._named is not None

    def chunks(self, *, skip_features: bool = False) -> Iterator[Table]:
        if self.frame is not None:
            if not len(self.frame):
                raise InputError("The DataFrame has no rows.")
            return iter([replace(from_frame(self.frame), dialect=self.dialect)])
        if len(self._parts) == 1:
            self.dialect.sheet = self._parts[0][1]
            return read_chunks(
                self._parts[0][0],
                replace(self.dialect, skip_features=True) if skip_features else self.dialect,
            )
        columns: dict[str, str] = {}
        parts = [self._part(path, sheet, columns, skip_features) for path, sheet in self._parts]
        sizes = [size_of(path) if path.exists() else 0 for path, _ in self._parts]
        if self._named:
            return _mixed(parts, sizes)
        starts = itertools.accumulate(sizes, initial=0)
        return (
            replace(chunk, position=start + chunk.position)
            for part, start in zip(parts, starts, strict=False)
            for chunk in part
        )

    def _part(
        self, path: Path, sheet: str | None, columns: dict[str, str], skip_features: bool
    ) -> Iterator[Table]:
        """One file's chunks, under the first file's spelling of the columns."""
        dialect = replace(
            self.dialect, encoding=self._encoding, sheet=sheet, skip_features=skip_features, searched_line=-1
        )
        for number, chunk in enumerate(read_chunks(path, dialect)):
            own = {fold(name): name for name in chunk.columns if name != "eligible" or chunk.sparse is None}
            columns |= {} if columns else own
            if not number and (odd := [(columns | own)[name] for name in columns.keys() ^ own.keys()]):
                raise InputError(
                    f"{chunk.source} and {self._parts[0][0]} differ in the columns "
                    f"{listing(map(repr, sorted(odd)))}."
                )
            renamed = {name: columns.get(fold(name), name) for name in chunk.columns}
            dialect.plain_numbers = frozenset(
                name for name in renamed if renamed[name] in self.dialect.plain_numbers
            )
            self.dialect.comma_seen |= dialect.comma_seen
            cells = {renamed[name]: column for name, column in chunk.columns.items()}
            if self._named:
                alone = sum(other == path for other, _ in self._parts) == 1
                cells[self._named] = np.full(len(chunk), stem(path) if alone else sheet, TEXT)
            yield replace(
                chunk, columns=cells, typed={renamed[name]: marks for name, marks in chunk.typed.items()}
            )


def _paths(origin: object) -> list[Path]:
    given: Sequence[Any] = origin if isinstance(origin, list | tuple) else [origin]
    wrong = [type(path).__name__ for path in given if not isinstance(path, str | os.PathLike)]
    if wrong or not given:
        raise InputError(f"Give a file's path or a pandas DataFrame, not {listing(wrong) or 'nothing'}.")
    return [_standard_input() if str(path) == "-" else Path(path).expanduser() for path in given]


def _sheets(path: Path, sheets: Sequence[str]) -> Sequence[str | None]:
    if not sheets:
        return [None]
    if detect_format(path, Dialect()) != "excel":
        raise InputError(f"--sheet is for xlsx workbooks, and {path} is not one.")
    from otree_cli.io.formats.excel import sheet_names

    return sheet_names(path) if list(sheets) == [ALL_SHEETS] else sheets


@functools.cache
def _spool() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="otree-")


def _standard_input() -> Path:
    """A copy on disk, which lasts as long as the program, since a log may need a second pass."""
    path = Path(tempfile.mkdtemp(dir=_spool().name), "standard input")
    with path.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    return path


def _mixed(parts: list[Iterator[Table]], sizes: list[int]) -> Iterator[Table]:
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
        due = [(table, places, places < reached.min() + (reached.min() == 1)) for table, places in waiting]
        waiting = [
            (table.take(np.flatnonzero(~now)), places[~now]) for table, places, now in due if not now.all()
        ]
        if ready := [table.take(np.flatnonzero(now)) for table, _, now in due if now.any()]:
            joined = join_tables(ready)
            yield replace(
                joined.take(random.permutation(len(joined))), position=int(reached.min() * sum(sizes))
            )

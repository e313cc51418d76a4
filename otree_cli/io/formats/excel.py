"""Read one sheet of an xlsx workbook: the named one, or the first visible one that is more than a cover."""

import contextlib
import datetime
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from otree_cli.core.errors import InputError, check_choice, import_extra, listing
from otree_cli.core.threads import quiet_libraries
from otree_cli.io.archives import read_bytes
from otree_cli.io.columns import TypedNumber, typed_columns
from otree_cli.io.formats.layout import SAMPLE_ROWS, Layout, Row, find_layout
from otree_cli.io.spelling import fold
from otree_cli.io.table import IN_ROWS, Dialect, Table

if TYPE_CHECKING:
    from openpyxl import Workbook


def read(path: Path, dialect: Dialect, name: str = "") -> Iterator[Table]:
    source = f"{path}, sheet {name!r}" if name else str(path)
    with _workbook(path) as book:
        if name:
            check_choice(f"sheet of {path}:", name, book.sheetnames)
        sheet, *others = [book[name]] if name else _data_sheets(book)
        notice = (
            f"Only the sheet {sheet.title!r} was read, and not {listing(repr(s.title) for s in others)}. "
            "Choose with --sheet NAME; --sheet all reads them as one log, with a sheet for each action "
            "if need be."
        )
        columns = _columns(sheet) if others else None
        if twins := [repr(other.title) for other in others if columns and _columns(other) == columns]:
            raise InputError(
                f"{path} has the same columns in {listing(twins)} as in its first sheet. {notice}"
            )
        yield from _chunks(enumerate(_rows(path, sheet), 1), source, {"sheets": notice} if others else {})


def _layout(head: list[tuple[int, Row]], source: str) -> Layout:
    width = max((len(row) for _, row in head), default=0)
    return find_layout([(line, row + [""] * (width - len(row))) for line, row in head], source, "row")


def _columns(sheet: Any) -> set[str]:
    """The folded names in a sheet's header, if it has one."""
    head = [list(map(_spell, row)) for row in itertools.islice(sheet.values, SAMPLE_ROWS)]
    try:
        return set(map(fold, _layout(list(enumerate(head, 1)), sheet.title).header))
    except InputError:
        return set()


def _chunks(rows: Iterator[tuple[int, Row]], source: str, notices: dict[str, str]) -> Iterator[Table]:
    head = list(itertools.islice(rows, SAMPLE_ROWS))
    layout = _layout(head, source)
    padding = [""] * len(layout.names)
    last = layout.last_heading_line
    body = itertools.chain(head[last:], rows)
    aligned = ((n, layout.align(row + padding[len(row) :], f"{source}, row {n}")) for n, row in body)
    records = ((line, cells) for line, cells in aligned if cells)
    while chunk := dict(itertools.islice(records, 10_000)):
        lines = np.array(list(chunk))
        empty = max(chunk) - last - len(chunk)
        last = max(chunk)
        columns, typed = typed_columns(layout.names, list(chunk.values()))
        yield Table(source, columns, lines, IN_ROWS, typed=typed, notices=notices, empty_rows=empty)


def sheet_names(path: Path) -> list[str]:
    with _workbook(path) as book:
        return [sheet.title for sheet in _data_sheets(book)]


@contextlib.contextmanager
def _workbook(path: Path, *, values: bool = True) -> Iterator["Workbook"]:
    openpyxl = import_extra("openpyxl", "excel", f"Reading {path}")
    content = read_bytes(path)
    try:
        with quiet_libraries():
            book = openpyxl.load_workbook(content, read_only=True, data_only=values)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs record the wrong size.
        yield book
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile and the XML parser raise.
        raise InputError(f"{path} is no readable xlsx workbook ({error}). Save it again.") from error


def _data_sheets(book: "Workbook") -> list[Any]:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets
    heads = (itertools.islice(sheet.values, SAMPLE_ROWS) for sheet in sheets)
    sizes = [sum(cell is not None for row in head for cell in row) for head in heads]
    return [sheet for sheet, size in zip(sheets, sizes, strict=True) if 10 * size >= max(sizes)]


def _rows(path: Path, sheet: Any) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        formulas: Iterator[tuple[int, tuple[object, ...]]] | None = None
        for number, row in enumerate(sheet.iter_rows()):
            # A formula that was never computed reads as a blank number. Only then are the formulas opened.
            cells = ((n, cell) for n, cell in enumerate(row) if hasattr(cell, "row"))
            if blanks := [n for n, cell in cells if cell.value is None and cell.data_type == "n"]:
                if formulas is None:
                    book = stack.enter_context(_workbook(path, values=False))
                    formulas = enumerate(book[sheet.title].values)
                written = next(cells for at, cells in formulas if at == number)
                if unknown := [row[n].coordinate for n in blanks if written[n] is not None]:
                    raise InputError(
                        f"{path}, cell {unknown[0]}: a formula with no stored value. Open the workbook in a "
                        "spreadsheet program, and save it again."
                    )
            yield [_spell(cell.value) for cell in row]


def _spell(value: object) -> str:
    value = value.total_seconds() if isinstance(value, datetime.timedelta) else value
    if type(value) in (int, float):
        return TypedNumber(value)
    return "" if value is None else str(value)

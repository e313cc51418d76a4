"""The first visible sheet of an xlsx workbook that is more than a cover page."""

import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from otree_cli.core.errors import InputError, import_extra
from otree_cli.io.formats.layout import SAMPLE_ROWS, Row, find_layout
from otree_cli.io.table import Dialect, Table, text_columns


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    rows = enumerate(_rows(path), 1)
    head = list(itertools.islice(rows, SAMPLE_ROWS))
    width = max((len(row) for _, row in head), default=0)
    layout = find_layout([(line, row + [""] * (width - len(row))) for line, row in head], str(path), "row")
    padding = [""] * len(layout.names)
    records = (
        (line, cells)
        for line, row in itertools.chain(head, rows)
        if line > layout.last_heading_line
        and (cells := layout.align(row + padding[len(row) :], f"{path}, row {line}"))
    )
    last = layout.last_heading_line
    while chunk := list(itertools.islice(records, 10_000)):
        dialect.empty_rows += chunk[-1][0] - last - len(chunk)
        last = chunk[-1][0]
        columns = text_columns(layout.names, [row for _, row in chunk])
        yield Table(str(path), columns, np.array([line for line, _ in chunk]), "row", dialect)


def _rows(path: Path) -> Iterator[Row]:
    openpyxl = import_extra("openpyxl", "excel", f"Reading {path}")
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets
            sizes = [_filled_cells(sheet) for sheet in sheets]
            sheet = next(sheet for sheet, size in zip(sheets, sizes, strict=True) if 10 * size >= max(sizes))
            yield from (["" if cell is None else str(cell) for cell in row] for row in sheet.values)
        except Exception as error:  # openpyxl passes on whatever zipfile and the XML parser raise.
            raise InputError(
                f"{path} is a zip archive, but no readable xlsx workbook ({error}). Unpack it, or save it "
                "again."
            ) from error


def _filled_cells(sheet: Any) -> int:
    sheet.reset_dimensions()  # Some programs record the wrong size.
    return sum(cell is not None for row in itertools.islice(sheet.values, SAMPLE_ROWS) for cell in row)

"""The first sheet of an xlsx workbook that has anything on it."""

import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from otree_cli.data.formats.layout import SAMPLE_ROWS, Row, find_layout
from otree_cli.data.table import Dialect, Table, text_columns
from otree_cli.errors import InputError, import_extra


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
    while chunk := list(itertools.islice(records, 10_000)):
        columns = text_columns(layout.names, [row for _, row in chunk])
        yield Table(str(path), columns, np.array([line for line, _ in chunk]), "row", dialect)


def _rows(path: Path) -> Iterator[Row]:
    openpyxl = import_extra("openpyxl", "excel", f"Reading {path}")
    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
                sheet.reset_dimensions()  # Some programs record the wrong size.
                if any(any(cell is not None for cell in row) for row in sheet.values):
                    yield from (["" if cell is None else str(cell) for cell in row] for row in sheet.values)
                    return
        except Exception as error:  # openpyxl passes on whatever zipfile and the XML parser raise.
            raise InputError(
                f"{path} is a zip archive, but no readable xlsx workbook ({error}). Unpack it, or save it "
                "again."
            ) from error

"""CSV, TSV and tables separated by semicolons, bars or white space."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import TEXT, Array
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_LINE_BYTES
from otree_cli.io.formats.layout import SAMPLE_ROWS, Layout, Row, find_layout
from otree_cli.io.table import Dialect, Table, text_columns
from otree_cli.io.text import Block, first_lines, read_blocks

_SEPARATORS = "\t;|,"  # A comma comes last, since it may be a decimal mark.
_SPACE = " "


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    head = ["" if line.startswith("```") else line for line in first_lines(path, SAMPLE_ROWS)]
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', head[0] if head else "", re.IGNORECASE):
        separator, head[0] = stated[1], ""
    else:
        separator = _find_separator(head)
    layout = find_layout(_records(head, separator, 1)[0], str(path), "line")
    unfinished: list[str] = []
    start = 0
    for block in read_blocks(path):
        if not unfinished and block.first_line > layout.last_heading_line:
            columns = _plain_columns(block, separator, layout, dialect)
            if columns:
                numbers = np.arange(block.line_count) + block.first_line
                yield Table(str(path), columns, numbers, dialect=dialect, position=block.position)
                continue
        lines, start = unfinished + block.lines(), block.first_line - len(unfinished)
        top, headings = start, max(0, layout.last_heading_line + 1 - start)
        records, finished = _records(lines[headings:], separator, start + headings)
        unfinished, start = lines[headings + finished :], start + headings + finished
        if sum(map(len, unfinished)) > MAX_LINE_BYTES:
            break
        dialect.empty_rows += sum(
            bool(row) and not any(row) and bool(lines[line - top].strip()) for line, row in records
        )
        if records := _aligned(records, layout, path):
            numbers = np.array([line for line, _ in records])
            columns = text_columns(layout.names, [row for _, row in records])
            yield Table(str(path), columns, numbers, dialect=dialect, position=block.position)
    if unfinished:
        raise InputError(f"{path}, line {start}: a quotation mark is opened and never closed.")


def _records(lines: list[str], separator: str, first_line: int) -> tuple[list[tuple[int, Row]], int]:
    """Whole records, each with its first line, and the number of lines that they take up."""
    if separator == _SPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    # A record that swallows the empty line after the last one was left inside quotes.
    reader = csv.reader((f"{line}\n" for line in [*lines, ""]), delimiter=separator, skipinitialspace=True)
    records, finished = [], 0
    try:
        for row in reader:
            if reader.line_num > len(lines):
                break
            if reader.line_num > finished + 1:  # Two stray quotes must not swallow the rows between them.
                next(
                    csv.reader(
                        lines[finished : reader.line_num],
                        delimiter=separator,
                        skipinitialspace=True,
                        strict=True,
                    )
                )
            records.append((first_line + finished, row))
            finished = reader.line_num
    except csv.Error:  # The caller finds the record unfinished.
        pass
    return records, finished


def _aligned(records: Iterable[tuple[int, Row]], layout: Layout, path: Path) -> list[tuple[int, Row]]:
    width, first_name = len(layout.names), layout.header[:1]
    aligned = []
    for line, row in records:
        ordinary = len(row) == width > 1 and row[0].strip() and row[:1] != first_name
        if cells := row if ordinary else layout.align(row, f"{path}, line {line}"):
            aligned.append((line, cells))
    return aligned


def _find_separator(lines: list[str]) -> str:
    """The separator that splits the most rows into one and the same number of cells."""
    total = sum(bool(line.strip()) for line in lines)

    def agreement(separator: str) -> float:
        rows = [row for _, row in _records(lines, separator, 1)[0] if "".join(row).strip()]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0) / max(1, len(rows)) if len(rows) > total / 20 else 0

    best = max(_SEPARATORS, key=agreement)
    spaced = agreement(_SPACE)
    if spaced > 0.9 and (agreement(best) <= 0.3 or (best == "\t" and spaced > agreement(best))):
        return _SPACE
    return best if agreement(best) > 0.3 else ","


def _plain_columns(block: Block, separator: str, layout: Layout, dialect: Dialect) -> dict[str, Array]:
    """Parse a block in compiled code, or give nothing if any row needs the careful way."""
    if not dialect.plain_numbers or separator == _SPACE or b'"' in block.data or not block.data.strip():
        return {}
    if dialect.has_decimal_comma:
        return {}
    kinds = [np.float64 if name in dialect.plain_numbers else object for name in layout.names]
    record = np.dtype([(f"f{number}", kind) for number, kind in enumerate(kinds)])
    try:
        rows = np.loadtxt(block.lines(), record, comments=None, delimiter=separator, ndmin=1)
    except ValueError:
        return {}
    if len(rows) != block.line_count:
        return {}
    cells = (rows[f"f{number}"] for number in range(len(kinds)))
    return {
        name: np.strings.strip(column.astype(TEXT)) if column.dtype == object else column
        for name, column in zip(layout.names, cells, strict=True)
    }

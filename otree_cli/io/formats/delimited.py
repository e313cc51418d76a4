"""CSV, TSV and tables separated by semicolons, bars or white space.

pyarrow parses each block that has one whole row a line. Any other goes to Python's `csv`, which is slower
and can say on which line a fault is.
"""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
from pyarrow import BufferReader, DataType, DictionaryArray, dictionary, float64, int32, string
from pyarrow import csv as arrow_csv

from otree_cli.core.arrays import TEXT
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_LINE_BYTES
from otree_cli.core.threads import map_ahead
from otree_cli.io.coding import Coded
from otree_cli.io.columns import text_columns, tidy_name
from otree_cli.io.formats.arrow import arrow_cells
from otree_cli.io.formats.layout import SAMPLE_ROWS, Layout, Row, find_layout
from otree_cli.io.spelling import fold, is_iso
from otree_cli.io.table import Dialect, FormatFacts, Table, plain_numbers
from otree_cli.io.text import Block, first_lines, read_blocks, without_fences

_SEPARATORS = "\t;|,"  # A comma comes last, since it may be a decimal mark.
_SPACE = " "
_QUOTED_NUMBER = re.compile(rb'"[^"\w,\n]*\d+(?:[.,]\d+)+[^"\w,\n]*"')
_GROUP = re.compile(rb"\.(?<!:\d\d\.)\d{3}(?!\d)")
"""A point that may group thousands. A search that starts at a point is quick, where there are few."""
_QUOTED_GROUP = re.compile(_GROUP.pattern + rb'[^"\w,\n]*"')


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    head = without_fences(first_lines(path, dialect.encoding, SAMPLE_ROWS))
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', head[0] if head else "", re.IGNORECASE):
        separator = stated[1]
        head[0] = ""
    else:
        separator = _find_separator(head)
    sample = _records(head, separator, 1)[0]
    layout = find_layout(sample, str(path), "line")
    if layout.header and separator != _SPACE:
        layout = _with_leading_spaces(layout, head[layout.last_heading_line - 1].split(separator))
    points_are_settled = dialect.point_seen or dialect.decimal is not None
    has_commas = separator == "," and len(layout.names) > 1
    times = {
        name for name, cell in zip(layout.names, sample[-1][1], strict=False) if is_iso(cell) and ":" in cell
    }
    unfinished: list[str] = []
    blanks: list[tuple[int, Row]] = []

    def parse(block: Block) -> tuple[Block, FormatFacts, frozenset[str], Table | None]:
        """The block, its facts, the columns that may be parsed as numbers, and pyarrow's table."""
        has_points = has_commas and not points_are_settled and not _quotes_numbers(block, dialect)
        needs_spelling = not (points_are_settled or has_points) and _GROUP.search(block.data)
        numeric = frozenset[str]() if needs_spelling else dialect.plain_numbers
        types = _arrow_types(layout.names, numeric, times, dialect.only)
        facts = FormatFacts(has_points=has_points, has_semicolons=separator == ";")
        return block, facts, numeric, _arrow_table(block, separator, layout, types)

    blocks = read_blocks(path, dialect.encoding)
    # A caller often needs the first block alone, so no others are begun until it asks for a second.
    for block, facts, numeric, table in chain(map(parse, islice(blocks, 1)), map_ahead(parse, blocks)):
        if table and not unfinished:
            yield replace(table, facts=facts)
            continue
        lines = unfinished + block.lines()
        top = block.first_line - len(unfinished)
        headings = max(0, layout.last_heading_line + 1 - top)
        records, finished = _records(lines[headings:], separator, top + headings)
        unfinished = lines[headings + finished :]
        start = top + headings + finished
        if sum(map(len, unfinished)) > MAX_LINE_BYTES:
            break
        empty = sum(bool(row and not any(row) and lines[line - top].strip()) for line, row in records)
        rows = _aligned(records, layout, path)
        if len(layout.names) == 1:  # A blank line among the rows is then a row, with its one cell empty.
            blanks += [(line, [""]) for line, row in records if not "".join(row).strip()]
            empty = 0
            last = rows[-1][0] if rows else 0
            rows = sorted(rows + [blank for blank in blanks if blank[0] < last])
            blanks = [blank for blank in blanks if blank[0] > last]
        if rows:
            columns = text_columns(layout.names, [row for _, row in rows])
            for name, cells in columns.items():
                if fold(name) in numeric and (parsed := plain_numbers(cells)) is not None:
                    columns[name] = parsed
            numbers = np.array([line for line, _ in rows])
            yield block.table(columns, numbers, empty_rows=empty, facts=facts)
    if unfinished:
        raise InputError(f"{path}, line {start}: a quotation mark is opened and never closed.")


def _quotes_numbers(block: Block, dialect: Dialect) -> bool:
    """Whether a block has numbers in quotes that may read two ways."""
    pattern = _QUOTED_NUMBER if dialect.comma_seen else _QUOTED_GROUP
    return b'"' in block.data and pattern.search(block.data) is not None


def _records(lines: list[str], separator: str, first_line: int) -> tuple[list[tuple[int, Row]], int]:
    """Whole records, each with its first line, and the number of lines that they take up."""
    if separator == _SPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    # A record that swallows the empty line after the last one was left inside quotes.
    reader = csv.reader((f"{line}\n" for line in [*lines, ""]), delimiter=separator, skipinitialspace=True)
    records = []
    finished = 0
    with contextlib.suppress(csv.Error):  # The caller finds the record unfinished.
        for row in reader:
            if reader.line_num > len(lines):
                break
            if reader.line_num > finished + 1:  # Two stray quotes must not swallow the rows between them.
                spanned = lines[finished : reader.line_num]
                next(csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True))
            records.append((first_line + finished, row))
            finished = reader.line_num
    return records, finished


def _with_leading_spaces(layout: Layout, cells: Row) -> Layout:
    """Give the names back the spaces after a separator, which `csv` drops and a database may keep."""
    as_typed = {name: name for name in map(tidy_name, cells)}
    return layout._replace(names=[as_typed.get(name, name) for name in layout.names])


def _aligned(records: Iterable[tuple[int, Row]], layout: Layout, path: Path) -> list[tuple[int, Row]]:
    width = len(layout.names)
    first_name = layout.header[:1]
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


def _arrow_types(
    names: list[str], numeric: frozenset[str], times: set[str], only: frozenset[str] | None
) -> dict[str, DataType]:
    """The types of the first column and the needed ones. Text but for times is quickest as a dictionary."""
    return {
        name: float64()
        if fold(name) in numeric
        else string()
        if name in times
        else dictionary(int32(), string())
        for number, name in enumerate(names)
        if not number or only is None or fold(name) in only
    }


def _arrow_table(block: Block, separator: str, layout: Layout, types: dict[str, DataType]) -> Table | None:
    """Parse a block with pyarrow, or return None if any row needs Python's `csv`."""
    headings = max(0, layout.last_heading_line + 1 - block.first_line)
    data = block.data[block.ends[headings - 1] + 1 :] if 0 < headings < len(block.ends) else block.data
    doubtful_quotes = b'"' in data and (data.count(b'"') % 2 or f'{separator} "'.encode() in data)
    if separator == _SPACE or doubtful_quotes or headings >= len(block.ends) or len(layout.names) < 2:
        return None
    wanted = list(types)
    try:
        parsed = arrow_csv.read_csv(
            BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=layout.names),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=types, null_values=["", "NA", "?"], include_columns=wanted),
        )
    except ValueError:  # As is pyarrow's ArrowInvalid.
        return None
    if len(parsed) != len(block.ends) - headings:
        return None
    columns = {}
    coded = {}
    for number, name in enumerate(wanted):
        cells = parsed.column(number).combine_chunks()
        if isinstance(cells, DictionaryArray):
            coded[name] = Coded.of_values(cells.dictionary.to_pylist(), arrow_cells(cells.indices))
        columns[name] = coded[name].cells if name in coded else arrow_cells(cells)
    blank = np.ones(len(parsed), bool)
    for column in columns.values():
        blank[blank] = column[blank] == "" if column.dtype == TEXT else np.isnan(column[blank])
        if not blank.any():
            break
    first = columns[wanted[0]]
    if blank.any() or (first.dtype == TEXT and layout.header and (first == layout.header[0]).any()):
        return None
    return block.table(columns, block.first_line + np.arange(headings, len(block.ends)), coded=coded)

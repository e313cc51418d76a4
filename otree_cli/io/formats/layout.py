"""Find the header of a sheet of cells, under whatever title stands above it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from otree_cli.core.errors import InputError
from otree_cli.io.columns import column_names
from otree_cli.io.spelling import MISSING_NUMBER, fold, is_number
from otree_cli.io.text import without_fences

Row = list[str]
SAMPLE_ROWS = 200


class Layout(NamedTuple):
    names: list[str]
    header: Row
    last_heading_line: int
    """Lines up to this one hold titles or the header."""

    def align(self, row: Row, place: str) -> Row | None:
        """The row's cells under the header's names, or None for a row with no data in it."""
        filled = _trimmed(row)
        if not any(without_fences(filled)) or filled == self.header:
            return None
        if len(row) < len(self.names) or len(filled) > len(self.names):
            raise InputError(
                f"{place}: ragged row, with {len(row)} cells where {len(self.names)} are expected. "
                "Look for a missing separator, or one inside text that is not in quotes."
            )
        return row[: len(self.names)]


def find_layout(sample: Sequence[tuple[int, Row]], source: str, unit: str) -> Layout:
    """Find the header in the first rows, each with its line number. With none, columns are c1, c2, ..."""
    sample = [(line, row) for line, row in sample if _trimmed(row)]
    if not sample:
        raise InputError(f"{source} is empty: it has no rows.")
    rows = [[cell.strip() for cell in row] for _, row in sample]
    # Where files were joined end to end, the header comes again among the rows.
    body = [row for row in rows[len(rows) // 2 :] if row != rows[0]][:30] or rows
    width = max(len(_trimmed(row)) for row in body)
    width = min(width, Counter(len(row) for row in body).most_common(1)[0][0])
    numeric = [column for column in range(width) if _mostly_numbers(body, column)]
    header = _header_row(rows, numeric, width)
    if header is None:
        first = next((number for number, row in enumerate(rows) if _is_data(row, numeric, width)), 0)
        names = column_names([f"c{number + 1}" for number in range(width)], source)
        return Layout(names, [], sample[first][0] - 1)
    line, as_typed = sample[header]
    cells = _trimmed(rows[header])
    unnamed = [""] * (min(width, len(rows[header])) - len(cells))
    names = column_names(as_typed[: len(cells)] + unnamed, f"{source}, {unit} {line}")
    breaks = "".join(as_typed).count("\n") if unit == "line" else 0  # A quoted name may span lines.
    return Layout(names, cells, line + breaks)


def _header_row(rows: list[Row], numeric: list[int], width: int) -> int | None:
    if numeric and not _counts_from_zero(rows[0]):
        ends = (n for n, row in enumerate(rows) if _is_data(row, numeric, width) and _filled(row) > width / 2)
        above = rows[: next(ends, len(rows))]
    else:
        above = rows[:20]
    if not above:
        return None
    if numeric and not above[-1][0].startswith("#"):  # Comments may be as wide as the header below them.
        above = [[] if row[0].startswith("# ") else row for row in above]
    # The first cell of a header may be empty, above an index.
    fullest = max(range(len(above)), key=lambda number: min(width - 1, _filled(above[number][1:])))
    row = rows[fullest]
    if _filled(row) < width / 2 or (_is_data(row, numeric, width) and not _counts_from_zero(row)):
        return None
    below = [other for other in rows[fullest + 1 :] if other != row]
    recurring = sum(any(other[n : n + 1] == [cell] for other in below) for n, cell in enumerate(row) if cell)
    return None if not numeric and recurring > _filled(row) / 2 else fullest


def _is_data(row: Row, numeric: list[int], width: int) -> bool:
    if len(row) < width:
        return False
    cells = [row[column] for column in numeric if fold(row[column]) not in MISSING_NUMBER]
    return bool(cells) and all(map(is_number, cells))


def _mostly_numbers(rows: list[Row], column: int) -> bool:
    cells = [row[column] for row in rows if column < len(row) and fold(row[column]) not in MISSING_NUMBER]
    return sum(map(is_number, cells)) > 0.8 * len(cells)


def _counts_from_zero(row: Row) -> bool:
    """Whether the row reads 0, 1, 2, ..., as does the header that pandas gives an array."""
    numbers = [cell for cell in row if is_number(cell)]
    return len(numbers) >= 3 and numbers == [str(number) for number in range(len(numbers))]


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _trimmed(row: Row) -> Row:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells

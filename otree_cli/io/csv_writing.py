"""Write CSV in which a spreadsheet runs nothing.

Python's `csv` looks at each character of each cell, and took most of the time of a wide `predict`. Here one
search of a whole column shows that no cell needs care, as is usual.
"""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TextIO

from otree_cli.core.errors import InputError
from otree_cli.io.files import Output
from otree_cli.io.spelling import escape_formula

_FORMULA_START = re.compile(r"\n[\s']*[-=+@]")


class CsvWriter:
    """Writes columns a chunk at a time. `escaped` counts the formulas that it put a quote before."""

    def __init__(self, file: TextIO, *, raw: bool = False, separator: str = ",") -> None:
        self._file = file
        self._raw = raw
        self._separator = separator
        self._started = False
        self.escaped = 0

    def write(self, columns: Mapping[str, Sequence[str]]) -> None:
        if not self._started:
            self._write([[name] for name in columns])
            self._started = True
        self._write(list(columns.values()))

    def _write(self, columns: list[Sequence[str]]) -> None:
        spelled = list(map(self._spelled, columns))
        if len(spelled) == 1:  # A blank line would be no row.
            lines = [cell or '""' for cell in spelled[0]]
        else:
            lines = list(map(self._separator.join, zip(*spelled, strict=True)))
        self._file.write("\n".join([*lines, ""]))

    def _spelled(self, cells: Sequence[str]) -> Sequence[str]:
        """The cells with their formulas escaped, and in quotes where they need those."""
        text = "\n".join(["", *cells, ""])
        has_breaks = text.count("\n") > len(cells) + 1
        if not self._raw and (has_breaks or _may_have_formulas(text)):
            changes = {cell: safe for cell in set(cells) if (safe := escape_formula(cell)) != cell}
            self.escaped += sum(map(changes.__contains__, cells))
            cells = list(map(changes.get, cells, cells))
        marks = [mark for mark in (self._separator, '"', "\r") if mark in text] + ["\n"] * has_breaks
        if not marks:
            return cells
        special = (cell for cell in set(cells) if any(mark in cell for mark in marks))
        quoted = {cell: '"' + cell.replace('"', '""') + '"' for cell in special}
        return list(map(quoted.get, cells, cells))


def _may_have_formulas(lines: str) -> bool:
    """Whether any line may be a formula. Each has a line feed before it."""
    if not any(sign in lines for sign in "-=+@"):
        return False
    are_numbers = lines.isascii() and not lines.encode().translate(None, b"\n0123456789.-")
    return lines.count("-") > lines.count("\n-") if are_numbers else bool(_FORMULA_START.search(lines))


@contextlib.contextmanager
def writing_csv(out: Output | None, raw: bool, notify: Callable[[str], None]) -> Iterator[CsvWriter]:
    """Write CSV to a file, or with none to standard output."""
    suffixes = [suffix.lower() for suffix in out.path.suffixes] if out else []
    if out and out.path.suffix.lower() in (".xlsx", ".parquet", ".json", ".jsonl"):
        raise InputError(f"{out.path}: the output is CSV. Give a name that ends in .csv, .tsv or .csv.gz.")
    with out.open_text() if out else contextlib.nullcontext(sys.stdout) as file:
        writer = CsvWriter(file, raw=raw, separator="\t" if ".tsv" in suffixes else ",")
        yield writer
    if writer.escaped:
        notify(
            f"{writer.escaped:,} cell(s) that a spreadsheet would run as a formula now start with a quote, "
            "which otree removes when it reads them. --raw writes them as they are."
        )

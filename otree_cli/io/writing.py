"""Write CSV that is safe to open in a spreadsheet, and that our readers read back unchanged."""

import contextlib
import csv
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from otree_cli.core.errors import InputError
from otree_cli.io.files import replacing_text
from otree_cli.io.spelling import escape_formula


class CsvWriter:
    """Takes columns a chunk at a time. `escaped` counts the cells that it neutralised."""

    def __init__(self, file: TextIO, *, raw: bool = False, separator: str = ",") -> None:
        self._writer = csv.writer(file, lineterminator="\n", delimiter=separator)
        self._raw = raw
        self._started = False
        self.escaped = 0

    def write(self, columns: Mapping[str, Sequence[str]]) -> None:
        if not self._started:
            self._writer.writerow(self._safe(list(columns)))
            self._started = True
        self._writer.writerows(zip(*map(self._safe, columns.values()), strict=True))

    def _safe(self, cells: Sequence[str]) -> Sequence[str]:
        changes = {} if self._raw else {c: safe for c in set(cells) if (safe := escape_formula(c)) != c}
        if not changes:
            return cells
        self.escaped += sum(cell in changes for cell in cells)
        return [changes.get(cell, cell) for cell in cells]


@contextlib.contextmanager
def writing_csv(path: Path | None, raw: bool, notify: Callable[[str], None]) -> Iterator[CsvWriter]:
    """To a file, which is replaced only once it is whole, or with no path to standard output."""
    suffixes = [suffix.lower() for suffix in path.suffixes] if path else []
    if suffixes and suffixes[-1] in (".xlsx", ".parquet", ".json", ".jsonl"):
        raise InputError(f"{path}: the output is CSV. Give a name that ends in .csv, .tsv or .csv.gz.")
    with replacing_text(path) if path else contextlib.nullcontext(sys.stdout) as file:
        writer = CsvWriter(file, raw=raw, separator="\t" if ".tsv" in suffixes else ",")
        yield writer
    if writer.escaped:
        notify(
            f"{writer.escaped:,} cell(s) that a spreadsheet would run as a formula now start with a quote, "
            "which otree removes when it reads them. --raw writes them as they are."
        )

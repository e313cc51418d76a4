"""Write CSV that is safe to open in a spreadsheet, and that our readers read back unchanged."""

import csv
from collections.abc import Mapping, Sequence
from typing import TextIO

from otree_cli.data.spelling import escape_formula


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

"""The passes that are made over a log's rows, as read from its files or expanded from totals."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from otree_cli.core.arrays import Ints
from otree_cli.core.errors import Listener
from otree_cli.io.memory import STREAM_REMEDY, read_whole
from otree_cli.io.source import Input, read_ahead
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table
from otree_cli.logs.counts import expand

_HEAD_CELLS = 1_000_000
"""A stream looks this far ahead for repeated rows. Twice as far would slow a short one by a twentieth."""


class LogReader(Protocol):
    def first(self) -> Table:
        """The first chunk."""

    def head(self) -> list[Table]:
        """The first few chunks."""

    def chunks(self) -> Iterator[Table]:
        """All the chunks, for the main pass."""

    def scan(self, only: Iterable[str | None] | None) -> Iterator[Table]:
        """The chunks for a preliminary pass, which needs `only` these columns, or with None all."""

    def whole(self) -> Table:
        """All rows, in memory."""


@dataclass
class FileReader:
    _input: Input
    _plain_numbers: frozenset[str]
    _listener: Listener

    def first(self) -> Table:
        return self._input.head(self._plain_numbers)[0]

    def head(self) -> list[Table]:
        return self._input.head(self._plain_numbers, _HEAD_CELLS)

    def chunks(self) -> Iterator[Table]:
        return self._with_progress("reading", self._input.chunks(self._plain_numbers))

    def scan(self, only: Iterable[str | None] | None) -> Iterator[Table]:
        if sum(chunk.cells for chunk in self.head()) < _HEAD_CELLS:
            return iter(self.head())
        names = None if only is None else frozenset(map(fold, filter(None, only)))
        return self._with_progress("first pass", self._input.scan(self._plain_numbers, names))

    def whole(self) -> Table:
        """All rows. If a column of numbers turns to text, the file is read again, for its spelling."""
        table = read_whole(self.chunks(), self._input.size, STREAM_REMEDY)
        if mixed := self._plain_numbers & set(map(fold, table.typed)):
            self._plain_numbers -= mixed
            table = read_whole(self.chunks(), self._input.size, STREAM_REMEDY)
        self._input.hold(table)
        return table

    def _with_progress(self, task: str, chunks: Iterator[Table]) -> Iterator[Table]:
        for chunk in read_ahead(chunks):
            yield chunk
            self._listener.progress(task, int(chunk.position), self._input.size, in_bytes=True)


@dataclass
class TotalsReader:
    """Gives each row of a table of totals as often as its count says, in a random order."""

    _totals: Table
    _counts: Ints
    _size: int
    """The bytes of the file, in which progress is counted."""

    def first(self) -> Table:
        return next(self.chunks())

    def head(self) -> list[Table]:
        return [self.first()]

    def chunks(self) -> Iterator[Table]:
        return expand(self._totals, self._counts, self._size or 1)

    def scan(self, only: Iterable[str | None] | None) -> Iterator[Table]:
        return self.chunks()

    def whole(self) -> Table:
        return read_whole(self.chunks(), self._size, STREAM_REMEDY)

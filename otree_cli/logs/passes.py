"""The passes that are made over a log's rows."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.errors import Listener
from otree_cli.io.memory import read_whole
from otree_cli.io.source import Input
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table

_HEAD_CELLS = 1_000_000
"""A stream looks this far ahead for repeated rows. Twice as far would slow a short one by a twentieth."""


@dataclass
class LogReader:
    _input: Input
    _listener: Listener
    _memory_remedy: str

    def head(self) -> list[Table]:
        return self._input.head(_HEAD_CELLS)

    @property
    def is_short(self) -> bool:
        """Whether the `head` is the whole log."""
        return sum(chunk.cells for chunk in self.head()) < _HEAD_CELLS

    def chunks(self) -> Iterator[Table]:
        """All the chunks, for the main pass."""
        return self._read_ahead("reading", self._input.chunks())

    def scan(self, only: Iterable[str | None] | None) -> Iterator[Table]:
        """The chunks for a preliminary pass, which needs `only` these columns, or with None all."""
        if self.is_short:
            return iter(self.head())
        names = None if only is None else frozenset(map(fold, filter(None, only)))
        # The columns that show the decimal mark may be among those left unread.
        comma_seen = self._input.dialect.comma_seen or self.head()[0].comma_seen
        dialect = replace(self._input.dialect, only=names, comma_seen=comma_seen)
        return self._read_ahead("first pass", self._input.read(dialect))

    def whole(self) -> Table:
        """All rows. If a column of numbers turns to text, the file is read again, for its spelling."""
        table = read_whole(self.chunks(), self._input.size, self._memory_remedy)
        numbers = self._input.dialect.plain_numbers
        if mixed := numbers & set(map(fold, table.typed)):
            self._input.dialect = replace(self._input.dialect, plain_numbers=numbers - mixed)
            table = read_whole(self.chunks(), self._input.size, self._memory_remedy)
        self._input.hold(lambda: iter([table]))
        return table

    def _read_ahead(self, task: str, chunks: Iterator[Table]) -> Iterator[Table]:
        """Read the next chunks on another thread, while the caller works on this one, and report progress."""
        # Once it has freed one large block, glibc keeps smaller ones for reuse rather than mapping each anew.
        np.empty(30_000_000, np.uint8)
        with ThreadPoolExecutor(1) as reader:
            coming = deque(reader.submit(next, chunks, None) for _ in range(3))
            while (chunk := coming.popleft().result()) is not None:
                coming.append(reader.submit(next, chunks, None))
                yield chunk
                self._listener.progress(task, int(chunk.position), self._input.size, in_bytes=True)

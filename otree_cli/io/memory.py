"""Refuse what would not fit in memory, from its first rows."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import psutil

from otree_cli.core.errors import InputError
from otree_cli.io.table import Table, join_tables

_BYTES_A_CELL = 64
"""The cell as text, as a number, encoded, and copied for the folds."""
STREAM_IT = "Stream it instead, with `otree fit --algo shortlist`."
HELD_WHOLE = "Here every row is held, so give fewer. `otree fit` and plain `otree predict` stream any number."


def available_bytes() -> int:
    """What is free, within a container's or the process's own limit if there is one."""
    free = [psutil.virtual_memory().available]
    process = psutil.Process()
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(limit - process.memory_info().vms)
    with contextlib.suppress(OSError, ValueError):
        free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - process.memory_info().rss)
    return int(min(free))


def fits_in_memory(cells: float) -> bool:
    return cells * _BYTES_A_CELL <= available_bytes()


def check_fits(source: str, cells: float, remedy: str = STREAM_IT, available: int | None = None) -> None:
    available = available_bytes() if available is None else available
    if cells * _BYTES_A_CELL > available:
        raise InputError(
            f"{source} needs about {cells * _BYTES_A_CELL / 1e9:,.1f} GB in memory, and "
            f"{available / 1e9:,.1f} GB is free. {remedy}"
        )


def read_whole(chunks: Iterable[Table], size: int, remedy: str = HELD_WHOLE) -> Table:
    """The first chunks show how large the whole, of `size` bytes, will be."""
    parts = []
    cells = 0
    available = available_bytes()
    for chunk in chunks:
        parts.append(chunk)
        cells += chunk.cells
        check_fits(chunk.source, cells * chunk.times_over(size), remedy, available)
    return join_tables(parts)

"""Read a whole log, or say beforehand that it cannot fit."""

from collections.abc import Iterable

import psutil

from otree_cli.core.errors import InputError
from otree_cli.io.table import Table, join_tables

_BYTES_A_CELL = 64
"""The cell as text, as a number, encoded, and copied for the folds."""


def available_bytes() -> int:
    """What is free, within a container's or the process's own limit if there is one."""
    free = [psutil.virtual_memory().available]
    process = psutil.Process()
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(limit - process.memory_info().vms)
    try:
        with open("/sys/fs/cgroup/memory.max") as file:  # noqa: PTH123
            free.append(int(file.read()) - process.memory_info().rss)
    except (OSError, ValueError):
        pass
    return int(min(free))


def fits_in_memory(cells: float) -> bool:
    return cells * _BYTES_A_CELL <= available_bytes()


def check_fits(source: str, cells: float, available: int | None = None) -> None:
    available = available_bytes() if available is None else available
    if cells * _BYTES_A_CELL > available:
        raise InputError(
            f"{source} needs about {cells * _BYTES_A_CELL / 1e9:,.1f} GB in memory, and "
            f"{available / 1e9:,.1f} GB is free. Stream it instead, with `otree fit --algo shortlist`."
        )


def read_whole(chunks: Iterable[Table], size: int) -> Table:
    """The first chunks show how large the whole, of `size` bytes, will be."""
    parts = []
    cells = 0
    available = available_bytes()
    for chunk in chunks:
        parts.append(chunk)
        cells += chunk.cells
        check_fits(chunk.source, cells * (size / chunk.position if chunk.position else 1), available)
    return join_tables(parts)

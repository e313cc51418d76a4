"""Memory: refuse a table that would not fit, judging by its first rows, and reuse what is freed."""

import contextlib
import ctypes
import platform
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import psutil

from otree_cli.core.errors import InputError
from otree_cli.io.table import Table, join_tables

_BYTES_A_CELL = 64
"""A cell is held as text, as a number, encoded, and in copies for the folds."""
_KEPT_BYTES = 2**30
_TRIMMED_FROM = -1
_MAPPED_FROM = -3
_ARENAS = -8
"""These three are the numbers of `mallopt`'s parameters."""
FEWER_ROWS_REMEDY = (
    "Here every row is held, so give fewer. `otree fit` and plain `otree predict` stream any number."
)


def memory_remedy(
    *, fitting: bool, estimates_propensities: bool, per_unit: bool, counts: bool = False
) -> str:
    """What to do about a log that is too large to hold. Some options rule a stream out."""
    holding = {"--propensity estimate": estimates_propensities, "--per-unit": per_unit, "--weight": counts}
    if options := [option for option, is_given in holding.items() if is_given]:
        return f"With {' and '.join(options)} every row is held, so give fewer rows or columns."
    return (
        "Stream it instead, with `otree fit --algo shortlist`." if fitting else "Give fewer rows or columns."
    )


def available_bytes() -> int:
    """The free memory, within any limit on the container or the process."""
    free = [psutil.virtual_memory().available]
    process = psutil.Process()
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(limit - process.memory_info().vms)
    with contextlib.suppress(OSError, ValueError):
        free.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - process.memory_info().rss)
    return int(min(free))


def fits_in_memory(cells: float) -> bool:
    return cells * _BYTES_A_CELL <= available_bytes()


def check_fits(source: str, cells: float, remedy: str, available: int | None = None) -> None:
    available = available_bytes() if available is None else available
    if cells * _BYTES_A_CELL > available:
        raise InputError(
            f"{source} needs about {cells * _BYTES_A_CELL / 1e9:,.1f} GB in memory, and "
            f"{available / 1e9:,.1f} GB is free. {remedy}"
        )


def read_whole(chunks: Iterable[Table], size: int, remedy: str = FEWER_ROWS_REMEDY) -> Table:
    """Join the chunks of a file of `size` bytes, or refuse it as soon as they show that it will not fit."""
    parts = []
    cells = 0
    available = available_bytes()
    # NumPy asks for huge pages for a large array. With `reuse_freed_memory`, the small chunks inherit them.
    np.empty(min(4 * size, available // 8, _KEPT_BYTES // 2), np.uint8)
    for chunk in chunks:
        parts.append(chunk)
        cells += chunk.cells
        check_fits(chunk.source, cells * chunk.times_over(size), remedy, available)
    return join_tables(parts)


def reuse_freed_memory() -> None:
    """Have glibc keep freed memory in one pool, for a command that ends soon.

    It would give large arrays back to the system, and getting them anew takes a fifth of a large `fit`.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in ((_ARENAS, 1), (_MAPPED_FROM, _KEPT_BYTES), (_TRIMMED_FROM, _KEPT_BYTES)):
            ctypes.CDLL(None).mallopt(parameter, value)

"""Compare stored results with fresh ones, within a tolerance.

Splits and logs come from random streams that NumPy has frozen, and trees are grown with exact sums. Compiled
for a generic processor, or with OpenBLAS's Haswell or Nehalem kernels, no run of an offline learner changes
at all. The tolerance is for the streaming learners, whose sums the compiler may reorder, and for other
versions of scikit-learn.
"""

import csv
import math
import re
from collections.abc import Iterator

LEAST_TOLERANCE = 0.01
SINGLE_RUN_TOLERANCE = 0.05
RULE = (
    f"A mean may drift by {LEAST_TOLERANCE} or two of its standard errors, whichever is larger, and a "
    f"single run by {SINGLE_RUN_TOLERANCE}."
)
_NAMES = ("dataset", "algorithm", "estimator", "case")
_EXACT = (*_NAMES, "actions", "rows", "repeat", "repeats", "cases", "holds")
_FIGURE = re.compile(r"(-?\d+\.\d{3})(?: ± (\d+\.\d+))?")


def csv_drift(stored: str, fresh: str) -> Iterator[str]:
    old = list(csv.DictReader(stored.splitlines()))
    new = list(csv.DictReader(fresh.splitlines()))
    if len(old) != len(new):
        yield f"it has {len(old)} rows, and should have {len(new)}"
        return
    for line, (before, now) in enumerate(zip(old, new, strict=True), 2):
        for column, value in now.items():
            spread = float(now.get(f"{column}_se") or 0)
            tolerance = SINGLE_RUN_TOLERANCE if "repeat" in now else max(LEAST_TOLERANCE, 2 * spread)
            near = column not in _EXACT and _near(before.get(column), value, tolerance)
            if before.get(column) != value and not near:
                yield f"line {line} has {column} {before.get(column)}, but it is now {value}"


def markdown_drift(stored: str, fresh: str) -> Iterator[str]:
    """Compares the figures with three decimals. Ranks and counts of wins may turn on a tie."""
    old = table_rows(stored)
    new = table_rows(fresh)
    if [len(row) for row in old] != [len(row) for row in new]:
        yield "its tables have other rows or columns than they should"
        return
    for before, now in zip(old, new, strict=True):
        for cell, value in zip(before, now, strict=True):
            if _FIGURE.fullmatch(value) and has_drifted(cell, value):
                yield f"{now[0]} has {cell}, but it is now {value}"


def has_drifted(stored: str, fresh: str) -> bool:
    before = _FIGURE.fullmatch(stored)
    now = _FIGURE.fullmatch(fresh)
    if not before or not now:
        return stored != fresh
    return not _near(before[1], now[1], max(LEAST_TOLERANCE, 2 * float(now[2] or 0)))


def table_rows(markdown: str) -> list[list[str]]:
    lines = (line.strip() for line in markdown.splitlines())
    return [[cell.strip(" *") for cell in line[1:-1].split("|")] for line in lines if line.startswith("|")]


def _near(stored: str | None, fresh: str, tolerance: float) -> bool:
    try:
        return math.isclose(float(stored or ""), float(fresh), rel_tol=0, abs_tol=tolerance + 1e-9)
    except ValueError:
        return False

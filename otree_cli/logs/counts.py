"""Logs whose rows stand for several: tables of totals, and sampling weights."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_COUNTED_ROWS, check_limit
from otree_cli.features.columns import Categories, read_numbers
from otree_cli.features.hashing import row_hashes
from otree_cli.features.selection import Features
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table
from otree_cli.logs.roles import no_usable_rows

_PIECE = 200_000
_COUNT_NAME = re.compile(
    r"n|(?:n|num|number|no)[ _.](?:of[ _])?\w+"
    r"|\w*(?:count|users|visitors|weight|freq(?:uency)?)|totals?|rows|people|impressions|trials"
)


def read_weights(table: Table, column: str) -> Floats:
    weights = read_numbers(table, column)
    if len(bad := np.flatnonzero(~(weights >= 0))):
        raise InputError(f"{table.place(bad)}: the weight {column!r} is missing or below 0.")
    return weights


def expand(table: Table, column: str, size: int) -> Iterator[Table]:
    """The rows that a table of counts stands for, in a random order and a piece at a time."""
    counts = read_weights(table, column)
    random = np.random.default_rng(0)
    check_limit(f"{table.source}, column {column!r}", int(counts.sum()), MAX_COUNTED_ROWS, "rows in all")
    left = counts.astype(np.int64)
    total = int(counts.sum())
    if not total:
        raise no_usable_rows(table.source)
    while remaining := int(left.sum()):
        drawn = random.multivariate_hypergeometric(left, _PIECE) if remaining > _PIECE else left
        rows = random.permutation(np.repeat(np.arange(len(left)), drawn))
        left = left - drawn
        yield replace(table.take(rows), position=size * (total - int(left.sum())) / total)


def likely_counts(features: Features) -> str | None:
    """A column of whole numbers, named like a count, in a small table whose other columns are coarse."""
    numbers = {name: cells for name, cells in features.columns.items() if not isinstance(cells, Categories)}
    named = (name for name in numbers if _COUNT_NAME.fullmatch(fold(name)))
    count = next((name for name in named if _are_counts(numbers[name])), None)
    if count is None or len(features) > 5000:
        return None
    others = replace(features, columns={name: own for name, own in features.columns.items() if name != count})
    levels = [len(np.unique(cells)) for name, cells in numbers.items() if name != count]
    coarse = max(levels, default=0) <= max(2, len(features) / 2)
    # Totals have each context a few times at most: once for each action and outcome.
    return count if coarse and np.unique(row_hashes(others), return_counts=True)[1].max() <= 12 else None


def _are_counts(cells: Floats) -> bool:
    return bool((cells >= 0).all() and not (cells % 1).any() and cells.max() > 1)

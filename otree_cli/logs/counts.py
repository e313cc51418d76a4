"""Logs whose rows stand for several: tables of totals, and sampling weights."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import Floats, Ints, unique
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_COUNTED_ROWS, check_limit
from otree_cli.features.columns import Categories, read_numbers
from otree_cli.features.hashing import extend_hashes, row_hashes
from otree_cli.features.selection import Features, LeftOut, reason_to_leave_out
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table
from otree_cli.logs.roles import no_usable_rows

_MOST_EXPANDED = 2_000_000
_SAMPLE = 40_000
_SAMPLE_PER_ROW = 50
"""Totals past `_MOST_EXPANDED` people are sampled: `max(_SAMPLE, _SAMPLE_PER_ROW * rows)` of them."""
_CHUNK_ROWS = 200_000
_MOSTLY = 0.8
"""Even a true table of totals has some rare contexts and outcomes, with one row each."""
_COUNT_NAME = re.compile(
    r"n|(?:n|num|number|no)[ _.](?:of[ _])?\w+"
    r"|\w*(?:count|users|visitors|weight|freq(?:uency)?)|totals?|rows|people|impressions|trials"
)


def read_weights(table: Table, column: str) -> Floats:
    weights = read_numbers(table, column)
    if len(bad := np.flatnonzero(~(weights >= 0))):
        raise InputError(f"{table.place(bad)}: the weight {column!r} is missing or below 0.")
    return weights


def are_totals(table: Table, column: str, contexts: Sequence[str], outcome: str) -> bool:
    """Whether the table has totals: each row counts everyone with its features, action and outcome.

    Only then are the people in one row independent, and may be split across folds. In such a table the
    contexts and the outcomes recur in other rows, and no two rows are alike. A column that is named like a
    count of people need only show the first.
    """
    if _COUNT_NAME.fullmatch(fold(column)) and "weight" not in fold(column):
        return _recur(table, column, contexts)
    return is_exhaustive(table, column, contexts, outcome)


def is_exhaustive(table: Table, column: str, contexts: Sequence[str], outcome: str) -> bool:
    """Whether the contexts and the outcomes recur, and yet no two rows are alike but for their count."""
    others = [name for name in table.columns if name != column and not _is_row_id(table, name)]
    if not _recur(table, column, contexts) or not _recur(table, column, [outcome]):
        return False
    return bool((_group_sizes(table, others) == 1).all())


def _recur(table: Table, column: str, names: Sequence[str]) -> bool:
    """Whether most of those whom the `column` counts are in rows whose values of the `names` come again."""
    surplus = np.maximum(read_weights(table, column) - 1, 0)
    names = [name for name in names if name != column and not _is_row_id(table, name)]
    return not surplus.any() or float(np.average(_group_sizes(table, names) > 1, weights=surplus)) >= _MOSTLY


def are_sums(table: Table, outcome: str, weight: str) -> bool:
    """Whether each large group has one row only, so that its outcome is likely a sum or a mean."""
    others = [name for name in table.columns if name not in (outcome, weight)]
    one_row_each = (_group_sizes(table, others) == 1).all()
    binary = set(table.text(outcome).tolist()) <= {"0", "1"}
    return bool(one_row_each and not binary and np.median(read_weights(table, weight)) >= 10)


def _group_sizes(table: Table, names: Sequence[str]) -> Ints:
    """For each row, the number of rows that equal it in these columns."""
    hashes = extend_hashes(np.zeros(len(table), np.uint64), *(table.distinct(name)[1] for name in names))
    _, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return np.asarray(counts[places])


def _is_row_id(table: Table, name: str) -> bool:
    is_id = reason_to_leave_out(table, name) in (LeftOut.ID, LeftOut.INDEX)
    return is_id and len(table.distinct(name)[0]) == len(table)


def read_counts(table: Table, column: str) -> Ints:
    counts = read_weights(table, column)
    check_limit(f"{table.source}, column {column!r}", int(counts.sum()), MAX_COUNTED_ROWS, "rows in all")
    if not counts.any():
        raise no_usable_rows(table.source)
    return counts.astype(np.int64)


class LargeTotals(NamedTuple):
    """The people of a table of totals that is too large to expand, split into a sample and the rest."""

    sample: Ints
    """How many of each row's people are in the sample, which is expanded to one row a person."""
    learned: Table
    """The totals of the training people: the sample, and all others who are not held out."""
    others: list[tuple[Table, bool]]
    """The totals of the people outside the sample, in parts, each with whether it is held out."""


def split_totals(table: Table, column: str, actions: Ints, learning: bool) -> LargeTotals | None:
    """Sample large totals, or None if all can be expanded. When `learning`, half of the rest are held out."""
    counts = read_counts(table, column)
    size = max(_SAMPLE, _SAMPLE_PER_ROW * len(counts))
    if counts.sum() <= max(_MOST_EXPANDED, 4 * size):
        return None
    random = _random_for(counts)
    sample = random.multivariate_hypergeometric(counts, size)
    for action in np.setdiff1d(actions[counts > 0], actions[sample > 0]):
        sample[np.argmax(counts * (actions == action))] = 1
    rest = counts - sample
    held_out = random.binomial(rest, 0.5) if learning else np.zeros_like(rest)
    parts = [(rest - held_out, not learning), (held_out, True)]
    others = [(_with_counts(table, column, people), held) for people, held in parts if people.any()]
    return LargeTotals(sample, _with_counts(table, column, counts - held_out), others)


def _random_for(counts: Ints) -> np.random.Generator:
    """A generator seeded by the counts. With a fixed seed, a new test could pass for the training log."""
    return np.random.default_rng(zlib.crc32(counts.astype("<i8").tobytes()))


def _with_counts(table: Table, column: str, counts: Ints) -> Table:
    """The table with these counts, and without the rows whose count is 0."""
    typed = {name: cells for name, cells in table.typed.items() if name != column}
    return replace(table, columns=table.columns | {column: counts}, typed=typed).take(np.flatnonzero(counts))


def expand(table: Table, counts: Ints, size: int) -> Iterator[Table]:
    """The rows that a table of counts stands for, in a random order and a chunk at a time."""
    random = _random_for(counts)
    left = counts
    total = int(counts.sum())
    while remaining := int(left.sum()):
        drawn = random.multivariate_hypergeometric(left, _CHUNK_ROWS) if remaining > _CHUNK_ROWS else left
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
    others = {name: cells for name, cells in features.columns.items() if name != count}
    contexts = row_hashes(replace(features, columns=others))
    levels = [len(unique(cells)) for name, cells in numbers.items() if name != count]
    coarse = max(levels, default=0) <= max(2, len(features) / 2)
    # Totals have each context a few times at most: once for each action and outcome.
    return count if coarse and np.unique(contexts, return_counts=True)[1].max() <= 12 else None


def _are_counts(cells: Floats) -> bool:
    return bool((cells >= 0).all() and not (cells % 1).any() and cells.max() > 1)

"""Random streams that depend on names alone, never on the order of work, and the folds dealt from them."""

import hashlib
import json
from typing import TypeAlias

import numpy as np

from otree_cli.core.arrays import Floats, Ints, unique

# NumPy promises never to change RandomState's streams; it makes no such promise for Generator.
Random: TypeAlias = np.random.RandomState
RandomState: TypeAlias = int | Random | np.random.Generator | None


def derive_seed(*parts: str | int) -> int:
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:4], "little") >> 1


def stream(*parts: str | int) -> Random:
    return Random(derive_seed(*parts))


def next_seed(random: Random) -> int:
    return int(random.random_sample() * (2**31 - 1))


def as_random(state: RandomState) -> Random:
    """A private stream for a `random_state` argument."""
    if isinstance(state, np.random.Generator):
        return Random(state.integers(2**31 - 1))
    return Random(next_seed(state) if isinstance(state, Random) else state)


Fold = tuple[Ints, Ints]
"""The rows to train on, and the rows held out."""


def make_folds(strata: Ints, count: int, random: Random, units: Ints | None = None) -> list[Fold]:
    """Deal the rows of each stratum evenly among the folds. All rows of a unit go where its first does.

    Strata are numbered below 2^16, which NumPy sorts several times as fast.
    """
    if units is not None:
        _, first, units = np.unique(units, return_index=True, return_inverse=True)
        strata = strata[first]
    shuffled = random.permutation(len(strata))
    fold = np.empty(len(strata), np.intp)
    fold[shuffled[np.argsort(strata[shuffled].astype(np.uint16), kind="stable")]] = (
        np.arange(len(strata)) % count
    )
    fold = fold if units is None else fold[units]
    held = [fold == number for number in range(min(count, len(strata)))]
    # With a single unit there is nothing else to train on.
    return [(np.flatnonzero(rows if rows.all() else ~rows), np.flatnonzero(rows)) for rows in held]


TIME_CUTS = (0.15, 0.3, 0.5, 0.75)
"""Training on these shares of the rows costs about as much as three folds do, and leaves few untested."""


def period_starts(times: Floats) -> Floats | None:
    """The times after which each later period starts, or None if there are too few distinct times."""
    starts = unique(np.quantile(times, TIME_CUTS, method="lower"))
    return starts if (times > starts[0]).mean() >= 0.5 else None


def forward_folds(times: Floats, random: Random, units: Ints | None = None) -> list[Fold]:
    """Folds that hold out each period but the first, and train on what came before it.

    Where units outlast a period, each period is also split three ways by unit. With too few distinct
    times there are no folds.
    """
    if (starts := period_starts(times)) is None:
        return []
    periods = np.searchsorted(starts, times, side="left")
    all_rows = np.arange(len(times))
    lasting = units is not None and len(unique(units * 8 + periods)) > len(unique(units))
    splits = make_folds(np.zeros_like(all_rows), 3, random, units) if lasting else [(all_rows, all_rows)]
    folds = [
        (train[periods[train] < period], held[periods[held] == period])
        for period in range(1, len(starts) + 1)
        for train, held in splits
    ]
    return [(train, held) for train, held in folds if len(train) and len(held)]

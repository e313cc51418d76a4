"""The one fold maker."""

import numpy as np

from otree_cli.core.arrays import Ints
from otree_cli.core.seeds import Random

Fold = tuple[Ints, Ints]
"""The rows to train on, and the rows held out."""


def make_folds(strata: Ints, count: int, random: Random, units: Ints | None = None) -> list[Fold]:
    """Deal the rows of each stratum evenly among the folds. All rows of a unit go where its first does."""
    if units is not None:
        _, first, units = np.unique(units, return_index=True, return_inverse=True)
        strata = strata[first]
    shuffled, fold = random.permutation(len(strata)), np.empty(len(strata), np.intp)
    fold[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % count
    fold = fold if units is None else fold[units]
    held = [fold == number for number in range(min(count, len(strata)))]
    # With a single unit there is nothing else to train on.
    return [(np.flatnonzero(rows if rows.all() else ~rows), np.flatnonzero(rows)) for rows in held]

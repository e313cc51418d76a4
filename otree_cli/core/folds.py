"""The one fold maker."""

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.seeds import Random

Fold = tuple[Ints, Ints]
"""The rows to train on, and the rows held out."""


def make_folds(strata: Ints, count: int, random: Random, units: Ints | None = None) -> list[Fold]:
    """Deal the rows of each stratum evenly among the folds. All rows of a unit go where its first does."""
    if units is not None:
        _, first, units = np.unique(units, return_index=True, return_inverse=True)
        strata = strata[first]
    shuffled = random.permutation(len(strata))
    fold = np.empty(len(strata), np.intp)
    fold[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % count
    fold = fold if units is None else fold[units]
    held = [fold == number for number in range(min(count, len(strata)))]
    # With a single unit there is nothing else to train on.
    return [(np.flatnonzero(rows if rows.all() else ~rows), np.flatnonzero(rows)) for rows in held]


TIME_CUTS = (0.15, 0.3, 0.5, 0.75)
"""Training on these shares of the rows costs about as much as three folds do, and leaves few unjudged."""


def forward_folds(times: Floats, random: Random, units: Ints | None = None) -> list[Fold]:
    """Each period is held out from what came before it. The first never is.

    Where units outlast a period, each period is also split three ways by unit. With too few distinct
    times there are no folds.
    """
    starts = np.unique(np.quantile(times, TIME_CUTS, method="lower"))
    periods = np.searchsorted(starts, times, side="left")
    if (periods > 0).mean() < 0.5:
        return []
    everyone = np.arange(len(times))
    lasting = units is not None and len(np.unique(units * 8 + periods)) > len(np.unique(units))
    splits = make_folds(np.zeros_like(everyone), 3, random, units) if lasting else [(everyone, everyone)]
    folds = [
        (used[periods[used] < period], held[periods[held] == period])
        for period in range(1, len(starts) + 1)
        for used, held in splits
    ]
    return [(used, held) for used, held in folds if len(used) and len(held)]

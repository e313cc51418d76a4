"""The one fold maker."""

import numpy as np

from otree_cli.core.arrays import Ints
from otree_cli.core.seeds import Random


def folds(groups: Ints, count: int, random: Random) -> list[tuple[Ints, Ints]]:
    """Pairs of (rows to train on, rows held out), with each group dealt evenly among the folds."""
    shuffled = random.permutation(len(groups))
    fold = np.empty(len(groups), np.intp)
    fold[shuffled[np.argsort(groups[shuffled], kind="stable")]] = np.arange(len(groups)) % count
    return [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(min(count, len(groups)))]

"""Judge the people of a large table of totals whom no model learned from, without a row for each.

Each row's people are dealt at random to groups, and a cell of that deal stands for all its people. So the
groups' sums, and every interval, are as if each person had had a row.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import Log
from otree_cli.evaluation.values import Judged
from otree_cli.features.selection import Features

_FEWEST_GROUPS = 512
_MOST_GROUPS = 2**14
"""An interval's width is then right to about 3%, and to 0.6%."""
_CELLS = 2**22
_PIECE = 2**18
_PRIOR_PEOPLE = 100
"""In each context's mean, so that nobody's own reward makes up more than a hundredth of their model."""


def with_table_means(log: Log[Features], choices: list[Ints], contexts: Ints, people: Ints) -> Judged:
    """The reward model is each action's mean in each context, given hashes of the `contexts`."""
    places = np.unique(contexts, return_inverse=True)[1]
    cells = places * log.action_count + log.actions

    def means(values: Floats) -> Floats:
        size = (places.max() + 1) * log.action_count
        sums, counts = (
            np.bincount(cells, own, size).reshape(-1, log.action_count) for own in (people * values, people)
        )
        overall = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        return np.asarray((sums + _PRIOR_PEOPLE * overall) / (counts + _PRIOR_PEOPLE))[places]

    further = None if log.outcomes is None else np.stack([means(own) for own in log.outcomes.T], axis=1)
    return Judged(log, choices, means(log.rewards), outcome_models=further)


def dealt(judged: Judged, people: Ints, most_groups: int) -> Iterator[tuple[Judged, Ints]]:
    """Pieces of the deal, whose units are the groups; and the row that each cell is from."""
    groups = min(most_groups, int(np.clip(_CELLS // len(people), _FEWEST_GROUPS, _MOST_GROUPS)))
    step = 1 + _PIECE // (groups * max(1, judged.log.action_count // 8))
    random = np.random.default_rng(0)
    for start in range(0, len(people), step):
        deal = random.multinomial(people[start : start + step], np.full(groups, 1 / groups))
        rows, units = np.nonzero(deal)
        cells = judged.take(start + rows)
        yield replace(cells, log=replace(cells.log, units=units), copies=deal[rows, units]), start + rows

"""Which actions each row allows."""

from collections.abc import Sequence

import numpy as np

from otree_cli.core.arrays import Bools, Ints
from otree_cli.io.spelling import match_labels, tidy, unescape_formula
from otree_cli.io.table import Table


def read_allowed(
    table: Table, column: str | None, actions: Sequence[str]
) -> tuple[Bools | None, Ints | None]:
    """A mask over `actions`, and how many each row allows, which may include others. None allows all.

    A cell lists actions with `|` between them. The multi-line formats allow as many as a row has.
    """
    if table.actions is not None:
        counts = table.actions.counts
        return None if counts.min() == len(actions) else np.arange(len(actions)) < counts[:, None], counts
    if column is None or column not in table.columns:
        return None, None
    spellings, codes = table.distinct(column)
    lists = [{tidy(unescape_formula(name)) for name in text.split("|")} - {""} for text in spellings]
    named = sorted(set().union(*lists))
    positions = dict(zip(named, match_labels(named, actions), strict=True))
    masks = np.zeros((len(lists), len(actions) + 1), bool)
    for mask, names in zip(masks, lists, strict=True):
        # To Vowpal Wabbit, no list means no limit.
        mask[[positions[name] for name in names] if names or table.sparse is None else slice(None)] = True
    sizes = np.array([len(names) or len(actions) * (table.sparse is not None) for names in lists])[codes]
    return masks[:, :-1][codes], sizes

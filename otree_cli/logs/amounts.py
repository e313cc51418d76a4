"""Actions that are named by numbers, such as doses and discounts."""

import re
from collections.abc import Sequence

import numpy as np

from otree_cli.core.arrays import Ints
from otree_cli.io.spelling import fold, label_key

_AMOUNT = re.compile(r"(\D*)(\d+(?:[.,]\d+)?)(\D*)")
_FEWEST = 3


def amount_ranks(actions: Sequence[str]) -> Ints | None:
    """Each action's place by its amount, if the names are like `5%` or `dose_10`. Otherwise None.

    One name with no number, such as `none`, counts as 0.
    """
    amounts = []
    units = set()
    for name in actions:
        number = label_key(name)
        if isinstance(number, str) and (parts := _AMOUNT.fullmatch(fold(name))):
            units.add((parts[1], parts[3]))
            number = float(parts[2].replace(",", "."))
        amounts.append(np.nan if isinstance(number, str) else number)
    if len(actions) < _FEWEST or len(units) > 1 or np.isnan(amounts).sum() > 1:
        return None
    return np.argsort(np.argsort(np.nan_to_num(amounts), kind="stable"))

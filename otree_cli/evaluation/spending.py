"""The order in which a budget is best spent, which the curve of gain against spend and `predict` share."""

from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from otree_cli.core.arrays import Floats, Ints, entries
from otree_cli.core.log import best_allowed

_BLOCK_CELLS = 2**17
"""A round of steps takes several tables of rows by actions, so it gets a block of rows at a time."""


@dataclass(frozen=True)
class Steps:
    """Each row starts at its cheapest action, and can step up its hull of score against price.

    The steps of all rows are in order of score gained for the money.
    """

    start: Ints
    rows: Ints
    actions: Ints
    spent: Floats
    """The total spent beyond the start, by the end of each step."""
    slopes: Floats

    @classmethod
    def of(cls, scores: Floats, prices: Floats) -> "Steps":
        """A score of minus infinity bars an action."""
        prices = np.broadcast_to(prices, scores.shape)
        size = max(1, _BLOCK_CELLS // scores.shape[1])
        hulls = [
            _climb(scores[first : first + size], prices[first : first + size], first)
            for first in range(0, len(scores), size)
        ]
        start = np.concatenate([start for start, _ in hulls])
        # Among equal slopes, every row's first step comes before any row's second.
        by_round = chain.from_iterable(zip_longest(*(rounds for _, rounds in hulls)))
        rows, actions, costs, slopes = map(np.concatenate, zip(*filter(None, by_round), strict=True))
        order = np.argsort(-slopes, kind="stable")
        return cls(start, rows[order], actions[order], np.cumsum(costs[order]), slopes[order])

    @property
    def worthwhile(self) -> int:
        """How many steps gain anything."""
        return int(np.count_nonzero(self.slopes > 0))

    def affordable(self, amount: float) -> int:
        """How many steps this amount pays for."""
        return int(np.searchsorted(self.spent, amount * (1 + 1e-9), "right"))

    def after(self, count: int) -> Ints:
        """Each row's action after this many steps."""
        chosen = self.start.copy()
        chosen[self.rows[:count]] = self.actions[:count]  # A row's later step overwrites its earlier one.
        return chosen


def _climb(
    scores: Floats, prices: Floats, first_row: int
) -> tuple[Ints, list[tuple[Ints, Ints, Floats, Floats]]]:
    """Each row's cheapest action; and for each round of steps, their rows, actions, costs and slopes."""
    open_prices = np.where(np.isfinite(scores), prices, np.inf)
    start = best_allowed(scores, open_prices == open_prices.min(axis=1, keepdims=True))
    rows = np.arange(len(scores))
    current = start
    ceiling = np.full(len(scores), np.inf)
    rounds = []
    while len(rows):
        extra = prices[rows] - prices[rows, current, None]
        gains = scores[rows] - scores[rows, current, None]
        slopes = np.where(extra > 0, gains / np.where(extra > 0, extra, 1), -np.inf)
        best = slopes.argmax(axis=1)
        steepest = np.minimum(entries(slopes, best), ceiling)
        going = steepest > -np.inf
        rows = rows[going]
        current = best[going]
        ceiling = steepest[going]
        rounds.append((first_row + rows, current, entries(extra, best)[going], ceiling))
    return start, rounds


def paid(prices: Floats, chosen: Ints) -> Floats:
    """The price of each row's action. `prices` are by action, or a table of rows by actions."""
    return prices[chosen] if prices.ndim == 1 else prices[np.arange(len(chosen)), chosen]

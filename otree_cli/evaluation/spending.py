"""The order in which a budget is best spent, which the curve of gain against spend and `predict` share."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import best_allowed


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
            steepest = np.minimum(slopes.max(axis=1), ceiling)
            going = steepest > -np.inf
            rounds.append((rows[going], best[going], paid(extra, best)[going], steepest[going]))
            rows, current, _, ceiling = rounds[-1]
        rows, actions, costs, slopes = map(np.concatenate, zip(*rounds, strict=True))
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


def paid(prices: Floats, chosen: Ints) -> Floats:
    """The price of each row's action. `prices` are by action, or a table of rows by actions."""
    return prices[chosen] if prices.ndim == 1 else prices[np.arange(len(chosen)), chosen]

"""Actions within a budget and caps: a multiple-choice knapsack (Sverdrup, Wu, Athey and Wager 2023)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.model import best_allowed


@dataclass(frozen=True)
class Steps:
    """Each row starts at its cheapest action, and can step up its hull of score against price.

    The steps of all rows are in order of score gained for the money.
    """

    start: Ints
    rows: Ints
    actions: Ints
    spent: Floats
    """Beyond the start, by the end of each step."""
    slopes: Floats

    @classmethod
    def of(cls, scores: Floats, prices: Floats) -> "Steps":
        """A score of minus infinity bars an action."""
        open_prices = np.where(np.isfinite(scores), prices, np.inf)
        start = best_allowed(scores, open_prices == open_prices.min(axis=1, keepdims=True))
        rows, held, ceiling, found = np.arange(len(scores)), start, np.full(len(scores), np.inf), []
        while len(rows):
            extra = prices - prices[held, None]
            slopes = np.where(
                extra > 0, (scores[rows] - scores[rows, held, None]) / np.where(extra > 0, extra, 1), -np.inf
            )
            best, steepest = slopes.argmax(axis=1), np.minimum(slopes.max(axis=1), ceiling)
            going = steepest > -np.inf
            found.append((rows[going], best[going], (prices[best] - prices[held])[going], steepest[going]))
            rows, held, _, ceiling = found[-1]
        rows, actions, costs, slopes = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(-slopes, kind="stable")
        return cls(start, rows[order], actions[order], np.cumsum(costs[order]), slopes[order])

    @property
    def worthwhile(self) -> int:
        """How many steps gain anything."""
        return int(np.count_nonzero(self.slopes > 0))

    def affordable(self, amount: float) -> int:
        return int(np.searchsorted(self.spent, amount * (1 + 1e-9), "right"))

    def after(self, count: int) -> Ints:
        chosen = self.start.copy()
        chosen[self.rows[:count]] = self.actions[:count]  # A row's later step overwrites its earlier one.
        return chosen


def allocate(scores: Floats, prices: Floats, budget: float, caps: Floats, names: Sequence[str]) -> Ints:
    """A cap on an action is a price on it, raised until the cap holds."""
    scores, tolls = scores.copy(), np.zeros(len(caps))
    if caps.sum() < len(scores):
        raise InputError(f"The caps allow {caps.sum():,.0f} rows in all, and there are {len(scores):,}.")
    capped = np.flatnonzero(caps < len(scores))

    def margins(action: int, rate: float) -> Floats:
        """What each row would lose without the action."""
        net = scores - tolls - rate * prices
        own, net[:, action] = net[:, action] + tolls[action], -np.inf
        return np.where(np.isfinite(own), own - np.maximum(net.max(axis=1), -1e300), -np.inf)

    chosen, rate = _within_budget(scores, prices, budget)
    for _ in range(20 if len(capped) > 1 or (len(capped) and rate) else 0):
        for action in capped:
            tolls[action] = np.clip(
                -np.partition(-margins(action, rate), int(caps[action]))[int(caps[action])], 0, 1e100
            )
        rate = _within_budget(scores - tolls, prices, budget)[1]
    # The tolls settle who keeps a capped action. Barring it to all others makes the cap exact, ties and all.
    while len(over := np.flatnonzero(np.bincount(chosen, minlength=len(caps)) > caps)):
        action, cap = int(over[0]), int(caps[over[0]])
        losses = margins(action, rate)
        if (forced := int((losses > 1e299).sum())) > cap:
            raise InputError(
                f"--cap {names[action]}={cap} cannot be met: {forced:,} rows have no other action open "
                f"to them."
            )
        scores[np.argsort(-losses, kind="stable")[cap:], action], tolls[action] = -np.inf, 0
        chosen = _within_budget(scores, prices, budget)[0]
    return chosen


def _within_budget(scores: Floats, prices: Floats, budget: float) -> tuple[Ints, float]:
    """Also returns the score that one more unit of the budget would buy."""
    chosen = best_allowed(scores, None)
    if math.fsum(prices[chosen]) <= budget:
        return chosen, 0.0
    steps = Steps.of(scores, prices)
    if (least := math.fsum(prices[steps.start])) > budget:
        raise InputError(
            f"The budget cannot be met: the cheapest actions that are open cost {least:,.6g} in all."
        )
    count = min(steps.affordable(budget - least), steps.worthwhile)
    while math.fsum(prices[steps.after(count)]) > budget + 1e-12 * abs(budget):
        count -= 1
    return steps.after(count), max(float(steps.slopes[min(count, len(steps.slopes) - 1)]), 0.0)

"""Actions within a budget and caps: a multiple-choice knapsack (Sverdrup, Wu, Athey and Wager 2023)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.log import best_allowed
from otree_cli.core.policy import epsilon_greedy
from otree_cli.core.seeds import Random
from otree_cli.deciding.linear_program import solve_allocation
from otree_cli.evaluation.spending import Steps, paid

_EXACT_CELLS = 2000
"""Up to this many distinct rows times actions, the linear program takes a few hundredths of a second."""
_PRICING_ROUNDS = 20
_SETTLED = 0.002
"""The caps' shadow prices only rank the rows, so they are final once a round moves them by this share."""
_RESERVE_DEVIATIONS = 4
"""Standard deviations kept free for exploring. At most about 1 draw in 10,000 then breaks a limit."""


def _cost(prices: Floats, chosen: Ints) -> float:
    return math.fsum(paid(prices, chosen))


def _fits(cost: float, budget: float) -> bool:
    """Whether `cost <= budget` but for rounding, so that three prices of 0.1 fit a budget of 0.3."""
    return cost <= budget + 1e-12 * abs(budget)


def allocate(scores: Floats, prices: Floats, budget: float, caps: Floats, names: Sequence[str]) -> Ints:
    """An action for each row, with the largest sum of scores that was found within the limits."""
    chosen, rate = _allocate_budget(scores, prices, budget)
    if (np.bincount(chosen, minlength=len(caps)) <= caps).all():
        return chosen
    _check_caps(np.isfinite(scores), caps, names)
    cap_prices, rate = _cap_prices(scores, prices, budget, caps, rate)
    groups = _distinct_row_codes(scores if prices.ndim == 1 else np.hstack([scores, prices]))
    plans: list[Ints | None] = []
    if (groups.max() + 1) * len(caps) > _EXACT_CELLS:
        favourites = (scores - cap_prices - rate * prices).argmax(axis=1)
        groups = _distinct_row_codes(np.column_stack([np.isfinite(scores), favourites]))
        plans.append(_allocate_by_barring(scores, prices, budget, caps, cap_prices, rate))
    # Barring can miss a plan, or leave room unused, where several caps bind.
    several = (caps < len(scores)).sum() > 1 and (groups.max() + 1) * len(caps) <= 25 * _EXACT_CELLS
    if several or not plans or plans[0] is None:
        plans.append(solve_allocation(scores, prices, budget, caps, groups))
    feasible = [plan for plan in plans if plan is not None and _fits(_cost(prices, plan), budget)]
    if feasible:
        return max(feasible, key=lambda plan: scores[np.arange(len(plan)), plan].sum())
    cheapest = solve_allocation(np.where(np.isfinite(scores), -prices, -np.inf), prices, np.inf, caps, groups)
    if cheapest is None:
        raise InputError("The caps cannot all be met: too many rows have only capped actions open to them.")
    if not _fits(least := _cost(prices, cheapest), budget):
        raise InputError(f"The budget cannot be met: within the caps, the cheapest plan costs {least:,.6g}.")
    return cheapest


def _check_caps(allowed: Bools, caps: Floats, names: Sequence[str]) -> None:
    if caps.sum() < len(allowed):
        raise InputError(f"The caps allow {caps.sum():,.0f} rows in all, and there are {len(allowed):,}.")
    forced = allowed[allowed.sum(axis=1) == 1].sum(axis=0)
    if len(over := np.flatnonzero(forced > caps)):
        name = names[over[0]]
        raise InputError(f"The cap on {name!r} cannot be met: {forced[over[0]]:,} rows have no other action.")


def _distinct_row_codes(table: Floats) -> Ints:
    as_bytes = np.ascontiguousarray(table).view(f"V{table.itemsize * table.shape[1]}")
    return np.unique(as_bytes.ravel(), return_inverse=True)[1]


def _margins(net: Floats, action: int) -> Floats:
    """What each row would lose without the action."""
    return np.asarray(net[:, action] - np.delete(net, action, axis=1).max(axis=1, initial=-1e100))


def _cap_prices(
    scores: Floats, prices: Floats, budget: float, caps: Floats, rate: float
) -> tuple[Floats, float]:
    """The shadow prices of the caps and of the budget, in units of score, by coordinate descent."""
    cap_prices = np.zeros(len(caps))
    capped = np.flatnonzero(caps < len(scores))
    rounds = _PRICING_ROUNDS if len(capped) > 1 or budget < np.inf else 1
    for _ in range(rounds):
        before = cap_prices.copy()
        for action in capped.tolist():
            cap_prices[action] = 0
            cap = int(caps[action])
            losses = _margins(scores - cap_prices - rate * prices, action)
            cap_prices[action] = max(-np.partition(-losses, cap)[cap], 0)
        if np.abs(cap_prices - before).max() <= _SETTLED * cap_prices.max():
            break
        rate = _allocate_budget(scores - cap_prices, prices, budget, fill=False)[1]
    return cap_prices, rate


def _allocate_by_barring(
    scores: Floats, prices: Floats, budget: float, caps: Floats, cap_prices: Floats, rate: float
) -> Ints | None:
    """A plan in which a capped action goes to the rows that gain most by it, or None if that fails."""
    scores = scores.copy()
    while np.isfinite(scores).any(axis=1).all():
        try:
            chosen = _allocate_budget(scores, prices, budget)[0]
        except InputError:
            break
        if not len(over := np.flatnonzero(np.bincount(chosen, minlength=len(caps)) > caps)):
            return chosen
        order = np.argsort(-_margins(scores - cap_prices - rate * prices, int(over[0])), kind="stable")
        scores[order[int(caps[over[0]]) :], over[0]] = -np.inf
    return None


def _allocate_budget(
    scores: Floats, prices: Floats, budget: float, *, fill: bool = True
) -> tuple[Ints, float]:
    """The greedy plan for a budget alone, and its shadow price: the score that one more unit would buy."""
    chosen = best_allowed(scores, None)
    if _fits(_cost(prices, chosen), budget):
        return chosen, 0.0
    steps = Steps.of(scores, prices)
    chosen = steps.start
    if not _fits(spent := _cost(prices, chosen), budget):
        raise InputError(
            f"The budget cannot be met: the cheapest actions that are open cost {spent:,.6g} in all."
        )
    rate = max(float(steps.slopes[min(steps.affordable(budget - spent), len(steps.slopes) - 1)]), 0.0)
    # Where the next step is too dear, what is left goes to cheaper ones.
    while fill:
        extra = prices - paid(prices, chosen)[:, None]
        left = budget - _cost(prices, chosen)
        affordable = (extra >= 0) & (extra <= max(left, 0) + 1e-12 * abs(budget))
        steps = Steps.of(np.where(affordable, scores, -np.inf), prices)
        count = min(steps.affordable(left + 1e-12 * abs(budget)), steps.worthwhile)
        while count and not _fits(_cost(prices, steps.after(count)), budget):
            count -= 1
        if not count:
            break
        chosen = steps.after(count)
    return chosen, rate


class Limits(NamedTuple):
    prices: Floats
    budget: float
    caps: Floats
    names: Sequence[str]


def plan_within(
    scores: Floats, explorable: Bools, limits: Limits, epsilon: float, random: Random
) -> tuple[Ints, Floats]:
    """Actions within the limits, and their propensities. Room to explore is set aside before any draw."""
    prices, budget, caps, names = limits
    plan = allocate(scores, *limits)  # If the limits alone are at fault, it says how.
    if not epsilon:
        return plan, np.ones(len(scores))
    explorable = explorable & (caps > 0)
    sizes = explorable.sum(axis=1)

    def room(limit: float, costs: Floats, what: str) -> float:
        """The limit that is left for the plan: `(limit - reserve for exploring) / (1 - epsilon)`."""
        costs = np.broadcast_to(costs, scores.shape)
        if limit >= costs.max(axis=1).sum():
            return np.inf
        ranges = np.ptp(costs, axis=1)
        spread = math.sqrt(ranges @ ranges * min(epsilon * (1 - 1 / len(caps)), 0.25))
        # A row with nothing to explore keeps its planned action, which may be its dearest.
        explored = np.where(sizes, (explorable * costs).sum(axis=1) / sizes.clip(1), costs.max(axis=1))
        reserve = epsilon * explored.sum() + _RESERVE_DEVIATIONS * spread + ranges.max() * 2
        if limit < reserve + (1 - epsilon) * costs.min(axis=1).sum():
            raise InputError(
                f"{what} cannot be met with --epsilon {epsilon:g}: exploring alone may take "
                f"{reserve:,.4g}. Lower --epsilon."
            )
        return float((limit - reserve) / (1 - epsilon)) if epsilon < 1 else np.inf

    plan_caps = [
        room(cap, 1.0 * (np.arange(len(caps)) == n), f"The cap on {names[n]!r}") if cap else 0
        for n, cap in enumerate(caps)
    ]
    plan_budget = room(budget, prices, "The budget")
    try:
        plan = allocate(scores, prices, plan_budget, np.floor(plan_caps), names)
    except InputError:
        raise InputError(f"The limits leave no room for --epsilon {epsilon:g}. Lower it.") from None
    while True:
        actions, propensities = epsilon_greedy(plan, explorable, epsilon).draw(random)
        counts = np.bincount(actions, minlength=len(caps))
        if _fits(_cost(prices, actions), budget) and (counts <= caps).all():
            return actions, propensities

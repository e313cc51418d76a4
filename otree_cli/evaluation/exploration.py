"""Explore within a budget and caps, with true propensities."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from otree_cli.core.actions import ActionSet
from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.distributions import Certain, Explored
from otree_cli.core.errors import InputError
from otree_cli.core.seeds import Random
from otree_cli.evaluation.budget import allocate, within

_MARGIN = 4
"""Standard deviations. A draw then breaks a limit, and is made again, about once in 10,000 times at most."""


class Limits(NamedTuple):
    prices: Floats
    budget: float
    caps: Floats
    names: Sequence[str]


def plan_within(
    scores: Floats, allowed: Bools, limits: Limits, epsilon: float, random: Random
) -> tuple[Ints, Floats]:
    """The plan leaves room for exploring and ignores the draws, which keeps the propensities true."""
    prices, budget, caps, names = limits
    plan = allocate(scores, *limits)  # If the limits alone are at fault, it says how.
    if not epsilon:
        return plan, np.ones(len(scores))
    allowed = allowed & (caps > 0)
    shares = (allowed / allowed.sum(axis=1, keepdims=True)).sum(axis=0)

    def room(limit: float, costs: Floats, what: str) -> float:
        if limit >= len(scores) * costs.max():
            return np.inf
        spread = np.ptp(costs) * math.sqrt(len(scores) * min(epsilon * (1 - 1 / len(costs)), 0.25))
        reserve = epsilon * shares @ costs + _MARGIN * spread + np.ptp(costs) * 2
        if limit < reserve + (1 - epsilon) * len(scores) * costs.min():
            raise InputError(
                f"{what} cannot be met with --epsilon {epsilon:g}: exploring alone may take "
                f"{reserve:,.4g}. Lower --epsilon."
            )
        return float((limit - reserve) / (1 - epsilon)) if epsilon < 1 else np.inf

    planned = [
        room(cap, 1.0 * (np.arange(len(caps)) == n), f"The cap on {names[n]!r}") if cap else 0
        for n, cap in enumerate(caps)
    ]
    amount = room(budget, prices, "The budget")
    try:
        plan = allocate(scores, prices, amount, np.floor(planned), names)
    except InputError:
        raise InputError(f"The limits leave no room for --epsilon {epsilon:g}. Lower it.") from None
    while True:
        actions, chances = Explored(Certain(plan), ActionSet(len(caps), allowed), epsilon).draw(random)
        counts = np.bincount(actions, minlength=len(caps))
        if within(math.fsum(prices[actions]), budget) and (counts <= caps).all():
            return actions, chances

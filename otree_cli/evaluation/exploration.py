"""Explore among the allowed actions, with true propensities, and within any limits."""

import math
from collections.abc import Sequence

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.seeds import Random
from otree_cli.evaluation.budget import allocate, within

_MARGIN = 4
"""Standard deviations. A draw then breaks a limit, and is made again, about once in 10,000 times at most."""


def explore_allowed(
    greedy: Ints, allowed: Bools | None, count: int, epsilon: float, random: Random
) -> tuple[Ints, Floats]:
    """Replace each action, with chance `epsilon`, by a uniform allowed one. Also returns the chances."""
    draws = random.random_sample(len(greedy)) / epsilon  # One draw a row, so that chunking changes nothing.
    sizes = count if allowed is None else allowed.sum(axis=1)
    picks = np.minimum((np.minimum(draws, 1) * sizes).astype(np.intp), sizes - 1)
    if allowed is not None:
        picks = (allowed.cumsum(axis=1) > picks[:, None]).argmax(axis=1)
    actions = np.where(draws < 1, picks, greedy)
    return actions, epsilon / sizes + (1 - epsilon) * (actions == greedy)


def plan_within(
    scores: Floats,
    allowed: Bools,
    prices: Floats,
    budget: float,
    caps: Floats,
    names: Sequence[str],
    epsilon: float,
    random: Random,
) -> tuple[Ints, Floats]:
    """The plan leaves room for exploring and ignores the draws, which keeps the propensities true."""
    if not epsilon:
        return allocate(scores, prices, budget, caps, names), np.ones(len(scores))
    allocate(scores, prices, budget, caps, names)  # If the limits alone are at fault, it says how.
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
        actions, chances = explore_allowed(plan, allowed, len(caps), epsilon, random)
        counts = np.bincount(actions, minlength=len(caps))
        if within(math.fsum(prices[actions]), budget) and (counts <= caps).all():
            return actions, chances

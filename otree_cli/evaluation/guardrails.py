"""Whether a policy or an action keeps its guardrails, and the prices that make a learned policy keep them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.log import Form, Log
from otree_cli.evaluation.intervals import TAIL, Mean
from otree_cli.logs.outcomes import Guardrail
from otree_cli.logs.roles import Roles

Status = Literal["held", "broken", "unknown"]
Attempt = TypeVar("Attempt")
_SEARCH_TAIL = 0.005
"""The search tries several prices and could be lucky with one, so it asks for more than `held` does."""
_GROWTH = 2.5
_MOST_RISES = 5
_HALVINGS = 4


@dataclass(frozen=True)
class Guarded:
    """A guardrail, and estimates of its outcome's mean less the control's, which must all clear it."""

    guardrail: Guardrail
    changes: Sequence[Mean]
    trusted: bool

    def status(self, tail: float = TAIL) -> Status:
        intervals = [change.interval(tail, tail) for change in self.changes]
        margins = [interval.plus(-self.guardrail.bound).times(self.guardrail.sign) for interval in intervals]
        exact = not any(change.error for change in self.changes)
        if all(margin.low >= 0 for margin in margins) and (self.trusted or exact):
            return "held"
        return "broken" if margins[0].high < 0 and self.trusted else "unknown"

    @property
    def seems_held(self) -> bool:
        """Whether the estimates clear the bound, whatever their intervals."""
        return all(self.guardrail.sign * (c.value - self.guardrail.bound) >= 0 for c in self.changes)


def worst(statuses: Sequence[Status]) -> Status:
    order: list[Status] = ["held", "unknown", "broken"]
    return max(statuses, key=order.index, default="held")


def with_guardrail_prices(log: Log[Form], roles: Roles) -> Log[Form]:
    """The log that a policy learns: each guardrail's outcome joins the reward at its price."""
    for guardrail in roles.guardrails:
        outcomes = log.outcome(roles.outcomes.index(guardrail.column)).rewards
        log = log.with_rewards(log.rewards + guardrail.sign * guardrail.price * outcomes)
    return log


def price_guardrails(
    attempt: Callable[[Floats], tuple[Attempt, list[Guarded], float]], count: int
) -> Attempt:
    """Raise each guardrail's price until its bound holds, and then seek the lowest prices at which all do.

    `attempt` trains at these prices. It also gives the size of what the policy gains, from which the search
    starts. If no interval ever clears its bound, the first estimate that does is taken.
    """

    def unmet(guarded: list[Guarded]) -> Floats:
        return np.array([guard.status(_SEARCH_TAIL) != "held" for guard in guarded], float)

    prices = lower = np.zeros(count)
    fit, guarded, gain_size = attempt(prices)
    changes = [guard.changes[0] for guard in guarded]
    break_even = np.array([gain_size / (max(abs(change.value), change.error) or 1) for change in changes])
    fallback = None
    for rise in range(_MOST_RISES + 1):
        if not unmet(guarded).any():
            break
        if fallback is None and all(guard.seems_held for guard in guarded):
            fallback = fit
        if rise == _MOST_RISES:
            return fit if fallback is None else fallback
        lower = prices
        prices = np.where(unmet(guarded), np.maximum(_GROWTH * prices, break_even), prices)
        fit, guarded, _ = attempt(prices)
    for _ in range(_HALVINGS if prices.any() else 0):
        middle = (lower + prices) / 2
        cheaper, guarded, _ = attempt(middle)
        if unmet(guarded).any():
            lower = middle
        else:
            prices = middle
            fit = cheaper
    return fit

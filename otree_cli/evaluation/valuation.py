"""One value for each policy, on all the rows. Every gain in a report is a difference of such values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from otree_cli.evaluation.intervals import Interval, Mean, Sums
from otree_cli.evaluation.tally import Tally


@dataclass
class Valuation:
    """The policies' values of one outcome. An action is a number, and None stands for going on as logged."""

    tally: Tally
    anchor: int | None
    """Where only some rows are held out, a policy is worth this action, plus its gain over it on those."""
    constant: int | None
    """The action that the first policy gives to everyone, if it does. It is then worth just as much."""

    def value(self, policy: int = 0) -> Mean:
        return self.tally.whole.mean(self._sums(policy), self._fold_variance(policy))

    def gain(self, action: int | None, extra_variance: float = 0.0, policy: int = 0) -> Mean:
        """A policy's gain over always taking an action."""
        whole = self.tally.whole
        sums = self._sums(policy)
        gaps = sums - whole.always(action)
        if np.abs(gaps.groups).max() <= 1e-9 * np.abs(sums.groups).max():  # One policy, but for rounding.
            gaps *= 0
            if not policy and action is not None and action == self.constant:
                return Mean(0.0, 0.0)
        return whole.mean(gaps, self._fold_variance(policy) + extra_variance)

    def lead(self, policy: int) -> Mean:
        """How much better the first policy is than another."""
        return self.tally.whole.mean(self._sums(0) - self._sums(policy))

    def other_estimates(self) -> dict[str, Interval]:
        """The held-out rows' other estimates, moved as far as the doubly robust one is from its own there."""
        held_out = self.tally.valuation
        shift = self.value().value - held_out.mean(held_out.policy()).value
        return {name: estimate.plus(shift) for name, estimate in held_out.estimates().items()}

    def _sums(self, policy: int) -> Sums:
        whole = self.tally.whole
        held_out = self.tally.valuation
        if not policy and self.constant is not None:
            return whole.always(self.constant)
        if held_out is whole:
            return whole.policy(policy)
        gaps = held_out.policy(policy) - held_out.always(self.anchor)
        gain = gaps.total / held_out.sums("count").total
        # These sums have the mean of the anchor plus the gain, and the noise of both.
        noise = (gaps - held_out.sums("count") * gain) * self._scale
        return whole.always(self.anchor) + whole.sums("count") * gain + noise

    def _fold_variance(self, policy: int) -> float:
        if policy or self.constant is not None:
            return 0.0
        return self.tally.valuation.fold_variance * self._scale**2

    @cached_property
    def _scale(self) -> float:
        return self.tally.whole.sums("count").total / self.tally.valuation.sums("count").total

"""What a log's tallies say of its actions and its policy, from which verdict.py makes a report."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.evaluation.effects import LOGGED, find_control, stated_action
from otree_cli.evaluation.guardrails import Guarded, Status, worst
from otree_cli.evaluation.intervals import TAIL, Interval, Mean, contenders, tails_over_best
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.tally import Tallies, Tally
from otree_cli.evaluation.valuation import Valuation
from otree_cli.io.spelling import match_labels
from otree_cli.logs.options import LogOptions
from otree_cli.logs.outcomes import Guardrail
from otree_cli.logs.roles import Roles


@dataclass
class Evaluator:
    """Picks the control and the best action, and values the policy.

    An action is a number here, and None stands for going on as logged.
    """

    tallies: Tallies
    actions: list[str]
    roles: Roles
    options: LogOptions
    prices: Floats
    supported: Bools
    """The actions that had a chance on nearly every row. Under adaptive weights, some times do not count."""
    withdrawn: Bools
    earlier_control: str | None
    learned: bool
    """Whether the policy was learned from the rows that it is evaluated on."""
    saved: tuple[ScoredLog, Ints] | None
    """Some of the rows, and what the policy that `fit` saves chooses for them."""

    @property
    def tally(self) -> Tally:
        return self.tallies.reward

    @cached_property
    def known(self) -> Bools:
        """The actions for which the log can show what giving them to everyone would do."""
        tally = self.tally
        return np.asarray((tally.counts > 0) & tally.always_allowed & self.supported & tally.named)

    @cached_property
    def _stated(self) -> int | None:
        stated = self.options.baseline
        return None if stated is None else stated_action(stated, self.actions, self.tally)

    @cached_property
    def control(self) -> int | None:
        if self._stated is not None or self.options.baseline == LOGGED:
            return self._stated
        candidates = self.known & self.tally.nameable
        earlier = match_labels([self.earlier_control or ""], self.actions)[0]
        if earlier >= 0 and candidates[earlier]:
            return earlier
        tally = self.tally
        return find_control(self.actions, self.known & tally.has_rows, candidates, tally.counts, self.prices)

    @cached_property
    def retired(self) -> Bools:
        """The withdrawn actions, if two others went on. One can always go back to the control."""
        retired = self.withdrawn & (np.arange(len(self.actions)) != self.control)
        return np.asarray(retired & ((self.known & ~self.withdrawn).sum() >= 2))

    @cached_property
    def statuses(self) -> dict[int, Status]:
        nameable = np.flatnonzero(self.known & self.tally.nameable & ~self.retired).tolist()
        return {action: self._keeps_guardrails(action) for action in nameable}

    @property
    def contenders(self) -> list[int]:
        """The actions that may be recommended for everyone."""
        return [action for action, status in self.statuses.items() if status == "held"]

    @cached_property
    def best(self) -> int | None:
        return max(self.contenders, key=lambda action: self.tally.whole.always(action).total, default=None)

    @cached_property
    def picked(self) -> bool:
        """Whether the log itself picked the baseline, as the best."""
        if self.options.baseline is None:
            return not self.roles.guardrails and self.best is not None
        return self._stated is None and self.options.baseline != LOGGED and self.best is not None

    @property
    def baseline(self) -> int | None:
        if self.picked:
            return self.best
        return self.control if self.roles.guardrails else self._stated

    @cached_property
    def shares(self) -> Floats:
        """The share of the rows that the policy gives each action. For `fit`, it is the saved policy."""
        counts = np.bincount(self.saved[1], minlength=len(self.actions)) if self.saved else self.tally.chosen
        return np.asarray(counts / counts.sum())

    @cached_property
    def constant(self) -> int | None:
        """The action that the policy gives to everyone, if it does."""
        action = int(self.shares.argmax())
        return action if self.shares[action] == 1 and self.tally.named and not self._is_stochastic else None

    @property
    def _is_stochastic(self) -> bool:
        return self.options.probability is not None or self.options.epsilon is not None

    def valuation(self, tally: Tally) -> Valuation:
        anchor = self.best
        if tally.periods and self.known.any():  # A bandit may have starved the best in the held-out rows.
            anchor = int(np.where(self.known, tally.chosen, -1).argmax())
        return Valuation(tally, anchor, self.constant)

    def gain_over(self, action: int | None) -> Interval:
        return self.policy_interval(self.valuation(self.tally).gain(action))

    def policy_interval(self, mean: Mean) -> Interval:
        """The interval of the policy's value or gain, which may rest on an action that the log picked."""
        rests_on_best = self.constant is not None or self.tally.valuation is not self.tally.whole
        below = self.tail_below_best if self.learned and rests_on_best else TAIL
        return mean.interval(below).reaching(self.understatement)

    @cached_property
    def _gaps_to_best(self) -> list[Mean]:
        return [self.tally.whole.effect(action, self.best) for action in self.contenders]

    @property
    def tail_below_best(self) -> float:
        """The best of three or more close actions is overestimated, so its interval reaches further down."""
        return TAIL / max(1, contenders(self._gaps_to_best) - 1)

    @cached_property
    def understatement(self) -> float:
        """How much better the saved policy may be than those that were judged, which had learned less."""
        tally = self.tally
        if self.constant is not None:
            return 0.0
        if not tally.periods or not self.saved:
            return self.tallies.learning.understatement
        # An action that came late was not among their choices at all.
        moved = self.shares - tally.chosen / tally.chosen.sum()
        actions = np.flatnonzero(moved).tolist()
        lead = sum(moved[action] * tally.whole.always(action).total for action in actions)
        return max(self.tallies.learning.understatement, float(lead / tally.whole.sums("count").total))

    def guarded(self, policy: int = 0) -> list[Guarded]:
        """A policy's guardrails. The saved policy's own choices on some rows must keep them too."""
        sample, chosen = self.saved or (None, None)
        guards = []
        for guardrail in self.roles.guardrails:
            tally = self._tally_of(guardrail)
            changes = [self.valuation(tally).gain(self.control, tally.unseen_variance, policy)]
            if sample and chosen is not None and self.constant is None:
                outcome = sample.outcome(self.roles.outcomes.index(guardrail.column))
                base = outcome.log.rewards
                if self.control is not None:
                    base = outcome.dr_scores(np.full(len(chosen), self.control))
                mean = outcome.mean(outcome.dr_scores(chosen) - base, tally.unseen_variance)
                changes.append(replace(mean, error=mean.error * math.sqrt(len(outcome.log) / tally.rows)))
            guards.append(Guarded(guardrail, changes, tally.is_enough))
        return guards

    @property
    def gain_size(self) -> float:
        """The size of the policy's gain over the control."""
        gain = self.valuation(self.tally).gain(self.control)
        return max(abs(gain.value), gain.error) or self.tally.reward_deviation or 1.0

    def _tally_of(self, guardrail: Guardrail) -> Tally:
        return self.tallies.outcomes[self.roles.outcomes.index(guardrail.column)]

    def _keeps_guardrails(self, action: int) -> Status:
        statuses = []
        for guardrail in self.roles.guardrails:
            tally = self._tally_of(guardrail)
            change = Mean(0.0, 0.0)
            if action != self.control:
                change = tally.whole.effect(action, self.control, tally.unseen_variance)
            tail = TAIL / max(1, self.known.sum() - 1)
            statuses.append(Guarded(guardrail, [change], tally.is_enough).status(tail))
        return worst(statuses)

    def targeting(self) -> Interval | None:
        if self.best is None:
            return None
        tails = tails_over_best(self._gaps_to_best, self.learned)
        return self.valuation(self.tally).gain(self.best).interval(*tails).reaching(self.understatement)

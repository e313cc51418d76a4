"""From tallies to a report: the gain, the guardrails and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.errors import Caution, LogWarning
from otree_cli.evaluation.effects import LOGGED, Effects, find_control, stated_action
from otree_cli.evaluation.explanation import Recommendation
from otree_cli.evaluation.finding import with_finding
from otree_cli.evaluation.guardrails import Guarded, Status, worst
from otree_cli.evaluation.intervals import TAIL, Interval, Mean, contenders, tails_over_best
from otree_cli.evaluation.recommendation import recommending
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.report_data import (
    ActionSummary,
    Comparison,
    OutcomeSummary,
    SegmentSummary,
    Verdict,
)
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.sufficiency import (
    INSUFFICIENT,
    negligible_gain,
    rows_to_settle,
    rows_to_show,
    tally_warnings,
)
from otree_cli.evaluation.tally import LEAST_EVENTS, Tallies, Tally
from otree_cli.evaluation.valuation import Valuation
from otree_cli.io.spelling import match_labels, sorted_labels
from otree_cli.logs.options import LogOptions
from otree_cli.logs.outcomes import Guardrail
from otree_cli.logs.roles import Roles

_WRONG_ASSIGNMENT = {"not_uniform", "weights_off", "unbalanced", "drifting_split", "no_overlap"}
_WRONG_ROWS = {"repeated_rows", "uneven_units", "biased_losses"}
_WRONG_REWARDS = {"summed_rewards", "before_assignment"}
WITHHOLDING = frozenset(
    {"leak", "sorted_log", "training_log", "crossed_units", *_WRONG_REWARDS, *_WRONG_ROWS, *_WRONG_ASSIGNMENT}
)
_EXPLAINS = dict.fromkeys(_WRONG_ROWS, _WRONG_ASSIGNMENT | {"near_even_split"}) | {
    "few_rewards": {"no_overlap"},
    "crossed_units": {"duplicated_rows", "uneven_units"},
}
"""A warning hides those that are only its symptoms, whose advice would mislead."""


@dataclass
class Evaluator:
    """Makes a `Report` of tallies. An action is a number here, and None stands for going on as logged."""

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
        return find_control(self.actions, candidates, self.tally.counts, self.prices)

    @cached_property
    def retired(self) -> Bools:
        """The withdrawn actions, if two others went on. One can always go back to the control."""
        retired = self.withdrawn & (np.arange(len(self.actions)) != self.control)
        return np.asarray(retired & ((self.known & ~self.withdrawn).sum() >= 2))

    @cached_property
    def _statuses(self) -> dict[int, Status]:
        nameable = np.flatnonzero(self.known & self.tally.nameable & ~self.retired).tolist()
        return {action: self._keeps_guardrails(action) for action in nameable}

    @property
    def contenders(self) -> list[int]:
        """The actions that may be recommended for everyone."""
        return [action for action, status in self._statuses.items() if status == "held"]

    @cached_property
    def best(self) -> int | None:
        return max(self.contenders, key=lambda action: self.tally.whole.always(action).total, default=None)

    @cached_property
    def _picked(self) -> bool:
        """Whether the log itself picked the baseline, as the best."""
        if self.options.baseline is None:
            return not self.roles.guardrails and self.best is not None
        return self._stated is None and self.options.baseline != LOGGED and self.best is not None

    @property
    def baseline(self) -> int | None:
        if self._picked:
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

    def _valuation(self, tally: Tally) -> Valuation:
        anchor = self.best
        if tally.periods and self.known.any():  # A bandit may have starved the best in the held-out rows.
            anchor = int(np.where(self.known, tally.chosen, -1).argmax())
        return Valuation(tally, anchor, self.constant)

    def gain_over(self, action: int | None) -> Interval:
        return self._policy_interval(self._valuation(self.tally).gain(action))

    def _policy_interval(self, mean: Mean) -> Interval:
        """The interval of the policy's value or gain, which may rest on an action that the log picked."""
        rests_on_best = self.constant is not None or self.tally.valuation is not self.tally.whole
        below = self._tail_below_best if self.learned and rests_on_best else TAIL
        return mean.interval(below).reaching(self._understatement)

    @cached_property
    def _gaps_to_best(self) -> list[Mean]:
        return [self.tally.whole.effect(action, self.best) for action in self.contenders]

    @property
    def _tail_below_best(self) -> float:
        """The best of three or more close actions is overestimated, so its interval reaches further down."""
        return TAIL / max(1, contenders(self._gaps_to_best) - 1)

    @property
    def _understatement(self) -> float:
        return self.tallies.learning.understatement if self.constant is None else 0.0

    def guarded(self, policy: int = 0) -> list[Guarded]:
        """A policy's guardrails. The saved policy's own choices on some rows must keep them too."""
        sample, chosen = self.saved or (None, None)
        guards = []
        for guardrail in self.roles.guardrails:
            tally = self._tally_of(guardrail)
            changes = [self._valuation(tally).gain(self.control, tally.unseen_variance, policy)]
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
        gain = self._valuation(self.tally).gain(self.control)
        return max(abs(gain.value), gain.error) or self.tally.reward_deviation or 1.0

    def report(self, warnings: list[LogWarning], policies: Sequence[str]) -> Report:
        tally = self.tally
        roles = self.roles
        whole = tally.whole
        valuation = self._valuation(tally)
        sign = roles.sign
        baseline = self.baseline
        warnings = warnings + tally_warnings(tally, self.actions, roles, baseline)
        serious = [warning.code for warning in warnings if not isinstance(warning, Caution)]
        explained = set().union(*(_EXPLAINS.get(code, ()) for code in serious))
        warnings = [warning for warning in warnings if warning.code not in explained]
        codes = set(serious) - explained
        targeting = self._targeting()
        gain = targeting if targeting and self._picked else self.gain_over(baseline)
        verdict = _verdict(gain, codes)
        best = Mean(math.nan, math.nan) if self.best is None else whole.mean(whole.always(self.best))
        effects = Effects.of(tally, self.known, self.control)
        differences, lifts = effects.named(self.actions, sign)
        statuses: dict[str, Status] = {}
        for guard in self.guarded():
            status = "unknown" if verdict == "withheld" else guard.status()
            statuses[guard.guardrail.column] = worst([status, statuses.get(guard.guardrail.column, "held")])
        least_effect = self._least_effect()
        needed = None
        if least_effect and verdict != "withheld":
            needed = rows_to_show(tally, least_effect)
        elif verdict == "no_gain" and "identical_actions" not in codes:
            needed = rows_to_settle(tally, gain, valuation.gain(baseline).error)
        others = valuation.other_estimates().items()
        estimates = {name: value.reaching(self._understatement) for name, value in others}
        estimates["dr"] = self._policy_interval(valuation.value())
        report = Report(
            rows=tally.rows,
            effective_sample_size=self._effective_sample_size(),
            estimates={name: value.times(sign) for name, value in estimates.items()},
            logged=whole.mean(whole.always(None)).interval().times(sign),
            best_constant=best.interval(self._tail_below_best).times(sign),
            best_action=None if self.best is None else self.actions[self.best],
            gain=gain,
            gain_over_logged=self.gain_over(None),
            action_shares=dict(zip(self.actions, self.shares.tolist(), strict=True)),
            verdict=verdict,
            warnings=warnings,
            actions=self._action_summaries(),
            outcome=f"{roles.measure} net of prices" if self.prices.any() else roles.measure,
            is_cost=roles.is_cost,
            baseline=self._name(baseline),
            effects=self._against_baseline(),
            units=whole.units if roles.unit else tally.rows,
            unit=roles.unit,
            time=roles.time,
            rows_needed=needed,
            comparisons=self._comparisons(policies),
            control=self._name(self.control),
            control_effects=differences,
            lifts=lifts,
            targeting=targeting,
            recommendation=Recommendation("none", None),
            outcomes=self._outcomes(),
            guardrails=statuses,
            segments=self._segments(),
            min_effect=least_effect,
            barred_actions=self._barred(),
            negligible=least_effect or negligible_gain(tally),
        )
        if not report.is_trusted:
            return report
        report = recommending(report, whole, effects, self.control, self._statuses)
        return with_finding(report, tally, [self.actions[action] for action in np.flatnonzero(self.retired)])

    def _effective_sample_size(self) -> float:
        """The policy's; or the control's, if a log whose propensities change left that less."""
        size = self.tally.effective_sample_size
        if self.tally.periods and self.control is not None:
            return min(size, float(self.tally.effective_rows[self.control]))
        return size

    def _least_effect(self) -> float | None:
        """--min-effect as an amount. A percentage of a mean that may be 0 gives None."""
        whole = self.tally.whole
        mean = whole.mean(whole.always(self.control)).interval()
        return self.options.least_effect(0.0 if mean.low <= 0 <= mean.high else mean.value) or None

    def _barred(self) -> dict[str, Status]:
        whole = self.tally.whole
        best = -math.inf if self.best is None else whole.always(self.best).total
        return {
            self.actions[action]: status
            for action, status in self._statuses.items()
            if status != "held" and whole.always(action).total > best
        }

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

    def _targeting(self) -> Interval | None:
        if self.best is None:
            return None
        tails = tails_over_best(self._gaps_to_best, self.learned)
        return self._valuation(self.tally).gain(self.best).interval(*tails).reaching(self._understatement)

    def _against_baseline(self) -> dict[str, Interval | None]:
        tally = self.tally
        listed = np.flatnonzero(tally.has_rows & tally.always_allowed & tally.named).tolist()
        count = int(self.known.sum())
        others = count - (self.baseline is not None)
        # A baseline that the log picked could have been any action, so every pair counts as a comparison.
        tail = TAIL / max(1, count * others / 2 if self._picked else others)
        effects: dict[str, Interval | None] = {}
        for action in listed:
            effect = tally.whole.effect(action, self.baseline).interval(tail, tail)
            effects[self.actions[action]] = effect.times(self.roles.sign) if self.known[action] else None
        return effects

    def _action_summaries(self) -> list[ActionSummary]:
        tally = self.tally
        means = (self.roles.sign * tally.means + 0.0).T.tolist()
        effective_rows = tally.effective_rows.tolist()
        summaries = []
        for action, name in enumerate(self.actions):
            rows = int(tally.counts[action])
            mean, raw_mean = means[action] if rows else (None, None)
            summaries.append(ActionSummary(name, rows, mean, raw_mean, effective_rows[action]))
        return summaries

    def _outcomes(self) -> dict[str, OutcomeSummary]:
        summaries = {}
        for name, tally in zip(self.roles.outcomes, self.tallies.outcomes, strict=True):
            effects, lifts = Effects.of(tally, self.known & tally.is_enough, self.control).named(self.actions)
            change = self._valuation(tally).gain(self.control, tally.unseen_variance)
            gain = change.interval() if tally.is_enough else None
            limits = [guardrail.limit for guardrail in self.roles.guardrails if guardrail.column == name]
            summaries[name] = OutcomeSummary(effects, lifts, gain, limits)
        return summaries

    def _segments(self) -> dict[str, SegmentSummary]:
        tallies = self.tallies.segments
        usable = [tally for tally in tallies.values() if tally.is_enough and tally.rare_rows >= LEAST_EVENTS]
        summaries = {}
        for name in sorted_labels(tallies):
            tally = tallies[name]
            effects = Effects({}, {})
            if tally in usable:
                effects = Effects.of(tally, self.known, self.control, len(usable))
            summaries[name] = SegmentSummary(tally.rows, *effects.named(self.actions, self.roles.sign))
        return summaries

    def _comparisons(self, policies: Sequence[str]) -> list[Comparison]:
        valuation = self._valuation(self.tally)
        tail = TAIL / max(1, len(policies) - 1)
        return [
            Comparison(
                name,
                valuation.value(number).interval().times(self.roles.sign),
                valuation.gain(self.baseline, policy=number).interval(),
                valuation.lead(number).interval(tail, tail),
                self.best is None or valuation.gain(self.best, policy=number).interval().low > 0,
                all(guard.status() == "held" for guard in self.guarded(policy=number)),
            )
            for number, name in enumerate(policies[1:], 1)
        ]

    def _name(self, action: int | None) -> str:
        return LOGGED if action is None else self.actions[action]


def _verdict(gain: Interval, codes: set[str]) -> Verdict:
    if "constant_reward" in codes:
        return "no_gain"
    if codes & WITHHOLDING:
        return "withheld"
    if codes & INSUFFICIENT:
        return "insufficient_data"
    return "gain" if gain.low > 0 else "no_gain"

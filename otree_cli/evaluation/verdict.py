"""From tallies to a report: the gain, the guardrails and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.errors import LogWarning
from otree_cli.evaluation.effects import LOGGED, Effects, find_control, stated_action
from otree_cli.evaluation.explanation import Recommendation
from otree_cli.evaluation.guardrails import Guarded, Status, worst
from otree_cli.evaluation.intervals import TAIL, Interval, Mean, tails_over_best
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
from otree_cli.evaluation.sufficiency import INSUFFICIENT, rows_to_settle, rows_to_show, tally_warnings
from otree_cli.evaluation.tally import LEAST_EVENTS, Tallies, Tally
from otree_cli.io.spelling import match_labels, sorted_labels
from otree_cli.logs.options import LogOptions
from otree_cli.logs.outcomes import Guardrail
from otree_cli.logs.roles import Roles

_WRONG_ASSIGNMENT = {"not_uniform", "weights_off", "unbalanced", "drifting_split", "no_overlap"}
_WRONG_ROWS = {"repeated_rows", "uneven_units", "biased_losses"}
WITHHOLDING = frozenset(
    {"leak", "sorted_log", "summed_rewards", "training_log", *_WRONG_ROWS, *_WRONG_ASSIGNMENT}
)
_EXPLAINS = {"few_rewards": {"no_overlap"}} | dict.fromkeys(
    _WRONG_ROWS, _WRONG_ASSIGNMENT | {"near_even_split"}
)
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
    """The actions that had a chance on nearly every row."""
    earlier_control: str | None
    learned: bool
    """Whether the policy was learned from the rows that it is evaluated on."""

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
    def _statuses(self) -> dict[int, Status]:
        nameable = np.flatnonzero(self.known & self.tally.nameable).tolist()
        return {action: self._keeps_guardrails(action) for action in nameable}

    @property
    def contenders(self) -> list[int]:
        """The actions that may be recommended for everyone."""
        return [action for action, status in self._statuses.items() if status == "held"]

    @cached_property
    def best(self) -> int | None:
        return max(self.contenders, key=lambda action: self.tally.whole.always(action).sum(), default=None)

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

    def guarded(self, saved: tuple[ScoredLog, Ints] | None = None, policy: int = 0) -> list[Guarded]:
        """The policy's guardrails. The `saved` policy's own choices on some rows must keep them too."""
        sample, chosen = saved or (None, None)
        guards = []
        for guardrail in self.roles.guardrails:
            tally = self._tally_of(guardrail)
            changes = [_gain(tally, self.control, tally.unseen_variance, policy)]
            if sample and chosen is not None and (chosen != self.control).any():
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
        gain = _gain(self.tally, self.control)
        return max(abs(gain.value), gain.error) or self.tally.reward_deviation or 1.0

    def report(
        self, warnings: list[LogWarning], policies: Sequence[str], saved: tuple[ScoredLog, Ints] | None
    ) -> Report:
        tally = self.tally
        roles = self.roles
        whole = tally.whole
        values = tally.valuation
        sign = roles.sign
        baseline = self.baseline
        warnings = warnings + tally_warnings(tally, self.actions, roles, baseline)
        explained = set().union(*(_EXPLAINS.get(warning.code, ()) for warning in warnings))
        warnings = [warning for warning in warnings if warning.code not in explained]
        understatement = self.tallies.learning.understatement
        targeting = self._targeting(understatement)
        gain = targeting if self._picked else None
        gain = gain or _gain(tally, baseline).interval().reaching(understatement)
        _, saved_choices = saved or (None, None)
        if gain.low > 0 and saved_choices is not None and (saved_choices == baseline).all():
            # The folds' policies departed from the baseline, and the one that is saved never does.
            gain = Interval(0.0, 0.0, 0.0)
            targeting = gain if baseline == self.best else targeting
        codes = {warning.code for warning in warnings}
        verdict = _verdict(gain, codes)
        best = Mean(math.nan, math.nan) if self.best is None else whole.mean(whole.always(self.best))
        # The earliest rows may have no choices, and another level of reward. The baseline shows the shift.
        shift = whole.mean(whole.always(baseline)).value - values.mean(values.always(baseline)).value
        logged = whole.mean(whole.sums("logged"))
        logged_shift = shift + values.mean(values.sums("logged")).value - logged.value
        effects = Effects.of(tally, self.known, self.control)
        differences, lifts = effects.named(self.actions, sign)
        count = len(self.actions)
        chosen = tally.chosen if saved_choices is None else np.bincount(saved_choices, minlength=count)
        statuses: dict[str, Status] = {}
        for guard in self.guarded(saved):
            status = "unknown" if verdict == "withheld" else guard.status()
            statuses[guard.guardrail.column] = worst([status, statuses.get(guard.guardrail.column, "held")])
        least_effect = self._least_effect()
        needed = None
        if least_effect and verdict != "withheld":
            needed = rows_to_show(tally, least_effect)
        elif verdict == "no_gain" and "identical_actions" not in codes:
            needed = rows_to_settle(tally, gain, _gain(tally, baseline).error)
        estimates = {name: value.plus(shift) for name, value in values.estimates().items()}
        report = Report(
            rows=tally.rows,
            effective_sample_size=tally.effective_sample_size,
            estimates={name: value.reaching(understatement).times(sign) for name, value in estimates.items()},
            logged=logged.interval().times(sign),
            best_constant=best.interval().times(sign),
            best_action=None if self.best is None else self.actions[self.best],
            gain=gain,
            gain_over_logged=_gain(tally, None).interval().plus(logged_shift).reaching(understatement),
            action_shares=dict(zip(self.actions, (chosen / chosen.sum()).tolist(), strict=True)),
            verdict=verdict,
            warnings=warnings,
            actions=self._action_summaries(),
            outcome=f"{roles.measure} net of prices" if self.prices.any() else roles.measure,
            is_cost=roles.is_cost,
            baseline=self._name(baseline),
            effects=self._against_baseline(),
            units=len(whole.sums("count")) if roles.unit else tally.rows,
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
        )
        if not report.is_trusted:
            return report
        return recommending(report, whole, effects, self.control, self._statuses)

    def _least_effect(self) -> float | None:
        """--min-effect as an amount. A percentage of a mean that may be 0 gives None."""
        whole = self.tally.whole
        mean = whole.mean(whole.always(self.control)).interval()
        return self.options.least_effect(0.0 if mean.low <= 0 <= mean.high else mean.value) or None

    def _barred(self) -> dict[str, Status]:
        whole = self.tally.whole
        best = -math.inf if self.best is None else whole.always(self.best).sum()
        return {
            self.actions[action]: status
            for action, status in self._statuses.items()
            if status != "held" and whole.always(action).sum() > best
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

    def _targeting(self, understatement: float) -> Interval | None:
        if self.best is None:
            return None
        gaps = [self.tally.whole.effect(action, self.best) for action in self.contenders]
        tails = tails_over_best(gaps, self.learned)
        return _gain(self.tally, self.best).interval(*tails).reaching(understatement)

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
        return [
            ActionSummary(name, int(rows), *(both if rows else (None, None)))
            for name, rows, both in zip(self.actions, tally.counts, means, strict=True)
        ]

    def _outcomes(self) -> dict[str, OutcomeSummary]:
        summaries = {}
        for name, tally in zip(self.roles.outcomes, self.tallies.outcomes, strict=True):
            effects, lifts = Effects.of(tally, self.known & tally.is_enough, self.control).named(self.actions)
            gain = _gain(tally, self.control, tally.unseen_variance).interval() if tally.is_enough else None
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
        values = self.tally.valuation
        tail = TAIL / max(1, len(policies) - 1)
        return [
            Comparison(
                name,
                values.mean(values.sums("dr", number)).interval().times(self.roles.sign),
                _gain(self.tally, self.baseline, policy=number).interval(),
                values.mean(values.sums("dr") - values.sums("dr", number)).interval(tail, tail),
                self.best is None or _gain(self.tally, self.best, policy=number).interval().low > 0,
                all(guard.status() == "held" for guard in self.guarded(policy=number)),
            )
            for number, name in enumerate(policies[1:], 1)
        ]

    def _name(self, action: int | None) -> str:
        return LOGGED if action is None else self.actions[action]


def _gain(tally: Tally, action: int | None, extra_variance: float = 0.0, policy: int = 0) -> Mean:
    """A policy's gain over always taking an action, on the held-out rows."""
    if not policy and action is not None and tally.chosen[action] == tally.chosen.sum():
        return Mean(0.0, 0.0)
    values = tally.valuation
    policy_sums = values.sums("dr", policy)
    gaps = policy_sums - values.always(action)
    if np.abs(gaps).max() < 1e-12 * np.abs(policy_sums).max():  # They are the same policy, but for rounding.
        gaps = np.zeros(len(gaps))
    return values.mean(gaps, values.fold_variance + extra_variance)


def _verdict(gain: Interval, codes: set[str]) -> Verdict:
    if "constant_reward" in codes:
        return "no_gain"
    if codes & WITHHOLDING:
        return "withheld"
    if codes & INSUFFICIENT:
        return "insufficient_data"
    return "gain" if gain.low > 0 else "no_gain"

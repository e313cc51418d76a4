"""From tallies to a judgement: the gain, the guardrails and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.errors import LogWarning
from otree_cli.evaluation.effects import LOGGED, Effects, find_control, stated_action, sums_of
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
from otree_cli.evaluation.sufficiency import INSUFFICIENT, rows_to_settle, rows_to_show, tally_warnings
from otree_cli.evaluation.tally import LEAST_EVENTS, Tallies, Tally
from otree_cli.evaluation.values import ScoredLog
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
_NOTHING = Recommendation("none", None)


@dataclass
class Evaluator:
    """An action is a number here, and None stands for going on as logged."""

    tallies: Tallies
    actions: list[str]
    roles: Roles
    options: LogOptions
    prices: Floats
    supported: Bools
    """The actions that had a chance on nearly every row."""
    earlier_control: str | None
    learned: bool
    """Whether the policy was learned from the rows that it is judged on."""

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
        found = []
        for guardrail in self.roles.guardrails:
            tally = self._tally_of(guardrail)
            changes = [_gain(tally, self.control, tally.unseen_variance, policy)]
            if saved and (saved[1] != self.control).any():
                own = saved[0].outcome(self.roles.outcomes.index(guardrail.column))
                control = None if self.control is None else np.full(len(own.log), self.control)
                change = own.robust(saved[1]) - (own.log.rewards if control is None else own.robust(control))
                mean = own.mean(change, tally.unseen_variance)
                changes.append(replace(mean, error=mean.error * math.sqrt(len(own.log) / tally.rows)))
            found.append(Guarded(guardrail, changes, tally.is_enough))
        return found

    @property
    def stake(self) -> float:
        """The size of the policy's gain over the control."""
        gain = _gain(self.tally, self.control)
        return max(abs(gain.value), gain.error) or self.tally.reward_spread or 1.0

    def report(
        self, warnings: list[LogWarning], policies: Sequence[str], saved: tuple[ScoredLog, Ints] | None
    ) -> Report:
        tally = self.tally
        roles = self.roles
        values = tally.valuation
        sign = roles.sign
        baseline = self.baseline
        warnings = warnings + tally_warnings(tally, self.actions, roles, baseline)
        explained = set().union(*(_EXPLAINS.get(warning.code, ()) for warning in warnings))
        warnings = [warning for warning in warnings if warning.code not in explained]
        later = self.tallies.learning.understatement
        targeting = self._targeting(later)
        gain = targeting if targeting and self._picked else _gain(tally, baseline).interval().reaching(later)
        if gain.low > 0 and saved and (saved[1] == baseline).all():
            # The folds' policies departed from the baseline, and the one that is saved never does.
            gain = Interval(0.0, 0.0, 0.0)
            targeting = gain if baseline == self.best else targeting
        codes = {warning.code for warning in warnings}
        verdict = _verdict(gain, codes)
        best = (
            Mean(math.nan, math.nan) if self.best is None else tally.whole.mean(tally.whole.always(self.best))
        )
        # The earliest rows may have no choices, and another level of reward. The baseline shows how much that
        # shifts.
        shift = (
            tally.whole.mean(sums_of(tally.whole, baseline)).value
            - values.mean(sums_of(values, baseline)).value
        )
        logged = tally.whole.mean(tally.whole.sums("logged"))
        logged_shift = shift + values.mean(values.sums("logged")).value - logged.value
        plain = Effects.of(tally, self.known, self.control)
        differences, lifts = plain.named(self.actions, sign)
        chosen = tally.chosen if saved is None else np.bincount(saved[1], minlength=len(self.actions))
        statuses: dict[str, Status] = {}
        for each in self.guarded(saved):
            status = "unknown" if verdict == "withheld" else each.status()
            statuses[each.guardrail.column] = worst([status, statuses.get(each.guardrail.column, "held")])
        least_effect = self._least_effect()
        needed = None
        if least_effect and verdict != "withheld":
            needed = rows_to_show(tally, least_effect)
        elif verdict == "no_gain" and "identical_actions" not in codes:
            needed = rows_to_settle(tally, gain, _gain(tally, baseline).error)
        found = Report(
            rows=tally.rows,
            effective_sample_size=tally.effective_sample_size,
            estimates={
                name: own.plus(shift).reaching(later).times(sign) for name, own in values.estimates().items()
            },
            logged=logged.interval().times(sign),
            best_constant=best.interval().times(sign),
            best_action=None if self.best is None else self.actions[self.best],
            gain=gain,
            gain_over_logged=_gain(tally, None).interval().plus(logged_shift).reaching(later),
            action_shares=dict(zip(self.actions, (chosen / chosen.sum()).tolist(), strict=True)),
            verdict=verdict,
            warnings=warnings,
            actions=self._action_summaries(),
            outcome=f"{roles.measure} net of prices" if self.prices.any() else roles.measure,
            is_cost=roles.is_cost,
            baseline=self._name(baseline),
            effects=self._against_baseline(),
            units=len(tally.whole.sums("count")) if roles.unit else tally.rows,
            unit=roles.unit,
            time=roles.time,
            rows_needed=needed,
            comparisons=self._comparisons(policies),
            control=self._name(self.control),
            control_effects=differences,
            lifts=lifts,
            targeting=targeting,
            recommendation=_NOTHING,
            outcomes=self._outcomes(),
            guardrails=statuses,
            segments=self._segments(),
            min_effect=least_effect,
            barred_actions=self._barred(),
        )
        if verdict not in ("gain", "no_gain"):
            return found
        return recommending(found, tally.whole, plain, self.control, self._statuses)

    def _least_effect(self) -> float | None:
        """A percentage of a mean that may be 0 is no amount."""
        whole = self.tally.whole
        mean = whole.mean(sums_of(whole, self.control)).interval()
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
                gap = tally.whole.always(action) - sums_of(tally.whole, self.control)
                change = tally.whole.mean(gap, tally.unseen_variance)
            tail = TAIL / max(1, self.known.sum() - 1)
            statuses.append(Guarded(guardrail, [change], tally.is_enough).status(tail))
        return worst(statuses)

    def _targeting(self, later: float) -> Interval | None:
        if self.best is None:
            return None
        whole = self.tally.whole
        gaps = [whole.mean(whole.always(action) - whole.always(self.best)) for action in self.contenders]
        return _gain(self.tally, self.best).interval(*tails_over_best(gaps, self.learned)).reaching(later)

    def _against_baseline(self) -> dict[str, Interval | None]:
        tally = self.tally
        listed = np.flatnonzero(tally.has_rows & tally.always_allowed & tally.named).tolist()
        count = int(self.known.sum())
        others = count - (self.baseline is not None)
        # A baseline that the log picked could have been any action, so every pair counts as a comparison.
        tail = TAIL / max(1, count * others / 2 if self._picked else others)
        base = sums_of(tally.whole, self.baseline)
        effects: dict[str, Interval | None] = {}
        for action in listed:
            effect = tally.whole.mean(tally.whole.always(action) - base).interval(tail, tail)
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
        found = {}
        for name, tally in zip(self.roles.outcomes, self.tallies.outcomes, strict=True):
            effects, lifts = Effects.of(tally, self.known & tally.is_enough, self.control).named(self.actions)
            gain = _gain(tally, self.control, tally.unseen_variance).interval() if tally.is_enough else None
            limits = [guardrail.limit for guardrail in self.roles.guardrails if guardrail.column == name]
            found[name] = OutcomeSummary(effects, lifts, gain, limits)
        return found

    def _segments(self) -> dict[str, SegmentSummary]:
        tallies = self.tallies.segments
        scored = [name for name, own in tallies.items() if own.is_enough and own.rare_rows >= LEAST_EVENTS]
        found = {}
        for name in sorted_labels(tallies):
            effects = Effects({}, {})
            if name in scored:
                effects = Effects.of(tallies[name], self.known, self.control, len(scored))
            found[name] = SegmentSummary(tallies[name].rows, *effects.named(self.actions, self.roles.sign))
        return found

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
                all(each.status() == "held" for each in self.guarded(policy=number)),
            )
            for number, name in enumerate(policies[1:], 1)
        ]

    def _name(self, action: int | None) -> str:
        return LOGGED if action is None else self.actions[action]


def _gain(tally: Tally, action: int | None, extra_variance: float = 0.0, policy: int = 0) -> Mean:
    """Of a policy, on the held-out rows, over always taking an action."""
    if not policy and action is not None and tally.chosen[action] == tally.chosen.sum():
        return Mean(0.0, 0.0)
    values = tally.valuation
    own = values.sums("dr", policy)
    gaps = own - sums_of(values, action)
    if np.abs(gaps).max() < 1e-12 * np.abs(own).max():  # They are the same policy, but for rounding.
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

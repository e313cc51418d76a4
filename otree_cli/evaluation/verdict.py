"""From a tally to a judgement: the baseline, the gain, each action's effect, warnings and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, LogWarning, check_choice, listing
from otree_cli.core.log import usable_actions
from otree_cli.evaluation.intervals import TAIL, Interval, Mean, Z
from otree_cli.evaluation.judgement import ActionSummary, Comparison, Judgement, Verdict
from otree_cli.evaluation.tally import Tally
from otree_cli.evaluation.values import Valuation
from otree_cli.io.spelling import match_labels, similar_labels
from otree_cli.logs.roles import Roles

LOGGED = "logged"
"""The baseline that goes on as the log did."""
_NEGLIGIBLE = 0.01
"""A gain below this share of the rewards' standard deviation is taken for none."""
_FOR_POWER = Z + NormalDist().inv_cdf(0.8)


@dataclass(frozen=True)
class Baseline:
    """What a policy must beat. With no `action`, that is the logging policy."""

    action: int | None
    best: int | None
    picked: bool
    """Whether the log itself picked it, as the best."""

    @classmethod
    def of(cls, tally: Tally, actions: list[str], stated: str | None) -> "Baseline":
        best = max(tally.nameable.tolist(), key=lambda action: tally.whole.always(action).sum(), default=None)
        if stated is not None and (named := match_labels([stated], actions)[0]) >= 0:
            if not tally.always_allowed[named]:
                raise InputError(f"--baseline {stated} is not allowed on every row. Use --baseline logged.")
            return cls(named, best, False)
        if stated is not None:
            check_choice("baseline", stated, [*actions, "best", LOGGED])
        return cls(None if stated == LOGGED else best, best, stated != LOGGED and best is not None)

    def sums(self, values: Valuation) -> Floats:
        return values.sums("logged") if self.action is None else values.always(self.action)


def judge_tally(
    tally: Tally,
    actions: list[str],
    roles: Roles,
    baseline: Baseline,
    warnings: list[LogWarning],
    policies: Sequence[str],
) -> Judgement:
    values = tally.valuation
    sign = roles.sign
    robust = tally.valuation.sums("dr")
    against = baseline.sums(tally.whole)
    comparable = (tally.counts > 0) & tally.always_allowed
    known = [] if baseline.best is None else np.flatnonzero(comparable).tolist()
    effects = {action: tally.whole.mean(tally.whole.always(action) - against) for action in known}
    same = baseline.action is not None and tally.chosen[baseline.action] == tally.chosen.sum()
    gain = Mean(0.0, 0.0) if same else values.mean(robust - baseline.sums(values), values.fold_variance)
    interval = gain.interval(*_tails([effects[a] for a in tally.nameable] if baseline.picked else []))
    # A baseline that the log picked could have been any action, so every pair counts as a comparison.
    others = len(known) if baseline.action is None else len(known) - 1
    pairs = len(known) * others / 2 if baseline.picked else others
    tail = TAIL / max(1, pairs)
    warnings = warnings + tally_warnings(tally, actions, roles)
    explained = set().union(*(_EXPLAINS.get(warning.code, ()) for warning in warnings))
    warnings = [warning for warning in warnings if warning.code not in explained]
    verdict = _verdict(interval, {warning.code for warning in warnings})
    negligible = _NEGLIGIBLE * tally.reward_spread
    unsettled = verdict == "no_gain" and interval.high > negligible and tally.lowest < tally.highest
    best = Mean(math.nan, math.nan)
    if baseline.best is not None:
        best = tally.whole.mean(tally.whole.always(baseline.best))
    # The earliest rows may have no choices, and another level of reward. The baseline shows how much that
    # shifts.
    shift = tally.whole.mean(against).value - values.mean(baseline.sums(values)).value
    logged = tally.whole.mean(tally.whole.sums("logged"))
    lift = values.mean(robust - values.sums("logged"), values.fold_variance)
    lift_shift = shift + values.mean(values.sums("logged")).value - logged.value
    return Judgement(
        rows=tally.rows,
        effective_sample_size=tally.effective_sample_size,
        estimates={name: interval.plus(shift).times(sign) for name, interval in values.estimates().items()},
        logged=logged.interval().times(sign),
        best_constant=best.interval().times(sign),
        best_action=None if baseline.best is None else actions[baseline.best],
        gain=interval,
        gain_over_logged=lift.interval().plus(lift_shift),
        action_shares=dict(zip(actions, (tally.chosen / tally.chosen.sum()).tolist(), strict=True)),
        verdict=verdict,
        warnings=warnings,
        actions=[
            ActionSummary(name, int(n), float(sign * total / n) + 0.0 if n else None)
            for name, n, total in zip(actions, tally.counts, tally.totals, strict=True)
        ],
        outcome=roles.outcome,
        is_cost=roles.is_cost,
        baseline=LOGGED if baseline.action is None else actions[baseline.action],
        effects={
            actions[action]: mean.interval(tail, tail).times(sign)
            for action, mean in effects.items()
            if tally.counts[action] >= min(LEAST_EVENTS, tally.counts.max())
        },
        units=len(tally.whole.sums("count")) if roles.unit else tally.rows,
        unit=roles.unit,
        time=roles.time,
        rows_needed=_rows_needed(tally.rows, gain, negligible) if unsettled else None,
        comparisons=_comparisons(values, policies, baseline, sign),
    )


def _tails(effects: list[Mean]) -> tuple[float, float]:
    """The chances of missing below and above, given each action's effect against the one picked as best.

    The best of several close actions is overestimated (the winner's curse), so the gain over it is too low.
    The tails shift with their number; the lower never passes 5%, at which a gain over every action is shown.
    """
    running = 1 + sum(math.exp(-((mean.value / mean.error) ** 2) / 4) for mean in effects if mean.error > 0)
    return TAIL * min(running, 2), TAIL / running


def _verdict(gain: Interval, codes: set[str]) -> Verdict:
    if "constant_reward" in codes:
        return "no_gain"
    if codes & WITHHOLDING:
        return "withheld"
    if codes & INSUFFICIENT:
        return "insufficient_data"
    if gain.low <= 0:
        return "no_gain"
    return "withheld" if "training_log" in codes else "gain"


def _rows_needed(rows: int, gain: Mean, negligible: float) -> int:
    """For an 80% chance to show a gain of the size seen, or to rule out one that matters."""
    size = max(gain.value, negligible - min(gain.value, 0))
    needed = rows * max(1.2, (_FOR_POWER * gain.error / size) ** 2)
    return int(float(f"{needed:.2g}"))


def _comparisons(
    values: Valuation, policies: Sequence[str], baseline: Baseline, sign: int
) -> list[Comparison]:
    tail = TAIL / max(1, len(policies) - 1)
    first = values.sums("dr")
    return [
        Comparison(
            name,
            values.mean(values.sums("dr", number)).interval().times(sign),
            values.mean(values.sums("dr", number) - baseline.sums(values)).interval(),
            values.mean(first - values.sums("dr", number)).interval(tail, tail),
        )
        for number, name in enumerate(policies[1:], 1)
    ]


_WRONG_ASSIGNMENT = {"not_uniform", "weights_off", "unbalanced", "drifting_split", "no_overlap"}
WITHHOLDING = frozenset({"leak", "sorted_log", "summed_rewards", "repeated_rows", *_WRONG_ASSIGNMENT})
_EXPLAINS = {"few_rewards": {"no_overlap"}, "repeated_rows": _WRONG_ASSIGNMENT}
"""A warning hides those that are only its symptoms, whose advice would mislead."""
INSUFFICIENT = frozenset({"few_rewards", "heavy_tails", "few_units"})
LEAST_EVENTS = 10
"""Of rewarded rows, and of units."""
_LEAST_CARRIERS = 4
_HEAVY_CARRIERS = 40
_HEAVY_INDEX = 0.55
"""Where the tail is heavy, a log that happens to lack its largest orders looks tame, and must show more."""


def tally_warnings(tally: Tally, actions: list[str], roles: Roles) -> list[LogWarning]:
    found = {}
    units = len(tally.valuation.sums("count"))
    if tally.lowest == tally.highest:
        found["constant_reward"] = f"Every row has the same {roles.outcome!r}, so there is nothing to learn."
    elif tally.events < LEAST_EVENTS:
        found["few_rewards"] = (
            f"Of the {tally.matches:,} rows that match the policy, only {tally.events} were rewarded or had "
            "another rare outcome. That is too few for the intervals to be trusted: collect more rows."
        )
    elif units < LEAST_EVENTS:
        found["few_units"] = (
            f"There are only {units} values of {roles.unit!r} to judge by. Collect more, or if the rows are "
            "independent, give --unit none."
        )
    elif tally.carriers < (_HEAVY_CARRIERS if tally.tail_index > _HEAVY_INDEX else _LEAST_CARRIERS):
        found["heavy_tails"] = (
            f"About {tally.carriers:.0f} row(s), with an extreme {roles.outcome!r} or a tiny propensity, "
            "carry most of the variance, so the intervals cannot be trusted. Cap the extremes, or collect "
            "more rows."
        )
    if tally.smallest_propensity < 0.02 / len(actions) or tally.effective_sample_size < 0.1 * tally.matches:
        found["tiny_propensities"] = (
            f"Propensities go down to {tally.smallest_propensity:.2g}, so a few rows can dominate; the "
            f"effective sample size is {tally.effective_sample_size:,.0f}. --clip raises the smallest, at "
            "the price of some bias."
        )
    names = np.array(actions, object)
    unseen = (tally.counts == 0) & (tally.chosen > 0)
    if unseen.any() and tally.named:
        found["unlogged_actions"] = (
            f"The policy chooses {listing(map(repr, names[unseen]))}, which this log never tried, so its "
            "value there is a guess."
        )
    if (rare := (tally.counts > 0) & ~usable_actions(tally.counts)).any() and tally.named:
        found["rare_actions"] = (
            f"Too few rows took {listing(map(repr, names[rare]), 5)} to call that best, or for a new policy "
            "to choose it."
        )
    if similar := similar_labels(actions):
        found["similar_actions"] = f"The actions {similar}."
    return [LogWarning(code, message) for code, message in found.items()]

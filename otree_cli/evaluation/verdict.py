"""From an `Evaluator` to a report: its figures, and the verdict that the warnings allow."""

import math
from collections.abc import Sequence

import numpy as np

from otree_cli.core.errors import Caution, LogWarning
from otree_cli.evaluation.effects import LOGGED, Effects
from otree_cli.evaluation.evaluator import Evaluator
from otree_cli.evaluation.explanation import Recommendation
from otree_cli.evaluation.finding import with_finding
from otree_cli.evaluation.guardrails import Status, worst
from otree_cli.evaluation.intervals import TAIL, Interval, Mean
from otree_cli.evaluation.recommendation import recommending
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.report_data import (
    ActionSummary,
    Comparison,
    OutcomeSummary,
    SegmentSummary,
    Verdict,
)
from otree_cli.evaluation.sufficiency import (
    INSUFFICIENT,
    negligible_gain,
    rows_to_settle,
    rows_to_show,
    tally_warnings,
)
from otree_cli.evaluation.tally import LEAST_EVENTS
from otree_cli.io.spelling import sorted_labels

_WRONG_ASSIGNMENT = {"not_uniform", "weights_off", "unbalanced", "drifting_split", "no_overlap"}
_WRONG_ROWS = {"repeated_rows", "uneven_units", "biased_losses", "duplicated_rows", "possible_totals"}
_WRONG_REWARDS = {"summed_rewards", "before_assignment"}
WITHHOLDING = frozenset(
    {"leak", "sorted_log", "training_log", "crossed_units", *_WRONG_REWARDS, *_WRONG_ROWS, *_WRONG_ASSIGNMENT}
)
_EXPLAINS = dict.fromkeys(_WRONG_ROWS, _WRONG_ASSIGNMENT | {"near_even_split"}) | {
    "few_rewards": {"no_overlap"},
    "crossed_units": {"duplicated_rows", "uneven_units"},
    "uneven_units": {"duplicated_rows", "near_even_split", *_WRONG_ASSIGNMENT},
}
"""A warning hides those that are only its symptoms, whose advice would mislead."""


def make_report(evaluator: Evaluator, warnings: list[LogWarning], policies: Sequence[str]) -> Report:
    tally = evaluator.tally
    roles = evaluator.roles
    whole = tally.whole
    valuation = evaluator.valuation(tally)
    sign = roles.sign
    baseline = evaluator.baseline
    warnings = warnings + tally_warnings(tally, evaluator.actions, roles, baseline, evaluator.constant)
    serious = [warning.code for warning in warnings if not isinstance(warning, Caution)]
    explained = set().union(*(_EXPLAINS.get(code, ()) for code in serious))
    warnings = [warning for warning in warnings if warning.code not in explained]
    codes = set(serious) - explained
    targeting = evaluator.targeting()
    gain = targeting if targeting and evaluator.picked else evaluator.gain_over(baseline)
    verdict = _verdict(gain, codes)
    best = Mean(math.nan, math.nan) if evaluator.best is None else whole.mean(whole.always(evaluator.best))
    effects = Effects.of(tally, evaluator.known, evaluator.control)
    differences, lifts = effects.named(evaluator.actions, sign)
    statuses: dict[str, Status] = {}
    for guard in evaluator.guarded():
        status = "unknown" if verdict == "withheld" else guard.status()
        statuses[guard.guardrail.column] = worst([status, statuses.get(guard.guardrail.column, "held")])
    least_effect = _least_effect(evaluator)
    needed = None
    if least_effect and verdict != "withheld":
        needed = rows_to_show(tally, least_effect)
    elif verdict == "no_gain" and "identical_actions" not in codes:
        needed = rows_to_settle(tally, gain, valuation.gain(baseline).error)
    others = valuation.other_estimates().items()
    estimates = {name: value.reaching(evaluator.understatement) for name, value in others}
    estimates["dr"] = evaluator.policy_interval(valuation.value())
    report = Report(
        rows=tally.rows,
        effective_sample_size=_effective_sample_size(evaluator),
        estimates={name: value.times(sign) for name, value in estimates.items()},
        logged=whole.mean(whole.always(None)).interval().times(sign),
        best_constant=best.interval(evaluator.tail_below_best).times(sign),
        best_action=None if evaluator.best is None else evaluator.actions[evaluator.best],
        gain=gain,
        gain_over_logged=evaluator.gain_over(None),
        action_shares=dict(zip(evaluator.actions, evaluator.shares.tolist(), strict=True)),
        verdict=verdict,
        warnings=warnings,
        actions=_action_summaries(evaluator),
        outcome=f"{roles.measure} net of prices" if evaluator.prices.any() else roles.measure,
        is_cost=roles.is_cost,
        baseline=_name(evaluator, baseline),
        effects=_against_baseline(evaluator),
        units=whole.units if roles.unit else tally.rows,
        unit=roles.unit,
        time=roles.time,
        rows_needed=needed,
        comparisons=_comparisons(evaluator, policies),
        control=_name(evaluator, evaluator.control),
        control_effects=differences,
        lifts=lifts,
        targeting=targeting,
        recommendation=Recommendation("none", None),
        outcomes=_outcomes(evaluator),
        guardrails=statuses,
        segments=_segments(evaluator),
        min_effect=least_effect,
        barred_actions=_barred(evaluator),
        withdrawn=[evaluator.actions[action] for action in np.flatnonzero(evaluator.retired)],
        negligible=least_effect or negligible_gain(tally),
    )
    if not report.is_trusted:
        return report
    report = recommending(report, whole, effects, evaluator.control, evaluator.statuses)
    return with_finding(report, tally, learned=evaluator.learned)


def withholding_codes(report: Report) -> list[str]:
    """The codes of the warnings that withheld the report's verdict, if it is withheld."""
    serious = {warning.code for warning in report.warnings if not isinstance(warning, Caution)}
    return sorted(serious & WITHHOLDING) if report.verdict == "withheld" else []


def _effective_sample_size(evaluator: Evaluator) -> float:
    """The policy's; or the control's, if a log whose propensities change left that less."""
    size = evaluator.tally.effective_sample_size
    if evaluator.tally.periods and evaluator.control is not None:
        return min(size, float(evaluator.tally.effective_rows[evaluator.control]))
    return size


def _least_effect(evaluator: Evaluator) -> float | None:
    """--min-effect as an amount. A percentage of a mean that may be 0 gives None."""
    whole = evaluator.tally.whole
    mean = whole.mean(whole.always(evaluator.control)).interval()
    return evaluator.options.least_effect(0.0 if mean.low <= 0 <= mean.high else mean.value) or None


def _barred(evaluator: Evaluator) -> dict[str, Status]:
    whole = evaluator.tally.whole
    best = -math.inf if evaluator.best is None else whole.always(evaluator.best).total
    return {
        evaluator.actions[action]: status
        for action, status in evaluator.statuses.items()
        if status != "held" and whole.always(action).total > best
    }


def _against_baseline(evaluator: Evaluator) -> dict[str, Interval | None]:
    tally = evaluator.tally
    listed = np.flatnonzero(tally.has_rows & tally.always_allowed & tally.named).tolist()
    count = int(evaluator.known.sum())
    others = count - (evaluator.baseline is not None)
    # A baseline that the log picked could have been any action, so every pair counts as a comparison.
    tail = TAIL / max(1, count * others / 2 if evaluator.picked else others)
    effects: dict[str, Interval | None] = {}
    for action in listed:
        effect = tally.whole.effect(action, evaluator.baseline).interval(tail, tail)
        effects[evaluator.actions[action]] = (
            effect.times(evaluator.roles.sign) if evaluator.known[action] else None
        )
    return effects


def _action_summaries(evaluator: Evaluator) -> list[ActionSummary]:
    tally = evaluator.tally
    means = (evaluator.roles.sign * tally.means + 0.0).T.tolist()
    effective_rows = tally.effective_rows.tolist()
    summaries = []
    for action, name in enumerate(evaluator.actions):
        rows = int(tally.counts[action])
        mean, raw_mean = means[action] if rows else (None, None)
        summaries.append(ActionSummary(name, rows, mean, raw_mean, effective_rows[action]))
    return summaries


def _outcomes(evaluator: Evaluator) -> dict[str, OutcomeSummary]:
    summaries = {}
    for name, tally in zip(evaluator.roles.outcomes, evaluator.tallies.outcomes, strict=True):
        effects, lifts = Effects.of(tally, evaluator.known & tally.is_enough, evaluator.control).named(
            evaluator.actions
        )
        change = evaluator.valuation(tally).gain(evaluator.control, tally.unseen_variance)
        gain = change.interval() if tally.is_enough else None
        limits = [guardrail.limit for guardrail in evaluator.roles.guardrails if guardrail.column == name]
        summaries[name] = OutcomeSummary(effects, lifts, gain, limits)
    return summaries


def _segments(evaluator: Evaluator) -> dict[str, SegmentSummary]:
    tallies = evaluator.tallies.segments
    usable = [tally for tally in tallies.values() if tally.is_enough and tally.rare_rows >= LEAST_EVENTS]
    summaries = {}
    for name in sorted_labels(tallies):
        tally = tallies[name]
        effects = Effects({}, {})
        if tally in usable:
            effects = Effects.of(tally, evaluator.known, evaluator.control, len(usable))
        summaries[name] = SegmentSummary(tally.rows, *effects.named(evaluator.actions, evaluator.roles.sign))
    return summaries


def _comparisons(evaluator: Evaluator, policies: Sequence[str]) -> list[Comparison]:
    valuation = evaluator.valuation(evaluator.tally)
    tail = TAIL / max(1, len(policies) - 1)
    return [
        Comparison(
            name,
            valuation.value(number).interval().times(evaluator.roles.sign),
            valuation.gain(evaluator.baseline, policy=number).interval(),
            valuation.lead(number).interval(tail, tail),
            evaluator.best is None or valuation.gain(evaluator.best, policy=number).interval().low > 0,
            all(guard.status() == "held" for guard in evaluator.guarded(policy=number)),
        )
        for number, name in enumerate(policies[1:], 1)
    ]


def _name(evaluator: Evaluator, action: int | None) -> str:
    return LOGGED if action is None else evaluator.actions[action]


def _verdict(gain: Interval, codes: set[str]) -> Verdict:
    if "constant_reward" in codes:
        return "no_gain"
    if codes & WITHHOLDING:
        return "withheld"
    if codes & INSUFFICIENT:
        return "insufficient_data"
    return "gain" if gain.low > 0 else "no_gain"

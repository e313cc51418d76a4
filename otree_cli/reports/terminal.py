"""A report as sentences and tables for the terminal and the HTML page, and as a figure."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import astuple

from otree_cli.core.errors import listing
from otree_cli.evaluation.conclusion import policy_words, spell_lift
from otree_cli.evaluation.intervals import Interval
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.report_data import ActionSummary, OutcomeSummary, SegmentSummary
from otree_cli.reports.explanation import spell_effect
from otree_cli.reports.text_table import Bold, TextTable

_ESTIMATORS = {"dr": "doubly robust", "snips": "SNIPS", "ips": "IPS", "dm": "direct method *"}
_MOST_ACTIONS_SHOWN = 12
_MOST_FURTHER_ROWS = 8


def report_facts(report: Report) -> Iterator[str]:
    about = "about " if "unit_count" in report.notes else ""
    units = f", in {about}{report.units:,} units by {report.unit!r}" if report.unit else ""
    logged = sum(action.rows > 0 for action in report.actions)
    actions = "1 action" if logged == 1 else f"{logged:,} actions"
    if "positions" in report.notes:
        actions = f"up to {len(report.actions):,} actions each"
    size = f"Effective sample size: {report.effective_sample_size:,.0f}"
    control = next((action.effective_rows for action in report.actions if action.action == report.control), 0)
    if 0 < control < report.effective_sample_size / 2:
        size += f", and {control:,.0f} for the control"
    elif "adaptive" in report.notes and control == report.effective_sample_size:
        size += ", for the control"
    yield f"Read {report.rows:,} rows with {actions}{units}. {size}."
    for encoding in dict.fromkeys(report.features.values()):
        names = [name for name, used in report.features.items() if used == encoding]
        yield f"Features ({encoding}): {listing(names, 12)}."
    if report.left_out:
        yield f"Left out: {listing((f'{name} ({why})' for name, why in report.left_out.items()), 12)}."
    if report.model:
        yield f"Policy: {report.model}."
    yield from report.notes.values()


def decision_facts(report: Report) -> Iterator[str]:
    """Sentences on what a budget buys, and on how much of the gain a short rule would keep."""
    curve = report.curve
    if curve and curve.priced and curve.stop.spend <= curve.points[0].spend + 1e-12:
        yield f"The policy spends nothing beyond {curve.start_words}."
    elif curve and curve.priced:
        stop = curve.stop
        marks = [curve.points[len(curve.points) * part // 4] for part in (1, 2)]
        cheaper = ", and ".join(
            f"{mark.spend:.3g} gains {report.spell(mark.gain)[0]} (at random, "
            f"{report.spell_number(mark.random)})"
            for mark in dict.fromkeys(marks)
            if 0 < mark.spend < stop.spend and curve.ranking.low > 0
        )
        gain = f"{report.spell_interval(stop.gain)} over {curve.start_words}"
        smaller_budgets = f" Spending {cheaper}." if cheaper else ""
        yield f"The policy spends {stop.spend:.3g} a row, which gains {gain}.{smaller_budgets}"
    if ranking := ranking_fact(report):
        yield ranking
    if (rule := report.rule) and rule.gain and (len(rule.lines) == 1 or rule.gain.low <= 0):
        yield "In a quick trial, no rule of two levels was shown to beat the best single action."
    elif rule and rule.gain:
        gain = f"gains {report.spell_interval(rule.gain)} over the best single action"
        if rule.share_kept is not None:
            gain += f", about {min(max(rule.share_kept, 0), 1):.0%} of what the policy does"
        yield f"In a quick trial, a rule of {len(rule.lines)} lines {gain}. Fit one in full with --algo rule."
    elif rule:
        link = "for" if len(rule.lines) == 1 else "when"
        yield from (f"Rule: {action!r} {link} {when}." for when, action in rule.lines)


def ranking_fact(report: Report) -> str:
    if not (curve := report.curve) or curve.ranking.low == curve.ranking.high:
        return ""
    verb = "beats" if curve.ranking.low > 0 else "was not shown to beat"
    size = spell_effect(astuple(curve.ranking))
    return f"The policy's ranking of who should get {curve.ranked!r} {verb} a random one: {size} a row."


def report_tables(report: Report) -> list[TextTable]:
    shown = shown_actions(report)
    priced = any(action.mean != action.raw_mean for action in shown)
    rows = []
    for action in shown:
        effect = report.control_effects[action.action] if report.verdict != "withheld" else None
        lift = report.lifts[action.action] if report.is_trusted else None
        against = [report.spell_interval(effect) if effect else "unknown", _lift_cell(lift)]
        if action.action == report.control:
            against = ["control", ""]
        means = (action.raw_mean, action.mean) if priced else (action.mean,)
        spelled = ["" if mean is None else report.spell_number(mean) for mean in means]
        share = f"{report.action_shares.get(action.action, 0):.1%}"
        rows.append([action.action, f"{action.rows:,}", *spelled, *against, share])
    hidden = len(report.actions) - len(shown)
    caption = f"{hidden:,} more actions are in the --json output." if hidden else ""
    against_what = "against the control" if report.control in report.lifts else "against the log"
    header = ["action", "rows", "mean", *(["net"] if priced else []), against_what, "lift", "policy"]
    actions = TextTable("Actions", header, rows, caption=caption)
    if not report.has_estimates:
        return [actions]
    return [actions, *further_tables(report, _MOST_FURTHER_ROWS), _values_table(report)]


def further_tables(report: Report, most: int) -> list[TextTable]:
    """The tables of further outcomes and of segments, each with at most `most` rows."""
    if report.verdict == "withheld":
        return []
    treatments = [shown.action for shown in shown_actions(report) if shown.action != report.control]

    def cells(summary: OutcomeSummary | SegmentSummary, action: str) -> list[str]:
        effect = summary.effects[action]
        lift = summary.lifts[action]
        return [action, spell_effect(astuple(effect)) if effect else "unknown", _lift_cell(lift)]

    outcomes = []
    for name, outcome in report.outcomes.items():
        outcomes += [[name, *cells(outcome, action)] for action in treatments]
        gain = spell_effect(astuple(outcome.gain)) if outcome.gain else "unknown"
        outcomes.append([name, "the policy", gain, ""])
    by_size = sorted(report.segments, key=lambda name: -report.segments[name].rows)
    order = by_size if len(by_size) * len(treatments) > most else report.segments
    segments = [[name, *cells(report.segments[name], action)] for name in order for action in treatments]
    control = policy_words(report, report.control)
    parts = [
        (f"Further outcomes, against {control}", "outcome", outcomes),
        (f"Effects on {report.outcome} by segment, against {control}", str(report.by), segments),
    ]
    tables = []
    for title, label, rows in parts:
        caption = f"{len(rows) - most:,} more rows are in the --json output." if len(rows) > most else ""
        header = [label, "action", "effect", "lift"]
        if rows:
            tables.append(TextTable(title, header, rows[:most], (), caption, labels=2))
    return tables


def _lift_cell(lift: Interval | None) -> str:
    return spell_lift(lift).partition(" ")[0] if lift else ""


def _values_table(report: Report) -> TextTable:
    estimates = _estimates(report)
    references = {name: value for name, value in _values(report).items() if name not in estimates}
    (main_name, main_estimate), *other_estimates = estimates.items()
    gains = {f"gain over the baseline ({report.baseline})": report.gain}
    gains |= {"gain over the log": report.gain_over_logged}
    gains |= {f"gain over {rival.name}": rival.difference for rival in report.comparisons}
    better = "lower" if report.is_cost else "higher"
    title = f"Mean {report.outcome} ({better} is better), with 95% intervals"
    rows: list[list[str]] = [[Bold(cell) for cell in (main_name, *report.spell(main_estimate))]]
    for intervals in (references, gains):
        rows += [[name, *report.spell(interval)] for name, interval in intervals.items()]
    also = ", ".join(
        f"{name.removeprefix('policy, ').replace('*', '(biased)')} {report.spell_number(estimate.value)}"
        for name, estimate in other_estimates
    )
    caption = f"{report.method} Other estimates: {also}."
    return TextTable(title, ["", "value", "low", "high"], rows, (), caption)


def report_figure(report: Report, kind: str) -> bytes:
    from otree_cli.reports.canvas import grid, plain, render, style

    titles = [f"Mean {plain(report.outcome)}, with 95% intervals", "The policy's choices"]
    figure, (left, right) = grid(titles, 2, (10.4, 4.0))
    values = _values(report) if report.has_estimates else {}
    for row, (name, interval) in enumerate(values.items()):
        spread = [[interval.value - interval.low], [interval.high - interval.value]]
        look = style(0 if name.startswith("policy") else 1)
        left.errorbar(interval.value, row, xerr=spread, capsize=3, **look)
    left.set_yticks(range(len(values)), [plain(name[:32]) for name in values])
    left.set_xlabel(f"{'lower' if report.is_cost else 'higher'} is better; * ignores model bias")
    shown = shown_actions(report)
    percents = [100 * report.action_shares.get(a.action, 0) for a in shown]
    right.barh(range(len(shown)), percents, color=style(0)["color"])
    right.set_yticks(range(len(shown)), [plain(a.action[:24]) for a in shown])
    right.set_xlabel("% of rows")
    left.invert_yaxis()
    right.invert_yaxis()
    size = f"{report.effective_sample_size:,.0f} of {report.rows:,} rows"
    note = f"{report.conclusion} Effective sample size: {size}."
    if report.warnings:
        note += f" Warnings: {', '.join(warning.code for warning in report.warnings)}."
    return render(figure, note, [kind], 150, warnings.warn)[kind]


def _estimates(report: Report) -> dict[str, Interval]:
    estimates = {f"policy, {name}": report.estimates[key] for key, name in _ESTIMATORS.items()}
    return {name: estimate for name, estimate in estimates.items() if not math.isnan(estimate.value)}


def _values(report: Report) -> dict[str, Interval]:
    rivals = {rival.name: rival.value for rival in report.comparisons}
    if report.best_action is not None:
        rivals[f"{report.best_words} ({report.best_action})"] = report.best_constant
    return _estimates(report) | rivals | {"as logged": report.logged}


def shown_actions(report: Report) -> list[ActionSummary]:
    if len(report.actions) <= _MOST_ACTIONS_SHOWN:
        return report.actions
    named = (report.control, report.recommendation.action)
    shares = report.action_shares
    ranked = sorted(report.actions, key=lambda a: (a.action not in named, -shares.get(a.action, 0)))
    return ranked[:_MOST_ACTIONS_SHOWN]

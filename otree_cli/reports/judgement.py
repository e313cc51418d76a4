"""A judgement as terminal text, as a figure and as a page."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import listing, printable
from otree_cli.evaluation.curve import Curve
from otree_cli.evaluation.intervals import Interval
from otree_cli.evaluation.judgement import ActionSummary, Judgement
from otree_cli.models.explanation import Explanation
from otree_cli.reports.explanation import spell_effect
from otree_cli.reports.text_table import Bold, TextTable

_ESTIMATORS = {"dr": "doubly robust", "snips": "SNIPS", "ips": "IPS", "dm": "direct method *"}
_MOST_ACTIONS_SHOWN = 12
_HEADLINES = {
    "gain": "Choosing case by case pays",
    "no_gain": "Choosing case by case was not shown to pay",
    "insufficient_data": "There is too little data to tell",
    "withheld": "This data cannot support a conclusion yet",
}
_LEFT_AND_RIGHT = (70, 545)
_BOTTOM_AND_TOP = (240, 14)
"""The curve's frame, within a picture of 560 by 290."""


def judgement_facts(judgement: Judgement) -> Iterator[str]:
    units = f", in {judgement.units:,} units by {judgement.unit!r}" if judgement.unit else ""
    logged = len([action for action in judgement.actions if action.rows])
    size = f"Effective sample size: {judgement.effective_sample_size:,.0f}"
    yield f"Read {judgement.rows:,} rows with {logged:,} actions{units}. {size}."
    for encoding in dict.fromkeys(judgement.features.values()):
        names = [name for name, own in judgement.features.items() if own == encoding]
        yield f"Features ({encoding}): {listing(names, 12)}."
    if judgement.left_out:
        yield f"Left out: {listing((f'{name} ({why})' for name, why in judgement.left_out.items()), 12)}."
    if judgement.model:
        yield f"Policy: {judgement.model}."
    yield from judgement.notes.values()


def decision_facts(judgement: Judgement) -> Iterator[str]:
    """What a budget buys, and what a rule would keep."""
    if (curve := judgement.curve) and curve.priced and curve.stop.spend <= curve.points[0].spend:
        yield f"Spending on anything but {curve.start!r} was not found to pay."
    elif curve and curve.priced:
        stop = curve.stop
        marks = [curve.points[len(curve.points) * part // 4] for part in (1, 2)]
        cheaper = ", and ".join(
            f"{mark.spend:.3g} gains {judgement.spell(mark.gain)[0]} (at random, "
            f"{judgement.spell_number(mark.random)})"
            for mark in marks
            if 0 < mark.spend < stop.spend
        )
        gain = f"{judgement.spell_interval(stop.gain)} over {curve.start!r}"
        smaller_budgets = f" Spending {cheaper}." if cheaper else ""
        yield f"Spending stops paying at {stop.spend:.3g} a row, which gains {gain}.{smaller_budgets}"
    elif curve and 0 < curve.stop.spend < 1 and judgement.verdict == "gain":
        gain = f"{judgement.spell_interval(curve.stop.gain)} over {curve.start!r}"
        yield f"Treating more stops paying at {curve.stop.spend:.0%} of the rows, which gains {gain}."
    if (rule := judgement.rule) and rule.gain and (len(rule.lines) == 1 or rule.gain.value <= 0):
        yield "No rule of two levels was found that keeps any of the gain."
    elif rule and rule.gain and rule.share_kept is not None:
        share = min(max(rule.share_kept, 0), 1)
        kept = f"about {share:.0%} of the gain: {judgement.spell_interval(rule.gain)}"
        yield f"A rule of {len(rule.lines)} lines would keep {kept}. Fit one with --algo rule."
    elif rule and not rule.gain:
        link = "for" if len(rule.lines) == 1 else "when"
        yield from (f"Rule: {action!r} {link} {when}." for when, action in rule.lines)


def judgement_tables(judgement: Judgement) -> list[TextTable]:
    shown = _shown_actions(judgement)
    rows = []
    for action in shown:
        effect = judgement.effects.get(action.action) if judgement.has_estimates else None
        against = judgement.spell_interval(effect) if effect else ""
        if action.action == judgement.baseline:
            against = "baseline"
        mean = "" if action.mean is None else judgement.spell_number(action.mean)
        share = f"{judgement.action_shares.get(action.action, 0):.1%}"
        rows.append([action.action, f"{action.rows:,}", mean, against, share])
    hidden = len(judgement.actions) - len(shown)
    caption = f"{hidden:,} more actions are in the --json output." if hidden else ""
    header = ["action", "rows", "mean", "against the baseline", "policy"]
    actions = TextTable("Actions", header, rows, caption=caption)
    return [actions, _values_table(judgement)] if judgement.has_estimates else [actions]


def _values_table(judgement: Judgement) -> TextTable:
    values = [[name, *judgement.spell(interval)] for name, interval in _values(judgement).items()]
    values[0] = [Bold(cell) for cell in values[0]]
    gains = {f"gain over the baseline ({judgement.baseline})": judgement.gain}
    gains |= {"gain over the log": judgement.gain_over_logged}
    gains |= {f"gain over {other.name}": other.difference for other in judgement.comparisons}
    better = "lower" if judgement.is_cost else "higher"
    title = f"Mean {judgement.outcome} ({better} is better), with 95% intervals"
    footer = [[name, *judgement.spell(gain)] for name, gain in gains.items()]
    caption = f"{judgement.method} * Ignores model bias."
    return TextTable(title, ["", "value", "low", "high"], values, footer, caption)


def judgement_figure(judgement: Judgement, kind: str) -> bytes:
    from otree_cli.reports.canvas import grid, plain, render, style

    titles = [f"Mean {plain(judgement.outcome)}, with 95% intervals", "The policy's choices"]
    figure, (left, right) = grid(titles, 2, (10.4, 4.0))
    values = _values(judgement) if judgement.has_estimates else {}
    for row, (name, interval) in enumerate(values.items()):
        spread = [[interval.value - interval.low], [interval.high - interval.value]]
        look = style(0 if name.startswith("policy") else 1)
        left.errorbar(interval.value, row, xerr=spread, capsize=3, **look)
    left.set_yticks(range(len(values)), [plain(name[:32]) for name in values])
    left.set_xlabel(f"{'lower' if judgement.is_cost else 'higher'} is better; * ignores model bias")
    shown = _shown_actions(judgement)
    percents = [100 * judgement.action_shares.get(a.action, 0) for a in shown]
    right.barh(range(len(shown)), percents, color=style(0)["color"])
    right.set_yticks(range(len(shown)), [plain(a.action[:24]) for a in shown])
    right.set_xlabel("% of rows")
    left.invert_yaxis()
    right.invert_yaxis()
    size = f"{judgement.effective_sample_size:,.0f} of {judgement.rows:,} rows"
    note = f"{judgement.conclusion} Effective sample size: {size}."
    if judgement.warnings:
        note += f" Warnings: {listing(warning.code for warning in judgement.warnings)}."
    return render(figure, note, [kind], 150, warnings.warn)[kind]


def _values(judgement: Judgement) -> dict[str, Interval]:
    estimates = {f"policy, {name}": judgement.estimates[key] for key, name in _ESTIMATORS.items()}
    policy = {name: estimate for name, estimate in estimates.items() if not math.isnan(estimate.value)}
    others = {other.name: other.value for other in judgement.comparisons}
    if judgement.best_action is not None:
        others[f"best single action ({judgement.best_action})"] = judgement.best_constant
    return policy | others | {"as logged": judgement.logged}


def _shown_actions(judgement: Judgement) -> list[ActionSummary]:
    if len(judgement.actions) <= _MOST_ACTIONS_SHOWN:
        return judgement.actions
    ranked = sorted(judgement.actions, key=lambda a: -judgement.action_shares.get(a.action, 0))
    return ranked[:_MOST_ACTIONS_SHOWN]


def report_page(judgement: Judgement, explanation: Explanation | None) -> str:
    """One HTML page that needs no network, for a reader who knows none of the field's words."""
    import jinja2

    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates.filters |= {"spelled": judgement.spell_interval, "effect": spell_effect}
    templates.finalize = lambda value: printable(value) if type(value) is str else value
    trusted = judgement.verdict in ("gain", "no_gain")
    effects = judgement.effects if trusted else {}
    ends = [abs(end) for effect in effects.values() for end in (effect.low, effect.high)]
    reach = max(ends, default=0) or 1
    return templates.get_template("page.html").render(
        j=judgement,
        headline=_HEADLINES[judgement.verdict],
        trusted=trusted,
        total=[judgement.rows * number for number in astuple(judgement.gain)],
        actions=_shown_actions(judgement),
        effects=effects,
        place=lambda value: round(50 + 47 * value / reach, 2),
        number=judgement.spell_number,
        chart=_chart(judgement.curve) if judgement.curve and len(judgement.curve.points) > 1 else None,
        explanation=explanation if trusted else None,
    )


def _tick(number: float) -> str:
    return f"{round(number, 12) + 0.0:,.6g}"


def _chart(curve: Curve) -> dict[str, object]:
    from matplotlib.ticker import MaxNLocator

    points = [(p.spend, p.gain.value, p.gain.low, p.gain.high, p.random) for p in curve.points]
    spends, values, lows, highs, randoms = np.array(points).T
    levels = MaxNLocator(5).tick_values(min(lows.min(), randoms.min()), max(highs.max(), randoms.max()))
    ticks = MaxNLocator(5).tick_values(spends[0], spends[-1])
    marks = [mark for mark in ticks if spends[0] - 1e-12 <= mark <= spends[-1] * 1.001]

    def across(spend: Any) -> Any:
        return np.interp(spend, spends[[0, -1]], _LEFT_AND_RIGHT).round(1)

    def down(gain: Any) -> Any:
        return np.interp(gain, [levels[0], levels[-1]], _BOTTOM_AND_TOP).round(1)

    def line(xs: Floats, ys: Floats) -> str:
        return " ".join(f"{x},{y}" for x, y in zip(across(xs), down(ys), strict=True))

    return {
        "band": line(np.r_[spends, spends[::-1]], np.r_[lows, highs[::-1]]),
        "policy": line(spends, values),
        "random": line(spends, randoms),
        "stop": (across(curve.stop.spend), down(curve.stop.gain.value)),
        "levels": [(down(level), _tick(level)) for level in levels],
        "marks": [(across(mark), _tick(mark) if curve.priced else f"{mark:.0%}") for mark in marks],
    }

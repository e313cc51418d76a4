"""A report as one HTML page that needs no network, for a reader who knows none of the field's words."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import printable
from otree_cli.evaluation.conclusion import findings, headline, policy_words, spell_lift
from otree_cli.evaluation.curve import Curve
from otree_cli.evaluation.explanation import Explanation
from otree_cli.evaluation.report import Report
from otree_cli.reports.explanation import spell_effect
from otree_cli.reports.terminal import further_tables, ranking_fact, shown_actions

_LEFT_AND_RIGHT = (70, 545)
_BOTTOM_AND_TOP = (240, 14)
"""The curve's frame, within a picture of 560 by 290."""


def report_page(report: Report, explanation: Explanation | None) -> str:
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates.filters |= {"spelled": report.spell_interval, "effect": spell_effect, "lift": spell_lift}
    templates.finalize = lambda value: printable(value) if type(value) is str else value
    trusted = report.is_trusted
    effects = {name: effect for name, effect in report.control_effects.items() if effect and trusted}
    ends = [abs(end) for effect in effects.values() for end in (effect.low, effect.high)]
    largest_effect = max(ends, default=0) or 1
    recommendation = report.recommendation
    gain = report.gain if recommendation.kind == "policy" else None
    if recommendation.action in effects and recommendation.action != report.control:
        gain = effects[recommendation.action].times(-1 if report.is_cost else 1)
    curve = report.curve
    is_open = recommendation.kind == "none" and report.open_question
    repeats_headline = trusted and not report.runners_up and not is_open
    return templates.get_template("page.html").render(
        report=report,
        headline=headline(report),
        findings=findings(report)[: -1 if repeats_headline else None],
        trusted=trusted,
        gain=gain,
        against=policy_words(report, report.baseline if recommendation.kind == "policy" else report.control),
        control=policy_words(report, report.control),
        total=[report.rows * number for number in astuple(gain)] if gain else None,
        priced=any(action.mean != action.raw_mean for action in report.actions),
        actions=shown_actions(report),
        effects=effects,
        place=lambda value: round(50 + 47 * value / largest_effect, 2),
        number=report.spell_number,
        further=further_tables(report, most=200),
        chart=_chart(curve) if curve and len(curve.points) > 1 else None,
        ranking=ranking_fact(report),
        explanation=explanation if trusted and recommendation.kind == "policy" else None,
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

    def to_x(spend: Any) -> Any:
        return np.interp(spend, spends[[0, -1]], _LEFT_AND_RIGHT).round(1)

    def to_y(gain: Any) -> Any:
        return np.interp(gain, [levels[0], levels[-1]], _BOTTOM_AND_TOP).round(1)

    def line(xs: Floats, ys: Floats) -> str:
        return " ".join(f"{x},{y}" for x, y in zip(to_x(xs), to_y(ys), strict=True))

    return {
        "band": line(np.r_[spends, spends[::-1]], np.r_[lows, highs[::-1]]),
        "policy": line(spends, values),
        "random": line(spends, randoms),
        "stop": (to_x(curve.stop.spend), to_y(curve.stop.gain.value)),
        "levels": [(to_y(level), _tick(level)) for level in levels],
        "marks": [(to_x(mark), _tick(mark) if curve.priced else f"{mark:.0%}") for mark in marks],
    }

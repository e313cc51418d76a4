"""A judgement as terminal text and as a figure."""

import math
from collections.abc import Iterator

from otree_cli.core.errors import listing
from otree_cli.evaluation.intervals import Interval
from otree_cli.evaluation.judgement import ActionSummary, Judgement
from otree_cli.reports.text_table import Bold, TextTable

_ESTIMATORS = {"dr": "doubly robust", "snips": "SNIPS", "ips": "IPS", "dm": "direct method *"}
_MOST_ACTIONS_SHOWN = 12


def judgement_facts(judgement: Judgement) -> Iterator[str]:
    units = f", in {judgement.units:,} units by {judgement.unit!r}" * bool(judgement.unit)
    yield (
        f"Read {judgement.rows:,} rows with {len([a for a in judgement.actions if a.rows]):,} "
        f"actions{units}. Effective sample size: {judgement.effective_sample_size:,.0f}."
    )
    for encoding in dict.fromkeys(judgement.features.values()):
        yield (
            f"Features ({encoding}): "
            f"{listing((n for n, own in judgement.features.items() if own == encoding), 12)}."
        )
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
        cheaper = [
            f"{mark.spend:.3g} gains {judgement.spell(mark.gain)[0]} (at random, "
            f"{judgement.spell(Interval(*[mark.random] * 3))[0]})"
            for mark in marks
            if 0 < mark.spend < stop.spend
        ]
        yield (
            f"Spending stops paying at {stop.spend:.3g} a row, which gains "
            f"{'{} ({} to {})'.format(*judgement.spell(stop.gain))} over "
            f"{curve.start!r}.{' Spending ' + ', and '.join(cheaper) + '.' if cheaper else ''}"
        )
    elif curve and 0 < curve.stop.spend < 1 and judgement.verdict == "gain":
        yield (
            f"Treating more stops paying at {curve.stop.spend:.0%} of the rows, which gains "
            f"{'{} ({} to {})'.format(*judgement.spell(curve.stop.gain))} over {curve.start!r}."
        )
    if (rule := judgement.rule) and rule.gain and (len(rule.lines) == 1 or rule.gain.value <= 0):
        yield "No rule of two levels was found that keeps any of the gain."
    elif rule and rule.gain and rule.share_kept is not None:
        yield (
            f"A rule of {len(rule.lines)} lines would keep about {min(max(rule.share_kept, 0), 1):.0%} of "
            f"the gain: {'{} ({} to {})'.format(*judgement.spell(rule.gain))}. Fit one with --algo rule."
        )
    elif rule and not rule.gain:
        yield from (
            f"Rule: {action!r} {'for' if len(rule.lines) == 1 else 'when'} {when}."
            for when, action in rule.lines
        )


def judgement_tables(judgement: Judgement) -> list[TextTable]:
    return [actions_table(judgement), *([values_table(judgement)] if judgement.has_estimates else [])]


def actions_table(judgement: Judgement) -> TextTable:
    shown = shown_actions(judgement)
    rows = []
    for action in shown:
        effect = judgement.effects.get(action.action) if judgement.has_estimates else None
        against = "{} ({} to {})".format(*judgement.spell(effect)) if effect else ""
        mean = "" if action.mean is None else judgement.spell(Interval(*[action.mean] * 3))[0]
        share = f"{judgement.action_shares.get(action.action, 0):.1%}"
        rows.append(
            [
                action.action,
                f"{action.rows:,}",
                mean,
                "baseline" if action.action == judgement.baseline else against,
                share,
            ]
        )
    hidden = len(judgement.actions) - len(shown)
    caption = f"{hidden:,} more actions are in the --json output." if hidden else ""
    return TextTable(
        "Actions", ["action", "rows", "mean", "against the baseline", "policy"], rows, (), caption
    )


def values_table(judgement: Judgement) -> TextTable:
    values = [[name, *judgement.spell(interval)] for name, interval in _values(judgement).items()]
    values[0] = [Bold(cell) for cell in values[0]]
    gains = {f"gain over the baseline ({judgement.baseline})": judgement.gain}
    gains |= {"gain over the log": judgement.gain_over_logged}
    gains |= {f"gain over {other.name}": other.difference for other in judgement.comparisons}
    title = (
        f"Mean {judgement.outcome} ({'lower' if judgement.is_cost else 'higher'} is better), with "
        f"95% intervals"
    )
    footer = [[name, *judgement.spell(gain)] for name, gain in gains.items()]
    return TextTable(
        title, ["", "value", "low", "high"], values, footer, f"{judgement.method} * Ignores model bias."
    )


def judgement_figure(judgement: Judgement, kind: str) -> bytes:
    from otree_cli.reports.canvas import panels, plain, render, style

    figure, (left, right) = panels(
        [f"Mean {judgement.outcome}, with 95% intervals", "The policy's choices"], 5.2, 3.4
    )
    values = _values(judgement) if judgement.has_estimates else {}
    for row, (name, interval) in enumerate(values.items()):
        spread = [[interval.value - interval.low], [interval.high - interval.value]]
        left.errorbar(
            interval.value, row, xerr=spread, capsize=3, **style(0 if name.startswith("policy") else 1)
        )
    left.set_yticks(range(len(values)), [plain(name[:32]) for name in values])
    left.set_xlabel(f"{'lower' if judgement.is_cost else 'higher'} is better; * ignores model bias")
    shown = shown_actions(judgement)
    right.barh(
        range(len(shown)),
        [100 * judgement.action_shares.get(a.action, 0) for a in shown],
        color=style(0)["color"],
    )
    right.set_yticks(range(len(shown)), [plain(a.action[:24]) for a in shown])
    right.set_xlabel("% of rows")
    left.invert_yaxis()
    right.invert_yaxis()
    warned = (
        f" Warnings: {listing(warning.code for warning in judgement.warnings)}." if judgement.warnings else ""
    )
    note = (
        f"{judgement.conclusion} Effective sample size: {judgement.effective_sample_size:,.0f} of "
        f"{judgement.rows:,} rows.{warned}"
    )
    return render(figure, note, kind)


def _values(judgement: Judgement) -> dict[str, Interval]:
    policy = {
        f"policy, {name}": judgement.estimates[key]
        for key, name in _ESTIMATORS.items()
        if not math.isnan(judgement.estimates[key].value)
    }
    others = {other.name: other.value for other in judgement.comparisons}
    if judgement.best_action is not None:
        others[f"best single action ({judgement.best_action})"] = judgement.best_constant
    return policy | others | {"as logged": judgement.logged}


def shown_actions(judgement: Judgement) -> list[ActionSummary]:
    if len(judgement.actions) <= _MOST_ACTIONS_SHOWN:
        return judgement.actions
    return sorted(judgement.actions, key=lambda a: -judgement.action_shares.get(a.action, 0))[
        :_MOST_ACTIONS_SHOWN
    ]

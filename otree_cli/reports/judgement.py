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
    yield f"Read {judgement.rows:,} rows with {len([a for a in judgement.actions if a.rows]):,} actions."
    for encoding in dict.fromkeys(judgement.features.values()):
        yield (
            f"Features ({encoding}): "
            f"{listing((n for n, own in judgement.features.items() if own == encoding), 12)}."
        )
    if judgement.left_out:
        yield f"Left out: {listing((f'{name} ({why})' for name, why in judgement.left_out.items()), 12)}."
    if judgement.model:
        yield f"Policy: {judgement.model}."
    yield f"Effective sample size: {judgement.effective_sample_size:,.0f}."


def judgement_tables(judgement: Judgement) -> list[TextTable]:
    shown = _shown_actions(judgement)
    digits = judgement.digits
    rows = [
        [
            a.action,
            f"{a.rows:,}",
            "" if a.mean is None else f"{a.mean:,.{digits}f}",
            f"{judgement.action_shares.get(a.action, 0):.1%}",
        ]
        for a in shown
    ]
    hidden = len(judgement.actions) - len(shown)
    caption = f"{hidden:,} more actions are in the --json output." if hidden else ""
    tables = [
        TextTable(
            "Actions",
            ["action", "logged rows", f"mean {judgement.outcome}", "policy's share"],
            rows,
            (),
            caption,
        )
    ]
    if judgement.has_estimates:
        values = [[name, *judgement.spell(interval)] for name, interval in _values(judgement).items()]
        values[0] = [Bold(cell) for cell in values[0]]
        gains = [
            ["gain over the single action", *judgement.spell(judgement.gain)],
            ["gain over the log", *judgement.spell(judgement.gain_over_logged)],
        ]
        title = (
            f"Mean {judgement.outcome} ({'lower' if judgement.is_cost else 'higher'} is better), "
            f"with 95% intervals"
        )
        tables.append(
            TextTable(
                title,
                ["", "value", "low", "high"],
                values,
                gains,
                f"{judgement.method} * This interval ignores model bias.",
            )
        )
    return tables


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
    shown = _shown_actions(judgement)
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
        f"{judgement.rows:,} "
        f"rows.{warned}"
    )
    return render(figure, note, kind)


def _values(judgement: Judgement) -> dict[str, Interval]:
    policy = {
        f"policy, {name}": judgement.estimates[key]
        for key, name in _ESTIMATORS.items()
        if not math.isnan(judgement.estimates[key].value)
    }
    return policy | {
        f"best single action ({judgement.best_action})": judgement.best_constant,
        "as logged": judgement.logged,
    }


def _shown_actions(judgement: Judgement) -> list[ActionSummary]:
    if len(judgement.actions) <= _MOST_ACTIONS_SHOWN:
        return judgement.actions
    return sorted(judgement.actions, key=lambda a: -judgement.action_shares.get(a.action, 0))[
        :_MOST_ACTIONS_SHOWN
    ]

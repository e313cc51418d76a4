"""What `fit` and `evaluate` find, and its JSON, terminal and figure forms."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from otree_cli.core.errors import listing
from otree_cli.evaluation.intervals import Interval
from otree_cli.reports.text_table import Bold, TextTable

Verdict = Literal["gain", "no_gain", "insufficient_data", "withheld"]
_ESTIMATORS = {"dr": "doubly robust", "snips": "SNIPS", "ips": "IPS", "dm": "direct method *"}
_MOST_ACTIONS_SHOWN = 12


@dataclass(frozen=True)
class LogWarning:
    """A warning. The `code` is for programs, and stays the same from release to release."""

    code: str
    message: str


@dataclass(frozen=True)
class ActionSummary:
    """`mean` is None for an action that the policy chooses but the log never shows."""

    action: str
    rows: int
    mean: float | None


@dataclass(frozen=True)
class Judgement:
    """A policy's worth, in the user's units. Gains are positive where the policy is better, for costs too."""

    rows: int
    effective_sample_size: float
    estimates: dict[str, Interval]
    logged: Interval
    best_constant: Interval
    best_action: str
    gain: Interval
    gain_over_logged: Interval
    action_shares: dict[str, float]
    verdict: Verdict
    warnings: list[LogWarning]
    actions: list[ActionSummary]
    outcome: str
    is_cost: bool
    method: str
    features: dict[str, str] = field(default_factory=dict)
    """Each feature's encoding."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each other column is no feature."""
    model: str = ""

    @property
    def has_estimates(self) -> bool:
        return not any(warning.code == "sorted_log" for warning in self.warnings)

    def to_json(self) -> dict[str, Any]:
        """What --json prints. Where there is no estimate, an interval's three numbers are null."""
        content = asdict(self)
        if not self.has_estimates:
            intervals = [content[key] for key in ("best_constant", "gain", "gain_over_logged")]
            for interval in (*content["estimates"].values(), *intervals):
                interval.update(dict.fromkeys(interval))
        if not self.effective_sample_size:
            content["estimates"]["snips"] = dict.fromkeys(content["logged"])
        content["best_constant"]["action"] = content.pop("best_action")
        return content | {
            "notes": {"dm": "The direct method's interval ignores model bias."},
            "conclusion": self.conclusion,
        }

    @property
    def conclusion(self) -> str:
        single = f"always choosing {self.best_action!r}"
        if self.verdict == "gain":
            value, low, high = self._spell(self.gain)
            return (
                f"A gain was shown: the policy beats {single} by {value} a row (95% interval {low} to "
                f"{high})."
            )
        if self.verdict == "no_gain":
            return f"No gain over the best single action was shown, so {single} is the safe choice."
        if self.verdict == "insufficient_data":
            return (
                f"No gain was shown: too few rewarded rows match the policy to tell, so {single} is the "
                "safe choice."
            )
        return "No verdict is given until the warning is dealt with."

    def facts(self) -> Iterator[str]:
        yield f"Read {self.rows:,} rows with {len([a for a in self.actions if a.rows]):,} actions."
        for encoding in dict.fromkeys(self.features.values()):
            yield (
                f"Features ({encoding}): "
                f"{listing((n for n, own in self.features.items() if own == encoding), 12)}."
            )
        if self.left_out:
            yield f"Left out: {listing((f'{name} ({why})' for name, why in self.left_out.items()), 12)}."
        if self.model:
            yield f"Policy: {self.model}."
        yield f"Effective sample size: {self.effective_sample_size:,.0f}."

    def tables(self) -> list[TextTable]:
        shown = self._shown_actions()
        digits = self._digits
        rows = [
            [
                a.action,
                f"{a.rows:,}",
                "" if a.mean is None else f"{a.mean:,.{digits}f}",
                f"{self.action_shares.get(a.action, 0):.1%}",
            ]
            for a in shown
        ]
        hidden = len(self.actions) - len(shown)
        caption = f"{hidden:,} more actions are in the --json output." if hidden else ""
        tables = [
            TextTable(
                "Actions",
                ["action", "logged rows", f"mean {self.outcome}", "policy's share"],
                rows,
                (),
                caption,
            )
        ]
        if self.has_estimates:
            values = [[name, *self._spell(interval)] for name, interval in self._values().items()]
            values[0] = [Bold(cell) for cell in values[0]]
            gains = [
                ["gain over the single action", *self._spell(self.gain)],
                ["gain over the log", *self._spell(self.gain_over_logged)],
            ]
            title = (
                f"Mean {self.outcome} ({'lower' if self.is_cost else 'higher'} is better), with 95% intervals"
            )
            tables.append(
                TextTable(
                    title,
                    ["", "value", "low", "high"],
                    values,
                    gains,
                    f"{self.method} * This interval ignores model bias.",
                )
            )
        return tables

    def figure(self, kind: str) -> bytes:
        from otree_cli.reports.canvas import panels, plain, render, style

        figure, (left, right) = panels(
            [f"Mean {self.outcome}, with 95% intervals", "The policy's choices"], 5.2, 3.4
        )
        values = self._values() if self.has_estimates else {}
        for row, (name, interval) in enumerate(values.items()):
            spread = [[interval.value - interval.low], [interval.high - interval.value]]
            left.errorbar(
                interval.value, row, xerr=spread, capsize=3, **style(0 if name.startswith("policy") else 1)
            )
        left.set_yticks(range(len(values)), [plain(name[:32]) for name in values])
        left.set_xlabel(f"{'lower' if self.is_cost else 'higher'} is better; * ignores model bias")
        shown = self._shown_actions()
        right.barh(
            range(len(shown)),
            [100 * self.action_shares.get(a.action, 0) for a in shown],
            color=style(0)["color"],
        )
        right.set_yticks(range(len(shown)), [plain(a.action[:24]) for a in shown])
        right.set_xlabel("% of rows")
        left.invert_yaxis()
        right.invert_yaxis()
        warned = f" Warnings: {listing(warning.code for warning in self.warnings)}." if self.warnings else ""
        note = (
            f"{self.conclusion} Effective sample size: {self.effective_sample_size:,.0f} of {self.rows:,} "
            f"rows.{warned}"
        )
        return render(figure, note, kind)

    def _values(self) -> dict[str, Interval]:
        policy = {
            f"policy, {name}": self.estimates[key]
            for key, name in _ESTIMATORS.items()
            if not math.isnan(self.estimates[key].value)
        }
        return policy | {
            f"best single action ({self.best_action})": self.best_constant,
            "as logged": self.logged,
        }

    def _shown_actions(self) -> list[ActionSummary]:
        if len(self.actions) <= _MOST_ACTIONS_SHOWN:
            return self.actions
        return sorted(self.actions, key=lambda a: -self.action_shares.get(a.action, 0))[:_MOST_ACTIONS_SHOWN]

    @property
    def _digits(self) -> int:
        """Enough to show two digits of the logged value's uncertainty."""
        width = self.logged.high - self.logged.low
        return min(12, max(0, 1 - math.floor(math.log10(width)))) if width > 1e-12 else 4

    def _spell(self, interval: Interval) -> list[str]:
        return [
            f"{round(number, self._digits) + 0.0:,.{self._digits}f}"
            for number in (interval.value, interval.low, interval.high)
        ]

"""What `fit` and `evaluate` find, as data and in a sentence."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from otree_cli.core.errors import LogWarning
from otree_cli.evaluation.conclusion import findings, policy_words
from otree_cli.evaluation.curve import Curve
from otree_cli.evaluation.explanation import Recommendation
from otree_cli.evaluation.guardrails import Status
from otree_cli.evaluation.intervals import Interval

if TYPE_CHECKING:
    from pandas import DataFrame

Verdict = Literal["gain", "no_gain", "insufficient_data", "withheld"]


@dataclass(frozen=True)
class ActionSummary:
    """`mean` is None for an action that the policy chooses but the log never shows."""

    action: str
    rows: int
    mean: float | None
    raw_mean: float | None
    """Before prices."""


@dataclass(frozen=True)
class OutcomeSummary:
    """A further outcome, against the control. `gain` is the policy's change in it, whichever way is good."""

    effects: dict[str, Interval | None]
    lifts: dict[str, Interval | None]
    gain: Interval | None
    limits: list[str]
    """Its guardrails."""


@dataclass(frozen=True)
class SegmentSummary:
    """Against the control. The intervals of all segments hold together."""

    rows: int
    effects: dict[str, Interval | None]
    lifts: dict[str, Interval | None]


@dataclass(frozen=True)
class Comparison:
    """Another policy on the same rows. `difference` is paired: how much better the first policy is."""

    name: str
    value: Interval
    gain: Interval
    difference: Interval
    beats_every_action: bool
    keeps_guardrails: bool

    @property
    def is_better(self) -> bool:
        return self.difference.high < 0 and self.keeps_guardrails


@dataclass(frozen=True)
class RuleSummary:
    """A rule's lines. Beside another policy, also its held-out gain, and its share of the other's."""

    lines: list[tuple[str, str]]
    gain: Interval | None
    share_kept: float | None


@dataclass(frozen=True)
class Report:
    """A policy's worth, in the user's units. Gains are positive where the policy is better, for costs too."""

    rows: int
    effective_sample_size: float
    estimates: dict[str, Interval]
    logged: Interval
    best_constant: Interval
    best_action: str | None
    gain: Interval
    gain_over_logged: Interval
    action_shares: dict[str, float]
    verdict: Verdict
    warnings: list[LogWarning]
    actions: list[ActionSummary]
    outcome: str
    is_cost: bool
    baseline: str
    effects: dict[str, Interval | None]
    """Always taking each action, minus the baseline. The intervals hold together."""
    units: int
    unit: str | None
    time: str | None
    rows_needed: int | None
    comparisons: list[Comparison]
    control: str
    control_effects: dict[str, Interval | None]
    lifts: dict[str, Interval | None]
    """The same, as shares of the size of the control's mean."""
    targeting: Interval | None
    """The policy, less the best single action."""
    recommendation: Recommendation
    outcomes: dict[str, OutcomeSummary]
    guardrails: dict[str, Status]
    segments: dict[str, SegmentSummary]
    min_effect: float | None
    barred_actions: dict[str, Status]
    """Those that would do better than the best single action, but for the guardrails."""
    runners_up: list[str] = field(default_factory=list)
    """The actions that a recommended one was not shown to beat."""
    by: str | None = None
    method: str = ""
    features: dict[str, str] = field(default_factory=dict)
    """Each feature's encoding."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each other column is no feature."""
    model: str = ""
    notes: dict[str, str] = field(default_factory=dict)
    """What is worth knowing and needs no action, by subject."""
    curve: Curve | None = None
    rule: RuleSummary | None = None

    @property
    def has_estimates(self) -> bool:
        return not any(warning.code == "sorted_log" for warning in self.warnings)

    @property
    def trails_the_log(self) -> bool:
        """What was logged is no rival under guardrails, since it need not keep them."""
        return self.gain_over_logged.high < 0 and not self.guardrails

    @property
    def best_words(self) -> str:
        return "best action within guardrails" if self.barred_actions else "best single action"

    def to_json(self) -> dict[str, Any]:
        """What --json prints. Where there is no estimate, an interval's three numbers are null."""
        content: dict[str, Any] = asdict(self, dict_factory=_without_nan)
        if not self.has_estimates:
            _blank_intervals({key: part for key, part in content.items() if key != "logged"})
        content["best_constant"]["action"] = content.pop("best_action")
        content["notes"]["dm"] = "The direct method's interval ignores model bias."
        return content | {"conclusion": self.conclusion}

    def to_frames(self) -> dict[str, "DataFrame"]:
        """The tables `estimates`, `actions` and `curve`."""
        import pandas as pd

        content = self.to_json()
        values = content["estimates"] | {key: content[key] for key in ("logged", "gain", "gain_over_logged")}
        actions = pd.DataFrame(content["actions"]).set_index("action")
        actions["share"] = pd.Series(self.action_shares)
        for key, names in {
            "effects": ["effect", "low", "high"],
            "lifts": ["lift", "lift_low", "lift_high"],
        }.items():
            known = {action: list(own.values()) for action, own in content[key].items() if own}
            actions = actions.join(pd.DataFrame(known, names, dtype=float).T)
        points = self.curve.points if self.curve else ()
        rows = [(p.spend, p.gain.value, p.gain.low, p.gain.high, p.random) for p in points]
        curve = pd.DataFrame(rows, columns=["spend", "gain", "low", "high", "random"])
        return {"estimates": pd.DataFrame(values).T, "actions": actions, "curve": curve}

    @property
    def baseline_words(self) -> str:
        return policy_words(self, self.baseline)

    @property
    def conclusion(self) -> str:
        return " ".join(findings(self))

    def spell(self, interval: Interval) -> list[str]:
        """With two digits of the logged value's uncertainty, or more where rounding would hide a sign."""
        width = self.logged.high - self.logged.low
        numbers = (interval.value, interval.low, interval.high)
        digits = min(12, max(0, 1 - math.floor(math.log10(width)))) if width > 1e-12 else 4
        smallest = min((abs(number) for number in numbers if abs(number) > 10.0 ** -(digits + 5)), default=1)
        digits = digits if round(smallest, digits) else -math.floor(math.log10(smallest))
        return [f"{round(number, digits) + 0.0:,.{digits}f}" for number in numbers]

    def spell_interval(self, interval: Interval) -> str:
        return "{} ({} to {})".format(*self.spell(interval))

    def spell_number(self, number: float) -> str:
        return self.spell(Interval(number, number, number))[0]


def _blank_intervals(content: dict[str, Any]) -> None:
    if content.keys() == {"value", "low", "high"} and not isinstance(content["value"], dict):
        content.update(dict.fromkeys(content))
    for part in content.values():
        if isinstance(part, dict):
            _blank_intervals(part)


def _without_nan(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value if value == value else None for key, value in pairs}

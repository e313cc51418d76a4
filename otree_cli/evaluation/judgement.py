"""What `fit` and `evaluate` find, as data and in a sentence."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from otree_cli.core.errors import LogWarning
from otree_cli.evaluation.curve import Curve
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


@dataclass(frozen=True)
class Comparison:
    """Another policy on the same rows. `difference` is paired: how much better the first policy is."""

    name: str
    value: Interval
    gain: Interval
    difference: Interval


@dataclass(frozen=True)
class RuleSummary:
    """A rule's lines. Beside another policy, also its held-out gain, and its share of the other's."""

    lines: list[tuple[str, str]]
    gain: Interval | None
    share_kept: float | None


@dataclass(frozen=True)
class Judgement:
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
    effects: dict[str, Interval]
    """Always taking each action, minus the baseline. The intervals hold together."""
    units: int
    unit: str | None
    time: str | None
    rows_needed: int | None
    comparisons: list[Comparison]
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

    def to_json(self) -> dict[str, Any]:
        """What --json prints. Where there is no estimate, an interval's three numbers are null."""
        content: dict[str, Any] = asdict(self, dict_factory=_without_nan)
        if not self.has_estimates:
            intervals = [content[key] for key in ("best_constant", "gain", "gain_over_logged")]
            for interval in (*content["estimates"].values(), *content["effects"].values(), *intervals):
                interval.update(dict.fromkeys(interval))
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
        effects = pd.DataFrame(content["effects"], ["value", "low", "high"]).T
        actions = actions.join(effects.rename(columns={"value": "effect"}))
        points = self.curve.points if self.curve else ()
        rows = [(p.spend, p.gain.value, p.gain.low, p.gain.high, p.random) for p in points]
        curve = pd.DataFrame(rows, columns=["spend", "gain", "low", "high", "random"])
        return {"estimates": pd.DataFrame(values).T, "actions": actions, "curve": curve}

    @property
    def baseline_words(self) -> str:
        single = any(action.action == self.baseline for action in self.actions)
        return f"always choosing {self.baseline!r}" if single else "going on as logged"

    @property
    def conclusion(self) -> str:
        baseline = self.baseline_words
        value, low, high = self.spell(self.gain)
        if self.verdict == "withheld":
            return "No verdict is given until the warning is dealt with."
        if self.verdict == "insufficient_data":
            return "No gain was shown, and no action is recommended: the log has too little to go on."
        if self.verdict == "gain":
            interval = f"95% interval {low} to {high}"
            return f"A gain was shown: the policy beats {baseline} by {value} a row ({interval})."
        span = f"{low} to {high} a row"
        if self.rows_needed:
            finding = f"We cannot tell yet ({span}); about {self.rows_needed:,} rows would settle it."
        elif self.gain.low == self.gain.high == 0 and self.rule and len(self.rule.lines) > 1:
            finding = (
                "The rule was found only with all the rows, so none tested it. Evaluate it on fresh ones."
            )
        elif self.gain.low == self.gain.high == 0:
            finding = "The policy is no better, since it does just that."
        elif self.gain.high < 0:
            finding = f"The policy is no better: it does worse ({span})."
        else:
            finding = f"The policy is no better: it gains {high} a row at most."
        return f"No gain over {baseline} was shown. {finding}{self._advice}"

    @property
    def _advice(self) -> str:
        """An action is recommended only if it is shown to be better."""
        effects = {name: effect.times(-1 if self.is_cost else 1) for name, effect in self.effects.items()}
        others = [effect for name, effect in effects.items() if name != self.baseline]
        if better := [name for name, effect in effects.items() if effect.low > 0]:
            best = max(better, key=lambda name: effects[name].value)
            return f" Always choosing {best!r} beats that baseline."
        if others and self.baseline in effects and all(effect.high < 0 for effect in others):
            return f" {self.baseline!r} beats every other action, and is the safe choice."
        return " The log does not show which single action is best." if others else ""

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


def _without_nan(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value if value == value else None for key, value in pairs}

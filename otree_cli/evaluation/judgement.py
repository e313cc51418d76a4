"""What `fit` and `evaluate` find."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from otree_cli.evaluation.intervals import Interval

Verdict = Literal["gain", "no_gain", "insufficient_data", "withheld"]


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
            value, low, high = self.spell(self.gain)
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

    @property
    def digits(self) -> int:
        """Enough to show two digits of the logged value's uncertainty."""
        width = self.logged.high - self.logged.low
        return min(12, max(0, 1 - math.floor(math.log10(width)))) if width > 1e-12 else 4

    def spell(self, interval: Interval) -> list[str]:
        return [
            f"{round(number, self.digits) + 0.0:,.{self.digits}f}"
            for number in (interval.value, interval.low, interval.high)
        ]

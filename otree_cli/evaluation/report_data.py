"""The figures that `fit` and `evaluate` report, and how their numbers are rounded."""

import math
from dataclasses import dataclass, field
from typing import Literal

from otree_cli.core.errors import LogWarning
from otree_cli.evaluation.curve import Curve
from otree_cli.evaluation.explanation import Recommendation
from otree_cli.evaluation.guardrails import Status
from otree_cli.evaluation.intervals import Interval

Verdict = Literal["gain", "no_gain", "insufficient_data", "withheld"]
Finding = Literal["better", "no_better", "cannot_tell"]


def spelled(interval: Interval, width: float) -> list[str]:
    """An interval's numbers, to two digits of this width, or more to show a sign."""
    numbers = (interval.value, interval.low, interval.high)
    digits = min(12, max(0, 1 - math.floor(math.log10(width)))) if width > 1e-12 else 4
    smallest = min((abs(number) for number in numbers if abs(number) > 10.0 ** -(digits + 5)), default=1)
    digits = digits if round(smallest, digits) else -math.floor(math.log10(smallest))
    return [f"{round(number, digits) + 0.0:,.{digits}f}" for number in numbers]


@dataclass(frozen=True)
class ActionSummary:
    """An action's rows and mean reward, which is None if the policy chooses it but the log never did."""

    action: str
    rows: int
    mean: float | None
    raw_mean: float | None
    """The mean before prices."""
    effective_rows: float
    """The effective sample size behind the estimate of giving it to everyone."""


@dataclass(frozen=True)
class OutcomeSummary:
    """A further outcome, against the control. `gain` is the policy's change in it, whichever way is good."""

    effects: dict[str, Interval | None]
    lifts: dict[str, Interval | None]
    gain: Interval | None
    limits: list[str]
    """The outcome's guardrails, as text."""


@dataclass(frozen=True)
class SegmentSummary:
    """One segment's effects against the control. The intervals of all segments hold together."""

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
    """A rule's lines and, if it stands for another policy, its held-out gain and its share of that one's."""

    lines: list[tuple[str, str]]
    gain: Interval | None
    share_kept: float | None


@dataclass(frozen=True)
class ReportData:
    """The fields of a `Report`, from which `conclusion.py` writes its sentences."""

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
    """The `control_effects`, as shares of the size of the control's mean."""
    targeting: Interval | None
    """The policy, less the best single action."""
    recommendation: Recommendation
    outcomes: dict[str, OutcomeSummary]
    guardrails: dict[str, Status]
    segments: dict[str, SegmentSummary]
    min_effect: float | None
    barred_actions: dict[str, Status]
    """The actions that would beat the best single action, but for the guardrails."""
    runners_up: list[str] = field(default_factory=list)
    """The actions that a recommended one was not shown to beat."""
    finding: Finding = "cannot_tell"
    """Whether some change was shown to be better, all were shown to be no better, or neither."""
    open_question: str | None = None
    """What the log cannot tell yet, as in `'b' beats 'a'`."""
    withdrawn: list[str] = field(default_factory=list)
    """The actions that the log stopped giving, and that are therefore not recommended."""
    negligible: float = 0.0
    """A gain below this counts as none: `min_effect`, or else a hundredth of the rewards' spread."""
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
    def is_trusted(self) -> bool:
        """Whether the log gave an answer, be it a gain or none."""
        return self.verdict in ("gain", "no_gain")

    @property
    def has_estimates(self) -> bool:
        return not any(warning.code == "sorted_log" for warning in self.warnings)

    @property
    def trails_the_log(self) -> bool:
        """Whether the logging policy does better. It does not count under guardrails, which it may break."""
        return self.gain_over_logged.high < 0 and not self.guardrails

    @property
    def control_words(self) -> str:
        return repr(self.control) if self.control in self.control_effects else "the log's own mix"

    @property
    def best_words(self) -> str:
        if self.barred_actions:
            return "best action within guardrails"
        return "best action still given" if self.withdrawn else "best single action"

    @property
    def withdrawn_winners(self) -> list[str]:
        """The withdrawn actions that were shown to beat the control while they ran."""
        return [name for name in self.withdrawn if (gain := self.gain_of(name)) and gain.low > 0]

    def gain_of(self, action: str) -> Interval | None:
        """An action's effect against the control, where positive is better, for costs too."""
        effect = self.control_effects[action]
        return effect and effect.times(-1 if self.is_cost else 1)

    def spell(self, interval: Interval) -> list[str]:
        """An interval's numbers, as exact as the logged value is."""
        return spelled(interval, self.logged.high - self.logged.low)

    def spell_interval(self, interval: Interval) -> str:
        return "{} ({} to {})".format(*self.spell(interval))

    def spell_number(self, number: float) -> str:
        return self.spell(Interval(number, number, number))[0]

"""What a service earned over a rival, by its own draws: its control, one action, or random play."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import Floats, sum_by_group
from otree_cli.core.errors import LogWarning
from otree_cli.evaluation.intervals import Interval, Mean
from otree_cli.evaluation.report_data import Finding, Verdict, spelled

_LEAST_EVENTS = 30
"""The effective events that each side needs before an interval is trusted."""
_NEGLIGIBLE = 0.01
"""A gain counts as none below this share of the rewards' deviation."""


class Decisions(NamedTuple):
    """A row for each decision."""

    events: Floats
    """The slots of a page share a number."""
    rewards: Floats
    own: Floats
    rival: Floats
    """The chance of the logged action under the service's policy and under the rival, over its propensity."""
    spreads: Floats
    """The mean square of the gap between those two weights."""

    def take(self, rows: Any) -> "Decisions":
        return Decisions(*(column[rows] for column in self))

    def by_page(self, values: Floats) -> Floats:
        """Each event's sum. A page's slots are drawn together, and their rewards may go together."""
        return sum_by_group(np.unique(self.events, return_inverse=True)[1], values)

    @property
    def is_enough(self) -> bool:
        sides = map(self.by_page, (self.own, self.rival))
        return all(side.sum() ** 2 > _LEAST_EVENTS * (side @ side) for side in sides)


@dataclass(frozen=True)
class Gap:
    """Mean rewards, and the service's less the rival's. The numbers are None where the rows are too few."""

    rows: int
    value: float | None = None
    baseline_value: float | None = None
    gain: Interval | None = None

    @classmethod
    def of(cls, decisions: Decisions) -> "Gap":
        """The difference of two self-normalised means, with a confidence sequence.

        A small control may not have met a rare reward yet. So the variance is at least what it would be if
        both sides were as noisy as all the events are.
        """
        _, rewards, own, rival, spreads = decisions
        rows = len(rewards)
        if not (own.any() and rival.any()):
            return cls(rows)
        value, other = (float(side @ rewards / side.sum()) for side in (own, rival))
        terms = own * (rewards - value) / own.mean() - rival * (rewards - other) / rival.mean()
        counts = decisions.by_page(np.ones(rows))
        mean = Mean.of(decisions.by_page(terms), counts)
        noise = np.mean(decisions.by_page(rewards - rewards.mean()) ** 2)
        error = max(mean.error, math.sqrt(noise * (decisions.by_page(spreads) / counts).sum()) / rows)
        gain = replace(mean, value=value - other, error=error, sequential_rows=len(counts)).interval()
        return cls(rows, value, other, gain)


@dataclass(frozen=True)
class Earnings:
    """The report of `evaluate` on a service's database. Its intervals hold however often one looks."""

    baseline: str
    """The control or the action that the service is compared with, or "random"."""
    baseline_words: str
    has_control: bool
    rows: int
    units: int
    """The events. A page is one, and has a row for each slot."""
    value: float | None
    baseline_value: float | None
    gain: Interval | None
    verdict: Verdict
    finding: Finding
    policies: dict[str, Gap]
    """The same figures for the events of each policy, by its id."""
    warnings: list[LogWarning]
    notes: dict[str, str]

    @property
    def conclusion(self) -> str:
        rival = self.baseline_words
        if self.verdict == "withheld":
            return f"This log cannot tell what the service earns over {rival}. {self.warnings[0].message}"
        if not self.rows:
            return f"This log cannot tell what the service earns over {rival}: no event had a chance of both."
        if self.verdict == "insufficient_data" or not self.gain:
            tried = "have gone to the control" if self.has_control else "have explored that"
            cause = (
                "every reward is the same" if self.gain == Interval(0, 0, 0) else f"too few events {tried}"
            )
            return f"We cannot tell yet what the service earns over {rival}: {cause}."
        gain = self.gain
        each = "an event" if self.rows == self.units else "a slot"
        if gain.low == gain.high == 0:
            return f"The service has earned just what {rival} would have: {self.value:.3g} {each}."
        size, low, high = self.spell(gain.times(-1) if gain.value < 0 else gain)
        earns = f"earns {size} {'less' if gain.value < 0 else 'more'} {each} than {rival}"
        earns += f" (95% interval {low} to {high})"
        if gain.low > 0:
            first = f"A gain was shown: the service {earns}."
        elif gain.high < 0:
            first = f"A loss was shown: the service {earns}."
        elif self.finding == "no_better":
            first = f"The service is no better: it {earns}."
        else:
            first = f"We cannot tell yet whether the service is better: so far it {earns}."
        value, other, _ = self.spell(Interval(self.value or 0, self.baseline_value or 0, 0))
        lift = (
            f", or {gain.value / base:+,.0%}"
            if (base := self.baseline_value or 0) > 0 and gain.low > 0
            else ""
        )
        return f"{first} That is {value} against {other}{lift}."

    def spell(self, interval: Interval) -> list[str]:
        return spelled(interval, self.gain.high - self.gain.low if self.gain else 0)

    def to_json(self) -> dict[str, Any]:
        """What --json prints. Where there is no estimate, the gain's three numbers are null."""
        content = asdict(self)
        del content["baseline_words"]
        gain = content["gain"] or dict.fromkeys(("value", "low", "high"))
        return content | {"gain": gain, "conclusion": self.conclusion}


def judged(decisions: Decisions, gain: Interval | None) -> tuple[Verdict, Finding]:
    if not gain or not decisions.is_enough or not np.ptp(decisions.rewards):
        return "insufficient_data", "cannot_tell"
    if gain.low > 0:
        return "gain", "better"
    return "no_gain", "no_better" if gain.high <= _NEGLIGIBLE * decisions.rewards.std() else "cannot_tell"

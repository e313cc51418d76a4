"""What `fit` found out about a policy's choices, kept in its file for `explain`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Group:
    """The rows that the policy gives one action, and that action's held-out effect `against` another."""

    action: str
    share: float
    against: str
    effect: tuple[float, float, float]
    """The estimate and the ends of its 95% interval. Positive is better, for costs too."""
    who: str


@dataclass(frozen=True)
class Recommendation:
    kind: Literal["action", "policy", "none"]
    action: str | None


@dataclass(frozen=True)
class Explanation:
    importances: tuple[tuple[str, float], ...]
    """Each feature's share in what moves the choice, the largest first."""
    groups: tuple[Group, ...]
    trusted: bool
    """Whether the log got a verdict, without which its effects mean little."""
    recommendation: Recommendation | None = None
    conclusion: tuple[str, ...] = ()
    """The report's sentences, of which the last is the recommendation."""
    control: str | None = None
    targets: bool = True
    """False if neither the policy's choices nor its ranking were shown to beat chance."""
    withheld: bool = False
    """Whether the verdict was withheld, on this log or on one that the policy learned before."""
    withheld_for: tuple[str, ...] = ()
    """The codes of the warnings that withheld it. A file of version 3 or earlier has none."""
    unexplored: tuple[str, ...] = ()
    """The actions that were not shown to keep the guardrails if everyone got them. None is explored."""

"""What `fit` found out about a policy's choices, kept in its file for `explain`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Group:
    """The held-out rows that got one action, and what it earned there beyond another."""

    action: str
    share: float
    against: str
    effect: tuple[float, float, float]
    """With its 95% interval. Positive is better, for costs too."""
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
    """In sentences, of which the last is the recommendation."""
    control: str | None = None
    targets: bool = True
    """False if neither the policy's choices nor its ranking were shown to beat chance."""

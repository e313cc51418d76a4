"""The options of `otree serve` that its database keeps."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from otree_cli.core.errors import InputError, check_choice, check_number
from otree_cli.core.limits import LARGEST_REWARD
from otree_cli.deciding.choosing import FIRST, Control
from otree_cli.deciding.decider import Decider

_EPSILON = 0.1
"""The default for all but `thompson`, which explores as its doubt requires, and has its own floor."""
_RULES: dict[str, Callable[[float, float], float]] = {
    "first": lambda earlier, _: earlier,
    "sum": operator.add,
    "max": max,
}


@dataclass(frozen=True)
class Settings:
    epsilon: float | None = None
    reward_wait: float = 600
    default_reward: float = 0
    rewards: str = "first"
    control: str | None = None
    control_share: float = 0.1
    frozen: bool = False
    origin: str | None = None
    """That of the last --policy or --algo."""

    def __post_init__(self) -> None:
        check_number("--epsilon", self.epsilon or 0, 0, 1)
        check_number("--reward-wait", self.reward_wait, 0, 1e9)
        check_number("--default-reward", self.default_reward, -LARGEST_REWARD, LARGEST_REWARD)
        check_choice("--rewards", self.rewards, _RULES)
        check_number("--control-share", self.control_share, 0, 1)
        if self.control is not None and not self.control.strip():
            raise InputError(f"--control takes an action's id, or {FIRST}. --control-share 0 ends a control.")

    @cached_property
    def control_group(self) -> Control | None:
        return Control(self.control, self.control_share) if self.control and self.control_share else None

    def epsilon_for(self, decider: Decider) -> float:
        if self.epsilon is not None:
            return self.epsilon
        return decider.epsilon if decider.algorithm == "thompson" else _EPSILON

    def combined(self, earlier: float, further: float) -> float:
        """What an event's reward becomes when a further one is sent."""
        return min(max(_RULES[self.rewards](earlier, further), -LARGEST_REWARD), LARGEST_REWARD)

    def __str__(self) -> str:
        parts = [f"a reward wait of {self.reward_wait:g} s", f"--rewards {self.rewards}"]
        if self.default_reward:
            parts.append(f"a default reward of {self.default_reward:g}")
        if self.epsilon is not None:
            parts.append(f"an epsilon of {self.epsilon:g}")
        if not self.control_group:
            return f"{', '.join(parts)} and no control"
        action = "each request's first action" if self.control == FIRST else repr(self.control)
        return f"{', '.join(parts)} and a control: {100 * self.control_share:g}% of the events get {action}"

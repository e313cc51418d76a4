"""What a user may say about a log."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, check_number, suggestion
from otree_cli.io.source import Origin
from otree_cli.io.spelling import match_labels, tidy


@dataclass(frozen=True)
class LogOptions:
    """The column options of `fit` and `evaluate`. docs/reference.md describes each."""

    action: str | None = None
    reward: str | None = None
    cost: str | None = None
    propensity: str | None = None
    unit: str | None = None
    time: str | None = None
    baseline: str | None = None
    weight: str | None = None
    success: str | None = None
    eligible: str | None = None
    action_features: "Origin | None" = None
    sheet: Sequence[str] = ()
    features: Sequence[str] | None = None
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    action_cost: Mapping[Hashable, float] | None = None
    decimal: str | None = None
    encoding: str | None = None
    drop_invalid: bool = False
    clip: float | None = None
    actions: Sequence[Hashable] | None = None
    reward_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.clip is not None:
            check_number("clip", self.clip, 0, 1, above=True)
        for action, price in (self.action_cost or {}).items():
            check_number(f"The price of {action!r}", price, -1e30, 1e30)
        if self.reward_range is not None and not -1e30 <= self.reward_range[0] < self.reward_range[1] <= 1e30:
            raise InputError("The reward range must be two numbers, the lower first.")
        for option in fields(self):  # A DataFrame's columns may be numbered.
            if option.type == str | None and getattr(self, option.name) is not None:
                object.__setattr__(self, option.name, str(getattr(self, option.name)))
        for name in ("features", "drop", "text", "sheet"):
            if (names := getattr(self, name)) is not None:
                object.__setattr__(self, name, [names] if isinstance(names, str) else list(map(str, names)))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From the arguments of a function that names some of the options."""
        return cls(**{own.name: arguments[own.name] for own in fields(cls) if own.name in arguments})


def by_action(
    amounts: Mapping[Any, float], actions: Sequence[str], option: str = "", otherwise: float = 0.0
) -> Floats:
    """An amount for each action. With the `option` named, an unknown action is an error."""
    found = np.full(len(actions) + 1, otherwise)
    names = [tidy(str(action)) for action in amounts]
    for name, position, amount in zip(names, match_labels(names, actions), amounts.values(), strict=True):
        if position < 0 and option:
            raise InputError(f"{option} names {name!r}, which is no action. {suggestion(name, actions)}")
        found[position] = amount
    return found[:-1]

"""The options by which a user says how to read a log."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, check_choice, check_flag, check_number, suggestion
from otree_cli.io.source import Origin
from otree_cli.io.spelling import match_labels, parse_number, tidy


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
    action_cost: Mapping[Hashable, float | str] | None = None
    decimal: str | None = None
    encoding: str | None = None
    drop_invalid: bool = False
    clip: float | None = None
    actions: Sequence[Hashable] | None = None
    reward_range: tuple[float, float] | None = None
    outcome: Sequence[str] = ()
    worth: Mapping[str, float] | None = None
    guardrail: Sequence[str] = ()
    by: str | None = None
    min_effect: float | str | None = None
    winsorize: float | None = None
    per_unit: str | None = None
    sampling_weight: str | None = None
    blank_reward: float | None = None
    probability: str | None = None
    epsilon: float | None = None
    sequential: bool = False

    def __post_init__(self) -> None:
        if self.clip is not None:
            check_number("clip", self.clip, 0, 1, above=True)
        if self.epsilon is not None:
            check_number("--epsilon", self.epsilon, 0, 1)
        check_flag("sequential", self.sequential)
        if self.action_cost is not None and not hasattr(self.action_cost, "items"):
            raise InputError(f"action_cost takes a mapping of actions to prices, not {self.action_cost!r}.")
        for action, price in (self.action_cost or {}).items():
            if not isinstance(price, str):
                check_number(f"The price of {action!r}", price, -1e30, 1e30)
        if self.worth is not None and not isinstance(self.worth, Mapping):
            raise InputError(f"worth takes a mapping of columns to amounts, not {self.worth!r}.")
        for column, amount in (self.worth or {}).items():
            check_number(f"The worth of {column!r}", amount, -1e30, 1e30)
        if self.winsorize is not None:
            check_number("--winsorize", self.winsorize, 0.5, 1, above=True)
        if self.blank_reward is not None:
            check_number("--blank-reward", self.blank_reward, -1e30, 1e30)
        if self.per_unit is not None:
            check_choice("--per-unit", self.per_unit, ["sum", "max", "mean", "none"])
        if self.weight is not None and self.sampling_weight is not None:
            raise InputError("Give either --weight or --sampling-weight, not both.")
        self.least_effect(1.0)
        if self.reward_range is not None and not -1e30 <= self.reward_range[0] < self.reward_range[1] <= 1e30:
            raise InputError("The reward range must be two numbers, the lower first.")
        for option in fields(self):  # A DataFrame's columns may be numbered.
            if option.type == str | None and getattr(self, option.name) is not None:
                object.__setattr__(self, option.name, str(getattr(self, option.name)))
        for name in ("features", "drop", "text", "sheet", "outcome", "guardrail"):
            if (names := getattr(self, name)) is not None:
                object.__setattr__(self, name, [names] if isinstance(names, str) else list(map(str, names)))

    def least_effect(self, control_mean: float) -> float | None:
        """`min_effect`, in the reward's units."""
        if self.min_effect is None:
            return None
        text = str(self.min_effect).strip()
        amount = parse_number(text.removesuffix("%"), ".")
        if amount is None or not 1e-30 < amount < 1e30:
            raise InputError(f"--min-effect takes an amount above 0, or a percentage as in 5%, not {text!r}.")
        return amount * abs(control_mean) / 100 if text.endswith("%") else amount

    @property
    def fixed_prices(self) -> dict[Hashable, float]:
        """Each action's --action-cost, with 0 for an action whose price is a column."""
        prices = (self.action_cost or {}).items()
        return {action: 0.0 if isinstance(price, str) else price for action, price in prices}

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The options among a function's `arguments`. Other arguments are ignored."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})


def by_action(
    amounts: Mapping[Any, float], actions: Sequence[str], option: str = "", otherwise: float = 0.0
) -> Floats:
    """The `amounts` in the order of the `actions`. With the `option` named, an unknown action is an error."""
    ordered = np.full(len(actions) + 1, otherwise)
    names = [tidy(str(action)) for action in amounts]
    for name, position, amount in zip(names, match_labels(names, actions), amounts.values(), strict=True):
        if position < 0 and option:
            raise InputError(f"{option} names {name!r}, which is no action. {suggestion(name, actions)}")
        ordered[position] = amount
    return ordered[:-1]

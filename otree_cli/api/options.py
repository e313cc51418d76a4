"""What a user may say about a log."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, check_number, listing, suggestion
from otree_cli.features.roles import Roles, find_roles
from otree_cli.features.selection import Selection
from otree_cli.io.spelling import match_labels, tidy
from otree_cli.io.table import Table


@dataclass(frozen=True)
class LogOptions:
    """The column options of `fit` and `evaluate`. docs/your-own-log.md describes each."""

    action: str | None = None
    reward: str | None = None
    cost: str | None = None
    propensity: str | None = None
    unit: str | None = None
    time: str | None = None
    baseline: str | None = None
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
        for name in (
            "action",
            "reward",
            "cost",
            "propensity",
            "unit",
            "time",
            "baseline",
        ):  # A DataFrame's columns may be numbered.
            if getattr(self, name) is not None:
                object.__setattr__(self, name, str(getattr(self, name)))
        for name in ("features", "drop", "text"):
            if (names := getattr(self, name)) is not None:
                object.__setattr__(self, name, [names] if isinstance(names, str) else list(map(str, names)))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From the arguments of a function that names each option."""
        return cls(**{option.name: arguments[option.name] for option in fields(cls)})

    def roles(self, table: Table, earlier: Roles | None = None) -> Roles:
        return find_roles(table, self.action, self.reward, self.cost, self.propensity, earlier)

    @property
    def selection(self) -> Selection:
        return Selection(self.features, self.drop, self.text)

    def prices(self, actions: Sequence[str]) -> Floats:
        prices = np.zeros(len(actions))
        stated = self.action_cost or {}
        names = [tidy(str(action)) for action in stated]
        for name, position, price in zip(names, match_labels(names, actions), stated.values(), strict=True):
            if position < 0:
                raise InputError(
                    f"--action-cost names {name!r}, which is no action. {suggestion(name, actions)}"
                )
            prices[position] = price
        return prices


def unlogged_actions(chosen: Sequence[str], logged: Sequence[str], source: str) -> list[str]:
    """The chosen actions that a log never shows. If that is all of them, the log cannot judge the choices."""
    positions = match_labels(chosen, logged)
    if max(positions) < 0:
        raise InputError(
            f"{source} logs none of the chosen actions: it has {listing(logged)}, not {listing(chosen)}."
        )
    return [name for name, position in zip(chosen, positions, strict=True) if position < 0]

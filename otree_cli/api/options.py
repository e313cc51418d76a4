"""What a user may say about a log."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, check_number, suggestion
from otree_cli.features.roles import Roles, find_roles
from otree_cli.features.selection import Selection
from otree_cli.io.formats.dsjson import WEIGHT
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.source import Input, Origin
from otree_cli.io.spelling import fold, match_labels, tidy
from otree_cli.io.table import Table

if TYPE_CHECKING:
    from otree_cli.api.policy import Policy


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
        for name in (
            "action",
            "reward",
            "cost",
            "propensity",
            "unit",
            "time",
            "baseline",
            "weight",
            "success",
            "eligible",
        ):  # A DataFrame's columns may be numbered.
            if getattr(self, name) is not None:
                object.__setattr__(self, name, str(getattr(self, name)))
        for name in ("features", "drop", "text", "sheet"):
            if (names := getattr(self, name)) is not None:
                object.__setattr__(self, name, [names] if isinstance(names, str) else list(map(str, names)))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From the arguments of a function that names each option."""
        return cls(**{option.name: arguments[option.name] for option in fields(cls)})

    def open(self, origin: Origin, earlier: "Policy | None" = None) -> Input:
        source = Input(origin, self.decimal, self.encoding, self.sheet or ())
        if earlier:
            earlier.expect(source)
        return source

    def roles(self, table: Table, earlier: Roles | None) -> Roles:
        roles = find_roles(table, self.action, self.reward, self.cost, self.propensity, earlier)
        same_outcome = earlier is not None and fold(earlier.outcome) == fold(roles.outcome)
        success = earlier.success if earlier and same_outcome and self.success is None else self.success
        weight = _column(table, self.weight, earlier.weight if earlier else None, "weight")
        eligible = _column(table, self.eligible, earlier.eligible if earlier else None, "allowed actions")
        if table.sparse is not None:  # These formats have their own ways to say so.
            weight = weight or table.find(WEIGHT)
            eligible = ELIGIBLE
        return replace(roles, success=success, weight=weight, eligible=eligible)

    @property
    def selection(self) -> Selection:
        return Selection(self.features, self.drop, self.text)

    def prices(self, actions: Sequence[str], *, complete: bool = True) -> Floats:
        """Unless the list of `actions` is `complete`, one that it lacks may still come."""
        return by_action(self.action_cost or {}, actions, "--action-cost" * complete, 0.0)


def by_action(
    amounts: Mapping[Hashable, float], actions: Sequence[str], option: str, otherwise: float
) -> Floats:
    """An amount for each action. With the `option` named, an unknown action is an error."""
    found = np.full(len(actions) + 1, otherwise)
    names = [tidy(str(action)) for action in amounts]
    for name, position, amount in zip(names, match_labels(names, actions), amounts.values(), strict=True):
        if position < 0 and option:
            raise InputError(f"{option} names {name!r}, which is no action. {suggestion(name, actions)}")
        found[position] = amount
    return found[:-1]


def _column(table: Table, stated: str | None, earlier: str | None, role: str) -> str | None:
    return (
        table.require(stated, f" for the {role}")
        if stated is not None
        else table.find(earlier)
        if earlier
        else None
    )

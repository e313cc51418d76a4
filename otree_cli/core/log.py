"""The one log, from every reader and the simulator to every learner and estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self

import numpy as np
from typing_extensions import TypeVar

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix, rows_by_group

Contexts = TypeVar("Contexts", default=Matrix)


@dataclass(frozen=True)
class Log(Generic[Contexts]):
    """Some or all rows of a log. Actions are numbered from 0, and a cost is a negative reward.

    `features` are named columns as read, or what an encoder made of them. The actions' own features, if
    they have any, travel with them.
    """

    features: Contexts
    actions: Ints
    rewards: Floats
    propensities: Floats
    action_count: int
    weights: Floats | None = None
    """Sampling weights."""
    units: Ints | None = None
    """Rows with one number belong to one customer, school or the like, and are not independent."""
    times: Floats | None = None
    allowed: Bools | None = None
    """Of shape (rows, actions)."""

    def __len__(self) -> int:
        return len(self.actions)

    def take(self, rows: Ints) -> Self:
        by_row = {name: part for name, part in vars(self).items() if name != "action_count"}
        return replace(self, **{name: part[rows] for name, part in by_row.items() if part is not None})

    @classmethod
    def join(cls, parts: Sequence["Log[Contexts]"], features: Contexts) -> "Log[Contexts]":
        """Stack chunks, given their stacked features. An action that came later was not allowed before."""
        count = parts[-1].action_count
        stacked = {}
        for name in ("actions", "rewards", "propensities", "weights", "units", "times", "allowed"):
            arrays = [getattr(part, name) for part in parts]
            if name == "allowed" and any(array is not None for array in arrays):
                arrays = [np.pad(part.mask, ((0, 0), (0, count - part.action_count))) for part in parts]
            if name == "weights" and any(array is not None for array in arrays):
                arrays = [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
            stacked[name] = None if arrays[0] is None else np.concatenate(arrays)
        return cls(features, action_count=count, **stacked)  # type: ignore[arg-type]

    @property
    def mask(self) -> Bools:
        return np.broadcast_to(True if self.allowed is None else self.allowed, (len(self), self.action_count))

    def with_rewards(self, rewards: Floats) -> Self:
        return replace(self, rewards=rewards)

    def with_features(self, features: "Other") -> "Log[Other]":
        fields: dict[str, Any] = vars(self) | {"features": features}
        return Log(**fields)

    def rows_by_action(self) -> list[Ints]:
        return rows_by_group(self.actions, self.action_count)


Other = TypeVar("Other")

"""The one log, from every reader and the simulator to every learner and estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeAlias, cast

import numpy as np
from typing_extensions import TypeVar

from otree_cli.core.actions import ActionSet
from otree_cli.core.arrays import Bools, Floats, Ints, Matrix, rows_by_group
from otree_cli.core.rows import ActionFeatures

Form = TypeVar("Form", default=Matrix)
OtherForm = TypeVar("OtherForm")


@dataclass(frozen=True)
class Log(Generic[Form]):
    """Some or all rows of a log. A cost is a negative reward.

    `features` are named columns as read, or what an encoder made of them.
    """

    features: Form
    actions: Ints
    rewards: Floats
    propensities: Floats
    offered: ActionSet
    weights: Floats | None = None
    """Sampling weights."""
    units: Ints | None = None
    """Rows with one number belong to one customer, school or the like, and are not independent."""
    times: Floats | None = None

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def action_count(self) -> int:
        return self.offered.count

    @property
    def allowed(self) -> Bools | None:
        return self.offered.allowed

    @property
    def mask(self) -> Bools:
        return np.broadcast_to(True if self.allowed is None else self.allowed, (len(self), self.action_count))

    def feedback(self, rows: slice = slice(None)) -> "Feedback":
        return self.actions[rows], self.rewards[rows], self.propensities[rows]

    def take(self, rows: Ints | slice) -> Self:
        return replace(self, **{name: part[rows] for name, part in vars(self).items() if part is not None})

    @classmethod
    def join(cls, parts: Sequence["Log[Form]"], features: Form) -> "Log[Form]":
        """Stack chunks, given their stacked features. An action that came later was not allowed before."""
        count = parts[-1].action_count
        allowed = None
        if any(part.allowed is not None for part in parts):
            allowed = np.vstack(
                [np.pad(part.mask, ((0, 0), (0, count - part.action_count))) for part in parts]
            )
        own = [part.offered.features for part in parts if part.offered.features is not None]
        stacked: dict[str, Any] = {
            "offered": ActionSet(count, allowed, ActionFeatures.join(own) if own else None)
        }
        for name in ("actions", "rewards", "propensities", "units", "times"):
            if getattr(parts[0], name) is not None:
                stacked[name] = np.concatenate([getattr(part, name) for part in parts])
        if any(part.weights is not None for part in parts):
            weights = [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
            stacked["weights"] = np.concatenate(weights)
        return cls(features, **stacked)

    def with_rewards(self, rewards: Floats) -> Self:
        return replace(self, rewards=rewards)

    def with_features(self, features: OtherForm) -> "Log[OtherForm]":
        return cast(Log[OtherForm], replace(self, features=cast(Form, features)))

    def rows_by_action(self) -> list[Ints]:
        return rows_by_group(self.actions, self.action_count)

    def robust_rewards(self, modelled: Floats) -> Floats:
        """Doubly robust scores: a model's table of rewards, with each row's logged action corrected."""
        table = np.broadcast_to(modelled, (len(self), self.action_count)).copy()
        logged = (np.arange(len(self)), self.actions)
        table[logged] += (self.rewards - table[logged]) / self.propensities
        return table


Feedback: TypeAlias = tuple[Ints, Floats, Floats]
"""Actions, rewards and propensities, as a kernel takes them."""

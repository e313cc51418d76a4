"""The one log, from every reader and simulator to every learner and estimator, and its rows' actions."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeAlias, cast

import numpy as np
from typing_extensions import TypeVar

from otree_cli.core.arrays import TEXT, ActionFeatures, Bools, Floats, Ints, Matrix, SparseRows, rows_by_group
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ROW_ACTIONS

ENOUGH_ROWS = 30
"""With so many rows, an action's mean reward is roughly normal."""
_FIRST = np.zeros(1, np.int64)
_NO_TAGS = np.zeros(0, TEXT)


@dataclass(frozen=True)
class ActionSet:
    """The actions on offer in some rows. They are numbered from 0."""

    count: int
    allowed: Bools | None = None
    """Whether each row allows each action, as rows by actions. None allows every action."""
    features: ActionFeatures | None = None
    usable: Bools | None = None
    """The actions that were logged often enough to be chosen, on a row that allows any such."""
    prices: Floats | None = None
    """The prices that differ from row to row, as rows by actions."""
    ranks: Ints | None = None
    """Where actions are named by numbers, as doses are: each one's place in their order."""

    @classmethod
    def of_one_row(cls, features: SparseRows) -> "ActionSet":
        """The actions that one context brings, given each one's features."""
        count = len(features)
        if not 0 < count <= MAX_ROW_ACTIONS:
            raise InputError(f"An example needs from 1 to {MAX_ROW_ACTIONS:,} actions, not {count:,}.")
        return cls(count, None, ActionFeatures(features, _FIRST, np.array([count]), _NO_TAGS))

    def __getitem__(self, rows: Ints | slice) -> "ActionSet":
        if self.allowed is None and self.features is None and self.prices is None:
            return self
        allowed = None if self.allowed is None else self.allowed[rows]
        features = None if self.features is None else self.features[rows]
        prices = None if self.prices is None else self.prices[rows]
        return ActionSet(self.count, allowed, features, self.usable, prices, self.ranks)

    def price_of(self, actions: Ints) -> Floats | float:
        return 0.0 if self.prices is None else self.prices[np.arange(len(actions)), actions]

    @property
    def named(self) -> bool:
        """Whether a number means one action on every row. If not, each row brings its own."""
        return self.features is None or self.features.tags is None

    @property
    def allowed_mask(self) -> Bools:
        """`allowed` as a kernel takes it, with a single row if all rows are alike. Learning goes by this."""
        return _all_of(self.count) if self.allowed is None else np.ascontiguousarray(self.allowed)

    @property
    def mask(self) -> Bools:
        """`allowed_mask` less the actions that are not `usable`. Choosing goes by this."""
        if self.usable is None:
            return self.allowed_mask
        both = self.allowed_mask & self.usable
        return np.where(both.any(axis=1, keepdims=True), both, self.allowed_mask)

    def best(self, scores: Floats) -> Ints:
        is_limited = self.allowed is not None or self.usable is not None
        return best_allowed(scores, self.mask if is_limited else None)

    def without_rare(self, counts: Floats | Ints) -> "ActionSet":
        """Mark the rare actions as not `usable`, given their logged rows. One with features always is."""
        if self.features is not None or not len(counts) or (usable := usable_actions(counts)).all():
            return self
        return replace(self, usable=usable)


@functools.lru_cache(64)
def _all_of(count: int) -> Bools:
    return np.ones((1, count), bool)


def best_allowed(scores: Floats, allowed: Bools | None) -> Ints:
    return np.asarray((scores if allowed is None else np.where(allowed, scores, -np.inf)).argmax(axis=1))


def usable_actions(counts: Floats | Ints) -> Bools:
    """Whether each action has at least `ENOUGH_ROWS` rows, or a twentieth of the mean count."""
    return np.asarray((counts > 0) & (counts >= min(ENOUGH_ROWS, counts.mean() / 20)))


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
    outcomes: Floats | None = None
    """A column for each further outcome."""
    draws: Floats | None = None
    """The uniform number from which each action was sampled, where a play loop still has it."""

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

    @property
    def chances_vary(self) -> bool:
        """Whether some action has more than one propensity."""
        chances = np.zeros(self.action_count)
        chances[self.actions] = self.propensities
        return bool((chances[self.actions] != self.propensities).any())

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
        described = [part.offered.features for part in parts if part.offered.features is not None]
        priced = [part.offered.prices for part in parts if part.offered.prices is not None]
        padded = [np.pad(table, ((0, 0), (0, count - table.shape[1]))) for table in priced]
        prices = np.vstack(padded) if padded else None
        stacked: dict[str, Any] = {
            "offered": ActionSet(
                count, allowed, ActionFeatures.join(described) if described else None, None, prices
            )
        }
        for name in ("actions", "rewards", "propensities", "units", "times", "outcomes"):
            if getattr(parts[0], name) is not None:
                stacked[name] = np.concatenate([getattr(part, name) for part in parts])
        if any(part.weights is not None for part in parts):
            weights = [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
            stacked["weights"] = np.concatenate(weights)
        return cls(features, **stacked)

    def with_rewards(self, rewards: Floats) -> Self:
        return replace(self, rewards=rewards)

    def outcome(self, number: int) -> Self:
        """The log with a further outcome in place of the reward, and no prices."""
        rewards = cast(Floats, self.outcomes)[:, number].copy()
        return replace(self, rewards=rewards, offered=replace(self.offered, prices=None))

    def with_features(self, features: OtherForm) -> "Log[OtherForm]":
        return cast(Log[OtherForm], replace(self, features=cast(Form, features)))

    def rows_by_action(self) -> list[Ints]:
        return rows_by_group(self.actions, self.action_count)

    def robust_rewards(self, modelled: Floats) -> Floats:
        """Doubly robust scores: `modelled`, plus `(reward - modelled) / propensity` for the logged action."""
        table = np.broadcast_to(modelled, (len(self), self.action_count)).copy()
        logged = (np.arange(len(self)), self.actions)
        table[logged] += (self.rewards - table[logged]) / self.propensities
        return table


Feedback: TypeAlias = tuple[Ints, Floats, Floats]
"""Actions, rewards and propensities, as a kernel takes them."""

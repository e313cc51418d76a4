"""What a policy is trained on, and the way back from its scores to the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import blocks

_MOST_ACTIONS = 64
"""Only the first so many actions get a set effect, as the work for a row grows with the square of this."""
_PENALTY = 5.0
"""The ridge penalty, in rows. It keeps the effect of a set that is seldom seen near 0."""
_FIRST_FIT = 32


@dataclass(frozen=True)
class SetEffects:
    """What the set of allowed actions says about a row's reward, whichever of them is taken.

    Rows that allow other actions may be other kinds of rows. A reward model that ignored this would credit an
    action with the rows that it is offered on. So the reward is regressed on the barred actions and on the
    logged one, and the part of the barred ones is taken off.
    """

    moments: Floats = field(default_factory=lambda: np.zeros((2 * _MOST_ACTIONS + 2,) * 2))
    """`Z.T @ Z`, where a row of Z is 1, the reward, and for each action whether it was barred and taken."""
    effects: Floats = field(default_factory=lambda: np.zeros(_MOST_ACTIONS + 1))
    """The level of a row that bars nothing, and what each barred action adds."""

    def levels(self, offered: ActionSet, rows: int) -> Floats:
        """Each row's level: `effects[0] + barred @ effects[1:]`."""
        if offered.allowed is None:
            return np.full(rows, self.effects[0])
        barred = ~offered.allowed[:, :_MOST_ACTIONS] & offered.allowed.any(axis=1, keepdims=True)
        return np.asarray(self.effects[0] + barred @ self.effects[1 : 1 + barred.shape[1]])

    def moved(self, places: Sequence[int]) -> "SetEffects":
        """The same effects with the actions renumbered. `places` has each one's old number, or -1."""
        pairs = [(new, old) for new, old in enumerate(places[:_MOST_ACTIONS]) if 0 <= old < _MOST_ACTIONS]
        new, old = np.array([(-1, -1), *pairs]).T + 1
        moved = SetEffects()
        moved.effects[new] = self.effects[old]
        new, old = (np.append(2 * numbers, 2 * numbers + 1) for numbers in (new, old))
        moved.moments[np.ix_(new, new)] = self.moments[np.ix_(old, old)]
        return moved

    def fit(self, log: Log[Any]) -> Floats:
        """Fit the effects to a whole log, and return each row's level."""
        for part in blocks(len(log), _MOST_ACTIONS):
            self._add(replace(log, features=None).take(part))
        self._solve()
        return self.levels(log.offered, len(log))

    def transform_next(self, log: Log[Any]) -> Floats:
        """Each row's level, from earlier rows alone. The effects are refitted when those have doubled."""
        levels = np.empty(len(log))
        done = 0
        while done < len(log):
            seen = int(self.moments[0, 0])
            due = max(_FIRST_FIT, 1 << seen.bit_length())
            part = log.take(slice(done, done + due - seen))
            levels[done : done + len(part)] = self.levels(part.offered, len(part))
            self._add(part)
            if seen + len(part) == due:
                self._solve()
            done += len(part)
        return levels

    def _add(self, log: Log[Any]) -> None:
        count = min(log.action_count, _MOST_ACTIONS)
        inputs = np.ones((len(log), 2 * count + 2))
        inputs[:, 1] = log.rewards
        inputs[:, 2::2] = ~log.mask[:, :count]
        inputs[:, 3::2] = log.actions[:, None] == np.arange(count)
        self.moments[: inputs.shape[1], : inputs.shape[1]] += inputs.T @ inputs

    def _solve(self) -> None:
        means = self.moments[0] / self.moments[0, 0]
        centred = self.moments - np.outer(means, self.moments[0])
        slopes = np.linalg.solve(centred[2:, 2:] + _PENALTY * np.eye(2 * _MOST_ACTIONS), centred[2:, 1])
        self.effects[1:] = slopes[::2].round(9)  # The last digits depend on the BLAS kernel.
        self.effects[0] = -means[2::2] @ self.effects[1:]


@dataclass(frozen=True)
class RewardTransform:
    """Turns rewards, net of today's prices, into those that a policy learns, and its scores back.

    A policy learns `(reward + surcharge - level - low) / (high - low)`.
    """

    reward_range: tuple[float, float] = (0.0, 1.0)
    """`low` and `high`: the rewards that become 0 and 1."""
    surcharges: tuple[float, ...] = ()
    """How much each price has risen since the policy began to learn. They apply when it decides."""
    set_effects: SetEffects | None = None
    """Gives each row's `level`, where rows differ in the actions that they allow."""
    deducts: bool = False
    """Whether the policy learns rewards before per-row prices, which are then deducted when it decides."""

    def fit(self, log: Log[Any], *, with_set_effects: bool) -> tuple["RewardTransform", Floats]:
        """The transform for a whole log, and its rewards in [0, 1]. Set effects may widen the range."""
        if self.deducts:
            log = log.with_rewards(log.rewards + log.offered.price_of(log.actions))
        effects = SetEffects() if with_set_effects else None
        rewards = log.rewards - effects.fit(log) if effects else log.rewards
        low = float(rewards.min(initial=self.reward_range[0]))
        high = float(rewards.max(initial=self.reward_range[1]))
        return RewardTransform((low, high), (), effects, self.deducts), (rewards - low) / (high - low or 1)

    def transform_next(self, log: Log[Any]) -> tuple[Log[Any], Floats]:
        """The next rows of a stream with their rewards transformed, and each row's level."""
        low, high = self.reward_range
        if self.deducts:
            log = log.with_rewards(log.rewards + log.offered.price_of(log.actions))
        if self.surcharges:
            log = log.with_rewards(log.rewards + self._surcharges(log.action_count)[log.actions])
        levels = self.set_effects.transform_next(log) if self.set_effects else np.zeros(len(log.actions))
        if self.set_effects or (low, high) != (0, 1):
            log = log.with_rewards((log.rewards - levels - low) / (high - low or 1))
        return log, levels

    def restore(self, scores: Floats, offered: ActionSet, levels: Floats | None = None) -> Floats:
        """The policy's scores as rewards in the user's units, net of prices."""
        low, high = self.reward_range
        table = scores if (low, high) == (0, 1) else low + (high - low) * scores
        if self.set_effects:
            levels = self.set_effects.levels(offered, len(table)) if levels is None else levels
            table = table + levels[:, None]
        if self.deducts and offered.prices is not None:
            table = table - offered.prices
        return table - self._surcharges(offered.count) if self.surcharges else table

    @property
    def reprices(self) -> bool:
        """Whether prices apply after scoring, so that the best action may not be the policy's choice."""
        return self.deducts or bool(self.surcharges)

    def _surcharges(self, count: int) -> Floats:
        return np.pad(self.surcharges, (0, max(0, count - len(self.surcharges))))[:count]

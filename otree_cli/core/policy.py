"""The protocol that every fitted policy meets. Features come in the layout that its algorithm names."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from otree_cli.core.actions import ActionSet
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.distributions import Certain, Distribution
from otree_cli.core.log import Log
from otree_cli.core.rows import SparseRows


class Policy:
    """Plain data that chooses among each row's allowed actions."""

    def decide(self, features: Any, offered: ActionSet) -> Ints:
        """Each row's best action, with no exploring."""
        raise NotImplementedError

    def distribution(self, features: Any, offered: ActionSet) -> Distribution:
        """A probability for each allowed action. A policy that explores overrides this."""
        return Certain(self.decide(features, offered))


@runtime_checkable
class EstimatesRewards(Protocol):
    def scores(self, features: Any, offered: ActionSet) -> Floats:
        """Expected rewards, of shape (rows, actions)."""


class OnlinePolicy(Policy):
    """A policy that goes on learning, in place. The two loops are for a kernel to speed up."""

    def update(self, log: Log[SparseRows]) -> None:
        """Learn from each row in turn."""
        raise NotImplementedError

    def choose_then_update(self, log: Log[SparseRows]) -> tuple[Ints, Floats | None]:
        """Progressive validation: each row's likeliest action before it is learned, and any score for it."""
        chosen = np.empty(len(log), np.int64)
        for row in range(len(log)):
            one = log.take(slice(row, row + 1))
            chosen[row] = self.distribution(one.features, one.offered).likeliest[0]
            self.update(one)
        return chosen, None

    def play(self, rows: SparseRows, offered: ActionSet, payoffs: SparseRows, draws: Floats) -> Ints:
        """Sample an action for each row, and learn its entry in `payoffs`. Every action is allowed."""
        played = np.empty(len(rows), np.int64)
        for row in range(len(rows)):
            here = slice(row, row + 1)
            distribution = self.distribution(rows[here], offered)
            played[here] = action = distribution.sample(draws[here])
            reward = payoffs[here].dense()[0, action]
            self.update(Log(rows[here], action, reward, distribution.probability(action), offered))
        return played


@runtime_checkable
class RewardStream(Protocol):
    def score_then_update(self, log: Log[SparseRows], actions: Ints | None = None) -> Floats:
        """`update`, and the rewards that it expected before each row: of every action, or of these."""


def blocks(rows: int, action_count: int) -> list[slice]:
    """Few enough rows at a time that no table of rows by actions grows large."""
    size = max(256, min(20_000, 2**22 // action_count))
    return [slice(start, start + size) for start in range(0, rows, size)]


def decide_in_blocks(decide: Callable[[Any, ActionSet], Ints], features: Any, offered: ActionSet) -> Ints:
    parts = [decide(features[part], offered[part]) for part in blocks(features.shape[0], offered.count)]
    return np.concatenate(parts) if parts else np.zeros(0, np.intp)

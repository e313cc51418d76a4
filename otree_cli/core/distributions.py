"""A policy's answer for some rows: a probability for each allowed action."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from otree_cli.core.actions import ActionSet
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.seeds import Random


class Distribution(Protocol):
    likeliest: Ints

    def probability(self, actions: Ints) -> Floats:
        """Of one action for each row."""

    def sample(self, draws: Floats) -> Ints:
        """Given one uniform number in [0, 1) for each row, so that batching changes nothing."""

    def draw(self, random: Random) -> tuple[Ints, Floats]:
        """An action for each row, and its propensity."""
        actions = self.sample(random.random_sample(len(self.likeliest)))
        return actions, self.probability(actions)

    def table(self, count: int) -> Floats:
        rows = len(self.likeliest)
        return np.column_stack([self.probability(np.full(rows, action)) for action in range(count)])

    def expectation(self, values: Floats) -> Floats:
        """Of a table of rows by actions."""
        return np.asarray((self.table(values.shape[1]) * values).sum(axis=1))


@dataclass
class Certain(Distribution):
    """One action a row, so that many actions cost no table."""

    likeliest: Ints

    def probability(self, actions: Ints) -> Floats:
        return np.asarray(actions == self.likeliest, np.float64)

    def sample(self, draws: Floats) -> Ints:
        return self.likeliest

    def expectation(self, values: Floats) -> Floats:
        return values[np.arange(len(values)), self.likeliest]


class Categorical(Distribution):
    """A table of rows by actions. Each row sums to 1, and has 0 for an action that it does not allow."""

    def __init__(self, chances: Floats) -> None:
        self.chances = chances
        self.likeliest = chances.argmax(axis=1)

    def probability(self, actions: Ints) -> Floats:
        known = actions < self.chances.shape[1]
        return np.where(known, self.chances[np.arange(len(actions)), np.where(known, actions, 0)], 0)

    def sample(self, draws: Floats) -> Ints:
        cumulative = self.chances.cumsum(axis=1)
        return np.asarray((cumulative > draws[:, None] * cumulative[:, -1:]).argmax(axis=1))


class Explored(Distribution):
    """With chance `epsilon` any allowed one, and else the `base`. Around `Certain` it is epsilon-greedy."""

    def __init__(self, base: Distribution, offered: ActionSet, epsilon: float) -> None:
        self.likeliest = base.likeliest
        self._base = base
        self._epsilon = epsilon
        self._allowed = offered.allowed
        self._sizes = offered.count if offered.allowed is None else offered.allowed.sum(axis=1)

    def probability(self, actions: Ints) -> Floats:
        allowed = True if self._allowed is None else self._allowed[np.arange(len(actions)), actions]
        uniform = np.where(allowed, self._epsilon / self._sizes, 0)
        return np.asarray(uniform + (1 - self._epsilon) * self._base.probability(actions))

    def sample(self, draws: Floats) -> Ints:
        shares = np.minimum(draws / (self._epsilon or 1), 1)
        picks = np.minimum((shares * self._sizes).astype(np.intp), self._sizes - 1)
        if self._allowed is not None:
            picks = (self._allowed.cumsum(axis=1) > picks[:, None]).argmax(axis=1)
        others = self._base.sample(np.maximum(draws - self._epsilon, 0) / (1 - self._epsilon or 1))
        return np.where(draws < self._epsilon, picks, others)

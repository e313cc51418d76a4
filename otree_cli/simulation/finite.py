"""Finite problems, on which every expectation is an exact sum."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.seeds import Random


@dataclass(frozen=True)
class FiniteProblem:
    """A few contexts. `rewards` and their `chances` have the shape (contexts, actions, outcomes).

    A context's features are its one-hot code. `logging` holds each context's action probabilities.
    """

    weights: Floats
    rewards: Floats
    chances: Floats
    logging: Floats

    @property
    def means(self) -> Floats:
        return np.asarray((self.rewards * self.chances).sum(axis=2))

    @property
    def contexts(self) -> Floats:
        return np.eye(len(self.weights))

    @property
    def action_count(self) -> int:
        return int(self.rewards.shape[1])

    @classmethod
    def certain(cls, rewards: Floats) -> "FiniteProblem":
        """One context, in which each action always pays the same, under uniform logging."""
        outcomes = np.asarray(rewards, np.float64).reshape(1, -1, 1)
        return cls(np.ones(1), outcomes, np.ones_like(outcomes), np.full((1, len(rewards)), 1 / len(rewards)))

    @classmethod
    def draw(cls, action_count: int, contexts: int, random: Random) -> "FiniteProblem":
        """Rewards that are certain, one-hot, 0 or 1, or anywhere in between, under uneven logging."""
        shape = (contexts, action_count, 2)
        kind = random.randint(4)
        rewards = random.random_sample(shape)
        first = random.random_sample(shape[:2])
        if kind == 0:
            first[:] = 1
        elif kind < 3:
            rewards[:] = (1, 0)
            if kind == 1:
                first = np.eye(action_count)[random.randint(action_count, size=contexts)]
        weights = 0.2 + random.random_sample(contexts)
        logging = 0.5 + random.random_sample(shape[:2])
        chances = np.stack([first, 1 - first], axis=2)
        return cls(weights / weights.sum(), rewards, chances, logging / logging.sum(axis=1, keepdims=True))

    def regret(self, choices: Ints) -> float:
        """Of the policy that plays `choices[x]` in context x."""
        means = self.means
        return float(self.weights @ (means.max(axis=1) - means[np.arange(len(choices)), choices]))

    def every_row(self) -> tuple[Log, Ints, Floats]:
        """A log with each possible row once, and each row's context and probability."""
        context, action, outcome = np.indices(self.rewards.shape).reshape(3, -1)
        propensities = self.logging[context, action]
        log = Log(
            self.contexts[context], action, self.rewards.ravel(), propensities, ActionSet(self.action_count)
        )
        return log, context, self.weights[context] * propensities * self.chances[context, action, outcome]

    def sample(self, rows: int, random: Random) -> Log:
        log, _, masses = self.every_row()
        return log.take(random.choice(len(masses), rows, p=masses / masses.sum()))

"""Reward noise. An expected reward is linear in the environment's mean, so the best policy stays best."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import check_number
from otree_cli.core.seeds import Random


@dataclass(frozen=True)
class Rewards:
    def expected(self, means: Floats) -> Floats:
        return means

    def sample(self, expected: Floats, random: Random) -> Floats:
        return np.asarray(random.random_sample(expected.shape) < expected, np.float64)

    def draw(self, means: Floats, random: Random) -> Floats:
        return self.sample(self.expected(means), random)


@dataclass(frozen=True)
class Binary(Rewards):
    """0 or 1."""


@dataclass(frozen=True)
class Exact(Rewards):
    """No noise, as suits a set that records each action's cost."""

    def sample(self, expected: Floats, random: Random) -> Floats:
        return expected


@dataclass(frozen=True)
class Noisy(Rewards):
    """A reward is reversed with chance `flip`."""

    flip: float = 0.2

    def __post_init__(self) -> None:
        check_number("flip", self.flip, 0, 0.499)

    def expected(self, means: Floats) -> Floats:
        return self.flip + (1 - 2 * self.flip) * means


@dataclass(frozen=True)
class Rare(Rewards):
    """Rewards are thinned until about `rate` of them are 1."""

    rate: float = 0.02

    def __post_init__(self) -> None:
        check_number("rate", self.rate, 0, 1, above=True)

    def expected(self, means: Floats) -> Floats:
        return np.asarray(means * self.rate / max(means.mean(), self.rate))


@dataclass(frozen=True)
class Continuous(Rewards):
    """A share `noise` of each reward is a uniform random number."""

    noise: float = 0.7

    def __post_init__(self) -> None:
        check_number("noise", self.noise, 0, 0.999)

    def expected(self, means: Floats) -> Floats:
        return (1 - self.noise) * means + self.noise / 2

    def sample(self, expected: Floats, random: Random) -> Floats:
        return np.asarray(expected - self.noise / 2 + self.noise * random.random_sample(expected.shape))


REWARDS: dict[str, type[Rewards]] = {
    "binary": Binary,
    "exact": Exact,
    "noisy": Noisy,
    "rare": Rare,
    "continuous": Continuous,
}

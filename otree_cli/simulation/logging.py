"""Simulate a log: who picks the actions, and how rewards are drawn."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix
from otree_cli.core.errors import check_number
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, next_seed
from otree_cli.learners.ensembles import Forest
from otree_cli.simulation.environments import Environment


@dataclass(frozen=True)
class Uniform:
    def play(self, environment: Environment, features: Matrix, random: Random) -> tuple[Ints, Floats]:
        """An action for each row, and the probability that it had."""
        count = len(environment.action_names)
        return random.randint(count, size=len(environment), dtype=np.int64), np.full(
            len(environment), 1 / count
        )


@dataclass(frozen=True)
class Skewed:
    """Fixed chances that fall by equal factors, the largest being `ratio` times the smallest."""

    ratio: float = 10.0

    def __post_init__(self) -> None:
        check_number("ratio", self.ratio, 1, 1e6)

    def play(self, environment: Environment, features: Matrix, random: Random) -> tuple[Ints, Floats]:
        chances = random.permutation(np.geomspace(1, self.ratio, len(environment.action_names)))
        chances /= chances.sum()
        actions = random.choice(len(chances), len(environment), p=chances)
        return actions, chances[actions]


@dataclass(frozen=True)
class EpsilonGreedy:
    """The choice of a weak classifier, or with chance `epsilon` any action.

    The classifier is one shallow tree that has seen a twentieth of the rows. It is too coarse to
    remember a label, so the log leaks none.
    """

    epsilon: float = 0.3

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, 0, 1, above=True)

    def play(self, environment: Environment, features: Matrix, random: Random) -> tuple[Ints, Floats]:
        count, rows = len(environment.action_names), np.arange(len(environment))
        seen = random.permutation(rows)[: max(20, len(rows) // 20)]
        tree = Forest(1, min_samples_leaf=5, max_depth=3)
        model = tree.multiclass(features, seen, environment.labels[seen], count, next_seed(random))
        return explore(model.table(features, rows).argmax(axis=1), count, self.epsilon, random)


def explore(greedy: Ints, action_count: int, epsilon: float, random: Random) -> tuple[Ints, Floats]:
    """Replace each action, with chance `epsilon`, by a uniform one. Returns the actions and their chances."""
    draws = random.random_sample(len(greedy)) / epsilon  # One draw a row, so that chunking changes nothing.
    actions = np.where(draws < 1, (np.minimum(draws, 1) * action_count).astype(np.intp), greedy)
    return actions, epsilon / action_count + (1 - epsilon) * (actions == greedy)


@dataclass(frozen=True)
class Binary:
    def draw(self, means: Floats, random: Random) -> Floats:
        """Each kind's expectation is linear in `means`, so that the best policy stays the same."""
        return np.asarray(random.random_sample(len(means)) < means, np.float64)


@dataclass(frozen=True)
class Noisy:
    """A reward is reversed with chance `flip`."""

    flip: float = 0.2

    def __post_init__(self) -> None:
        check_number("flip", self.flip, 0, 0.499)

    def draw(self, means: Floats, random: Random) -> Floats:
        return Binary().draw(self.flip + (1 - 2 * self.flip) * means, random)


@dataclass(frozen=True)
class Rare:
    """Rewards are thinned until about `rate` of the rows have one."""

    rate: float = 0.02

    def __post_init__(self) -> None:
        check_number("rate", self.rate, 0, 1, above=True)

    def draw(self, means: Floats, random: Random) -> Floats:
        return Binary().draw(means * self.rate / max(means.mean(), self.rate), random)


@dataclass(frozen=True)
class Continuous:
    """A share `noise` of each reward is a uniform random number."""

    noise: float = 0.7

    def __post_init__(self) -> None:
        check_number("noise", self.noise, 0, 0.999)

    def draw(self, means: Floats, random: Random) -> Floats:
        return (1 - self.noise) * means + self.noise * random.random_sample(len(means))


LoggingPolicy = Uniform | Skewed | EpsilonGreedy
RewardKind = Binary | Noisy | Rare | Continuous
LOGGING: dict[str, type[LoggingPolicy]] = {
    "uniform": Uniform,
    "skewed": Skewed,
    "epsilon-greedy": EpsilonGreedy,
}
REWARDS: dict[str, type[RewardKind]] = {
    "binary": Binary,
    "noisy": Noisy,
    "rare": Rare,
    "continuous": Continuous,
}


def simulate_log(
    environment: Environment, features: Matrix, logging: LoggingPolicy, rewards: RewardKind, random: Random
) -> Log:
    """Learners cannot see the labels. The simulator keeps them, and passes on only the logged rewards."""
    actions, propensities = logging.play(environment, features, random)
    return Log(
        features,
        actions,
        rewards.draw(environment.pays(actions), random),
        propensities,
        len(environment.action_names),
    )

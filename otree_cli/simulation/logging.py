"""Simulate a log: who picks the actions, and how rewards are drawn."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, is_dense
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.log import Log
from otree_cli.core.policy import Certain, Explored
from otree_cli.core.seeds import Random, next_seed
from otree_cli.features.scaling import Scaler
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.linear import class_probabilities
from otree_cli.simulation.environments import Environment

_LEAST_PROBABILITY = 1e-3
"""Under softmax, so that a class which the classifier never saw is still tried."""


@dataclass(frozen=True)
class Uniform:
    def chances(self, environment: Environment, features: Matrix, random: Random) -> Floats:
        """Every action's probability, of shape (rows, actions)."""
        return np.full((len(environment), environment.action_count), 1 / environment.action_count)

    def play(self, environment: Environment, features: Matrix, random: Random) -> tuple[Ints, Floats]:
        """An action for each row, and the probability that it had."""
        actions = random.randint(environment.action_count, size=len(environment), dtype=np.int64)
        return actions, np.full(len(environment), 1 / environment.action_count)


@dataclass(frozen=True)
class Skewed:
    """Fixed chances that fall by equal factors, the largest being `ratio` times the smallest."""

    ratio: float = 10.0

    def __post_init__(self) -> None:
        check_number("ratio", self.ratio, 1, 1e6)

    def chances(self, environment: Environment, features: Matrix, random: Random) -> Floats:
        shares = random.permutation(np.geomspace(1, self.ratio, environment.action_count))
        return np.broadcast_to(shares / shares.sum(), (len(environment), len(shares)))

    def play(self, environment: Environment, features: Matrix, random: Random) -> tuple[Ints, Floats]:
        shares = self.chances(environment, features, random)[0]
        actions = random.choice(len(shares), len(environment), p=shares)
        return actions, shares[actions]


@dataclass(frozen=True)
class Greedy:
    def around(self, scores: Floats) -> Floats:
        """The chances, given a classifier's table of scores."""
        return np.asarray(scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1]), np.float64)


@dataclass(frozen=True)
class EpsilonGreedy:
    """The choice of a weak classifier, or with chance `epsilon` any action.

    The classifier is one shallow tree that has seen a twentieth of the rows. It is too coarse to
    remember a label, so the log leaks none.
    """

    epsilon: float = 0.3

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, 0, 1, above=True)

    def chances(self, environment: Environment, features: Matrix, random: Random) -> Floats:
        return self.around(self._scores(environment, features, random))

    def around(self, scores: Floats) -> Floats:
        return np.asarray(self.epsilon / scores.shape[1] + (1 - self.epsilon) * Greedy().around(scores))

    def play(self, environment: Environment, features: Matrix, random: Random) -> tuple[Ints, Floats]:
        scores = self._scores(environment, features, random)
        return Explored(Certain(scores.argmax(axis=1)), environment.offered, self.epsilon).draw(random)

    def _scores(self, environment: Environment, features: Matrix, random: Random) -> Floats:
        seen = _seen_rows(environment, random)
        tree = Forest(1, min_samples_leaf=5, max_depth=3)
        labels = environment.labels[seen]
        model = tree.multiclass(features, seen, labels, environment.action_count, next_seed(random))
        return model.table(features, np.arange(len(environment)))


@dataclass(frozen=True)
class Softmax:
    """A logistic regression's probabilities, to the power of 1 / `temperature`: the higher, the more even.

    The classifier has seen a twentieth of the rows. Those rows get their chances from a second one, which
    has seen as many others, so that no row's propensity gives its own label away.
    """

    temperature: float = 1.0

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature, 0.05, 1e6)

    def chances(self, environment: Environment, features: Matrix, random: Random) -> Floats:
        count = environment.action_count
        labels = environment.labels
        seen = _seen_rows(environment, random)[: len(environment) // 2]
        if not len(seen):
            return Uniform().chances(environment, features, random)
        others = random.permutation(np.setdiff1d(np.arange(len(environment)), seen))[: len(seen)]
        table = class_probabilities(features[seen], labels[seen], count, features)
        table[seen] = class_probabilities(features[others], labels[others], count, features[seen])
        return self.around(table)

    def around(self, scores: Floats) -> Floats:
        """The chances, given a classifier's table of probabilities."""
        powers = np.maximum(scores, _LEAST_PROBABILITY) ** (1 / self.temperature)
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    def play(self, environment: Environment, features: Matrix, random: Random) -> tuple[Ints, Floats]:
        chances = self.chances(environment, features, random)
        actions = draw_actions(chances.cumsum(axis=1), random)
        return actions, chances[np.arange(len(actions)), actions]


@dataclass(frozen=True)
class Incumbent:
    """A live system: one of the `top` classes with the nearest centroids, or with chance `epsilon` any.

    The centroids are those of 3,000 labelled rows, or of a twentieth of the rows if that is fewer.
    """

    top: int = 10
    epsilon: float = 0.2

    def __post_init__(self) -> None:
        check_whole("top", self.top, 1)
        check_number("epsilon", self.epsilon, 0, 1, above=True)

    def chances(self, environment: Environment, features: Matrix, random: Random) -> Floats:
        leaders = self._leaders(environment, features, random)
        count = environment.action_count
        table = np.full((len(leaders), count), self.epsilon / count)
        table[np.arange(len(table))[:, None], leaders] += (1 - self.epsilon) / leaders.shape[1]
        return table

    def play(
        self, environment: Environment, features: Matrix, random: Random, rows: Ints | None = None
    ) -> tuple[Ints, Floats]:
        leaders = self._leaders(environment, features, random)
        count = environment.action_count
        leaders = leaders if rows is None else leaders[rows]
        picks = leaders[np.arange(len(leaders)), random.randint(leaders.shape[1], size=len(leaders))]
        exploring = random.random_sample(len(picks)) < self.epsilon
        actions = np.where(exploring, random.randint(count, size=len(picks)), picks)
        return actions, self.epsilon / count + (1 - self.epsilon) * (leaders == actions[:, None]).mean(axis=1)

    def _leaders(self, environment: Environment, features: Matrix, random: Random) -> Ints:
        seen = _seen_rows(environment, random)[:3000]
        features = Scaler.of(features).apply(features) if is_dense(features) else features
        members = environment.labels[seen, None] == np.arange(environment.action_count)
        centroids = np.asarray(features[seen].T @ (1.0 * members))
        centroids /= np.maximum(np.linalg.norm(centroids, axis=0), 1e-12)
        # The rounding and the stable sort settle ties alike on every machine.
        starts = range(0, len(environment), 5000)
        blocks = ((features[start : start + 5000] @ centroids).round(9) for start in starts)
        return np.vstack([np.argsort(-block, axis=1, kind="stable")[:, : self.top] for block in blocks])


def _seen_rows(environment: Environment, random: Random) -> Ints:
    return random.permutation(len(environment))[: max(20, len(environment) // 20)]


def draw_actions(cumulative: Floats, random: Random) -> Ints:
    """An action for each row, given the running sums of its chances."""
    return np.asarray((cumulative[:, :-1] <= random.random_sample(len(cumulative))[:, None]).sum(axis=1))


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


LoggingPolicy = Uniform | Skewed | EpsilonGreedy | Softmax | Incumbent
Rewards = Binary | Noisy | Rare | Continuous
Target = Greedy | EpsilonGreedy | Softmax
LOGGING: dict[str, type[LoggingPolicy]] = {
    "uniform": Uniform,
    "skewed": Skewed,
    "epsilon-greedy": EpsilonGreedy,
    "softmax": Softmax,
    "incumbent": Incumbent,
}
REWARDS: dict[str, type[Rewards]] = {"binary": Binary, "noisy": Noisy, "rare": Rare, "continuous": Continuous}
TARGETS: dict[str, type[Target]] = {"greedy": Greedy, "epsilon-greedy": EpsilonGreedy, "softmax": Softmax}


def simulate_log(
    environment: Environment,
    features: Matrix,
    logging: LoggingPolicy,
    rewards: Rewards,
    random: Random,
    draws: int | None = None,
) -> Log:
    """Learners cannot see the labels. The simulator keeps them, and passes on only the logged rewards.

    The log has each row once, or else so many `draws` of them, with replacement.
    """
    rows = None if draws is None else random.randint(len(environment), size=draws)
    drawn = environment if rows is None else environment.take(rows)
    contexts = features if rows is None else features[rows]
    if isinstance(logging, Incumbent):  # It ranks each distinct row once.
        actions, propensities = logging.play(environment, features, random, rows)
    else:
        actions, propensities = logging.play(drawn, contexts, random)
    paid = rewards.draw(drawn.pays(actions), random)
    return Log(contexts, actions, paid, propensities, drawn.offered)

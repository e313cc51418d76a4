"""Problems whose every reward is known to the simulator, and never to a learner.

A generator draws the rows from `random`, and the problem itself from `problem`, which may be the same stream.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from otree_cli.core.arrays import TEXT, ActionFeatures, Floats, Ints, SparseRows, as_rows
from otree_cli.core.compiling import kernel
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import Distribution
from otree_cli.core.seeds import Random
from otree_cli.features.selection import Features
from otree_cli.io.formats.vw_parser import SPACE_BITS

CATALOGUE = "syncatalogue"
_OFFERED = 8
_STOCK = 40
_SEASONS = 12
_TRAITS = 6
_SEGMENTS = 5
_ITEM_TOPICS = 8
TOPICS = 9
WORDS = 400
LABEL_NOISE = {"synsep": 0.0, "synnonsep": 0.05}
_TOPIC_WORDS = 120
_DROPPED = 5
_ADDED = 20
_CHUNK = 20_000
Amount = TypeVar("Amount", float, Floats)


@dataclass(frozen=True)
class Environment:
    """Contexts, and each action's expected reward: 1 for a row's label, or else the `means` given.

    Where there are `means`, of shape (rows, actions), the labels are each row's best action.
    """

    features: Features
    action_names: list[str]
    labels: Ints
    means: Floats | None = None
    action_features: ActionFeatures | None = None
    generated: bool = False
    """Whether the `means` are true expectations, so that the labels are the optimal policy."""
    cost_range: tuple[float, float] | None = None
    """The costs whose rewards are 1 and 0, on a cost-sensitive set."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def action_count(self) -> int:
        return len(self.action_names)

    @property
    def offered(self) -> ActionSet:
        return ActionSet(self.action_count, None, self.action_features)

    def take(self, rows: Ints) -> Self:
        means = None if self.means is None else self.means[rows]
        items = self.offered[rows].features
        labels = self.labels[rows]
        return replace(self, features=self.features[rows], labels=labels, means=means, action_features=items)

    def split(self, test_rows: int, random: Random, *, fixed: bool = False) -> tuple[Self, Self]:
        """The training rows and the test rows. If `fixed`, the test rows are the last ones."""
        order = random.permutation(len(self))
        if fixed:
            order = order[np.argsort(order < len(self) - test_rows, kind="stable")]
        if self.action_features:  # The latest rows, whose items are new, are the test.
            order = np.roll(np.arange(len(self)), test_rows)
        return self.take(order[test_rows:]), self.take(order[:test_rows])

    def pays(self, actions: Ints) -> Floats:
        """The expected reward of one action for each row."""
        if self.means is None:
            return np.asarray(actions == self.labels, np.float64)
        return np.asarray(self.means[np.arange(len(self)), actions], np.float64)

    def table(self) -> Floats:
        """The expected rewards, as a table of rows by actions."""
        is_label = self.labels[:, None] == np.arange(self.action_count)
        return np.asarray(is_label if self.means is None else self.means, np.float64)

    def value(self, policy: Distribution) -> float:
        rewards = policy.probability(self.labels) if self.means is None else policy.expectation(self.means)
        return float(rewards.mean())

    def error(self, rewards: Amount) -> Amount:
        """One minus the reward, or on a cost-sensitive set, the cost."""
        low, high = self.cost_range or (0.0, 1.0)
        return low + (high - low) * (1 - rewards)

    def rescaled(self) -> Self:
        """The environment with rewards scaled by these rows' costs alone, so that no other row leaks in."""
        if self.cost_range is None:
            return self
        means, cost_range = cost_rewards(self.error(self.table()).round(9))
        return replace(self, means=means, cost_range=cost_range)

    def examples(self, rows: Ints) -> tuple[Ints, Ints, Floats | None]:
        """Rows, classes and weights for a classifier, which then learns which action pays most.

        A row that has several labels, or costs, is an example of each action that beats its worst.
        """
        if self.means is not None and not self.generated:
            surplus = self.means[rows] - self.means[rows].min(axis=1, keepdims=True)
            places, actions = np.nonzero(surplus)
            if len(places):
                weights = surplus[places, actions].astype(np.float64)
                return rows[places], actions, weights / weights.mean()
        return rows, self.labels[rows], None

    @classmethod
    def of_means(cls, features: Features, means: Floats, items: ActionFeatures | None = None) -> Self:
        """A generated environment. Actions with features are numbered from 0, as in multi-line text."""
        names = [str(action + (items is None)) for action in range(means.shape[1])]
        return cls(features, names, means.argmax(axis=1), means, items, generated=True)


@dataclass(frozen=True)
class SyntheticProblem:
    """A synthetic problem, drawn anew for each repeat. Its optimal policy is known."""

    kind: str
    rows: int

    def __len__(self) -> int:
        return self.rows

    def checksum(self) -> str:
        return f"generated:{self.kind}:{self.rows}"

    def environment(self, random: Random, problem: Random | None = None) -> Environment:
        """Draw the rows from `random`, and the problem itself from `problem` if that is given."""
        problem = problem or random
        if self.kind == CATALOGUE:
            return catalogue_environment(self.rows, random, problem)
        if self.kind not in LABEL_NOISE:
            return synthetic_environment(self.rows, random, problem, curved=self.kind == "syncurved")
        noise = LABEL_NOISE[self.kind]
        documents, _, topics = zip(*topic_stream(self.rows, noise, random, problem), strict=True)
        is_topic = np.concatenate(topics)[:, None] == np.arange(TOPICS)
        features = Features(self.rows, {}, SparseRows.join(documents))
        return Environment.of_means(features, np.where(is_topic, 1 - noise, noise / (TOPICS - 1)))


def cost_rewards(costs: Floats) -> tuple[Floats, tuple[float, float]]:
    """Rewards `(high - cost) / (high - low)` and (low, high), which is (0, 1) if that holds all costs."""
    low = float(costs.min())
    high = float(costs.max())
    if low >= 0 and high <= 1:
        low = 0.0
        high = 1.0
    high = high if high > low else low + 1
    return (high - costs) / (high - low), (low, high)


def synthetic_environment(rows: int, random: Random, problem: Random, *, curved: bool) -> Environment:
    """Five actions and 20 features, of which 8 matter.

    As in real logs, much of what the features predict is the same for every action, and no help in
    choosing one. `curved` makes each action's own part of steps, products and waves.
    """
    weights = problem.normal(size=(8, 5))
    shared = problem.normal(size=(8, 1))
    levels = problem.normal(size=5)
    contexts = random.normal(size=(rows, 20))
    terms = contexts[:, :8]
    if curved:
        a, b, c, d, e, f, g, h = terms.T
        bends = [np.sign(a), np.sign(b - 0.5), c * d, np.sign(e) * np.sign(a), 1.4 * np.sin(2 * f)]
        terms = np.column_stack([*bends, 1.7 * (np.abs(g) - 0.8), h, np.sign(c)])
    means = 1 / (1 + np.exp(0.5 - 0.3 * terms @ weights - 0.3 * contexts[:, :8] @ shared - 0.2 * levels))
    return Environment.of_means(Features.of_matrix(contexts), means)


def catalogue_environment(rows: int, random: Random, problem: Random) -> Environment:
    """`syncatalogue`: each row offers 8 of the 40 items in stock, and the stock changes 12 times.

    Users and items each have six numbers and a category, whose products set the chance of a reward.
    The rows are in the order of time, so the last third has only items that the rest never saw.
    """
    tastes = problem.normal(size=(_TRAITS, _TRAITS))
    affinities = problem.normal(size=(_SEGMENTS, _ITEM_TOPICS))
    quality = problem.normal(size=_TRAITS)
    users = random.normal(size=(rows, _TRAITS)).round(3)
    items = random.normal(size=(_STOCK * _SEASONS, _TRAITS)).round(3)
    segments = random.randint(_SEGMENTS, size=rows)
    topics = random.randint(_ITEM_TOPICS, size=len(items))
    offered = random.random_sample((rows, _STOCK)).argsort(axis=1)[:, :_OFFERED]
    offered += _STOCK * (np.arange(rows) * _SEASONS // rows)[:, None]
    logits = 0.12 * np.einsum("ru,rau->ra", users @ tastes, items[offered]) + 0.1 * items[offered] @ quality
    means = 1 / (1 + np.exp(1 - logits - 0.5 * affinities[segments[:, None], topics[offered]]))
    tags = np.strings.add("item", offered.ravel().astype(TEXT)).astype(TEXT)
    item_rows = _sparse_features(items, topics, "A")[offered.ravel()]
    actions = ActionFeatures(item_rows, np.arange(rows) * _OFFERED, np.full(rows, _OFFERED), tags)
    features = Features(rows, {}, _sparse_features(users, segments, "U"))
    return Environment.of_means(features, means, actions)


def _sparse_features(traits: Floats, categories: Ints, space: str) -> SparseRows:
    numbers = np.column_stack([np.tile(np.arange(_TRAITS), (len(traits), 1)), _TRAITS + categories])
    values = np.column_stack([traits, np.ones(len(traits))])
    indices = numbers * (SPACE_BITS + 1) + ord(space)
    return as_rows(SparseRows(np.arange(len(traits) + 1) * (_TRAITS + 1), indices.ravel(), values.ravel()))


def topic_stream(
    rows: int, noise: float, random: Random, problem: Random
) -> Iterator[tuple[SparseRows, Ints, Ints]]:
    """The Banditron's streams (Kakade, Shalev-Shwartz and Tewari 2008), as (documents, labels, true topics).

    A topic has 20 to 40 of the first 120 words. A document drops 5 of its topic's words, and adds 20 of
    the other 280. A share `noise` of the labels name another topic.
    """
    sizes = problem.randint(20, 41, TOPICS, dtype=np.int64)
    vocabularies = np.array([problem.permutation(_TOPIC_WORDS) for _ in range(TOPICS)], np.uint32)
    common = np.arange(_TOPIC_WORDS, WORDS, dtype=np.uint32)
    for start in range(0, rows, _CHUNK):
        count = min(_CHUNK, rows - start)
        topics = random.randint(TOPICS, size=count, dtype=np.int64)
        indptr = np.concatenate(([0], np.cumsum(sizes[topics] - _DROPPED + _ADDED)))
        indices = np.empty(indptr[-1], np.uint32)
        draws = random.random_sample((count, _DROPPED + _ADDED))
        _fill_documents(vocabularies, sizes, common, topics, draws, indices)
        shifts = random.randint(1, TOPICS, count, dtype=np.int64) * (random.random_sample(count) < noise)
        documents = SparseRows(indptr, indices, np.ones(len(indices), np.float32))
        yield documents, (topics + shifts) % TOPICS, topics


@kernel
def _fill_documents(
    vocabularies: Ints, sizes: Ints, common: Ints, topics: Ints, draws: Floats, indices: Ints
) -> None:
    """Partial shuffles bring the words to drop, and the words to add, to the front of their lists."""
    at = 0
    for row, topic in enumerate(topics):
        words = vocabularies[topic]
        for front in range(_DROPPED):
            pick = front + int(draws[row, front] * (sizes[topic] - front))
            words[front], words[pick] = words[pick], words[front]
        for word in range(_DROPPED, sizes[topic]):
            indices[at] = words[word]
            at += 1
        for front in range(_ADDED):
            pick = front + int(draws[row, _DROPPED + front] * (len(common) - front))
            common[front], common[pick] = common[pick], common[front]
            indices[at] = common[front]
            at += 1

"""Fitted models that give each row a number for every action. Their fields are part of the file format."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, is_dense
from otree_cli.core.compiling import kernel
from otree_cli.core.instructions import empty
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import Policy
from otree_cli.features.scaling import Scaler
from otree_cli.learners.scorers import Scorer

_BLOCK = 512
_NEIGHBOURS = 5


class RewardModel(Protocol):
    def table(self, features: Any, rows: Ints) -> Floats:
        """A number for each of these rows and each action, of shape (rows, actions).

        The features are a `Matrix`, or for the engine's models, `Binned`.
        """


@dataclass(frozen=True)
class PerAction:
    scorers: tuple[Scorer, ...]

    def table(self, features: Matrix, rows: Ints) -> Floats:
        return np.column_stack([scorer.score(features, rows) for scorer in self.scorers])


@dataclass(frozen=True)
class Joint:
    """One regressor that takes the action as an input."""

    scorer: Scorer
    action_count: int
    products: bool

    def inner_columns(self, columns: int) -> int:
        return columns * (self.action_count if self.products else 1) + self.action_count

    def table(self, features: Matrix, rows: Ints) -> Floats:
        part = features[rows]
        scores = []
        for action in range(self.action_count):
            inputs = with_actions(part, np.full(len(rows), action), self.action_count, self.products)
            scores.append(self.scorer.score(inputs, np.arange(len(rows))))
        return np.column_stack(scores)


@dataclass(frozen=True)
class Blend:
    """A weighted sum of models."""

    weights: Floats
    models: tuple[RewardModel, ...]

    def table(self, features: Matrix, rows: Ints) -> Floats:
        terms = zip(self.weights, self.models, strict=True)
        return np.asarray(sum(weight * model.table(features, rows) for weight, model in terms))


@dataclass(frozen=True)
class Greedy(Policy):
    """Act on the largest entry of a table, which need not be a reward."""

    model: RewardModel

    def decide(self, features: Matrix, offered: ActionSet) -> Ints:
        return offered.best(self.model.table(features, np.arange(features.shape[0])))


@dataclass(frozen=True)
class GreedyOnRewards(Greedy):
    """Act on a table of expected rewards; or with `shared`, their mean over actions, on its contrasts."""

    shared: RewardModel | None = None

    def scores(self, features: Matrix, offered: ActionSet) -> Floats:
        rows = np.arange(features.shape[0])
        table = self.model.table(features, rows)
        if self.shared is None:
            return table
        return np.asarray(table - table.mean(axis=1, keepdims=True) + self.shared.table(features, rows))


def with_actions(features: Matrix, actions: Ints, action_count: int, products: bool) -> Matrix:
    """The features beside a one-hot action, or with `products`, in the action's own block of columns."""
    if is_dense(features) and not products:
        return np.hstack([features, actions[:, None] == np.arange(action_count)])
    from scipy import sparse

    rows, columns = features.shape
    one_hot = sparse.csr_matrix((np.ones(rows), actions, np.arange(rows + 1)), shape=(rows, action_count))
    features = sparse.csr_matrix(features)
    if products:
        indices = features.indices + np.repeat(actions * columns, np.diff(features.indptr))
        shape = (rows, columns * action_count)
        features = sparse.csr_matrix((features.data, indices, features.indptr), shape=shape)
    return sparse.hstack([features, one_hot], format="csr")


@dataclass(frozen=True)
class Kernel:
    """A sum of Gaussians around `landmarks`; or with `gamma = 0`, linear in the placed features."""

    space: Scaler
    gamma: float
    landmarks: Floats
    weights: Floats
    bias: Floats

    def table(self, features: Matrix, rows: Ints) -> Floats:
        table = np.empty((len(rows), len(self.bias)))
        for start in range(0, len(rows), _BLOCK):
            block = self.space.place(features[rows[start : start + _BLOCK]])
            inputs = rbf_features(block, self.landmarks, self.gamma) if self.gamma else block
            table[start : start + _BLOCK] = inputs @ self.weights + self.bias
        return table

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return self.table(features, rows)[:, 0]


def rbf_features(points: Floats, landmarks: Floats, gamma: float) -> Floats:
    """`exp(-gamma * |point - landmark|²)` for each pair, with the exponents from one matrix product."""
    left = np.column_stack([points, np.einsum("ij,ij->i", points, points), np.ones(len(points))])
    lengths = np.einsum("ij,ij->i", landmarks, landmarks)
    right = np.column_stack([2 * landmarks, -np.ones(len(landmarks)), -lengths])
    exponents = left @ (gamma * right.T)
    return np.exp(np.maximum(exponents, -60, out=exponents), out=exponents)


@dataclass(frozen=True)
class Neighbours:
    """The mean of the nearest points' `shares`. `points` has a column for each point."""

    space: Scaler
    points: Floats
    shares: Floats

    def table(self, features: Matrix, rows: Ints) -> Floats:
        nearest, weights = nearest_neighbours(self.points, self.space.place(features[rows]), skip_self=False)
        return np.asarray(sum(weights[:, [n]] * self.shares[nearest[:, n]] for n in range(nearest.shape[1])))

    def is_sound(self, columns: int) -> bool:
        return self.points.dtype == np.float32 and self.points.shape == (columns, len(self.shares))


def nearest_neighbours(points: Floats, queries: Floats, skip_self: bool) -> tuple[Ints, Floats]:
    """Each query's nearest points, and weights for them that sum to 1."""
    count = max(1, min(_NEIGHBOURS, points.shape[1] - skip_self))
    nearest = np.zeros((len(queries), count), np.intp)
    distances = np.full((len(queries), count), np.inf)
    _search(points, np.ascontiguousarray(queries, np.float32), skip_self, nearest, distances)
    weights = (np.minimum(distances, 1e30) + 0.01) ** -1.5
    return nearest, weights / weights.sum(axis=1, keepdims=True)


@kernel
def _search(points: Floats, queries: Floats, skip_self: bool, nearest: Ints, distances: Floats) -> None:
    """Brute force that settles ties by position, so that a row's answer never depends on its batch."""
    squares = empty(points.shape[1], np.float32)
    last = nearest.shape[1] - 1
    for query in range(len(queries)):
        squares[:] = 0
        for column in range(len(points)):
            values = points[column]
            value = queries[query, column]
            for point in range(len(squares)):
                squares[point] += (values[point] - value) * (values[point] - value)
        if skip_self:
            squares[query] = np.inf
        farthest = np.inf
        for point in range(len(squares)):
            if squares[point] < farthest:
                rank = last
                while rank > 0 and distances[query, rank - 1] > squares[point]:
                    distances[query, rank] = distances[query, rank - 1]
                    nearest[query, rank] = nearest[query, rank - 1]
                    rank -= 1
                distances[query, rank] = squares[point]
                nearest[query, rank] = point
                farthest = distances[query, last]

"""Fitted models that give each row a number for every action. Their fields are part of the file format."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, is_dense
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import Policy
from otree_cli.models.scorers import Scorer


class RewardModel(Protocol):
    def table(self, features: Matrix, rows: Ints) -> Floats:
        """Of shape (rows, actions)."""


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
    """The table holds expected rewards; or with `shared`, the mean over actions, how they differ from it."""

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

"""The public classes. Each takes its settings and its description from its algorithm."""

from collections.abc import Hashable
from typing import Any, Self, cast

from otree_cli.algorithms import (
    argmax,
    banditron,
    dr,
    iw,
    kernel_ucb,
    linear_bandits,
    offset,
    offset_forest,
    offset_linear,
    offset_perceptron,
    perceptron,
    poem,
    sparse_ucb,
)
from otree_cli.algorithms.auto import algorithm as auto
from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.rule import algorithm as rule
from otree_cli.algorithms.shortlist import algorithm as shortlist
from otree_cli.algorithms.thompson import algorithm as thompson
from otree_cli.api.checks import UserMatrix
from otree_cli.api.estimator import Estimator
from otree_cli.api.online_estimator import OnlineEstimator
from otree_cli.core.arrays import SparseRows
from otree_cli.core.policy import Policy


class OffsetTree(offset.OffsetTree, Estimator): ...


class ArgmaxRegression(argmax.ArgmaxRegression, Estimator): ...


class PerActionRegression(argmax.PerActionRegression, Estimator): ...


class ImportanceWeighting(iw.ImportanceWeighting, Estimator): ...


class DoublyRobust(dr.DoublyRobust, Estimator): ...


class Poem(poem.Poem, Estimator): ...


class OffsetForest(offset_forest.OffsetForest, Estimator): ...


class RulePolicy(rule.RulePolicy, Estimator): ...


class Thompson(thompson.Thompson, OnlineEstimator): ...


class Shortlist(shortlist.Shortlist, OnlineEstimator): ...


class OffsetLinear(offset_linear.OffsetLinear, OnlineEstimator): ...


class KernelUCB(kernel_ucb.KernelUCB, OnlineEstimator): ...


class SparseUCB(sparse_ucb.SparseUCB, OnlineEstimator): ...


class EpsilonGreedy(linear_bandits.EpsilonGreedy, OnlineEstimator): ...


class LinUCB(linear_bandits.LinUCB, OnlineEstimator): ...


class LinearThompson(linear_bandits.LinearThompson, OnlineEstimator): ...


class SquareCB(linear_bandits.SquareCB, OnlineEstimator): ...


class Banditron(banditron.Banditron, OnlineEstimator): ...


class RealizableOffsetTree(offset_perceptron.RealizableOffsetTree, OnlineEstimator): ...


class AgnosticOffsetTree(offset_perceptron.AgnosticOffsetTree, OnlineEstimator): ...


class Perceptron(perceptron.Perceptron, OnlineEstimator):
    def learn(self, x: UserMatrix, label: Hashable) -> Self:  # type: ignore[override]
        """Learn the right action for one context."""
        return super().learn(x, label, 1.0)


class AutoPolicy(auto.AutoPolicy, OnlineEstimator):
    def _fitted(self, features: Any) -> Policy:
        """After `start`, the first context decides which algorithm `auto` uses."""
        if self._policy is None and isinstance(features, SparseRows) and hasattr(self, "actions_"):
            algorithm = self.resolve(auto.online_workload(features, len(self.actions_)))
            self._policy = cast(OnlineAlgorithm, algorithm).new_policy(len(self.actions_), features.width)
        return super()._fitted(features)

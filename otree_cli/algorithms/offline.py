"""What all policies that learn from a whole log have in common."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from otree_cli.algorithms.checks import check_actions, check_feedback
from otree_cli.algorithms.contexts import ContextReader
from otree_cli.core.arrays import Array, Matrix
from otree_cli.core.errors import check_choice, check_whole
from otree_cli.core.log import Log
from otree_cli.core.model import Model, decide_in_blocks
from otree_cli.core.seeds import Random, as_random
from otree_cli.learners.named import Learner, resolve_learner
from otree_cli.reductions.weighting import WEIGHTINGS, MatchTrainer, with_costing, with_sample_weights


class OfflinePolicy(BaseEstimator):  # type: ignore[misc]
    """A subclass stores its settings, checks them in `check_settings`, and learns in `_learn`."""

    random_state: int | Random | None

    def fit(self, X: Any, actions: Any, rewards: Any, propensities: Any = None) -> Self:
        """Learn from a log.

        Args:
            X: contexts of shape (rows, features): an array, a sparse matrix or a DataFrame. A DataFrame
                may hold text and missing values.
            actions: the label of each row's logged action.
            rewards: what it paid, in [0, 1].
            propensities: the probability that it had. None means uniform over the logged actions.
        """
        self.check_settings()
        reader = ContextReader()
        features = reader.fit(X)
        labels, codes = check_actions(actions, features.shape[0])
        rewards, propensities = check_feedback(rewards, propensities, len(codes), len(labels))
        log = Log(_with_a_column(features), codes, rewards, propensities, len(labels))
        self._model = self._learn(log, as_random(self.random_state))
        self._reader, self.actions_, self.n_features_in_ = reader, labels, reader.columns
        return self

    def predict(self, X: Any) -> Array:
        """An action for each row, in the labels that `fit` was given."""
        check_is_fitted(self, "actions_")
        X = self._reader.read(X)
        return self.actions_[decide_in_blocks(self._model, _with_a_column(X), len(self.actions_))]

    def check_settings(self) -> None:
        """Raise InputError for a wrong setting. The runner calls this before any work starts."""

    def _learn(self, log: Log, random: Random) -> Model:
        raise NotImplementedError


class WeightedReduction(OfflinePolicy):
    """A policy that hands weighted examples to binary classifiers."""

    estimator: Any
    weighting: str
    samples: int

    def check_settings(self) -> None:
        check_choice("weighting", self.weighting, WEIGHTINGS)
        check_whole("samples", self.samples, 1, 10_000)
        self._learner()

    def _learner(self) -> Learner:
        return resolve_learner(self.estimator, weighted=self.weighting == "sample_weight")

    def _trainer(self, log: Log, random: Random) -> MatchTrainer:
        if self.weighting == "costing":
            return with_costing(self._learner(), log.features, self.samples, random)
        return with_sample_weights(self._learner(), log.features, random)


def _with_a_column(features: Matrix) -> Matrix:
    return features if features.shape[1] else np.zeros((features.shape[0], 1))

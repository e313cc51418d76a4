"""What all policies that learn from a whole log have in common."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from otree_cli.arrays import Array, Matrix
from otree_cli.data.encoding import fit_encoder
from otree_cli.data.features import Selection, select_features
from otree_cli.data.table import from_frame
from otree_cli.errors import InputError, check_choice, check_whole
from otree_cli.learners.feedback import Feedback
from otree_cli.learners.named import Learner, resolve_learner
from otree_cli.policies.checks import check_actions, check_feedback, check_matrix, is_frame
from otree_cli.reductions.bracket import Decider, decide_in_blocks
from otree_cli.reductions.weighting import WEIGHTINGS, MatchTrainer, with_costing, with_sample_weights
from otree_cli.seeds import Random, as_random


class OfflinePolicy(BaseEstimator):  # type: ignore[misc]
    """A subclass stores its settings, checks them in `_check`, and learns in `_learn`."""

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
        self._check()
        self._encoder = None
        if is_frame(X):
            table = from_frame(X)
            contexts, _ = select_features(table, Selection(list(table.columns)), ())
            self._encoder = fit_encoder(contexts)
        features = check_matrix(X) if self._encoder is None else self._encoder.encode(contexts)
        labels, codes = check_actions(actions, features.shape[0])
        rewards, propensities = check_feedback(rewards, propensities, len(codes), len(labels))
        log = Feedback(_with_a_column(features), codes, rewards, propensities, len(labels))
        self._model = self._learn(log, as_random(self.random_state))
        self.actions_, self.n_features_in_ = labels, X.shape[1] if is_frame(X) else features.shape[1]
        self._names = [str(name) for name in X.columns] if is_frame(X) else None
        return self

    def predict(self, X: Any) -> Array:
        """An action for each row, in the labels that `fit` was given."""
        check_is_fitted(self, "actions_")
        if self._encoder is None or not is_frame(X):
            X = check_matrix(X)
            if X.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {X.shape[1]} features, but the policy was fitted on {self.n_features_in_}."
                )
        if self._encoder is not None:
            import pandas as pd

            frame = X if is_frame(X) else pd.DataFrame(X, columns=self._names)
            X = self._encoder.encode(self._encoder.read(from_frame(frame)))
        return self.actions_[decide_in_blocks(self._model, _with_a_column(X), len(self.actions_))]

    def _check(self) -> None:
        """Raise InputError for a wrong setting. The runner calls this before any work starts."""

    def _learn(self, log: Feedback, random: Random) -> Decider:
        raise NotImplementedError


class WeightedReduction(OfflinePolicy):
    """A policy that hands weighted examples to binary classifiers."""

    estimator: Any
    weighting: str
    samples: int

    def _check(self) -> None:
        check_choice("weighting", self.weighting, WEIGHTINGS)
        check_whole("samples", self.samples, 1, 10_000)
        self._learner()

    def _learner(self) -> Learner:
        return resolve_learner(self.estimator, weighted=self.weighting == "sample_weight")

    def _trainer(self, log: Feedback, random: Random) -> MatchTrainer:
        if self.weighting == "costing":
            return with_costing(self._learner(), log.features, self.samples, random)
        return with_sample_weights(self._learner(), log.features, random)


def _with_a_column(features: Matrix) -> Matrix:
    return features if features.shape[1] else np.zeros((features.shape[0], 1))

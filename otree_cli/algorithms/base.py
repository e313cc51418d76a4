"""`fit`, `predict` and `score` for every algorithm that learns from a log, without scikit-learn."""

import math
from typing import ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from otree_cli.algorithms.checks import UserMatrix, check_actions, check_feedback
from otree_cli.algorithms.contexts import ContextReader
from otree_cli.core.arrays import Array, Floats, Matrix
from otree_cli.core.log import Log
from otree_cli.core.model import Model, ScoringModel, decide_in_blocks
from otree_cli.core.rows import SparseRows
from otree_cli.core.seeds import Random, RandomState, as_random
from otree_cli.features.encoding import EncodingLayout


class LogLearner:
    """A subclass stores its settings, checks them in `check_settings`, and learns in `train`."""

    layout: ClassVar[EncodingLayout] = "matrix"
    """The form in which `train` takes features."""
    needs_range: ClassVar[bool] = True
    """Whether the model must know all actions from the start, and take rewards in [0, 1]."""
    random_state: RandomState
    _model: Model
    _reader: ContextReader | None = None

    def check_settings(self) -> None:
        """Raise InputError for a wrong setting. Commands call this before any work starts."""

    def train(self, log: Log, random: Random) -> Model:
        """Learn from a checked log, whose rewards lie in [0, 1]."""
        raise NotImplementedError

    def fit(
        self, X: UserMatrix, actions: ArrayLike, rewards: ArrayLike, propensities: ArrayLike | None = None
    ) -> Self:
        """Learn from a log.

        Args:
            X: contexts of shape (rows, features): an array, a sparse matrix or a DataFrame. A DataFrame
                may hold text and missing values.
            actions: the label of each row's logged action.
            rewards: what it paid, in [0, 1]. `Shortlist` takes any numbers.
            propensities: the probability that it had. None means uniform over the logged actions.
        """
        self.check_settings()
        reader = ContextReader(X, self.layout)
        features = reader.read(X)
        labels, codes = check_actions(actions, features.shape[0])
        feedback = check_feedback(rewards, propensities, len(codes), len(labels), bounded=self.needs_range)
        self._model = self.train(Log(features, codes, *feedback, len(labels)), as_random(self.random_state))
        self._reader = reader
        self.actions_ = labels
        self.n_features_in_ = reader.columns
        vars(self).pop("feature_names_in_", None)
        if reader.names is not None:
            self.feature_names_in_ = np.array(reader.names, object)
        return self

    def predict(self, X: UserMatrix) -> Array:
        """An action for each row, in the labels that `fit` was given."""
        features = self._features(X)
        return self.actions_[decide_in_blocks(self._model, features, len(self.actions_))]

    def score(
        self, X: UserMatrix, actions: ArrayLike, rewards: ArrayLike, propensities: ArrayLike | None = None
    ) -> float:
        """The mean reward that the policy would have earned on a log, by self-normalised IPS."""
        chosen = self.predict(X)
        labels, codes = check_actions(actions, len(chosen))
        paid, chances = check_feedback(rewards, propensities, len(codes), len(labels), bounded=False)
        weights = (labels[codes] == chosen) / chances
        return float(weights @ paid / weights.sum()) if weights.any() else math.nan

    def _features(self, X: UserMatrix) -> "Matrix | SparseRows":
        if self._reader is None:
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit() first.")
        return self._reader.read(X)


class Scoring(LogLearner):
    """A learner whose model estimates rewards."""

    def decision_function(self, X: UserMatrix) -> Floats:
        """Each row's expected reward for each of `actions_`."""
        features = self._features(X)
        return cast(ScoringModel, self._model).scores(features)

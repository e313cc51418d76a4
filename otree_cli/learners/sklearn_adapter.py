"""Any scikit-learn compatible estimator, as a base learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from otree_cli.core.arrays import Array, Bools, Floats, Ints, Matrix, is_dense
from otree_cli.core.errors import InputError
from otree_cli.learners.scorers import Scorer, Weights


@dataclass(frozen=True)
class FittedEstimator:
    estimator: Any
    probability: bool = False
    shift: float = 0.0

    def score(self, features: Matrix, rows: Ints) -> Floats:
        if not len(rows):
            return np.zeros(0)
        inputs = _accepted(self.estimator, features[rows])
        if self.probability:
            return np.asarray(self.estimator.predict_proba(inputs))[:, 1]
        return np.asarray(self.estimator.predict(inputs), np.float64).ravel() + self.shift


@dataclass(frozen=True)
class SklearnLearner:
    """A regressor classifies by predicting 0 or 1, and a classifier regresses by its probabilities."""

    estimator: Any

    @property
    def last_step(self) -> Any:
        return _unwrap(self.estimator)[0]

    @property
    def is_linear(self) -> bool:
        kind = type(self.last_step)
        by_module = any(".linear_model" in base.__module__ for base in kind.__mro__)
        by_kernel = getattr(self.last_step, "kernel", "") == "linear"
        return by_module or kind.__name__.startswith("Linear") or by_kernel

    def check_weights(self, remedy: str) -> None:
        if not has_fit_parameter(self.last_step, "sample_weight"):
            raise InputError(f"{type(self.last_step).__name__} takes no sample weights. {remedy}")

    def check_regression(self) -> None:
        if self.is_classifier and not hasattr(self.estimator, "predict_proba"):
            name = type(self.last_step).__name__
            problem = f"This algorithm predicts rewards, and {name} is a classifier with no predict_proba."
            raise InputError(f"{problem} Give a regressor.")

    def classifier(self, features: Matrix, rows: Ints, labels: Bools, weights: Weights, seed: int) -> Scorer:
        return FittedEstimator(self._fit(features[rows], labels.astype(np.intp), weights, seed), shift=-0.5)

    def regressor(self, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Scorer:
        if not self.is_classifier:
            return FittedEstimator(self._fit(features[rows], targets, None, seed))
        weights = None
        if not np.isin(targets, (0, 1)).all():  # A reward r is a success of weight r and a failure of 1 - r.
            self.check_weights("Give a regressor for rewards between 0 and 1.")
            weights = np.concatenate([targets, 1 - targets])
            targets = np.repeat([1, 0], len(rows))
            rows = np.tile(rows, 2)
        estimator = self._fit(features[rows], targets.astype(np.intp), weights, seed)
        return FittedEstimator(estimator, probability=True)

    def probabilities(
        self, features: Matrix, classes: Ints, weights: Weights, others: Matrix, seed: int
    ) -> Floats:
        """Fit a classifier, and give the `others` a column for each class that it saw."""
        if weights is not None and np.ptp(weights) > 0:
            self.check_weights("On a set with costs, give a classifier that does.")
        else:
            weights = None
        estimator = self._fit(features, classes, weights, seed)
        if hasattr(estimator, "predict_proba"):
            return np.asarray(estimator.predict_proba(_accepted(estimator, others)))
        chosen = np.asarray(estimator.predict(_accepted(estimator, others)))
        return np.asarray(chosen[:, None] == np.unique(classes), np.float64)

    @property
    def is_classifier(self) -> bool:
        if hasattr(self.estimator, "__sklearn_tags__"):
            return bool(self.estimator.__sklearn_tags__().estimator_type == "classifier")
        return hasattr(self.estimator, "predict_proba")

    def _fit(self, features: Matrix, targets: Array, weights: Weights, seed: int) -> Any:
        estimator = clone(self.estimator, safe=False)
        params = estimator.get_params() if hasattr(estimator, "get_params") else {}
        if unseeded := [key for key in params if key.endswith("random_state") and params[key] is None]:
            estimator.set_params(**dict.fromkeys(unseeded, seed))
        step = _unwrap(estimator)[1]
        weighting = {} if weights is None else {f"{step}sample_weight": weights}
        estimator.fit(_accepted(estimator, features), targets, **weighting)
        return estimator


def _unwrap(estimator: Any) -> tuple[Any, str]:
    """The estimator inside any pipelines and searches, and the prefix of its `fit` parameters."""
    if isinstance(estimator, Pipeline):
        inner, prefix = _unwrap(estimator[-1])
        return inner, f"{estimator.steps[-1][0]}__{prefix}"
    searches = hasattr(estimator, "estimator") and hasattr(estimator, "refit")
    return _unwrap(estimator.estimator) if searches else (estimator, "")


def _accepted(estimator: Any, features: Matrix) -> Matrix:
    """Sparse features stay sparse, unless scikit-learn's own estimator would refuse them and they are few."""
    if is_dense(features) or not type(estimator).__module__.startswith("sklearn."):
        return features
    small = features.shape[0] * features.shape[1] <= 20_000_000
    return features.toarray() if small and not estimator.__sklearn_tags__().input_tags.sparse else features

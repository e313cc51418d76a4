"""The `logistic` learner: logistic regression, or ridge where a regressor is needed."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from otree_cli.core.arrays import Array, Bools, Floats, Ints, Matrix, is_dense
from otree_cli.core.errors import check_number
from otree_cli.models.scorers import Linear


@dataclass(frozen=True)
class Logistic:
    """`C` is the inverse of the penalty, which falls on standardised features."""

    C: float = 1.0

    def __post_init__(self) -> None:
        check_number("C", self.C, 0, 1e12, above=True)

    def classifier(
        self, features: Matrix, rows: Ints, labels: Bools, weights: Floats | None, seed: int
    ) -> Linear:
        part = features[rows]
        scaling = Scaling.of(part)
        model = _logistic(scaling.apply(part), labels, weights, self.C)
        return scaling.undo(model.coef_[0], model.intercept_[0])

    def regressor(self, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Linear:
        return ridge(features[rows], targets, 1 / self.C)


@dataclass(frozen=True)
class Scaling:
    """Standardisation. Columns that look like word weights or indicators keep their scale."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, features: Matrix) -> "Scaling":
        if is_dense(features):
            centre, spread = features.mean(axis=0), features.std(axis=0)
            filled, largest = (features != 0).mean(axis=0), np.abs(features).max(axis=0)
        else:
            mean = np.asarray(features.mean(axis=0)).ravel()
            spread = np.sqrt(np.maximum(np.asarray(features.power(2).mean(axis=0)).ravel() - mean**2, 0))
            centre = np.zeros(len(mean))  # Centring would fill the matrix, and the intercept does its work.
            filled = np.asarray((features != 0).mean(axis=0)).ravel()
            largest = abs(features).max(axis=0).toarray().ravel()
        as_it_is = ((filled <= 0.5) & (largest <= 1)) | (spread <= 1e-7 * largest)
        return cls(centre, np.where(as_it_is, np.maximum(largest, 1), spread))

    def apply(self, features: Matrix) -> Matrix:
        if is_dense(features):
            return (features - self.centre) / self.scale
        scaled = features.copy()
        scaled.data /= self.scale[scaled.indices]
        return scaled

    def undo(self, weights: Floats, bias: float) -> Linear:
        """The same model, for features that have not been scaled."""
        return Linear(weights / self.scale, float(bias - weights @ (self.centre / self.scale)))


def ridge(features: Matrix, targets: Floats, penalty: float, weights: Floats | None = None) -> Linear:
    from sklearn.linear_model import Ridge

    scaling = Scaling.of(features)
    model = Ridge(penalty, tol=1e-6).fit(scaling.apply(features), targets, weights)
    return scaling.undo(model.coef_, model.intercept_)


def class_probabilities(features: Matrix, classes: Ints, width: int, others: Matrix) -> Floats:
    """Fit a multinomial logistic regression, and give its table of probabilities for the `others`."""
    table = np.zeros((others.shape[0], width))
    if np.ptp(classes) > 0:
        scaling = Scaling.of(features)
        model = _logistic(scaling.apply(features), classes, None, 1.0)
        table[:, model.classes_] = model.predict_proba(scaling.apply(others))
    return table


def _logistic(features: Matrix, labels: Array, weights: Floats | None, inverse_penalty: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Slow convergence, or rare classes.
        return LogisticRegression(C=inverse_penalty, max_iter=500).fit(features, labels, weights)

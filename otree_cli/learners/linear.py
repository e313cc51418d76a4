"""The `logistic` learner: logistic regression, or ridge where a regressor is needed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from otree_cli.core.arrays import Array, Bools, Floats, Ints, Matrix
from otree_cli.core.errors import check_number
from otree_cli.core.threads import quiet_libraries
from otree_cli.features.scaling import Scaler
from otree_cli.models.scorers import Linear, Weights


@dataclass(frozen=True)
class Logistic:
    """`C` is the inverse of the penalty, which falls on standardised features."""

    C: float = 1.0

    def __post_init__(self) -> None:
        check_number("C", self.C, 0, 1e12, above=True)

    def classifier(self, features: Matrix, rows: Ints, labels: Bools, weights: Weights, seed: int) -> Linear:
        part = features[rows]
        scaling = Scaler.of(part)
        model = _logistic(scaling.apply(part), labels, weights, self.C)
        return _unscaled(scaling, model.coef_[0], model.intercept_[0])

    def regressor(self, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Linear:
        return ridge(features[rows], targets, 1 / self.C)


def ridge(features: Matrix, targets: Floats, penalty: float, weights: Weights = None) -> Linear:
    from sklearn.linear_model import Ridge

    scaling = Scaler.of(features)
    model = Ridge(penalty, tol=1e-6).fit(scaling.apply(features), targets, weights)
    return _unscaled(scaling, model.coef_, model.intercept_)


def class_probabilities(features: Matrix, classes: Ints, width: int, others: Matrix) -> Floats:
    """Fit a multinomial logistic regression, and give its table of probabilities for the `others`."""
    table = np.zeros((others.shape[0], width))
    if np.ptp(classes) > 0:
        scaling = Scaler.of(features)
        model = _logistic(scaling.apply(features), classes, None, 1.0)
        table[:, model.classes_] = model.predict_proba(scaling.apply(others))
    return table


def _logistic(features: Matrix, labels: Array, weights: Weights, inverse_penalty: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    with quiet_libraries():  # Slow convergence, or rare classes.
        return LogisticRegression(C=inverse_penalty, max_iter=500).fit(features, labels, weights)


def _unscaled(scaler: Scaler, weights: Floats, bias: float) -> Linear:
    """The same model, for features that have not been scaled."""
    return Linear(weights / scaler.scale, float(bias - weights @ (scaler.centre / scaler.scale)))

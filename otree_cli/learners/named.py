"""The base learners by name, and how one is fitted to a node that may have few rows or one label."""

import dataclasses
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.core.errors import InputError, check_choice, suggestion
from otree_cli.learners.engine.learner import Boosting
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.linear import Logistic
from otree_cli.learners.pruned_tree import PrunedTree
from otree_cli.learners.scorers import Constant, Scorer, Weights

NAMED: dict[str, Any] = {"tree": PrunedTree, "logistic": Logistic, "forest": Forest, "boosting": Boosting}


class Estimator(Protocol):
    fit: Callable[..., object]
    predict: Callable[..., object]


LearnerSpec: TypeAlias = str | Mapping[str, object] | Estimator | None


class Learner(Protocol):
    def classifier(
        self, features: Matrix, rows: Ints, labels: Bools, weights: Weights, seed: int
    ) -> Scorer: ...

    def regressor(self, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Scorer: ...


def resolve_learner(spec: Any, *, weighted: bool = False, regression: bool = False) -> Learner:
    """The learner for a name, a dotted path, a mapping of `name` and settings, or an estimator."""
    if spec is None or isinstance(spec, str):
        spec = {"name": spec or "tree"}
    if isinstance(spec, Mapping):
        spec = _build(spec.get("name", "tree"), {key: value for key, value in spec.items() if key != "name"})
    if type(spec) in NAMED.values():
        return cast(Learner, spec)
    if isinstance(spec, type) or not (hasattr(spec, "fit") and hasattr(spec, "predict")):
        raise InputError(f"A learner must be a name, or an object with fit and predict, not {spec!r}.")
    from otree_cli.learners.sklearn_adapter import SklearnLearner

    outside = SklearnLearner(spec)
    if weighted:
        outside.check_weights("Use weighting: costing.")
    if regression:
        outside.check_regression()
    return outside


def is_linear(learner: Learner) -> bool:
    return isinstance(learner, Logistic) or getattr(learner, "is_linear", False)


def fit_classifier(
    learner: Learner, features: Matrix, rows: Ints, labels: Bools, weights: Weights, seed: int
) -> Scorer:
    """Fit the learner's classifier, or a constant where there is one label only or no rows."""
    if labels.all() or not labels.any():
        return Constant(1.0 if labels.any() else -1.0)
    return learner.classifier(features, rows, labels, weights, seed)


def fit_regressor(learner: Learner, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Scorer:
    if not len(rows) or np.ptp(targets) == 0:
        return Constant(float(targets[0]) if len(rows) else 0.0)
    return learner.regressor(features, rows, targets, seed)


def _build(name: Any, settings: dict[str, Any]) -> Any:
    if isinstance(name, str) and name in NAMED:
        for key in settings:
            check_choice(f"setting of {name}", key, (field.name for field in dataclasses.fields(NAMED[name])))
        return NAMED[name](**settings)
    if not isinstance(name, str) or "." not in name:
        hint = suggestion(str(name), NAMED)
        raise InputError(f"Unknown learner {name!r}. {hint} A dotted path such as sklearn.svm.SVC works too.")
    try:
        estimator = pkgutil.resolve_name(name)(**settings)
        can_check = hasattr(estimator, "_parameter_constraints") and hasattr(estimator, "_validate_params")
        if name.startswith("sklearn.") and can_check:
            estimator._validate_params()  # Else a wrong value would show only once every cell had failed.
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot make the learner {name!r}: {error}") from error
    return estimator

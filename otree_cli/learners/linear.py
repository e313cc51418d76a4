"""Linear learners: logistic regression, ridge, and ridge on RBF features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import Array, Bools, Floats, Ints, Matrix
from otree_cli.core.errors import check_number
from otree_cli.core.seeds import Random
from otree_cli.core.threads import quiet_libraries
from otree_cli.features.scaling import Scaler
from otree_cli.learners.centres import scattered_centres
from otree_cli.learners.reward_models import Kernel, rbf_features
from otree_cli.learners.scorers import Linear, Weights

_PENALTIES = 10.0 ** np.arange(-2.5, 5.6, 0.5)
_GAMMAS = np.array([0.03, 0.1, 0.3, 1, 3])
"""Kernel rates times the features' total variance, from nearly linear to nearly nearest-neighbour."""


@dataclass(frozen=True)
class Logistic:
    """Logistic regression, or ridge as a regressor. `C` is 1 / penalty, on standardised features."""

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


def class_probabilities(
    features: Matrix, classes: Ints, width: int, others: Matrix, weights: Weights = None, C: float = 1.0
) -> Floats:
    """Fit a multinomial logistic regression, and give its table of probabilities for the `others`."""
    table = np.zeros((others.shape[0], width))
    if np.ptp(classes) > 0:
        scaling = Scaler.of(features)
        model = _logistic(scaling.apply(features), classes, weights, C)
        table[:, model.classes_] = model.predict_proba(scaling.apply(others))
    return table


def _logistic(features: Matrix, labels: Array, weights: Weights, inverse_penalty: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    with quiet_libraries():  # Slow convergence, or rare classes.
        return LogisticRegression(C=inverse_penalty, max_iter=500).fit(features, labels, weights)


def _unscaled(scaler: Scaler, weights: Floats, bias: float) -> Linear:
    """The same model, for features that have not been scaled."""
    return Linear(weights / scaler.scale, float(bias - weights @ (scaler.centre / scaler.scale)))


@dataclass(frozen=True)
class Problem:
    """Inputs of shape (rows, columns), targets of shape (rows, outputs), and a weight a row."""

    inputs: Floats
    targets: Floats
    weights: Floats


class KernelFit(NamedTuple):
    models: list[Kernel]
    penalty: float
    loss: float


def fit_kernels(
    space: Scaler,
    problems: Sequence[Problem],
    gamma: float,
    landmarks: int,
    random: Random,
    penalty: float | None = None,
) -> KernelFit:
    """Kernel ridge for each problem, their one penalty, and if none was given, its leave-one-out loss.

    At most `landmarks` points among the rows span the model (Nystrom), so the cost stays linear.
    benchmarks/parts.py measures this beside scikit-learn's Nystroem and RidgeCV.
    """
    paths = [_RidgePath(problem, gamma, landmarks, random) for problem in problems]
    losses = np.zeros(len(_PENALTIES))
    if penalty is None:
        spectra, problem_losses = zip(*(path.leave_one_out() for path in paths), strict=True)
        losses = np.sum(problem_losses, axis=0)
        # On a faint signal leave-one-out is itself noise, and could wipe out the slopes. At most, halve them.
        strongest = np.mean([spectrum.max(initial=0) for spectrum in spectra])
        penalty = float(min(_PENALTIES[losses.argmin()], max(strongest / 2, _PENALTIES[0])))
    models = [Kernel(space, gamma, path.landmarks, *path.solve(penalty)) for path in paths]
    return KernelFit(models, penalty, float(losses.min()))


def choose_gamma(space: Scaler, problems: Sequence[Problem], landmarks: int, random: Random) -> float:
    """The RBF kernel's rate with the least leave-one-out loss."""
    variance = sum(float(problem.inputs.var(axis=0).sum()) for problem in problems if len(problem.inputs))
    gammas = _GAMMAS * len(problems) / max(variance, 1e-9)
    seed = random.randint(2**31 - 1)
    losses = [fit_kernels(space, problems, gamma, landmarks, Random(seed)).loss for gamma in gammas]
    return float(gammas[losses.index(min(losses))])


class _RidgePath:
    """One problem's normal equations, from which ridge at every penalty follows."""

    def __init__(self, problem: Problem, gamma: float, landmarks: int, random: Random) -> None:
        inputs = problem.inputs
        weights = problem.weights
        sample = inputs[random.permutation(len(inputs))[: 5 * landmarks if gamma else 0]]
        self.landmarks = scattered_centres(sample, landmarks, random)
        self._norm = np.eye(inputs.shape[1])
        if gamma:
            jitter = 1e-6 * np.eye(len(self.landmarks))
            self._norm = rbf_features(self.landmarks, self.landmarks, gamma) + jitter
            inputs = rbf_features(inputs, self.landmarks, gamma)
        total = max(weights.sum(), 1e-12)
        roots = np.sqrt(weights)[:, None]
        self._shares = weights / total
        self._input_means = self._shares @ inputs
        self._target_means = self._shares @ problem.targets
        self._inputs = (inputs - self._input_means) * roots
        self._targets = (problem.targets - self._target_means) * roots
        self._gram = self._inputs.T @ self._inputs
        self._products = self._inputs.T @ self._targets

    def leave_one_out(self) -> tuple[Floats, Floats]:
        """The spectrum, and the loss at each penalty."""
        from scipy.linalg import eigh  # NumPy's can fail on many equal eigenvalues, as indicators give.

        basis = np.linalg.inv(np.linalg.cholesky(self._norm)).T
        spectrum, axes = eigh(basis.T @ self._gram @ basis)
        axes = basis @ axes
        rows, outputs = self._targets.shape
        inputs = self._inputs @ axes
        shrinking = 1 / (np.maximum(spectrum, 0)[:, None] + _PENALTIES)
        leverages = np.minimum(inputs**2 @ shrinking + self._shares[:, None], 0.999)
        solutions = shrinking[:, :, None] * (axes.T @ self._products)[:, None, :]
        errors = inputs @ solutions.reshape(len(axes), len(_PENALTIES) * outputs)
        errors = errors.reshape(rows, len(_PENALTIES), outputs) - self._targets[:, None, :]
        return spectrum, (np.einsum("rpo,rpo->rp", errors, errors) / (1 - leverages) ** 2).sum(axis=0)

    def solve(self, penalty: float) -> tuple[Floats, Floats]:
        weights = np.linalg.solve(self._gram + penalty * self._norm, self._products)
        return weights, self._target_means - self._input_means @ weights

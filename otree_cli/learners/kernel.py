"""Ridge and RBF kernel ridge for several problems at once, with one penalty chosen by leave-one-out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.seeds import Random
from otree_cli.features.scaling import Scaler
from otree_cli.models.kernel import Kernel, rbf_features

_PENALTIES = 10.0 ** np.arange(-2.5, 5.6, 0.5)


@dataclass(frozen=True)
class Problem:
    """Inputs of shape (rows, columns), targets of shape (rows, outputs), and a weight a row."""

    inputs: Floats
    targets: Floats
    weights: Floats


def fit_kernels(
    space: Scaler, problems: Sequence[Problem], gamma: float, landmarks: int, random: Random
) -> tuple[list[Kernel], float]:
    """A model for each problem, and their total leave-one-out loss.

    Past `landmarks` rows, a random sample of them spans the model (Nystrom), so the cost stays linear.
    """
    paths = [_Path(problem, gamma, landmarks, random) for problem in problems]
    losses = sum((path.losses for path in paths), np.zeros(len(_PENALTIES)))
    # On a faint signal leave-one-out is itself noise, and may wipe out every slope. It may only halve them.
    strongest = np.mean([path.spectrum.max(initial=0) for path in paths])
    penalty = min(_PENALTIES[losses.argmin()], max(strongest / 2, _PENALTIES[0]))
    models = [Kernel(space, gamma, path.landmarks, *path.solve(penalty)) for path in paths]
    return models, float(losses.min())


def choose_gamma(space: Scaler, problems: Sequence[Problem], landmarks: int, random: Random) -> float:
    spread = sum(float(problem.inputs.var(axis=0).sum()) for problem in problems if len(problem.inputs))
    gammas = np.array([0.03, 0.1, 0.3, 1, 3]) * len(problems) / max(spread, 1e-9)
    seed = random.randint(2**31 - 1)
    return float(
        min(gammas, key=lambda gamma: fit_kernels(space, problems, gamma, landmarks, Random(seed))[1])
    )


class _Path:
    """One eigendecomposition, from which ridge at every penalty follows."""

    def __init__(self, problem: Problem, gamma: float, landmarks: int, random: Random) -> None:
        inputs, weights = problem.inputs, problem.weights
        self.landmarks = inputs[random.permutation(len(inputs))[: landmarks if gamma else 0]]
        basis = np.eye(inputs.shape[1])
        if gamma:
            inner = rbf_features(self.landmarks, self.landmarks, gamma) + 1e-6 * np.eye(len(self.landmarks))
            basis = np.linalg.inv(np.linalg.cholesky(inner)).T
            inputs = rbf_features(inputs, self.landmarks, gamma) @ basis
        total = max(weights.sum(), 1e-12)
        self.mean_input, self.mean_target = weights @ inputs / total, weights @ problem.targets / total
        roots = np.sqrt(weights)[:, None]
        inputs, targets = (inputs - self.mean_input) * roots, (problem.targets - self.mean_target) * roots
        self.spectrum, axes = np.linalg.eigh(inputs.T @ inputs)
        inputs = inputs @ axes
        self.basis, self.axes, self.products = basis, axes, inputs.T @ targets
        shrinking = 1 / (np.maximum(self.spectrum, 0)[:, None] + _PENALTIES)
        leverages = np.minimum(inputs**2 @ shrinking + weights[:, None] / total, 0.999)
        solutions = (shrinking[:, :, None] * self.products[:, None, :]).reshape(
            len(axes), len(_PENALTIES) * targets.shape[1]
        )
        fitted = (inputs @ solutions).reshape(len(inputs), len(_PENALTIES), targets.shape[1])
        self.losses = (((targets[:, None, :] - fitted) ** 2).sum(axis=2) / (1 - leverages) ** 2).sum(axis=0)

    def solve(self, penalty: float) -> tuple[Floats, Floats]:
        weights = self.axes @ (self.products / (np.maximum(self.spectrum, 0)[:, None] + penalty))
        return self.basis @ weights, self.mean_target - self.mean_input @ weights

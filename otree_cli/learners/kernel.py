"""Ridge and RBF kernel ridge for several problems at once, with one penalty chosen by leave-one-out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.arrays import Floats, Ints, Matrix, is_dense
from otree_cli.seeds import Random

_PENALTIES = 10.0 ** np.arange(-2.5, 5.6, 0.5)


@dataclass(frozen=True)
class Problem:
    """Inputs of shape (rows, columns), targets of shape (rows, outputs), and a weight a row."""

    inputs: Floats
    targets: Floats
    weights: Floats


@dataclass(frozen=True)
class Space:
    """Where distances are measured: features centred, scaled, and cut off so that no outlier dominates."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, features: Matrix) -> "Space":
        values = dense(features[:: 1 + features.shape[0] // 20_000])
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        # A column that is seldom set would be blown up by its small deviation, so its range counts too.
        spread = np.maximum(
            np.clip(values, low, high).std(axis=0),
            np.where(high > low, high - low, np.ptp(values, axis=0)) / 3,
        )
        return cls(values.mean(axis=0), np.where(spread > 0, spread, 1.0))

    def place(self, features: Matrix) -> Floats:
        return np.asarray(np.clip((dense(features) - self.centre) / self.scale, -5, 5))


@dataclass(frozen=True)
class Kernel:
    """A sum of bells around `landmarks`; or with `gamma = 0`, a linear function of the placed features."""

    space: Space
    gamma: float
    landmarks: Floats
    weights: Floats
    bias: Floats

    def table(self, features: Matrix, rows: Ints) -> Floats:
        blocks = (self.space.place(features[part]) for part in np.array_split(rows, 1 + len(rows) // 2000))
        inputs = (_bells(block, self.landmarks, self.gamma) if self.gamma else block for block in blocks)
        return np.asarray(np.concatenate([block @ self.weights for block in inputs]) + self.bias)

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return self.table(features, rows)[:, 0]


def dense(features: Matrix) -> Floats:
    return np.asarray(features if is_dense(features) else features.toarray())


def fit_kernels(
    space: Space, problems: Sequence[Problem], gamma: float, landmarks: int, random: Random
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


def choose_gamma(space: Space, problems: Sequence[Problem], landmarks: int, random: Random) -> float:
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
            inner = _bells(self.landmarks, self.landmarks, gamma) + 1e-6 * np.eye(len(self.landmarks))
            basis = np.linalg.inv(np.linalg.cholesky(inner)).T
            inputs = _bells(inputs, self.landmarks, gamma) @ basis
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


def _bells(points: Floats, landmarks: Floats, gamma: float) -> Floats:
    exponents = points @ (2 * gamma * landmarks.T)
    exponents -= gamma * (points**2).sum(axis=1)[:, None]
    exponents -= gamma * (landmarks**2).sum(axis=1)
    return np.exp(np.clip(exponents, -60, 0, out=exponents), out=exponents)

"""A fitted ridge or kernel ridge model."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix
from otree_cli.features.scaling import Scaler


@dataclass(frozen=True)
class Kernel:
    """A sum of bells around `landmarks`; or with `gamma = 0`, a linear function of the placed features."""

    space: Scaler
    gamma: float
    landmarks: Floats
    weights: Floats
    bias: Floats

    def table(self, features: Matrix, rows: Ints) -> Floats:
        blocks = (self.space.place(features[part]) for part in np.array_split(rows, 1 + len(rows) // 2000))
        inputs = (
            rbf_features(block, self.landmarks, self.gamma) if self.gamma else block for block in blocks
        )
        return np.asarray(np.concatenate([block @ self.weights for block in inputs]) + self.bias)

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return self.table(features, rows)[:, 0]


def rbf_features(points: Floats, landmarks: Floats, gamma: float) -> Floats:
    exponents = points @ (2 * gamma * landmarks.T)
    exponents -= gamma * (points**2).sum(axis=1)[:, None]
    exponents -= gamma * (landmarks**2).sum(axis=1)
    return np.exp(np.clip(exponents, -60, 0, out=exponents), out=exponents)

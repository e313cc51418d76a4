"""A fitted ridge or kernel ridge model."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix
from otree_cli.features.scaling import Scaler

_BLOCK = 512


@dataclass(frozen=True)
class Kernel:
    """A sum of Gaussians around `landmarks`; or with `gamma = 0`, linear in the placed features."""

    space: Scaler
    gamma: float
    landmarks: Floats
    weights: Floats
    bias: Floats

    def table(self, features: Matrix, rows: Ints) -> Floats:
        table = np.empty((len(rows), len(self.bias)))
        for start in range(0, len(rows), _BLOCK):
            block = self.space.place(features[rows[start : start + _BLOCK]])
            inputs = rbf_features(block, self.landmarks, self.gamma) if self.gamma else block
            table[start : start + _BLOCK] = inputs @ self.weights + self.bias
        return table

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return self.table(features, rows)[:, 0]


def rbf_features(points: Floats, landmarks: Floats, gamma: float) -> Floats:
    """One product gives the exponents, with the squared lengths as two more columns."""
    left = np.column_stack([points, np.einsum("ij,ij->i", points, points), np.ones(len(points))])
    lengths = np.einsum("ij,ij->i", landmarks, landmarks)
    right = np.column_stack([2 * landmarks, -np.ones(len(landmarks)), -lengths])
    exponents = left @ (gamma * right.T)
    return np.exp(np.maximum(exponents, -60, out=exponents), out=exponents)

"""Fitted models that give each row a number. A classifier's number is positive for True.

They are plain arrays, and their fields are part of the policy file format.
"""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix

Weights: TypeAlias = Floats | None
"""The weights of the rows that a scorer is fitted to. None weighs them alike."""


class Scorer(Protocol):
    def score(self, features: Matrix, rows: Ints) -> Floats: ...


@dataclass(frozen=True)
class Constant:
    value: float

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return np.full(len(rows), self.value)


@dataclass(frozen=True)
class Linear:
    weights: Floats
    bias: float

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return np.asarray(features[rows] @ self.weights + self.bias)


@dataclass(frozen=True)
class Majority:
    """Classifiers with one vote each."""

    members: tuple[Scorer, ...]

    def score(self, features: Matrix, rows: Ints) -> Floats:
        votes = np.zeros(len(rows))
        for member in self.members:
            scores = member.score(features, rows)
            votes += np.where(scores > 0, 1, -1) + 1e-6 * np.tanh(scores)  # Confidence settles a tie.
        return votes

"""The engine's fitted models, and those that pass between binned rows and a matrix."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix
from otree_cli.core.threads import map_rows
from otree_cli.features.binning import Binned, Binning
from otree_cli.learners.engine.boosting import BoostedTrees
from otree_cli.learners.engine.levels import LevelEffects
from otree_cli.learners.engine.slopes import Slopes
from otree_cli.learners.engine.surfaces import Surface
from otree_cli.learners.reward_models import RewardModel

Term: TypeAlias = Slopes | LevelEffects | Surface | BoostedTrees
_BLOCK_CELLS = 2**17
"""Rows times actions, so few that their sums stay in the cache from term to term."""


@dataclass(frozen=True)
class TableModel:
    """Each action's level, plus `scale` times the terms. A term has one output, or one for each action."""

    levels: Floats
    scale: float = 1.0
    terms: tuple[Term, ...] = ()

    def table(self, features: Binned, rows: Ints) -> Floats:
        table = np.empty((len(rows), len(self.levels)))
        size = max(1024, _BLOCK_CELLS // len(self.levels))

        def fill(start: int) -> None:
            part = rows[start : start + size]
            lie_together = len(part) == 1 or (np.diff(part) == 1).all()
            block = features[slice(part[0], part[-1] + 1) if lie_together else part]
            sums = np.zeros((len(self.levels), len(block)), np.float32)
            for term in self.terms:
                sums += term.outputs(block)
            table[start : start + size] = (sums.astype(np.float64) * self.scale + self.levels[:, None]).T

        map_rows(fill, range(0, len(rows), size), len(rows))
        return table


@dataclass(frozen=True)
class OnBins:
    """A model of binned rows, for features that come as a matrix."""

    binning: Binning
    model: RewardModel

    def table(self, features: Matrix, rows: Ints) -> Floats:
        return self.model.table(self.binning.apply_to_matrix(features[rows]), np.arange(len(rows)))

    def score(self, features: Matrix, rows: Ints) -> Floats:
        return self.table(features, rows)[:, 0]


@dataclass(frozen=True)
class OnMatrix:
    """A model of a matrix with `width` columns, for binned rows."""

    model: RewardModel
    width: int

    def inner_columns(self, columns: int) -> int:
        return self.width

    def table(self, features: Binned, rows: Ints) -> Floats:
        matrix = features[rows].matrix()
        if matrix.shape[1] != self.width:
            raise ValueError("The rows have other columns than the model.")
        return self.model.table(matrix, np.arange(len(rows)))

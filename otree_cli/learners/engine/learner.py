"""The `boosting` learner: the engine's trees, as a regressor or a classifier."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.seeds import Random
from otree_cli.features.binning import Binning
from otree_cli.learners.engine.actions import Actions
from otree_cli.learners.engine.boosting import MOST_DEPTH, Effort, boost
from otree_cli.learners.engine.models import OnBins, TableModel
from otree_cli.learners.scorers import Scorer, Weights

_SEARCHED_ROWS = 16_000
_PATIENCE = 1.5
"""Boosting stops when trees whose learning rates add up to this have shown no evidence."""


@dataclass(frozen=True)
class Boosting:
    """Least-squares gradient boosting. No tree is deeper than 8, whatever `max_depth` allows."""

    n_estimators: int = 300
    learning_rate: float = 0.1
    max_depth: int = 4
    min_samples_leaf: int = 10

    def __post_init__(self) -> None:
        for name in ("n_estimators", "max_depth", "min_samples_leaf"):
            check_whole(name, getattr(self, name), 1)
        check_number("learning_rate", self.learning_rate, 0, 1, above=True)

    def classifier(self, features: Matrix, rows: Ints, labels: Bools, weights: Weights, seed: int) -> Scorer:
        """A weight stretches its label, so the mean of any rows has the sign of their weighted vote."""
        return self.regressor(
            features, rows, np.where(labels, 1.0, -1.0) * (1 if weights is None else weights), seed
        )

    def regressor(self, features: Matrix, rows: Ints, targets: Floats, seed: int) -> Scorer:
        random = Random(seed)
        order = random.permutation(len(rows))
        matrix = features[rows[order]]
        binning = Binning.of_matrix(matrix, codes=False)
        scale = float(targets.std()) or 1.0
        residuals = ((targets[order] - targets.mean()) / scale).astype(np.float32)
        effort = Effort(
            trees=self.n_estimators,
            rate=self.learning_rate,
            searched_rows=_SEARCHED_ROWS,
            patience=max(3, round(_PATIENCE / self.learning_rate)),
            depth=min(self.max_depth, MOST_DEPTH),
            least_rows=min(self.min_samples_leaf, len(rows) // 10),
        )
        trees = boost(binning.apply_to_matrix(matrix), residuals, Actions.single(len(rows)), effort, random)
        return OnBins(binning, TableModel(np.array([targets.mean()]), scale, (trees,)))

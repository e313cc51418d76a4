"""Centre and scale the columns of a matrix."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Matrix, dense


@dataclass(frozen=True)
class Scaler:
    """Where distances are measured: features centred, scaled, and cut off so that no outlier dominates."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, features: Matrix) -> "Scaler":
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

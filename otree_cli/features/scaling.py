"""Centre and scale the columns of a matrix. `running_scales` does so for a stream."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Matrix, dense, is_dense

_SAMPLE_ROWS = 20_000
_CLIP = 5


@dataclass(frozen=True)
class Scaler:
    """scikit-learn's scalers blow up an indicator that is seldom set, or let one outlier flatten a column."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, features: Matrix) -> "Scaler":
        """A sparse matrix is not centred, which would fill it, and its word weights keep their scale."""
        if not is_dense(features):
            largest = abs(features).max(axis=0).toarray().ravel()
            means = np.ravel(features.mean(axis=0))
            squares = np.ravel(features.power(2).mean(axis=0))
            filled = np.ravel((features != 0).mean(axis=0))
            spread = np.sqrt(np.maximum(squares - means**2, 0))
            as_it_is = ((filled <= 0.5) & (largest <= 1)) | (spread <= 1e-7 * largest)
            return cls(np.zeros(len(spread)), np.where(as_it_is, np.maximum(largest, 1), spread))
        values = features[:: 1 + len(features) // _SAMPLE_ROWS]
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        ranges = np.where(high > low, high - low, np.ptp(values, axis=0))
        spread = np.maximum(np.clip(values, low, high).std(axis=0), ranges / 3)
        return cls(values.mean(axis=0), np.where(spread > 0, spread, 1.0))

    def apply(self, features: Matrix) -> Matrix:
        if is_dense(features):
            return (features - self.centre) / self.scale
        scaled = features.copy()
        scaled.data /= self.scale[scaled.indices]
        return scaled

    def place(self, features: Matrix) -> Floats:
        """Dense, and cut off so that no outlier dominates a distance."""
        return np.asarray(np.clip(self.apply(dense(features)), -_CLIP, _CLIP))

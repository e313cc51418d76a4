"""A model that averages over the nearest stored rows."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix
from otree_cli.core.compiling import kernel
from otree_cli.features.scaling import Scaler

_NEIGHBOURS = 5


@dataclass(frozen=True)
class Neighbours:
    """The mean of the nearest stored rows' `shares`. `points` has a column for each stored row."""

    space: Scaler
    points: Floats
    shares: Floats

    def table(self, features: Matrix, rows: Ints) -> Floats:
        nearest, weights = nearest_neighbours(self.points, self.space.place(features[rows]), skip_self=False)
        return np.asarray(sum(weights[:, [n]] * self.shares[nearest[:, n]] for n in range(nearest.shape[1])))

    def is_sound(self, columns: int) -> bool:
        return self.points.dtype == np.float32 and self.points.shape == (columns, len(self.shares))


def nearest_neighbours(points: Floats, queries: Floats, skip_self: bool) -> tuple[Ints, Floats]:
    count = max(1, min(_NEIGHBOURS, points.shape[1] - skip_self))
    nearest = np.zeros((len(queries), count), np.intp)
    distances = np.full((len(queries), count), np.inf)
    _search(points, np.ascontiguousarray(queries, np.float32), skip_self, nearest, distances)
    weights = (np.minimum(distances, 1e30) + 0.01) ** -1.5
    return nearest, weights / weights.sum(axis=1, keepdims=True)


@kernel
def _search(points: Floats, queries: Floats, skip_self: bool, nearest: Ints, distances: Floats) -> None:
    """Brute force that settles ties by position, so that a row's answer never depends on its batch."""
    squares = np.empty(points.shape[1], np.float32)
    last = nearest.shape[1] - 1
    for query in range(len(queries)):
        squares[:] = 0
        for column in range(len(points)):
            values = points[column]
            value = queries[query, column]
            for point in range(len(squares)):
                squares[point] += (values[point] - value) * (values[point] - value)
        if skip_self:
            squares[query] = np.inf
        farthest = np.inf
        for point in range(len(squares)):
            if squares[point] < farthest:
                rank = last
                while rank > 0 and distances[query, rank - 1] > squares[point]:
                    distances[query, rank] = distances[query, rank - 1]
                    nearest[query, rank] = nearest[query, rank - 1]
                    rank -= 1
                distances[query, rank] = squares[point]
                nearest[query, rank] = point
                farthest = distances[query, last]

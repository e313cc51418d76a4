"""Models that learn from a teacher's predictions, and so from every row for every action.

Each action's own model sees one row in k. A student sees where all the rows lie, which sharpens the
boundaries between actions when rewards are clean.
"""

from dataclasses import dataclass

import numpy as np

from otree_cli.arrays import Floats, Ints, Matrix
from otree_cli.compiling import kernel
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.feedback import Feedback
from otree_cli.learners.kernel import Space
from otree_cli.learners.trees import Trees
from otree_cli.seeds import Random, next_seed

_NEIGHBOURS = 5
_MOST_ROWS = 15_000
_SPREAD = 0.85


@dataclass(frozen=True)
class Neighbours:
    """The mean of the nearest stored rows' `shares`. `points` has a column for each stored row."""

    space: Space
    points: Floats
    shares: Floats

    def table(self, features: Matrix, rows: Ints) -> Floats:
        nearest, weights = _nearest(self.points, self.space.place(features[rows]), skip_self=False)
        return np.asarray(sum(weights[:, [n]] * self.shares[nearest[:, n]] for n in range(nearest.shape[1])))

    def is_sound(self, columns: int) -> bool:
        return self.points.dtype == np.float32 and self.points.shape == (columns, len(self.shares))


def forest_student(log: Feedback, lesson: Floats, random: Random) -> Trees:
    """A forest that learns the teacher's choices, and heeds the confident ones most."""
    rows = random.permutation(len(log))[:_MOST_ROWS]
    shares = _shares(lesson[rows], log.actions[rows], log.rewards[rows], 1)
    choices, weights = shares.argmax(axis=1), shares.max(axis=1) ** 2
    return Forest(40).multiclass(log.features, rows, choices, log.action_count, next_seed(random), weights)


def neighbour_student(log: Feedback, lesson: Floats, space: Space, random: Random) -> Neighbours:
    """Let the teacher's beliefs spread along the graph of nearest neighbours (label propagation)."""
    from scipy import sparse

    rows = random.permutation(len(log))[:_MOST_ROWS]
    actions, rewards = log.actions[rows], log.rewards[rows]
    placed = space.place(log.features[rows])
    points = np.ascontiguousarray(placed.T, np.float32)
    nearest, weights = _nearest(points, placed, skip_self=True)
    starts = np.arange(len(rows) + 1) * nearest.shape[1]
    graph = sparse.csr_matrix((weights.ravel(), nearest.ravel(), starts), shape=(len(rows), len(rows)))
    graph = graph + graph.T
    degrees = np.asarray(graph.sum(axis=1))
    shares = beliefs = _shares(lesson[rows], actions, rewards, 2)
    for _ in range(20):
        shares = _shares(_SPREAD * (graph @ shares) / degrees + (1 - _SPREAD) * beliefs, actions, rewards, 1)
    return Neighbours(space, points, shares.astype(np.float32))


def _shares(table: Floats, actions: Ints, rewards: Floats, power: int) -> Floats:
    """Shares that sum to 1, in which the logged action has the reward that was really seen."""
    logged = np.arange(len(table)), actions
    shares = np.clip(table, 1e-3, 1) ** power
    shares[logged] = 1e-12
    shares *= ((1 - rewards) / shares.sum(axis=1))[:, None]
    shares[logged] = rewards
    return np.asarray(shares)


def _nearest(points: Floats, queries: Floats, skip_self: bool) -> tuple[Ints, Floats]:
    count = max(1, min(_NEIGHBOURS, points.shape[1] - skip_self))
    nearest, distances = np.zeros((len(queries), count), np.intp), np.full((len(queries), count), np.inf)
    _search(points, np.ascontiguousarray(queries, np.float32), skip_self, nearest, distances)
    weights = (np.minimum(distances, 1e30) + 0.01) ** -1.5
    return nearest, weights / weights.sum(axis=1, keepdims=True)


@kernel
def _search(points: Floats, queries: Floats, skip_self: bool, nearest: Ints, distances: Floats) -> None:
    """Brute force that settles ties by position, so that a row's answer never depends on its batch."""
    squares, last = np.empty(points.shape[1], np.float32), nearest.shape[1] - 1
    for query in range(len(queries)):
        squares[:] = 0
        for column in range(len(points)):
            values, value = points[column], queries[query, column]
            for point in range(len(squares)):
                squares[point] += (values[point] - value) * (values[point] - value)
        if skip_self:
            squares[query] = np.inf
        farthest = np.inf
        for point in range(len(squares)):
            if squares[point] < farthest:
                rank = last
                while rank > 0 and distances[query, rank - 1] > squares[point]:
                    distances[query, rank], nearest[query, rank] = (
                        distances[query, rank - 1],
                        nearest[query, rank - 1],
                    )
                    rank -= 1
                distances[query, rank], nearest[query, rank] = squares[point], point
                farthest = distances[query, last]

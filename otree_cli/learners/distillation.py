"""Models distilled from the blend's predictions, which so learn from every row for every action.

Each action's own model sees one row in k. A distilled model sees where all the rows lie, which sharpens the
boundaries between actions when rewards are clean.
"""

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, next_seed
from otree_cli.features.scaling import Scaler
from otree_cli.learners.ensembles import Forest
from otree_cli.models.neighbours import Neighbours, nearest_neighbours
from otree_cli.models.trees import Trees

_MOST_ROWS = 15_000
"""The search for neighbours takes time in the square of this."""
_SPREAD = 0.85
"""How much of a row's belief comes from its neighbours. Chosen on the bundled sets."""


def distil_forest(log: Log, soft_targets: Floats, random: Random) -> Trees:
    """A forest that learns the teacher's choices, and heeds the confident ones most."""
    rows = random.permutation(len(log))[:_MOST_ROWS]
    shares = _shares(soft_targets[rows], log.actions[rows], log.rewards[rows], 1)
    choices = shares.argmax(axis=1)
    weights = shares.max(axis=1) ** 2
    forest = Forest(20 if len(rows) >= 3000 else 40)
    return forest.multiclass(log.features, rows, choices, log.action_count, next_seed(random), weights)


def distil_neighbours(log: Log, soft_targets: Floats, space: Scaler, random: Random) -> Neighbours:
    """Let the teacher's beliefs spread along the graph of nearest neighbours (label propagation)."""
    from scipy import sparse

    rows = random.permutation(len(log))[:_MOST_ROWS]
    actions = log.actions[rows]
    rewards = log.rewards[rows]
    placed = space.place(log.features[rows])
    points = np.ascontiguousarray(placed.T, np.float32)
    nearest, weights = nearest_neighbours(points, placed, skip_self=True)
    starts = np.arange(len(rows) + 1) * nearest.shape[1]
    graph = sparse.csr_matrix((weights.ravel(), nearest.ravel(), starts), shape=(len(rows), len(rows)))
    graph = graph + graph.T
    degrees = np.asarray(graph.sum(axis=1))
    shares = beliefs = _shares(soft_targets[rows], actions, rewards, 2)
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

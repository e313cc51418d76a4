"""Kernels for weights with a row for each feature, which the perceptrons and the Banditron share."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.actions import ActionSet
from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.compiling import bare_kernel, kernel
from otree_cli.core.limits import check_limit
from otree_cli.core.policy import OnlinePolicy
from otree_cli.core.rows import Rows, SparseRows


def new_weights(name: str, width: int, columns: int) -> Floats:
    check_limit(name, width * columns, 2**29, "weights", "Use offset-linear, which hashes them.")
    return np.zeros((width, columns))


@dataclass
class Multiclass(OnlinePolicy):
    """One weight for each feature and action."""

    weights: Floats

    @property
    def action_count(self) -> int:
        return int(self.weights.shape[1])

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        return _choose_rows(self.weights, features.arrays, offered.mask)

    def is_sound(self, columns: int) -> bool:
        return self.weights.shape == (columns, self.action_count)


@bare_kernel
def choose(weights: Floats, rows: Rows, row: int, allowed: Bools, scores: Floats) -> int:
    """The first of the top-scoring allowed actions. All the `scores` are left there."""
    indptr, indices, values = rows
    for action in range(len(scores)):
        scores[action] = 0
    for entry in range(indptr[row], indptr[row + 1]):
        for action in range(len(scores)):
            scores[action] += weights[indices[entry], action] * values[entry]
    mask = min(row, len(allowed) - 1)
    best = -1
    for action in range(len(scores)):
        if allowed[mask, action] and (best < 0 or scores[action] > scores[best]):
            best = action
    return best


@bare_kernel
def add_row(weights: Floats, rows: Rows, row: int, column: int, step: float) -> None:
    indptr, indices, values = rows
    for entry in range(indptr[row], indptr[row + 1]):
        weights[indices[entry], column] += step * values[entry]


@kernel
def explore(best: int, action_count: int, chance: float, draw: float) -> tuple[int, float]:
    """With this `chance` play any action, else the `best`. Returns the action and its probability."""
    action = int(draw / chance * action_count) if draw < chance else best
    return action, chance / action_count + (1 - chance) * (action == best)


@kernel
def _choose_rows(weights: Floats, rows: Rows, allowed: Bools) -> Ints:
    scores = np.empty(weights.shape[1])
    chosen = np.empty(len(rows[0]) - 1, np.int64)
    for row in range(len(chosen)):
        chosen[row] = choose(weights, rows, row, allowed, scores)
    return chosen

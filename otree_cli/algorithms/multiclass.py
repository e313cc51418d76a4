"""Learners with one weight for each feature and action: the perceptron, the Banditron and the reference."""

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.compiling import kernel
from otree_cli.core.rows import SparseRows


def decide(weights: Floats, rows: SparseRows) -> Ints:
    played = np.empty(len(rows), np.int64)
    _best_actions(weights, rows.indptr, rows.indices, rows.values, played)
    return played


@kernel
def best_action(weights: Floats, indices: Ints, values: Floats, scores: Floats) -> int:
    """The first of the top-scoring actions. `weights` has a row for each feature."""
    scores[:] = 0
    for entry in range(len(indices)):
        for action in range(len(scores)):
            scores[action] += weights[indices[entry], action] * values[entry]
    best = 0
    for action in range(len(scores)):
        best = action if scores[action] > scores[best] else best
    return best


@kernel
def add_row(weights: Floats, indices: Ints, values: Floats, action: int, step: float) -> None:
    for entry in range(len(indices)):
        weights[indices[entry], action] += step * values[entry]


@kernel
def _best_actions(weights: Floats, indptr: Ints, indices: Ints, values: Floats, played: Ints) -> None:
    scores = np.empty(weights.shape[1])
    for row in range(len(played)):
        cells = slice(indptr[row], indptr[row + 1])
        played[row] = best_action(weights, indices[cells], values[cells], scores)


@kernel
def perceptron_stream(
    weights: Floats, indptr: Ints, indices: Ints, values: Floats, labels: Ints, played: Ints
) -> None:
    scores = np.empty(weights.shape[1])
    for row in range(len(played)):
        cells = slice(indptr[row], indptr[row + 1])
        played[row] = best_action(weights, indices[cells], values[cells], scores)
        if played[row] != labels[row]:
            add_row(weights, indices[cells], values[cells], labels[row], 1.0)
            add_row(weights, indices[cells], values[cells], played[row], -1.0)


@kernel
def explore(best: int, action_count: int, chance: float, draw: float) -> tuple[int, float]:
    """With this `chance` play any action, else the `best`. Returns the action and its probability."""
    action = int(draw / chance * action_count) if draw < chance else best
    return action, chance / action_count + (1 - chance) * (action == best)


@kernel
def banditron_update(
    weights: Floats, indices: Ints, values: Floats, best: int, action: int, reward: float, propensity: float
) -> None:
    add_row(weights, indices, values, best, -1.0)
    if reward > 0:
        add_row(weights, indices, values, action, reward / propensity)


@kernel
def banditron_stream(
    weights: Floats,
    gamma: float,
    draws: Floats,
    indptr: Ints,
    indices: Ints,
    values: Floats,
    labels: Ints,
    played: Ints,
) -> None:
    scores = np.empty(weights.shape[1])
    for row in range(len(played)):
        cells = slice(indptr[row], indptr[row + 1])
        best = best_action(weights, indices[cells], values[cells], scores)
        played[row], propensity = explore(best, len(scores), gamma, draws[row])
        reward = 1.0 * (played[row] == labels[row])
        banditron_update(weights, indices[cells], values[cells], best, played[row], reward, propensity)


@kernel
def adaptive_stream(
    weights: Floats, squares: Floats, indptr: Ints, indices: Ints, values: Floats, labels: Ints, played: Ints
) -> None:
    """With full labels: AdaGrad on the squared hinge between the label and its closest rival."""
    scores = np.empty(weights.shape[1])
    for row in range(len(played)):
        cells = slice(indptr[row], indptr[row + 1])
        label = labels[row]
        played[row] = best_action(weights, indices[cells], values[cells], scores)
        own = scores[label]
        scores[label] = -np.inf
        rival = np.argmax(scores)
        slack = min(1 - own + scores[rival], 1.0)
        for entry in range(indptr[row], indptr[row + 1] if slack > 0 else 0):
            feature = indices[entry]
            gradient = slack * values[entry]
            for action, sign in ((label, 1.0), (rival, -1.0)):
                squares[feature, action] += gradient * gradient
                weights[feature, action] += sign * 0.3 * gradient / np.sqrt(0.1 + squares[feature, action])

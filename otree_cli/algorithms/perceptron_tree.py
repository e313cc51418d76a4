"""An Offset Tree with a perceptron at each node.

Nodes are numbered as a heap: node n has the children 2n + 1 and 2n + 2, and action a is leaf k - 1 + a.
`weights` has a row for each feature and a column for each of the k - 1 inner nodes.
"""

from otree_cli.algorithms.multiclass import add_row, explore
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.compiling import kernel


@kernel
def _score(weights: Floats, indices: Ints, values: Floats, node: int) -> float:
    score = 0.0
    for entry in range(len(indices)):
        score += weights[indices[entry], node] * values[entry]
    return score


@kernel
def descend(weights: Floats, indices: Ints, values: Floats) -> int:
    node = 0
    inner = int(weights.shape[1])
    while node < inner:
        node = 2 * node + 1 + (_score(weights, indices, values, node) > 0)
    return node - inner


@kernel
def climb(weights: Floats, indices: Ints, values: Floats, action: int, reward: float) -> None:
    node = weights.shape[1] + action
    while node > 0:
        from_right = node % 2 == 0
        node = (node - 1) // 2
        score = _score(weights, indices, values, node)
        step = (2 * reward - 1) * (1 if from_right else -1)
        if step * score <= 0:
            add_row(weights, indices, values, node, step)
        if (score > 0) != from_right:  # The score from before the update: a later one would hide failures.
            break


@kernel
def descend_rows(weights: Floats, indptr: Ints, indices: Ints, values: Floats, played: Ints) -> None:
    for row in range(len(played)):
        cells = slice(indptr[row], indptr[row + 1])
        played[row] = descend(weights, indices[cells], values[cells])


@kernel
def stream(
    weights: Floats,
    chances: Floats,
    draws: Floats,
    every_round: bool,
    indptr: Ints,
    indices: Ints,
    values: Floats,
    labels: Ints,
    played: Ints,
) -> None:
    """Explore with each round's chance, and learn from `every_round` or from the exploring ones alone."""
    for row in range(len(played)):
        cells = slice(indptr[row], indptr[row + 1])
        best = descend(weights, indices[cells], values[cells])
        played[row], _ = explore(best, weights.shape[1] + 1, chances[row], draws[row])
        if every_round or draws[row] < chances[row]:
            climb(weights, indices[cells], values[cells], played[row], 1.0 * (played[row] == labels[row]))

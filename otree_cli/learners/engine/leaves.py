"""The values of a tree's leaves, with each level of the tree shrunk by its evidence.

Node n has the children 2n and 2n + 1, and the root is 1. A table of nodes has the shape (2, nodes, actions,
2): first the rows on which the tree was searched and the other rows, and last their sum and their count.
"""

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.compiling import inlined, kernel
from otree_cli.core.instructions import zeros

_SUM, _COUNT = range(2)
_MARGIN = 1.0
"""The standard errors that are taken off a level's prior variance."""


@kernel
def leaf_values(nodes: Floats, likeness: Floats, noise: float, least_rows: int) -> tuple[Floats, Floats]:
    """Each leaf's value for each action, and for each level of the tree the z-score of its evidence.

    A node's value is its parent's plus `gap / (rows + noise / prior)`. The prior is the variance of the
    level's true gaps. That is the covariance of the gaps in the searched rows and in the others, which the
    search cannot inflate. So a level that fitted noise adds next to nothing.
    """
    _, size, count, _ = nodes.shape
    gaps = _gaps(nodes)
    pooled = _pooled(gaps, likeness) if len(likeness) else gaps
    values = zeros((size, count), np.float64)
    scores = zeros(int(np.log2(size) - 0.5), np.float64)
    for level in range(len(scores)):
        products = pairs = variance = 0.0
        for node in range(2 << level, 4 << level):
            for action in range(count):
                weight = 1 / (pooled[0, node, action, _COUNT] + pooled[1, node, action, _COUNT] + 1)
                rows = gaps[0, node, action, _COUNT] + gaps[1, node, action, _COUNT]
                parent_rows = nodes[0, node // 2, action, _COUNT] + nodes[1, node // 2, action, _COUNT]
                paired = pooled[0, node, action, _COUNT] * gaps[1, node, action, _COUNT]
                paired *= 1 - rows / max(parent_rows, 1)
                products += weight * pooled[0, node, action, _SUM] * gaps[1, node, action, _SUM]
                pairs += weight * paired
                variance += weight * weight * paired
        error = noise * np.sqrt(variance) + 1e-9
        scores[level] = products / error
        prior = (products - _MARGIN * error) / (pairs + 1e-9)
        for node in range(2 << level, 4 << level):
            rows = 0.0
            for action in range(count):
                rows += gaps[0, node, action, _COUNT] + gaps[1, node, action, _COUNT]
            for action in range(count):
                values[node, action] = values[node // 2, action]
                if prior > 0 and rows >= least_rows:
                    gap = pooled[0, node, action, _SUM] + pooled[1, node, action, _SUM]
                    weight = pooled[0, node, action, _COUNT] + pooled[1, node, action, _COUNT]
                    values[node, action] += gap / (weight + noise / prior)
    return values[size // 2 :], scores


@inlined
def _gaps(nodes: Floats) -> Floats:
    """Each node's sums less its parent's means; and with several actions, less what those have in common."""
    _, size, count, _ = nodes.shape
    gaps = zeros(nodes.shape, np.float64)
    for part in range(2):
        for node in range(2, size):
            total = rows = 0.0
            for action in range(count):
                mean = nodes[part, node // 2, action, _SUM] / max(nodes[part, node // 2, action, _COUNT], 1)
                gaps[part, node, action, _COUNT] = nodes[part, node, action, _COUNT]
                gaps[part, node, action, _SUM] = nodes[part, node, action, _SUM]
                gaps[part, node, action, _SUM] -= mean * nodes[part, node, action, _COUNT]
                total += gaps[part, node, action, _SUM]
                rows += gaps[part, node, action, _COUNT]
            for action in range(count if count > 1 else 0):
                gaps[part, node, action, _SUM] -= gaps[part, node, action, _COUNT] * total / max(rows, 1)
    return gaps


@inlined
def _pooled(gaps: Floats, likeness: Floats) -> Floats:
    """The gaps, with each action's rows counted for the actions that are like it."""
    pooled = zeros(gaps.shape, np.float64)
    for part in range(2):
        for node in range(gaps.shape[1]):
            for action in range(len(likeness)):
                for other in range(len(likeness)):
                    for kind in range(2):
                        pooled[part, node, action, kind] += (
                            likeness[action, other] * gaps[part, node, other, kind]
                        )
    return pooled

"""Small solvers. Importing SciPy's would take 0.27 s, which is 15% of a fit on 2,000 rows."""

from collections.abc import Callable

import numpy as np

from otree_cli.core.arrays import Floats

Linear = Callable[[Floats], Floats]


def conjugate_gradients(multiply: Linear, roughly_solve: Linear, targets: Floats, steps: int) -> Floats:
    """The `x` for which `multiply(x)` is `targets`, or what so many preconditioned `steps` make of it."""
    solution = np.zeros_like(targets)
    direction = roughly_solve(targets)
    size = first_size = float(np.vdot(targets, direction))
    for _ in range(steps):
        if size <= 1e-4 * first_size:
            break
        curvature = multiply(direction)
        length = size / float(np.vdot(direction, curvature))
        solution += length * direction
        targets = targets - length * curvature
        rough = roughly_solve(targets)
        earlier_size = size
        size = float(np.vdot(targets, rough))
        direction = rough + size / earlier_size * direction
    return solution


def nnls(inputs: Floats, targets: Floats) -> Floats:
    """Non-negative least squares, by Lawson and Hanson's active set. A trace of ridge settles ties."""
    gram = inputs.T @ inputs
    products = inputs.T @ targets
    gram += (1e-9 * np.trace(gram) + 1e-100) * np.eye(len(gram))
    weights = np.zeros(len(gram))
    for _ in range(3 * len(gram)):
        slopes = np.where(weights > 0, 0, products - gram @ weights)
        if slopes.max() <= 1e-12 * np.abs(products).max():
            break
        free = (weights > 0) | (slopes == slopes.max())
        while free.any():
            trial = np.zeros(len(gram))
            trial[free] = np.linalg.solve(gram[np.ix_(free, free)], products[free])
            if not (negative := np.flatnonzero(trial < 0)).size:
                weights = trial
                break
            steps = weights[negative] / (weights - trial)[negative]
            weights += steps.min() * (trial - weights)
            free[negative[steps.argmin()]] = False
    return weights


def mean_square(values: Floats) -> float:
    """It is rounded to four digits, so that the order in which BLAS adds seldom shows."""
    return float(f"{values @ values / max(1, len(values)):.4g}")

"""Recursive least squares for each action, which the linear bandits and `kernel-ucb` share.

A covariance is symmetric, so only its lower triangle is read and kept up.
"""

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.compiling import vector_kernel


@vector_kernel
def prediction_variance(covariance: Floats, x: Floats) -> float:
    """The variance of one action's prediction, `x' covariance x`."""
    variance = 0.0
    for row in range(np.uint64(len(x))):
        total = 0.0
        for column in range(row):
            total += covariance[row, column] * x[column]
        variance += x[row] * (2 * total + covariance[row, row] * x[row])
    return max(variance, 0.0)


@vector_kernel
def predict_all(weights: Floats, x: Floats, means: Floats) -> None:
    for action in range(len(means)):
        total = 0.0
        for column in range(len(x)):
            total += weights[action, column] * x[column]
        means[action] = total


@vector_kernel
def update_fit(weights: Floats, covariance: Floats, x: Floats, reward: float, gain: Floats) -> None:
    """Sherman and Morrison's update of one action's fit. `gain` is a buffer."""
    size = np.uint64(len(x))
    for row in range(size):
        total = 0.0
        value = x[row]
        for column in range(row):
            total += covariance[row, column] * x[column]
            gain[column] += covariance[row, column] * value
        gain[row] = total + covariance[row, row] * value
    error = reward
    variance = 0.0
    for column in range(size):
        error -= weights[column] * x[column]
        variance += gain[column] * x[column]
    shrink = 1 / (1 + max(variance, 0.0))
    for row in range(size):
        factor = gain[row] * shrink
        weights[row] += factor * error
        for column in range(row + np.uint64(1)):
            covariance[row, column] -= factor * gain[column]

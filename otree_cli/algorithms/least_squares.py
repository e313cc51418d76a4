"""Recursive least squares for each action, which the exploring linear and kernel players share."""

from otree_cli.core.arrays import Floats
from otree_cli.core.compiling import vector_kernel


@vector_kernel
def spread(covariance: Floats, x: Floats, gain: Floats) -> float:
    """The variance of one action's prediction. `gain` gets the covariance times x."""
    variance = 0.0
    for row in range(len(x)):
        total = 0.0
        for column in range(len(x)):
            total += covariance[row, column] * x[column]
        gain[row] = total
        variance = variance + total * x[row]
    return max(variance, 0.0)


@vector_kernel
def predict_all(weights: Floats, x: Floats, means: Floats) -> None:
    for action in range(len(means)):
        total = 0.0
        for column in range(len(x)):
            total += weights[action, column] * x[column]
        means[action] = total


@vector_kernel
def absorb(weights: Floats, covariance: Floats, x: Floats, reward: float, gain: Floats) -> None:
    """Sherman and Morrison's update of one action's fit. `gain` is room to work in."""
    error = reward
    shrink = 1 / (1 + spread(covariance, x, gain))
    for column in range(len(x)):
        error -= weights[column] * x[column]
    for row in range(len(x)):
        weights[row] += gain[row] * shrink * error
        factor = gain[row] * shrink
        for column in range(len(x)):
            covariance[row, column] -= factor * gain[column]

"""Sampling weights, for learners and checks that take none."""

from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats, Ints, rows_by_group
from otree_cli.core.log import Form, Log
from otree_cli.core.seeds import stream


class RunningMeans:
    """Each action's weighted mean over the rows so far, however they are cut into chunks."""

    def __init__(self) -> None:
        self._totals: dict[int, Floats] = {}

    def before_each(self, groups: Ints, values: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
        """Each row's group's mean value before that row, and the group's mean weight with that row."""
        weights = np.ones(len(values)) if weights is None else weights
        terms = np.column_stack([weights * values, weights, np.ones(len(values))])
        sums = np.empty_like(terms)
        for group, rows in enumerate(rows_by_group(groups, 0)):
            running = np.vstack([self._totals.get(group, np.zeros(3)), terms[rows]]).cumsum(axis=0)
            sums[rows] = running[:-1]
            self._totals[group] = running[-1]
        value_sums, weight_sums, counts = sums.T
        return value_sums / np.maximum(weight_sums, 1e-300), (weight_sums + weights) / (counts + 1)


def weighted_rewards(log: Log[Form], earlier: RunningMeans | None = None) -> Log[Form]:
    """Stretch each reward's distance from its action's mean by its weight.

    The plain mean of the result is the weighted mean of the rewards, so a log whose failures were thinned
    out teaches the true rates. A stream gives the means of its `earlier` rows.
    """
    if log.weights is None:
        return log
    prices = log.offered.price_of(log.actions)
    rewards = log.rewards + prices
    if earlier:
        means, mean_weights = earlier.before_each(log.actions, rewards, log.weights)
    else:
        totals = np.bincount(log.actions, log.weights)[log.actions]
        means = np.bincount(log.actions, log.weights * rewards)[log.actions] / np.maximum(totals, 1e-300)
        mean_weights = totals / np.bincount(log.actions)[log.actions]
    stretches = log.weights / np.maximum(mean_weights, 1e-300)
    return log.with_rewards(means + stretches * (rewards - means) - prices)


def unweighted_rows(log: Log[Any]) -> Ints:
    """Rows that are like a sample with no weights: each is kept with a chance in proportion to its weight."""
    if log.weights is None:
        return np.arange(len(log))
    order = np.sort(log.weights)
    # A few huge weights would leave no rows, so those that make up the top fiftieth count as less.
    largest = order[np.searchsorted(order.cumsum(), 0.98 * order.sum())]
    return np.flatnonzero(stream("weights").random_sample(len(log)) * largest <= log.weights)

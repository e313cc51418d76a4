"""Propensities for a log that did not record them, and a test of whether they could be uniform."""

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, make_folds, next_seed
from otree_cli.logs.structure import chi_squared_exceeds


def contradicts_uniform(counts: Floats | Ints) -> bool:
    """Whether a chi-squared test rejects equal chances for these counts, at about 1 in 1,000."""
    return chi_squared_exceeds(
        float(((counts - counts.mean()) ** 2).sum() / counts.mean()), len(counts) - 1, 3.1
    )


def estimate_propensities(log: Log, random: Random) -> Floats:
    """Each logged action's chance given the features, from models that did not see its row.

    The models are the plain frequencies, a logistic regression, and forests with small and large leaves.
    They are calibrated by mixing them in the proportions that make the logged actions most likely.
    """
    from otree_cli.learners.candidates import forest_tries
    from otree_cli.learners.ensembles import Forest
    from otree_cli.learners.linear import class_probabilities

    features = log.features
    actions = log.actions
    counts = np.bincount(actions, minlength=log.action_count)
    chances = np.tile(counts[actions] / len(actions), (4, 1))
    _, by_logistic, *by_forests = chances  # Views. The first row keeps the frequencies.
    folds = make_folds(actions, 3, random, log.units) if len(actions) >= 30 else []
    for used, held in folds:
        used = used[:: 1 + len(used) // 100_000]
        logged = np.arange(len(held)), actions[held]
        logistic = class_probabilities(features[used], actions[used], log.action_count, features[held])
        by_logistic[held] = logistic[logged]
        for by_forest, power in zip(by_forests, (0.3, 0.55), strict=True):
            forest = Forest(30, max(5, int(len(used) ** power)), 2 * forest_tries(features.shape[1]))
            fitted = forest.multiclass(features, used, actions[used], log.action_count, next_seed(random))
            by_forest[held] = fitted.table(features, held)[logged]
    mixture = np.full(len(chances), 1 / len(chances))
    for _ in range(200):  # Expectation maximisation. The frequencies keep a share, so no chance is near 0.
        mixture *= (chances / (mixture @ chances)).mean(axis=1)
        mixture[0] = max(mixture[0], 0.01)
        mixture /= mixture.sum()
    # Thinning rows changes how common an action is among those that are left.
    weights = np.ones(len(log)) if log.weights is None else log.weights + 1e-12
    thinning = np.bincount(actions, weights)[actions] / counts[actions] / weights.mean()
    return np.asarray(np.minimum(mixture @ chances * thinning, 1))

"""Propensities for a log that did not record them, and a test of whether they could be uniform."""

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, make_folds, next_seed
from otree_cli.core.threads import map_ahead, single_threaded_blas
from otree_cli.features.binning import Binned
from otree_cli.logs.structure import chi_squared_exceeds

_FOLDS = 5
_FEW_ACTIONS = 6
"""With more actions, each gets a quick model."""
_LEAST_CHANCE = 1e-3
_MOST_BANDS = 40


def contradicts_uniform(counts: Floats | Ints) -> bool:
    """Whether a chi-squared test rejects equal chances for these counts, at about 1 in 1,000."""
    return chi_squared_exceeds(
        float(((counts - counts.mean()) ** 2).sum() / counts.mean()), len(counts) - 1, 3.1
    )


def estimate_propensities(log: Log[Binned], random: Random) -> Floats:
    """Each logged action's chance given the features, from models that did not see its row.

    The models are the plain frequencies, the engine's regression of whether each action was taken, and how
    often it really was where that predicts alike. They are mixed in the proportions that make the logged
    actions most likely.
    """
    actions = log.actions
    counts = np.bincount(actions, minlength=log.action_count)
    chances = [counts[actions] / len(actions)]
    if len(log) >= 30 and np.count_nonzero(counts) > 1:
        predicted = _predicted(log, random)
        banded = np.array([_banded(line, actions == action) for action, line in enumerate(predicted)])
        for table in (predicted, banded):
            table = table.clip(_LEAST_CHANCE * counts[:, None] / len(log), 1) * log.mask.T
            chances.append(table[actions, np.arange(len(log))] / table.sum(axis=0))
    by_model = np.array(chances)
    mixture = np.full(len(by_model), 1 / len(by_model))
    for _ in range(100):  # Expectation maximisation. The frequencies keep a share, so no chance is near 0.
        mixture *= by_model @ (1 / (mixture @ by_model))
        mixture[0] = max(mixture[0], 0.01 * mixture.sum())
        mixture /= mixture.sum()
    # Thinning rows changes how common an action is among those that are left.
    weights = np.ones(len(log)) if log.weights is None else log.weights + 1e-12
    thinning = np.bincount(actions, weights)[actions] / counts[actions] / weights.mean()
    return np.asarray(np.minimum(mixture @ by_model * thinning, 1))


def _predicted(log: Log[Binned], random: Random) -> Floats:
    """The cross-fitted regression of each action's indicator, of shape (actions, rows)."""
    from otree_cli.learners.engine.fitting import fit_regression

    predicted = np.zeros((log.action_count, len(log)))
    first = int(log.action_count == 2)  # Of two actions, one tells the other.
    quick = log.action_count > _FEW_ACTIONS

    def fill(task: tuple[Ints, Ints, int]) -> None:
        used, held, seed = task
        part = log.take(used)
        for action in range(first, log.action_count):
            model = fit_regression(
                part.features, 1.0 * (part.actions == action), part.units, Random(seed), quick=quick
            )
            predicted[action, held] = model.table(log.features, held)[:, 0]

    folds = make_folds(log.actions, 3 if quick or len(log) > 100_000 else _FOLDS, random, log.units)
    with single_threaded_blas():
        list(map_ahead(fill, [(used, held, next_seed(random)) for used, held in folds]))
    if first:
        predicted[0] = 1 - predicted[1]
    return predicted


def _banded(predicted: Floats, taken: Bools) -> Floats:
    """The share of rows that took an action, as a function of its prediction, from bands of equal size."""
    count = int(np.clip(np.sqrt(min(taken.sum(), (~taken).sum())) / 2, 1, _MOST_BANDS))
    bands = np.searchsorted(np.quantile(predicted, np.arange(1, count) / count), predicted)
    sizes = np.bincount(bands)
    means, shares = (
        np.bincount(bands, values)[sizes > 0] / sizes[sizes > 0] for values in (predicted, taken)
    )
    return np.asarray(np.interp(predicted, means, shares))

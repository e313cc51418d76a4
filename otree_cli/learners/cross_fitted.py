"""Each row's modelled reward for each action, from models that did not see the row."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random, make_folds, next_seed
from otree_cli.core.threads import single_threaded_blas
from otree_cli.features.binning import Binned, Binning
from otree_cli.learners.engine.fitting import fit_quickly
from otree_cli.learners.engine.models import TableModel
from otree_cli.learners.stacking import thinned

_MOST_ROWS = 150_000
"""The model only lessens noise, and more rows lessen it little."""
_FOREST_ROWS = 20_000
FOREST_ROWS_AN_ACTION = 8
"""With fewer, a forest for each action finds nothing, and takes long."""
_FOREST_SIGNAL = 0.03
"""A small log also gets a forest, if the engine explains this share of what the actions' means leave."""
_FEW_ROWS = 1000
"""On fewer rows, the engine may miss what a forest finds, and a forest takes no time."""


def fit_reward_model(log: Log[Binned], rows: Ints, seed: int, *, confounded: bool = False) -> TableModel:
    """A quick model from these rows. In a `confounded` log it must also remove bias, and gets them all."""
    rows = rows if confounded else thinned(rows, _MOST_ROWS)
    return fit_quickly(log.take(rows), Random(seed), confounded=confounded)


def cross_fit_rewards(
    log: Log[Any], random: Random, *, confounded: bool = False, mapping: Callable[..., Iterable[Any]] = map
) -> Floats:
    """A table of rows by actions. Features are `Binned` or a matrix. `mapping` may use threads."""
    if len(log) < 10 or np.ptp(log.rewards) == 0:
        return np.full((len(log), log.action_count), log.rewards.mean())
    log = binned(log, _MOST_ROWS)[0]
    # A level whose other rows are all held out cannot be adjusted for, which more folds make rarer.
    count = 10 if confounded and len(log) <= _MOST_ROWS else 3
    folds = make_folds(2 * log.actions + (log.rewards > log.rewards.mean()), count, random, log.units)
    table = np.empty((len(log), log.action_count))

    def fill(fold: tuple[Ints, Ints], seed: int) -> None:
        used, held = fold
        table[held] = fit_reward_model(log, used, seed, confounded=confounded).table(log.features, held)

    with single_threaded_blas():
        list(mapping(fill, folds, [next_seed(random) for _ in folds]))
        if FOREST_ROWS_AN_ACTION * log.action_count <= len(log) <= _FOREST_ROWS and not confounded:
            _mix_with_forest(table, log, folds, random)
    # The last digits depend on the BLAS kernel, and would settle ties between actions by chance.
    return np.clip(table.round(5, out=table), log.rewards.min(), log.rewards.max(), out=table)


def binned(log: Log[Any], most: int = 2**62) -> tuple[Log[Binned], Binning | None]:
    """The log with `Binned` features; and if they were a matrix, the binning, made of the `most` rows."""
    if isinstance(log.features, Binned):
        return log, None
    binning = Binning.of_matrix(
        log.features[thinned(np.arange(len(log)), most)] if len(log) > most else log.features
    )
    return log.with_features(binning.apply_to_matrix(log.features)), binning


def _mix_with_forest(table: Floats, log: Log[Binned], folds: list[tuple[Ints, Ints]], random: Random) -> None:
    """On a clean log, move the table toward small forests' predictions, as far as that lessens its error."""
    logged = np.arange(len(log)), log.actions
    errors = log.rewards - table[logged]
    means = np.bincount(log.actions, log.rewards) / np.maximum(np.bincount(log.actions), 1)
    plain = log.rewards - means[log.actions]
    is_noisy = len(log) > _FEW_ROWS and errors @ errors > (1 - _FOREST_SIGNAL) * (plain @ plain)
    if is_noisy or not 0 < len(log.features.bins) <= 1000:
        return
    from otree_cli.learners.candidates import Candidates

    on_matrix = log.with_features(log.features.matrix())
    forest = Candidates(on_matrix, plain, random).small_forest
    gaps = np.empty_like(table)
    for used, held in folds:
        gaps[held] = forest(on_matrix.take(used)).table(on_matrix.features, held) - table[held]
    moves = gaps[logged]
    # Below two standard errors it is chance.
    if moves @ errors > 2 * np.linalg.norm(moves * errors):
        table += min(1.0, round(float(moves @ errors / (moves @ moves)), 2)) * gaps

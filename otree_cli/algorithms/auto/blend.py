"""What `auto` learns from a log: the engine's model, with forests and kernels where they earn their time."""

from functools import partial
from typing import Any

import numpy as np

from otree_cli.core.arrays import Ints
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random
from otree_cli.core.threads import single_threaded_blas
from otree_cli.features.binning import Binned
from otree_cli.learners.cross_fitted import FOREST_ROWS_AN_ACTION, binned
from otree_cli.learners.engine.fitting import SMOOTH_SHARE, Fitted, fit_engine
from otree_cli.learners.engine.models import OnBins, TableModel
from otree_cli.learners.reward_models import GreedyOnRewards, RewardModel
from otree_cli.learners.stacking import ONE_FOLD_ROWS, Stack, thinned

_CLEAN = 0.1
"""The share of variance that is explained in a clean log. Labelled sets lie far above, real tests below."""
_PROMISING = 0.025
"""Where less is explained, forests and kernels only add noise, and get no trial."""
_PROBE_ROWS = 6000
_PROBE_TREES = 6
_PROBE_LEAF = 4
"""A probe finds about as much as the full trial does on the largest log that gets it unasked."""
_TRIAL_ROWS = 15_000
_LEAST_HELP = 0.05
"""Forests and kernels must add this share to what the engine explains, or take it off what that leaves."""
_MOST_ROWS = 200_000
_MOST_CELLS = 20_000_000
"""Forests and kernels get at most so many rows, and rows times columns or actions."""
_MOST_COLUMNS = 1000
_DISTILLED_ROWS = 15_000
"""The search for neighbours takes time in the square of this."""


def fit_blend(log: Log[Any], random: Random) -> tuple[GreedyOnRewards, dict[str, float]]:
    """The policy, and each chosen model's share in it, the largest first. Features are bins or a matrix."""
    log, binning = binned(log)
    with single_threaded_blas():
        policy, shares = _fit_binned(log, random)
    if binning is None:
        return policy, shares
    return GreedyOnRewards(
        OnBins(binning, policy.model), policy.shared and OnBins(binning, policy.shared)
    ), shares


def _fit_binned(log: Log[Binned], random: Random) -> tuple[GreedyOnRewards, dict[str, float]]:
    engine = fit_engine(log, random)
    width = log.features[0:1].matrix().shape[1]
    if (
        # Forests and kernels see no words, so they get no trial where those make most of a row.
        (log.features.words is None or len(log.features.words.values) < len(log) * width)
        and len(log) >= FOREST_ROWS_AN_ACTION * log.action_count
        and np.ptp(log.rewards) > 0
        and 0 < width <= _MOST_COLUMNS
        and (len(log) < ONE_FOLD_ROWS or engine.explained > _PROMISING or _probe(log, engine, random))
    ):
        stack = Stack(log, engine.shared, random)
        if _add_candidates(
            stack, engine, min(_MOST_ROWS, _MOST_CELLS // max(width, log.action_count)), random
        ):
            weights = dict(sorted(stack.weights().items(), key=lambda item: -item[1]))
            shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
            return GreedyOnRewards(stack.blend(len(stack.folds)), engine.shared), shares
    return GreedyOnRewards(engine.mixed()), {"smooth": SMOOTH_SHARE, "stepped": 1 - SMOOTH_SHARE}


def _probe(log: Log[Binned], engine: Fitted, random: Random) -> bool:
    """Whether a small forest finds what the engine missed, such as four columns that matter only together."""
    from otree_cli.learners.candidates import forest_tries, trees_for_each
    from otree_cli.learners.ensembles import Forest

    stack = Stack(log.take(thinned(np.arange(len(log)), _PROBE_ROWS)), engine.shared, random)
    forest = Forest(_PROBE_TREES, _PROBE_LEAF, forest_tries(len(log.features.bins)))
    stack.add_on_matrix("forest", partial(trees_for_each, forest, random=random), _PROBE_ROWS)
    return stack.explained() > _PROMISING


def _add_candidates(stack: Stack, engine: Fitted, most: int, random: Random) -> bool:
    """Add forests and kernels, and return True; unless a trial shows that the engine does as well alone."""
    from otree_cli.learners.candidates import Candidates, distil_forest, distil_neighbours

    log = stack.log
    sample = thinned(np.arange(len(log)), most)
    part = log.take(sample)
    models = Candidates(part.with_features(part.features.matrix()), stack.residuals[sample], random)
    engines = {len(stack.folds): engine}

    def mixed(smooth_share: float, rows: Ints, fold: int) -> TableModel:
        if fold not in engines:
            engines[fold] = fit_engine(log.take(rows), random)
        return engines[fold].mixed(smooth_share)

    def helps() -> bool:
        alone = stack.explained(["smooth", "stepped"])
        return stack.explained() - alone > _LEAST_HELP * min(alone, 1 - alone)

    is_large = len(log) > _TRIAL_ROWS
    stack.add_on_matrix("forest", models.small_forest if is_large else models.forest, _TRIAL_ROWS)
    if len(log) < ONE_FOLD_ROWS and stack.explained() < 2 * _PROMISING:
        return False
    stack.add("smooth", partial(mixed, 1.0))
    stack.add("stepped", partial(mixed, 0.0))
    if is_large:
        if not helps():
            return False
        stack.add_on_matrix("forest", models.forest, most)
    stack.add_on_matrix("linear", models.linear, most)
    stack.add_on_matrix("kernel", models.kernel, most)
    if stack.explained() < _CLEAN:
        return helps()
    if log.mask.all():  # Votes and distilled models share out all actions, barred or not.
        offset_forest = partial(_offset_forest, models.leaf, models.tries, random)
        stack.add_on_matrix("offset forest", offset_forest, most, votes=True)
        stack.add_on_matrix("weighted forest", models.weighted_forest, most, votes=True)
        stack.add_on_matrix("weighted kernel", models.weighted_kernel, most, votes=True)
        forest = partial(distil_forest, random=random)
        neighbours = partial(distil_neighbours, space=models.space, random=random)
        stack.add_distilled({"distilled forest": forest, "neighbours": neighbours}, _DISTILLED_ROWS)
    return True


def _offset_forest(leaf: int, tries: int, random: Random, log: Log) -> RewardModel:
    from otree_cli.learners.ensembles import Forest
    from otree_cli.reductions.forest import grow_offset_forest

    return grow_offset_forest(log, 15, log.rewards.mean(), Forest(1, leaf, tries), random)

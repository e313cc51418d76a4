"""What `auto` learns from a log in memory: a blend of reward models, weighted from the log alone."""

from functools import partial

import numpy as np

from otree_cli.core.log import Log
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random
from otree_cli.core.threads import single_threaded_blas
from otree_cli.learners.candidates import distil_forest, distil_neighbours, is_narrow, suits_forests
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.reward_models import GreedyOnRewards, RewardModel
from otree_cli.learners.stacking import Stack, action_means
from otree_cli.reductions.forest import grow_offset_forest


def fit_blend(log: Log, random: Random) -> tuple[Policy, dict[str, float]]:
    """The blend's policy, and each chosen model's share in it, the largest first."""
    ranges = log.features.max(axis=0) - log.features.min(axis=0)
    if len(log) < 4 or np.ptp(log.rewards) == 0 or ranges.max() == 0:
        return GreedyOnRewards(action_means(log)), {"mean": 1.0}
    with single_threaded_blas():
        stack = Stack(log, random)
        models = stack.candidates
        stack.add("linear", models.linear)
        if not is_narrow(log):
            stack.add("stiff linear", models.stiff_linear)
        affordable = suits_forests(log)
        if affordable:
            stack.add("forest", models.forest)
        if affordable and is_narrow(log):
            if not stack.is_clean():
                models.expect_noise()
            stack.add("boosted", models.boosted)
            stack.add("kernel", models.kernel)
        # Votes and distilled models share out all actions, barred or not. On noise they add only time.
        if affordable and log.mask.all() and stack.is_clean():
            _add_votes(stack, random)
        weights = dict(sorted(stack.weights().items(), key=lambda item: -item[1]))
        shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        return stack.policy(), shares


def _add_votes(stack: Stack, random: Random) -> None:
    models = stack.candidates
    node = Forest(1, models.leaf, models.tries)

    def offset_forest(log: Log) -> RewardModel:
        return grow_offset_forest(log, 15, log.rewards.mean(), node, random)

    stack.add("offset forest", offset_forest, votes=True)
    stack.add("weighted forest", models.weighted_forest, votes=True)
    if is_narrow(stack.log):
        stack.add("weighted kernel", models.weighted_kernel, votes=True)
        forest = partial(distil_forest, random=random)
        neighbours = partial(distil_neighbours, space=models.space, random=random)
        stack.add_distilled({"distilled forest": forest, "neighbours": neighbours})

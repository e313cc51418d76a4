"""What `auto` learns from a log in memory: a blend of reward models, weighted from the log alone."""

from collections.abc import Callable

import numpy as np

from otree_cli.algorithms.base import Scoring
from otree_cli.algorithms.shortlist import Shortlist
from otree_cli.core.arrays import Floats
from otree_cli.core.log import Log
from otree_cli.core.model import Model
from otree_cli.core.seeds import Random, RandomState
from otree_cli.core.threads import one_thread_each
from otree_cli.learners.candidates import MOST_SCORES, is_narrow, suits_forests
from otree_cli.learners.distillation import distil_forest, distil_neighbours
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.stacking import Stack, action_means
from otree_cli.models.shortlist import FEW_ACTIONS
from otree_cli.models.tables import GreedyOnRewards, RewardModel
from otree_cli.reductions.forest import grow_offset_forest


def has_too_many_actions(rows: float, count: int) -> bool:
    """The blend scores every action on every row, and fits a model for each."""
    return count > FEW_ACTIONS and rows * count > MOST_SCORES / 4


class BlendLearner(Scoring):
    """Apart from `AutoPolicy`, so that a default `fit` need not spend a second importing scikit-learn."""

    def __init__(self, *, random_state: RandomState = None) -> None:
        self.random_state = random_state

    def train(self, log: Log, random: Random) -> Model:
        if has_too_many_actions(len(log), log.action_count):
            self.weights_ = {"shortlist": 1.0}
            return Shortlist().train(log, random)
        self.weights_ = {"mean": 1.0}
        if (
            len(log) < 4
            or np.ptp(log.rewards) == 0
            or (log.features.max(axis=0) - log.features.min(axis=0)).max() == 0
        ):
            return GreedyOnRewards(action_means(log))
        with one_thread_each():
            return self._blend(log, random)

    def _blend(self, log: Log, random: Random) -> Model:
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
        fitted: dict[str, RewardModel] = {}
        if affordable and stack.is_clean():  # On noisy rewards, votes and distilled models add only time.
            _add_votes(stack, random)
            stack.add_distilled(_distillers(stack, random), stack.refit(fitted))
        weights = sorted(stack.weights().items(), key=lambda item: -item[1])
        self.weights_ = {name: weight / sum(weight for _, weight in weights) for name, weight in weights}
        return stack.policy(stack.refit(fitted))


def _add_votes(stack: Stack, random: Random) -> None:
    models = stack.candidates
    node = Forest(1, models.leaf, models.tries)
    stack.add(
        "offset forest", lambda log: grow_offset_forest(log, 15, log.rewards.mean(), node, random), votes=True
    )
    stack.add("weighted forest", models.weighted_forest, votes=True)
    if is_narrow(stack.log):
        stack.add("weighted kernel", models.weighted_kernel, votes=True)


def _distillers(stack: Stack, random: Random) -> dict[str, Callable[[Log, Floats], RewardModel]]:
    if not is_narrow(stack.log):
        return {}
    return {
        "distilled forest": lambda log, soft_targets: distil_forest(log, soft_targets, random),
        "neighbours": lambda log, soft_targets: distil_neighbours(
            log, soft_targets, stack.candidates.space, random
        ),
    }

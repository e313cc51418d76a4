"""`argmax` and `argmax-per-action`: predict each action's reward, and take the largest."""

from dataclasses import dataclass

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.core.log import Log
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random, next_seed
from otree_cli.learners.candidates import per_action
from otree_cli.learners.named import Learner, LearnerSpec, fit_regressor, is_linear, resolve_learner
from otree_cli.learners.reward_models import GreedyOnRewards, Joint, with_actions


@dataclass(eq=False, repr=False)
class ArgmaxRegression(Algorithm):
    """One regressor of the reward on the features and a one-hot action.

    A linear regressor gets their products, since an additive one would always pick the same action.
    Regression needs no propensities: they are checked, and not used.

    Args:
        estimator: the regressor, named as for `OffsetTree`. "logistic" gives ridge regression.
    """

    estimates_rewards = True

    estimator: LearnerSpec = None

    def check_settings(self) -> None:
        resolve_learner(self.estimator, regression=True)

    def folds(self, rows: int) -> int:
        quick = is_linear(resolve_learner(self.estimator, regression=True)) and rows <= 200_000
        return 20 if quick else super().folds(rows)

    def train(self, log: Log, random: Random) -> Policy:
        return GreedyOnRewards(fit_joint(resolve_learner(self.estimator, regression=True), log, random))


class PerActionRegression(ArgmaxRegression):
    """One regressor of the reward for each action, fitted to that action's rows."""

    def train(self, log: Log, random: Random) -> Policy:
        return GreedyOnRewards(per_action(resolve_learner(self.estimator, regression=True), log, random))


def fit_joint(learner: Learner, log: Log, random: Random) -> Joint:
    inputs = with_actions(log.features, log.actions, log.action_count, is_linear(learner))
    scorer = fit_regressor(learner, inputs, np.arange(len(log)), log.rewards, next_seed(random))
    return Joint(scorer, log.action_count, is_linear(learner))

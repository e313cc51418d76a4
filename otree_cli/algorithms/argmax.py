"""`argmax` and `argmax-per-action`: predict each action's reward, and take the largest."""

import numpy as np

from otree_cli.algorithms.offline import ScoringPolicy
from otree_cli.core.log import Log
from otree_cli.core.model import Model
from otree_cli.core.seeds import Random, RandomState, next_seed
from otree_cli.learners.candidates import per_action
from otree_cli.learners.named import Learner, LearnerSpec, fit_regressor, is_linear, resolve_learner
from otree_cli.models.tables import GreedyOnRewards, Joint, with_actions


class ArgmaxRegression(ScoringPolicy):
    """One regressor of the reward on the features and a one-hot action.

    A linear regressor gets their products, since an additive one would always pick the same action.
    Regression needs no propensities: they are checked, and not used.

    Args:
        estimator: the regressor, named as for `OffsetTree`. "logistic" gives ridge regression.
    """

    def __init__(self, estimator: LearnerSpec = None, *, random_state: RandomState = None) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def check_settings(self) -> None:
        self._learner()

    def _learner(self) -> Learner:
        return resolve_learner(self.estimator, regression=True)

    def train(self, log: Log, random: Random) -> Model:
        return GreedyOnRewards(fit_joint(self._learner(), log, random))


class PerActionRegression(ArgmaxRegression):
    """One regressor of the reward for each action, fitted to that action's rows."""

    def train(self, log: Log, random: Random) -> Model:
        return GreedyOnRewards(per_action(self._learner(), log, random))


def fit_joint(learner: Learner, log: Log, random: Random) -> Joint:
    inputs = with_actions(log.features, log.actions, log.action_count, is_linear(learner))
    scorer = fit_regressor(learner, inputs, np.arange(len(log)), log.rewards, next_seed(random))
    return Joint(scorer, log.action_count, is_linear(learner))

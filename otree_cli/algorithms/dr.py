"""`dr`: the doubly robust Filter Tree (Dudik, Langford and Li 2011)."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.algorithms.shared.settings import check_weighting, match_trainer
from otree_cli.core.log import Log
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random
from otree_cli.learners.cross_fitted import cross_fit_rewards
from otree_cli.learners.named import LearnerSpec
from otree_cli.reductions.bracket import balanced_tree
from otree_cli.reductions.tournament import train_filter_tree
from otree_cli.reductions.weighting import Costing


@dataclass(eq=False, repr=False)
class DoublyRobust(Algorithm):
    """A Filter Tree on cross-fitted rewards for every action, with the logged one corrected.

    Args:
        estimator, weighting, samples: as for `OffsetTree`.
    """

    estimator: LearnerSpec = None
    _: KW_ONLY
    weighting: str = "costing"
    samples: int = 10

    def check_settings(self) -> None:
        check_weighting(self.estimator, self.weighting, self.samples)

    def train(self, log: Log, random: Random) -> Policy:
        rewards = np.where(log.mask, log.robust_rewards(cross_fit_rewards(log, random)), np.nan)
        train = match_trainer(self.estimator, self.weighting, Costing(self.samples, random), log)
        return train_filter_tree(log.features, rewards, balanced_tree(range(log.action_count)), train)

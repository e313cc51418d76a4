"""`dr`: the doubly robust Filter Tree (Dudik, Langford and Li 2011)."""

import numpy as np

from otree_cli.algorithms.offline import WeightedReduction
from otree_cli.core.log import Log
from otree_cli.core.model import Model
from otree_cli.core.seeds import Random, RandomState
from otree_cli.learners.named import LearnerSpec
from otree_cli.learners.stacking import cross_fit_rewards
from otree_cli.reductions.bracket import balanced_tree
from otree_cli.reductions.tournament import train_filter_tree


class DoublyRobust(WeightedReduction):
    """A Filter Tree on cross-fitted rewards for every action, with the logged one corrected.

    Args:
        estimator, weighting, samples: as for `OffsetTree`.
    """

    def __init__(
        self,
        estimator: LearnerSpec = None,
        *,
        weighting: str = "costing",
        samples: int = 10,
        random_state: RandomState = None,
    ) -> None:
        self.estimator = estimator
        self.weighting = weighting
        self.samples = samples
        self.random_state = random_state

    def train(self, log: Log, random: Random) -> Model:
        imputed = cross_fit_rewards(log, random)
        logged = (np.arange(len(log)), log.actions)
        imputed[logged] += (log.rewards - imputed[logged]) / log.propensities
        tree = balanced_tree(range(log.action_count))
        return train_filter_tree(
            log.features, np.where(log.mask, imputed, np.nan), tree, self._trainer(log, random)
        )

"""`iw`: importance-weighted multiclass classification (Zadrozny 2003)."""

import numpy as np

from otree_cli.algorithms.offline import WeightedReduction
from otree_cli.core.log import Log
from otree_cli.core.model import Model
from otree_cli.core.seeds import Random, RandomState
from otree_cli.learners.named import LearnerSpec
from otree_cli.models.brackets import Vote
from otree_cli.reductions.tournament import check_eliminations, train_importance_weighted
from otree_cli.reductions.weighting import costing_samples


class ImportanceWeighting(WeightedReduction):
    """Each row is an example of its own action, weighing reward over propensity.

    An error-correcting tournament reduces these examples to binary ones.

    Args:
        estimator, weighting, samples: as for `OffsetTree`. Each Costing sample gets its own tournament.
        eliminations: how many knock-outs a label may lose; a power of two. 1 gives the Filter Tree.
    """

    def __init__(
        self,
        estimator: LearnerSpec = None,
        *,
        eliminations: int = 2,
        weighting: str = "costing",
        samples: int = 10,
        random_state: RandomState = None,
    ) -> None:
        self.estimator = estimator
        self.eliminations = eliminations
        self.weighting = weighting
        self.samples = samples
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_eliminations(self.eliminations)

    def train(self, log: Log, random: Random) -> Model:
        if self.weighting == "sample_weight":
            return train_importance_weighted(log, self.eliminations, self._trainer(log, random))
        members = []
        for rows in costing_samples(log.rewards / log.propensities, self.samples, random):
            sample = Log(
                log.features[rows],
                log.actions[rows],
                np.ones(len(rows)),
                np.ones(len(rows)),
                log.action_count,
            )
            members.append(
                train_importance_weighted(sample, self.eliminations, self._trainer(sample, random))
            )
        return members[0] if len(members) == 1 else Vote(log.action_count, tuple(members))

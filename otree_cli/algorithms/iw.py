"""`iw`: importance-weighted multiclass classification (Zadrozny 2003)."""

from dataclasses import replace

import numpy as np

from otree_cli.algorithms.offline import WeightedReduction
from otree_cli.core.errors import check_choice
from otree_cli.core.limits import check_limit
from otree_cli.core.log import Log
from otree_cli.core.model import Model
from otree_cli.core.seeds import Random, RandomState
from otree_cli.learners.named import LearnerSpec
from otree_cli.models.brackets import Vote
from otree_cli.reductions.bracket import LEAF_ORDERS, leaf_order
from otree_cli.reductions.multiclass import train_all_pairs, train_one_against_all
from otree_cli.reductions.tournament import check_eliminations, train_importance_weighted
from otree_cli.reductions.weighting import costing_samples

_REDUCTIONS = ("tournament", "all-pairs", "one-against-all")
_MOST_ACTIONS_IN_PAIRS = 300  # About 45,000 classifiers.


class ImportanceWeighting(WeightedReduction):
    """Each row is an example of its own action, weighing reward over propensity.

    Args:
        estimator, weighting, samples: as for `OffsetTree`. Each Costing sample gets its own reduction.
        reduction: the route from these examples to binary ones: "tournament" (an error-correcting one),
            "all-pairs" or "one-against-all".
        eliminations: how many knock-outs a label may lose in a tournament; a power of two. 1 gives the
            Filter Tree.
        leaves: the order in which the actions enter a tournament, as for `OffsetTree`.
    """

    def __init__(
        self,
        estimator: LearnerSpec = None,
        *,
        reduction: str = "tournament",
        eliminations: int = 2,
        leaves: str = "sorted",
        weighting: str = "costing",
        samples: int = 10,
        random_state: RandomState = None,
    ) -> None:
        self.estimator = estimator
        self.reduction = reduction
        self.eliminations = eliminations
        self.leaves = leaves
        self.weighting = weighting
        self.samples = samples
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_choice("reduction", self.reduction, _REDUCTIONS)
        check_eliminations(self.eliminations)
        check_choice("order of leaves", self.leaves, LEAF_ORDERS)

    def train(self, log: Log, random: Random) -> Model:
        leaves = leaf_order(self.leaves, log.action_count, random)
        if self.weighting == "sample_weight":
            return self._reduce(log, leaves, random)
        members = []
        for rows in costing_samples(log.rewards / log.propensities, self.samples, random):
            ones = np.ones(len(rows))
            sample = replace(log.take(rows), rewards=ones, propensities=ones)
            members.append(self._reduce(sample, leaves, random))
        return members[0] if len(members) == 1 else Vote(log.action_count, tuple(members))

    def _reduce(self, log: Log, leaves: list[int], random: Random) -> Model:
        train = self._trainer(log, random)
        if self.reduction == "one-against-all":
            return train_one_against_all(log, train)
        if self.reduction == "all-pairs" and log.action_count > 1:
            remedy = "Use reduction: tournament."
            check_limit("all-pairs", log.action_count, _MOST_ACTIONS_IN_PAIRS, "actions", remedy)
            return train_all_pairs(log, train)
        return train_importance_weighted(log, self.eliminations, train, leaves)

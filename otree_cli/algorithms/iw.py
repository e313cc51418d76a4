"""`iw`: importance-weighted multiclass classification (Zadrozny 2003)."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.algorithms.shared.settings import check_weighting, match_trainer
from otree_cli.core.errors import check_choice
from otree_cli.core.limits import check_limit
from otree_cli.core.log import Log
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random
from otree_cli.learners.named import LearnerSpec
from otree_cli.reductions.bracket import LEAF_ORDERS, Vote, leaf_order
from otree_cli.reductions.tournament import (
    check_eliminations,
    train_all_pairs,
    train_importance_weighted,
    train_one_against_all,
)
from otree_cli.reductions.weighting import Costing

_REDUCTIONS = ("tournament", "all-pairs", "one-against-all")
_MOST_ACTIONS_IN_PAIRS = 300  # About 45,000 classifiers.


@dataclass(eq=False, repr=False)
class ImportanceWeighting(Algorithm):
    """Each row is an example of its own action, weighing reward over propensity.

    Args:
        estimator, weighting, samples: as for `OffsetTree`. Each Costing sample gets its own reduction.
        reduction: the route from these examples to binary ones: "tournament" (an error-correcting one),
            "all-pairs" or "one-against-all".
        eliminations: how many knock-outs a label may lose in a tournament; a power of two. 1 gives the
            Filter Tree.
        leaves: the order in which the actions enter a tournament, as for `OffsetTree`.
    """

    estimator: LearnerSpec = None
    _: KW_ONLY
    reduction: str = "tournament"
    eliminations: int = 2
    leaves: str = "sorted"
    weighting: str = "costing"
    samples: int = 10

    def check_settings(self) -> None:
        check_weighting(self.estimator, self.weighting, self.samples)
        check_choice("reduction", self.reduction, _REDUCTIONS)
        check_eliminations(self.eliminations)
        check_choice("order of leaves", self.leaves, LEAF_ORDERS)

    def train(self, log: Log, random: Random) -> Policy:
        leaves = leaf_order(self.leaves, log.action_count, random)
        if self.weighting == "sample_weight":
            self.notices_ = ()
            return self._reduce(log, leaves, random)
        members = []
        costing = Costing(self.samples, random)
        for rows in costing.samples(log.rewards / log.propensities):
            ones = np.ones(len(rows))
            sample = replace(log.take(rows), rewards=ones, propensities=ones)
            members.append(self._reduce(sample, leaves, random))
        self.notices_ = costing.notices()
        return members[0] if len(members) == 1 else Vote(log.action_count, tuple(members))

    def _reduce(self, log: Log, leaves: list[int], random: Random) -> Policy:
        train = match_trainer(self.estimator, self.weighting, Costing(self.samples, random), log)
        if self.reduction == "one-against-all":
            return train_one_against_all(log, train)
        if self.reduction == "all-pairs" and log.action_count > 1:
            remedy = "Use reduction: tournament."
            check_limit("all-pairs", log.action_count, _MOST_ACTIONS_IN_PAIRS, "actions", remedy)
            return train_all_pairs(log, train)
        return train_importance_weighted(log, self.eliminations, train, leaves)

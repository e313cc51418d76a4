"""`tune`: choose an algorithm's settings by their doubly robust value on held-out rows of the log."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import Log
from otree_cli.core.policy import Certain
from otree_cli.core.seeds import Fold, Random, make_folds
from otree_cli.evaluation.estimators import Evidence, doubly_robust
from otree_cli.learners.candidates import MOST_SCORES
from otree_cli.learners.stacking import cross_fit_rewards

FOLDS = 3


@dataclass(frozen=True)
class Validation:
    """It is made from a log alone, and every algorithm on that log gets the same one."""

    log: Log
    folds: list[Fold]
    modelled: Floats

    @classmethod
    def of(cls, log: Log, random: Random) -> "Validation":
        """Where no model of each action's reward can be had, the mean reward stands for them all."""
        folds = make_folds(log.actions, FOLDS, random, log.units)
        if log.offered.named and len(log) * log.action_count <= MOST_SCORES:
            return cls(log, folds, cross_fit_rewards(log, random))
        return cls(log, folds, np.full((len(log), 1), log.rewards.mean()))

    def value(self, decide: Callable[[Ints, Ints], Ints]) -> float:
        """`decide` learns from the first rows that it is given, and chooses actions for the second."""
        chosen = np.empty(len(self.log), np.intp)
        for used, held in self.folds:
            chosen[held] = decide(used, held)
        terms = doubly_robust(Evidence.of(Certain(chosen), self.log, self.modelled)).plain
        assert terms is not None
        return round(float(terms.mean()), 6)  # So that a tie goes to the first setting on every machine.

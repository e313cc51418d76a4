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
    """A log's folds and cross-fitted reward model. Every algorithm tuned on that log gets the same ones."""

    log: Log
    folds: list[Fold]
    modelled: Floats

    @classmethod
    def of(cls, log: Log, random: Random) -> "Validation":
        """If a model of each action's reward is not possible, the mean reward stands for every action's."""
        folds = make_folds(log.actions, FOLDS, random, log.units)
        if log.offered.named and len(log) * log.action_count <= MOST_SCORES:
            return cls(log, folds, cross_fit_rewards(log, random))
        return cls(log, folds, np.full((len(log), 1), log.rewards.mean()))

    def value(self, decide: Callable[[Ints, Ints], Ints]) -> float:
        """The doubly robust value of `decide(train_rows, test_rows)`, which gives the test rows' actions."""
        chosen = np.empty(len(self.log), np.intp)
        for train_rows, test_rows in self.folds:
            chosen[test_rows] = decide(train_rows, test_rows)
        terms = doubly_robust(Evidence.of(Certain(chosen), self.log, self.modelled)).plain
        assert terms is not None
        return round(float(terms.mean()), 6)  # So that a tie goes to the first setting on every machine.

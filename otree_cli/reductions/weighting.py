"""Two ways to give weighted examples to a classifier: Costing, or its own sample weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.core.seeds import Random, next_seed
from otree_cli.learners.named import Learner, fit_classifier
from otree_cli.learners.scorers import Majority, Scorer

_TOO_FEW = 0.1
"""On UCI sets under uneven logging, Costing loses to sample weights below about this share, and not above."""


@dataclass(frozen=True)
class WeightedExamples:
    """A label is True where the right side of a match should win."""

    labels: Bools
    weights: Floats


MatchTrainer = Callable[[Ints, WeightedExamples], Scorer]
"""Fits one match's classifier, given the log's rows that reach the match and their examples."""


@dataclass
class Costing:
    """Keep each example with a chance in proportion to its weight (Zadrozny, Langford and Abe 2003)."""

    count: int
    random: Random
    offered: int = 0
    kept: float = 0.0
    """How many examples had a weight, and how many of them a sample was expected to keep, so far."""

    def samples(self, weights: Floats) -> list[Ints]:
        """The rows of each sample. If all positive weights are equal, there is just one sample."""
        positive = np.flatnonzero(weights > 0)
        chances = weights[positive] / weights.max(initial=0)
        self.offered += len(positive)
        self.kept += float(chances.sum())
        if np.all(chances > 1 - 1e-12):
            return [positive]
        return [positive[self.random.random_sample(len(positive)) < chances] for _ in range(self.count)]

    def notices(self) -> tuple[str, ...]:
        if self.kept >= _TOO_FEW * self.offered:
            return ()
        return (
            f"Costing kept only {self.kept / self.offered:.1%} of the rows in each sample, because their "
            "weights are uneven. Set weighting to sample_weight, which uses them all.",
        )


def with_costing(learner: Learner, features: Matrix, costing: Costing) -> MatchTrainer:
    def train(rows: Ints, examples: WeightedExamples) -> Scorer:
        members = []
        for kept in costing.samples(examples.weights):
            seed = next_seed(costing.random)
            members.append(fit_classifier(learner, features, rows[kept], examples.labels[kept], None, seed))
        return members[0] if len(members) == 1 else Majority(tuple(members))

    return train


def with_sample_weights(learner: Learner, features: Matrix, random: Random) -> MatchTrainer:
    def train(rows: Ints, examples: WeightedExamples) -> Scorer:
        kept = examples.weights > 1e-12 * examples.weights.max(initial=0)
        weights = examples.weights[kept]
        # With a mean of 1, the learner's regularisation does not change with the number of actions.
        weights = weights / weights.mean() if len(weights) else weights
        labels = examples.labels[kept]
        return fit_classifier(learner, features, rows[kept], labels, weights, next_seed(random))

    return train

"""What all policies that learn from a whole log have in common."""

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from otree_cli.algorithms.base import LogLearner, Scoring
from otree_cli.core.errors import check_choice, check_whole
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random
from otree_cli.learners.named import Learner, LearnerSpec, resolve_learner
from otree_cli.reductions.weighting import WEIGHTINGS, MatchTrainer, with_costing, with_sample_weights


class OfflinePolicy(LogLearner, BaseEstimator):  # type: ignore[misc]
    """Learns from a whole log."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class ScoringPolicy(OfflinePolicy, Scoring):
    """Learns from a whole log, and estimates rewards."""


class WeightedReduction(OfflinePolicy):
    """A policy that hands weighted examples to binary classifiers."""

    estimator: LearnerSpec
    weighting: str
    samples: int

    def check_settings(self) -> None:
        check_choice("weighting", self.weighting, WEIGHTINGS)
        check_whole("samples", self.samples, 1, 10_000)
        self._learner()

    def _learner(self) -> Learner:
        return resolve_learner(self.estimator, weighted=self.weighting == "sample_weight")

    def _trainer(self, log: Log, random: Random) -> MatchTrainer:
        if self.weighting == "costing":
            return with_costing(self._learner(), log.features, self.samples, random)
        return with_sample_weights(self._learner(), log.features, random)

"""Settings that several reductions have: the base learner with its weighting, and the offset."""

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import check_choice, check_number, check_whole
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random
from otree_cli.learners.cross_fitted import cross_fit_rewards
from otree_cli.learners.named import LearnerSpec, resolve_learner
from otree_cli.reductions.weighting import Costing, MatchTrainer, with_costing, with_sample_weights


def check_weighting(estimator: LearnerSpec, weighting: str, samples: int) -> None:
    check_choice("weighting", weighting, ("costing", "sample_weight"))
    check_whole("samples", samples, 1, 10_000)
    resolve_learner(estimator, weighted=weighting == "sample_weight")


def match_trainer(estimator: LearnerSpec, weighting: str, costing: Costing, log: Log) -> MatchTrainer:
    if weighting == "costing":
        return with_costing(resolve_learner(estimator), log.features, costing)
    return with_sample_weights(resolve_learner(estimator, weighted=True), log.features, costing.random)


def check_offset(offset: float | str) -> None:
    if isinstance(offset, str):
        check_choice("offset", offset, ("mean", "learned"))
    else:
        check_number("offset", offset, 0, 1)


def resolve_offset(offset: float | str, log: Log, random: Random) -> float | Floats:
    """The offset as a number or a table. It is of the whole log, as a node sees mostly rewarded rows."""
    if offset == "learned":
        return cross_fit_rewards(log, random)
    return float(log.rewards.mean() if offset == "mean" else offset)

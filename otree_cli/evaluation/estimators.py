"""Estimators of the mean reward that a target policy would have had, for `evaluate` and for experiments.

Each gives terms for every row. Terms add up over chunks and units, so one `estimate` serves them all.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from otree_cli.core.arrays import Floats, Matrix, unique
from otree_cli.core.log import Log
from otree_cli.core.policy import Certain, Distribution
from otree_cli.evaluation.intervals import Mean

_STEPS = np.geomspace(1e-3, 1e2, 11)
"""The grid of a tuned setting, in half decades, from where it does nearly all to where it does nothing."""


@dataclass(frozen=True)
class Evidence:
    """What estimators take from each row. A weight is `target's chance of the action / propensity`."""

    rewards: Floats
    weights: Floats
    modelled: Floats
    """A model's reward for the logged action."""
    modelled_target: Floats
    """The same model's reward, averaged over the target's actions."""

    @classmethod
    def of(cls, target: Distribution, log: Log[Any], modelled: Floats) -> Self:
        """`modelled` has a column for each action, or one that stands for all."""
        weights = target.probability(log.actions) / log.propensities
        if modelled.shape[1] == 1:
            return cls(log.rewards, weights, modelled[:, 0], modelled[:, 0])
        logged = Certain(log.actions).expectation(modelled)
        return cls(log.rewards, weights, logged, target.expectation(modelled))

    def corrected(self, weights: Floats) -> Floats:
        """The doubly robust terms, with these weights on the residuals."""
        return self.modelled_target + weights * (self.rewards - self.modelled)


@dataclass(frozen=True)
class Terms:
    """An estimate is the mean of `plain`, plus the sum of `weighted` over the sum of `weights`."""

    plain: Floats | None
    weighted: Floats | None = None
    weights: Floats | None = None

    def by_row(self, counts: Floats) -> dict[str, Floats]:
        """The sums that `estimate` takes, where each row is a group and weighs its count."""
        parts = {name: terms * counts for name, terms in vars(self).items() if terms is not None}
        return parts | {"count": counts}


def estimate(sums: Mapping[str, Floats], extra_variance: float = 0.0) -> Mean:
    """The estimate, given its terms' sums over independent groups. A ratio of no weight is left out."""
    counts = sums["count"]
    if "weights" not in sums or ("plain" in sums and not sums["weights"].any()):
        return Mean.of(sums["plain"], counts, extra_variance)
    ratio = Mean.of(sums["weighted"], sums["weights"], extra_variance)
    if "plain" not in sums:
        return ratio
    # The delta method: terms whose mean is the ratio, and whose variance is the ratio's.
    influence = (sums["weighted"] - ratio.value * sums["weights"]) * counts.sum() / sums["weights"].sum()
    return Mean.of(sums["plain"] + ratio.value * counts + influence, counts, extra_variance)


def direct_method(evidence: Evidence) -> Terms:
    return Terms(evidence.modelled_target)


def ips(evidence: Evidence) -> Terms:
    return Terms(evidence.weights * evidence.rewards)


def snips(evidence: Evidence) -> Terms:
    """Σ w r / Σ w (Swaminathan and Joachims 2015)."""
    return Terms(None, evidence.weights * evidence.rewards, evidence.weights)


def doubly_robust(evidence: Evidence) -> Terms:
    """The direct method, plus IPS on its residuals (Dudík, Langford and Li 2011)."""
    return Terms(evidence.corrected(evidence.weights))


def self_normalised_dr(evidence: Evidence) -> Terms:
    """The direct method, plus SNIPS on its residuals."""
    residuals = evidence.rewards - evidence.modelled
    return Terms(evidence.modelled_target, evidence.weights * residuals, evidence.weights)


def switch_dr(evidence: Evidence, threshold: float | None = None) -> Terms:
    """A row whose weight is above the threshold gets no correction (Wang, Agarwal and Dudík 2017)."""
    weights = evidence.weights
    grid = unique(weights.max() * np.minimum(_STEPS, 1)) if threshold is None else [threshold]
    candidates = (evidence.corrected(weights * (weights <= level)) for level in grid)
    # Dropping whole rows saves about the variance that a margin would charge, so that none would go.
    return _tuned(candidates, evidence.corrected(weights), margin=0)


def shrinkage_dr(evidence: Evidence, scale: float | None = None) -> Terms:
    """A weight w becomes w λ / (w² + λ) (Su, Dimakopoulou, Krishnamurthy and Dudík 2020)."""
    weights = evidence.weights
    grid = max(weights.max(), 1) ** 2 * _STEPS if scale is None else [scale]
    candidates = (evidence.corrected(weights * level / (weights**2 + level)) for level in grid)
    return _tuned(candidates, evidence.corrected(weights))


def log_smoothing(evidence: Evidence, smoothing: float | None = None) -> Terms:
    """IPS with log(1 + λ w r) / λ for w r (Sakhi, Aouali, Alquier and Chopin 2024).

    It was published for rewards of one sign. A negative term shrinks toward 0 as its mirror image does.
    """
    terms = evidence.weights * evidence.rewards
    sizes = abs(terms)
    grid = _STEPS / max(sizes.max(), 1) if smoothing is None else [smoothing]
    return _tuned((np.sign(terms) * np.log1p(level * sizes) / level for level in grid), terms)


ESTIMATORS: dict[str, Callable[..., Terms]] = {
    "dm": direct_method,
    "ips": ips,
    "snips": snips,
    "dr": doubly_robust,
    "sndr": self_normalised_dr,
    "switch-dr": switch_dr,
    "shrinkage-dr": shrinkage_dr,
    "log-smoothing": log_smoothing,
}


def marginal_weights(target: Floats, logging: Floats, chances: Matrix) -> Floats:
    """p(e | x, target) / p(e | x, logging), as rows x by embeddings e. IPS with these weights is MIPS.

    The policies are rows by actions, and `chances` is p(e | a), as actions by embeddings. MIPS is unbiased if
    an action affects the reward through its embedding alone (Saito and Joachims 2022).
    """
    logged = logging @ chances
    return np.asarray((target @ chances) / np.where(logged > 0, logged, np.inf))


def ips_rmse(target: Floats, logging: Floats, means: Floats, squares: Floats | None = None) -> float:
    """The closed form of IPS's error over logs of fixed rows.

    Each table has the shape (rows, actions): two policies' chances, the mean outcomes, and their mean
    `squares`, which outcomes of 0 or 1 do not need.
    """
    squares = means if squares is None else squares
    second_moments = (target**2 * squares / np.where(logging > 0, logging, np.inf)).sum(axis=1)
    variances = second_moments - (target * means).sum(axis=1) ** 2
    return float(np.sqrt(max(variances.sum(), 0)) / len(means))


def _tuned(candidates: Iterable[Floats], unbiased: Floats, margin: float = 1.0) -> Terms:
    """The candidate whose squared bias plus variance is least, both estimated from the rows at hand.

    The bias is taken as the distance from the unbiased estimate, plus `margin` of that distance's standard
    errors, so that a candidate does not pass for unbiased by luck.
    """

    def squared_error(terms: Floats) -> float:
        shifts = terms - unbiased
        bias = abs(shifts.mean()) + margin * _standard_error(shifts)
        return float(bias**2 + _standard_error(terms) ** 2)

    return Terms(min(candidates, key=squared_error))


def _standard_error(terms: Floats) -> float:
    return float(np.sqrt(terms.var() / max(len(terms) - 1, 1)))

"""Estimators of the mean outcome that a target policy would have had, for comparison in experiments.

An outcome is a reward or a loss, in [0, 1]. The target may be stochastic.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.evaluation.intervals import Interval, Z

_STEPS = np.geomspace(1e-3, 1e2, 11)
"""The grid of a tuned setting, in half decades, from where it does nearly all to where it does nothing."""


@dataclass(frozen=True)
class Evidence:
    """For each row of a log. A weight is the target's chance of the logged action, over the propensity."""

    outcomes: Floats
    weights: Floats
    modelled: Floats
    """A model's outcome for the logged action."""
    modelled_target: Floats
    """The same model's outcome, averaged over the target's actions."""

    @property
    def residuals(self) -> Floats:
        return np.asarray(self.outcomes - self.modelled)

    def corrected(self, weights: Floats) -> Floats:
        """The doubly robust terms, with these weights on the residuals."""
        return self.modelled_target + weights * self.residuals


def direct_method(evidence: Evidence) -> Interval:
    return _mean(evidence.modelled_target)


def ips(evidence: Evidence) -> Interval:
    return _mean(evidence.weights * evidence.outcomes)


def snips(evidence: Evidence) -> Interval:
    """Σ w y / Σ w (Swaminathan and Joachims 2015). With no weight at all, it is the log's mean outcome."""
    if not evidence.weights.any():
        return _mean(evidence.outcomes)
    return _mean(_ratio_terms(evidence.weights, evidence.outcomes))


def doubly_robust(evidence: Evidence) -> Interval:
    """The direct method, plus IPS on its residuals (Dudík, Langford and Li 2011)."""
    return _mean(evidence.corrected(evidence.weights))


def self_normalised_dr(evidence: Evidence) -> Interval:
    """The direct method, plus SNIPS on its residuals."""
    if not evidence.weights.any():
        return direct_method(evidence)
    return _mean(evidence.modelled_target + _ratio_terms(evidence.weights, evidence.residuals))


def switch_dr(evidence: Evidence, threshold: float | None = None) -> Interval:
    """A row whose weight is above the threshold gets no correction (Wang, Agarwal and Dudík 2017)."""
    weights = evidence.weights
    grid = np.unique(weights.max() * np.minimum(_STEPS, 1)) if threshold is None else [threshold]
    candidates = (evidence.corrected(weights * (weights <= level)) for level in grid)
    # Dropping whole rows saves about the variance that a margin would charge, so that none would go.
    return _tuned(candidates, evidence.corrected(weights), margin=0)


def shrinkage_dr(evidence: Evidence, scale: float | None = None) -> Interval:
    """A weight w becomes w λ / (w² + λ) (Su, Dimakopoulou, Krishnamurthy and Dudík 2020)."""
    weights = evidence.weights
    grid = max(weights.max(), 1) ** 2 * _STEPS if scale is None else [scale]
    candidates = (evidence.corrected(weights * level / (weights**2 + level)) for level in grid)
    return _tuned(candidates, evidence.corrected(weights))


def log_smoothing(evidence: Evidence, smoothing: float | None = None) -> Interval:
    """IPS with log(1 + λ w y) / λ for w y (Sakhi, Aouali, Alquier and Chopin 2024)."""
    terms = evidence.weights * evidence.outcomes
    grid = _STEPS / max(terms.max(), 1) if smoothing is None else [smoothing]
    return _tuned((np.log1p(level * terms) / level for level in grid), terms)


ESTIMATORS: dict[str, Callable[..., Interval]] = {
    "dm": direct_method,
    "ips": ips,
    "snips": snips,
    "dr": doubly_robust,
    "sndr": self_normalised_dr,
    "switch-dr": switch_dr,
    "shrinkage-dr": shrinkage_dr,
    "log-smoothing": log_smoothing,
}


def ips_rmse(target: Floats, logging: Floats, means: Floats) -> float:
    """The closed form of IPS's error over logs of fixed rows, whose outcomes are 0 or 1.

    Each table has the shape (rows, actions): two policies' chances, and the mean outcomes.
    """
    variances = (target**2 * means / logging).sum(axis=1) - (target * means).sum(axis=1) ** 2
    return float(np.sqrt(max(variances.sum(), 0)) / len(means))


def _tuned(candidates: Iterable[Floats], unbiased: Floats, margin: float = 1.0) -> Interval:
    """The candidate whose squared bias plus variance is least, both estimated from the log.

    The bias is taken as the distance from the unbiased estimate, plus `margin` of that distance's standard
    errors, so that a candidate does not pass for unbiased by luck.
    """

    def squared_error(terms: Floats) -> float:
        shifts = terms - unbiased
        return float((abs(shifts.mean()) + margin * _error(shifts)) ** 2 + _error(terms) ** 2)

    return _mean(min(candidates, key=squared_error))


def _ratio_terms(weights: Floats, values: Floats) -> Floats:
    """Terms whose mean is Σ w v / Σ w, and whose spread is that ratio's by the delta method."""
    ratio = (weights * values).sum() / weights.sum()
    return np.asarray(ratio + weights * (values - ratio) / weights.mean())


def _mean(terms: Floats) -> Interval:
    """With a normal interval, which is the same rule for every estimator."""
    value = float(terms.mean())
    reach = Z * _error(terms)
    return Interval(value, value - reach, value + reach)


def _error(terms: Floats) -> float:
    return float(np.sqrt(terms.var() / max(len(terms) - 1, 1)))

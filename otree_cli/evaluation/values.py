"""What a policy would have earned on a log: IPS, SNIPS, the direct method and doubly robust."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats
from otree_cli.evaluation.intervals import Interval, Moments


@dataclass(frozen=True)
class Choices:
    """For each row: whether a policy picks the logged action, and the modelled reward of what it picks."""

    matches: Bools
    modelled: Floats


@dataclass(frozen=True)
class Values:
    """The differences are paired, row by row, and doubly robust."""

    estimates: dict[str, Interval]
    logged: Interval
    constant: Interval
    over_constant: Interval
    over_logged: Interval
    effective_sample_size: float
    matched_rows: int
    mean_weight: Interval
    """Near 1 if the propensities are right."""


class Valuation:
    """Judge a policy beside a constant one, on rows that arrive in any number of chunks."""

    def __init__(self) -> None:
        self._moments = Moments("weight", "square", "ips", "dm", "dr", "logged", "constant", "gain", "lift")
        self._matched = 0

    def add(self, rewards: Floats, propensities: Floats, policy: Choices, constant: Choices) -> None:
        weights = policy.matches / propensities
        robust, baseline = (
            c.modelled + c.matches / propensities * (rewards - c.modelled) for c in (policy, constant)
        )
        self._matched += int(policy.matches.sum())
        self._moments.add(
            weight=weights,
            square=weights**2,
            ips=weights * rewards,
            dm=policy.modelled,
            dr=robust,
            logged=rewards,
            constant=baseline,
            gain=robust - baseline,
            lift=robust - rewards,
        )

    def values(self) -> Values:
        moments = self._moments
        weight = moments.mean("weight") or np.nan  # With no matching row there is no SNIPS.
        snips = moments.mean("ips") / weight
        estimates = {
            "ips": moments.interval("ips"),
            # The delta method.
            "snips": Interval.around(snips, moments.error(ips=1, weight=-snips) / weight),
            "dm": moments.interval("dm"),
            "dr": moments.interval("dr"),
        }
        effective = moments.count * weight**2 / moments.mean("square") if self._matched else 0.0
        logged, constant, gain, lift = map(moments.interval, ("logged", "constant", "gain", "lift"))
        return Values(
            estimates, logged, constant, gain, lift, effective, self._matched, moments.interval("weight")
        )

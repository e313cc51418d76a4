"""The published claims, and the verdict that results give on each."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.evaluation.paired import Comparison
from otree_cli.experiments.kinds.bounds import BoundResults
from otree_cli.experiments.kinds.estimator_results import EstimatorResults
from otree_cli.experiments.kinds.policy_results import PolicyResults, errors
from otree_cli.experiments.paired_results import mean_and_error, spell_mean
from otree_cli.experiments.results import Results
from otree_cli.experiments.yaml_file import read_yaml
from otree_cli.simulation.regret import TOLERANCE

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
INCONCLUSIVE = "inconclusive"
NOT_RUN = "not run"
_VERDICTS = {-1: REPRODUCED, 0: INCONCLUSIVE, 1: NOT_REPRODUCED}
_MEASURES = {"bias": "bias", "rmse": "RMSE"}
RULES = (
    "A figure is reproduced if ours is within the tolerance shown, not reproduced if it is outside by "
    "more than two standard errors, and else inconclusive. For a bound, ours is the largest regret over its "
    "bound, an exact sum. For an ordering, ours is the first's error, bias or RMSE minus the second's, and "
    "the verdict comes from the tables' own test: a paired t-test at 5% over the splits, corrected for "
    "their overlap. Over several data sets, that tests their mean."
)


@dataclass(frozen=True)
class Claim:
    """A published claim, as published.yaml explains. Empty `datasets` means all of the experiment's."""

    claim: str
    source: str
    experiment: str
    test: str
    algorithm: str
    rival: str = ""
    datasets: Sequence[str] = ()
    published: float = math.nan
    tolerance: float = 0.0

    @property
    def expectation(self) -> str:
        if self.test in _MEASURES:
            return f"below 0 ({self.published:.3f})"
        words = {"better": "below 0", "bound": "at most 1", "tight": "1"}
        margin = {"at_most": "up to +", "setting": "within a factor of "}.get(self.test, "within ")
        return words.get(self.test) or f"{self.published:.3f} ({margin}{self.tolerance:g})"


@dataclass(frozen=True)
class Finding:
    claim: Claim
    ours: str
    verdict: str
    p: str = ""


@dataclass(frozen=True)
class Published:
    """The contents of published.yaml, which explains each field."""

    claims: list[Claim]
    sources: dict[str, str]
    paper: str
    tables: dict[str, list[str]]


def read_published() -> Published:
    content = read_yaml(Path(__file__).with_name("published.yaml")).content
    claims = [Claim(**entry) for entry in content["claims"]]
    claims += _ordering_claims(content["estimators"])
    return Published(claims, content["sources"], content["paper"], content["tables"])


def _ordering_claims(table: Mapping[str, Any]) -> Iterator[Claim]:
    """A claim for every two estimators whose published figures differ, by measure and data set."""
    for measure, word in _MEASURES.items():
        for column, dataset in enumerate(table["datasets"]):
            figures = sorted((row[column], name) for name, row in table[measure].items())
            for (low, name), (high, rival) in itertools.combinations(figures, 2):
                if low < high:
                    text = f"{dataset}: {name} has less {word} than {rival}"
                    gap = low - high
                    origin = (table["source"], table["experiment"])
                    yield Claim(text, *origin, measure, name, rival, [dataset], gap)


def check_claim(claim: Claim, results: Results[Any] | None) -> Finding:
    if results is None:
        return Finding(claim, "", NOT_RUN)
    if isinstance(results, BoundResults):
        return _check_bound(claim, results)
    if isinstance(results, EstimatorResults):
        return _check_estimator(claim, results)
    assert isinstance(results, PolicyResults)
    datasets = claim.datasets or results.datasets
    runs = [results.repeats(dataset, claim.algorithm) for dataset in datasets]
    if claim.test == "better":
        return _paired_finding(claim, results.compare(datasets, claim.algorithm, claim.rival))
    if claim.test == "setting":
        best = float(str(*results.sweeps[runs[0][0].algorithm].swept.values()))
        near = max(best / claim.published, claim.published / best) <= claim.tolerance
        return Finding(claim, f"{best:g}", REPRODUCED if near else NOT_REPRODUCED)
    if claim.test == "slope":
        ours, error = mean_and_error([_late_log_log_slope(np.array(run.curves["error"])) for run in runs[0]])
    else:
        ours, error = mean_and_error(np.mean([errors(repeats) for repeats in runs], axis=0))
    gap = ours - claim.published if claim.test == "at_most" else abs(ours - claim.published)
    excess = gap - claim.tolerance
    miss_verdict = NOT_REPRODUCED if excess > 2 * error else INCONCLUSIVE
    return Finding(claim, spell_mean(ours, error), REPRODUCED if excess <= 0 else miss_verdict)


def _paired_finding(claim: Claim, test: Comparison | None) -> Finding:
    assert test is not None
    return Finding(claim, spell_mean(test.difference), _VERDICTS[test.sign], test.p_text)


def _check_bound(claim: Claim, results: BoundResults) -> Finding:
    runs = [run for run in results.runs if run.theorem == claim.algorithm]
    if claim.test == "bound":
        ratio = max(run.ratio for run in runs)
        holds = all(run.holds for run in runs)
    else:
        counts = {run.actions for run in runs}
        ratio = min(max(run.ratio for run in runs if run.actions == count) for count in counts)
        holds = abs(ratio - 1) <= TOLERANCE
    return Finding(claim, f"{ratio:.3f}", REPRODUCED if holds else NOT_REPRODUCED)


def _check_estimator(claim: Claim, results: EstimatorResults) -> Finding:
    if claim.test == "closed_form":
        datasets = claim.datasets or results.datasets
        ratios = [results.measure("rmse", d, claim.algorithm) / results.sets[d].ips_rmse for d in datasets]
        worst = max(ratios, key=lambda ratio: abs(ratio - claim.published))
        near = abs(worst - claim.published) <= claim.tolerance
        return Finding(claim, f"{worst:.3f}", REPRODUCED if near else NOT_REPRODUCED)
    test = results.compare(claim.datasets, claim.algorithm, claim.rival, measure=claim.test)
    return _paired_finding(claim, test)


def _late_log_log_slope(curve: Floats) -> float:
    late = np.log(np.maximum(curve[curve[:, 0] >= curve[-1, 0] / 10], 1e-300))
    return float(np.polyfit(late[:, 0], late[:, 1], 1)[0])

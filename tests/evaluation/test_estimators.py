"""Each estimator against its published formula, worked by hand on four rows."""

import itertools
import math

import numpy as np
import pytest

from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Certain, Explored
from otree_cli.evaluation.estimators import ESTIMATORS, Evidence, estimate, ips_rmse

# The residuals are 0.5, -0.25, 0.5 and 0.25, and the direct method gives 0.5.
EVIDENCE = Evidence(
    rewards=np.array([1, 0, 1, 0.5]),
    weights=np.array([4, 2, 0, 1.0]),
    modelled=np.array([0.5, 0.25, 0.5, 0.25]),
    modelled_target=np.array([0.5, 0.25, 0.75, 0.5]),
)
WORKED = {
    "dm": ({}, 0.5),
    "ips": ({}, (4 + 0.5) / 4),
    "snips": ({}, (4 + 0.5) / 7),
    "dr": ({}, 0.5 + (2 - 0.5 + 0.25) / 4),
    "sndr": ({}, 0.5 + (2 - 0.5 + 0.25) / 7),
    "switch-dr": ({"threshold": 2}, 0.5 + (-0.5 + 0.25) / 4),
    "shrinkage-dr": ({"scale": 4}, 0.5 + (16 / 20 * 0.5 - 8 / 8 * 0.25 + 4 / 5 * 0.25) / 4),
    "log-smoothing": ({"smoothing": 0.5}, (math.log(3) + math.log(1.25)) / 0.5 / 4),
}


def estimated(name, evidence, **settings):
    return estimate(ESTIMATORS[name](evidence, **settings).by_row(np.ones(len(evidence.rewards))))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_sums_over_groups_give_the_same_value(name):
    terms = ESTIMATORS[name](EVIDENCE, **WORKED[name][0]).by_row(np.ones(4))
    sums = {part: cells.reshape(2, 2).sum(axis=1) for part, cells in terms.items()}
    assert estimate(sums).value == pytest.approx(WORKED[name][1])


def test_evidence_takes_a_random_target_by_its_chances():
    log = Log(None, np.array([0, 1]), np.array([1.0, 0]), np.array([0.5, 0.25]), ActionSet(2))
    target = Explored(Certain(np.array([0, 0])), log.offered, 0.5)
    evidence = Evidence.of(target, log, np.array([[0.8, 0.4], [0.0, 1.0]]))
    assert evidence.weights == pytest.approx([0.75 / 0.5, 0.25 / 0.25])
    assert evidence.modelled == pytest.approx([0.8, 1.0])
    assert evidence.modelled_target == pytest.approx([0.7, 0.25])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_it_matches_a_worked_example(name):
    settings, expected = WORKED[name]
    result = estimated(name, EVIDENCE, **settings).interval()
    assert result.value == pytest.approx(expected)
    assert result.low < result.value < result.high


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_log_that_never_agrees_with_the_target_leaves_only_snips_without_a_number(name):
    result = estimated(name, Evidence(np.ones(1), np.zeros(1), np.full(1, 0.5), np.full(1, 0.5)))
    assert result.value == pytest.approx(
        {"ips": 0, "log-smoothing": 0, "snips": np.nan}.get(name, 0.5), nan_ok=True
    )


@pytest.mark.parametrize(
    ("name", "unbiased"), [("switch-dr", "dr"), ("shrinkage-dr", "dr"), ("log-smoothing", "ips")]
)
def test_tuning_lowers_the_error_under_heavy_weights_and_leaves_even_ones_alone(name, unbiased):
    def squared_error(estimator, sigma):
        random = np.random.RandomState(0)
        misses = []
        for _ in range(150):
            weights = random.lognormal(-(sigma**2) / 2, sigma, 200)
            model = np.full(200, 0.45)
            evidence = Evidence(1.0 * (random.random_sample(200) < 0.5), weights, model, model)
            misses.append(estimated(estimator, evidence).value - 0.5)
        return np.mean(np.square(misses))

    assert squared_error(name, 2) < 0.9 * squared_error(unbiased, 2)
    assert squared_error(name, 0.1) == pytest.approx(squared_error(unbiased, 0.1), rel=0.3)


def test_the_closed_form_is_the_error_over_every_possible_log():
    target = np.array([[0.9, 0.1], [0.4, 0.6]])
    logging = np.array([[0.2, 0.8], [0.5, 0.5]])
    means = np.array([[0.3, 1], [0.6, 0]])
    rows = np.arange(2)
    total = 0
    for actions, outcomes in itertools.product(itertools.product([0, 1], repeat=2), repeat=2):
        logged = (rows, np.array(actions))
        chance = (logging[logged] * np.where(outcomes, means[logged], 1 - means[logged])).prod()
        evidence = Evidence(np.array(outcomes), target[logged] / logging[logged], rows, rows)
        total += chance * (estimated("ips", evidence).value - (target * means).sum() / 2) ** 2
    assert ips_rmse(target, logging, means) == pytest.approx(total**0.5)

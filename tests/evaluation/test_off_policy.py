"""Each estimator against its published formula, worked by hand on four rows."""

import itertools
from math import log

import numpy as np
import pytest

from otree_cli.evaluation.off_policy import ESTIMATORS, Evidence, ips_rmse

# The residuals are 0.5, -0.25, 0.5 and 0.25, and the direct method gives 0.5.
EVIDENCE = Evidence(
    outcomes=np.array([1, 0, 1, 0.5]),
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
    "log-smoothing": ({"smoothing": 0.5}, (log(3) + log(1.25)) / 0.5 / 4),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_it_matches_a_worked_example(name):
    settings, expected = WORKED[name]
    estimate = ESTIMATORS[name](EVIDENCE, **settings)
    assert estimate.value == pytest.approx(expected)
    assert estimate.low < estimate.value < estimate.high


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_log_that_never_agrees_with_the_target_still_gives_a_number(name):
    estimate = ESTIMATORS[name](Evidence(np.ones(1), np.zeros(1), np.full(1, 0.5), np.full(1, 0.5)))
    assert estimate.value == {"ips": 0, "log-smoothing": 0, "snips": 1}.get(name, 0.5)


@pytest.mark.parametrize(
    ("name", "unbiased"), [("switch-dr", "dr"), ("shrinkage-dr", "dr"), ("log-smoothing", "ips")]
)
def test_tuning_lowers_the_error_under_heavy_weights_and_leaves_even_ones_alone(name, unbiased):
    def squared_error(estimator, spread):
        random = np.random.RandomState(0)
        misses = []
        for _ in range(150):
            weights = random.lognormal(-(spread**2) / 2, spread, 200)
            model = np.full(200, 0.45)
            evidence = Evidence(1.0 * (random.random_sample(200) < 0.5), weights, model, model)
            misses.append(ESTIMATORS[estimator](evidence).value - 0.5)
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
        total += chance * (ESTIMATORS["ips"](evidence).value - (target * means).sum() / 2) ** 2
    assert ips_rmse(target, logging, means) == pytest.approx(total**0.5)

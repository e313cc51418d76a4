from math import log

import numpy as np
import pytest
from scipy.optimize import approx_fprime

import otree_cli
from otree_cli import InputError, Poem
from otree_cli.algorithms.poem import Objective
from otree_cli.core.log import ActionSet, Log

# Two rewarded rows of four. The uniform policy gives them the weights 5 and 1.
REWARDED = Log(
    np.array([[1.0], [-2.0]]), np.array([0, 1]), np.array([1, 0.5]), np.array([0.1, 0.5]), ActionSet(2)
)


@pytest.mark.parametrize(
    ("variance_penalty", "clip", "smoothing", "terms"),
    [(0, 9, 0, [5, 0.5]), (2, 3, 0, [3, 0.5]), (1, 9, 0.2, [log(2) / 0.2, log(1.1) / 0.2])],
)
def test_the_objective_is_the_published_one_and_has_the_right_gradient(
    variance_penalty, clip, smoothing, terms
):
    objective = Objective(0, variance_penalty, clip, smoothing)
    terms = np.array([*terms, 0, 0])
    expected = terms.mean() - variance_penalty * np.sqrt(terms.var(ddof=1) / 4)
    assert objective.value(np.zeros((2, 2)), REWARDED, 4)[0] == pytest.approx(expected)
    weights = np.array([0.3, -0.2, 0.1, 0.4])
    slopes = approx_fprime(weights, lambda flat: objective.value(flat.reshape(2, 2), REWARDED, 4)[0])
    assert objective.value(weights.reshape(2, 2), REWARDED, 4)[1].ravel() == pytest.approx(slopes, abs=1e-5)


def test_pessimism_distrusts_one_lucky_row():
    actions = np.arange(200) == 0
    log = (
        np.zeros((200, 1)),
        actions * 1,
        actions | (np.arange(200) % 5 < 3),
        np.where(actions, 0.005, 0.995),
    )

    def choice(**settings):
        return Poem(penalty=1e-3, clip=1e6, **settings).fit(*log).predict([[0]])[0]

    assert (choice(variance_penalty=0), choice(variance_penalty=1), choice(smoothing=0.5)) == (1, 0, 0)


def test_it_goes_in_a_policy_file(log):
    otree_cli.fit(log, algo="poem", settings={"smoothing": 0.1})[0].save("policy")
    assert (
        otree_cli.load_policy("policy").predict(log) == np.where(log.age < 45, "mail", "None")
    ).mean() > 0.9


@pytest.mark.parametrize("settings", [{"clip": 0.5}, {"smoothing": -1}, {"penalty": "much"}])
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Poem(**settings).check_settings()

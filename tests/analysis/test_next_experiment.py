"""Sizing the next test, assigning it, and reading it back."""

import numpy as np
import pytest

import otree_cli


@pytest.fixture
def policy(two_tastes):
    return otree_cli.fit(two_tastes, algo="rule", propensity="uniform")[0]


@pytest.fixture
def customers(experiment):
    return experiment(6000).drop(columns="action").assign(customer_id=np.arange(6000) // 2)


def test_min_effect_gives_the_textbook_size(fit, experiment, random):
    log = experiment().assign(reward=random.normal(50, 10, 2000))
    textbook = 4 * (2.8 * 10 / 1) ** 2
    assert fit(log, min_effect=1)[1].rows_needed == pytest.approx(textbook, rel=0.1)
    assert fit(log, min_effect="2%")[1].rows_needed == pytest.approx(textbook, rel=0.1)


def test_min_effect_sizes_the_next_test_after_a_gain_too(fit, two_tastes):
    report = fit(two_tastes, min_effect=0.02)[1]
    assert report.verdict == "gain"
    assert f"{report.rows_needed:,} rows" in report.conclusion


def test_a_unit_stays_held_out_whatever_the_file(policy, customers):
    def held(rows, **more):
        plan = otree_cli.predict(policy, rows, holdout=0.2, unit="customer_id", keep="customer_id", **more)
        return (
            plan[plan.policy_action == "mail"].groupby("customer_id").action.agg(set).map({"none"}.issuperset)
        )

    first = held(customers)
    assert first.mean() == pytest.approx(0.2, abs=0.03)
    later = held(customers[::-3])
    assert later.equals(first[later.index])
    assert not held(customers, salt="second test").equals(first)


def test_evaluate_reads_a_hold_out(policy, customers, coin):
    plan = otree_cli.predict(policy, customers, holdout=0.2, unit="customer_id", keep=list(customers))
    assert set(plan.propensity) == {0.2, 0.8, 1}
    report = otree_cli.evaluate(policy, plan.assign(reward=coin(0.3 + 0.3 * (plan.action == "mail"))))
    assert report.verdict == "gain"
    assert report.gain.low < 0.3 * np.mean(plan.policy_action == "mail") < report.gain.high
    assert report.effects["mail"] is report.lifts["mail"] is None
    assert report.recommendation.kind == "policy"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": 0.2}, "--unit"),
        ({"unit": "customer_id"}, "--holdout"),
        ({"holdout": 1, "unit": "customer_id"}, "holdout"),
        ({"holdout": 0.2, "unit": "customer_id", "epsilon": 0.1}, "--epsilon"),
        ({"holdout": 0.2, "unit": "customer_id", "baseline": "fax"}, "fax"),
    ],
)
def test_a_hold_out_that_cannot_be_made_is_refused(policy, customers, options, message):
    with pytest.raises(otree_cli.InputError, match=message):
        otree_cli.predict(policy, customers, **options)


def test_a_random_policy_is_valued_from_its_chances(experiment, coin):
    log = experiment(4000)
    suits = (log.score > 0) == (log.action == "mail")
    log = log.assign(propensity=0.5, reward=coin(0.2 + 0.3 * suits), chance=np.where(suits, 0.8, 0.2))
    value = otree_cli.evaluate(None, log, probability="chance").estimates["dr"]
    assert 0.4 < value.low < 0.44 < value.high < 0.48
    with pytest.raises(otree_cli.InputError, match="--probability"):
        otree_cli.evaluate(None, log, decisions="chance")

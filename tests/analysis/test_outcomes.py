"""Several outcomes: reported, weighed in money, or bounded. And prices that vary by row."""

import numpy as np
import pytest

import otree_cli


@pytest.fixture
def returns(experiment, coin):
    """Mail sells 0.2 more to everyone, and brings 0.3 more returns where the score is high."""
    log = experiment(4000)
    mailed = log.action == "mail"
    return log.assign(reward=coin(0.3 + 0.2 * mailed), returned=coin(0.05 + 0.3 * mailed * (log.score > 0)))


def test_an_outcome_is_reported_and_is_no_feature(fit, returns):
    report = fit(returns, outcome="returned")[1]
    effect = report.outcomes["returned"].effects["mail"]
    assert "returned" not in report.features
    assert 0.1 < effect.low < 0.15 < effect.high < 0.2
    assert report.recommendation.action == "mail"


def test_worth_is_the_same_as_a_column_worked_out_by_hand(fit, returns):
    policy, report = fit(returns.rename(columns={"reward": "sold"}), worth={"sold": 10, "returned": -20})
    by_hand = returns.assign(reward=10 * returns.reward - 20 * returns.returned).drop(columns="returned")
    assert report.logged.value == pytest.approx(by_hand.reward.mean())
    assert report.gain.value == pytest.approx(fit(by_hand)[1].gain.value, abs=0.1)
    assert report.outcome == "10 * sold - 20 * returned"
    assert np.mean((policy.predict(returns) == "mail") == (returns.score <= 0)) > 0.75


def test_the_learned_policy_keeps_its_guardrail(fit, returns):
    policy, report = fit(returns, guardrail="returned<=0.06")
    mailed = policy.predict(returns) == "mail"
    assert report.guardrails == {"returned": "held"}
    assert np.mean(0.3 * mailed * (returns.score > 0)) <= 0.06
    assert mailed.mean() > 0.4
    assert report.recommendation.kind == "policy"
    with pytest.raises(otree_cli.InputError, match=r"--guardrail|cannot go on learning"):
        otree_cli.fit(returns, from_policy=policy)


def test_a_loose_guardrail_changes_nothing(fit, returns):
    report = fit(returns, guardrail="returned<=0.5")[1]
    assert report.guardrails == {"returned": "held"}
    assert report.recommendation.action == "mail"
    assert "guardrails" not in report.notes


@pytest.mark.parametrize(
    ("guardrail", "status"),
    [("returned<=0.05", "broken"), ("returned<=0.15", "unknown"), ("returned>=0", "held")],
)
def test_evaluate_says_whether_a_guardrail_holds(returns, guardrail, status):
    log = returns.assign(plan="mail")
    report = otree_cli.evaluate(None, log, decisions="plan", propensity="uniform", guardrail=guardrail)
    assert report.guardrails == {"returned": status}
    assert (report.recommendation.action == "mail") == (status == "held")


def test_an_outcome_that_was_never_seen_does_not_prove_a_tight_guardrail(returns):
    log = returns[:300].assign(plan="mail", returned=0)
    report = otree_cli.evaluate(
        None, log, decisions="plan", propensity="uniform", guardrail="returned<=0.001"
    )
    assert report.guardrails == {"returned": "unknown"}


def test_a_price_column_is_paid_row_by_row(fit, returns, random):
    log = returns.drop(columns="returned").assign(postage=random.choice([0.02, 0.5], 4000))
    policy, report = fit(log, action_cost={"mail": "postage"})
    assert report.logged.value == pytest.approx((log.reward - log.postage * (log.action == "mail")).mean())
    assert np.mean((policy.predict(log) == "mail") == (log.postage < 0.1)) > 0.97
    plan = otree_cli.predict(policy, log, budget=10)
    assert 9.9 < log.postage[plan.action == "mail"].sum() <= 10 + 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guardrail": "returned<5%"}, "COL>=AMOUNT"),
        ({"guardrail": "retruned<=0"}, "returned"),
        ({"outcome": "action"}, "another role"),
        ({"worth": {"returned": -1}, "reward": "reward"}, "--worth makes the reward"),
        ({"outcome": "returned", "action_cost": {"mail": "returned"}}, "known before the action"),
    ],
)
def test_what_cannot_be_meant_is_refused(returns, options, message):
    with pytest.raises(otree_cli.InputError, match=message):
        otree_cli.fit(returns, propensity="uniform", **options)

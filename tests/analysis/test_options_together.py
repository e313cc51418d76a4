"""Where the recommendation, the guardrails and the next test meet the other options."""

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli import InputError

TIGHT = "returned<=0.03"


@pytest.fixture
def returns(experiment, coin):
    """Mail adds 0.4 for everyone. Where the score is above -0.8, it brings returns too."""
    log = experiment(4000)
    mail = log.action == "mail"
    return log.assign(reward=coin(0.2 + 0.4 * mail), returned=coin(0.01 + 0.5 * mail * (log.score > -0.8)))


@pytest.fixture
def guarded(returns):
    return otree_cli.fit(returns, propensity="uniform", algo="shortlist", guardrail=TIGHT)[0]


@pytest.fixture
def fresh(returns):
    return returns.assign(score=returns.score + 1e-4)


def test_a_guarded_policy_need_not_beat_the_logged_mix(fit, returns):
    report = fit(returns, guardrail=TIGHT)[1]
    assert report.gain_over_logged.high < 0
    assert report.recommendation.kind == "policy"
    assert report.barred_actions == {"mail": "broken"}
    assert "Giving everyone 'mail' breaks the guardrails." in report.conclusion


@pytest.mark.parametrize(("treated", "advice"), [(0, ("action", "none")), (12, ("none", None))])
def test_the_control_is_not_recommended_while_a_barred_action_may_pay_for_some(returns, treated, advice):
    few = returns.score.rank() <= treated
    log = returns.assign(plan=np.where(few, "mail", "none"))
    report = otree_cli.evaluate(None, log, decisions="plan", propensity="uniform", guardrail=TIGHT)
    assert (report.verdict, report.guardrails) == ("no_gain", {"returned": "held"})
    assert (report.recommendation.kind, report.recommendation.action) == advice
    assert "Giving everyone 'mail' breaks the guardrails." in report.conclusion


def test_a_policy_that_breaks_a_guardrail_is_not_preferred(guarded, fresh):
    report = otree_cli.evaluate(guarded, fresh.assign(blanket="mail"), decisions="blanket")
    assert [other.keeps_guardrails for other in report.comparisons] == [False]
    assert "but it was not shown to keep the guardrails" in report.conclusion
    assert report.recommendation.kind == "policy"


def test_a_policys_guardrail_is_dropped_only_on_request(guarded, fresh):
    assert list(otree_cli.evaluate(guarded, fresh, guardrail="reward>=0").guardrails) == [
        "returned",
        "reward",
    ]
    without = fresh.drop(columns="returned")
    with pytest.raises(InputError, match="--guardrail none"):
        otree_cli.evaluate(guarded, without)
    assert otree_cli.evaluate(guarded, without, guardrail="none").recommendation.action == "mail"


def test_a_rare_action_is_not_blamed_on_the_guardrails(fit, returns):
    returns.loc[:14, ["action", "reward"]] = "trial", 1
    assert fit(returns, propensity="frequency", guardrail="returned<=5")[1].barred_actions == {}


def test_a_cap_on_a_saved_action_falls_back_on_one_that_keeps_the_guardrails(fit, one_winner, coin):
    log = one_winner.assign(returned=coin(0.01 + 0.3 * (one_winner.action == "mail")))
    policy, report = fit(log, guardrail=TIGHT, save_recommended=True)
    assert report.recommendation.action == "call"
    with pytest.warns(UserWarning, match="guardrails were not checked"):
        chosen = otree_cli.predict(policy, log[:100], cap={"call": 90})
    assert chosen.action.value_counts().to_dict() == {"call": 90, "none": 10}


@pytest.mark.filterwarnings("ignore:Held-out")
@pytest.mark.parametrize("border", [1.2, 1.6])
def test_the_hold_out_of_a_narrow_policy_is_evaluated(experiment, coin, border):
    def with_rewards(log):
        effect = np.where(log.score > border, 0.6, -0.3)
        return log.assign(reward=coin(0.35 + (log.action == "mail") * effect))

    policy = otree_cli.fit(with_rewards(experiment(3000)), propensity="uniform", algo="rule")[0]
    people = experiment(4000).drop(columns="action").assign(id=np.arange(4000))
    plan = otree_cli.predict(policy, people, keep="all", holdout=0.2, unit="id")
    report = otree_cli.evaluate(policy, with_rewards(plan))
    assert report.verdict == "gain"
    assert report.gain.low < 0.6 * np.mean(people.score > border) < report.gain.high
    assert report.curve is None


@pytest.mark.parametrize("option", [{"sampling_weight": "each"}, {"action_cost": {"mail": "each"}}])
def test_a_unit_has_one_price_and_one_weight(fit, one_winner, option):
    log = pd.concat([one_winner.assign(visitor_id=np.arange(3000), each=size) for size in (1, 2)])
    with pytest.raises(InputError, match="'each' needs one value for each 'visitor_id'"):
        fit(log, per_unit="sum", **option)


def test_a_policy_of_units_can_be_evaluated_row_by_row(fit, one_winner):
    policy = fit(one_winner.assign(visitor_id=np.arange(3000)), per_unit="sum")[0]
    with pytest.raises(InputError, match="--per-unit none"):
        otree_cli.evaluate(policy, one_winner)
    assert otree_cli.evaluate(policy, one_winner, per_unit="none").rows == 3000


@pytest.mark.parametrize("also", [{}, {"outcome": ["reward"]}, {"guardrail": "reward>=-1"}])
def test_filled_blanks_are_counted_once(fit, one_winner, also):
    log = one_winner.assign(reward=one_winner.reward.where(one_winner.reward > 0))
    note = otree_cli.evaluate(fit(log, blank_reward=0, **also)[0], log).notes["blanks"]
    assert note == f"{log.reward.isna().sum():,} blank outcome(s) are read as 0."


def test_prices_in_money_are_not_taken_off_one_outcome(fit, returns):
    policy = fit(returns, worth={"reward": 10, "returned": -1}, action_cost={"mail": 2})[0]
    assert "not applied" in otree_cli.evaluate(policy, returns, reward="reward").notes["prices"]


def test_a_share_of_a_mean_that_may_be_zero_sizes_no_test(fit, experiment, random):
    report = fit(experiment().assign(reward=random.normal(size=2000)), min_effect="5%")[1]
    assert report.min_effect is None
    assert "as an amount" in report.notes["min_effect"]


def test_the_next_test_is_sized_for_the_population_of_a_sample(fit, experiment, coin):
    log = experiment(30_000).assign(reward=coin(np.full(30_000, 0.05)))
    log = log[(log.reward == 1) | (coin(np.full(30_000, 0.1)) == 1)]
    report = fit(log.assign(w=np.where(log.reward, 1, 10)), sampling_weight="w", min_effect=0.005)[1]
    assert report.rows_needed == pytest.approx(4 * 2.8**2 * 0.05 * 0.95 / 0.005**2, rel=0.12)

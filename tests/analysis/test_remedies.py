"""Logs that would name the wrong winner: each gets a warning, and its remedy gives the right one."""

import re

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.core.errors import Listener
from otree_cli.logs.feedback import units_of
from otree_cli.logs.options import LogOptions
from otree_cli.logs.source import LogSource


def warned(report):
    return {warning.code: warning.message for warning in report.warnings}


@pytest.mark.parametrize("option", ["weight", "sampling_weight"])
@pytest.mark.parametrize("propensity", ["uniform", "frequency"])
@pytest.mark.parametrize("kept", [0.1, 0.03])
def test_thinned_failures_give_the_whole_logs_means(fit, experiment, coin, option, propensity, kept):
    log = experiment(40_000)
    log["reward"] = coin(np.where(log.action == "mail", 0.02, 0.01))
    log = log[(log.reward == 1) | (coin(np.full(40_000, kept)) == 1)]
    report = fit(log.assign(w=np.where(log.reward, 1, 1 / kept)), propensity=propensity, **{option: "w"})[1]
    effect = report.control_effects["mail"]
    assert (report.verdict, warned(report)) == ("no_gain", {})
    assert 0.005 < effect.low < 0.01 < effect.high < 0.02


def test_rounded_weights_show_no_gain_on_noise(experiment, coin, random):
    log = experiment(600).assign(reward=coin(np.full(600, 0.3)), w=random.randint(1, 5, 600))
    report = otree_cli.fit(log, algo="argmax-per-action", propensity="uniform", weight="w")[1]
    assert (report.verdict, report.rows) == ("no_gain", 600)


@pytest.mark.parametrize("formula", ["web + shop + phone", "web * shop"])
def test_a_reward_that_is_made_of_columns_is_withheld(fit, experiment, random, formula):
    log = experiment()
    for name in ("web", "shop", "phone"):
        log[name] = random.normal(50 + (log.action == "mail"), 10).round()
    log["reward"] = log.eval(formula)
    report = fit(log)[1]
    assert report.verdict == "withheld"
    assert all(name in warned(report)["leak"] for name in re.findall(r"\w+", formula))
    assert fit(log, drop=["web", "shop", "phone"])[1].recommendation.action == "mail"


def test_blanks_for_no_sale(fit, experiment, coin, random):
    log = experiment()
    mailed = log.action == "mail"
    orders = random.normal(np.where(mailed, 40, 50), 8)
    log["reward"] = np.where(coin(np.where(mailed, 0.3, 0.15)), orders, np.nan)
    with pytest.raises(otree_cli.InputError, match="--blank-reward 0"):
        fit(log)
    dropped = fit(log, drop_invalid=True, propensity="frequency")[1]
    assert dropped.verdict == "withheld"
    assert "--blank-reward 0" in warned(dropped)["biased_losses"]
    assert fit(log, blank_reward=0)[1].recommendation.action == "mail"


def test_lost_visitors_are_not_mended_by_frequency(fit, experiment, coin):
    log = experiment(6000).assign(reward=coin(np.full(6000, 0.3)))
    log = log[(log.action == "none") | (log.reward == 1) | (coin(np.full(6000, 0.75)) == 1)]
    report = fit(log)[1]
    assert report.verdict == "withheld"
    assert "lost" in report.warnings[0].message.partition("frequency")[0]
    assert "near_even_split" in warned(fit(log, propensity="frequency")[1])


def test_a_row_for_each_event(fit, experiment, coin, random):
    visitors = experiment().assign(visitor_id=50_000 + np.arange(2000), reward=0)
    mailed = visitors.action == "mail"
    views = visitors.loc[visitors.index.repeat(1 + random.poisson(np.where(mailed, 3, 1)))]
    orders = visitors[coin(np.where(mailed, 0.3, 0.2)) == 1].assign(reward=1)
    log = pd.concat([views, orders]).sample(frac=1, random_state=0)
    report = fit(log, propensity="frequency")[1]
    assert report.verdict == "withheld"
    assert "--per-unit" in warned(report)["uneven_units"]
    report = fit(log, per_unit="sum")[1]
    assert (report.rows, report.recommendation.action) == (2000, "mail")
    assert report.logged.value == pytest.approx(len(orders) / 2000)
    report = fit(log.assign(action=random.permutation(log.action)), per_unit="sum")[1]
    assert "--per-unit none" in warned(report)["crossed_units"]


def test_the_cap_that_heavy_tails_offers_gives_a_verdict(fit, experiment, coin, random):
    log = experiment(4000)
    log["reward"] = coin(np.where(log.action == "mail", 0.2, 0.1)) * random.lognormal(3, 0.5, 4000)
    log.loc[7, "reward"] = 1e5
    report = fit(log)[1]
    assert report.verdict == "insufficient_data"
    quantile = float(re.search(r"--winsorize ([\d.]+\d)", warned(report)["heavy_tails"])[1])
    report = fit(log, winsorize=quantile)[1]
    assert report.recommendation.action == "mail"
    assert report.logged.value == pytest.approx(log.reward.clip(0, log.reward.quantile(quantile)).mean())


def test_a_small_bell_shaped_log_gets_a_verdict_and_a_tiny_one_never_a_gain(fit, experiment, random):
    log = experiment(80)
    report = fit(log.assign(reward=random.normal(100 + 20 * (log.action == "mail"), 10)))[1]
    assert (warned(report), report.recommendation.action) == ({}, "mail")
    tiny = log[:24]
    report = fit(tiny.assign(reward=random.normal(100 * (tiny.action == "mail"))), baseline="none")[1]
    assert (report.verdict, report.recommendation.kind) == ("insufficient_data", "none")


@pytest.mark.parametrize("again", ["fit", "another reward", "learn"])
def test_a_policy_gets_no_verdict_on_its_training_rows(experiment, coin, random, again):
    log = experiment(600).assign(town=[f"town-{n}" for n in random.randint(100, size=600)], propensity=0.5)
    log["reward"] = coin(np.full(600, 0.3))
    policy = otree_cli.fit(log[:100] if again == "learn" else log, algo="shortlist")[0]
    if again == "fit":
        report = otree_cli.fit(log, from_policy=policy)[1]
    elif again == "another reward":
        report = otree_cli.evaluate(policy, log.assign(spend=9 * log.reward), reward="spend")
    else:
        for row in log[100:].to_dict("records"):
            policy.learn(row, row["action"], row["reward"], 0.5)
        policy.save("learned.otree")
        report = otree_cli.evaluate("learned.otree", log[100:])
    assert report.verdict == "withheld"
    assert "training_log" in warned(report)


def test_summed_units_are_not_streamed_in_the_order_of_their_sizes(experiment, random):
    """In a shuffled file, the visitors with most rows are the first to appear."""
    visitors = experiment(2000).assign(visitor_id=50_000 + np.arange(2000), reward=1)
    log = visitors.loc[visitors.index.repeat(random.choice([1, 9], 2000))].sample(frac=1, random_state=random)
    source = LogSource(log, LogOptions(propensity="uniform", per_unit="sum"), [], [], Listener(), None, None)
    _, units = units_of(source.reader.whole(), source.roles)
    early, late = np.bincount(units).reshape(2, -1).mean(axis=1)
    assert early == pytest.approx(late, abs=0.6)


def test_an_action_gets_no_credit_for_the_good_times_in_which_it_was_ramped_up(experiment, coin, random):
    day = random.randint(90, size=3000)
    chance = np.where(day < 40, 0.2, 0.7)
    mail = coin(chance)
    log = experiment(3000).assign(
        day=day,
        action=np.where(mail, "mail", "none"),
        propensity=np.where(mail, chance, 1 - chance),
        reward=coin(0.2 + day / 150 - 0.1 * mail),
    )
    report = otree_cli.fit(log, time="day", algo="argmax-per-action", settings={"learner": "logistic"})[1]
    assert report.action_shares["none"] > 0.9

"""The plain result comes first, one recommendation follows, and every output agrees with it."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli

QUICK = "--propensity uniform --algo argmax-per-action --set learner=logistic"


def advice(report):
    return report.recommendation.kind, report.recommendation.action


@pytest.mark.parametrize("baseline", [None, "none", "call", "logged"])
def test_one_action_for_everyone_is_recommended_whatever_the_baseline(fit, one_winner, baseline):
    report = fit(one_winner, baseline=baseline)[1]
    assert advice(report) == ("action", "mail")
    assert report.targeting.low <= 0
    assert report.conclusion.endswith("Recommendation: choose 'mail' for everyone.")


def test_the_lifts_against_the_control_come_first(fit, one_winner):
    report = fit(one_winner)[1]
    means = one_winner.groupby("action").reward.mean()
    assert report.control == "none"
    assert report.conclusion.startswith("Against 'none', 'mail' changes reward by +")
    for action, truth in {"mail": 1.0, "call": 0.5}.items():
        lift = report.lifts[action]
        assert lift.value == pytest.approx(means[action] / means["none"] - 1, abs=0.05)
        assert 0 < lift.low < truth < lift.high


def test_a_cost_that_falls_has_a_negative_lift_and_is_recommended(fit, one_winner):
    report = fit(one_winner.assign(reward=1 - one_winner.reward), cost="reward")[1]
    assert report.lifts["mail"].low < -0.25 < report.lifts["mail"].high < 0
    assert advice(report) == ("action", "mail")


def test_a_control_whose_mean_may_be_zero_gives_no_lift(fit, experiment, random):
    log = experiment()
    report = fit(log.assign(reward=random.normal(0.5 * (log.action == "mail"))))[1]
    assert report.lifts["mail"] is None
    assert report.control_effects["mail"].low > 0
    assert "%" not in report.conclusion


def test_the_policy_is_recommended_only_where_targeting_pays(fit, two_tastes, experiment, coin):
    report = fit(two_tastes, baseline="none")[1]
    assert advice(report) == ("policy", None)
    assert report.targeting.low > 0
    assert report.curve.ranking.low > 0
    noise = fit(experiment().assign(reward=coin(np.full(2000, 0.3))))[1]
    assert advice(noise) == ("none", None)
    assert noise.curve.ranking.low <= 0


def test_every_output_agrees(otree, one_winner):
    one_winner.to_csv("log.csv", index=False)
    printed = otree(f"fit log.csv {QUICK} --baseline none --out p.otree --report page.html").stdout
    words = "hoose 'mail' for everyone"
    page = html.unescape(Path("page.html").read_text())
    assert words in " ".join(printed.split())
    assert len(printed.splitlines()) <= 40
    assert words in page.partition("<h1")[2].partition("</h1>")[0]
    assert words in " ".join(otree("explain p.otree").stdout.split())
    assert advice(otree_cli.explain("p.otree")) == ("action", "mail")


def test_predict_says_when_it_departs_from_the_advice_and_the_advice_can_be_saved(otree, experiment, coin):
    log = experiment(3000, ["none", "mail", "call"])
    log.assign(reward=coin(np.where(log.action == "none", 0.2, 0.4))).to_csv("log.csv", index=False)
    action = otree(f"fit log.csv {QUICK} --out p.otree --json")["recommendation"]["action"]
    assert "--save-recommended" in otree("predict p.otree log.csv --out chosen.csv").stderr
    assert pd.read_csv("chosen.csv").action.nunique() > 1
    shares = otree(f"fit log.csv {QUICK} --out p.otree --save-recommended --json")["action_shares"]
    assert "--save-recommended" not in otree("predict p.otree log.csv --out chosen.csv").stderr
    assert set(pd.read_csv("chosen.csv").action) == {action}
    assert shares[action] == 1


@pytest.mark.parametrize("algo", ["rule", "shortlist"])
def test_the_shares_are_those_of_the_saved_policy(two_tastes, algo):
    policy, report = otree_cli.fit(two_tastes, algo=algo, propensity="uniform")
    assert report.action_shares["mail"] == pytest.approx(np.mean(policy.predict(two_tastes) == "mail"))


def test_a_better_second_policy_leads_the_conclusion(two_tastes):
    log = two_tastes.assign(ours="mail", theirs=np.where(two_tastes.score > 0, "mail", "none"))
    report = otree_cli.evaluate(None, log, decisions=["ours", "theirs"], propensity="uniform")
    assert "theirs" in report.conclusion.partition(" is better than this one")[0]
    assert advice(report) == ("none", None)


def test_segments_have_their_own_effects_with_wider_intervals(fit, experiment, coin):
    log = experiment(4000)
    log["reward"] = coin(0.3 + 0.2 * (log.action == "mail") * (log.region == "north"))
    segments = fit(log, by="region")[1].segments
    north = segments["north"].effects["mail"]
    south = segments["south"].effects["mail"]
    assert 0.1 < north.low < 0.2 < north.high
    assert south.low < 0 < south.high
    alone = fit(log[log.region == "north"])[1].control_effects["mail"]
    assert (north.high - north.low) / (alone.high - alone.low) == pytest.approx(2.24 / 1.96, abs=0.05)


@pytest.mark.parametrize(("by", "message"), [("score", "at most 50 values"), ("reward", "known before")])
def test_what_cannot_be_segments_is_refused(fit, two_tastes, by, message):
    with pytest.raises(otree_cli.InputError, match=message):
        fit(two_tastes, by=by)


def test_hillstrom_is_told_to_send_the_mens_email(outside_data):
    path = outside_data / "logs" / "hillstrom.csv"
    options = {"action": "segment", "reward": "spend", "drop": ["visit", "conversion"]}
    report = otree_cli.fit(path, algo="shortlist", propensity="uniform", **options)[1]
    assert advice(report) == ("action", "Mens E-Mail")
    assert report.lifts["Mens E-Mail"].value == pytest.approx(1.18, abs=0.1)
    assert report.lifts["Womens E-Mail"].value == pytest.approx(0.65, abs=0.1)


def test_help_shows_the_few_options_that_matter_first(otree):
    text = otree("fit --help").stdout
    first = [text.index(f"  --{name} ") for name in ("out", "action", "reward", "propensity", "baseline")]
    assert max(first) < min(text.index(f"  --{name} ") for name in ("guardrail", "algo", "clip", "unit"))


def test_a_streams_interval_reaches_the_worth_of_the_policy_that_it_saves(experiment, coin, random):
    """Each of 400 towns has its own taste, so the early rows are decided blindly."""
    towns = random.randint(400, size=6000)
    log = experiment(6000)[["action"]].assign(town=[f"town-{number}" for number in towns])
    liked = np.where(towns % 2, "mail", "none")
    policy, report = otree_cli.fit(
        log.assign(reward=coin(0.1 + 0.8 * (log.action == liked))), algo="shortlist", propensity="uniform"
    )
    worth = 0.1 + 0.8 * np.mean(policy.predict(log) == liked)
    value = report.estimates["dr"]
    assert value.value + (value.value - value.low) < worth < value.high

"""`thompson` in a new service, and on a service's database."""

import random

import pandas as pd
import pytest

import otree_cli

HOT = {"hot": True}
COOL = {"hot": False}
DRINKS = {"tea": HOT, "juice": COOL}
NEW_DRINKS = {"cocoa": HOT, "soda": COOL}
WEATHERS = [{"weather": "cold"}, {"weather": "warm"}]


def cafe():
    context = random.choice(WEATHERS)
    return context, DRINKS, "tea" if context["weather"] == "cold" else "juice"


def sale():
    """Only the action's feature in this request says which one pays."""
    best = random.choice("ab")
    return {}, {name: {"sale": name == best} for name in "ab"}, best


@pytest.mark.parametrize(("algo", "floor"), [(None, 0.02), ("bilinear", 0.1)])
def test_without_an_epsilon_the_floor_goes_by_the_learner(live, algo, floor):
    service = live(algo=algo, epsilon=None)
    service.play(150, cafe)
    assert service.learner.ranker.decider.algorithm == (algo or "thompson")
    assert service.chances(WEATHERS[0], DRINKS) == pytest.approx({"tea": 1 - floor / 2, "juice": floor / 2})


def test_a_new_service_scores_new_actions_by_their_features_and_its_database_predicts(live):
    service = live(epsilon=None)
    service.play(150, cafe)
    assert [service.chances(context, NEW_DRINKS)["cocoa"] > 0.5 for context in WEATHERS] == [True, False]
    service.stop()
    assert otree_cli.predict("live.db", pd.DataFrame(WEATHERS)).action.tolist() == ["tea", "juice"]


def test_a_fit_on_a_database_with_action_features_scores_new_actions(live, otree):
    """With several ids of each kind, only the features explain what those have in common."""

    def two_of_many():
        hot, cool = random.choice(["tea", "coffee"]), random.choice(["juice", "cola"])
        context = random.choice(WEATHERS)
        return context, {hot: HOT, cool: COOL}, hot if context["weather"] == "cold" else cool

    live(frozen=True).play(200, two_of_many)
    assert otree("fit live.db --algo thompson --out p.otree --json")["verdict"] == "gain"
    policy = otree_cli.load_policy("p.otree")
    decisions = [[policy.decide(context, NEW_DRINKS)[0] for _ in range(30)] for context in WEATHERS]
    assert decisions[0].count("cocoa") > 24 < decisions[1].count("soda")


def test_going_on_with_a_database_learns_each_requests_own_action_features(live, otree):
    service = live(frozen=True)  # So all that is learned comes from the fit.
    service.play(200, sale)
    service.rank({}, {"a": {"sale": False}, "b": {"sale": True}})
    service.wait()
    assert otree("fit live.db --from live.db --out p.otree --json")["verdict"] == "gain"
    policy = otree_cli.load_policy("p.otree")
    for best in "ab":
        assert policy.decide({}, {name: {"sale": name == best} for name in "ab"}, 0)[0] == best
    assert policy.decide({}, epsilon=0)[0] == "b"  # It has the latest request's features.


def test_a_databases_policy_is_evaluated_on_each_requests_own_action_features(live, otree):
    service = live()
    service.play(200, sale)
    service.stop()
    report = otree("evaluate live.db live.db --json")
    assert report["estimates"]["snips"]["value"] == pytest.approx(1)
    assert "training_log" in [warning["code"] for warning in report["warnings"]]


@pytest.mark.parametrize("algo", ["thompson", "bilinear"])
def test_a_fit_is_judged_with_what_it_knows_of_returning_users(live, algo):
    def regular():
        user = random.randrange(40)
        return {"user": {"id": f"u{user}"}}, DRINKS, ["tea", "juice"][user % 2]

    live(frozen=True).play(800, regular)
    _, report = otree_cli.fit("live.db", algo=algo)
    assert report.verdict == "gain"
    assert "user.id" not in report.left_out

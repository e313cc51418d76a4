"""Policies of every kind are served. tests/test_all_paths_agree.py has each algorithm with each option."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli

YOUNG = {"Age": 20, "city": "Oslo", "income": 100, "other": 1}


def test_an_offline_policy_takes_gaps_and_explores_new_actions(live, log):
    otree_cli.fit(log, algo="rule")[0].save("p.otree")
    service = live(policy="p.otree")
    assert service.chances(YOUNG, ["None", "mail", "new"]) == pytest.approx(
        {"mail": 0.8, "None": 0.1, "new": 0.1}
    )
    assert service.notices == ["This rule policy cannot go on learning, so it is served as it is."]
    assert service.chances(YOUNG, ["new", "newer"]) == {"new": 0.5, "newer": 0.5}
    assert service.chances({"age": 70}, {"mail": {"size": 2}, "None": {}})["None"] == pytest.approx(0.85)
    assert "does not use their features" in service.notices[-2]
    assert "lacks 'city', 'income'" in service.notices[-1]
    status, answer = service.send("rank", {"contextFeatures": [{"age": "old"}], "actions": [{"id": "mail"}]})
    assert status == 400
    assert "'old' in column 'age' is not a number" in answer["error"]["message"]
    service.wait()
    assert service.health == {"ranked": 3, "pending": 0, "late": 0, "learned": 0}


def test_a_policy_with_fixed_actions_and_rewards_learns_what_it_can(live, log):
    otree_cli.fit(log, algo="offset-linear")[0].save("p.otree")
    service = live(policy="p.otree")
    for action in ["mail", "new"]:
        service.reward(service.rank(YOUNG, [action])["eventId"], 50)
    service.wait()
    assert service.health["learned"] == 1
    assert "cannot learn it: 'new' is no action" in service.notices[-1]


def test_a_catalogue_gives_the_features_that_a_request_leaves_out(live, log):
    catalogue = pd.DataFrame(
        {"name": ["mail", "None", "007"], "kind": ["post", "rest", "spy"], "size": [1, 2, 3]}
    )
    otree_cli.fit(log, action_features=catalogue)[0].save("p.otree")
    service = live(policy="p.otree", epsilon=0)
    assert service.rank(YOUNG, ["None", "mail"])["rewardActionId"] == "mail"
    assert service.rank(YOUNG, {"None": {}, "card": {"kind": "post"}})["rewardActionId"] == "card"
    service.wait()
    assert service.health["learned"] == 2


def test_a_policy_from_vowpal_wabbit_text_takes_namespaces(live):
    rounds = [(random.choice("ab"), random.choice("ab")) for _ in range(300)]
    Path("log.vw").write_text(
        "".join(f"{one}:{-(one == best):d}:0.5 |user likes:{best}\n" for one, best in rounds)
    )
    otree_cli.fit("log.vw", algo="shortlist")[0].save("p.otree")
    service = live(policy="p.otree", epsilon=0)
    assert [service.rank({"user": {"likes": best}})["rewardActionId"] for best in "ab"] == ["a", "b"]
    service.wait()
    assert service.health["learned"] == 2


def test_a_policys_own_column_of_allowed_actions_is_not_passed_over(live, log):
    otree_cli.fit(log.assign(open="mail|None|007"), algo="rule", eligible="open")[0].save("p.otree")
    service = live(policy="p.otree")
    for allowed in ["None|007", ["None", "007"]]:
        request = {"contextFeatures": [{"open": allowed}], "actions": [{"id": "None"}, {"id": "mail"}]}
        assert "does not allow 'mail'" in service.send("rank", request)[1]["error"]["message"]
        assert service.send("rank", request | {"excludedActions": ["mail"]})[0] == 201


@pytest.mark.parametrize(
    "context",
    [lambda one, other: {"from": {"at": {"x": one}}, "to": {"at": {"x": other}}}, lambda one, _: {"_x": one}],
)
def test_the_default_policy_tells_features_apart_by_their_paths(live, context):
    def world():
        one, other = random.sample("ab", 2)
        return context(one, other), "ab", one

    service = live()
    service.play(150, world)
    assert [service.chances(context(*pair))["a"] for pair in ["ab", "ba"]] == pytest.approx([0.85, 0.15])


def test_a_players_file_takes_numbered_features(live):
    X = np.random.RandomState(0).normal(size=(200, 1))
    player = otree_cli.LinUCB().start(["a", "b"], 1)
    player.play_stream(X, np.where(X[:, 0] > 0, "a", "b"))
    player.save("p.otree")
    live(policy="p.otree").stop()
    service = live(epsilon=0)
    assert [service.rank({"x1": x})["rewardActionId"] for x in (2, -2)] == ["a", "b"]
    service.wait()
    assert service.health["learned"] == 2

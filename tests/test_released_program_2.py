"""A program written against the second release, which uses the names that it added. It stays as it is."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import otree_cli

JSON_KEYS = {"baseline", "effects", "units", "unit", "time", "rows_needed", "comparisons", "curve", "rule"}
OFFLINE = {
    "Poem": {"variance_penalty": 0.1, "penalty": 0.01, "clip": 10, "smoothing": 0.0},
    "RulePolicy": {"max_depth": 2},
    "Shortlist": {"bits": 12, "learning_rate": 0.3, "candidates": "all"},
    "OffsetTree": {"leaves": "shuffled", "samples": 3},
    "ImportanceWeighting": {"reduction": "all-pairs", "leaves": "sorted", "samples": 1},
}
ONLINE = {
    "EpsilonGreedy": {"epsilon": 0.1},
    "LinUCB": {"alpha": 0.5},
    "LinearThompson": {"alpha": 0.2},
    "SquareCB": {"gamma": 50.0},
    "KernelUCB": {"alpha": 0.5, "gamma": 1.0, "landmarks": 10},
    "Shortlist": {"bits": 12},
    "AutoPolicy": {},
}
PEOPLE = pd.DataFrame({"age": [20, 75], "city": ["Oslo", "Bern"], "income": [100, 100]}, index=[7, 3])


def test_the_public_names():
    assert set(otree_cli.__all__) >= {*OFFLINE, *ONLINE, "predict", "explain"}
    assert otree_cli.OffsetTree("logistic").estimator == "logistic"
    assert (otree_cli.LinUCB(0.5).alpha, otree_cli.RulePolicy(2).max_depth) == (0.5, 2)


@pytest.mark.parametrize("name", OFFLINE)
def test_the_offline_classes(name, log):
    policy = clone(getattr(otree_cli, name)(**OFFLINE[name], random_state=0))
    policy.fit(X=log[["age"]], actions=log.action, rewards=log.reward, propensities=None)
    assert policy.predict(X=PEOPLE).tolist() == ["mail", "None"]
    assert policy.score(X=log[["age"]], actions=log.action, rewards=log.reward, propensities=None) > 0.7
    assert policy.feature_names_in_.tolist() == ["age"]
    assert hasattr(policy, "decision_function") == (name in ("RulePolicy", "Shortlist"))
    if hasattr(policy, "decision_function"):
        assert policy.decision_function(X=PEOPLE).argmax(axis=1).tolist() == [2, 1]


@pytest.mark.parametrize("name", ONLINE)
def test_the_online_classes(name):
    X = np.tile(np.eye(2), (300, 1))
    player = getattr(otree_cli, name)(**ONLINE[name], random_state=0).start(actions=["a", "b"], n_features=2)
    player.play_stream(X=X, labels=["a", "b"] * 300)
    action, propensity = player.play(x=X[0])
    player.learn(x=X[0], action=action, reward=action == "a", propensity=propensity)
    player.save(path="player")
    for copy in (type(player).load(path="player"), pickle.loads(pickle.dumps(player))):
        assert (copy.predict(X[:2]).tolist(), copy.rounds_, copy.n_features_in_) == (["a", "b"], 601, 2)
    assert name == "AutoPolicy" or player.decision_function(X[:2]).argmax(axis=1).tolist() == [0, 1]
    assert name != "AutoPolicy" or player.weights_ == {"kernel-ucb": 1.0}


def test_the_functions(log):
    log = log.assign(open="mail|None|007", share=0.5, reward=log.reward.map({0: "left", 1: "bought"}))
    options = {"unit": "none", "time": "none", "baseline": "007", "weight": "share", "success": "bought"}
    options |= {"eligible": "open", "action_features": None, "sheet": (), "encoding": None}
    policy, report = otree_cli.fit(log, algo="rule", action_cost={"mail": 0.1}, report="page.html", **options)
    assert report.to_json().keys() >= JSON_KEYS
    assert all(hasattr(report, key) for key in JSON_KEYS)
    assert report.to_frames().keys() == {"estimates", "actions", "curve"}
    assert "<html" in Path("page.html").read_text(encoding="utf-8")

    explained = otree_cli.explain(policy=policy)
    assert explained.features.feature[0] == "age"
    assert list(explained.groups) == ["action", "share", "against", "effect", "low", "high", "who"]
    assert (list(explained.rule), explained.sql[:4]) == (["when", "action"], "CASE")

    people = PEOPLE.assign(open="mail|None")
    table = otree_cli.predict(
        policy=policy, contexts=people, keep="age", scores=True, epsilon=0.0, budget=0.0, cap={"007": 0},
        eligible="open", action_features=None, decimal=None, encoding=None, sheet=None, seed=1,
    )  # fmt: skip
    assert list(table) == ["age", "action", "propensity", "score_007", "score_mail", "score_None"]
    assert (table.action.tolist(), table.index.tolist()) == (["None", "None"], [7, 3])
    limits = {"budget": 1, "cap": {"mail": 1}, "eligible": "none", "action_features": None, "encoding": None}
    assert policy.predict(contexts=PEOPLE, **limits).tolist() == ["mail", "None"]
    assert policy.scores(contexts=PEOPLE, action_features=None, decimal=None, encoding=None).shape == (2, 3)

    scored = otree_cli.evaluate(policy, log.assign(all="mail"), decisions=["all"], against=policy, **options)
    assert [comparison.difference.value > 0 for comparison in scored.comparisons] == [True, False]


def test_one_row_at_a_time(log):
    policy, _ = otree_cli.fit(log[:400], algo="shortlist")
    row = {"age": 20, "city": "Oslo", "income": 100}
    assert policy.decide(context=row, actions=["mail", "007"], epsilon=0) == ("mail", 1.0)
    policy.learn(context=row, action="post", reward=1, propensity=0.5, actions=None)
    later, report = otree_cli.fit(log[400:], from_policy=pickle.loads(pickle.dumps(policy)))
    assert (later.algorithm, set(later.actions), report.rows) == ("shortlist", {*log.action, "post"}, 200)


def test_the_commands(otree, log):
    log = log.assign(open="mail|None|007")
    log[:300].to_csv("one.csv", index=False)
    log[300:].to_csv("two.csv", index=False)
    shared = (
        "--unit none --time none --baseline logged --eligible open --encoding utf-8 --action-cost mail=0.1"
    )
    fitted = otree(f"fit one.csv two.csv --out rule --algo rule --report page.html {shared} --json")
    otree(f"fit one.csv --out stream --algo shortlist {shared}")
    otree("fit two.csv --out stream --from stream")
    scored = otree(f"evaluate rule two.csv --against stream --report page.html {shared} --json")
    assert fitted.keys() == scored.keys() >= JSON_KEYS
    assert otree("explain rule --sql").stdout.startswith("CASE")
    otree("predict rule one.csv --out out.csv --scores --budget 1 --cap 007=0 --eligible open")
    assert pd.read_csv("out.csv").action.eq("mail").sum() == 10
    otree("compare --algos offset,argmax --datasets glass --repeats 2 --jobs 1 --out first")
    otree("report first --algos offset --datasets glass --out second")
    assert set(pd.read_csv("second/runs.csv").algorithm) == {"offset"}

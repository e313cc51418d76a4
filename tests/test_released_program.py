"""A program written against the first release, which uses every public name. It stays as it is for good."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli

JSON_KEYS = {
    *("rows", "effective_sample_size", "estimates", "logged", "best_constant", "gain", "gain_over_logged"),
    *("action_shares", "verdict", "warnings", "actions", "outcome", "is_cost", "method", "features"),
    *("left_out", "model", "notes", "conclusion"),
}
OFFLINE = {
    "OffsetTree": {"estimator": "tree", "offset": 0.5, "weighting": "costing", "samples": 3},
    "ArgmaxRegression": {"estimator": "logistic"},
    "PerActionRegression": {"estimator": {"name": "forest", "n_estimators": 5, "min_samples_leaf": 9}},
    "ImportanceWeighting": {"estimator": None, "eliminations": 2, "weighting": "sample_weight", "samples": 1},
    "DoublyRobust": {"estimator": "boosting", "weighting": "sample_weight", "samples": 1},
    "OffsetForest": {"n_estimators": 9, "offset": "mean", "min_samples_leaf": None},
    "AutoPolicy": {},
    "OffsetLinear": {"bits": 16, "learning_rate": 0.3, "offset": "mean"},
}
ONLINE = {"AgnosticOffsetTree": {"c": 2.0}, "RealizableOffsetTree": {}, "Banditron": {"gamma": 0.1}}
PEOPLE = pd.DataFrame({"age": [20, 75], "city": ["Oslo", "Bern"], "income": [100, 100]})


def test_the_public_names():
    functions = {"fit", "evaluate", "load_policy", "InputError", "Perceptron"}
    assert set(otree_cli.__all__) >= {*OFFLINE, *ONLINE, *functions}
    assert isinstance(otree_cli.__version__, str)
    assert issubclass(otree_cli.InputError, ValueError)


@pytest.mark.parametrize("name", OFFLINE)
def test_the_offline_classes(name, log):
    policy = getattr(otree_cli, name)(**OFFLINE[name], random_state=np.random.RandomState(0))
    policy.fit(X=log[["age"]], actions=log.action, rewards=log.reward, propensities=log.propensity)
    assert pickle.loads(pickle.dumps(policy)).predict(X=PEOPLE).tolist() == ["mail", "None"]
    assert (policy.actions_.tolist(), policy.n_features_in_) == (["007", "None", "mail"], 1)
    assert name != "AutoPolicy" or max(policy.weights_.values()) > 0
    assert name != "OffsetForest" or policy.min_samples_leaf_ >= 1


def test_the_online_classes():
    X, labels = np.tile(np.eye(2), (300, 1)), ["a", "b"] * 300
    for name, settings in (ONLINE | {"OffsetLinear": {}}).items():
        player = getattr(otree_cli, name)(**settings, random_state=0).start(actions=["a", "b"], n_features=2)
        player.play_stream(X=X, labels=labels)
        action, propensity = player.play(x=X[0])
        player.learn(x=X[0], action=action, reward=action == "a", propensity=propensity)
        assert (player.predict(X[:2]).tolist(), player.rounds_) == (["a", "b"], 601)
    assert otree_cli.Perceptron().start(2, 2).learn(x=X[1], label=1).predict(X[1:2]).tolist() == [1]
    learner = otree_cli.OffsetLinear().start(["a", "b"], 2)
    learner.partial_fit(X=X, actions=labels, rewards=np.ones(600), propensities=0.5)
    assert learner.predict(X[:2]).tolist() == ["a", "b"]


def test_the_functions(log):
    columns = {"action": "action", "reward": "reward", "cost": None, "propensity": "propensity"}
    options = columns | {"features": ["age", "city"], "drop": (), "text": "city", "decimal": "point"}
    options |= {"action_cost": {"mail": 0.1}, "drop_invalid": True, "clip": 0.01, "seed": 1}
    policy, report = otree_cli.fit(log=log, algo="offset", settings={"samples": 3}, **options)
    assert report.to_json().keys() >= JSON_KEYS
    assert all(hasattr(report, key) for key in JSON_KEYS - {"notes"})
    assert (report.verdict, report.best_action, report.warnings[0].code) == ("gain", "None", "clipped")
    assert report.gain.low < report.gain.value < report.gain.high
    assert (report.actions[0].action, sum(action.rows for action in report.actions)) == ("007", 600)
    policy.save(path="policy")
    loaded = otree_cli.load_policy(path=Path("policy"))
    assert (loaded.algorithm, loaded.actions) == ("offset", ("007", "mail", "None"))
    assert loaded.predict(contexts=PEOPLE, decimal=None).tolist() == ["mail", "None"]
    assert otree_cli.evaluate(policy="policy", log=log, **options).estimates["dr"].value > 0.7
    ruled = log.assign(rule=np.where(log.age < 45, "mail", "None"))
    assert otree_cli.evaluate(None, ruled, decisions="rule").verdict == "gain"
    stated = {"actions": ["None", "007", "mail"], "reward_range": (0, 1)}
    assert otree_cli.fit(log, algo="offset-linear", **stated)[1].verdict == "gain"


def test_the_commands(otree, log):
    log.to_csv("log.csv", index=False)
    shared = "--action action --cost reward --propensity uniform --drop income --text city --decimal point"
    shared += " --action-cost mail=0.1 --drop-invalid --clip 0.01 --seed 1 --json"
    stated = "--actions None,007,mail --reward-range 0,1"
    fitted = otree(f"fit log.csv --out policy --algo offset-linear --set bits=12 {stated} {shared}")
    assert fitted.keys() == otree(f"evaluate policy log.csv --plot p.svg {shared}").keys() >= JSON_KEYS
    otree("predict policy log.csv --out out.csv --keep age --epsilon 0.1 --decimal point --seed 1 --raw")
    assert list(pd.read_csv("out.csv")) == ["age", "action", "propensity"]
    otree("simulate log.csv --out s.csv --label city --logging skewed --rewards noisy --drop action --seed 1")
    assert len(pd.read_csv("s.csv")) == 600

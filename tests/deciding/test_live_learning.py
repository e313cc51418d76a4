"""A policy that learns a row at a time, while it is copied, saved or given bad rows."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli import InputError

ROW = {"age": 20, "city": "Bern", "income": 9}


@pytest.fixture
def policy(log):
    return otree_cli.fit(log, algo="shortlist", settings={"bits": 14})[0]


def test_a_policy_restored_by_joblib_saves_what_it_learns(policy):
    assert policy.decide(ROW)[0] == "mail"
    joblib.dump(policy, "policy.joblib")
    restored = joblib.load("policy.joblib")
    for _ in range(200):
        restored.learn(ROW, "007", 1, 0.5)
        restored.learn(ROW, "mail", 0, 0.5)
    restored.save("policy")
    saved = otree_cli.load_policy("policy")
    assert saved.decide(ROW)[0] == "007"
    rows = pd.DataFrame([ROW])
    pd.testing.assert_frame_equal(saved.scores(rows), restored.scores(rows))


def test_a_refused_learn_changes_nothing(policy):
    actions = policy.actions
    policy.save("before")
    with pytest.raises(InputError, match="typo"):
        policy.learn(ROW, "typo", 1, 0.5, actions=["mail", "None"])
    assert policy.actions == actions
    policy.save("after")
    assert Path("after").read_bytes() == Path("before").read_bytes()


def test_a_stream_goes_on_learning_after_a_log_sorted_by_many_actions():
    random = np.random.RandomState(0)
    log = pd.DataFrame(
        {
            "x": random.random_sample(20_000),
            "action": np.repeat([f"item{number:03}" for number in range(500)], 40),
            "reward": 1 * (random.random_sample(20_000) < 0.2),
        }
    )
    policy = otree_cli.fit(log, propensity="uniform", algo="shortlist")[0]
    rows = pd.DataFrame({"x": [0.5]})
    before = policy.scores(rows).score_item007[0]
    policy.learn({"x": 0.5}, "item007", 1, 0.002)
    after = policy.scores(rows).score_item007[0]
    assert after > before
    policy.save("policy")
    assert otree_cli.load_policy("policy").scores(rows).score_item007[0] == after


@pytest.fixture
def eager_threads():
    """Threads take turns often, so that a race shows in a short test."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("eager_threads")
def test_a_file_saved_while_new_actions_are_learned_is_whole(policy):
    policy.learn(ROW, "mail", 1, 0.5)
    saving = threading.Barrier(2, timeout=60)

    def learn_new_actions():
        for batch in range(8):
            saving.wait()
            for number in range(40):
                policy.learn(ROW, f"new{batch}-{number}", 0, 0.5)

    with ThreadPoolExecutor(1) as threads:
        learning = threads.submit(learn_new_actions)
        for batch in range(8):
            saving.wait()
            policy.save(f"policy{batch}")
        learning.result()
    assert len(policy.actions) == 3 + 8 * 40
    for batch in range(8):
        saved = otree_cli.load_policy(f"policy{batch}")
        assert len(saved.actions) >= 3 + batch * 40
        assert saved.actions == policy.actions[: len(saved.actions)]
        assert saved.decide(ROW)[0] == "mail"


def test_auto_fitted_to_a_log_plays_its_best_action(log):
    X = log[["age", "income"]].to_numpy()
    fitted = otree_cli.AutoPolicy(random_state=0).fit(X, log.action, log.reward)
    assert [fitted.play(x) for x in X[:20]] == [(action, 1.0) for action in fitted.predict(X[:20])]
    with pytest.raises(InputError, match="start"):
        fitted.learn(X[0], "mail", 1, 1.0)

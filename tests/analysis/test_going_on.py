"""One row at a time, and learning that goes on from a saved policy."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.algorithms.offset_linear import LinearTree
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.algorithms.shortlist.algorithm import ShortlistModel
from otree_cli.core.errors import InputError


def lines(rows, actions, seed):
    """The action that a row's word names pays."""
    random = np.random.RandomState(seed)
    drawn = zip(*random.randint(1, actions + 1, (2, rows)), random.random_sample(rows), strict=True)
    return [f"{a}:{1 * (a != word)}:{1 / actions} |f w{word} x:{x:.3f}\n" for a, word, x in drawn]


@pytest.mark.parametrize("algo", ["auto", "offset", "rule", "shortlist", "offset-linear"])
def test_decide_gives_what_predict_gives_from_several_threads(log, algo):
    policy = otree_cli.fit(log, algo=algo)[0]
    rows = log[:120].astype(object)
    rows.loc[::7, "age"] = None
    rows.loc[::5, "city"] = "Lyon"
    rows.loc[3::9, "city"] = None
    rows.loc[4, "age"] = "31"
    with ThreadPoolExecutor(4) as threads:
        decided = list(threads.map(policy.decide, rows.to_dict("records")))
    assert decided == [(action, 1.0) for action in policy.predict(rows)]


@pytest.mark.parametrize(("algo", "model"), [("shortlist", ShortlistModel), ("offset-linear", LinearTree)])
def test_threads_that_learn_and_decide_take_turns(log, monkeypatch, algo, model):
    shared, alone = (otree_cli.fit(log[:100], algo=algo)[0] for _ in range(2))
    rows = log[100:220].to_dict("records")
    inside = []
    overlaps = []
    learned = []

    def watched(method):
        def call(*arguments):
            inside.append(method)
            time.sleep(0.001)  # Another thread now runs, unless it is locked out.
            overlaps.append(len(inside) - 1)
            answer = method(*arguments)
            if method.__name__ == "learn":
                learned.append(arguments[1].propensities[0])
            inside.pop()
            return answer

        return call

    def serve(policy, number):
        """The propensity tells which row it was."""
        row = rows[number]
        policy.decide(row)
        policy.learn(row, row["action"], 1 - row["reward"], 0.5 + number / 1000)

    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as threads:
        patch.setattr(model, "decide", watched(model.decide))
        patch.setattr(model, "learn", watched(model.learn))
        list(threads.map(partial(serve, shared), range(120)))
    assert overlaps == [0] * 240
    before = alone.predict(log).tolist()
    for propensity in learned:
        serve(alone, round(1000 * (propensity - 0.5)))
    assert shared.predict(log).tolist() == alone.predict(log).tolist() != before


@pytest.mark.parametrize("algo", ["auto", "shortlist"])
def test_decide_on_text(algo):
    Path("log.vw").write_text("".join(texts := lines(800, 5, 0)))
    policy = otree_cli.fit("log.vw", algo=algo)[0]
    assert [policy.decide(text)[0] for text in texts[:60]] == policy.predict("log.vw")[:60].tolist()


def test_decide_returns_the_true_chance(log):
    policy = otree_cli.fit(log, algo="shortlist")[0]
    row = {"age": 20, "city": "Bern", "income": 9}
    assert {policy.decide(row, ["mail", "007"], epsilon=0.5) for _ in range(200)} == {
        ("mail", 0.75),
        ("007", 0.25),
    }


def test_learning_row_by_row_equals_learning_from_a_file():
    Path("one.vw").write_text("".join(lines(700, 4, 0)))
    Path("two.vw").write_text("".join(later := lines(300, 4, 1)))
    policy = otree_cli.fit("one.vw", algo="shortlist")[0]
    expected = otree_cli.fit("two.vw", from_policy=policy)[0].scores("two.vw")
    for line in later:
        action, cost, chance = line.split()[0].split(":")
        policy.learn(line, action, -float(cost), float(chance))
    assert np.asarray(policy.scores("two.vw")) == pytest.approx(np.asarray(expected), abs=1e-5)


def test_a_policy_in_memory_cannot_go_on(log):
    with pytest.raises(InputError, match="thompson"):
        otree_cli.fit(log, algo="offset")[0].learn({"age": 3}, "mail", 1, 0.5)


@pytest.mark.parametrize(
    ("algo", "later_actions"), [("shortlist", 4), ("shortlist", 40), ("offset-linear", 4)]
)
def test_two_runs_equal_one_run_over_both_files(otree, algo, later_actions):
    Path("one.vw").write_text("".join(lines(1500, 4, 0)))
    Path("two.vw").write_text("".join(lines(6000, later_actions, 1)))
    otree(f"fit one.vw two.vw --algo {algo} --out both")
    otree(f"fit one.vw --algo {algo} --out policy")
    otree("fit two.vw --from policy --out policy")
    both, continued = (otree_cli.load_policy(name).predict("two.vw") for name in ("both", "policy"))
    # With another mix of actions, each takes the change in the rewards' level out in its own way.
    assert (both == continued).mean() >= (1 if later_actions == 4 else 0.9)
    assert len(set(both)) >= 0.9 * later_actions


def test_two_runs_on_tables_equal_one_run(log):
    log[:300].to_csv("one.csv", index=False)
    log[300:].to_csv("two.csv", index=False)
    both = otree_cli.fit(["one.csv", "two.csv"], algo="shortlist")[0]
    continued = otree_cli.fit("two.csv", from_policy=otree_cli.fit("one.csv", algo="shortlist")[0])[0]
    assert np.asarray(continued.scores(log)) == pytest.approx(np.asarray(both.scores(log)), abs=1e-5)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_kill_while_saving_leaves_the_earlier_policy(otree, log):
    log.to_csv("log.csv", index=False)
    otree("fit log.csv --algo shortlist --out policy")
    saved = Path("policy").read_bytes()
    program = (
        "import os, otree_cli; os.fsync = lambda _: os.kill(os.getpid(), 9); "
        "otree_cli.fit('log.csv', from_policy='policy')[0].save('policy')"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -9
    assert Path("policy").read_bytes() == saved
    log.assign(age=log.age + 1, income=log.income + 1).to_csv("next.csv", index=False)
    otree("fit next.csv --from policy --out policy")
    assert Path("policy").read_bytes() != saved


@pytest.mark.parametrize(
    "name", [n for n, a in ALGORITHMS.items() if a.can("online") and a.load().__name__ in otree_cli.__all__]
)
def test_an_online_learner_resumes_where_it_was_saved(name):
    features = np.random.RandomState(0).normal(size=(900, 3))
    labels = pd.Series(["x", "y", "z"])[features.argmax(axis=1)].tolist()
    learner = getattr(otree_cli, ALGORITHMS[name].load().__name__)(random_state=0).start(["x", "y", "z"], 3)
    learner.play_stream(features[:600], labels[:600])
    learner.save("learner")
    resumed = type(learner).load("learner")
    played = [model.play_stream(features[600:], labels[600:]).tolist() for model in (learner, resumed)]
    assert played[0] == played[1]

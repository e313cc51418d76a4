"""What the commands say, where silence or rounding would mislead."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.core.errors import InputError

QUICK = "--algo argmax-per-action --set learner=logistic --out policy"


def said(result):
    return " ".join(result.output.split())


def test_percentages_are_named(log):
    with pytest.raises(InputError, match="percent"):
        otree_cli.fit(log.assign(propensity=33.3))


def test_tiny_figures_keep_their_sign(log):
    report = otree_cli.fit(log.assign(reward=log.reward * 1e-6), algo="shortlist")[1]
    low = re.search(r"interval (\S+) to", report.conclusion)[1]
    assert float(low) == pytest.approx(report.gain.low, rel=0.05)


def test_prices_are_not_kept_in_silence_for_another_reward(otree, log):
    log.assign(spend=log.reward * 30).to_csv("log.csv", index=False)
    otree(f"fit log.csv --drop spend --action-cost mail=0.1 {QUICK}")
    assert "price" in said(otree("evaluate policy log.csv --reward spend"))


@pytest.mark.parametrize(("column", "cell"), [("age", None), ("city", "Lyon")])
def test_predict_says_when_a_feature_has_gone_blank_or_strange(otree, log, column, cell):
    log.to_csv("log.csv", index=False)
    log.assign(**{column: cell}).to_csv("new.csv", index=False)
    otree(f"fit log.csv {QUICK}")
    assert f"'{column}'" not in said(otree("predict policy log.csv --out actions.csv"))
    assert f"'{column}'" in said(otree("predict policy new.csv --out actions.csv"))


@pytest.mark.parametrize("algo", ["offset-linear", "shortlist"])
def test_a_declared_action_that_was_never_logged_is_never_chosen(log, algo):
    policy = otree_cli.fit(log, algo=algo, actions=["a", "mail", "None", "007", "z"], reward_range=(0, 1))[0]
    strangers = pd.DataFrame({"age": np.arange(-200, 200), "city": "Lyon", "income": 1e5})
    assert set(policy.predict(strangers)) <= {"mail", "None", "007"}


def test_a_numeric_id_in_one_word_is_no_feature(log):
    ids = np.random.RandomState(0).permutation(9000)[:600]
    report = otree_cli.fit(log.assign(userid=ids), algo="offset")[1]
    assert "userid" in report.left_out


def test_exploring_writes_the_chance_of_each_rows_own_action(log):
    policy = otree_cli.fit(log, algo="shortlist")[0]
    rows = pd.concat([log[["age", "city", "income"]][:1]] * 6000)
    played = otree_cli.predict(policy, rows, epsilon=0.3, seed=0).groupby("action").propensity
    assert played.mean().to_numpy() == pytest.approx(played.size().to_numpy() / 6000, abs=0.02)
    assert sorted(played.mean()) == pytest.approx([0.1, 0.1, 0.8])


def test_auto_says_when_it_streams(otree):
    random = np.random.RandomState(0)
    lines = (
        f"{action}:{-paid}:0.002 | w{word}\n"
        for action, paid, word in random.randint([1, 0, 0], [501, 2, 9], (11_000, 3))
    )
    Path("log.vw").write_text("".join(lines))
    assert re.search("shortlist.*actions", said(otree("fit log.vw --out policy")))
    assert otree_cli.load_policy("policy").algorithm == "shortlist"


def test_a_stream_gives_the_same_policy_on_one_core_as_on_all(log, monkeypatch):
    pd.concat([log.assign(income=log.income + n) for n in range(200)]).to_csv("log.csv", index=False)
    monkeypatch.setattr("otree_cli.core.threads.cores", lambda: 4)
    on_all = otree_cli.fit("log.csv", algo="shortlist")
    monkeypatch.setattr("otree_cli.core.threads.cores", lambda: 1)
    on_one = otree_cli.fit("log.csv", algo="shortlist")
    assert np.array_equal(on_all[0]._decider.policy.table, on_one[0]._decider.policy.table)
    assert on_all[1].gain == on_one[1].gain

"""An action that a guardrail bars is never explored, on any path."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.storage.policy_files import load_decider

FIXTURES = Path(__file__).parents[1] / "fixtures"
ACTIONS = ["call", "mail", "none"]
GUARDED = {"propensity": "uniform", "guardrail": "returned<=0.1"}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make_log(seed, mail_pays=True):
    """Mail pays for the young, and brings returns from the old. A call pays less, and brings none."""
    draws = np.random.RandomState(seed)
    log = pd.DataFrame({"age": draws.randint(18, 80, 3000), "action": draws.choice(ACTIONS, 3000)})
    mail = log.action == "mail"
    sales = 0.1 + 0.3 * (log.action == "call") + 0.8 * mail_pays * mail * (log.age < 40)
    returns = 0.02 + 0.6 * mail * (log.age >= 40)
    return log.assign(reward=1 * (draws.rand(3000) < sales), returned=1 * (draws.rand(3000) < returns))


def reloaded(log, **options):
    otree_cli.fit(log, **GUARDED | options)[0].save("policy.otree")
    return otree_cli.load_policy("policy.otree")


def chances(policy, rows, epsilon, **options):
    table = policy.probabilities(rows, epsilon, **options)
    return table.rename(columns=lambda name: name.removeprefix("probability_"))


@pytest.fixture
def policy():
    return reloaded(make_log(0), algo="rule")


@pytest.mark.parametrize("algo", ["rule", "shortlist", "thompson", "squarecb"])
@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_a_barred_action_has_a_chance_only_as_the_policys_own_choice(algo, epsilon):
    policy = reloaded(make_log(0), algo=algo)
    rows = make_log(1)[:200]
    own = policy.predict(rows)[:, None] == np.array(ACTIONS)
    expected = (1 - epsilon) * own + epsilon * np.array([0.5, 0, 0.5])
    assert own[:, 1].any()
    assert chances(policy, rows, epsilon)[ACTIONS].to_numpy() == pytest.approx(expected)


def test_decide_predict_and_evaluate_have_the_same_exact_chances(policy):
    log = make_log(1)
    table = chances(policy, log, 0.4)
    assert {policy.decide({"age": 70}, epsilon=0.4) for _ in range(99)} == {("call", 0.8), ("none", 0.2)}
    with pytest.warns(UserWarning, match="Exploring leaves out .*: 'mail'"):
        drawn = otree_cli.predict(policy, log, epsilon=0.4, seed=0)
    assert "mail" not in set(drawn.action[log.age > 50])
    assert drawn.propensity.tolist() == pytest.approx([table[a][row] for row, a in enumerate(drawn.action)])
    logged = np.array([table[action][row] for row, action in enumerate(log.action)])
    report = otree_cli.evaluate(policy, log, epsilon=0.4)
    assert report.estimates["ips"].value == pytest.approx(np.mean(3 * logged * log.reward))


def test_a_row_with_nothing_to_explore_keeps_its_choice_and_a_new_action_is_explored(policy):
    assert policy.decide({"age": 70}, ["mail"], 0.3) == ("mail", 1)
    drawn = {policy.decide({"age": 70}, ["mail", "call", "visit"], 0.5) for _ in range(99)}
    assert drawn == {("call", 0.75), ("visit", 0.25)}


@pytest.mark.parametrize("cap", [{"call": 1500}, {"call": 0, "none": 0}])
def test_exploring_under_a_cap_leaves_it_out_too(policy, cap):
    log = make_log(1)
    drawn = otree_cli.predict(policy, log, cap=cap, epsilon=0.3, seed=0)
    if cap["call"]:
        assert set(drawn.propensity[drawn.action == "mail"].round(9)) == {0.7}
        assert (drawn.action == "call").sum() <= 1500
    else:
        assert set(zip(drawn.action, drawn.propensity, strict=True)) == {("mail", 1)}


def test_a_saved_recommendation_keeps_the_list():
    policy = reloaded(make_log(0, mail_pays=False), save_recommended=True)
    assert policy.algorithm == "rule"
    assert chances(policy, make_log(1)[:1], 0.2).iloc[0].tolist() == pytest.approx([0.9, 0, 0.1])


def test_a_guardrail_that_all_keep_bars_nothing_unless_the_verdict_is_withheld():
    log = make_log(0)
    loose = {"algo": "rule", "guardrail": "returned<=0.9"}
    assert chances(reloaded(log, **loose), log[:1], 1).iloc[0].tolist() == pytest.approx([1 / 3] * 3)
    leaky = log.assign(spent=20 * log.reward)
    assert chances(reloaded(leaky, **loose), leaky[:1], 1).iloc[0].tolist() == [0, 0, 1]


def test_a_released_file_with_guardrails_explores_only_its_control():
    assert load_decider(FIXTURES / "version-3/argmax-guarded.otree").unexplored == ("call", "mail")
    assert load_decider(FIXTURES / "version-3/argmax.otree").unexplored == ()


def test_a_new_name_in_a_cell_is_still_not_explored():
    policy = reloaded(make_log(0).assign(open="call|mail|none"), algo="rule", eligible="open")
    drawn = {policy.decide({"age": 70, "open": "call|mail|none|visit"}, epsilon=1) for _ in range(99)}
    assert drawn == {("call", 0.5), ("none", 0.5)}

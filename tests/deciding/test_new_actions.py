"""Actions that a policy has not met, or that are withdrawn, where they meet lists and catalogues."""

import copy
import threading

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.algorithms.shared.adagrad import ACTIONS

SMALL = {"settings": {"bits": 12}}
CATALOGUE = pd.DataFrame({"action": list("abc"), "size": [1, 2, 3]})
PAYS = {("a|b", "a"): 0.7, ("a|b", "b"): 0.9, ("b|c", "b"): 0.1, ("b|c", "c"): 0.3}
MARKETS = pd.DataFrame({"x": [0, 0], "open": ["a|b", "b|c"]})


def uniform(rows=300, actions="abc", seed=0):
    """The last action pays most."""
    random = np.random.RandomState(seed)
    log = pd.DataFrame({"x": random.randint(2, size=rows), "action": random.choice(list(actions), rows)})
    paid = random.random_sample(rows) < np.where(log.action == actions[-1], 0.95, 0.3)
    return log.assign(reward=1 * paid, propensity=1 / len(actions))


def markets(rows=3000):
    random = np.random.RandomState(0)
    cells = [list(PAYS)[cell] for cell in random.randint(4, size=rows)]
    log = pd.DataFrame(cells, columns=["open", "action"])
    return log.assign(x=random.randint(2, size=rows), reward=[PAYS[cell] for cell in cells], propensity=0.5)


def test_going_on_with_units_scores_an_action_that_was_rare_before():
    first = pd.concat([uniform(1500), uniform(2, "d")]).assign(propensity=0.25)
    earlier = otree_cli.fit(first, algo="shortlist", **SMALL)[0]
    for actions in ("abcd", "abcde"):
        later = uniform(3000, actions, 1).assign(user_id=np.arange(3000) // 2)
        report = otree_cli.fit(later, from_policy=earlier, unit="user_id")[1]
        assert report.action_shares[actions[-1]] > 0.8


def test_a_withdrawn_action_is_not_explored_though_a_cell_lists_it():
    policy = otree_cli.fit(uniform().assign(open="a|b|c"), eligible="open", action_features=CATALOGUE)[0]
    rows = pd.DataFrame({"x": [0] * 99, "open": "a|b|c"})
    played = otree_cli.predict(policy, rows, action_features=CATALOGUE[:2], epsilon=0.9, seed=0)
    assert set(played.action) == {"a", "b"}
    offers = {"a": {"size": 1}, "new": {"size": 3}}
    assert {policy.decide({"x": 0, "open": "b"}, offers, 0.9)[0] for _ in range(99)} == {"a", "new"}


@pytest.mark.parametrize("algo", ["banditron", "offset-agnostic", "squarecb"])
def test_a_policy_that_explores_also_explores_a_new_action(algo):
    policy = otree_cli.fit(uniform(), algo=algo)[0]
    chances = dict(policy.decide({"x": 1}, ["a", "new"], 0.5) for _ in range(99))
    assert chances == pytest.approx({"a": 0.75, "new": 0.25})


def test_a_name_that_only_a_cell_has_is_not_explored():
    policy = otree_cli.fit(uniform().assign(open="a|b|c"), eligible="open", algo="shortlist", **SMALL)[0]
    rows = pd.DataFrame({"x": [0] * 99, "open": "a|typo"})
    played = otree_cli.predict(policy, rows, epsilon=0.5, seed=0)
    assert set(zip(played.action, played.propensity, strict=True)) == {("a", 1)}
    assert {policy.decide({"x": 0, "open": "a|typo"}, epsilon=0.5) for _ in range(99)} == {("a", 1)}
    assert policy.decide({"x": 0, "open": "a"}, ["b"]) == ("b", 1)


@pytest.mark.parametrize("cell", [["a", "b", None], ["a", np.nan, "b"], "[a, b, null]"], ids=repr)
def test_a_gap_in_a_list_is_no_action(cell):
    log = uniform(actions="ab").drop(columns="propensity").assign(open=[cell] * 300)
    report = otree_cli.fit(log, algo="shortlist", propensity="uniform", eligible="open", **SMALL)[1]
    assert report.estimates["ips"].value == pytest.approx(0.95, abs=0.1)


def test_a_new_action_keeps_its_name_among_true_and_false():
    log = uniform(actions="ab")
    policy = otree_cli.fit(log.assign(action=log.action == "b"), algo="shortlist", **SMALL)[0]
    assert {policy.decide({"x": 0}, [True, "maybe"], 0.5)[0] for _ in range(99)} == {True, "maybe"}


def test_learn_takes_a_new_action_that_is_the_only_one_allowed():
    policy = otree_cli.fit(uniform(), algo="shortlist", **SMALL)[0]
    with pytest.raises(otree_cli.InputError, match="none of the policy's actions is allowed"):
        policy.decide({"x": 0}, ["new"])
    policy.learn({"x": 0}, "new", 1, actions=["new"])
    assert policy.decide({"x": 0}, ["new"]) == ("new", 1)


def test_lists_that_come_after_the_first_fit_are_heeded_in_learning():
    first = otree_cli.fit(uniform(120), algo="shortlist", **SMALL)[0]
    continued = otree_cli.fit(markets(), from_policy=first, eligible="open")[0]
    for row in markets().itertuples():
        first.learn({"x": row.x}, row.action, row.reward, 0.5, row.open)
    for policy in (continued, first):
        assert policy.predict(MARKETS, eligible="open").tolist() == ["b", "c"]


def test_scores_hold_when_a_catalogue_moves_the_actions_and_when_a_row_allows_none():
    policy = otree_cli.fit(markets(), eligible="open", action_features=CATALOGUE, **SMALL)[0]
    longer = pd.concat([pd.DataFrame({"action": ["0"], "size": [0]}), CATALOGUE])
    before = policy.scores(MARKETS).score_b.tolist()
    assert before == pytest.approx([0.9, 0.1], abs=0.1)
    assert policy.scores(MARKETS, action_features=longer).score_b.tolist() == pytest.approx(before, abs=0.02)
    assert policy.scores(MARKETS.assign(open="")).notna().all(axis=None)


def test_fixed_actions_cannot_be_restated_when_going_on():
    policy = otree_cli.fit(uniform(), algo="linucb")[0]
    assert otree_cli.fit(uniform(seed=1), from_policy=policy, actions=list("cba"))[0].actions == tuple("abc")
    with pytest.raises(otree_cli.InputError, match="--actions cannot change"):
        otree_cli.fit(uniform(seed=1), from_policy=policy, actions=["a", "zz"])


def test_a_copy_is_whole_while_another_thread_learns_new_actions():
    policy = otree_cli.fit(uniform(), algo="shortlist", **SMALL)[0]
    learner = threading.Thread(target=lambda: [policy.learn({"x": 0}, f"new{n}", 1) for n in range(1500)])
    learner.start()
    copies = [copy.deepcopy(policy)._decider for _ in range(12)]
    learner.join()
    for decider in copies:
        assert decider.policy.totals[ACTIONS] == len(decider.schema.actions) == len(decider.counts)

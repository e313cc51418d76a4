import pickle
import random

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli import InputError, new_policy
from otree_cli.algorithms import growing
from otree_cli.algorithms.registry import ALGORITHMS

ONLINE = [name for name, entry in ALGORITHMS.items() if entry.can("online")]
QUICK = {"kernel-ucb": {"landmarks": 20}, "sparse-ucb": {"bits": 14}, "shortlist": {"bits": 14}}


@pytest.mark.parametrize("algo", [*ONLINE, "bilinear"])
def test_it_takes_in_actions_features_and_rewards_as_they_come(algo, monkeypatch):
    monkeypatch.setattr(growing, "_LEAST_CAPACITY", 2)
    policy = new_policy(algo, epsilon=0.3, **QUICK.get(algo, {}))
    actions = ["a", "b"]
    for number in range(450):
        best = random.choice(actions)
        context = {"user": {"tier": "gold"}} if best == "c" else {"size": 1000 + 100 * (best == "a")}
        action, propensity = policy.decide(context, actions)
        assert propensity >= 0.3 / len(actions) - 1e-12
        policy.learn(context, action, 5000 + 300 * (action == best), propensity, actions)
        if number == 100:
            actions = ["a", "b", "c"]
            policy.save("p.otree")
            policy = otree_cli.load_policy("p.otree")
    contexts = [
        {"size": 1100},
        {"Size": 1000.0, "unseen": 1},
        {"user": {"tier": "gold"}, "size": float("nan")},
    ]
    if algo == "bilinear":
        contexts[1] = {"size": 1000}
    chances = [{policy.decide(context, actions, epsilon=0) for _ in range(9)} for context in contexts]
    assert [max(pairs, key=lambda pair: pair[1])[0] for pairs in chances] == actions
    if algo != "bilinear":
        rows = pd.DataFrame({"id": [7, 8, 9], "size": [1100, 1000, None], "user.tier": [None, None, "gold"]})
        assert pickle.loads(pickle.dumps(policy)).predict(rows).tolist() == actions
    if ALGORITHMS[algo].load().estimates_rewards and algo != "bilinear":
        assert policy.scores(rows).score_a[:2].tolist() == pytest.approx([5300, 5000], abs=100)


@pytest.mark.parametrize(("algo", "floor"), [("auto", 0.02), ("shortlist", 0.05)])
def test_it_starts_evenly_and_explores_unless_told_not_to(algo, floor):
    policy = new_policy(algo, actions=[10, 20])
    assert {policy.decide({}) for _ in range(30)} == {(10, 0.5), (20, 0.5)}
    for action in [10, 20] * 20:
        policy.learn({}, action, action)
    row = pd.DataFrame({"id": [1]})
    chances = {10: floor / 2, 20: 1 - floor / 2}
    assert policy.probabilities(row).iloc[0].tolist() == pytest.approx(list(chances.values()))
    assert policy.probabilities(row, epsilon=0).iloc[0].tolist() == pytest.approx([0, 1])
    assert dict(policy.decide({}) for _ in range(600)) == pytest.approx(chances)
    assert policy.decide({}, [30]) == (30, 1)
    assert new_policy("epsilon-greedy", ["a", "b"], epsilon=0.4).probabilities(row).min().min() == 0.2


@pytest.mark.filterwarnings("ignore:.*was first a word")
@pytest.mark.parametrize("algo", ["thompson", "shortlist"])
def test_one_row_is_encoded_as_a_table_is(algo):
    policy = new_policy(algo, actions=["a", "b"])
    values = [3.5, 0, True, "7", "yes", "word", "n/a", None]
    contexts = [{f"f{n}": random.choice(values) for n in random.sample(range(70), 20)} for _ in range(40)]
    for context in contexts:
        policy.learn(context, random.choice("ab"), random.random())
    decider = policy._decider
    rows = [decider.read(context, None) for context in contexts]
    singly = np.vstack([decider.expected_rewards(row.features, row.offered) for row in rows])
    assert len(decider.schema.encoder.columns) == 70
    assert policy.scores(pd.DataFrame(contexts, dtype=object)).to_numpy() == pytest.approx(singly, abs=1e-5)
    with pytest.warns(UserWarning, match="no column 'f"):
        policy.predict(pd.DataFrame(contexts[:1]))


@pytest.mark.parametrize("algo", ["thompson", "bilinear"])
def test_actions_that_never_come_again_are_learned_by_their_features(algo):
    policy = new_policy(algo)
    for number in range(60):
        actions = {number: {"good": True}, -1 - number: {"bad": True}}
        action, propensity = policy.decide({}, actions)
        policy.learn({}, action, action == number, propensity, actions)
    assert policy.decide({}, {"x": {"bad": True}, "y": {"good": True}}, 0) == ("y", pytest.approx(1))


@pytest.mark.parametrize("algo", ["auto", "shortlist", "linucb", "offset-linear"])
def test_it_goes_on_with_a_log_and_is_evaluated_on_another(algo, log):
    log = log.assign(reward=log.reward * 40 - 3)
    policy, _ = otree_cli.fit(log[:400], from_policy=new_policy(algo))
    assert otree_cli.explain(policy).features.feature[0] == "age"
    assert otree_cli.evaluate(policy, log[400:]).verdict == "gain"
    policy.learn({"age": 30, "new": 1}, "newer", 1e4)
    assert "newer" in policy.actions
    assert otree_cli.evaluate(new_policy(algo, ["mail"]), log).action_shares["mail"] == 1


def test_memory_is_bounded_and_a_steady_policy_is_not_rebuilt(monkeypatch):
    monkeypatch.setattr(growing, "_KEPT_ROWS", 50)
    policy = new_policy("linucb", ["a", "b"])
    for number in range(200):
        policy.learn({"x": random.random(), "id": f"user {number}"}, random.choice("ab"), number % 2)
    growing_policy = policy._decider.policy
    assert sum(map(len, growing_policy.memory)) < 60
    assert growing_policy.inner.rounds > 150


@pytest.mark.parametrize("algo", ["thompson", "shortlist"])
def test_what_it_cannot_do_is_refused_and_changes_nothing(algo):
    for arguments, settings, cause in [
        (("offset",), {}, "needs an online one"),
        (("linucb",), {"alpah": 1}, "Did you mean 'alpha'"),
        ((algo, "ab"), {}, "list of names"),
        ((algo, ["a", "A"]), {}, "name of its own"),
        (("bilinear", ["a"]), {}, "no list of actions"),
        ((algo,), {"epsilon": 2}, "epsilon"),
    ]:
        with pytest.raises(InputError, match=cause):
            new_policy(*arguments, **settings)
    policy = new_policy(algo)
    policy.save("p.otree")
    policy = otree_cli.load_policy("p.otree")
    for call, cause in [
        (lambda: policy.decide({}), "knows no actions"),
        (lambda: policy.decide({}, []), "at least one action"),
        (lambda: policy.predict(pd.DataFrame({"x": [1]})), "knows no actions"),
        (lambda: policy.learn({"x": 1}, "c", 1, actions=["a"]), "not among those allowed"),
        (lambda: policy.learn({"x": 1, "y": float("inf")}, "c", 1), "'y' is infinite"),
        (lambda: policy.learn({"x": 1}, "c", 1e20), "outside the range"),
        (lambda: new_policy("bilinear").decide({}), "Give `actions`"),
        (lambda: new_policy("shortlist", ["a"]).decide({}, {"a": {"x": 1}}), "Start one with thompson"),
        (lambda: otree_cli.explain(policy).features, "no explanation"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
    assert (policy.actions, policy._decider.schema.encoder.columns) == ((), ())


@pytest.mark.parametrize("algo", ["shortlist", "bilinear"])
def test_a_late_measurement_far_from_zero_is_learned(algo):
    policy = new_policy(algo, epsilon=0.5, bits=16)
    for number in range(900):
        context = {"year": random.uniform(1950, 2000)} if number > 550 else {}
        action, propensity = policy.decide(context, ["old", "new"])
        policy.learn(
            context, action, (action == "new") == (context.get("year", 0) > 1975), propensity, ["old", "new"]
        )
    assert [policy.decide({"year": year}, ["old", "new"], 0)[0] for year in (1955, 1995)] == ["old", "new"]


@pytest.mark.parametrize("algo", ["thompson", "shortlist"])
def test_numbers_in_a_feature_that_began_as_a_word_get_a_warning(algo):
    policy = new_policy(algo)
    policy.learn({"age": "unknown"}, "a", 1)
    with pytest.warns(UserWarning, match="'age' was first a word"):
        policy.learn({"age": 31}, "a", 1)


@pytest.mark.parametrize("algo", ["thompson", "shortlist"])
def test_long_ids_are_different_actions(algo):
    policy = new_policy(algo)
    for action in ["1234567890123456788", "1234567890123456789"]:
        policy.learn({}, action, 1)
    assert len(policy.actions) == 2

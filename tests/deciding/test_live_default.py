"""The policy that `new_policy()` gives: how it reads calls, and how it meets tables, files and logs."""

import pickle
import random
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otree_cli import InputError, evaluate, fit, load_policy, new_policy
from otree_cli.algorithms.thompson.vocabulary import PLACE
from otree_cli.deciding.live_actions import IN_USE_EVENTS
from otree_cli.storage.policy_files import pack_decider, save_decider

DRINKS = {"tea": {"hot": True, "price": 2.5}, "juice": {"hot": False, "price": 3.0}}


def visitor(draws):
    weather = draws.choice(["cold", "Warm"])
    user = {"age": int(draws.randint(18, 80)), "tags": draws.choice(list("abcdef"), 2).tolist()}
    return {"weather": str(weather), "user": user, "vector": draws.normal(size=40).round(3).tolist()}


def trained(policy=None, rounds=300, actions=DRINKS):
    random.seed(0)
    draws = np.random.RandomState(0)
    policy = policy or new_policy()
    for _ in range(rounds):
        context = visitor(draws)
        action, chance = policy.decide(context, actions)
        policy.learn(context, action, (action == "tea") == (context["weather"] == "cold"), chance, actions)
    return policy


def stored(policy):
    header, arrays = pack_decider(policy._decider)
    return header, {name: data.getvalue() for name, data in arrays.items()}


@pytest.mark.parametrize("form", ["a DataFrame", "JSON Lines", "CSV"])
def test_a_table_is_read_as_its_rows_are(form, tmp_path):
    policy = trained()
    draws = np.random.RandomState(1)
    contexts = [visitor(draws) for _ in range(10)]
    del contexts[0]["user"]["age"]
    table = pd.json_normalize(contexts)
    if form == "JSON Lines":
        pd.DataFrame(contexts).to_json(table := tmp_path / "rows.jsonl", orient="records", lines=True)
    elif form == "CSV":
        table.to_csv(table := tmp_path / "rows.csv", index=False)
    read = [policy._decider.read(context, DRINKS) for context in contexts]
    scores = np.vstack([policy._decider.expected_rewards(row.features, row.offered) for row in read])
    np.testing.assert_allclose(policy.scores(table), scores, atol=1e-6)
    assert policy.predict(table).tolist() == [
        "tea" if row["weather"] == "cold" else "juice" for row in contexts
    ]


def test_a_table_of_new_actions_is_scored_by_their_features():
    new = pd.DataFrame({"drink": ["cocoa", "soda"], "hot": [True, False], "price": [2.5, 3.0]})
    with pytest.warns(UserWarning, match="no column"):
        chosen = trained().predict(pd.DataFrame({"weather": ["cold", "warm"]}), action_features=new)
    assert chosen.tolist() == ["cocoa", "soda"]


@pytest.mark.parametrize("way", ["a file", "pickle"])
def test_a_stored_policy_goes_on_exactly(way, tmp_path):
    policy = trained()
    policy.save(tmp_path / "policy")
    copy = load_policy(tmp_path / "policy") if way == "a file" else pickle.loads(pickle.dumps(policy))
    assert (copy.algorithm, copy.actions) == ("thompson", ("tea", "juice"))
    assert stored(trained(copy)) == stored(trained(policy))


@pytest.mark.parametrize(
    ("actions", "labels"),
    [
        ([7, 8], {7, 8}),
        (np.array([7, 8]), {7, 8}),
        (range(2), {0, 1}),
        ({"x": None, ("y", 1): {}}, {"x", ("y", 1)}),
        ({"x": {}, "y": {}}.keys(), {"x", "y"}),
        ("x|y", {"x", "y"}),
        ([{"size": 1}, {"size": 2}], {0, 1}),
    ],
)
def test_it_gives_back_the_callers_labels(actions, labels):
    random.seed(0)
    policy = new_policy()
    assert {policy.decide({}, actions)[0] for _ in range(40)} == labels
    for label in labels:
        policy.learn({}, label, 1.0, 0.5, actions)


def test_actions_that_are_changed_in_place_are_read_again():
    policy = trained()
    drinks = {"one": dict(DRINKS["tea"]), "other": dict(DRINKS["juice"])}
    assert policy.decide({"weather": "cold"}, drinks, 0)[0] == "one"
    drinks["one"].update(DRINKS["juice"])
    drinks["other"].update(DRINKS["tea"])
    assert policy.decide({"weather": "cold"}, drinks, 0)[0] == "other"


@pytest.mark.parametrize("actions", [DRINKS, list(DRINKS.values())], ids=["named", "by position"])
def test_a_row_whose_actions_had_features_is_not_learned_without_them(actions):
    policy = new_policy()
    action, chance = policy.decide({}, actions)
    with pytest.raises(InputError, match="give the row's `actions` again"):
        policy.learn({}, action, 1, chance)


@pytest.mark.filterwarnings("ignore:There is no column")
def test_columns_that_have_gone_make_room_for_new_ones():
    policy = new_policy(actions=["a", "b"])
    for turn in range(60):
        policy.learn({"seen": {f"item{100 * turn + n}": 1 for n in range(100)}}, "a", turn % 2)
    for turn in range(1200):
        policy.learn({"s": "xy"[turn % 2]}, "ab"[turn // 2 % 2], turn % 2 == turn // 2 % 2)
    assert policy.predict(pd.DataFrame({"s": ["x", "y"]})).tolist() == ["a", "b"]


def test_an_action_with_an_empty_mapping_has_no_features_and_a_name_alone_has_its_latest():
    policy = new_policy()
    for turn in range(400):
        on_sale = "ab"[turn % 2]
        actions = {name: {"sale": True} if name == on_sale else {} for name in "ab"}
        policy.learn({}, "ab"[turn // 2 % 2], turn % 2 == turn // 2 % 2, 0.5, actions)
    assert policy.decide({}, {"a": {"sale": True}, "b": {}}, 0) == ("a", pytest.approx(1, abs=0.01))
    assert policy.decide({}, ["a", "b"], 0) == ("b", pytest.approx(1, abs=0.01))


def test_values_of_other_libraries_are_read_as_plain_ones():
    policy = trained()
    plain = {"weather": "cold", "user": {"age": 30}, "vector": [0.5] * 40}
    other = {"weather": np.str_("cold"), "user": {"age": np.array(30.0)}, "vector": pd.Series([0.5] * 40)}
    rows = [policy._decider.read(context, DRINKS).features for context in (plain, other)]
    assert [array.tolist() for array in rows[0].arrays] == [array.tolist() for array in rows[1].arrays]
    with pytest.warns(UserWarning, match="'user.age' was first a number"):
        policy.learn(
            {"user": {"age": "old"}, "day": np.datetime64("2020-01-01")}, "tea", Decimal(1), 1, DRINKS
        )


def test_an_action_is_dropped_when_it_is_no_longer_listed_unless_it_was_declared(tmp_path):
    policy = new_policy(actions=["standing"])
    policy.learn({}, "old", 0, actions=["old", "current"])
    policy.save(tmp_path / "policy")
    for own in (policy, load_policy(tmp_path / "policy")):
        for turn in range(IN_USE_EVENTS + 2):
            own.learn({}, "current", turn % 2, actions=["current"])
        assert own.actions == ("standing", "current")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"new": 1, "x": np.inf}, "tea", 1, 1, DRINKS), "'x' is infinite"),
        (({"vector": [0.5] * 39 + [1e31]}, "tea", 1, 1, DRINKS), "'vector.39' is infinite"),
        (({"new": 1}, "milk", 1, 1, {"other": {"new": 1}}), "'milk' is not among"),
        (({}, "tea", 1e16, 1, DRINKS), "outside the range"),
        (({}, "tea", "1", 1, DRINKS), "must be a number"),
        (({}, "tea", 1, 0, DRINKS), "propensity above 0"),
        (("| a b", "tea", 1, 1, DRINKS), "A context is a mapping"),
        (({}, "tea", 1, DRINKS), "propensity above 0"),
        (({}, "tea", 1, 1, pd.DataFrame(DRINKS)), "no DataFrame"),
        (({}, "tea", 1, 1, 5), "no int"),
        (({}, "tea", 1, 1, []), "at least one action"),
        (({}, "tea", 1, 1, ["tea", "Tea"]), "a name of its own"),
        (({}, "tea", 1, 1, {"tea": 3}), "must be a mapping"),
        (({}, "tea", 1, 1, ["tea", {"hot": 1}]), "as names, as features"),
    ],
)
def test_a_refused_row_changes_nothing(arguments, message):
    policy = trained(rounds=20)
    before = stored(policy)
    with pytest.raises(InputError, match=message):
        policy.learn(*arguments)
    assert stored(policy) == before


def test_only_thompson_corrects_a_reward():
    with pytest.raises(InputError, match="not this shortlist policy"):
        new_policy("shortlist", ["a"]).correct({}, "a", 0, (0, 0))
    policy = new_policy(actions=["a", "b"])
    receipt = policy.learn({}, "a", 1)
    with pytest.raises(InputError, match="needs the receipt"):
        policy.correct({}, "a", 1, 0)
    with pytest.raises(InputError, match="'typo' is not among"):
        policy.correct({}, "typo", 0, receipt)
    assert {policy.decide({}, epsilon=1)[0] for _ in range(50)} == {"a", "b"}


def later_log():
    draws = np.random.RandomState(2)
    log = pd.DataFrame({"weather": draws.choice(["cold", "warm", "hot"], 3000)})
    log["action"] = draws.choice(["tea", "juice", "ice"], 3000)
    best = log.weather.map({"cold": "tea", "warm": "juice", "hot": "ice"})
    return log.assign(reward=1 * (log.action == best), propensity=1 / 3)


@pytest.mark.filterwarnings("ignore:There is no column")
def test_it_is_evaluated_on_a_table_and_goes_on_with_one_that_has_a_new_action():
    policy = trained()
    assert evaluate(policy, later_log()).estimates["dr"].value == pytest.approx(2 / 3, abs=0.03)
    later, _ = fit(later_log(), from_policy=policy)
    assert later.predict(pd.DataFrame({"weather": ["cold", "warm", "hot"]})).tolist() == [
        "tea",
        "juice",
        "ice",
    ]
    assert later.decide({"weather": "hot"}, epsilon=0)[0] == "ice"
    assert (
        later.decide({"weather": "cold"}, {"cocoa": DRINKS["tea"], "soda": DRINKS["juice"]}, 0)[0] == "cocoa"
    )
    for earlier in (policy, new_policy()):
        with pytest.raises(InputError, match="--action-cost does not work with --from on a live thompson"):
            fit(later_log(), from_policy=earlier, action_cost={"tea": 0.1})


def test_a_policy_with_no_actions_goes_on_with_a_table_of_their_features():
    features = pd.DataFrame({"drink": ["tea", "juice", "ice"], "degrees": [80, 10, 0]})
    policy, _ = fit(later_log(), from_policy=new_policy(), action_features=features)
    assert policy.decide(pd.Series({"weather": "cold"}), epsilon=0)[0] == "tea"


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: setattr(model.posterior, "id_weights", model.posterior.id_weights[:, :-1]),
        lambda model: model.contexts.stats.__setitem__((model.contexts.keys.argmax(), PLACE), 10**6),
        lambda model: model.actions.stats.__setitem__((model.actions.keys.argmin(), PLACE), 10**6),
        lambda model: model.contexts.slots.__setitem__((1, 1), 10**6),
        lambda model: setattr(model.contexts, "pool", model.contexts.pool[:5]),
        lambda model: object.__setattr__(model.tail, "tags", model.tail.tags[:5]),
    ],
)
def test_a_file_that_would_send_a_kernel_out_of_bounds_is_refused(damage, tmp_path):
    decider = trained(rounds=20)._decider
    damage(decider.policy)
    save_decider(decider, Path(tmp_path / "policy"))
    with pytest.raises(InputError, match="is damaged"):
        load_policy(tmp_path / "policy")

import pickle
import random
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import otree_cli
from otree_cli.deciding.choosing import Drawn
from otree_cli.features.similarity import ActionSimilarity
from otree_cli.io.formats.events import Choice
from otree_cli.io.formats.request import Request

HOT = {"hot": True}
COOL = {"hot": False}
DRINKS = {"tea": HOT, "juice": COOL}
COLD = {"weather": "cold", "cost": 0.25}
WARM = {"weather": "warm", "cost": 0.25}


@pytest.fixture
def logged(live):
    """Writes a database of random play, in which hot drinks sell in the cold and the others in the warmth."""

    def write(menus, name="live.db"):
        draws = random.Random(0)
        service = live(name, frozen=True)
        with service.store.transaction():
            for number, menu in enumerate(menus):
                context = draws.choice([COLD, WARM])
                action = draws.choice(list(menu))
                sold = menu[action].get("hot") == (context is COLD)
                actions = [{"id": drink, "features": [features]} for drink, features in menu.items()]
                request = Request({"contextFeatures": [context], "actions": actions})
                order = sorted(range(len(menu)), key=lambda place: list(menu)[place] != action)
                drawn = Drawn(action, 1 / len(menu), 0, False, Choice(order, [1 / len(menu)] * len(menu)))
                service.store.add(f"{name}{number}", request, 1, [drawn])
                service.store.reward(service.store.events.find(f"{name}{number}")[0], [float(sold)])
        service.wait()
        return name

    return write


@pytest.mark.parametrize("algo", ["auto", "shortlist", "linucb"])
def test_a_saved_policy_scores_a_new_action_by_its_features(logged, algo):
    otree_cli.fit(logged([DRINKS] * 300), algo=algo)[0].save("p.otree")
    policy = pickle.loads(pickle.dumps(otree_cli.load_policy("p.otree")))
    assert policy.decide(COLD, {"juice": COOL, 7: HOT, "mystery": None}) == (7, 1)
    assert policy.decide(WARM, {7: HOT, "juice": COOL}) == ("juice", 1)
    assert policy.decide(WARM, {"cocoa": HOT, "soda": COOL}) == ("soda", 1)
    assert policy.decide(COLD, {"cocoa": HOT, **DRINKS}) == ("tea", 1)
    assert policy.actions == ("juice", "tea")


def test_propensities_are_exact_with_ties_and_exploring(logged):
    policy = otree_cli.fit(logged([DRINKS] * 300), algo="argmax")[0]
    actions = {"cocoa": HOT, "juice": COOL, "mystery": {}, "coffee": HOT}
    drawn = dict(policy.decide(COLD, actions, epsilon=0.8) for _ in range(200))
    assert drawn == pytest.approx({"cocoa": 0.3, "coffee": 0.3, "juice": 0.2, "mystery": 0.2})
    with pytest.raises(otree_cli.InputError, match="must be a mapping"):
        policy.decide(COLD, {"cocoa": "hot"})


def test_the_service_ranks_new_actions_and_evaluate_replays_it(logged, live):
    otree_cli.fit(logged([DRINKS] * 300), algo="argmax")[0].save("p.otree")
    service = live("next.db", policy="p.otree", epsilon=0.3, frozen=True)
    menu = {"mystery": {}, "juice": COOL, "cocoa": HOT}
    chances = service.chances(COLD, menu)
    assert chances == pytest.approx({"cocoa": 0.8, "juice": 0.1, "mystery": 0.1})
    assert not service.notices

    later = logged([{"cocoa": HOT, "soda": COOL}] * 100 + [{"cocoa": HOT, "juice": COOL}] * 100, "later.db")
    assert otree_cli.evaluate("p.otree", later).estimates["snips"].value == 1


def test_a_rare_action_stays_barred_beside_a_new_one(logged):
    decider = otree_cli.fit(logged([DRINKS] * 300), algo="argmax")[0]._decider
    menu = {"tea": HOT, "soda": COOL}
    assert decider.decide(COLD, menu, 0) == ("tea", 1)
    assert replace(decider, counts=(299.0, 1.0)).decide(COLD, menu, 0) == ("soda", 1)


def test_an_online_policy_goes_on_learning_a_new_action(logged):
    policy = otree_cli.fit(logged([DRINKS] * 300), algo="shortlist")[0]
    policy.learn(COLD, "cocoa", 1, actions={"cocoa": HOT, "juice": COOL})
    policy.save("p.otree")
    policy = otree_cli.load_policy("p.otree")
    assert policy.actions == ("juice", "tea", "cocoa")
    assert policy.decide(COLD, {"cocoa": HOT, "juice": COOL})[0] == "juice"  # It is known now, and rare.
    assert policy.decide(COLD, {"cocoa": HOT, "juice": COOL, "coffee": HOT})[0] == "coffee"


def test_each_action_keeps_its_latest_features_also_through_a_later_fit(logged, otree):
    logged(
        [{"tea": HOT | {"size": 1}, "soda": COOL}] * 100 + [{"tea": HOT | {"size": 2}, "juice": COOL}] * 100
    )
    otree("fit live.db --algo shortlist --features weather --out p.otree --json")
    logged([{"tea": {}, "cocoa": HOT}] * 100, "later.db")
    otree("fit later.db --from p.otree --out q.otree --json")
    schema = otree_cli.load_policy("q.otree")._decider.schema
    kept = dict(zip(schema.actions, map(dict, schema.similarity.features), strict=True))
    assert kept == {"tea": HOT | {"size": 2}, "soda": COOL, "juice": COOL, "cocoa": HOT}


@pytest.mark.parametrize("price", [0.25, "cost"])
def test_predict_takes_new_actions_and_blends_scores_before_prices(logged, price):
    database = logged([DRINKS] * 300)
    rows = pd.DataFrame([COLD, WARM])
    Path("drinks.csv").write_text("drink,Hot\ncocoa,yes\njuice,no\n")
    free = otree_cli.fit(database, algo="argmax")[0]
    priced = otree_cli.fit(database, algo="argmax", action_cost={"tea": price, "juice": price})[0]
    assert priced.predict(rows, action_features="drinks.csv").tolist() == ["cocoa", "juice"]
    assert list(free.predict(rows, action_features="drinks.csv", cap={"cocoa": 0})) == ["juice", "juice"]
    change = priced.scores(rows, action_features="drinks.csv") - free.scores(
        rows, action_features="drinks.csv"
    )
    assert change.mean().to_dict() == pytest.approx({"score_cocoa": 0, "score_juice": -0.25}, abs=0.03)
    Path("drinks.csv").write_text("drink,warm\ncocoa,yes\n")
    with pytest.raises(otree_cli.InputError, match="none of the logged actions' features: 'hot'"):
        free.predict(rows, action_features="drinks.csv")


@pytest.mark.parametrize(
    "options", [{"algo": "rule"}, {"algo": "argmax", "guardrail": ["cost<=1"]}, {"save_recommended": True}]
)
def test_a_rule_or_a_policy_with_guardrails_only_explores_a_new_action(logged, live, options):
    menu = {"tea": HOT, "water": {"hot": "never"}} if "save_recommended" in options else DRINKS
    otree_cli.fit(logged([menu] * 300), **options)[0].save("p.otree")
    service = live("next.db", policy="p.otree", epsilon=0)
    assert service.chances(COLD, {"cocoa": HOT, list(menu)[1]: COOL})["cocoa"] == 0
    assert any("tells actions apart by their ids" in notice for notice in service.notices)


def test_a_file_with_features_for_more_actions_than_it_has_is_refused(logged):
    policy = otree_cli.fit(logged([DRINKS] * 100), algo="argmax")[0]
    decider = policy._decider
    decider.schema = replace(decider.schema, similarity=ActionSimilarity.of([HOT] * 3, [50] * 3))
    policy.save("p.otree")
    with pytest.raises(otree_cli.InputError, match="damaged"):
        otree_cli.load_policy("p.otree")

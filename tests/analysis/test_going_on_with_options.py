"""Prices and column options, given again to a policy that already has its own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli

CHANNELS = pd.DataFrame({"action": ["call", "mail"], "kind": ["spoken", "written"]})
PEOPLE = pd.DataFrame({"age": [25, 45, 65], "city": ["Oslo", "Bern", "Oslo"]})


def campaign(rows, seed=0):
    """Before prices, a call pays 0.8 and a mail 0.5, whoever gets it."""
    random = np.random.RandomState(seed)
    action = random.choice(["call", "mail"], rows)
    return pd.DataFrame(
        {
            "age": random.randint(18, 80, rows),
            "city": random.choice(["Oslo", "Bern"], rows),
            "action": action,
            "reward": np.where(action == "call", 0.8, 0.5) + random.uniform(-0.02, 0.02, rows),
            "propensity": 0.5,
        }
    )


def first_policy(algo="shortlist", **options):
    catalogue = {"action_features": CHANNELS} if algo == "bilinear" else {}
    settings = {"bits": 12} if algo in ("shortlist", "bilinear") else {}
    return otree_cli.fit(campaign(600), algo=algo, settings=settings, **catalogue, **options)[0]


def net_rewards(policy):
    return policy.scores(PEOPLE)[["score_call", "score_mail"]].mean().tolist()


@pytest.mark.parametrize("algo", ["thompson", "shortlist", "bilinear"])
def test_a_new_price_applies_at_once(otree, algo):
    first_policy(algo, action_cost={"call": 0.1}).save("cheap")
    campaign(6, seed=1).to_csv("later.csv", index=False)
    otree("fit later.csv --from cheap --action-cost call=0.7 --out dear")
    cheap, dear = (otree_cli.load_policy(name) for name in ("cheap", "dear"))
    assert net_rewards(cheap) == pytest.approx([0.7, 0.5], abs=0.05)
    assert net_rewards(dear) == pytest.approx([0.1, 0.5], abs=0.05)
    assert cheap.predict(PEOPLE).tolist() == ["call"] * 3
    assert dear.predict(PEOPLE).tolist() == ["mail"] * 3
    assert dear.decide({"age": 25, "city": "Oslo"}, epsilon=0) == ("mail", 1.0)


@pytest.mark.parametrize("algo", ["thompson", "shortlist", "bilinear"])
@pytest.mark.parametrize("restated", [None, {"call": 0.7}], ids=["kept", "restated"])
def test_a_new_price_is_charged_once_as_learning_goes_on(algo, restated):
    policy = first_policy(algo, action_cost={"call": 0.1})
    policy = otree_cli.fit(campaign(6, seed=1), from_policy=policy, action_cost={"call": 0.7})[0]
    assert net_rewards(policy) == pytest.approx([0.1, 0.5], abs=0.05)
    policy, report = otree_cli.fit(campaign(400, seed=2), from_policy=policy, action_cost=restated)
    assert net_rewards(policy) == pytest.approx([0.1, 0.5], abs=0.05)
    assert report.estimates["dr"].value == pytest.approx(0.5, abs=0.02)
    for row in campaign(100, seed=3).to_dict("records"):
        policy.learn(row, row["action"], row["reward"], row["propensity"])
    assert net_rewards(policy) == pytest.approx([0.1, 0.5], abs=0.05)


@pytest.mark.parametrize("algo", ["offset-linear", "linucb"])
def test_a_policy_that_cannot_take_a_new_price_refuses_it_by_name(otree, algo):
    first_policy(algo, action_cost={"call": 0.1}).save("cheap")
    campaign(600)[:50].to_csv("later.csv", index=False)
    refusal = otree("fit later.csv --from cheap --action-cost call=0.7 --out dear", code=2).output
    assert "--action-cost" in refusal
    assert algo in refusal
    assert not Path("dear").exists()
    otree("fit later.csv --from cheap --action-cost call=0.1 --out same")


def test_restating_one_price_in_evaluate_keeps_the_other(otree):
    first_policy(action_cost={"call": 0.1, "mail": 0.2}).save("policy")
    campaign(300, seed=1).to_csv("later.csv", index=False)
    one = otree("evaluate policy later.csv --action-cost call=0.3 --json")
    both = otree("evaluate policy later.csv --action-cost call=0.3 --action-cost mail=0.2 --json")
    assert one["effects"] == both["effects"]
    assert one["logged"]["value"] == pytest.approx((0.8 - 0.3 + 0.5 - 0.2) / 2, abs=0.02)


def test_restating_one_price_when_going_on_keeps_the_other():
    policy = first_policy(action_cost={"call": 0.1, "mail": 0.2})
    policy = otree_cli.fit(campaign(400, seed=1), from_policy=policy, action_cost={"call": 0.3})[0]
    assert net_rewards(policy) == pytest.approx([0.5, 0.3], abs=0.05)


@pytest.mark.parametrize(
    ("option", "value", "column"),
    [("--drop", "city", "city"), ("--features", "age", "city"), ("--text", "age", "age")],
)
def test_going_on_refuses_to_change_the_features_by_name(otree, option, value, column):
    first_policy().save("policy")
    campaign(50, seed=1).to_csv("later.csv", index=False)
    refusal = otree("fit later.csv --from policy --out next", option, value, code=2).output
    assert option in refusal
    assert repr(column) in refusal
    assert not Path("next").exists()


@pytest.mark.parametrize("options", [{"drop": ["city"]}, {"features": ["age"]}, {"text": ["age"]}])
def test_going_on_may_repeat_how_the_features_were_chosen(options):
    policy = first_policy(**options)
    later = campaign(50, seed=1)
    repeated = otree_cli.fit(later, from_policy=policy, **options)[0]
    assert net_rewards(repeated) == net_rewards(otree_cli.fit(later, from_policy=policy)[0])


def test_another_outcome_drops_the_prices_of_a_policy_that_cannot_change_them():
    earlier = otree_cli.fit(campaign(300), algo="offset-linear", action_cost={"call": 0.1})[0]
    later = campaign(300, seed=1).rename(columns={"reward": "won"})
    assert "prices" in otree_cli.fit(later, from_policy=earlier, reward="won")[1].notes

"""Allowed actions, and actions with features of their own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import otree_cli
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.arrays import as_rows
from otree_cli.core.errors import InputError
from otree_cli.core.log import ActionSet, Log

NAMES = np.array(["a", "b", "c", "d"])
FITTABLE = [name for name in ALGORITHMS if name != "bilinear"]
PERCEPTRONS = ["perceptron", "banditron", "offset-realizable", "offset-agnostic"]


def with_bars(masks):
    return ["|".join(NAMES[mask]) for mask in masks]


def offers(rows, seed=0):
    """`a` pays best, and is open only to the young. Logging is uniform over what is open."""
    random = np.random.RandomState(seed)
    age = random.randint(18, 80, rows)
    masks = np.column_stack([age < 40, np.ones(rows, bool), *(random.random_sample((2, rows)) < 0.7)])
    played = (random.random_sample(masks.shape) * masks).argmax(axis=1)
    reward = 1 * (random.random_sample(rows) < np.array([0.9, 0.2, 0.5, 0.3])[played])
    return pd.DataFrame({"age": age, "open": with_bars(masks), "action": NAMES[played], "reward": reward})


@pytest.mark.parametrize("algo", FITTABLE)
def test_no_policy_picks_an_action_that_is_not_allowed(algo):
    policy = otree_cli.fit(offers(500), algo=algo, eligible="open", propensity="uniform")[0]

    @settings(max_examples=8)
    @given(st.lists(st.integers(1, 15), min_size=1, max_size=30), st.sampled_from([0.0, 0.5]))
    def check(codes, epsilon):
        masks = np.array(codes)[:, None] >> np.arange(4) & 1 == 1
        rows = pd.DataFrame({"age": 18 + 2 * np.arange(len(codes)), "open": with_bars(masks)})
        chosen = otree_cli.predict(policy, rows, epsilon=epsilon, seed=0)["action"]
        alone = [policy.decide(row, epsilon=epsilon)[0] for row in rows.to_dict("records")]
        for actions in (chosen, alone):
            assert masks[np.arange(len(masks)), NAMES.searchsorted(list(actions))].all()

    check()


# A perceptron takes any reward above one half for a right answer, so it cannot tell 0.7 from 1.
@pytest.mark.parametrize("algo", [name for name in FITTABLE if name not in PERCEPTRONS])
def test_an_action_earns_no_credit_where_it_had_no_rival(algo):
    """`a` earns most in all, but only since most rows allow nothing else."""
    rows = [("a", "a", 0.7)] * 6 + [("c", "c", 0)] * 4 + [("a|b", "a", 0.7), ("a|b", "b", 1)]
    log = pd.DataFrame(rows * 40, columns=["open", "action", "reward"])
    log["x"] = log.index // len(rows) % 2
    policy = otree_cli.fit(log, algo=algo, eligible="open", propensity="uniform")[0]
    assert policy.predict(pd.DataFrame({"x": [0, 1], "open": "a|b"})).tolist() == ["b", "b"]


@pytest.mark.parametrize("algo", PERCEPTRONS)
def test_a_perceptron_learns_nothing_where_there_was_no_choice(algo):
    random = np.random.RandomState(0)
    actions = random.randint(4, size=100)
    rows = as_rows(random.normal(size=(100, 3)))
    policy = ALGORITHMS[algo].load()().new_policy(4, 3)
    policy.update(
        Log(rows, actions, np.ones(100), np.ones(100), ActionSet(4, np.eye(4, dtype=bool)[actions]))
    )
    assert not policy.weights.any()


@pytest.mark.parametrize("algo", ["auto", "thompson", "shortlist"])
def test_the_value_is_that_of_the_best_allowed_action(algo):
    log = offers(6000)
    report = otree_cli.fit(log, algo=algo, eligible="open", propensity="uniform")[1]
    pays = dict(zip(NAMES, [0.9, 0.2, 0.5, 0.3], strict=True))
    best = np.mean([max(pays[name] for name in cell.split("|")) for cell in log.open])
    assert report.estimates["dr"].value == pytest.approx(best, abs=0.04)
    assert report.verdict == "gain"


def test_a_logged_action_that_was_not_allowed_is_named_by_its_line(otree):
    log = offers(50)
    log.loc[7, ["open", "action"]] = "b|c", "a"
    log.to_csv("log.csv", index=False)
    assert "line 9" in otree("fit log.csv --eligible open --propensity uniform --out policy", code=2).output


def test_the_list_before_the_bar_limits_the_choice():
    random = np.random.RandomState(0)
    played = random.randint(1, 4, 600)
    Path("log.vw").write_text("".join(f"{a}:{1 * (a != 1)}:0.3333 |f x\n" for a in played))
    Path("new.vw").write_text("|f x\n2 3 |f x\n3 |f x\n")
    for algo in ("auto", "shortlist", "offset-linear"):
        chosen = otree_cli.fit("log.vw", algo=algo)[0].predict("new.vw").tolist()
        assert chosen[0] == "1"
        assert chosen[1] in "23"
        assert chosen[2] == "3"


def articles(rows):
    """Readers click on articles of their own topic."""
    random = np.random.RandomState(0)
    table = pd.DataFrame({"article": [f"n{n}" for n in range(6)], "topic": ["art", "sport", "food"] * 2})
    likes = random.choice(table.topic, rows)
    shown = random.randint(6, size=rows)
    clicked = random.random_sample(rows) < np.where(table.topic.to_numpy()[shown] == likes, 0.7, 0.1)
    log = pd.DataFrame({"likes": likes, "action": table.article.to_numpy()[shown], "reward": 1 * clicked})
    return log, table


@pytest.mark.parametrize(("algo", "chosen_algo"), [("auto", "bilinear"), ("thompson", "thompson")])
def test_actions_never_logged_are_scored_by_their_features(algo, chosen_algo):
    log, table = articles(3000)
    policy, report = otree_cli.fit(log, algo=algo, action_features=table, propensity="uniform")
    assert (policy.algorithm, report.verdict) == (chosen_algo, "gain")
    policy.save("policy")
    today = pd.DataFrame({"article": ["x", "y"], "topic": ["food", "art"]})
    readers = pd.DataFrame({"likes": ["art", "food"]})
    chosen = otree_cli.predict("policy", readers, action_features=today, scores=True)
    assert chosen.action.tolist() == ["y", "x"]
    assert ((chosen.score_y - chosen.score_x) * [1, -1]).between(0.25, 0.7).all()
    assert policy.decide({"likes": "art"}, {"x": {"topic": "food"}, "y": {"topic": "art"}})[0] == "y"


def test_without_products_the_context_cannot_matter():
    log, table = articles(1000)
    options = {"action_features": table, "propensity": "uniform", "settings": {"products": "none"}}
    assert len(set(otree_cli.fit(log, algo="bilinear", **options)[0].predict(log))) == 1


def test_an_algorithm_that_cannot_use_action_features_says_so():
    log, table = articles(100)
    with pytest.raises(InputError, match="bilinear"):
        otree_cli.fit(log, algo="offset", action_features=table, propensity="uniform")


@pytest.mark.slow
def test_multi_line_text_from_simulate_to_predict(otree):
    otree("simulate syncatalogue --out log.vw")
    examples = Path("log.vw").read_text().split("\n\n")
    Path("log.vw").write_text("\n\n".join(examples[:6000]))
    Path("new.vw").write_text("\n\n".join(examples[-3000:]))
    assert otree("fit log.vw --out policy --json")["verdict"] == "gain"
    assert otree("evaluate policy new.vw --json")["verdict"] == "gain"
    policy = otree_cli.load_policy("policy")
    predicted = policy.predict("new.vw")[:50].tolist()
    assert [policy.decide(text)[0] for text in examples[-3000:-2950]] == predicted

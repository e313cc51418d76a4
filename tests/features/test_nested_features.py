"""A nested value gives the same features in a file, in one row and in a request."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.io.formats.request import NestedFeatures


def records(count):
    random = np.random.RandomState(0)
    for _ in range(count):
        vector = random.normal(size=2).round(2).tolist()
        tags = random.choice(["new", "sale", "gift"], random.randint(3)).tolist()
        action = random.choice(["a", "b"])
        reward = int((vector[1] > 0) == (action == "a"))
        yield {"user": {"vector": vector}, "tags": tags, "action": action, "reward": reward}


@pytest.mark.parametrize("algo", ["argmax", "rule", "shortlist"])
def test_decide_takes_lists_of_any_length_as_predict_does(algo):
    rows = list(records(400))
    rows[0]["tags"] = None
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    policy, _ = otree_cli.fit("log.jsonl", algo=algo, propensity="uniform")
    expected = policy.predict("log.jsonl").tolist()[:40]
    assert set(expected) == {"a", "b"}
    assert [policy.decide(row)[0] for row in rows[:40]] == expected
    with_arrays = [row | {"user": {"vector": np.array(row["user"]["vector"])}} for row in rows[:40]]
    assert [policy.decide(row)[0] for row in with_arrays] == expected
    with pytest.raises(otree_cli.InputError, match=r"no column 'user\.vector\.0'"):
        policy.decide({"tags": []})


def test_a_list_stays_one_category_if_it_is_named_as_text():
    log = pd.DataFrame(records(400)).drop(columns="user")
    log["reward"] = 1 * (log.tags.map(bool) == (log.action == "a"))
    policy, _ = otree_cli.fit(log, algo="argmax", propensity="uniform", text=["tags"])
    assert [policy.decide({"tags": tags})[0] for tags in (["new"], ("new",), [])] == ["a", "a", "b"]


def test_a_dataframe_of_mappings_is_refused_with_the_remedy():
    with pytest.raises(otree_cli.InputError, match=r"'user' holds mappings.*json_normalize"):
        otree_cli.fit(pd.DataFrame(records(50)), propensity="uniform")


@pytest.mark.parametrize("beside", [{"": None}, {"a": 2.5}])
def test_a_deep_feature_of_a_request_counts_by_its_path_whatever_stands_beside_it(beside):
    deep = {"a#2": {"_size": 3}}
    alone, together = (NestedFeatures([content]).hashed(0) for content in (deep, beside | deep))
    assert len(alone) == 1
    assert set(alone) <= set(together)


def test_half_a_surrogate_pair_is_a_feature_like_any_other():
    assert otree_cli.new_policy("bilinear").decide({"x": 1}, {"a": {"t": "\ud83d"}}) == ("a", 1)

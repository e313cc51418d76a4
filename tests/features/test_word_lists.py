"""A list of words is a set on every path, except for a stored policy that learned it by position."""

import json
import random
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.features.hashing import hash_name
from otree_cli.io.formats.dsjson import event_features
from otree_cli.io.formats.request import NestedFeatures, Request
from otree_cli.io.formats.vw import spell_mapping
from otree_cli.io.frames import from_frame
from otree_cli.io.nested import Words, present_cells
from otree_cli.logs.requests import RequestReader

STORED = Path(__file__).parents[1] / "fixtures/version-3-lists"
MADE = runpy.run_path(str(STORED / "make.py"))
EXPECTED = json.loads((STORED / "expected.json").read_text())
BEST = {"on sale": "a", "sale, on": "b"}
"""Split into words, these two would be the same."""


def tagged(count, seed, others=30):
    """Contexts with eight tags in no order, each with the action that one of its tags calls for."""
    draws = random.Random(seed)
    for _ in range(count):
        tag = draws.choice(list(BEST))
        tags = [tag, *(f"n{number}" for number in draws.sample(range(others), 7))]
        yield {"tags": draws.sample(tags, 8)}, BEST[tag]


def logged(contexts):
    pairs = zip(contexts, random.Random(2).choices("ab", k=10_000), strict=False)
    return pd.DataFrame(
        c | {"action": a, "reward": int(a == best), "propensity": 0.5} for (c, best), a in pairs
    )


def written(frame, form):
    if form == "jsonl":
        frame.to_json("log.jsonl", orient="records", lines=True)
    elif form == "parquet":
        frame.to_parquet("log.parquet")
    return frame if form == "frame" else f"log.{form}"


def test_only_a_list_of_words_is_one_value():
    context = {"t": ["b", None, "a", "b", " ", np.nan, pd.NA], "none": [], "v": [1, 2], "o": [{"k": {"x"}}]}
    cells = present_cells([context])
    assert cells == {"t": ("a", "b"), "v.0": 1, "v.1": 2, "o.0.k": ("x",)}
    assert type(cells["t"]) is Words


@pytest.mark.parametrize("algo", ["auto", "shortlist"])
@pytest.mark.parametrize("form", ["jsonl", "parquet", "frame"])
def test_fit_finds_the_tag_wherever_it_stands(form, algo):
    otree_cli.fit(written(logged(tagged(600, 0)), form), algo=algo)[0].save("p.otree")
    policy = otree_cli.load_policy("p.otree")
    assert policy._decider.schema.encoder.kinds.keys() == {"tags"}
    contexts, best = zip(*tagged(40, 1), strict=True)
    assert policy.predict(written(pd.DataFrame(contexts), form)).tolist() == list(best)
    for kind in (list, tuple, set, np.array):
        assert tuple(policy.decide({"tags": kind(context["tags"])})[0] for context in contexts) == best
    assert len(policy.predict(written(pd.DataFrame({"tags": [[], []]}), form))) == 2


def test_order_repeats_and_gaps_change_no_score():
    log = logged(tagged(400, 0, others=2000))
    shuffled = log.assign(tags=[[None, *tags[::-1], tags[0].upper(), ""] for tags in log.tags])
    first, second = (otree_cli.fit(rows, algo="shortlist")[0].scores(rows) for rows in (log, shuffled))
    assert first.equals(second)


@pytest.mark.parametrize("algo", ["auto", "shortlist"])
def test_tags_count_that_are_too_many_to_be_columns(algo):
    numbers = random.Random(0).choices(range(300), k=6000)
    log = logged(({"tags": ["*", f"tag {number}"]}, "ab"[number % 2]) for number in numbers)
    policy, _ = otree_cli.fit(log, algo=algo)
    assert len(policy._decider.schema.encoder.columns) <= 100
    chosen = policy.predict(pd.DataFrame({"tags": [[f"tag {number}", "*"] for number in range(300)]}))
    assert np.mean(chosen == ["a", "b"] * 150) > 0.9


def test_a_list_of_numbers_is_no_set():
    log = logged(({"v": [number % 2, 1 - number % 2]}, "ab"[number % 2]) for number in range(200))
    for form in ("frame", "jsonl"):
        policy, _ = otree_cli.fit(written(log, form), algo="argmax")
        assert [policy.decide({"v": vector})[0] for vector in ([0, 1], [1, 0])] == ["a", "b"]


def test_an_empty_list_among_vectors_is_no_feature():
    log = logged(({"v": [number % 5, 1][: number % 3]}, "a") for number in range(200))
    _, report = otree_cli.fit(written(log, "jsonl"), algo="shortlist")
    assert report.features.keys() == {"v.0", "v.1"}


@pytest.mark.parametrize("algo", ["thompson", "shortlist", "linucb", "bilinear"])
def test_a_new_policy_finds_the_tag(algo):
    policy = otree_cli.new_policy(algo)
    for row in logged(tagged(400, 0)).itertuples():
        policy.learn({"tags": row.tags}, row.action, row.reward, 0.5, actions=["a", "b"])
    for context, best in tagged(30, 1):
        for tags in (set(context["tags"]), [np.nan, *context["tags"]]):
            assert policy.decide({"tags": tags}, ["a", "b"], epsilon=0)[0] == best


@pytest.mark.parametrize("before", [0, 60])
def test_a_new_policy_encodes_a_table_as_it_does_a_mapping(before):
    policy = otree_cli.new_policy("shortlist", ["a", "b"])
    numbers = {f"x{number}": 1.0 for number in range(before)}
    policy.learn(numbers | {"Tags": ["red"]}, "a", 1)
    cells = ["Red", ["red"], ["b, c", None, "RED", "red", "7.0"], [], None, ["?"], '["red"]', "[red"]
    words = [["red"], ["red"], ["7", "b, c", "red"], [], [], [], ["red"], ["[red"]]
    encoder = policy._decider.schema.encoder
    features = encoder.read(from_frame(pd.DataFrame({"tags": cells} | numbers)))
    column = encoder.column_rows(encoder.columns[-1], features)
    rows = encoder.encode(features)
    for row, cell in enumerate(cells):
        assert column[row : row + 1].indices.tolist() == [hash_name(f"tags={word}") for word in words[row]]
        alone = policy._decider.read(numbers | {"tags": cell}, None).features
        assert sorted(alone.indices) == sorted(rows[row : row + 1].indices)


def test_a_new_policy_goes_on_from_a_log_with_lists():
    policy, _ = otree_cli.fit(
        logged(tagged(600, 0)), from_policy=otree_cli.new_policy("shortlist", ["a", "b"])
    )
    assert all(policy.decide(context, epsilon=0)[0] == best for context, best in tagged(30, 1))


def test_sparse_features_have_a_word_as_that_category_alone():
    alone = event_features({"tags": "a"}, 0) + event_features({"tags": "b"}, 0)
    assert event_features({"tags": ["b", None, "a", "b"]}, 0) == alone
    assert spell_mapping({"tags": ["b", "a", "b"]}) == "| tags:a tags:b"
    first, second = (NestedFeatures([{"u": {"v": {"tags": tags}}}]) for tags in (["a", "b"], ["b", "a"]))
    assert first.hashed(0) == second.hashed(0)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_policy_reads_words_by_position_as_it_did(name):
    expected = pytest.approx(np.array(EXPECTED[name]), abs=1e-5)
    assert np.array(MADE["scores"](name)) == expected
    policy = otree_cli.load_policy(STORED / f"{name}.otree")
    decider = policy._decider
    contexts = list(MADE["contexts"](20, 1))
    reader = RequestReader(decider.schema, lambda notice: None)
    requests = (Request({"contextFeatures": [c], "actions": [{"id": "a"}, {"id": "b"}]}) for c in contexts)
    rows = (decider.read(*reader.arguments(request)) for request in requests)
    assert np.vstack([decider.expected_rewards(row.features, row.offered) for row in rows]) == expected
    for form in ("jsonl", "parquet") if name != "live-bilinear" else ():
        assert policy.scores(written(pd.DataFrame(contexts), form)).to_numpy() == expected

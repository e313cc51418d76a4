"""An event has the same features as dsjson and as text, and they are Vowpal Wabbit's."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import otree_cli
from otree_cli.io.source import Input
from otree_cli.io.table import Dialect

STORED = Path(__file__).parents[1] / "fixtures/version-2/bilinear-adf.otree"
WORDS = st.sampled_from(["a", "b", "é", "a b", "x|y", "http://x", "New\tYork", "longer than eight"])
SPACES = WORDS.map("N{}".format)
"""Vowpal Wabbit's hash confuses a namespace with a key of its name, and it crashes on one named é."""
TEXTS = st.sampled_from(["a", "a b", "p|q  r:s", "é\ta"])
NUMBERS = st.sampled_from([1, 2, -0.5, 0, 1.25])
FEATURES = st.tuples(WORDS, NUMBERS | WORDS | st.booleans() | st.none()) | st.tuples(st.just("_text"), TEXTS)
FEATURES |= st.tuples(st.sampled_from(["0", "1", "11", " a"]), NUMBERS)


class Pairs(list):
    """A JSON object, whose keys may come again."""


def objects(values):
    """Vowpal Wabbit crashes on an array within an array's object, so those objects are flat."""
    arrays = st.lists(NUMBERS | st.none() | FLAT, max_size=14)
    return st.lists(FEATURES | st.tuples(SPACES, values | arrays), max_size=4).map(Pairs)


FLAT = st.lists(FEATURES, max_size=3).map(Pairs)
OBJECTS = st.recursive(FLAT, objects, max_leaves=5)


def as_json(value):
    if isinstance(value, Pairs):
        return "{" + ",".join(f"{json.dumps(key)}:{as_json(inner)}" for key, inner in value) + "}"
    return f"[{','.join(map(as_json, value))}]" if isinstance(value, list) else json.dumps(value)


def as_text(pairs, space=""):
    """Each feature opens its namespace again, so that the order is the JSON's."""

    def name(text):
        return re.sub(r"[ \t|:]", "_", text.strip())

    parts = [f"|{space}"]
    for key, value in pairs:
        if isinstance(value, Pairs):
            parts.append(as_text(value, name(key)))
        elif isinstance(value, list):
            parts.append(f"|{name(key)} " + " ".join(f":{n}" for n in value if isinstance(n, int | float)))
            parts += [as_text(item, name(key)) for item in value if isinstance(item, Pairs)]
        elif key == "_text":
            parts.append(f"|{space} {' '.join(map(name, value.split()))}")
        elif value:
            parts.append(f"|{space} {name(key)}:{name(value) if isinstance(value, str) else float(value)}")
    return " ".join(parts)


def ours(text, old_hashes=0):
    Path("log").write_bytes(text.encode())
    (table,) = Input("log", Dialect(old_hashes=old_hashes)).chunks()
    lines = (table.sparse, table.actions.rows)
    return [
        sorted((i, v) for i, v in zip(r.indices.tolist(), r.values.tolist(), strict=True) if v) for r in lines
    ]


def both_forms(shared, action):
    event = Pairs([("a", [1]), ("c", Pairs([*shared, ("_multi", [Pairs([*action, ("last", 1)])])]))])
    return as_json(event), f"shared {as_text(shared)}\n{as_text(action)} | last\n"


EVENTS = st.builds(both_forms, OBJECTS, OBJECTS)


@given(EVENTS)
def test_an_event_has_the_same_features_as_dsjson_and_as_text(forms):
    assert ours(forms[0]) == ours(forms[1])


def by_feature(pairs):
    """Each distinct feature's values. That is what two hashes can agree on."""
    return sorted(sorted(v for i, v in pairs if i == index) for index in dict(pairs))


def audited(examples, *flags):
    Path("theirs").write_bytes("\n".join(examples).encode())
    command = [
        "-m",
        "vowpalwabbit",
        "--cb_adf",
        "-t",
        "--audit",
        "--quiet",
        "--noconstant",
        "--chain_hash",
        "-b",
        "24",
        "-d",
        "theirs",
    ]
    lines = subprocess.check_output([sys.executable, *command, *flags]).decode().splitlines()
    found = (re.findall(r":(\d+):([-.\d]+):0(?:\t|$)", line) for line in lines if line.startswith("\t"))
    return [by_feature([(index, float(value)) for index, value in own if float(value)]) for own in found]


@settings(max_examples=4, phases=[Phase.generate])
@given(st.lists(EVENTS, min_size=40, max_size=40))
def test_they_are_vowpal_wabbits_features(events):
    pytest.importorskip("vowpalwabbit")
    as_dsjson, as_lines = zip(*events, strict=True)
    own = [by_feature(list(itertools.chain(*ours(event)))) for event in as_dsjson]
    assert own == audited(as_dsjson, "--dsjson") == audited(as_lines)


EVENT = '{"c": {"U": {"town": "New York", "n": 1, "n": 2}, "v": [1, null, 2], "_multi": [{"w": [3]}]}}'


def test_a_policy_of_an_earlier_release_keeps_the_hashes_that_it_learned():
    """The indices are those that the release 773abe5 gives."""
    assert ours(EVENT, old_hashes=2) == [
        [(648510421, 1), (1000536054, 2), (2434190037, 2), (4236825590, 1)],
        [(3074360567, 3)],
    ]
    assert ours("shared |v :1 :2\n|w :3\n", old_hashes=2) == [
        [(2299044598, 1), (2299044726, 2)],
        [(1578718839, 3)],
    ]
    otree_cli.load_policy(STORED).save("again.otree")
    assert otree_cli.load_policy("again.otree")._decider.schema.encoder.old_hashes


def towns(rows, seed):
    random = np.random.RandomState(seed)
    names = ["New York", "Rio|Sul"]
    for liked, shown in random.randint(2, size=(rows, 2)).tolist():
        context = {"U": {"home town": names[liked]}, "_multi": [{"A": {"for": name}} for name in names]}
        yield {
            "_labelIndex": shown,
            "_label_cost": -int(liked == shown),
            "_label_probability": 0.5,
            "c": context,
        }


def test_thompson_learns_from_dsjson_and_scores_a_new_action(otree):
    Path("log.json").write_text("\n".join(map(json.dumps, towns(300, 0))))
    assert otree("fit log.json --algo thompson --out p.otree --json")["verdict"] == "gain"
    policy = otree_cli.load_policy("p.otree")
    menu = "|A for:Rio_Sul new\n|A for:New_York new"
    chosen = [policy.decide(f"shared |U home_town:{town}\n{menu}")[0] for town in ("New_York", "Rio_Sul")]
    assert (policy.algorithm, chosen) == ("thompson", [1, 0])


def test_a_policy_from_dsjson_decides_for_text_and_two_releases_are_not_mixed(otree):
    Path("log.json").write_text("\n".join(map(json.dumps, towns(300, 0))))
    policy, _ = otree_cli.fit("log.json")
    menu = "|A for:New_York\n|A for:Rio_Sul"
    assert [policy.decide(f"shared |U home_town:{town}\n{menu}")[0] for town in ("New_York", "Rio_Sul")] == [
        0,
        1,
    ]
    with pytest.raises(otree_cli.InputError, match="read some of this log's features differently"):
        otree_cli.evaluate(policy, "log.json", against=STORED)
    Path("plain.json").write_text(
        Path("log.json").read_text().replace("w Y", "wY").replace("|", "").replace("e t", "et")
    )
    assert len(otree_cli.evaluate(policy, "plain.json", against=STORED).comparisons) == 1

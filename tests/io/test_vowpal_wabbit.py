"""Vowpal Wabbit's three formats: their rules, their limits, and its own parse of the same files."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

from otree_cli import InputError, load_policy
from otree_cli.io.formats.dsjson import is_event
from otree_cli.io.source import read_table
from otree_cli.logs.options import LogOptions
from otree_cli.logs.source import open_input

COUNTS = {
    "vw/cb_test.ldf": 3,
    "vw-adf/cb_test_nonewline.ldf": 3,
    "vw-adf/cb_test_with_empty_shared_feature.ldf": 3,
    "vw-adf/cb_load.dat": 113,
    "vw-adf/explore_eval_egreedy.dat": 50,
    "dsjson/dsjson_cb.json": 23,
    "dsjson/no_shared_features.json": 1,
    "dsjson/cb_simple.json": 1,
    "dsjson/cb_simple_pdrop.json": 1,
}
SINGLE = "1:0:0 2:1:0.5 |f:2 a b:-1.5 url:http://x\n1 3:-2:0.25 't |g :3 :4\n1 2 tag| 7:0.5\n| a\n"
MULTI = "shared 't |U a:2 b\n|A x\n0:1:0.5 'y |A y:3\n\n7:-1:1 |A x\n0:0:0 | z\n\n|A x\n|A y\n"
EVENT = {
    "_label_cost": -1,
    "_label_probability": 0.25,
    "_label_Action": 2,
    "_labelIndex": 1,
    "a": [2, 1],
    "c": {
        "U": {"a": 2, "town": "Oslo", "on": True, "off": False},
        "_multi": [{"A": {"x": 1}}, {"v": [3, 4]}],
    },
    "p": [0.25, 0.75],
}
EVENTS = f"{json.dumps(EVENT)}\n{json.dumps(EVENT | {'pdrop': 0.75})}\n"


def read(text, name="log"):
    Path(name).write_bytes(text.encode())
    return read_table(Path(name))


def labels(table):
    rows = zip(*(table.columns[name].tolist() for name in ("action", "cost", "propensity")), strict=True)
    return [row if row[2] > 0 else None for row in rows]


def values(rows):
    return [sorted(part[part != 0].tolist()) for part in np.split(rows.values, rows.indptr[1:-1])]


def test_single_lines_keep_their_lists_of_actions_and_their_tags():
    table = read(SINGLE)
    assert labels(table) == [(2, 1, 0.5), (3, -2, 0.25), None, None]
    assert table.text("eligible").tolist() == ["1|2", "1|3", "1|2", ""]
    assert table.text("tag").tolist() == ["", "t", "tag", ""]
    assert values(table.sparse) == [[-3, 1, 2], [3, 4], [0.5], [1]]  # The scale leaves the category alone.


def test_a_policy_of_version_1_goes_on_scaling_categories():
    policy = load_policy(Path(__file__).parents[1] / "fixtures/version-1/offset-linear-vw.otree")
    assert values(read("|f:2 city:Oslo\n").sparse) == [[1]]
    source = open_input("log", policy._decider.schema, LogOptions())
    assert values(next(source.chunks()).sparse) == [[2]]


def test_actions_may_have_names():
    table = read("mail:1:0.5 |f a\nmail call:0:0.5 |f b\n")
    assert table.text("action").tolist() == ["mail", "call"]
    assert table.text("eligible").tolist() == ["", "mail|call"]


def test_a_label_that_touches_the_bar_gets_a_notice_and_a_tag_there_does_not():
    table = read("1:0:0.5|f a\n")
    assert labels(table) == [(1, 0, 0.5)]
    assert "takes them for tags" in table.notices["labels"]
    table = read("1:0:0.5 12:30:45|f a\n")
    assert (labels(table), table.text("tag")[0], table.notices) == ([(1, 0, 0.5)], "12:30:45", {})


def test_the_position_of_the_labelled_line_is_the_action():
    table = read(MULTI)
    assert labels(table) == [(1, 1, 0.5), (0, -1, 1), None]
    assert (table.lines.tolist(), values(table.sparse)) == ([1, 5, 8], [[1, 2], [], []])
    assert (table.actions.counts.tolist(), table.actions.tags[1]) == ([2, 2, 2], "y")


def test_multi_line_text_needs_no_label_and_no_shared_line():
    assert read("|A x\n|A y\n\n|A x\n|A y\n|A z\n").actions.counts.tolist() == [2, 3]


def test_examples_may_straddle_blocks(monkeypatch):
    whole = read(f"{MULTI}\n" * 5)
    monkeypatch.setattr("otree_cli.io.text.BLOCK_BYTES", 23)
    pieces = read(f"{MULTI}\n" * 5)
    assert (labels(pieces), pieces.lines.tolist()) == (labels(whole), whole.lines.tolist())
    assert values(pieces.actions.rows) == values(whole.actions.rows)


def test_dsjson_has_the_features_of_the_same_example_as_text():
    skipped = (json.dumps(EVENT | change) + "\n" for change in ({"_skipLearn": True}, {"a": []}))
    table = read(EVENTS + "".join(skipped))
    text = read("shared |U a:2 town:Oslo on\n|A x\n0:-1:0.25 |v 0:3 1:4\n")
    assert (labels(table), table.columns["weight"].tolist()) == (labels(text) * 2, [1, 4])
    assert table.sparse.indices.tolist() == text.sparse.indices.tolist() * 2
    assert table.actions.rows.indices.tolist() == text.actions.rows.indices.tolist() * 2


def test_lone_rewards_and_checkpoints_are_skipped_with_a_notice():
    table = read('[{"checkpoint": 1}]\n' + '{"EventId": "a", "RewardValue": 1}\n' * 60 + EVENTS)
    assert table.lines.tolist() == [62, 63]
    assert "such as line 1 of log" in table.notices["skipped"]
    assert read(EVENTS).notices == {}
    assert "skipped" in read(f"[{json.dumps(EVENT)}]\n{EVENTS}").notices
    with pytest.raises(InputError, match="line 3: not a dsjson event"):
        read(EVENTS + EVENTS[30:])


LABEL = {"Action": 2, "Cost": -1, "Probability": 0.25}


@pytest.mark.parametrize(
    "event",
    [
        {"_label": LABEL, "_labelIndex": 1, "c": {"_multi": [{}, {}]}},
        {"c": {"_multi": [{}, {"_label": LABEL}]}, "pdrop": None},
        {"c": {"_multi": [{}, None, {"_label": "0:-1:0.25"}]}},
        {"c": {"_multi": [{}, {}], "_label_cost": -1, "_label_probability": 0.25, "_labelIndex": 1}},
    ],
)
def test_a_label_may_be_an_object_or_lie_within_the_context(event):
    table = read(json.dumps(event))
    assert (labels(table), table.columns["weight"][0]) == ([(1, -1, 0.25)], 1)


def test_a_label_that_names_no_position_is_no_label():
    assert read(json.dumps({"_label": LABEL, "c": {"_multi": [{}, {}]}})).text("action").tolist() == [""]


def test_a_probability_of_0_is_no_label(otree):
    assert labels(read("1:0:0 | a\n" + "1:1:0.5 | a\n2:0:0.5 | b\n" * 5))[:2] == [None, (1, 1, 0.5)]
    assert otree("fit log --algo shortlist --out p.otree --json")["rows"] == 10


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("|A x\n0:1:0.5 |A y\n", [2]),
        ("|A x\n2:1:0.5 |A y\n\n", [2]),
        ("0:1:1 |A x\n\n" * 40 + "|A x\n0:1:0.5 |A y\n", [1] * 40 + [2]),
        ("tea|A x\n0:1:0.5 jam|A y\n\n" * 2, [2, 2]),
        ("1:1:0.5 | x\n\n2:0:0.5 | y\n", None),
        ("| x\n1:1:0.5 | y\n", None),
    ],
)
def test_text_with_no_shared_line_is_told_by_its_labels_and_blank_lines(text, counts):
    actions = read(text).actions
    assert (actions and actions.counts.tolist()) == counts


@pytest.mark.parametrize(
    "text",
    [
        "ccb shared |U a\nccb action |A tea\nccb slot 0:-1:0.5 |S top\n",
        "ccb action |A tea\nccb slot 0:-1:0.5,1:0.5 |S top\n",
        "slates shared 0.8 |U a\nslates action 0 |A tea\nslates slot 0:0.5 |S top\n",
        "ca 185.1:0.65:0.01 | a\n",
    ],
)
def test_the_text_of_other_problems_is_refused_by_name(text):
    with pytest.raises(InputError, match=f"line 1: `{text.split()[0]}` lines, for .*, are not read"):
        read(text)
    policy = load_policy(Path(__file__).parents[1] / "fixtures/version-2/bilinear-adf.otree")
    with pytest.raises(InputError, match="are not read"):
        policy.decide(text)


def test_a_log_of_one_event_gets_a_report(otree):
    Path("log").write_text(json.dumps(EVENT))
    assert otree("fit log --out p.otree --json")["rows"] == 1


def test_the_commands_of_the_page_for_its_users(otree):
    chance = random.Random(0)
    for day in ("monday", "tuesday", "wednesday"):
        with Path(f"{day}.vw").open("w") as file:
            for number in range(300):
                liked = number % 3
                topics = chance.sample(range(3), 3)
                shown = chance.randrange(3)
                print(f"shared |U likes:t{liked}", file=file)
                for place, topic in enumerate(topics):
                    label = f"0:{-int(topic == liked)}:0.3333 " * (place == shown and day != "wednesday")
                    print(f"{label}'t{topic} |A topic:t{topic}", file=file)
                print(file=file)
    page = (Path(__file__).parents[2] / "docs/vowpal-wabbit.md").read_text(encoding="utf-8")
    outputs = [otree(command).stdout for command in re.findall(r"(?m)^otree (.*)", page)]
    assert ["A gain was shown" in output for output in outputs] == [True, True, True, False]
    actions = read_table(Path("actions.csv"))
    assert (actions.text("action_tag") == [f"t{number % 3}" for number in range(300)]).mean() > 0.85


def test_a_row_may_have_a_thousand_actions_and_no_more():
    def event(count):
        return json.dumps(EVENT | {"c": {"_multi": [{}] * count}})

    def example(count):
        return "shared | a\n" + "| b\n" * count

    for spell in (event, example):
        assert read(spell(1000)).actions.counts.tolist() == [1000]
        for count in (1001, 600_000):
            with pytest.raises(InputError, match=r"line 1: .*limit of 1,000"):
                read(spell(count))


@pytest.mark.parametrize(
    "line", ['{"c": {"_multi": [{}], "n": NEST}}', '{"n": NEST}'], ids=["dsjson", "jsonl"]
)
@pytest.mark.parametrize(("start", "end"), [('{"n":', "}"), ("[", "]")])
def test_json_may_be_nested_to_the_limit_and_no_further(line, start, end):
    assert len(read(line.replace("NEST", f"{start * 49}1{end * 49}"))) == 1
    for depth in (51, 100_000):
        with pytest.raises(InputError, match=r"line 1: .*limit of 50 levels"):
            read(line.replace("NEST", f"{start * depth}1{end * depth}"))


PIECES = [
    *"\n |:'\"#,-.0[]{}\0é",
    "",
    "\n\n",
    "shared",
    "null",
    "true",
    "1e999",
    "NaN",
    "[]",
    "{}",
    '"x"',
    "-1",
    "9" * 400,
]


@pytest.mark.parametrize("seed", [SINGLE, MULTI, EVENTS], ids=["single", "multi", "dsjson"])
def test_fuzzed_tokens_give_whole_rows_or_an_error_that_names_the_file(seed):
    chance = random.Random(0)
    tokens = re.findall(r'"\w+"|[-\w.]+|.|\n', seed)
    errors = []
    for _ in range(250):
        edited = list(tokens)
        for _ in range(chance.randint(1, 3)):
            edited[chance.randrange(len(edited))] = chance.choice(chance.choice([PIECES, tokens]))
        try:
            table = read("".join(edited), "fuzzed.vw")
        except InputError as error:
            errors.append(str(error))
            continue
        if table.sparse is None:  # With no event left in it, the file is plain JSON Lines.
            assert not any(map(is_event, "".join(edited).split("\n")))
            continue
        assert len(table.sparse) == len(table)
        assert np.isfinite(table.sparse.values).all()
        if table.actions is not None:
            assert table.actions.counts.sum() == len(table.actions.rows)
            assert not (table.columns["action"] >= table.actions.counts).any()
    assert 20 < len(errors) < 245
    assert [error for error in errors if not re.match(r"fuzzed\.vw, line \d+: ", error)] == []


def their_parse(text, flags):
    """For each example: its label, its weight, and the feature values of its context and of each action."""
    vowpalwabbit = pytest.importorskip("vowpalwabbit")
    workspace = vowpalwabbit.Workspace(f"{flags} --quiet --noconstant --chain_hash")
    for piece in re.split(r"\n\s*\n" if flags == "--cb_adf" else "\n", text.strip()):
        parsed = workspace.parse(piece)
        label = None
        context = []
        actions = []
        multi_line = isinstance(parsed, list)
        for line in parsed if multi_line else [parsed]:
            own = line.get_label(vowpalwabbit.LabelType.CONTEXTUAL_BANDIT)
            numbers = sorted(value for _, value in line.iter_features() if value)
            if not multi_line or any(
                cost.probability == -1 for cost in own.costs
            ):  # That marks a shared line.
                context = numbers
            else:
                actions.append(numbers)
            for cost in own.costs:
                if cost.probability > 0:
                    label = (len(actions) - 1 if multi_line else cost.action, cost.cost, cost.probability)
        workspace.finish_example(parsed)
        yield label, own.weight, context, actions


def assert_agrees(path):
    table = read_table(path)
    text = path.read_text()
    flags = "--cb_adf --dsjson" if text[0] == "{" else "--cb 10" if table.actions is None else "--cb_adf"
    found, weights, contexts, actions = zip(*their_parse(text, flags), strict=True)
    assert labels(table) == [label and pytest.approx(label) for label in found]
    assert values(table.sparse) == [pytest.approx(row, rel=1e-5) for row in contexts]
    # Its Python binding cuts a weight to a whole number, after a division in single precision.
    ours = np.float32(table.columns.get("weight", np.ones(len(table))))
    assert all(their in (int(our), int(our - 1e-4)) for our, their in zip(ours, weights, strict=True))
    if table.actions is not None:
        assert table.actions.counts.tolist() == list(map(len, actions))
        assert values(table.actions.rows) == [pytest.approx(row, rel=1e-5) for own in actions for row in own]


@pytest.mark.parametrize("text", [SINGLE, MULTI, EVENTS], ids=["single", "multi", "dsjson"])
def test_vowpal_wabbit_parses_these_examples_alike(text):
    Path("log").write_text(text)
    assert_agrees(Path("log"))


def test_its_own_samples_have_their_counts(outside_data):
    assert {name: len(read_table(outside_data / "formats" / name)) for name in COUNTS} == COUNTS
    table = read_table(outside_data / "formats/dsjson/cb_simple_pdrop.json")
    assert table.columns["weight"] == pytest.approx([10])
    with pytest.raises(InputError, match="pdrop is 1"):
        read_table(outside_data / "formats/dsjson/cb_simple_pdrop1.json")


def test_it_parses_its_own_samples_alike(outside_data):
    for name in {*COUNTS, *(f"vw/{path.name}" for path in (outside_data / "formats/vw").iterdir())}:
        assert_agrees(outside_data / "formats" / name)


def test_the_number_of_threads_changes_no_byte_of_a_policy(otree, monkeypatch):
    random = np.random.RandomState(0)
    lines = (
        f"{a + 1}:{-int(a == w % 3)}:0.33 | w{w} x:0.5\n" for a, w in random.randint([3, 40], size=(2000, 2))
    )
    Path("log.vw").write_text("".join(lines))
    monkeypatch.setattr("otree_cli.io.formats.vw._BLOCK_BYTES", 4000)
    for cores in (1, 4):
        monkeypatch.setattr("otree_cli.core.threads.cores", lambda cores=cores: cores)
        otree(f"fit log.vw --algo shortlist --out {cores}.otree")
    assert Path("1.otree").read_bytes() == Path("4.otree").read_bytes()


def test_the_bake_offs_config_plays_vowpal_wabbit_beside_auto(otree, without_figures):
    pytest.importorskip("vowpalwabbit")
    Path("sets").mkdir()
    for name in ("one", "two"):
        Path("sets", f"{name}.vw").write_text("".join(f"{n % 3 + 1} | w{n % 3}\n" for n in range(60)))
    config = Path(__file__).parents[2] / "configs/bakeoff.yaml"
    otree(f"run {config} --datasets sets --repeats 2 --jobs 1 --out out")
    assert "win/tie/loss" in Path("out/table.md").read_text(encoding="utf-8")
    runs = np.genfromtxt("out/runs.csv", names=True, delimiter=",")
    assert len(runs) == 12
    assert runs["error"].max() < 0.5

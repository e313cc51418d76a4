"""Multilabel and cost-sensitive sets, labelled sparse text, test files and folders."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from otree_cli.core.errors import InputError, Listener
from otree_cli.experiments.plan import plan_file
from otree_cli.simulation.dataset import Reading
from otree_cli.simulation.sources import load_source

MARKS = [[1, 0, 1], [0, 1, 0], [0, 0, 0], [0, 1, 1]]
LABELS = "@attribute red {0,1}\n@attribute round {0,1}\n@attribute ripe {0,1}\n"
FEATURE = "@attribute x numeric\n"
ROWS = "1,1,0,1\n2,0,1,0\n3,0,0,0\n4,0,1,1\n"
MULAN = f"@relation fruit\n{FEATURE}{LABELS}@data\n{ROWS}"
XML = (
    '<?xml version="1.0" encoding="utf-8"?><labels xmlns="http://mulan.sourceforge.net/labels">'
    '<label name="red"><label name="round"/></label><label name="ripe"/></labels>'
)
FIRST = """
import numpy as np

class First:
    def fit(self, X, actions, rewards, propensities):
        np.save("seen.npy", np.column_stack([X, actions, rewards]))
    def predict(self, X):
        np.save("tested.npy", X)
        return np.zeros(len(X), int)
"""


def load(name, text, **reading):
    Path(name).write_text(text)
    return load_source(Path(name), Reading(**reading))


@pytest.mark.parametrize(
    ("name", "text", "reading"),
    [
        ("fruit.arff", MULAN, {}),
        ("fruit-train.arff", MULAN, {}),
        ("other.arff", MULAN, {"labels": ["fruit.xml"]}),
        ("other.arff", MULAN.replace("fruit", "'fruit: -C -3'"), {}),
        (
            "other.arff",
            f"@relation 'f: -C 3 -x'\n{LABELS}{FEATURE}@data\n1,0,1,1\n0,1,0,2\n0,0,0,3\n0,1,1,4",
            {},
        ),
        ("fruit.arff", MULAN.replace(ROWS, "{0 1,1 1,3 1}\n{0 2,2 1}\n{0 3}\n{0 4,2 1,3 1}\n"), {}),
        ("fruit.csv", f"x,red,round,ripe\n{ROWS}", {"labels": ["red", "round", "ripe"]}),
        ("fruit.csv", f"x,a,b,c\n{ROWS.replace('0', '-1')}", {"labels": ["a", "b", "c"]}),
        ("fruit.svm", "0,2 1:1\n1 1:2\n 1:3\n1,2 1:4\n", {}),
        ("fruit.vw", "1,3 | 1:1\n2 | 1:2\n | 1:3\n2,3 | 1:4\n", {}),
    ],
)
def test_every_form_of_a_multilabel_set_gives_the_same_rewards_and_no_label_as_a_feature(name, text, reading):
    Path("fruit.xml").write_text(XML)
    dataset = load(name, text, **reading)
    assert dataset.labels.means.tolist() == MARKS
    sparse = dataset.features.sparse
    values = sparse.values if sparse is not None else np.concatenate(list(dataset.features.columns.values()))
    assert values.tolist() == [1, 2, 3, 4]


def test_a_multilabel_file_never_gives_its_other_labels_as_features():
    with pytest.raises(InputError, match=r"look like labels.*--labels"):
        load("fruit.arff", MULAN)
    Path("fruit.xml").write_text(XML)
    assert list(load("fruit.arff", MULAN, label="ripe").features.columns) == ["x"]
    for reading in ({"labels": ["red", "ripe"]}, {"labels": ["fruit.xml"], "drop": ["round"]}):
        dataset = load("fruit.arff", MULAN, **reading)
        assert (dataset.labels.best.names, list(dataset.features.columns)) == (["red", "ripe"], ["x"])
    sparse = load("fruit.arff", MULAN.replace(ROWS, "{0 7,1 1}\n{2 1,3 1}\n"), labels=["red", "ripe"])
    assert sparse.features.sparse.values.tolist() == [7]
    assert "'round' are features" in " ".join(load("lone.arff", MULAN, labels=["red", "ripe"]).notices())
    assert len(load("plain.arff", MULAN.replace("ripe", "class")).features.columns) == 3


def test_a_table_that_may_have_several_labels_gets_a_notice():
    assert "if they are labels" in " ".join(load("a.csv", f"x,a,b,c\n{ROWS}").notices())
    assert "if they are labels" not in " ".join(load("a.csv", "x,c\n1,0\n2,1\n").notices())


def test_labels_that_only_the_test_file_has_are_named():
    def notices(labels):
        Path("test.csv").write_text("x,y\n" + "".join(f"1,{label}\n" for label in labels))
        return " ".join(load("train.csv", "x,y\n1,0\n2,1\n", test=Path("test.csv")).notices())

    assert "no training row" not in notices([1, 0])
    assert "no training row has the label(s) '2' of test.csv" in notices([1, 2])
    with pytest.raises(InputError, match="share no label"):
        notices([0.0, 1.0])


def test_labelled_vowpal_wabbit_text_has_classes_or_costs():
    classes = load("a.vw", "3 | 0:0.58\n1 |f red\n3 |\n").labels
    assert (classes.best.names, classes.best.codes.tolist(), classes.means) == (["1", "3"], [1, 0, 1], None)
    costs = load("b.vw", "1:2 2:6 | a\n2:4 1:10 | b\n").labels
    assert (costs.cost_range, costs.means.tolist()) == ((2, 10), [[1, 0.5], [0, 0.75]])


@pytest.mark.parametrize(
    ("name", "text", "reading", "message"),
    [
        ("a.csv", "x,a,b\n1,0,1\n2,2,0\n", {"labels": ["a", "b"]}, "line 3: the label 'a' is 2"),
        ("a.csv", "x,a,b\n1,0,1\n2,,0\n", {"costs": ["a", "b"]}, "line 3: the cost 'a' is missing"),
        ("a.csv", "x,a,b\n1,0,1\n", {"costs": ["a"]}, "two or more actions"),
        ("a.csv", "x,a,b\n1,0,1\n", {"costs": ["a", "c"]}, "'c'"),
        ("a.csv", "x,a,b\n1,0,1\n", {"costs": ["a", "b"], "label": "x"}, "only one of"),
        ("a.csv", "x,a\n1,0\n", {"test": Path("a.csv")}, "its own test file"),
        ("a.vw", "1:0 2:1 | a\n1:1 | b\n", {}, "line 2: expected ACTION:COST for each"),
        ("a.vw", "1:0:0.5 | a\n2:1:0.5 | b\n", {}, "from a log"),
        ("a.arff", MULAN, {"labels": ["none.xml"]}, "none.xml"),
    ],
)
def test_a_bad_set_gets_its_cause(name, text, reading, message):
    with pytest.raises(InputError, match=message):
        load(name, text, **reading)


def test_error_is_the_share_of_labels_lacked_or_the_mean_cost_on_the_test_file(experiment):
    Path("first.py").write_text(FIRST)
    frame = pd.DataFrame({"x": np.arange(50) + 0.5, "bus": np.arange(50) % 5 * 10, "car": 25})
    frame = frame.assign(red=(frame.bus < 15) * 1, round=(frame.bus < 35) * 1)
    frame[:40].to_csv("train.csv", index=False)
    frame[40:44].iloc[:, ::-1].to_csv("test.csv", index=False)
    config = (
        "repeats: 2\nalgorithms: [./first.py:First]\ndatasets: [{path: train.csv, test: test.csv, %s: "
        "[%s], drop: [%s]}]"
    )
    assert experiment(config % ("labels", "red, round", "bus, car")).error.tolist() == [0.5, 0.5]
    runs = experiment(config % ("costs", "bus, car", "red, round"))
    assert (runs.error.tolist(), runs.rows.tolist()) == ([15, 15], [40, 40])
    assert "error is the mean cost" in runs.attrs["tables"]
    assert sorted(np.load("tested.npy").ravel()) == [40.5, 41.5, 42.5, 43.5]
    x, actions, rewards = np.load("seen.npy").T
    assert sorted(x) == frame.x[:40].tolist()
    assert rewards == pytest.approx(1 - np.where(actions, 25, frame.bus[x.astype(int)]) / 40)


def test_the_test_rows_costs_change_no_log(experiment):
    Path("first.py").write_text(FIRST)
    Path("train.csv").write_text("x,a,b\n" + "".join(f"{n},{10 + n % 7},13.3\n" for n in range(30)))
    logs = []
    for cost in (12, 1000):
        Path("test.csv").write_text(f"x,a,b\n1,{cost},11\n")
        entry = "{name: 'my:routes', path: train.csv, test: test.csv, costs: [a, b]}"
        runs = experiment(
            f"repeats: 1\ntest_fraction: 0.1\nalgorithms: [./first.py:First]\ndatasets: [{entry}, glass]"
        )
        assert runs.error[0] == cost
        experiment(f"repeats: 1\nalgorithms: [./first.py:First]\ndatasets: [{entry}]", out=f"only-{cost}")
        logs.append(np.load("seen.npy").tolist())
    assert logs[0] == logs[1]
    assert "has a test file, so it has that one split" in runs.attrs["notes"]
    assert "| mean |" not in Path("out/table.md").read_text(encoding="utf-8")  # Of a cost and an error rate.


def test_a_folder_gives_each_of_its_sets_and_pairs_train_with_test(otree):
    Path("sets").mkdir()
    rows = "".join(f"{n % 2 + 1} | {n % 2}:1\n" for n in range(30))
    for name in (
        "a.vw",
        "b-train.vw",
        "b-test.vw",
        "c",
        "c.t",
        "train.vw",
        "test.vw",
        "README.md",
        ".DS_Store",
    ):
        Path("sets", name).write_text(rows)
    otree("compare --algos offset --repeats 1 --jobs 1 --datasets sets --out out")
    assert dict(pd.read_csv("out/runs.csv", index_col="dataset").rows) == {
        "a": 20,
        "b": 30,
        "c": 30,
        "sets": 30,
    }


def test_simulate_takes_labels_and_costs(otree):
    Path("set.csv").write_text("x,a,b\n" + "1,0,1\n2,1,1\n" * 10)
    for flag in ("labels", "costs"):
        otree(f"simulate set.csv --{flag} a,b --out {flag}.csv")
        log = pd.read_csv(f"{flag}.csv")
        assert "a" not in log
        assert (log.reward == ((log.x == 2) | (log.action == "b")) ^ (flag == "costs")).all()


@pytest.mark.slow
def test_the_bake_off_sets_load_as_they_are(outside_data):
    Path("config.yaml").write_text("algorithms: [offset]")
    plan = plan_file(Path("config.yaml"), Listener(), datasets=[str(outside_data / "bakeoff")])
    assert len(plan.sources) == 33
    for name, source in plan.sources.items():
        assert 2 <= len(source.labels.best.names) <= int(name.rpartition("_")[2])


@pytest.mark.parametrize("kind", ["offline", "online"])
@pytest.mark.slow
def test_bibtex_and_yeast_run(experiment, outside_data, kind):
    config = f"kind: {kind}\nrepeats: 1\nalgorithms: [shortlist]\ndatasets: ['{outside_data}/multilabel']"
    runs = experiment(config).set_index("dataset")
    assert "159 labels" in runs.attrs["notes"]
    assert runs.error["bibtex"] < 0.95  # At random, 0.985 and 0.70.
    assert runs.error["yeast"] < 0.55

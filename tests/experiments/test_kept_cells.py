"""A run into an existing folder computes only the cells that are new or changed."""

import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from otree_cli.experiments.kinds.offline import OfflineCell
from otree_cli.experiments.results import Results
from otree_cli.experiments.variants import fingerprint

CONFIG = "name: kept\nrepeats: 3\ndatasets: [glass]\nalgorithms: [offset, {}]\n"
MINE = """
class Mine:
    def fit(self, *log):
        from kept_helper import ACTION
        self.action = ACTION
    def predict(self, X):
        return [self.action] * len(X)
"""


@pytest.fixture
def run(otree, monkeypatch):
    """Runs a config, and returns the algorithm of each cell that was computed."""
    computed = []
    true = OfflineCell.run
    monkeypatch.setattr(
        OfflineCell, "run", lambda cell, data: computed.append(cell.algorithm) or true(cell, data)
    )
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(config, flags="", code=0):
        Path("config.yaml").write_text(config)
        computed.clear()
        run.stderr = otree(f"run config.yaml --jobs 1 {flags}", code=code).stderr
        for name in [name for name in sys.modules if name.startswith("kept_")]:
            del sys.modules[name]  # As when the command ends.
        return computed

    return run


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(Results, "figure_files", lambda *_: {})


def files(folder):
    paths = (path for path in Path(folder).glob("[a-z]*") if path.name != "timings.csv")
    return {path.name: path.read_bytes() for path in paths}


def test_an_added_algorithm_alone_is_run_and_gives_the_bytes_of_a_fresh_run(run):
    run(CONFIG.format("iw"))
    assert run(CONFIG.format("argmax, iw")) == ["argmax"] * 3
    run(CONFIG.format("argmax, iw"), "--out fresh")
    assert files("results/kept") == files("fresh")


def test_a_changed_setting_or_seed_is_run_again(run, no_figures):
    run(CONFIG.format("iw"))
    assert run(CONFIG.format("{name: iw, eliminations: 1}")) == ["iw"] * 3
    assert len(run(CONFIG.format("iw"), "--seed 1")) == 9


def test_a_smaller_run_loses_nothing_of_a_larger_one(run, no_figures):
    run(CONFIG.format("iw"))
    whole = files("results/kept")
    assert run(CONFIG.format("iw"), "--repeats 1") == []
    assert len(pd.read_csv("results/kept/runs.csv")) == 2
    assert files(re.search(r"kept in (.*)", run.stderr)[1]) == whole
    assert run(CONFIG.format("iw")) == []
    assert files("results/kept") == whole


def test_a_folder_of_the_first_release_is_kept_aside_by_a_smaller_run(run, no_figures):
    first = Path(__file__).parents[1] / "fixtures" / "results-version-1"
    shutil.copytree(first, "results/first")
    run(CONFIG.format("argmax").replace("kept", "first"))
    assert files(re.search(r"kept in (.*)", run.stderr)[1]) == files(first)


@pytest.mark.parametrize("name", ["./kept_mine.py:Mine", "kept_mine.Mine"])
def test_an_edit_to_a_users_code_reruns_its_cells_and_no_others(run, no_figures, name):
    Path("kept_mine.py").write_text(MINE)
    Path("kept_other.py").write_text(MINE.replace("from kept_helper import ACTION", "ACTION = 2"))
    Path("kept_helper.py").write_text("ACTION = 0")
    config = CONFIG.format(f"'{name}', {{name: kept_other.Mine, id: other}}")
    run(config)
    before = files("results/kept")["runs.csv"]
    assert run(config) == []
    Path("kept_helper.py").write_text("ACTION = 1")
    assert run(config) == ["Mine"] * 3
    assert files("results/kept")["runs.csv"] != before
    Path("kept_mine.py").write_text(MINE + "# Edited.")
    assert run(config) == ["Mine"] * 3


def test_an_edit_to_a_users_base_learner_counts_too(run, no_figures):
    Path("kept_learner.py").write_text("from sklearn.dummy import DummyClassifier as Learner")
    config = CONFIG.format("{name: iw, learner: kept_learner.Learner}")
    run(config)
    Path("kept_learner.py").write_text("from sklearn.tree import DecisionTreeClassifier as Learner")
    assert run(config) == ["iw"] * 3


def test_every_file_of_a_users_package_counts(monkeypatch):
    Path("kept_package").mkdir()
    Path("kept_package/inner.py").write_text("")
    monkeypatch.syspath_prepend(Path.cwd())
    code = b"import importlib; importlib.import_module('kept_package.outer')"
    before = fingerprint([], code)
    Path("kept_package/inner.py").write_text("not Python at all (")
    assert fingerprint([], code) != before


def test_a_learner_that_spoils_its_inputs_harms_no_other(run, no_figures):
    Path("vandal.py").write_text(
        "class Vandal:\n"
        "    def fit(self, *log):\n"
        "        for array in log: array[:] = 0\n"
        "    def predict(self, X):\n"
        "        X[:] = 0\n"
        "        return [0] * len(X)\n"
    )
    run(CONFIG.format("iw"), "--out alone")
    run(CONFIG.format("./vandal.py:Vandal, iw"), "--out beside")
    assert set(files("alone")["runs.csv"].splitlines()) < set(files("beside")["runs.csv"].splitlines())


def test_compare_adds_to_its_own_folder(otree, no_figures):
    command = "compare --datasets glass --repeats 1 --jobs 1 --out out --algos offset"
    otree(command)
    assert "2 of 3 cells are already done" in otree(command + ",iw").stderr


@pytest.mark.parametrize("signatures", [("n_actions", ""), ("", "n_actions")])
def test_a_users_class_is_told_the_number_of_actions(run, no_figures, signatures):
    Path("told.py").write_text(
        "class Told:\n"
        f"    def __init__(self, {signatures[0]}): vars(self).update(locals())\n"
        f"    def fit(self, X, a, r, p, {signatures[1]}): vars(self).update(locals())\n"
        "    def predict(self, X): raise SystemExit(f'{self.n_actions} actions')\n"
    )
    run(CONFIG.format("./told.py:Told") + "log_sizes: [2]", code=1)
    assert "6 actions" in run.stderr

"""The real loading code, on a cache laid out as scikit-learn does it, and with its downloader faked."""

from pathlib import Path
from urllib.error import URLError

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.datasets import _openml, _rcv1
from sklearn.datasets._base import _pkl_filepath
from sklearn.utils import Bunch

from otree_cli.simulation.dataset import Reading
from otree_cli.simulation.sources import load_source


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(_rcv1, "_fetch_remote", refuse)
    monkeypatch.setattr(_openml, "urlopen", refuse)
    monkeypatch.setattr(_openml.time, "sleep", lambda _: None)


def test_rcv1_is_cut_to_documents_with_exactly_one_top_topic(otree):
    topics = np.array(
        [[1, 1, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 1], [1, 0, 0, 0, 0], [0, 0, 0, 1, 0]], np.uint8
    )
    files = {
        "samples.pkl": sparse.csr_matrix(np.diag(np.arange(1.0, 6))),
        "sample_id.pkl": np.arange(5),
        "sample_topics.pkl": sparse.csr_matrix(topics),
        "topics_names.pkl": np.array(["C11", "CCAT", "ECAT", "GCAT", "MCAT"], object),
    }
    Path("cache/RCV1").mkdir(parents=True)
    for name, content in files.items():
        joblib.dump(content, _pkl_filepath("cache/RCV1", name))
    dataset = load_source("rcv1")
    assert [dataset.labels.best.names[code] for code in dataset.labels.best.codes] == ["CCAT", "MCAT", "GCAT"]
    assert dataset.features.sparse.values.tolist() == [1, 3, 5]
    assert "3 rows" in otree("datasets fetch rcv1").stdout


def test_with_no_network_the_user_learns_what_to_do_instead(otree):
    assert "otree datasets fetch rcv1" in otree("run configs/rcv1.yaml", code=2).stderr
    assert "--datasets FILE" in otree("datasets fetch rcv1", code=2).stderr
    assert (
        "Could not download openml:61" in otree("compare --algos offset --datasets openml:61", code=2).stderr
    )


def test_openml_sets_use_their_own_target(monkeypatch):
    frame = pd.DataFrame({"kind": pd.Categorical(list("abab")), "size": [1.5, 2, np.nan, 4]})
    monkeypatch.setattr(datasets, "fetch_openml", lambda **_: Bunch(frame=frame, target_names=["kind"]))
    dataset = load_source("openml:61")
    assert (dataset.labels.best.names, list(dataset.features.columns)) == (["a", "b"], ["size"])


def test_another_openml_target_is_no_feature(monkeypatch):
    frame = pd.DataFrame({"kind": list("abab"), "shade": list("xxyy"), "size": [1.5, 2, 3, 4]})
    found = Bunch(frame=frame, target_names=["kind", "shade"])
    monkeypatch.setattr(datasets, "fetch_openml", lambda **_: found)
    for label, names in ((None, ["a", "b"]), ("shade", ["x", "y"])):
        dataset = load_source("openml:1", Reading(label=label))
        assert (dataset.labels.best.names, list(dataset.features.columns)) == (names, ["size"])


def test_a_sparse_openml_set_stays_sparse(monkeypatch):
    def fetch(as_frame, **_):
        assert as_frame == "auto"  # scikit-learn refuses to make a frame of a sparse set.
        targets = np.array([["a", "x"], ["b", "x"], ["a", "y"]], object)
        matrix = sparse.csr_matrix(np.diag([1.0, 2, 3]))
        return Bunch(frame=None, data=matrix, target=targets, target_names=["kind", "shade"])

    monkeypatch.setattr(datasets, "fetch_openml", fetch)
    dataset = load_source("openml:1", Reading(label="shade"))
    assert (dataset.labels.best.names, dataset.labels.best.codes.tolist()) == (["x", "y"], [0, 0, 1])
    assert dataset.features.sparse.values.tolist() == [1, 2, 3]

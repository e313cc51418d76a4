"""The real loading code, on a cache laid out as scikit-learn does it, and with its downloader faked."""

import hashlib
import io
from pathlib import Path
from urllib.error import URLError
from urllib.response import addinfourl

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.datasets import _arff_parser, _openml, _rcv1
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
    about = {"default_target_attribute": "kind"}
    monkeypatch.setattr(datasets, "fetch_openml", lambda **_: Bunch(frame=frame, details=about))
    dataset = load_source("openml:61")
    assert (dataset.labels.best.names, list(dataset.features.columns)) == (["a", "b"], ["size"])


def test_another_openml_target_is_no_feature(monkeypatch):
    frame = pd.DataFrame({"kind": list("abab"), "shade": list("xxyy"), "size": [1.5, 2, 3, 4]})
    found = Bunch(frame=frame, details={"default_target_attribute": "kind,shade"})
    monkeypatch.setattr(datasets, "fetch_openml", lambda **_: found)
    for label, names in ((None, ["a", "b"]), ("shade", ["x", "y"])):
        dataset = load_source("openml:1", Reading(label=label))
        assert (dataset.labels.best.names, list(dataset.features.columns)) == (names, ["size"])


SPARSE_ARFF = """@relation r
@attribute row numeric
@attribute x numeric
@attribute kind {a,b}
@attribute y numeric
@attribute shade numeric
@data
""" + "".join(f"{{0 {n},1 2}}\n{{0 {n},2 b,3 5,4 1}}\n" for n in range(20))


@pytest.fixture
def sparse_openml(monkeypatch):
    """scikit-learn's own download and cache, with fakes of OpenML's answers."""
    about = {"status": "active", "format": "Sparse_ARFF", "description": "", "file_id": "7"}
    about |= {"url": "https://openml.invalid/data/v1/download/7/r.arff", "default_target_attribute": "kind"}
    about |= {"md5_checksum": hashlib.md5(SPARSE_ARFF.encode()).hexdigest()}
    columns = [
        {
            "index": str(index),
            "name": name,
            "data_type": "nominal" if name == "kind" else "numeric",
            "is_target": str(name == "kind").lower(),
            "is_ignore": "false",
            "is_row_identifier": str(name == "row").lower(),
            "number_of_missing_values": "0",
        }
        for index, name in enumerate(["row", "x", "kind", "y", "shade"])
    ]
    monkeypatch.setattr(_openml, "_get_data_description_by_id", lambda *_, **__: dict(about))
    monkeypatch.setattr(_openml, "_get_data_features", lambda *_, **__: columns)
    monkeypatch.setattr(_openml, "urlopen", lambda _: addinfourl(io.BytesIO(SPARSE_ARFF.encode()), {}, ""))


@pytest.mark.parametrize("stale", [0, 1, 7.5])
def test_an_omitted_label_of_a_sparse_openml_set_is_the_first_value(sparse_openml, monkeypatch, stale):
    monkeypatch.setattr(_arff_parser, "_sparse_data_to_array", lambda *_: np.full((40, 1), stale))
    dataset = load_source("openml:1")
    assert (dataset.labels.best.names, dataset.labels.best.codes.tolist()) == (["a", "b"], [0, 1] * 20)
    assert dataset.features.sparse.values.tolist() == [2, 5, 1] * 20


def test_any_attribute_of_a_sparse_openml_set_may_be_its_label(sparse_openml):
    dataset = load_source("openml:1", Reading(label="shade", drop=["y"]))
    assert (dataset.labels.best.names, dataset.labels.best.codes.tolist()) == (["0", "1"], [0, 1] * 20)
    assert dataset.features.sparse.values.tolist() == [2] * 20

"""Data sets that scikit-learn downloads: RCV1 and OpenML."""

import contextlib
import socket
from collections.abc import Iterator
from dataclasses import replace
from http.client import HTTPException

import numpy as np
from sklearn import datasets

from otree_cli.core.arrays import TEXT, SparseRows, as_rows
from otree_cli.core.errors import InputError, check_choice
from otree_cli.core.threads import quiet_libraries
from otree_cli.features.columns import Categories
from otree_cli.features.selection import Features, Selection
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table, from_frame
from otree_cli.simulation.catalogue import cache_folder, rcv1_is_cached
from otree_cli.simulation.dataset import Dataset, labelled_set

TOP_TOPICS = ["CCAT", "ECAT", "GCAT", "MCAT"]
_WITHOUT_RCV1 = (
    "With no network, copy a filled cache and point OTREE_DATA_DIR at it, or give an svmlight file with "
    "--datasets FILE; configs/banditron.yaml needs no download."
)


def load_rcv1(*, download: bool = False) -> Dataset:
    """The documents that have exactly one of the four top-level topics."""
    if not download and not rcv1_is_cached():
        raise InputError(f"rcv1 is not in {cache_folder()}. Run `otree datasets fetch rcv1`. {_WITHOUT_RCV1}")
    with _fetching("rcv1", _WITHOUT_RCV1):
        corpus = datasets.fetch_rcv1(data_home=cache_folder(), download_if_missing=download, n_retries=1)
    topics = corpus.target[:, [list(corpus.target_names).index(topic) for topic in TOP_TOPICS]].toarray()
    single = np.flatnonzero(topics.sum(axis=1) == 1)
    matrix = corpus.data[single]
    rows = SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)
    return Dataset(Features(len(single), {}, rows), Categories(TOP_TOPICS, topics[single].argmax(axis=1)))


def load_openml(identifier: str, label: str | None, selection: Selection) -> Dataset:
    name = f"openml:{identifier}"
    if not identifier.isdecimal():
        raise InputError(f"{name}: expected the number of an OpenML data set, such as openml:61.")
    number = int(identifier)
    with _fetching(name, "With no network, save it elsewhere as ARFF or CSV and give that file's path."):
        found = datasets.fetch_openml(data_id=number, data_home=cache_folder(), as_frame="auto", n_retries=1)
    target = label or next(iter(found.target_names), None)
    if found.frame is None:  # A sparse set.
        targets = np.reshape(found.target, (found.data.shape[0], -1)).T
        check_choice(f"label of {name}", target, found.target_names)
        labels = {"label": targets[found.target_names.index(target)].astype(str).astype(TEXT)}
        table = Table(name, labels, np.arange(targets.shape[1]), "row", sparse=as_rows(found.data.tocsr()))
        return labelled_set(table, None, selection)
    # The other targets would give the label away.
    others = [other for other in found.target_names if fold(other) != fold(target or "")]
    selection = replace(selection, drop=[*selection.drop, *others])
    return labelled_set(from_frame(found.frame, name), target, selection)


@contextlib.contextmanager
def _fetching(name: str, remedy: str) -> Iterator[None]:
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(10)  # scikit-learn sets none, and would wait for ever on a silent network.
    try:
        with quiet_libraries():
            yield
    except (OSError, HTTPException) as error:
        raise InputError(f"Could not download {name} ({error}). {remedy}") from error
    except (ValueError, EOFError, KeyError) as error:
        raise InputError(f"Could not load {name} into {cache_folder()} ({error}).") from error
    finally:
        socket.setdefaulttimeout(timeout)

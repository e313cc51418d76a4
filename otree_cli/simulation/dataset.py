"""Labelled sets, from which logs are simulated: read from a table, or downloaded by scikit-learn."""

import contextlib
import hashlib
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from http.client import HTTPException

import numpy as np

from otree_cli.core.arrays import TEXT, SparseRows, as_rows
from otree_cli.core.errors import InputError, check_choice, listing
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.core.threads import quiet_libraries
from otree_cli.features.columns import Categories, read_labels
from otree_cli.features.selection import Features, Selection, select_features
from otree_cli.io.spelling import fold, similar_labels
from otree_cli.io.table import Table, from_frame
from otree_cli.simulation.catalogue import cache_folder, rcv1_is_cached

TOP_TOPICS = ["CCAT", "ECAT", "GCAT", "MCAT"]
_WITHOUT_RCV1 = (
    "With no network, copy a filled cache and point OTREE_DATA_DIR at it, or give an svmlight file with "
    "--datasets FILE; configs/banditron.yaml needs no download."
)


@dataclass(frozen=True)
class Dataset:
    features: Features
    labels: Categories
    left_out: dict[str, str] = field(default_factory=dict)
    label_column: str = "label"
    reading: tuple[str, ...] = ()
    """Notices on how the file was read."""

    def __len__(self) -> int:
        return len(self.features)

    def notices(self) -> list[str]:
        """How the columns were read."""
        notices = [f"the label is {self.label_column!r}, with {len(self.labels.names):,} classes"]
        notices += [notice.rstrip(".") for notice in self.reading]
        if self.left_out:
            notices.append("left out " + listing(f"{name!r} ({why})" for name, why in self.left_out.items()))
        if similar := similar_labels(self.labels.names):
            notices.append(f"the labels {similar}")
        return notices

    def encoding_notices(self) -> list[str]:
        """How they are turned into numbers for a learner."""
        columns = self.features.columns.values()
        notices = []
        if texts := sum(isinstance(column, Categories) for column in columns):
            notices.append(f"{texts} text column(s) are one-hot encoded")
        if gaps := sum(np.isnan(column).any() for column in columns if not isinstance(column, Categories)):
            notices.append(f"missing numbers in {gaps} column(s) become the training median, with a flag")
        return notices

    def checksum(self) -> str:
        """Of the content as learners get it, so that saving the file another way changes nothing."""
        digest = hashlib.sha256()
        for column in (*self.features.columns.values(), self.labels):
            if isinstance(column, Categories):
                digest.update(repr(column.names).encode() + column.codes.astype("<i8").tobytes())
            else:
                digest.update(column.astype("<f8").tobytes())
        if (rows := self.features.sparse) is not None:
            for array in (rows.indptr, rows.indices, rows.values):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def labelled_set(table: Table, label: str | None, selection: Selection) -> Dataset:
    """The label is the last column unless one is named."""
    if table.sparse is not None and "label" not in table.columns:
        raise InputError(f"{table.source} is a log, not a labelled set. Use `otree fit` on it.")
    name = list(table.columns)[-1] if label is None else table.require(label, " for the label")
    labels = read_labels(table, name)
    if len(missing := np.flatnonzero(labels.codes < 0)):
        raise InputError(
            f"{table.place(missing)}: the label {name!r} is missing. Remove or label these rows."
        )
    remedy = "Name the right column with --label."
    if len(labels.names) < 2:
        only = labels.names[0]
        raise InputError(f"{table.source}: the label {name!r} has one class only, {only!r}. {remedy}")
    check_limit(f"{table.source}, label {name!r}", len(labels.names), MAX_ACTIONS, "classes", remedy)
    if len(labels.names) > max(10, 0.5 * len(labels)):
        found = f"column {name!r} has {len(labels.names):,} values in {len(labels):,} rows"
        raise InputError(f"{table.source}: {found}, so it is no class label. {remedy}")
    features, left_out = select_features(table, replace(selection, words=False), [name])
    return Dataset(features, labels, left_out, name, tuple(table.notices.values()))


def load_rcv1(*, download: bool = False) -> Dataset:
    """The documents that have exactly one of the four top-level topics."""
    from sklearn.datasets import fetch_rcv1

    if not download and not rcv1_is_cached():
        raise InputError(f"rcv1 is not in {cache_folder()}. Run `otree datasets fetch rcv1`. {_WITHOUT_RCV1}")
    with _fetching("rcv1", _WITHOUT_RCV1):
        corpus = fetch_rcv1(data_home=cache_folder(), download_if_missing=download, n_retries=1)
    topics = corpus.target[:, [list(corpus.target_names).index(topic) for topic in TOP_TOPICS]].toarray()
    single = np.flatnonzero(topics.sum(axis=1) == 1)
    matrix = corpus.data[single]
    rows = SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)
    return Dataset(Features(len(single), {}, rows), Categories(TOP_TOPICS, topics[single].argmax(axis=1)))


def load_openml(identifier: str, label: str | None, selection: Selection) -> Dataset:
    from sklearn.datasets import fetch_openml

    name = f"openml:{identifier}"
    if not identifier.isdecimal():
        raise InputError(f"{name}: expected the number of an OpenML data set, such as openml:61.")
    with _fetching(name, "With no network, save it elsewhere as ARFF or CSV and give that file's path."):
        found = fetch_openml(data_id=int(identifier), data_home=cache_folder(), as_frame="auto", n_retries=1)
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

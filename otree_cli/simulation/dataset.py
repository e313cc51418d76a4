"""A labelled set, from which logs are simulated."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np

from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.features.columns import Categories, read_labels
from otree_cli.features.selection import Features, Selection, select_features
from otree_cli.io.spelling import similar_labels
from otree_cli.io.table import Table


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

"""A table of the actions' own features, which all rows of a log share."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import ActionFeatures, SparseRows
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.features.cells import CellEncoder
from otree_cli.features.columns import read_labels
from otree_cli.features.encoding import Encoder, fit_encoder
from otree_cli.features.selection import Selection, select_features
from otree_cli.io.spelling import match_labels, tidy
from otree_cli.io.table import Dialect, Table


@dataclass(frozen=True)
class Catalogue:
    names: tuple[str, ...]
    encoder: Encoder
    rows: SparseRows
    lasting: tuple[str, ...] = ()
    """The actions that a live policy keeps, however long they are not listed."""

    @property
    def is_open(self) -> bool:
        """Whether it is a live policy's, which takes in any new action."""
        return self.encoder.takes_new_columns

    def with_actions(self, names: Sequence[str]) -> "Catalogue":
        """A catalogue of these actions. A new one has no feature but its name."""
        if tuple(names) == self.names:
            return self
        places = np.array(match_labels(names, self.names))
        new = [name for name, place in zip(names, places.tolist(), strict=True) if place < 0]
        places[places < 0] = len(self.names) + np.arange(len(new))
        rows = SparseRows.join([self.rows, _names(new, self.encoder)])[places]
        return replace(self, names=tuple(names), rows=rows)

    def for_rows(self, count: int) -> ActionFeatures:
        return ActionFeatures(self.rows, np.zeros(count, np.int64), np.full(count, len(self.names)))

    def of_mappings(self, actions: Mapping[Hashable, Mapping[str, object]]) -> "Catalogue":
        """A catalogue of these actions. A known action that comes with no features keeps its old ones."""
        if not actions:
            raise InputError("There must be at least one action.")
        names = tuple(tidy(str(name)) for name in actions)
        if all(actions.values()):  # Adding the names to all rows at once is several times as quick.
            features = SparseRows.join([self._cells.encode(cells) for cells in actions.values()])
            return Catalogue(names, self.encoder, _with_names(features, names, self.encoder))
        rows = []
        for name, row, cells in zip(names, match_labels(names, self.names), actions.values(), strict=True):
            keeps = row >= 0 and not cells
            rows.append(
                self.rows[row : row + 1]
                if keeps
                else _with_names(self._cells.encode(cells), [name], self.encoder)
            )
        return Catalogue(names, self.encoder, SparseRows.join(rows))

    @cached_property
    def _cells(self) -> CellEncoder:
        return CellEncoder(self.encoder, Dialect())

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_cells"}

    def is_consistent(self) -> bool:
        return self.rows.is_consistent() and len(self.rows) == len(self.names)


def split_action_names(table: Table) -> tuple[tuple[str, ...], Table]:
    """The actions that the first column names, sorted, and the other columns in that order."""
    name = next(iter(table.columns))
    labels = read_labels(table, name)
    check_limit(table.source, len(table), MAX_ACTIONS, "actions")
    if len(bad := np.flatnonzero((labels.codes < 0) | (np.append(labels.counts(), 0)[labels.codes] > 1))):
        raise InputError(f"{table.place(bad)}: each row needs its own action in the first column, {name!r}.")
    others = {column: cells for column, cells in table.columns.items() if column != name}
    return tuple(labels.names), replace(table, columns=others).take(np.argsort(labels.codes))


def read_catalogue(table: Table, earlier: Catalogue | None = None) -> Catalogue:
    """Read a table whose first column names the actions. An `earlier` catalogue's encoder is reused."""
    names, table = split_action_names(table)
    if earlier:
        encoder = earlier.encoder
    else:
        encoder = fit_encoder(select_features(table, Selection(), [], whole=False)[0], "hashed")
    rows = _with_names(encoder.encode(encoder.read(table)), names, encoder)
    return Catalogue(names, encoder, rows)


def _with_names(rows: SparseRows, names: Sequence[str], encoder: Encoder) -> SparseRows:
    """Add each action's name as a feature, for what its other features do not explain."""
    return SparseRows.side_by_side([rows, _names(names, encoder)], len(names))


def _names(names: Sequence[str], encoder: Encoder) -> SparseRows:
    return SparseRows.one_hot(np.array(encoder.name_hashes(names), np.uint32))

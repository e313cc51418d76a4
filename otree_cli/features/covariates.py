"""What a model of rewards or propensities may use: the features, the time, and which actions are allowed."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.log import Log
from otree_cli.features.binning import Binned, Binning, Cells
from otree_cli.features.dates import as_seconds, counts_time
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.selection import Features

_MOST_BARRED = 32
"""Only the first so many actions get a column that says whether a row allows them."""


@dataclass(frozen=True)
class Covariates:
    """Bins the covariates of any rows as it did those of one log."""

    sparse: Binning | None
    """For sparse features, which an encoder gives as a matrix."""
    more: Binning
    has_clock: bool
    """Whether the time has hours and weekdays, which may steer the action even if they are no features."""

    @classmethod
    def of(cls, log: Log[Features], encoded: Any) -> Self:
        """`encoded` is what an `Encoder` for bins made of the log's features."""
        sparse = None if isinstance(encoded, Binned) else Binning.of_matrix(encoded)
        has_clock = log.times is not None and counts_time(log.times)
        return cls(sparse, Binning.of(_more(log, has_clock)), has_clock)

    def apply(self, log: Log[Features], encoded: Any) -> Log[Binned]:
        binned: Binned = self.sparse.apply_to_matrix(encoded) if self.sparse else encoded
        if len(self.more.edges):
            binned = binned.beside(self.more.apply(Cells(len(log), _more(log, self.has_clock))))
        return log.with_features(binned)


def with_covariates(log: Log[Features], encoded: Any = None) -> Log[Binned]:
    """The log with its covariates in place of its features, which may be `encoded` as bins already."""
    encoded = fit_encoder(log.features, "bins").encode(log.features) if encoded is None else encoded
    return Covariates.of(log, encoded).apply(log, encoded)


def _more(log: Log[Features], has_clock: bool) -> Floats:
    """The time and the allowed actions, as columns by rows. Of many, the first allowed one tells most."""
    columns: list[Any] = [] if log.times is None else [log.times]
    if has_clock:
        hours = as_seconds(columns[0]) // 3600
        columns += [hours % 24, hours // 24 % 7]
    if log.allowed is not None:
        columns += [*log.allowed[:, :_MOST_BARRED].T]
        if log.action_count > _MOST_BARRED:
            columns += [log.allowed.argmax(axis=1), np.count_nonzero(log.allowed, axis=1)]
    return np.array(columns, np.float64).reshape(len(columns), len(log))

"""Whether rows are sorted or grouped by a column, as `ORDER BY` or a union of two queries leaves them."""

import numpy as np

from otree_cli.core.arrays import Array

_LEAST_CHANGES = 10
_SORTED_SHARE = 0.2
"""Values are sorted if they change less than this share as often as in a shuffled order."""


class Sortedness:
    """Counts how a column's values change from row to row, in any number of chunks.

    In a random order, or along a trend, they fall about as often as they rise, and the rows with any one
    value lie scattered. Two values are watched for that: 0, and the first row's.
    """

    def __init__(self) -> None:
        self._last: Array = np.zeros(0)
        self._rows = self._rises = self._falls = 0
        self._counts, self._changes = np.zeros((2, 2))

    def add(self, values: Array) -> "Sortedness":
        if not self._rows:
            self._watched = np.array([[0], [values[0]]])
        joined = np.concatenate([self._last, values])
        self._rises += int((joined[1:] > joined[:-1]).sum())
        self._falls += int((joined[1:] < joined[:-1]).sum())
        matches = joined == self._watched
        self._counts += np.count_nonzero(matches[:, len(self._last) :], axis=1)
        self._changes += np.count_nonzero(np.diff(matches), axis=1)
        self._rows += len(values)
        self._last = values[-1:]
        return self

    def is_sorted(self, independent: float = 1.0) -> bool:
        """`independent` is the share of the rows that begin a unit, whose other rows may repeat them."""
        fewer, more = sorted((self._rises, self._falls))
        shuffled = np.append(2 * self._counts * (1 - self._counts / self._rows), more) * independent
        found = np.append(self._changes, fewer)
        return bool(((shuffled > _LEAST_CHANGES) & (found < _SORTED_SHARE * shuffled)).any())

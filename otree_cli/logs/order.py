"""Whether rows are sorted or grouped by a column, as `ORDER BY` or a union of two queries leaves them."""

import numpy as np

from otree_cli.core.arrays import Array

_FIRST_ROWS = 200
_LEAST_CHANGES = 10
_SORTED_SHARE = 0.2
"""Values are sorted if they change less than this share as often as in a shuffled order."""


class Sortedness:
    """Counts how a column's values change from row to row, in any number of chunks.

    In a random order, or along a trend, they fall about as often as they rise, and the rows with any one
    value lie scattered. Three sets of values are watched for that: 0, the first row's, and the range of the
    first rows'.
    """

    def __init__(self) -> None:
        self._last: Array = np.zeros(0)
        self._rows = self._rises = self._falls = 0
        self._counts, self._changes = np.zeros((2, 3))

    def add(self, values: Array) -> "Sortedness":
        if not self._rows:
            self._lows = np.array([[0], [values[0]], [values[:_FIRST_ROWS].min()]])
            self._highs = np.array([[0], [values[0]], [values[:_FIRST_ROWS].max()]])
        joined = np.concatenate([self._last, values])
        self._rises += int((joined[1:] > joined[:-1]).sum())
        self._falls += int((joined[1:] < joined[:-1]).sum())
        matches = (self._lows <= joined) & (joined <= self._highs)
        self._counts += np.count_nonzero(matches[:, len(self._last) :], axis=1)
        self._changes += np.count_nonzero(np.diff(matches), axis=1)
        self._rows += len(values)
        self._last = values[-1:]
        return self

    def is_sorted(self, independent: float = 1.0, *, in_time: bool = False) -> bool:
        """`independent` is the share of the rows that begin a unit, whose other rows may repeat them.

        For rows `in_time`, it is no sign that the values leave their first range: the times have changed.
        """
        fewer, more = sorted((self._rises, self._falls))
        shuffled = np.append(more, 2 * self._counts * (1 - self._counts / self._rows)) * independent
        found = np.append(fewer, self._changes)
        signs = (shuffled > _LEAST_CHANGES) & (found < _SORTED_SHARE * shuffled)
        return bool(signs[: 3 if in_time else 4].any())

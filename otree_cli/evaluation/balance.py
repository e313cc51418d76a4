"""The balance check: given true propensities, nothing known before the action predicts it.

For each action, a row's weight is 1 / propensity if it took the action, and else 0. Its mean is 1 in any
set of rows that the features or the time pick out. The check tries ranges of each column, corners of
each pair, and ranges of a fitted linear score. Hoeffding's bound then gives each gap's chance.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from otree_cli.core.arrays import Array, Bools, Floats, Ints, SparseRows, unique
from otree_cli.core.log import Log
from otree_cli.features.columns import Categories
from otree_cli.features.selection import Column

_FALSE_ALARMS = 0.02
"""The false alarm rate by Hoeffding's bound, which overstates it about tenfold."""
_LEAST_GAP = 0.05
"""A mean weight nearer to 1 is put down to rounded propensities, however large the log."""
_MOST_ACTIONS = 12
_MOST_PAIRED = 24
_MOST_CATEGORIES = 40
_BINS = 12
_Region = tuple[tuple[str, ...], Bools]
"""The columns that pick some rows out, and those rows."""


@dataclass(frozen=True)
class Gap:
    """An action whose mean weight is off 1 in some rows. With no `columns`, those are all rows."""

    columns: tuple[str, ...]
    action: int
    mean_weight: float
    evidence: float
    rows: Bools


def find_gaps(log: Log[Any], columns: Mapping[str, Column], design_effect: float) -> list[Gap]:
    """The clearest excess and shortfall in each column, the clearest first."""
    counts = np.bincount(log.actions, minlength=log.action_count)
    actions = [int(a) for a in np.argsort(-counts, kind="stable")[:_MOST_ACTIONS] if counts[a]]
    weights = np.array([(log.actions == action) / log.propensities for action in actions])
    test = _BalanceTest(actions, weights, log.mask.T[actions], design_effect, len(columns))
    gaps = test.in_ranges((), np.zeros(len(log), np.intp), ordered=False)
    numbers = {}
    for name, column in columns.items():
        if isinstance(column, Categories):
            ranks = np.argsort(np.argsort(-np.bincount(column.codes + 1), kind="stable"))
            codes = np.minimum(ranks[column.codes + 1], _MOST_CATEGORIES)
            gaps += test.in_ranges((name,), codes, ordered=False)
            numbers[name] = (codes == 0).astype(np.float32)
        else:
            codes = _bins(column)
            gaps += test.in_ranges((name,), codes, ordered=True)
            numbers[name] = codes.astype(np.float32)
    if not gaps and len(numbers) > 1:
        matrix = np.array(list(numbers.values()))
        matrix -= matrix.mean(axis=1, keepdims=True)
        first_half = (np.arange(len(log)) if log.units is None else log.units) % 2 == 0
        gaps = test.in_corners(list(numbers), matrix[:_MOST_PAIRED] > 0)
        gaps += test.in_linear_score(list(numbers), matrix[:200], first_half)
    return sorted(gaps, key=lambda gap: -gap.evidence)


def sparse_columns(rows: SparseRows, most: int = 24) -> dict[str, Column]:
    """The commonest sparse features, as dense columns."""
    indices, counts = np.unique(rows[0:500].indices, return_counts=True)
    common = np.sort(indices[np.argsort(-counts, kind="stable")[:most]])
    cells = np.flatnonzero(np.isin(rows.indices & 0xFFFF, common & 0xFFFF, kind="table"))
    cells = cells[np.isin(rows.indices[cells], common)]
    matrix = np.zeros((len(common), len(rows)))
    owners = np.searchsorted(rows.indptr, cells, "right") - 1
    matrix[np.searchsorted(common, rows.indices[cells]), owners] = rows.values[cells]
    return {f"feature {index}": column for index, column in zip(common, matrix, strict=True)}


def _bins(values: Floats) -> Ints:
    """Each value's quantile bin. A value that many rows share has a bin to itself, as NaN has."""
    sample = np.sort(values[:: 1 + len(values) // 2000])
    sample = sample[~np.isnan(sample)]
    if not len(sample):
        return np.isnan(values).astype(np.intp)
    edges = sample[((len(sample) - 1) * np.r_[0.02, 1:_BINS, _BINS - 0.02] / _BINS).astype(int)]
    ties = np.searchsorted(sample, edges, "right") - np.searchsorted(sample, edges)
    shared = edges[ties > 0.02 * len(sample)]
    edges = unique(np.r_[edges, np.nextafter(shared, -np.inf), np.inf])
    codes = np.zeros(len(values), np.uint8)
    for edge in edges:  # Quicker than a search, which mispredicts at each step.
        codes += ~(values <= edge)
    return codes.astype(np.intp)


class _BalanceTest:
    def __init__(
        self, actions: list[int], weights: Floats, allowed: Bools, design_effect: float, columns: int
    ) -> None:
        self._actions = actions
        self._weights = weights
        self._allowed = allowed
        self._design_effect = design_effect
        self._largest = weights.max(axis=1, keepdims=True)
        tries = 2 * len(actions) * (1 + 25 * columns + 2 * min(columns, _MOST_PAIRED) ** 2)
        self._threshold = math.log(tries / _FALSE_ALARMS)

    def in_ranges(
        self, names: tuple[str, ...], codes: Ints, *, ordered: bool, among: Bools | None = None
    ) -> list[Gap]:
        size = int(codes.max()) + 1
        cells = np.eye(size, dtype=bool)
        if ordered:
            firsts, lasts = np.triu_indices(size)
            cells = (firsts[:, None] <= np.arange(size)) & (np.arange(size) <= lasts[:, None])
        weights = self._weights if among is None else self._weights * among
        allowed = self._allowed if among is None else self._allowed & among
        sums = np.array([np.bincount(codes, row, size) for row in weights])
        if among is None and allowed.all():
            counts = np.bincount(codes)[None]
        else:
            counts = np.array([np.bincount(codes, row, size) for row in allowed])
        return self._clearest(sums @ cells.T, counts @ cells.T, lambda cell: (names, cells[cell][codes]))

    def in_corners(self, names: list[str], high: Bools) -> list[Gap]:
        sides = np.vstack([high, ~high])
        matrix = sides.astype(np.float32)

        def summed(weights: Floats | Bools) -> Floats:
            rows = matrix.compress(weights > 0, axis=1)
            rows *= np.sqrt(weights[weights > 0], dtype=np.float32)
            return np.asarray((rows @ rows.T).ravel())

        def describe(cell: int) -> _Region:
            one, other = divmod(cell, len(sides))
            return (names[one % len(high)], names[other % len(high)]), sides[one] & sides[other]

        allowed = self._allowed[:1] if self._allowed.all() else self._allowed
        counts = [summed(row) for row in allowed]
        return self._clearest(np.array([summed(row) for row in self._weights]), np.array(counts), describe)

    def in_linear_score(self, names: list[str], matrix: Floats, used: Bools) -> list[Gap]:
        """Gaps along a score fitted on the `used` rows, for an imbalance that many columns share."""
        inputs = matrix[:, used] / np.maximum(matrix.std(axis=1, keepdims=True), 1e-6)
        targets = (self._weights - self._allowed)[:, used] / np.sqrt(self._largest)
        penalty = 0.01 * (1 + used.sum()) * np.eye(len(inputs))
        slopes = np.linalg.solve(inputs @ inputs.T + penalty, inputs @ targets.T)
        slope = slopes[:, np.abs(slopes).sum(axis=0).argmax()]
        leading = tuple(names[n] for n in np.argsort(-np.abs(slope))[:3])
        scores = (slope / np.maximum(matrix.std(axis=1), 1e-6)) @ matrix
        return self.in_ranges(leading, _bins(scores), ordered=True, among=~used)

    def _clearest(self, sums: Floats, counts: Array, describe: Callable[[int], _Region]) -> list[Gap]:
        means = np.where(counts > 0, sums / np.maximum(counts, 1), 1)
        observed = np.clip(means / self._largest, 1e-12, 1 - 1e-12)
        expected = np.clip(1 / self._largest, 1e-12, 1 - 1e-12)
        divergence = observed * np.log(observed / expected)
        divergence += (1 - observed) * np.log((1 - observed) / (1 - expected))
        evidence = divergence * counts / self._design_effect
        gaps = []
        for off in (means > 1 + _LEAST_GAP, means < 1 - _LEAST_GAP):
            action, cell = np.unravel_index((evidence * off).argmax(), evidence.shape)
            if (evidence * off)[action, cell] > self._threshold:
                names, rows = describe(int(cell))
                mean_weight = float(means[action, cell])
                gaps.append(Gap(names, self._actions[action], mean_weight, evidence[action, cell], rows))
        return gaps

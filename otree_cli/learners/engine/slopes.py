"""Ridge regression on the binned numbers, with each column's penalty set by its evidence."""

from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.compiling import kernel
from otree_cli.core.instructions import empty, zeros
from otree_cli.features.binning import Binned
from otree_cli.learners.engine.actions import Actions

_ROUNDS = 5
_POOLING = 0.5
"""A column's prior variance is pulled toward that of all columns, as by this many more slopes."""
_LEAST_SIGNAL = 0.3
"""The slopes' least variance, over that of their estimates. A faint signal's evidence is itself noise."""
_MOST_WORK = 3e9
"""Actions times columns cubed. Past it, only the columns that go most with the residuals get a slope."""


@dataclass(frozen=True)
class Slopes:
    columns: Ints
    weights: Floats
    """Of shape (outputs, columns)."""

    def times(self, factor: float) -> "Slopes":
        return replace(self, weights=self.weights * np.float32(factor))

    def outputs(self, rows: Binned) -> Floats:
        """Of shape (outputs, rows)."""
        return _weighted_sums(self.weights, rows.numbers()[self.columns])

    def is_sound(self, columns: int) -> bool:
        return self.weights.dtype == np.float32 and self.weights.shape[1:] == self.columns.shape


class SlopeFit:
    """A level and slopes for each action while they are fitted, in turn with the other effects."""

    def __init__(self, rows: Binned, actions: Actions, residuals: Floats) -> None:
        self._actions = actions
        # Each action's rows lie together, with a last input of 1 for the level.
        self._order = np.argsort(actions.logged.astype(np.int16), kind="stable")
        ends = np.bincount(actions.logged, minlength=actions.count).cumsum().tolist()
        self._parts = [slice(start, end) for start, end in zip([0, *ends[:-1]], ends, strict=True)]
        self._columns = np.arange(len(rows.values), dtype=np.int32)
        self._inputs = _inputs(rows.bins, rows.values, self._columns, self._order)
        if len(self._columns) > (most := int((_MOST_WORK / actions.count) ** (1 / 3))):
            fits = (self._products(residuals) ** 2).sum(axis=0) / (self._inputs.var(axis=1) + 1e-9)
            self._columns = np.sort(np.argsort(-fits[:-1])[:most]).astype(np.int32)
            self._inputs = self._inputs[[*self._columns, -1]]
        inputs = (self._inputs[:, part] for part in self._parts)
        self._grams = np.array([part @ part.T for part in inputs], np.float64)
        self._weights = np.zeros((actions.count, len(self._inputs)))
        self._variances = np.full(len(self._columns), 0.01)

    @property
    def term(self) -> Slopes:
        return Slopes(self._columns, self._weights[:, :-1].astype(np.float32))

    @property
    def levels(self) -> Floats:
        return self._weights[:, -1]

    def sloped(self) -> Floats:
        """What the slopes give each row."""
        return self._logged(np.column_stack([self._weights[:, :-1], 0 * self.levels]))

    def _logged(self, weights: Floats) -> Floats:
        sums = np.empty(len(self._order), np.float32)
        pairs = zip(weights.astype(np.float32), self._parts, strict=True)
        sums[self._order] = np.concatenate([line @ self._inputs[:, part] for line, part in pairs])
        return sums

    def _products(self, residuals: Floats) -> Floats:
        ordered = residuals[self._order]
        return np.array([self._inputs[:, part] @ ordered[part] for part in self._parts], np.float64)

    def refit(self, residuals: Floats, noise: float) -> None:
        """Fit anew, and update the `residuals` in place. The variances follow MacKay's evidence updates."""
        count = self._actions.count
        products = self._products(residuals) + np.einsum("aij,aj->ai", self._grams, self._weights)
        sizes = self._grams[:, -1, -1]
        means = self._grams[:, -1, :-1] / np.maximum(sizes, 1)[:, None]
        grams = self._grams[:, :-1, :-1] - sizes[:, None, None] * means[:, :, None] * means[:, None, :]
        targets = products[:, :-1] - means * products[:, -1:]
        spread = noise
        if (likeness := self._actions.likeness) is not None:
            grams = np.tensordot(likeness, grams, 1)
            targets = likeness @ targets
            spread = noise * (likeness**2).sum() / likeness.sum()
        slopes = np.zeros_like(targets)
        floor = 1e-5 * sizes.max() + 1e-3  # The sums are in single precision.
        for _ in range(_ROUNDS if slopes.size else 0):
            penalties = spread / self._variances + floor
            inverses = np.linalg.inv(grams + np.diag(penalties))
            slopes = np.einsum("aij,aj->ai", inverses, targets)
            determined = (1 - penalties * np.einsum("aii->ai", inverses)).sum(axis=0).clip(0)
            squares = (slopes**2).sum(axis=0)
            if count > 1:
                determined *= 1 - 1 / count
                squares = ((slopes - slopes.mean(axis=0)) ** 2).sum(axis=0)
            least = (_LEAST_SIGNAL if count > 1 else 0.01) * spread * count / sizes.sum()
            pooled = max(squares.sum() / max(determined.sum(), 1e-9), least)
            self._variances = (squares + _POOLING * pooled) / (determined + _POOLING)
        levels = _shrunk_levels(
            products[:, -1] - sizes * (means * slopes).sum(axis=1), sizes, noise, likeness
        )
        weights = np.column_stack([slopes, levels])
        residuals -= self._logged(weights - self._weights)
        self._weights = weights


def _shrunk_levels(sums: Floats, sizes: Floats, noise: float, likeness: Floats | None) -> Floats:
    """Each action's mean, drawn toward those of like actions as far as the differences look like noise."""
    expected = np.full(len(sums), sums.sum() / max(sizes.sum(), 1))
    if likeness is not None:
        for _ in range(3):
            expected += likeness @ (sums - sizes * expected) / (likeness @ sizes + 1)
    gaps = sums - sizes * expected
    # Fewer than four means gain nothing from shrinking (James and Stein).
    excess = (gaps**2 / np.maximum(sizes, 1)).sum() - noise * max(int(np.count_nonzero(sizes)) - 3, 0)
    variance = max(excess, noise) / max(sizes.sum(), 1)
    return np.asarray(expected + gaps / (sizes + (noise / variance if len(sums) > 3 else 1)))


@kernel
def _inputs(bins: Array, values: Floats, columns: Ints, rows: Ints) -> Floats:
    inputs = empty((len(columns) + 1, len(rows)), np.float32)
    for position in range(len(rows)):
        inputs[-1, position] = 1
    for place, column in enumerate(columns):
        for position, row in enumerate(rows):
            inputs[place, position] = values[column, bins[column, np.uint64(row)]]
    return inputs


@kernel
def _weighted_sums(weights: Floats, numbers: Floats) -> Floats:
    """`weights @ numbers`, summed in one order, so that a row's result never depends on its batch."""
    sums = zeros((len(weights), numbers.shape[1]), np.float32)
    for output in range(len(weights)):
        for column in range(len(numbers)):
            for row in range(numbers.shape[1]):
                sums[output, row] += weights[output, column] * numbers[column, row]
    return sums

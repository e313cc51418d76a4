"""Smooth effects of one number, or of two columns together, on the differences between actions.

A surface is a sum of products of cosines in each number's rank. Its prior variance falls with their order.
One pass over the rows gives a histogram, and all else is done on that, so every pair can be tried.
"""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.compiling import kernel
from otree_cli.core.instructions import zeros
from otree_cli.features.binning import STEP, Binned
from otree_cli.learners.engine.actions import Actions
from otree_cli.learners.engine.solving import conjugate_gradients
from otree_cli.learners.engine.tree_kernels import GROUPS

_ORDERS = 7
_DECAYS = np.array([0.15, 0.35, 0.6])
"""By how much a cosine's prior variance may fall from one order to the next."""
_STRENGTHS = 3.0 ** np.arange(-1, 12)
"""The prior variances to try for the lowest order, over the variance of its estimate."""
_ODDS = 1.5
"""The log of the Bayes factor that a surface needs, beyond the log of the number that were tried."""
_MOST_PAIRED = 20
_MOST_CELLS = 3000
"""Pairs times actions that may be tried."""
_MOST_SURFACES = 16
_TRIAL_ROWS = 150_000
"""Pairs are tried on so many rows, and then fitted to all."""


@dataclass(frozen=True)
class Surface:
    one: int
    other: int
    """The two columns. A curve names one twice."""
    heights: Floats
    """Of shape (actions, groups of bins, groups of bins)."""

    def times(self, factor: float) -> "Surface":
        return replace(self, heights=self.heights * np.float32(factor))

    def outputs(self, rows: Binned) -> Floats:
        """Of shape (actions, rows)."""
        return self.heights.reshape(len(self.heights), -1).take(self._cells(rows), axis=1)

    def logged(self, rows: Binned, actions: Ints) -> Floats:
        return self.heights.take(actions * GROUPS**2 + self._cells(rows))

    def _cells(self, rows: Binned) -> Ints:
        return np.asarray(
            (rows.bins[self.one] // STEP).astype(np.int32) * GROUPS + rows.bins[self.other] // STEP
        )

    def is_sound(self, columns: int) -> bool:
        return self.heights.shape[1:] == (GROUPS, GROUPS)


class _Axis(NamedTuple):
    """Functions of a column or of the action, of shape (functions, values), and the order of each from 0."""

    functions: Floats
    orders: Ints

    @classmethod
    def smooth(cls, counts: Floats, most: int) -> "_Axis":
        """Cosines in the rank, made orthonormal for these counts of the values, and orthogonal to 1."""
        shares = counts / counts.sum()
        orders = np.arange(min(most + 1, int(np.count_nonzero(counts))))
        cosines = np.cos(np.pi * orders[:, None] * (shares.cumsum() - shares / 2))
        gram = (cosines * shares) @ cosines.T + 1e-3 * np.eye(len(orders))
        return cls(np.linalg.solve(np.linalg.cholesky(gram), cosines)[1:], orders[:-1])

    @classmethod
    def unordered(cls, counts: Floats) -> "_Axis":
        present = np.flatnonzero(counts)
        return cls(np.eye(len(counts))[present] - counts[present, None] / counts.sum(), 0 * present)


_FLAT = _Axis(np.ones((1, GROUPS)), np.zeros(1, np.int64))


def are_neighbours_alike(rows: Binned, residuals: Floats, actions: Actions, noise: float) -> bool:
    """Whether the columns' effects are as likely if they are smooth along the actions' scale as if not."""
    evidence = []
    for related in (actions, actions.on_scale(None)):
        fit = _SurfaceFit(rows, residuals, related, noise)
        evidence.append(np.logaddexp(0, fit.evidence([(column, column) for column in fit.columns])).sum())
    return bool(evidence[0] > evidence[1] - _ODDS)


def fit_surfaces(rows: Binned, residuals: Floats, actions: Actions, noise: float) -> list[Surface]:
    """The surfaces that the rows bear out. They are taken off the `residuals` in place."""
    if actions.count > _MOST_CELLS // 10:
        return []
    fit = _SurfaceFit(rows, residuals, actions, noise)
    numbers = [(column, column) for column in fit.columns if column < len(rows.values)]
    evidence = dict(zip(numbers, fit.add_best(numbers), strict=True))
    most = min(_MOST_PAIRED, int(np.sqrt(2 * _MOST_CELLS / actions.count)))
    paired = sorted(fit.columns, key=lambda column: -evidence.get((column, column), 0))[:most]
    fit.add_best(list(itertools.combinations(paired, 2)))
    if len(fit.surfaces) > 1:
        for pair in list(fit.surfaces):
            fit.refit(pair, 0.0)
    return list(fit.surfaces.values())


class _SurfaceFit:
    def __init__(self, rows: Binned, residuals: Floats, actions: Actions, noise: float) -> None:
        self._rows = rows
        self._residuals = residuals
        self._logged = actions.logged
        self._noise = noise
        self._action_axis = _Axis.unordered(np.ones(actions.count))
        if actions.count == 1:
            self._action_axis = _Axis(np.ones((1, 1)), np.zeros(1, np.int64))
        if actions.ranks is not None:
            functions, orders = _Axis.smooth(np.ones(actions.count), _ORDERS)
            self._action_axis = _Axis(functions[:, actions.ranks], orders)
        self._axes = {}
        for column, bins in enumerate(rows.bins[:, :20_000]):
            counts = np.bincount(bins // STEP, minlength=GROUPS).astype(np.float64)
            if np.count_nonzero(counts) > 1:
                is_number = column < len(rows.values)
                self._axes[column] = _Axis.smooth(counts, _ORDERS) if is_number else _Axis.unordered(counts)
        self.columns = list(self._axes)
        self.surfaces: dict[tuple[int, int], Surface] = {}

    def evidence(self, pairs: list[tuple[int, int]]) -> list[float]:
        """Each one's log Bayes factor, on the rows of the trial."""
        return [self._prior(self._axes_of(pair), self._histogram(pair, _TRIAL_ROWS))[0] for pair in pairs]

    def add_best(self, pairs: list[tuple[int, int]]) -> list[float]:
        """Fit those that have evidence, the strongest first. Returns each one's `evidence`."""
        needed = _ODDS + np.log(max(1, len(pairs)))
        evidence = self.evidence(pairs)
        for place in np.argsort(evidence)[::-1][:_MOST_SURFACES]:
            if evidence[place] > needed * min(1, _TRIAL_ROWS / len(self._rows)):
                self.refit(pairs[place], needed)
        return evidence

    def refit(self, pair: tuple[int, int], needed: float) -> None:
        if earlier := self.surfaces.pop(pair, None):
            self._residuals += earlier.logged(self._rows, self._logged)
        axes = self._axes_of(pair)
        sums, counts, _ = histogram = self._histogram(pair, len(self._rows))
        evidence, penalties, sizes = self._prior(axes, histogram)
        if evidence <= needed:
            return
        functions = [axis.functions for axis in axes]

        def heights(weights: Floats) -> Floats:
            return _along_axes(weights, [part.T for part in functions])

        weights = conjugate_gradients(
            lambda weights: _along_axes(counts * heights(weights), functions) + penalties * weights,
            lambda targets: targets / (sizes + penalties),
            _along_axes(sums, functions),
            steps=12,
        )
        self.surfaces[pair] = Surface(*pair, heights(weights).astype(np.float32))
        self._residuals -= self.surfaces[pair].logged(self._rows, self._logged)

    def _axes_of(self, pair: tuple[int, int]) -> list[_Axis]:
        one, other = pair
        return [self._action_axis, self._axes[one], _FLAT if one == other else self._axes[other]]

    def _histogram(self, pair: tuple[int, int], rows: int) -> Floats:
        one, other = (self._rows.bins[column] for column in pair)
        count = self._action_axis.functions.shape[1]
        sums = _histogram(one, other, self._logged, self._residuals[:rows], count)
        return sums.reshape(count, GROUPS, GROUPS, 3).transpose(3, 0, 1, 2)

    def _prior(self, axes: list[_Axis], histogram: Floats) -> tuple[float, Floats, Floats]:
        """The likeliest prior's log Bayes factor, and each function's penalty and sum of squares."""
        sums, counts, squares = histogram
        squared = [axis.functions**2 for axis in axes]
        sizes = _along_axes(counts, squared) + 1e-9
        # An outlier raises the variance of each function that it touches.
        variances = np.maximum(self._noise * sizes, _along_axes(squares, squared))
        scores = _along_axes(sums, [axis.functions for axis in axes]) ** 2 / variances
        orders = axes[0].orders[:, None, None] + axes[1].orders[:, None] + axes[2].orders
        evidence, decay, strength = _likeliest(scores.ravel(), orders.ravel(), _DECAYS, _STRENGTHS)
        if (
            len(axes[0].orders) == len(counts) > 1
        ):  # The actions' functions add up to 0, so one says nothing new.
            evidence *= 1 - 1 / len(counts)
        return evidence, sizes.mean() / (strength * decay**orders), sizes


def _along_axes(cube: Floats, matrices: list[Floats]) -> Floats:
    """The cube, with each of its three axes multiplied by a matrix."""
    first, second, third = matrices
    inner = second @ (cube @ third.T)
    return np.asarray((first @ inner.reshape(len(inner), -1)).reshape(-1, *inner.shape[1:]))


@kernel
def _likeliest(scores: Floats, orders: Ints, decays: Floats, strengths: Floats) -> tuple[float, float, float]:
    """The largest log Bayes factor of these squared z-scores, and the decay and strength that give it."""
    sums = zeros(3 * _ORDERS, np.float64)
    counts = zeros(3 * _ORDERS, np.float64)
    for place, order in enumerate(orders):
        sums[order] += scores[place]
        counts[order] += 1
    best = (-np.inf, 1.0, 1.0)
    for decay in decays:
        for strength in strengths:
            evidence = 0.0
            ratio = strength
            for order in range(len(sums)):
                evidence += (sums[order] * ratio / (1 + ratio) - counts[order] * np.log1p(ratio)) / 2
                ratio *= decay
            if evidence > best[0]:
                best = (evidence, decay, strength)
    return best


@kernel
def _histogram(one: Array, other: Array, actions: Ints, residuals: Floats, count: int) -> Floats:
    """By action and by the two columns' groups: the residuals' sum, their number and their squares."""
    sums = zeros((count * GROUPS * GROUPS, 3), np.float64)
    for row in range(len(residuals)):
        cell = np.uint64(actions[row]) * np.uint64(GROUPS) + np.uint64(one[row]) // np.uint64(STEP)
        cell = cell * np.uint64(GROUPS) + np.uint64(other[row]) // np.uint64(STEP)
        residual = np.float64(residuals[row])
        sums[cell, 0] += residual
        sums[cell, 1] += 1
        sums[cell, 2] += residual * residual
    return sums

"""The search for the policy tree that earns the most in a table of rewards (Zhou, Athey and Wager 2023).

Two levels are searched exactly over binned features, and more are added greedily. Each split is charged
about what it would gain on noise. Histograms have the shape (actions + 1, ..., bins), with counts last.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from otree_cli.algorithms.rule.histograms import (
    bin_codes,
    channels_of,
    column_sums,
    joint_histograms,
    pair_sums,
    single_histograms,
)
from otree_cli.algorithms.rule.policy import Columns, Leaf, Rule, Split
from otree_cli.core.arrays import Array, Bools, Floats, Ints, Matrix, dense, is_dense
from otree_cli.core.limits import LARGEST_NUMBER
from otree_cli.core.log import Log, best_allowed, usable_actions

MOST_SET_VALUES = 30
"""Whole numbers from 0 to below this are split as sets, and so are categories with no more values."""
_COUNTS = _GAP_BIN = -1
_BINS = 16
_FEW_VALUES = 12
_EDGE_ROWS = 30_000
_MOST_FEATURES = 40
_MOST_SPARSE = 200
_LEAST_ROWS = 10
_MANY_ROWS = 100_000
_TIE = 1e-9
_CUT_CHARGE = 1.0
_SET_CHARGE = 0.4
"""A split's charge, in standard errors of a node's sum. A set's is times sqrt(the number of values)."""
_PLAIN_FEATURES = 7
"""The charges were chosen on simulated logs with this many features, and grow with more."""
_FULL = 6
"""Up to this many values or actions, all subsets or pairs are tried."""


def searchable_columns(features: Matrix) -> Columns:
    """A matrix's columns; or of a sparse one, those that are filled the most."""
    if is_dense(features):
        return dict(enumerate(np.asfortranarray(features, np.float64).T))
    filled = np.bincount(features.indices, minlength=features.shape[1])
    names = np.argsort(-filled, kind="stable")[:_MOST_SPARSE]
    return dict(zip(names.tolist(), np.asfortranarray(dense(features[:, names]), np.float64).T, strict=True))


class TreeSearch:
    """Until a tree is finished, its splits go by the places of the columns, and not by their numbers."""

    def __init__(self, columns: Columns, rewards: Floats) -> None:
        self.columns = columns
        self._names = list(columns)
        self._cells = dict(enumerate(columns.values()))
        self._rewards = rewards
        self._channels = channels_of(rewards)
        self._kept = slice(rewards.shape[1] + 1)
        """The channels of the actions, and one of counts."""
        self._totals = np.einsum("ij->j", rewards)
        squares = np.einsum("fij,fij->fj", self._channels, self._channels).ravel()[: rewards.shape[1]]
        leads = (self._totals - self._totals.mean()) / len(rewards)
        variance = max(0.0, squares.sum() / len(rewards) - leads @ leads)
        self._noise = math.sqrt(2 * variance / max(1, rewards.shape[1] - 1))
        # The more features there are, the more the luckiest split gains on noise.
        self._noise *= max(1, math.sqrt(math.log(len(self._names)) / math.log(_PLAIN_FEATURES)))
        self._edges, sets = zip(*map(_edges, columns.values()), strict=True)
        self._sets = np.array(sets)
        self._size = 1 + max(map(len, self._edges))
        codes = [bin_codes(cells, self._edges[n], self._size - 1) for n, cells in self._cells.items()]
        self._codes = np.array(codes)
        self._used = np.arange(len(self._names))
        if len(self._used) > _MOST_FEATURES:
            gains = self._stump_values(self._histograms(np.arange(len(rewards))))
            self._used = np.sort(np.argsort(-gains, kind="stable")[:_MOST_FEATURES])

    def trees(self, rows: Ints, depths: Sequence[int]) -> list[Rule]:
        """The best tree of each of these depths, on these rows."""
        roots = [self._leaf(rows), self._stump(rows)]
        if max(depths) > 1:
            roots.append(self._two_levels(rows))
        while len(roots) <= max(depths):
            roots.append(self._extend(roots[-1], rows))
        return [Rule(self._finish(roots[depth], rows), self._rewards.shape[1]) for depth in depths]

    def _histograms(self, rows: Ints) -> Floats:
        return single_histograms(*self._inputs(rows))[self._kept]

    def _pair_sums(self, rows: Ints) -> Floats:
        """The sums of most rows are those of all, which every fold shares, less those of the rest."""
        if 2 * len(rows) > len(self._rewards):
            rest = np.delete(np.arange(len(self._rewards)), rows)
            return np.asarray(self._all_pair_sums - self._pair_sums(rest))
        return pair_sums(*self._inputs(rows))[:, self._kept]

    @cached_property
    def _all_pair_sums(self) -> Floats:
        return pair_sums(*self._inputs(np.arange(len(self._rewards))))[:, self._kept]

    def _inputs(self, rows: Ints) -> tuple[Array, Floats, int]:
        codes = self._codes if len(self._used) == len(self._codes) else self._codes[self._used]
        if len(rows) == len(self._rewards):
            return codes, self._channels, self._size
        return codes.take(rows, axis=1), self._channels.take(rows, axis=1), self._size

    def _candidates(self, feature: int, histogram: Floats) -> tuple[Bools, Floats]:
        """Ways to part a feature's bins, and what each is charged."""
        bins = np.arange(self._size)
        filled = np.flatnonzero(histogram[_COUNTS])
        cuts = bins <= np.arange(len(self._edges[feature]))[:, None]
        cuts = np.vstack([cuts, cuts | (bins == bins[_GAP_BIN])]) if histogram[_COUNTS, _GAP_BIN] else cuts
        sets = []
        if self._sets[feature] and 2 < len(filled) <= _FULL:
            for size in range(1, len(filled) // 2 + 1):
                sets += [np.isin(bins, part) for part in itertools.combinations(filled, size)]
        elif self._sets[feature] and len(filled) > 2:
            for one, other in self._pairs:
                advantages = (histogram[one] - histogram[other])[filled] / histogram[_COUNTS, filled]
                order = filled[np.argsort(advantages)]
                sets += [np.isin(bins, order[:size]) for size in range(1, len(filled))]
            sets += [bins == code for code in filled]
        masks = np.vstack([cuts, *sets])
        charges = np.where(np.arange(len(masks)) < len(cuts), _CUT_CHARGE, _set_charge(len(filled)))
        sizes = masks @ histogram[_COUNTS]
        total = histogram[_COUNTS].sum()
        kept = (sizes >= _LEAST_ROWS) & (total - sizes >= _LEAST_ROWS)
        return masks[kept], charges[kept] * self._noise * math.sqrt(total)

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        count = self._rewards.shape[1]
        best = int(self._totals.argmax())
        return [pair for pair in itertools.combinations(range(count), 2) if count <= _FULL or best in pair]

    def _stump_values(self, histograms: Floats) -> Floats:
        """What the best split on each feature earns, less its charge, for many nodes at once."""
        totals = histograms.sum(axis=-1, keepdims=True)
        below = histograms[..., :_GAP_BIN].cumsum(axis=-1)
        gaps = histograms[..., _GAP_BIN:]
        sides = [below, below + gaps] if gaps[_COUNTS].any() else [below]
        error = self._noise * np.sqrt(np.maximum(totals[_COUNTS, ..., 0], 0))
        cuts = [left[:_COUNTS].max(axis=0) + (totals - left)[:_COUNTS].max(axis=0) for left in sides]
        values = np.max([cut.max(axis=-1) for cut in cuts], axis=0) - _CUT_CHARGE * error
        if (sets := self._sets[self._used]).any() and self._pairs:
            of_sets = histograms[..., sets, :]
            earned = [np.maximum(of_sets[one], of_sets[other]).sum(axis=-1) for one, other in self._pairs]
            charges = _set_charge((of_sets[_COUNTS] > 0).sum(axis=-1)) * error[..., sets]
            values[..., sets] = np.maximum(values[..., sets], np.max(earned, axis=0) - charges)
        return np.asarray(np.maximum(values, totals[:_COUNTS, ..., 0].max(axis=0)))

    def _leaf(self, rows: Ints) -> Leaf:
        if len(rows) in (0, len(self._rewards)):
            return Leaf(self._totals / len(self._rewards))
        return Leaf(column_sums(self._rewards, rows) / len(rows))

    def _stump(self, rows: Ints) -> Split | Leaf:
        histograms = self._histograms(rows)
        place = int(self._stump_values(histograms).argmax())
        feature = self._used[place]
        histogram = histograms[:, place]
        masks, charges = self._candidates(feature, histogram)
        left = histogram[:_COUNTS] @ masks.T
        totals = histogram[:_COUNTS].sum(axis=1, keepdims=True)
        gains = left.max(axis=0) + (totals - left).max(axis=0) - charges - totals.max()
        if gains.max(initial=0) > _TIE:
            return self._split(feature, masks[gains.argmax()], rows, self._leaf)
        return self._leaf(rows)

    def _two_levels(self, rows: Ints) -> Split | Leaf:
        size = self._size
        joint = joint_histograms(self._pair_sums(rows), len(self._used))
        best = joint[0, :_COUNTS, :, 0].sum(axis=(1, 2)).max() + _TIE
        split = None
        for feature, pairs in zip(self._used.tolist(), joint, strict=True):
            masks, charges = self._candidates(feature, pairs[:, :, 0].sum(axis=-1))
            left = masks @ pairs.reshape(len(pairs), size, -1)
            left = left.reshape(len(pairs), len(masks), len(joint), size)
            right = pairs.sum(axis=1)[:, None] - left
            values = self._stump_values(left).max(axis=-1) + self._stump_values(right).max(axis=-1) - charges
            if values.max(initial=-np.inf) > best:
                best = values.max()
                split = (feature, masks[values.argmax()])
        return self._split(*split, rows, self._stump) if split else self._leaf(rows)

    def _split(self, feature: int, mask: Bools, rows: Ints, grow: Callable[[Ints], Split | Leaf]) -> Split:
        left = mask[self._codes[feature][rows]]
        edges = self._edges[feature]
        inside = np.flatnonzero(mask[:_GAP_BIN])
        gaps = self._codes[feature][rows] == self._size - 1
        gaps_left = bool(mask[_GAP_BIN] if gaps.any() else left.mean() > 0.5)  # Or else, the larger side.
        ordered = len(inside) == inside.max(initial=-1) + 1
        threshold = float(edges[inside[-1]]) if len(inside) else -np.inf
        if gaps.any() and not gaps_left and left[~gaps].all():  # Known values against gaps.
            ordered = True
            threshold = np.inf
        values = () if ordered else tuple(edges[inside].tolist())
        return Split(
            int(feature), threshold, values, gaps_left, grow(rows.compress(left)), grow(rows.compress(~left))
        )

    def _extend(self, node: Split | Leaf, rows: Ints) -> Split | Leaf:
        if isinstance(node, Leaf):
            return self._stump(rows)
        goes_left = node.sends_left(self._cells[node.feature][rows])
        left = self._extend(node.left, rows.compress(goes_left))
        return replace(node, left=left, right=self._extend(node.right, rows.compress(~goes_left)))

    def _finish(self, node: Split | Leaf, rows: Ints) -> Split | Leaf:
        """Move each threshold off its bin's edge to the best round number, and merge leaves that agree."""
        if isinstance(node, Leaf):
            return self._leaf(rows)
        cells = self._cells[node.feature][rows]
        nearby = ~np.isnan(cells)
        if len(rows) > _MANY_ROWS:  # So many rows have picked the bin well.
            edges = np.r_[-np.inf, -np.inf, self._edges[node.feature], np.inf, np.inf]
            place = edges.searchsorted(node.threshold).clip(1, len(edges) - 2)
            nearby = (edges[place - 1] < cells) & (cells <= edges[place + 1])
        order = np.flatnonzero(nearby)[np.argsort(cells[nearby])]
        steps = np.flatnonzero(np.diff(cells[order]) > 0)
        if not node.values and len(steps) and cells[order[0]] <= node.threshold < cells[order[-1]]:
            advantages = self._earnings(node.left, rows[order]) - self._earnings(node.right, rows[order])
            gains = advantages.cumsum()[steps]
            # Of the cuts that are as good as the best to within noise, any will do.
            close = steps[gains >= gains.max() - 0.25 * self._noise]
            near = close[np.abs(close - steps[gains.argmax()]) <= len(rows) / 200]
            node = replace(node, threshold=_roundest(cells[order[near.min()]], cells[order[near.max() + 1]]))
        goes_left = node.sends_left(cells)
        left = self._finish(node.left, rows.compress(goes_left))
        right = self._finish(node.right, rows.compress(~goes_left))
        best = [side.rewards.argmax() for side in (left, right) if isinstance(side, Leaf)]
        if len(best) == 2 and best[0] == best[1]:
            return self._leaf(rows)
        feature = self._names[node.feature]
        threshold = float(np.clip(node.threshold, -LARGEST_NUMBER * 2, LARGEST_NUMBER * 2))
        return replace(node, feature=feature, threshold=threshold, left=left, right=right)

    def _earnings(self, node: Split | Leaf, rows: Ints) -> Floats:
        count = self._rewards.shape[1]
        return self._rewards[rows, Rule(node, count).best_for(self._cells, rows)]


def _set_charge(values: int | Ints) -> Floats:
    return np.asarray(np.maximum(_CUT_CHARGE, _SET_CHARGE * np.sqrt(values)) + 0.1)


def _edges(cells: Floats) -> tuple[Floats, bool]:
    """Each bin's upper edge, and whether the values are codes, which may be split as sets."""
    present = cells[:: 1 + len(cells) // _EDGE_ROWS]
    if len(np.unique(present)) <= MOST_SET_VALUES + 1:  # Then a rare value must not be missed.
        present = cells
    values = np.unique(present := present[~np.isnan(present)])
    if not len(values):
        return np.zeros(1), False
    few = len(values) <= _FEW_VALUES or 0 <= values[0] <= values[-1] < MOST_SET_VALUES
    codes = few and not (values % 1).any()
    if codes or len(values) <= _BINS:
        return values, bool(codes)
    inner = np.quantile(present, np.arange(1, _BINS) / _BINS, method="lower")
    return np.unique(np.append(inner, np.nanmax(cells))), False


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` up to, but not at, `high`."""
    middle = float(low + high) / 2 - float(high - low) * 1e-6  # Between 1 and 2, this rounds to 1.
    rounded = (round(middle, digits) for digits in range(-15, 16))
    return next((number + 0.0 for number in rounded if low <= number < high), float(low))


def searchable_rewards(rewards: Floats, log: Log[Any]) -> Floats:
    """The rewards to search: a barred action pays as the best allowed one, and a rare action never leads."""
    usable = usable_actions(np.bincount(log.actions, minlength=log.action_count))
    if log.offered.usable is not None and (usable & log.offered.usable).any():
        usable &= log.offered.usable
    if not usable.all():
        rewards = np.where(usable, rewards, rewards[:, usable].mean(axis=1, keepdims=True) - 1e-6)
    if log.allowed is None:
        return rewards
    means = (rewards * log.allowed).sum(axis=0) / np.maximum(log.allowed.sum(axis=0), 1)
    best_open = rewards[np.arange(len(log)), best_allowed(means[None], log.allowed), None]
    return np.where(log.allowed, rewards, best_open)

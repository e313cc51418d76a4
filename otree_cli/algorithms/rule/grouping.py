"""Let a rule split a many-valued column, by grouping its values by the action that suits them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from otree_cli.algorithms.rule.histograms import moments_by_level
from otree_cli.algorithms.rule.policy import Leaf, Rule, Split
from otree_cli.algorithms.rule.search import MOST_SET_VALUES, searchable_columns
from otree_cli.core.arrays import Floats, Ints, Matrix, is_dense
from otree_cli.core.seeds import Fold
from otree_cli.features.binning import find_codes
from otree_cli.learners.engine.levels import shrunk_means

_MOST_CELLS = 2**22
"""Values times actions, past which a column is not grouped."""
_NARROW = 1 / 16
"""A range with a smaller share of the rows is under one bin of the search, which may not find it."""
_EVIDENCE = 1.5
"""Standard errors by which single values must beat ranges of them on held-out rows."""


class Groupings:
    """The columns, and a further one of groups for each many-valued column whose values differ in effect.

    Group 0 has the values with no evidence. A row's group comes from the other folds' rows, or the search
    would take the grouping's luck for a pattern. A column that thresholds serve as well gets no groups.
    """

    def __init__(self, features: Matrix, rewards: Floats, deal: Callable[[], list[Fold]]) -> None:
        """`deal` gives the folds."""
        self.columns = dict(searchable_columns(features))
        self._grouped: dict[int, tuple[int, Floats, Ints]] = {}
        """For each column of groups: the column that it is of, its values, and their groups by all rows."""
        means = np.einsum("ij->j", rewards) / len(rewards)
        means -= means.mean()
        folds = cache(deal)
        for column, cells in list(self.columns.items()) if is_dense(features) else ():
            if (cells[:200] > np.floor(cells[:200])).any():
                continue
            values = np.unique(cells)
            if not MOST_SET_VALUES < len(values) <= min(len(rewards) / 2, _MOST_CELLS / rewards.shape[1]):
                continue
            values = values[~np.isnan(values)]
            levels = np.empty(len(cells), np.int32)
            find_codes(cells, values, levels)  # Level 0 is for missing values.
            moments_of = partial(moments_by_level, rewards, means, levels, len(values) + 1)
            moments = moments_of(np.arange(len(cells)))
            groups = _groups(moments, means)
            if not groups.any():
                continue
            held = [rows for _, rows in folds()]
            by_fold = list(map(moments_of, held))
            if any(_values_beat_ranges(moments, by_fold, offsets) for offsets in (0 * means, means)):
                self._grouped[len(self.columns)] = column, values, groups[1:]
                self.columns[len(self.columns)] = held_out = np.zeros(len(cells))
                for rows, own in zip(held, by_fold, strict=True):
                    held_out[rows] = _groups(moments - own, means)[levels[rows]]

    def ungrouped(self, rule: Rule) -> Rule:
        """The same rule on the features alone, with a list of values for each split of groups."""
        return replace(rule, root=self._ungrouped(rule.root))

    def _ungrouped(self, node: Split | Leaf) -> Split | Leaf:
        if isinstance(node, Leaf):
            return node
        left = self._ungrouped(node.left)
        right = self._ungrouped(node.right)
        if node.feature not in self._grouped:
            return replace(node, left=left, right=right)
        column, values, groups = self._grouped[node.feature]
        sides = node.sends_left(np.append(0.0, groups))
        listed = values[sides[1:] != sides[0]]
        apart, rest = (right, left) if sides[0] else (left, right)
        return Split(column, 0.0, tuple(listed.tolist()), False, apart, rest) if len(listed) else rest


def _values_beat_ranges(moments: Floats, by_fold: list[Floats], offsets: Floats) -> bool:
    """Whether an action for each value earns more than one for each of three ranges, in the other folds."""
    lead = variance = 0.0
    for own in by_fold:
        others = (moments - own)[:, :, 1:]
        rows, sums, _ = others.transpose(1, 2, 0)
        by_value = (_effects(others) + offsets).argmax(axis=1)
        by_range = _by_ranges(sums + rows * offsets, rows[:, 0])
        differing = np.flatnonzero(by_value != by_range)
        for sign, actions in ((1, by_value[differing]), (-1, by_range[differing])):
            rows, sums, squares = own[actions, :, differing + 1].T
            lead += sign * (sums + rows * offsets[actions]).sum()
            variance += 2 * squares.sum()  # At most: two actions' gaps may be opposite.
    return bool(lead > _EVIDENCE * variance**0.5)


def _by_ranges(earnings: Floats, rows: Floats) -> Ints:
    """Each value's action where up to three ranges get one each, given earnings of values by actions."""
    below = np.pad(earnings.cumsum(axis=0), ((1, 0), (0, 0)))
    above = below[-1] - below
    shares = np.append(0, rows.cumsum()) / max(rows.sum(), 1)
    first = np.where((shares > 0) & (shares < _NARROW), -np.inf, below.max(axis=1))
    last = np.where((shares < 1) & (shares > 1 - _NARROW), -np.inf, above.max(axis=1))
    # What the middle range earns with each action is `below` at its end, less `below` at its start.
    openings = first[:, None] - below
    latest = shares.searchsorted(shares - _NARROW, "right") - 1
    totals = np.maximum.accumulate(openings)[latest] + below + np.where(latest < 0, -np.inf, last)[:, None]
    end, middle = np.unravel_index(totals.argmax(), totals.shape)
    start = openings[: max(latest[end], 0) + 1, middle].argmax()
    actions = [below[start].argmax(), middle, above[end].argmax()]
    return np.repeat(actions, [start, end - start, len(rows) - end])


def _effects(moments: Floats) -> Floats:
    return np.column_stack([shrunk_means(of_action) for of_action in moments])


def _groups(moments: Floats, means: Floats) -> Ints:
    """Each level's group: by the action that it favours beyond other levels, and whether that is its best."""
    effects = _effects(moments)
    best = (effects + means).argmax(axis=1)
    favoured = effects.argmax(axis=1)
    groups = 2 * favoured + (favoured == best) if 2 * len(means) < MOST_SET_VALUES else best
    # With no evidence, a value is like those that favour the action that is best overall.
    usual = 2 * means.argmax() + 1 if 2 * len(means) < MOST_SET_VALUES else means.argmax()
    is_usual = (groups == usual) | ~effects.any(axis=1) | (np.arange(len(effects)) == 0)
    return np.asarray(np.where(is_usual, 0, groups % (MOST_SET_VALUES - 1) + 1))

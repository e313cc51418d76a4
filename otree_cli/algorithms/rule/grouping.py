"""Let a rule split a many-valued column, by grouping its values by the action that suits them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from otree_cli.algorithms.rule.policy import Leaf, Rule, Split
from otree_cli.algorithms.rule.search import MOST_SET_VALUES, searchable_columns
from otree_cli.core.arrays import Bools, Floats, Ints, Matrix, is_dense
from otree_cli.core.seeds import Fold
from otree_cli.features.binning import find_codes
from otree_cli.learners.engine.levels import level_moments, shrunk_means

_MOST_CELLS = 2**22
"""Values times actions, past which a column is not grouped."""
_STRAYS = 0.05
"""A threshold stands for a list of values if it moves less than this share of the smaller side's rows."""


class _Grouped(NamedTuple):
    column: int
    values: Floats
    rows: Floats
    """How many rows have each value."""
    groups: Ints


class Groupings:
    """The columns, and a further one of groups for each many-valued column whose values differ in effect.

    Group 0 has the values with no evidence. A row's group comes from the other folds' rows, or the search
    would take the grouping's luck for a pattern.
    """

    def __init__(self, features: Matrix, rewards: Floats, deal: Callable[[], list[Fold]]) -> None:
        """`deal` gives the folds."""
        self.columns = dict(searchable_columns(features))
        self._grouped: dict[int, _Grouped] = {}
        contrasts = rewards.T - np.einsum("ij->i", rewards) / rewards.shape[1]
        means = contrasts.mean(axis=1)
        gaps = np.ascontiguousarray(contrasts - means[:, None])
        folds = cache(deal)
        for column, cells in list(self.columns.items()) if is_dense(features) else ():
            if (cells[:200] > np.floor(cells[:200])).any():
                continue
            values = np.unique(cells)
            if not MOST_SET_VALUES < len(values) <= min(len(rewards) / 2, _MOST_CELLS / rewards.shape[1]):
                continue
            values = values[~np.isnan(values)]
            levels = np.empty(len(cells), np.int32)
            find_codes(cells, values, levels)
            moments = _moments(levels, len(values), gaps)
            groups = _groups(moments, means)
            if groups.any():
                self._grouped[len(self.columns)] = _Grouped(column, values, moments[0, 0, 1:], groups[1:])
                self.columns[len(self.columns)] = held_out = np.zeros(len(cells))
                for _, held in folds():
                    others = moments - _moments(levels[held], len(values), gaps.take(held, axis=1))
                    held_out[held] = _groups(others, means)[levels[held]]

    def ungrouped(self, rule: Rule) -> Rule:
        """The same rule on the features alone, with a threshold or a list for each split of groups."""
        return replace(rule, root=self._ungrouped(rule.root))

    def _ungrouped(self, node: Split | Leaf) -> Split | Leaf:
        if isinstance(node, Leaf):
            return node
        left = self._ungrouped(node.left)
        right = self._ungrouped(node.right)
        if node.feature not in self._grouped:
            return replace(node, left=left, right=right)
        column, values, rows, groups = self._grouped[node.feature]
        sides = node.sends_left(np.append(0.0, groups))
        is_listed = sides[1:] != sides[0]
        apart, rest = (right, left) if sides[0] else (left, right)
        if not is_listed.any():
            return rest
        for low, high, is_low in ((apart, rest, is_listed), (rest, apart, ~is_listed)):
            if (last := _last_below_a_cut(is_low, rows)) is not None:
                return Split(column, float(values[last]), (), low is rest, low, high)
        return Split(column, 0.0, tuple(values[is_listed].tolist()), False, apart, rest)


def _last_below_a_cut(is_low: Bools, rows: Floats) -> int | None:
    """The place of the value at which a threshold parts the rows nearly as `is_low` does, if one does."""
    low_rows = rows[is_low].sum()
    strays = low_rows + np.where(is_low, -rows, rows).cumsum()[:-1]
    return int(strays.argmin()) if strays.min() < _STRAYS * min(low_rows, rows.sum() - low_rows) else None


def _moments(levels: Ints, values: int, gaps: Floats) -> Floats:
    """The `level_moments` of each action's gaps. Level 0 is for missing values."""
    levels = levels.astype(np.intp)
    return np.array([level_moments(levels, values + 1, line) for line in gaps])


def _groups(moments: Floats, means: Floats) -> Ints:
    """Each level's group: by the action that it favours beyond other levels, and whether that is its best."""
    effects = np.column_stack([shrunk_means(of_action) for of_action in moments])
    best = (effects + means).argmax(axis=1)
    favoured = effects.argmax(axis=1)
    groups = 2 * favoured + (favoured == best) if 2 * len(means) < MOST_SET_VALUES else best
    # With no evidence, a value is like those that favour the action that is best overall.
    usual = 2 * means.argmax() + 1 if 2 * len(means) < MOST_SET_VALUES else means.argmax()
    is_usual = (groups == usual) | ~effects.any(axis=1) | (np.arange(len(effects)) == 0)
    return np.asarray(np.where(is_usual, 0, groups % (MOST_SET_VALUES - 1) + 1))

"""Let a rule split a many-valued column, by grouping its values by the action that suits them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from otree_cli.algorithms.rule.policy import Leaf, Rule, Split
from otree_cli.algorithms.rule.search import MOST_SET_VALUES
from otree_cli.core.arrays import Floats, Ints, Matrix, is_dense
from otree_cli.core.seeds import Fold
from otree_cli.learners.engine.levels import shrunk_means

_MOST_CELLS = 2**22
"""Values times actions, past which a column is not grouped."""


class Groupings:
    """The features, followed by a column of groups for each many-valued one whose values differ in effect.

    Group 0 has the values with no evidence. A row's group comes from the other folds' rows, or the search
    would take the grouping's luck for a pattern.
    """

    def __init__(self, features: Matrix, rewards: Floats, deal: Callable[[], list[Fold]]) -> None:
        """`deal` gives the folds."""
        self._width = features.shape[1]
        self._grouped: list[tuple[int, Floats, Ints]] = []
        """Each grouped column, its values, and their groups by all rows."""
        contrasts = rewards - rewards.mean(axis=1, keepdims=True)
        columns = []
        for column in range(self._width if is_dense(features) else 0):
            head = features[:200, column]
            if (head > np.floor(head)).any():
                continue
            values = np.unique(features[:, column])
            if not MOST_SET_VALUES < len(values) <= min(len(rewards) / 2, _MOST_CELLS / rewards.shape[1]):
                continue
            codes = values.searchsorted(features[:, column])
            groups = _groups(codes, values, contrasts)
            if groups.any():
                held_out = np.zeros(len(codes))
                for used, held in deal():
                    held_out[held] = _groups(codes[used], values, contrasts[used])[codes[held]]
                self._grouped.append((column, values, groups))
                columns.append(held_out)
        self.features = np.vstack([features.T, *columns]).T if columns else features

    def ungrouped(self, rule: Rule) -> Rule:
        """The same rule on the features alone, with a list of values for each split of groups."""
        return replace(rule, root=self._ungrouped(rule.root))

    def _ungrouped(self, node: Split | Leaf) -> Split | Leaf:
        if isinstance(node, Leaf):
            return node
        left = self._ungrouped(node.left)
        right = self._ungrouped(node.right)
        if node.feature < self._width:
            return replace(node, left=left, right=right)
        column, values, groups = self._grouped[node.feature - self._width]
        unknown_left, *known_left = node.sends_left(np.append(0.0, groups))
        listed = values[np.array(known_left) != unknown_left]
        apart, rest = (right, left) if unknown_left else (left, right)
        return Split(column, 0.0, tuple(listed.tolist()), False, apart, rest) if len(listed) else rest


def _groups(codes: Ints, values: Floats, contrasts: Floats) -> Ints:
    """Each value's group: by the action that it favours beyond other values, and whether that is its best."""
    means = contrasts.mean(axis=0)
    effects = np.column_stack([shrunk_means(codes, len(values), gaps) for gaps in (contrasts - means).T])
    best = (effects + means).argmax(axis=1)
    favoured = effects.argmax(axis=1)
    groups = 2 * favoured + (favoured == best) if 2 * len(means) < MOST_SET_VALUES else best
    # With no evidence, a value is like those that favour the action that is best overall.
    usual = 2 * means.argmax() + 1 if 2 * len(means) < MOST_SET_VALUES else means.argmax()
    is_usual = (groups == usual) | ~effects.any(axis=1) | np.isnan(values)
    return np.asarray(np.where(is_usual, 0, groups % (MOST_SET_VALUES - 1) + 1))

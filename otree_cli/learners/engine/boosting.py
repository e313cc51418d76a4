"""Boosted trees that all actions share, with a value for each action in a leaf."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.seeds import Random
from otree_cli.features.binning import STEP, Binned
from otree_cli.learners.engine import tree_kernels as kernels
from otree_cli.learners.engine.actions import Actions
from otree_cli.learners.engine.leaves import leaf_values
from otree_cli.learners.engine.solving import mean_square
from otree_cli.learners.engine.tree_kernels import BLOCK, Search, Tree

MOST_DEPTH = 8
_EVIDENCE = 3.0
"""The z-score that some level of a tree must reach now and then, or boosting stops."""
_BONUS = 2.0
"""A column's gain rises by this times the log of its evidence in earlier trees, as few columns matter."""
_TRIED = 12
"""A tree tries so many columns, or a quarter of all. They are drawn by their evidence."""
_PENALTY = 50.0
"""The most imagined rows that steady a leaf during the search."""
_EXACT = 1e-5
"""Residuals with less variance than this are lost in the rounding of the kernels' sums."""
_MOST_CELLS = 2**22
"""The most values that the leaves of all trees may hold."""


@dataclass(frozen=True)
class BoostedTrees:
    """A sum of oblivious trees. Tree t has the `columns` and `masks` from `starts[t]` to `starts[t + 1]`."""

    starts: Ints
    columns: Ints
    masks: Ints
    offsets: Ints
    values: Floats
    """For each output, the leaves of all trees, end to end."""

    @classmethod
    def of(cls, trees: Sequence[tuple[Tree, Floats]], width: int) -> "BoostedTrees":
        return cls(
            np.cumsum([0, *(len(tree.columns) for tree, _ in trees)], dtype=np.int32),
            np.concatenate([np.zeros(0, np.int32), *(tree.columns for tree, _ in trees)]),
            np.concatenate([np.zeros(0, np.uint32), *(tree.masks for tree, _ in trees)]),
            np.array([tree.offset for tree, _ in trees], np.int32),
            np.vstack([np.zeros((0, width), np.float32), *(values for _, values in trees)]).T.copy(),
        )

    def times(self, factor: float) -> "BoostedTrees":
        return replace(self, values=self.values * np.float32(factor))

    def outputs(self, rows: Binned) -> Floats:
        """Of shape (outputs, rows)."""
        if self.columns.max(initial=-1) >= len(rows.bins):
            raise ValueError("The trees ask for a column that the rows lack.")
        sums = np.zeros((len(self._fours), 4 * len(rows)), np.float32)
        kernels.add_trees(rows.bins, self.starts, self.columns, self.masks, self.offsets, self._fours, sums)
        by_output = sums.reshape(len(sums), len(rows), 4).transpose(0, 2, 1)
        return by_output.reshape(4 * len(sums), len(rows))[: len(self.values)]

    @cached_property
    def _fours(self) -> Floats:
        """The `values` of each four outputs, leaf by leaf."""
        padded = np.pad(self.values, ((0, -len(self.values) % 4), (0, 0)))
        shape = (len(padded) // 4, 4 * padded.shape[1])
        return padded.reshape(shape[0], 4, padded.shape[1]).transpose(0, 2, 1).copy().reshape(shape)

    def is_sound(self, columns: int) -> bool:
        depths = np.diff(self.starts)
        arrays = (self.starts, self.columns, self.masks, self.offsets, self.values)
        return bool(
            [array.dtype.str[1:] for array in arrays] == ["i4", "i4", "u4", "i4", "f4"]
            and [array.ndim for array in arrays] == [1, 1, 1, 1, 2]
            and (self.starts[0], self.starts[-1], len(depths)) == (0, len(self.columns), len(self.offsets))
            and len(self.masks) == len(self.columns)
            and self.columns.min(initial=0) >= 0
            and 0 <= depths.min(initial=0) <= depths.max(initial=0) <= MOST_DEPTH
            and (2**depths).sum() == self.values.shape[1]
        )


class Effort(NamedTuple):
    trees: int
    rate: float
    searched_rows: int
    """A tree's splits are found on half of the rows, up to this many. Its values come from all."""
    patience: int
    """Boosting stops after so many trees in a row that show no evidence."""
    depth: int = 6
    least_rows: int = 1
    """A leaf with fewer rows keeps the value of its parent."""


def boost(
    rows: Binned, residuals: Floats, actions: Actions, effort: Effort, random: Random, inflation: float = 1.0
) -> BoostedTrees:
    """Fit trees to the `residuals`, and take them off in place.

    The rows are in a random order, and the residuals have a variance of 1 at most. With several actions, the
    trees fit only the differences between them. `inflation` is the design effect of rows that are not
    independent.
    """
    size = max(1, min(BLOCK, len(rows) // 256))
    blocks = len(rows) // size
    searched_blocks = max(1, min(blocks // 2, effort.searched_rows // size))
    teams = actions.teams
    team_count = int(teams.max()) + 1
    likeness = np.zeros((0, 0)) if actions.likeness is None else actions.likeness
    depth = int(np.clip(np.log2(searched_blocks * size / team_count + 1), 1, effort.depth))
    evidence = np.zeros(len(rows.bins))
    leaves = np.empty(len(rows), np.uint8)
    trees: list[tuple[Tree, Floats]] = []
    cells = idle = 0
    for _ in range(effort.trees if len(rows.bins) else 0):
        noise = inflation * mean_square(residuals)
        if idle >= effort.patience or cells > _MOST_CELLS or noise < _EXACT:
            break
        priors = np.log1p(evidence)
        columns = np.argsort(-priors - random.gumbel(size=len(priors)))[: max(_TRIED, len(priors) // 4)]
        penalty = min(_PENALTY, searched_blocks * size / team_count / 50) * min(noise, 1) + 1
        offset = random.randint(STEP)
        search = Search(
            columns,
            _BONUS * priors[columns],
            len(rows.values),
            teams,
            team_count,
            depth,
            offset,
            noise,
            penalty,
        )
        searched = np.zeros(-(-len(rows) // size), np.int64)
        searched[np.argpartition(random.random_sample(blocks), searched_blocks - 1)[:searched_blocks]] = 1
        starts = np.flatnonzero(searched) * size
        tree = kernels.search_tree(rows.bins, residuals, actions.logged, starts, size, search)
        kernels.find_leaves(rows.bins, tree, 0, leaves)
        sums = kernels.leaf_sums(
            leaves, residuals, actions.logged, searched, size, len(tree.columns), actions.count
        )
        values, scores = leaf_values(sums, likeness, noise, effort.least_rows)
        idle = 0 if scores.max(initial=0) > _EVIDENCE else idle + 1
        if values.any():
            np.add.at(evidence, tree.columns, np.clip(scores - 2, 0, 5))
            trees.append((tree, (effort.rate * values).astype(np.float32)))
            kernels.subtract_leaves(leaves, trees[-1][1], actions.logged, residuals)
            cells += values.size
    return BoostedTrees.of(trees, actions.count)

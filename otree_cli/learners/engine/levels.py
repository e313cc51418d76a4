"""An effect for each level of a category, or each word, and each action, shrunk by its evidence.

A level's effect on an action is `common + own`, each drawn around 0. Their two variances are estimated from
the products of different rows' residuals (empirical Bayes), which no outlier or uneven noise inflates. So a
column of noise shrinks to nothing.
"""

from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Rows, SparseRows
from otree_cli.core.compiling import kernel
from otree_cli.core.instructions import zeros
from otree_cli.features.binning import Binned
from otree_cli.learners.engine.actions import Actions
from otree_cli.learners.engine.solving import conjugate_gradients

WORDS = -1
"""In place of a line of `Binned.levels`."""
_MOST_CELLS = 2**21
"""Levels times actions. Past it, the rarest levels get no effect."""
_EVIDENCE = 1.0
"""The standard errors by which a column's variance must be above 0."""
_NONE = 1e9
"""The penalty of an effect that there is no evidence for."""
_WORD_STEPS = 8
"""Words come together in a row, so their effects are solved for in steps."""


@dataclass(frozen=True)
class LevelEffects:
    line: int
    effects: Floats
    """Of shape (levels, actions), or with one column for all actions. A later level has no effect."""

    def times(self, factor: float) -> "LevelEffects":
        return replace(self, effects=self.effects * np.float32(factor))

    def outputs(self, rows: Binned) -> Floats:
        """Of shape (outputs, rows)."""
        sums = np.zeros((self.effects.shape[1], len(rows)), np.float32)
        _add_effects(entries_of(rows, self.line).arrays, self.effects, sums)
        return sums

    def is_sound(self, columns: int) -> bool:
        return self.effects.ndim == 2 and self.effects.dtype == np.float32


def entries_of(rows: Binned, line: int) -> SparseRows:
    if line == WORDS and rows.words is not None:
        return rows.words
    return SparseRows.one_hot(rows.levels[line], rows.sizes[line])


class LevelFit:
    """The effects of one column while they are fitted, in turn with those of the others."""

    def __init__(self, rows: Binned, line: int, actions: Actions, *, confounded: bool) -> None:
        """If the log may be `confounded`, a column that predicts the action gets its common effects in full.

        What shrinking left of them would be credited to the action.
        """
        self._line = line
        entries = entries_of(rows, line)
        self._entries = entries.arrays
        self._actions = actions
        self._confounded = confounded and line != WORDS
        self._effects = np.zeros((min(entries.width, max(2, _MOST_CELLS // actions.count)), actions.count))
        self.freedom = 0.0
        """How many numbers the effects amount to. It is 0 if there are none."""

    @property
    def term(self) -> LevelEffects:
        return LevelEffects(self._line, self._effects.astype(np.float32))

    def refit(self, residuals: Floats, noise: float) -> None:
        """Fit the effects anew, and update the `residuals` in place."""
        moments = _moments(self._entries, self._actions.logged, residuals, self._effects)
        sums, counts = moments[..., 0], moments[..., 1]
        common, own = _penalties(moments, noise)
        if self._confounded and _predicts_action(counts):
            common = np.minimum(common, 0.01)
        if not self.freedom and min(common.min(), own.min()) > _NONE / 2:
            return
        own = own[:, None]
        shares = own / (counts + own)
        precisions = common[:, None] + (counts * shares).sum(axis=1, keepdims=True)
        likeness = None if self._line == WORDS else self._actions.likeness

        def solve(targets: Floats) -> Floats:
            """The posterior means, if no row had two levels."""
            level = (targets * shares).sum(axis=1, keepdims=True) / precisions
            if likeness is None:
                return np.asarray(level + (targets - counts * level) / (counts + own))
            return np.asarray(level + (targets - counts * level) @ likeness / (counts @ likeness + own))

        def pull(effects: Floats) -> Floats:
            """The gradient of the prior."""
            level = effects.sum(axis=1, keepdims=True) * own / (common[:, None] + effects.shape[1] * own)
            return np.asarray(own * (effects - level))

        def curvature(effects: Floats) -> Floats:
            moved = self._logged(effects)
            return _moments(self._entries, self._actions.logged, moved, 0 * effects)[..., 0] + pull(effects)

        if self._line == WORDS:
            gradient = sums - counts * self._effects - pull(self._effects)
            change = conjugate_gradients(curvature, solve, gradient, _WORD_STEPS)
        else:
            change = solve(sums) - self._effects
        residuals -= self._logged(change)
        self._effects += change
        self.freedom = float((1 - shares).sum() + (1 - common[:, None] / precisions).sum())

    def _logged(self, effects: Floats) -> Floats:
        return _logged_effects(self._entries, self._actions.logged, effects)


def shrunk_means(moments: Floats) -> Floats:
    """The mean of each level's values, which lie around 0, shrunk by its evidence. With none it is 0.

    The `moments` are each level's number of rows, the sum of its values, and the sum of their squares.
    """
    rows, sums, squares = moments * (moments[0] > 0)
    noise = max(squares.sum() / max(rows.sum(), 1), 1e-12)
    penalties, _ = _penalties(np.array([sums, rows, squares, rows]).T[:, None], noise)
    return np.asarray(sums / (rows + penalties) * (penalties < _NONE / 2))


def _penalties(moments: Floats, noise: float) -> tuple[Floats, Floats]:
    """`noise / variance` for each level's common effect, and for its own effects."""
    sums, counts, squares, fourths = moments.transpose(2, 0, 1)
    count = sums.shape[1]
    rows = counts.sum(axis=1)
    same = (sums**2 - squares).sum(axis=1)
    same_pairs = (counts**2 - fourths).sum(axis=1)
    spread = np.maximum(noise, squares.sum(axis=1) / np.maximum(rows, 1e-12))
    if count == 1:
        return noise / _variances(same, same_pairs, rows, spread, noise), np.full(len(sums), _NONE)
    across = sums.sum(axis=1) ** 2 - (sums**2).sum(axis=1)
    across_pairs = rows**2 - (counts**2).sum(axis=1)
    common = _variances(across, across_pairs, rows, spread, noise)
    # Pairs with one action share both effects, and the other pairs only the common one.
    balance = same_pairs / np.maximum(across_pairs, 1e-12) * (across_pairs > 1e-9)
    pairs = same_pairs * (across_pairs > 1e-9)
    own = _variances(
        (same - balance * across) / (1 + balance), pairs / (1 + balance), rows / count, spread, noise
    )
    return noise / common, noise / own


def _variances(products: Floats, pairs: Floats, rows: Floats, spread: Floats, noise: float) -> Floats:
    """Each level's prior variance, from sums of `products` whose means are that times their `pairs`.

    A level that stands out among all has a variance of its own. The others share one.
    """
    usable = pairs > 1e-9
    errors = spread * np.sqrt(2 * np.maximum(pairs, 1e-9))
    standing_out = usable & (products > errors * (2 + 1.5 * np.log(1 + usable.sum())))
    variance = 0.0
    for levels in (usable, usable & ~standing_out):
        weights = levels / (rows + 10) ** 1.5
        for _ in range(3):
            estimate = float((weights @ products) / max(weights @ pairs, 1e-300))
            score = float((weights @ products) / max(np.sqrt(2 * weights**2 @ pairs) * noise, 1e-300))
            weights = levels / (rows + noise / max(estimate, noise / 1000)) ** 2
        variance = estimate * (1 - (_EVIDENCE / score) ** 2) if score > _EVIDENCE else 0.0
        if not standing_out.any():
            break
    own = np.where(standing_out, products / np.maximum(pairs, 1e-9), 0)
    return np.asarray(np.maximum(np.maximum(own, variance), noise / _NONE))


def _predicts_action(counts: Floats) -> bool:
    """Whether Pearson's chi-squared for levels by actions is three standard errors high."""
    counts = counts[counts.sum(axis=1) > 1][:, counts.sum(axis=0) > 0]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    freedom = max(len(counts) - 1, 1) * max(counts.shape[1] - 1, 1)
    return bool(
        ((counts - expected) ** 2 / np.maximum(expected, 1e-9)).sum() > freedom + 3 * np.sqrt(2 * freedom)
    )


@kernel
def _moments(entries: Rows, actions: Ints, residuals: Floats, effects: Floats) -> Floats:
    """For each level and action, the sums of `xr`, `x²`, `x²r²` and `x⁴`. `r` includes the level's effect."""
    indptr, levels, values = entries
    moments = zeros((*effects.shape, 4), np.float64)
    for row in range(len(residuals)):
        action = np.uint64(actions[row])
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            level = levels[entry]
            if level < len(effects):
                value = np.float64(values[entry])
                term = value * (residuals[row] + value * effects[level, action])
                moments[level, action, 0] += term
                moments[level, action, 1] += value * value
                moments[level, action, 2] += term * term
                moments[level, action, 3] += value * value * value * value
    return moments


@kernel
def _logged_effects(entries: Rows, actions: Ints, effects: Floats) -> Floats:
    indptr, levels, values = entries
    sums = zeros(len(actions), np.float32)
    for row in range(len(actions)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            if levels[entry] < len(effects):
                sums[row] += values[entry] * effects[levels[entry], np.uint64(actions[row])]
    return sums


@kernel
def _add_effects(entries: Rows, effects: Floats, sums: Floats) -> None:
    indptr, levels, values = entries
    for row in range(sums.shape[1]):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            if levels[entry] < len(effects):
                for output in range(len(sums)):
                    sums[output, row] += values[entry] * effects[levels[entry], output]

"""The actions that rows choose among."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.rows import ActionFeatures

_ENOUGH_ROWS = 30


@dataclass(frozen=True)
class ActionSet:
    """Actions are numbered from 0."""

    count: int
    allowed: Bools | None = None
    """Of shape (rows, count). None allows every action."""
    features: ActionFeatures | None = None
    usable: Bools | None = None
    """The actions that were logged often enough to be chosen, on a row that allows any such."""

    def __getitem__(self, rows: Ints | slice) -> "ActionSet":
        if self.allowed is None and self.features is None:
            return self
        allowed = None if self.allowed is None else self.allowed[rows]
        features = None if self.features is None else self.features[rows]
        return ActionSet(self.count, allowed, features, self.usable)

    @property
    def named(self) -> bool:
        """Whether a number means one action on every row. In multi-line text, each row brings its own."""
        return self.features is None or self.features.tags is None

    @property
    def allowed_mask(self) -> Bools:
        """For a kernel, with one row if all rows are alike. Learning goes by this."""
        return _all_of(self.count) if self.allowed is None else np.ascontiguousarray(self.allowed)

    @property
    def mask(self) -> Bools:
        """The same, for what a policy may choose."""
        if self.usable is None:
            return self.allowed_mask
        both = self.allowed_mask & self.usable
        return np.where(both.any(axis=1, keepdims=True), both, self.allowed_mask)

    def best(self, scores: Floats) -> Ints:
        is_limited = self.allowed is not None or self.usable is not None
        return best_allowed(scores, self.mask if is_limited else None)

    def without_rare(self, counts: Floats | Ints) -> "ActionSet":
        """Given each action's logged rows. An action with features is judged by those, however rare it is."""
        if self.features is not None or not len(counts) or (usable := usable_actions(counts)).all():
            return self
        return replace(self, usable=usable)


@functools.lru_cache(64)
def _all_of(count: int) -> Bools:
    return np.ones((1, count), bool)


def best_allowed(scores: Floats, allowed: Bools | None) -> Ints:
    return np.asarray((scores if allowed is None else np.where(allowed, scores, -np.inf)).argmax(axis=1))


def usable_actions(counts: Floats | Ints) -> Bools:
    """All but those with few rows, and far fewer than the rest."""
    return np.asarray((counts > 0) & (counts >= min(_ENOUGH_ROWS, counts.mean() / 20)))

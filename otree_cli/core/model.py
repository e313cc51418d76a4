"""The protocol of a fitted model. Budgets, explanations and exploration are written against it."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from typing_extensions import TypeVar

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.core.log import Log
from otree_cli.core.rows import SparseRows

Rows = TypeVar("Rows", contravariant=True, default=Any)


class Model(Protocol[Rows]):
    """Plain data that chooses among a row's allowed actions."""

    def decide(self, features: Rows, allowed: Bools | None = None) -> Ints:
        """An action's number for each row. `allowed` has the shape (rows or 1, actions); None allows all."""


@runtime_checkable
class ScoringModel(Model[Rows], Protocol[Rows]):
    """A model that estimates rewards, and chooses the allowed action with the largest."""

    def scores(self, features: Rows) -> Floats:
        """Expected rewards, of shape (rows, actions)."""


@runtime_checkable
class StreamingModel(Model, Protocol):
    """A model that goes on learning, in place."""

    def update(self, log: Log[Any], chosen: Ints | None = None) -> None:
        """Learn from each row in turn, after writing the model's own choice for it to `chosen`."""


@runtime_checkable
class StreamingRewardModel(StreamingModel, Protocol):
    def model_rewards(self, log: Log[Any], chosen: Ints, *, choosing: bool) -> Floats:
        """`update`, and what it expected before each row: of each of a few actions, or of the chosen."""


def best_allowed(scores: Floats, allowed: Bools | None) -> Ints:
    return np.asarray((scores if allowed is None else np.where(allowed, scores, -np.inf)).argmax(axis=1))


_NO_MASK = np.zeros((0, 0), bool)


def rows_of(allowed: Bools | None, rows: slice | Ints) -> Bools | None:
    return allowed if allowed is None or len(allowed) == 1 else allowed[rows]


def as_mask(allowed: Bools | None) -> Bools:
    """For a kernel, which takes no rows to mean that all is allowed."""
    return _NO_MASK if allowed is None else np.require(allowed, bool, ("C", "W"))


def narrowed(allowed: Bools | None, usable: Bools) -> Bools | None:
    """The allowed actions that are also `usable`, on each row that has any such."""
    if usable.all() or allowed is None:
        return allowed if usable.all() else usable[None]
    both = allowed & usable
    return np.where(both.any(axis=1, keepdims=True), both, allowed)


def decide_in_blocks(
    model: Model, features: "Matrix | SparseRows", action_count: int, allowed: Bools | None = None
) -> Ints:
    """Decide a few thousand rows at a time, so that no table of rows by actions grows large."""
    size = max(256, min(20_000, 2**22 // action_count))
    rows = features.shape[0]
    parts = (slice(start, start + size) for start in range(0, rows, size))
    blocks = [model.decide(features[part], rows_of(allowed, part)) for part in parts]
    return np.concatenate(blocks) if blocks else np.zeros(0, np.intp)


_ENOUGH_ROWS = 30


def usable_actions(counts: Floats | Ints) -> Bools:
    """Those that a policy may choose: all but the ones with few rows, and far fewer than the rest."""
    return np.asarray((counts > 0) & (counts >= min(_ENOUGH_ROWS, counts.mean() / 20)))

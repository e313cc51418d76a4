"""The logged actions, and how one action is related to another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import Floats, Ints

_REACH = 0.13
"""How far an action's rows count for its neighbours: a bell curve's deviation, as a share of all actions."""
_TEAMS = 4
_MOST_RELATED = 200
"""Relating actions takes time in the square of their number."""


@dataclass(frozen=True)
class Actions:
    logged: Ints
    count: int
    ranks: Ints | None = None
    """Each action's place on a scale, if neighbours there are alike."""

    @classmethod
    def single(cls, rows: int) -> "Actions":
        """One action for all rows, which makes the engine a plain regressor."""
        return cls(np.zeros(rows, np.int32), 1)

    def on_scale(self, ranks: Ints | None) -> "Actions":
        return Actions(self.logged, self.count, ranks if self.count <= _MOST_RELATED else None)

    @cached_property
    def likeness(self) -> Floats | None:
        """For each two actions, how much a row of one counts for the other."""
        if self.ranks is None:
            return None
        return np.asarray(np.exp(-0.5 * ((self.ranks[:, None] - self.ranks) / (_REACH * self.count)) ** 2))

    @property
    def teams(self) -> Ints:
        """Each action's team. A tree's splits are chosen to tell teams apart."""
        return (
            np.arange(self.count)
            if self.ranks is None
            else self.ranks * min(_TEAMS, self.count) // self.count
        )

"""An algorithm is a dataclass of settings, which trains a policy."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, cast

import numpy as np

from otree_cli.core.arrays import as_rows
from otree_cli.core.log import Log
from otree_cli.core.policy import OnlinePolicy, Policy
from otree_cli.core.seeds import Random, RandomState
from otree_cli.features.column_encoding import EncodingLayout


@dataclass(frozen=True)
class Workload:
    """What is known of a log, or of online play, before an algorithm starts."""

    rows: float
    actions: int
    width: float
    """The number of features in a row."""
    sparse: bool = False
    action_features: bool = False
    online: bool = False
    may_stream: bool = False
    must_stream: str = ""
    """Why the log must be streamed, or "" if it need not be."""


@dataclass(eq=False, repr=False)
class Algorithm:
    layout: ClassVar[EncodingLayout] = "matrix"
    """The form of features that the algorithm takes. For hashed rows, `fit` streams the log."""
    needs_range: ClassVar[bool] = True
    """Whether the algorithm must know all actions from the start, and take rewards in [0, 1]."""
    estimates_rewards: ClassVar[bool] = False
    """Whether its policy has `scores`."""
    uses_action_features: ClassVar[bool] = False
    needs_action_features: ClassVar[bool] = False
    notices_ = cast(tuple[str, ...], ())
    """What the user should know of its latest training. It has no annotation, so it is no setting."""

    _: KW_ONLY
    random_state: RandomState = None

    def check_settings(self) -> None:
        """Raise InputError for a wrong setting. Commands call this before any work starts."""

    def resolve(self, workload: Workload) -> "Algorithm":
        """The algorithm that does this work. Only `auto` gives another."""
        return self

    def folds(self, rows: int) -> int:
        """The number of cross-fitting folds. With more, each fold's policy is nearer the final one."""
        return 5 if rows < 5000 else 3

    def train(self, log: Log[Any], random: Random) -> Policy:
        """Learn from a checked log, drawing from `random` alone."""
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class OnlineAlgorithm(Algorithm):
    layout: ClassVar[EncodingLayout] = "rows"

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        """A policy that has seen nothing, for rows of `width` columns. Hashed rows have no width."""
        raise NotImplementedError

    def train(self, log: Log[Any], random: Random) -> Policy:
        """One pass over the log, in a random order."""
        policy = self.new_policy(log.action_count, log.features.shape[1])
        for rows in np.array_split(random.permutation(len(log)), 1 + len(log) // 20_000):
            part = log.take(rows)
            policy.update(part.with_features(as_rows(part.features)))
        return policy

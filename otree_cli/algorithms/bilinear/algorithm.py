"""`bilinear`: a linear reward model on products of the context's features and the action's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.bilinear.kernels import ACTION, CONTEXT
from otree_cli.algorithms.bilinear.policy import BilinearModel
from otree_cli.algorithms.shared.adagrad import check_table
from otree_cli.core.arrays import Ints
from otree_cli.core.errors import InputError, check_flag
from otree_cli.core.log import Log
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random


@dataclass(eq=False, repr=False, kw_only=True)
class Bilinear(OnlineAlgorithm):
    """A linear model of (context, action) pairs. Only the commands offer it, as it needs action features.

    Args:
        products: `context*action`, `action*action`, `context*context`, or two namespaces' first letters as
            for Vowpal Wabbit's -q, with commas between them; or `none`.
        bits, learning_rate, recover: as for `Shortlist`.
    """

    layout = "hashed"
    needs_range = False
    estimates_rewards = True
    uses_action_features = True

    products: str = "context*action"
    bits: int = 22
    learning_rate: float = 0.5
    recover: bool = True

    def check_settings(self) -> None:
        check_table(self.bits, self.learning_rate)
        check_flag("recover", self.recover)
        self._sides()

    def new_policy(self, action_count: int, width: int) -> BilinearModel:
        return BilinearModel.new(self._sides(), self.bits, self.learning_rate, self.recover)

    def train(self, log: Log[Any], random: Random) -> Policy:
        """One pass in the log's order, since later rows have the newer actions."""
        policy = self.new_policy(log.action_count, 0)
        policy.update(log)
        return policy

    def _sides(self) -> Ints:
        names = [] if self.products == "none" else str(self.products).replace(" ", "").split(",")
        pairs = [name.split("*") if "*" in name else list(name) for name in names]
        sides = {chr(code): code for code in range(33, 127) if chr(code) != ":"}
        sides |= {"context": CONTEXT, "action": ACTION}
        if any(len(pair) != 2 or not set(pair) <= sides.keys() for pair in pairs):
            raise InputError(
                f"products cannot be {self.products!r}. Write, say, context*action,action*action or UA,UB."
            )
        return np.array([[sides[side] for side in pair] for pair in pairs], np.int64).reshape(-1, 2)

"""`offset-linear`: an Offset Tree of hashed linear classifiers, for play, logs and streams."""

from dataclasses import dataclass

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.core.errors import check_choice, check_number
from otree_cli.features.scaling import Scales
from otree_cli.models.adagrad import check_table
from otree_cli.models.linear_tree import RUNNING_MEAN, LinearTree


@dataclass(eq=False, repr=False, kw_only=True)
class OffsetLinear(OnlineAlgorithm):
    """A margin loss with adaptive steps at each node: O(log k) work a row, in fixed memory.

    It plays greedily online, and learns from a log with `fit` or `partial_fit`. Features need no scaling.

    Args:
        bits: the weight table has `2 ** bits` slots, of 8 bytes each.
        learning_rate: AdaGrad's step.
        offset: a number, or "mean" for the mean reward so far (at most 1/2 in greedy play).
    """

    layout = "hashed"

    bits: int = 20
    learning_rate: float = 0.3
    offset: float | str = "mean"

    def check_settings(self) -> None:
        check_table(self.bits, self.learning_rate)
        if isinstance(self.offset, str):
            check_choice("offset", self.offset, ["mean"])
        else:
            check_number("offset", self.offset, 0, 1)

    def new_policy(self, action_count: int, width: int) -> LinearTree:
        offset = RUNNING_MEAN if self.offset == "mean" else float(self.offset)
        table = np.zeros(2 << self.bits, np.float32)
        return LinearTree(action_count, table, Scales.new(), float(self.learning_rate), offset, np.zeros(3))

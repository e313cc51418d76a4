"""`offset-linear`: an Offset Tree of hashed linear classifiers, for play, logs and streams."""

import numpy as np

from otree_cli.algorithms.offsets import check_offset
from otree_cli.algorithms.streaming import StreamingPolicy
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.seeds import RandomState
from otree_cli.features.running_scales import Scales
from otree_cli.models.linear_tree import RUNNING_MEAN, LinearTree


class OffsetLinear(StreamingPolicy):
    """A margin loss with adaptive steps at each node: O(log k) work a row, in fixed memory.

    It plays greedily online, and learns from a log with `fit` or `partial_fit`. Features need no scaling.

    Args:
        bits: the weight table has `2 ** bits` slots, of 8 bytes each.
        learning_rate: AdaGrad's step.
        offset: a number, or "mean" for the mean reward so far (at most 1/2 in greedy play).
    """

    def __init__(
        self,
        *,
        bits: int = 20,
        learning_rate: float = 0.3,
        offset: float | str = "mean",
        random_state: RandomState = None,
    ) -> None:
        self.bits = bits
        self.learning_rate = learning_rate
        self.offset = offset
        self.random_state = random_state

    def check_settings(self) -> None:
        check_whole("bits", self.bits, 4, 28)
        check_number("learning_rate", self.learning_rate, 0, 100, above=True)
        check_offset(self.offset, ("mean",))

    def new_model(self, action_count: int) -> LinearTree:
        offset = RUNNING_MEAN if self.offset == "mean" else float(self.offset)
        table = np.zeros(2 << self.bits, np.float32)
        return LinearTree(action_count, table, Scales.new(), float(self.learning_rate), offset, np.zeros(3))

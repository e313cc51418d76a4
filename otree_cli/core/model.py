"""The protocol of a fitted model."""

from typing import Protocol

import numpy as np

from otree_cli.core.arrays import Ints, Matrix


class Model(Protocol):
    def decide(self, features: Matrix) -> Ints:
        """An action's number for each row."""


def decide_in_blocks(decider: Model, features: Matrix, action_count: int) -> Ints:
    """Decide a few thousand rows at a time, so that no table of rows by actions grows large."""
    size = max(256, min(20_000, 2**22 // action_count))
    blocks = [decider.decide(features[start : start + size]) for start in range(0, features.shape[0], size)]
    return np.concatenate(blocks) if blocks else np.zeros(0, np.intp)

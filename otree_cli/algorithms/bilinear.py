"""`bilinear`: a linear reward model on products of the context's features and the action's own."""

from typing import Self

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError, check_number, check_whole
from otree_cli.core.log import Log
from otree_cli.core.rows import Pairs
from otree_cli.core.seeds import RandomState
from otree_cli.features.encoding import EncodingLayout
from otree_cli.models.bilinear import ACTION, CONTEXT, BilinearModel


class Bilinear:
    """For the commands alone, since it needs a log with action features.

    Args:
        products: `context*action`, `action*action`, `context*context`, or two namespaces' first letters as
            for Vowpal Wabbit's -q, with commas between them; or `none`.
        bits, learning_rate: as for `Shortlist`.
    """

    layout: EncodingLayout = "hashed"
    needs_range = False

    def __init__(
        self,
        *,
        products: str = "context*action",
        bits: int = 22,
        learning_rate: float = 0.5,
        random_state: RandomState = None,
    ) -> None:
        self.products = products
        self.bits = bits
        self.learning_rate = learning_rate
        self.random_state = random_state

    def check_settings(self) -> None:
        check_whole("bits", self.bits, 4, 28)
        check_number("learning_rate", self.learning_rate, 0, 100, above=True)
        self._sides()

    def new_model(self, action_count: int) -> BilinearModel:
        return BilinearModel.new(self._sides(), self.bits, self.learning_rate)

    def fit(self, pairs: Pairs, actions: Ints, rewards: Floats, propensities: Floats) -> Self:
        """For the runner: one pass over a log, in its order."""
        self._model = self.new_model(0)
        self._model.update(Log(pairs, actions, rewards, propensities, int(pairs.actions.counts.max())))
        return self

    def predict(self, pairs: Pairs) -> Ints:
        return self._model.decide(pairs)

    def _sides(self) -> Ints:
        names = [] if self.products == "none" else str(self.products).replace(" ", "").split(",")
        pairs = [name.split("*") if "*" in name else list(name) for name in names]
        sides = {"context": CONTEXT, "action": ACTION} | {
            chr(code): code for code in range(33, 127) if chr(code) != ":"
        }
        if any(len(pair) != 2 or not set(pair) <= sides.keys() for pair in pairs):
            raise InputError(
                f"products cannot be {self.products!r}. Write, say, context*action,action*action or UA,UB."
            )
        return np.array([[sides[side] for side in pair] for pair in pairs], np.int64).reshape(-1, 2)

"""One linear model of (context, action) pairs, which can score an action that it never saw.

Its terms are each feature of the context and of the action, and products of two features.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from otree_cli.algorithms.bilinear import kernels
from otree_cli.algorithms.bilinear.kernels import ACTION, CONTEXT, PairRows, Tables
from otree_cli.algorithms.shared.adagrad import ACTIONS, new_table, table_bits
from otree_cli.algorithms.shared.change_detector import active_tests, is_detector, new_detector
from otree_cli.core.arrays import Floats, Ints, SparseRows
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import OnlinePolicy
from otree_cli.features.scaling import HASH_FACTOR, ROWS_SEEN, Scales
from otree_cli.io.formats.vw_parser import SPACE_BITS


@dataclass(frozen=True)
class BilinearModel(OnlinePolicy):
    table: Floats
    scales: Scales
    action_scales: Scales
    totals: Floats
    rate: float
    products: Ints
    """The two sides of each product, of shape (products, 2)."""
    detector: Floats

    @classmethod
    def new(
        cls, products: Ints | None = None, bits: int = 22, rate: float = 0.5, recover: bool = False
    ) -> Self:
        sides = np.array([[CONTEXT, ACTION]]) if products is None else products
        totals = np.zeros(ACTIONS + 1)
        return cls(new_table(bits), Scales.new(), Scales.new(), totals, rate, sides, new_detector(recover))

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        return kernels.choose_rows(self._tables(), self._pairs(features, offered), offered.mask)

    def scores(self, features: SparseRows, offered: ActionSet) -> Floats:
        """Expected rewards, of shape (rows, actions), with NaN past a row's last action."""
        table = np.full((len(features), offered.count), np.nan)
        kernels.score_rows(self._tables(), self._pairs(features, offered), table, None)
        return table

    def update(self, log: Log[SparseRows], *, live: bool = False) -> None:
        pairs = self._pairs(log.features, log.offered, learning=True)
        kernels.update_rows(self._tables(live), pairs, log.feedback(), log.action_count)

    def learn(self, log: Log[SparseRows]) -> None:
        self.update(log, live=True)

    def score_then_update(self, log: Log[SparseRows], actions: Ints | None = None) -> Floats:
        table = np.empty((len(log), log.action_count))
        pairs = self._pairs(log.features, log.offered, learning=True)
        kernels.score_rows(self._tables(), pairs, table, log.feedback())
        return table if actions is None else np.take_along_axis(table, actions[:, None], axis=1)

    def is_sound(self, columns: int) -> bool:
        shapes: object = (self.totals.shape, self.totals.dtype, self.products.shape[1:], self.products.dtype)
        shaped = shapes == ((ACTIONS + 1,), np.float64, (2,), np.int64)
        return bool(table_bits(self.table)) and is_detector(self.detector) and shaped

    @cached_property
    def _settings(self) -> tuple[int, float, Ints]:
        # Scaling multiplies each index by an odd number, and so maps its low bits one to one.
        sides = np.where(self.products < 0, self.products, self.products * int(HASH_FACTOR) & SPACE_BITS)
        return table_bits(self.table), float(self.rate), sides

    def _tables(self, live: bool = False) -> Tables:
        return self.table, self.totals, *self._settings, active_tests(self.detector, live)

    def _pairs(self, contexts: SparseRows, offered: ActionSet, learning: bool = False) -> PairRows:
        features = offered.features
        assert features is not None
        if learning and offered.named and not self.action_scales.progress[ROWS_SEEN]:  # Scaled once.
            self.action_scales.prepare(features.rows, learning=True)
        actions = self.action_scales.prepare(features.rows, learning and not offered.named, unit=False)
        return self.scales.prepare(contexts, learning, unit=False), actions, features.first, features.counts

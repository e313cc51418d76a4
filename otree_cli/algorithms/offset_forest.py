"""`offset-forest`: many offset trees, each with its own bracket."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.algorithms.shared.settings import check_offset, resolve_offset
from otree_cli.core.errors import check_whole
from otree_cli.core.log import Log
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random
from otree_cli.learners.candidates import forest_tries
from otree_cli.learners.ensembles import Forest, choose_leaf_size
from otree_cli.reductions.forest import grow_offset_forest


@dataclass(eq=False, repr=False)
class OffsetForest(Algorithm):
    """Offset trees that vote. Each has its own random order of actions, and one extra-tree at each node.

    Args:
        n_estimators: how many offset trees.
        offset: as for `OffsetTree`.
        min_samples_leaf: the least rows in a leaf. None chooses it from the log, as `min_samples_leaf_`.
    """

    n_estimators: int = 40
    _: KW_ONLY
    offset: float | str = "mean"
    min_samples_leaf: int | None = None

    def check_settings(self) -> None:
        check_whole("n_estimators", self.n_estimators, 1, 10_000)
        check_offset(self.offset)
        if self.min_samples_leaf is not None:
            check_whole("min_samples_leaf", self.min_samples_leaf, 1)

    def train(self, log: Log, random: Random) -> Policy:
        offset = resolve_offset(self.offset, log, random)
        surplus = log.rewards - (offset.mean(axis=1) if isinstance(offset, np.ndarray) else offset)
        tries = forest_tries(log.features.shape[1])
        leaf = self.min_samples_leaf or choose_leaf_size(log, surplus / log.propensities, tries, random)
        self.min_samples_leaf_ = leaf
        return grow_offset_forest(log, self.n_estimators, offset, Forest(1, leaf, tries), random)

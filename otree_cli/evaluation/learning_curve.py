"""By how much progressive validation, which scores each row before learning it, understates a policy."""

import math

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.evaluation.scored_log import ScoredLog

_ENDS = np.unique(np.ceil(1.1 ** np.arange(300)))
"""The ends of stretches that grow by a tenth, so that a stream of any length can tell its latest rows."""
_LATEST = 1 / 3
_MARGIN = 1.5
"""Standard errors added. One would cover the latest rows' gain; the final policy has learned more still."""


class LearningCurve:
    """The policy's gain over the log, summed over each stretch of rows."""

    def __init__(self) -> None:
        self._rows = 0
        self._sums: Floats = np.zeros((3, len(_ENDS)))

    def add(self, scored: ScoredLog) -> None:
        log = scored.log
        weights = np.ones(len(log)) if log.weights is None else log.weights
        gains = weights * (scored.dr_scores(None) - log.rewards)
        stretches = _ENDS.searchsorted(self._rows + np.arange(len(log)), "right")
        self._sums += [np.bincount(stretches, terms, len(_ENDS)) for terms in (weights, gains, gains * gains)]
        self._rows += len(log)

    @property
    def understatement(self) -> float:
        """How much more the latest rows gained than all did, with a margin."""
        weight, gain, squares = self._sums.sum(axis=1)
        late_weight, late_gain, _ = self._sums[:, (1 - _LATEST) * self._rows < _ENDS].sum(axis=1)
        if not late_weight:
            return 0.0
        error = math.sqrt(squares / weight * max(0, 1 / late_weight - 1 / weight))
        return max(0.0, float(late_gain / late_weight - gain / weight) + _MARGIN * error)

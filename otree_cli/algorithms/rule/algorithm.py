"""`rule`: a shallow decision tree on doubly robust scores, which a person can read and a database can run."""

from dataclasses import dataclass

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.algorithms.rule.grouping import Groupings
from otree_cli.algorithms.rule.search import TreeSearch, searchable_rewards
from otree_cli.core.arrays import Floats, Matrix, is_dense
from otree_cli.core.errors import check_whole
from otree_cli.core.log import Log
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Fold, Random, make_folds
from otree_cli.features.binning import Binned, Binning, Cells, gap_filler
from otree_cli.learners.cross_fitted import cross_fit_rewards
from otree_cli.learners.stacking import thinned

_EVIDENCE = 1.5
"""Standard errors by which a tree must beat one leaf on held-out rows.

The search already charges for each split. On simulated logs, this leaves one leaf on about 95% of those
with no pattern, and finds weak rules in rare rewards that 2 misses.
"""
_CLOSE = (0.0, 3.0)
"""A lead in this range hangs on how three folds fell, so it is measured again with ten."""
_MANY_ROWS = 200_000
"""On more rows, a few folds are enough, and one held-out third settles the depth."""
_BINNED_ROWS = 150_000


@dataclass(eq=False, repr=False)
class RulePolicy(Algorithm):
    """A shallow tree, whose depth is chosen on held-out rows.

    Args:
        max_depth: the most questions that a row is asked, from 1 to 8.
    """

    layout = "codes"
    estimates_rewards = True

    max_depth: int = 3

    def check_settings(self) -> None:
        check_whole("max_depth", self.max_depth, 1, 8)

    def folds(self, rows: int) -> int:
        """Many folds, since one that misses the rule gains nothing, so each needs nearly all the rows."""
        return 20 if rows <= _MANY_ROWS else 3 if rows <= 2 * _MANY_ROWS else 2

    def train(self, log: Log, random: Random) -> Policy:
        if is_dense(log.features):  # The search goes through the rows a column at a time.
            log = log.with_features(np.asfortranarray(log.features))
        modelled = cross_fit_rewards(log.with_features(_for_modelling(log.features)), random)
        rewards = searchable_rewards(log.robust_rewards(modelled), log)
        groupings = Groupings(log.features, rewards, lambda: make_folds(log.actions, 5, random, log.units))
        search = TreeSearch(groupings.columns, rewards)
        folds = make_folds(log.actions, 3, random, log.units)[: 1 if len(log) > _MANY_ROWS else None]
        depth, lead = _held_out_depth(search, log, rewards, self.max_depth, folds)
        if _CLOSE[0] < lead < _CLOSE[1]:
            folds = make_folds(log.actions, 3 if len(log) > _MANY_ROWS else 10, random, log.units)
            depth, lead = _held_out_depth(search, log, rewards, self.max_depth, folds)
        return groupings.ungrouped(search.trees(np.arange(len(log)), [depth if lead > _EVIDENCE else 0])[0])


def _held_out_depth(
    search: TreeSearch, log: Log, rewards: Floats, deepest: int, folds: list[Fold]
) -> tuple[int, float]:
    """The shallowest depth that is about as good as the best, and the best's lead over one leaf."""
    earned = np.zeros((deepest + 1, len(log)))
    for used, held in folds:
        for depth, rule in enumerate(search.trees(used, range(deepest + 1))):
            earned[depth, held] = rewards[held, rule.best_for(search.columns, held)]
    best = int(earned.sum(axis=1).argmax())
    units = np.arange(len(log)) if log.units is None else log.units
    gaps = [np.bincount(units, earned[best] - at_depth) for at_depth in earned]
    leads = [gap.sum() / (np.linalg.norm(gap - gap.mean()) or 1) for gap in gaps]
    return next((n for n in range(1, best + 1) if leads[n] <= 0.5), 0), float(leads[0])


def _for_modelling(features: Matrix) -> "Binned | Matrix":
    """Dense features in bins. A gap becomes a middle value that is no code, and gets a flag."""
    if not is_dense(features):
        return features
    columns = list(features.T)
    for place, cells in enumerate(features.T):
        if (gaps := np.isnan(cells)).any():
            columns[place] = np.where(gaps, gap_filler(thinned(cells[~gaps], _BINNED_ROWS)), cells)
            columns.append(gaps)
    binning = Binning.of([thinned(cells, _BINNED_ROWS) for cells in columns])
    return binning.apply(Cells(len(features), columns))

"""Run the last steps of a default `fit` on a few made-up rows, which compiles their kernels.

The first `otree fit` runs this in a second process. That goes from the end of the work toward its start, so
the two meet half-way, and each loads what the other has cached.
"""

import gc

import numpy as np

from otree_cli.algorithms.rule.search import TreeSearch
from otree_cli.core.seeds import stream
from otree_cli.features.binning import Binned
from otree_cli.learners.engine.actions import Actions
from otree_cli.learners.engine.boosting import BoostedTrees
from otree_cli.learners.engine.levels import LevelEffects, LevelFit
from otree_cli.learners.engine.slopes import Slopes
from otree_cli.learners.engine.surfaces import fit_surfaces
from otree_cli.learners.ensembles import Forest

_ROWS = 40


def rehearse() -> None:
    random = stream("rehearsal")
    everyone = np.arange(_ROWS)
    matrix = random.normal(size=(_ROWS, 2))
    Forest(1).regressor(matrix, everyone, random.normal(size=_ROWS), 0).score(matrix, everyone)

    bins = random.randint(200, size=(3, _ROWS), dtype=np.uint8)
    levels = random.randint(3, size=(1, _ROWS), dtype=np.int32)
    rows = Binned(bins, np.ones((2, 256), np.float32), levels, (3,), np.zeros(_ROWS, np.uint64))
    weights = np.ones((3, 2), np.float32)
    for term in (LevelEffects(0, weights), BoostedTrees.of([], 2), Slopes(np.arange(2), weights)):
        term.outputs(rows)
    actions = Actions(random.randint(2, size=_ROWS, dtype=np.int32), 2)
    residuals = levels[0].astype(np.float32)
    fit_surfaces(rows, residuals.copy(), actions, 1.0)
    LevelFit(rows, 0, actions, confounded=False).refit(residuals, 0.1)

    # Only a policy that is recommended gets a simple rule beside it.
    TreeSearch(dict(enumerate(np.asfortranarray(matrix).T)), matrix).trees(everyone[1:], [2])


if __name__ == "__main__":
    gc.disable()  # The compiler makes many objects, and this process is short.
    rehearse()

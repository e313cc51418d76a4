"""Fit the engine's model of each action's reward.

1. Fit what all actions share, and take it off: it changes no decision, and only adds noise.
2. Fit each action's slopes, and the effects of levels and words, in turn.
3. Fit smooth surfaces, and then trees, to what is left. That is the smooth model.
4. Fit trees again, with no slopes or surfaces, since those blur a sharp border. That is the stepped model.
5. Mix the two.

Each part is shrunk by its own evidence, so no rows are set aside. The constants here and in the parts were
set on the worlds that benchmarks/tables.py lists as tuned.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.seeds import Random, next_seed
from otree_cli.features.binning import Binned
from otree_cli.learners.engine.actions import Actions
from otree_cli.learners.engine.boosting import Effort, boost
from otree_cli.learners.engine.levels import WORDS, LevelFit
from otree_cli.learners.engine.models import TableModel, Term
from otree_cli.learners.engine.slopes import SlopeFit
from otree_cli.learners.engine.solving import mean_square
from otree_cli.learners.engine.surfaces import are_neighbours_alike, fit_surfaces

SMOOTH_SHARE = 0.65
_SHARED = Effort(trees=20, rate=0.5, searched_rows=8000, patience=3)
_QUICK = Effort(trees=20, rate=0.5, searched_rows=16_000, patience=2)
_FULL = Effort(trees=200, rate=0.3, searched_rows=32_000, patience=6)
_SEARCHED_SHARE = 0.1
"""In a large log, trees are searched on this share of the rows."""
_SHARED_ROWS = 100_000
"""What all actions share is fitted to so many rows, or a fifth of all. It only lessens noise."""
_THREADED_ROWS = 50_000
_OUTLIERS = 3
_OUTLIER_SIZE = 0.3
"""The few most extreme rewards count for at most this times the root of the others' sum of squares."""


@dataclass(frozen=True)
class Fitted:
    shared: TableModel
    """What all actions share."""
    additive: TableModel
    """That, with each action's level and the effects of levels and words."""
    smooth_terms: tuple[Term, ...]
    stepped_terms: tuple[Term, ...]
    explained: float
    """The share of what `shared` left that the smooth model explains, less the levels' luck."""

    def mixed(self, smooth_share: float = SMOOTH_SHARE) -> TableModel:
        """The model of each action's reward."""
        parts = ((smooth_share, self.smooth_terms), (1 - smooth_share, self.stepped_terms))
        terms = [term.times(share) for share, terms in parts if share for term in terms]
        return replace(self.additive, terms=(*self.additive.terms, *terms))


def fit_engine(log: Log[Binned], random: Random) -> Fitted:
    return _Fit(log, random, confounded=False).finish(quick=False)


def fit_quickly(log: Log[Binned], random: Random, *, confounded: bool = False) -> TableModel:
    """A rougher model in a fraction of the time. If the log may be `confounded`, see `LevelFit`."""
    return _Fit(log, random, confounded).finish(quick=True).mixed(1.0)


def fit_regression(
    rows: Binned, targets: Floats, units: Ints | None, random: Random, *, quick: bool
) -> TableModel:
    """The smooth model of one number for each row."""
    log = Log(rows, np.zeros(len(rows), np.int32), targets, np.ones(len(rows)), ActionSet(1), units=units)
    return _Fit(log, random, confounded=False).finish(quick=quick).mixed(1.0)


class _Fit:
    def __init__(self, log: Log[Binned], random: Random, confounded: bool) -> None:
        self._random = random
        self._confounded = confounded
        order = _shuffled(log, random)
        self._rows = log.features[order]
        self._actions = Actions(log.actions.astype(np.int32)[order], log.action_count)
        self._ranks = log.offered.ranks
        rewards = _without_outliers(log.rewards)
        self._centre = float(rewards.mean())
        self._scale = float(rewards.std()) or 1.0
        self._residuals = ((rewards - self._centre) / self._scale).astype(np.float32)[order]
        self._units = None if log.units is None else log.units[order]
        self._inflation = 1.0
        self._freedom = 0.0

    def finish(self, *, quick: bool) -> Fitted:
        rows = self._rows
        residuals = self._residuals
        shared = self._fit_shared()
        unexplained = mean_square(residuals)
        actions = self._actions.on_scale(None if quick else self._ranks)
        if actions.ranks is not None and not are_neighbours_alike(
            rows, self._centred(), actions, self._noise()
        ):
            actions = self._actions
        slopes, levels = self._fit_additive(actions)
        additive = TableModel(
            shared.levels + self._scale * slopes.levels, self._scale, (*shared.terms, *levels)
        )
        if quick:
            trees = boost(rows, residuals, actions, _QUICK, self._random, self._inflation)
            return Fitted(shared, additive, (slopes.term, trees), (), 0.0)

        effort = _FULL._replace(searched_rows=max(_FULL.searched_rows, int(_SEARCHED_SHARE * len(rows))))
        steps = (rows, residuals + slopes.sloped(), actions, effort, Random(next_seed(self._random)))
        with ThreadPoolExecutor(1) as thread:
            stepped = thread.submit(boost, *steps, self._inflation) if actions.count > 1 else None
            if stepped and len(rows) < _THREADED_ROWS:  # On few rows, threads only wait for the interpreter.
                stepped.result()
            surfaces = fit_surfaces(rows, residuals, actions, self._noise())
            trees = boost(rows, residuals, actions, effort, self._random, self._inflation)
        explained = 1 - mean_square(residuals) * (1 + 2 * self._freedom / len(rows)) / max(unexplained, 1e-9)
        stepped_terms = (stepped.result(),) if stepped else ()
        return Fitted(shared, additive, (slopes.term, *surfaces, trees), stepped_terms, explained)

    def _fit_shared(self) -> TableModel:
        """Slopes and trees for the rewards less each action's mean."""
        left = self._centred()
        self._inflation = _design_effect(left, self._units, self._actions)
        if self._actions.count == 1:
            return TableModel(np.array([self._centre]), self._scale)
        fitted = slice(max(_SHARED_ROWS, len(left) // 5))
        rows = self._rows[fitted]
        targets = left[fitted].copy()
        single = Actions.single(len(rows))
        slopes = SlopeFit(rows, single, targets)
        slopes.refit(targets, self._noise(targets))
        trees = boost(rows, targets, single, _SHARED, self._random, self._inflation)
        shared = TableModel(slopes.levels, 1.0, (slopes.term, trees))
        predicted = np.append(
            left[fitted] - targets, shared.table(self._rows, np.arange(len(rows), len(left)))
        )
        self._residuals -= predicted
        self._inflation = _design_effect(self._centred(), self._units, self._actions)
        return TableModel(self._centre + self._scale * shared.levels, self._scale, shared.terms)

    def _fit_additive(self, actions: Actions) -> tuple[SlopeFit, list[Term]]:
        """Backfit the slopes and each column's levels."""
        rows = self._rows
        slopes = SlopeFit(rows, actions, self._residuals)
        lines = [*range(len(rows.levels)), *([] if rows.words is None else [WORDS])]
        columns = [LevelFit(rows, line, actions, confounded=self._confounded) for line in lines]
        for sweep in range(4 if self._confounded or rows.words is not None else 2):
            free_rows = max(len(rows) - sum(column.freedom for column in columns), len(rows) / 4)
            slopes.refit(self._residuals, self._noise() * len(rows) / free_rows)
            noise = self._noise() * len(rows) / free_rows
            for column in columns:
                column.refit(self._residuals, noise)
            if not sweep and not any(column.freedom for column in columns):
                slopes.refit(self._residuals, noise)
                break
        self._freedom = sum(column.freedom for column in columns)
        return slopes, [column.term for column in columns if column.freedom]

    def _centred(self) -> Floats:
        """The residuals, less each action's mean."""
        logged = self._actions.logged
        means = np.bincount(logged, self._residuals) / (np.bincount(logged) + 1)
        return np.asarray(self._residuals - means.astype(np.float32)[logged])

    def _noise(self, residuals: Floats | None = None) -> float:
        return self._inflation * max(mean_square(self._residuals if residuals is None else residuals), 1e-6)


def _shuffled(log: Log[Binned], random: Random) -> Ints:
    """A random order of the rows, in which those of a unit lie together."""
    if log.units is None:
        return random.permutation(len(log))
    units = np.unique(log.units, return_inverse=True)[1]
    return np.argsort(random.permutation(units.max() + 1)[units], kind="stable")


def _design_effect(residuals: Floats, units: Ints | None, actions: Actions) -> float:
    """How many rows tell as much as one independent row, going by a unit's rows that share their action."""
    if units is None:
        return 1.0
    cells = np.cumsum(np.append(0, units[1:] != units[:-1])) * actions.count + actions.logged
    sums = np.bincount(np.unique(cells, return_inverse=True)[1], residuals)
    return max(1.0, round(float(sums @ sums) / max(len(residuals) * mean_square(residuals), 1e-9), 2))


def _without_outliers(rewards: Floats) -> Floats:
    """The rewards, bounded so that no few of them drown the rest. The bound grows with the rows."""
    if len(rewards) <= _OUTLIERS:
        return rewards
    middle = np.median(rewards[:: 1 + len(rewards) // 10_000])
    distances = np.abs(rewards - middle)
    if 16 * distances.max() ** 2 <= distances @ distances:  # Then the bound lies beyond them all.
        return rewards
    others = np.partition(distances, -_OUTLIERS - 1)[:-_OUTLIERS]
    bound = max(2 * others[-1], _OUTLIER_SIZE * float(np.sqrt(others @ others)))
    return rewards.clip(middle - bound, middle + bound) if bound else rewards

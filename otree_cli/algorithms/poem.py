"""`poem`: counterfactual risk minimisation for a linear softmax policy (Swaminathan and Joachims 2015)."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from otree_cli.algorithms.base import Algorithm
from otree_cli.core.arrays import Floats, is_dense
from otree_cli.core.errors import check_number
from otree_cli.core.log import Log
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random, make_folds
from otree_cli.features.scaling import Scaler
from otree_cli.learners.reward_models import Greedy, PerAction
from otree_cli.learners.scorers import Linear

# The candidates for a setting that is left to the log. They span the useful range by tenfold steps, and
# the most cautious comes first, so that it wins a tie.
_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)
_VARIANCE_PENALTIES = (1.0, 0.1)
_FOLDS = 3
_STEPS = 100


@dataclass(eq=False, repr=False, kw_only=True)
class Poem(Algorithm):
    """A linear softmax policy that maximises its clipped IPS value, less a multiple of its standard error.

    It acts on the most probable action. A penalty that is None is chosen by cross-validation on the log.

    Args:
        variance_penalty: how many standard errors are taken off the value.
        penalty: the L2 penalty on the weights of standardised features, as a share of the mean reward.
        clip: the largest importance weight. None means the root of the rows' number, or the number of
            actions if that is larger.
        smoothing: above 0, logarithmic smoothing (Sakhi, Aouali, Alquier and Chopin 2024): a weighted
            reward `v` counts as `log(1 + smoothing * v) / smoothing`. It takes the place of the clip and
            of the variance penalty, unless those are given.
    """

    variance_penalty: float | None = None
    penalty: float | None = None
    clip: float | None = None
    smoothing: float = 0.0

    def check_settings(self) -> None:
        check_number("smoothing", self.smoothing, 0, 1e6)
        for name, least in (("variance_penalty", 0), ("penalty", 0), ("clip", 1)):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), least, 1e12)

    def train(self, log: Log, random: Random) -> Policy:
        scaler = Scaler.of(log.features)
        width = log.features.shape[1]
        # A column with no cell keeps a weight of 0, and need not slow the search.
        used = np.arange(width) if is_dense(log.features) else np.unique(log.features.indices)
        log = replace(log, features=scaler.apply(log.features)[:, used])
        objectives = self._objectives(log)
        best = _cross_validate(objectives, log, random) if len(objectives) > 1 else objectives[0]
        fitted = best.maximise(log)
        weights = np.zeros((width, log.action_count))
        weights[used] = fitted[:-1] / scaler.scale[used, None]
        biases = fitted[-1] - scaler.centre @ weights
        return Greedy(PerAction(tuple(map(Linear, weights.T.copy(), biases.tolist()))))

    def _objectives(self, log: Log) -> list["Objective"]:
        usual_clip = math.inf if self.smoothing else max(math.sqrt(len(log)), log.action_count)
        usual_variance_penalties = (0.0,) if self.smoothing else _VARIANCE_PENALTIES
        settings = itertools.product(
            _PENALTIES if self.penalty is None else [self.penalty],
            usual_variance_penalties if self.variance_penalty is None else [self.variance_penalty],
        )
        return [Objective(*pair, self.clip or usual_clip, self.smoothing) for pair in settings]


@dataclass(frozen=True)
class Objective:
    """POEM's objective, of weights with a row a feature and a last for the biases, and a column an action."""

    penalty: float
    variance_penalty: float
    clip: float
    smoothing: float

    def value(self, weights: Floats, rewarded: Log, rows: int) -> tuple[float, Floats]:
        """The pessimistic value and its gradient. Of a log's `rows`, only the `rewarded` add a term."""
        logged = (np.arange(len(rewarded)), rewarded.actions)
        scores = rewarded.features @ weights[:-1] + weights[-1]
        chances = softmax(np.where(rewarded.mask, scores, -np.inf), axis=1)
        ratios = chances[logged] / rewarded.propensities
        terms = rewarded.rewards * np.minimum(ratios, self.clip)
        slopes = np.where(ratios < self.clip, terms, 0)  # d term / d log(its action's chance).
        if self.smoothing:
            slopes /= 1 + self.smoothing * terms
            terms = np.log1p(self.smoothing * terms) / self.smoothing
        mean = terms.sum() / rows
        pairs = rows * max(rows - 1, 1)
        error = math.sqrt(max((terms**2).sum() - rows * mean**2, 0) / pairs + 1e-18)
        slopes *= 1 / rows - self.variance_penalty * (terms - mean) / (pairs * error)
        by_score = -slopes[:, None] * chances
        by_score[logged] += slopes
        gradient = np.vstack([rewarded.features.T @ by_score, by_score.sum(axis=0)])
        return float(mean - self.variance_penalty * error), gradient

    def maximise(self, log: Log) -> Floats:
        """By L-BFGS from the uniform policy. The objective is not concave, so the maximum is a local one."""
        rewarded = log.take(np.flatnonzero(log.rewards > 0))
        start = np.zeros((log.features.shape[1] + 1, log.action_count))
        if not len(rewarded):
            return start
        unit = log.rewards.mean()  # So that rare rewards meet the same penalty and tolerance as common ones.

        def loss(flat: Floats) -> tuple[float, Floats]:
            value, gradient = self.value(flat.reshape(start.shape), rewarded, len(log))
            penalty = self.penalty * (flat @ flat) / 2
            return penalty - value / unit, self.penalty * flat - gradient.ravel() / unit

        result = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
        return np.asarray(result.x).reshape(start.shape)


def _cross_validate(objectives: list[Objective], log: Log, random: Random) -> Objective:
    """The objective whose policies earn most on held-out rows, by IPS about the mean reward."""
    earned = np.zeros(len(objectives))
    for fold in make_folds(log.actions, _FOLDS, random, log.units):
        train, held = map(log.take, fold)
        surplus = (held.rewards - log.rewards.mean()) / held.propensities
        for position, objective in enumerate(objectives):
            weights = objective.maximise(train)
            chosen = held.offered.best(held.features @ weights[:-1] + weights[-1])
            earned[position] += surplus[chosen == held.actions].sum()
    return objectives[int(earned.argmax())]

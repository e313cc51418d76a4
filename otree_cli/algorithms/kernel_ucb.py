"""`kernel-ucb`: upper confidence bounds on Nystrom features of an RBF kernel, for dense rows."""

import itertools
import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.shared.change_detector import (
    KEPT,
    active_tests,
    has_changed,
    is_detector,
    mean_of,
    new_detector,
)
from otree_cli.algorithms.shared.least_squares import predict_all, prediction_variance, update_fit
from otree_cli.core.arrays import Bools, Floats, Ints, SparseRows
from otree_cli.core.compiling import kernel
from otree_cli.core.errors import check_flag, check_number, check_whole
from otree_cli.core.game import LEARNED, Game, next_turn, settle
from otree_cli.core.instructions import empty
from otree_cli.core.limits import check_limit
from otree_cli.core.log import ActionSet, Feedback, Log
from otree_cli.core.policy import Certain, Distribution, OnlinePolicy
from otree_cli.core.seeds import stream
from otree_cli.features.scaling import Scaler
from otree_cli.learners.centres import LEAST_GROUP, centres, group_means, similar_groups
from otree_cli.learners.reward_models import rbf_features

_REBUILDS = 2 ** np.arange(2, 11)
"""After this many rounds, the scales and landmarks are taken anew from the contexts so far."""
_BLOCK = 2048
_ACTION, _REWARD = -2, -1
_PENALTY = 0.1
_CONTENDERS = 4
_SECOND_CHANCE = 1.5
"""The round-robin action's bonus grows with how much less it is known than the leader, to undo bad luck."""
_PLAIN_RELEVANCE = 20.0
"""Added to each feature's chi-square against the rewards, so that chance stretches none far."""
_SCATTER = 0.7
"""How far spare landmarks lie from a centre, in each feature's deviations. Without them, errors on the small
bundled sets are a point higher. 0.3 does about as well."""


@dataclass(eq=False, repr=False)
class KernelUCB(OnlineAlgorithm):
    """A recursive least-squares fit for each action. It draws nothing, so each play has a chance of 1.

    Args:
        alpha: how many standard deviations are added to a score.
        gamma: the kernel's rate, on standardised rows whose mean squared length is 1.
        landmarks: how many points span the model. They come from centres of groups of contexts.
        recover: whether it loosens what it has learned when it notices that the world has changed.
    """

    estimates_rewards = True

    alpha: float = 0.15
    _: KW_ONLY
    gamma: float = 0.5
    landmarks: int = 200
    recover: bool = True

    def check_settings(self) -> None:
        check_number("alpha", self.alpha, 0, 1e6)
        check_number("gamma", self.gamma, 0, 1e6, above=True)
        check_whole("landmarks", self.landmarks, 1, int(_REBUILDS[-1]))
        check_flag("recover", self.recover)

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        size = self.landmarks
        numbers = action_count * size**2 + width * int(_REBUILDS[-1])
        check_limit("KernelUCB", numbers, 2**27, "numbers", "Use auto, or fewer landmarks.")
        return KernelPolicy(
            alpha=float(self.alpha),
            gamma=float(self.gamma),
            history=np.zeros((_REBUILDS[-1], width + 2)),
            scaler=Scaler(np.zeros(width), np.ones(width)),
            points=np.zeros((size, width)),
            basis=np.zeros((size, size)),
            weights=np.zeros((action_count, size)),
            covariances=np.tile(np.eye(size) / _PENALTY, (action_count, 1, 1)),
            plays=np.zeros(action_count),
            detector=new_detector(self.recover),
        )


class _Fits(NamedTuple):
    weights: Floats
    covariances: Floats
    alpha: float
    rounds: int
    plays: Floats
    detector: Floats


@dataclass
class KernelPolicy(OnlinePolicy):
    alpha: float
    gamma: float
    history: Floats
    """The context, action and reward of each of the first rounds. It is emptied at the last rebuild."""
    scaler: Scaler
    points: Floats
    basis: Floats
    weights: Floats
    covariances: Floats
    plays: Floats
    """How often each action was played since the last change."""
    detector: Floats
    rounds: int = 0

    @property
    def action_count(self) -> int:
        return len(self.weights)

    def scores(self, features: SparseRows, offered: ActionSet) -> Floats:
        embedded = self._embed(features.dense())
        return embedded @ self.weights[:, : embedded.shape[1]].T

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        return offered.best(self.scores(features, offered))

    def distribution(self, features: SparseRows, offered: ActionSet) -> Distribution:
        return Certain(_choose_rows(self._fits(), self._embed(features.dense()), offered.mask))

    def update(self, log: Log[SparseRows], *, live: bool = False) -> None:
        for part in self._between_rebuilds(len(log)):
            contexts = log.features[part].dense()
            allowed = log.offered[part].allowed_mask
            _update_rows(self._fits(live), self._embed(contexts), log.feedback(part), allowed)
            self._remember(contexts, log.actions[part], log.rewards[part])

    def learn(self, log: Log[SparseRows]) -> None:
        self.update(log, live=True)

    def play(self, rows: SparseRows, offered: ActionSet, game: Game) -> None:
        """Embed the rounds that wait and some to come, and take turns among them until the next rebuild."""
        while not game.is_over:
            learned = game.clock[LEARNED]
            most = int(_REBUILDS[self.rounds < _REBUILDS].min(initial=self.rounds + len(rows))) - self.rounds
            window = game.window(min(most, _BLOCK))
            contexts = rows[window].dense()
            _play_rows(self._fits(live=True), self._embed(contexts), window.start, most, game)
            done = game.kept[learned : game.clock[LEARNED]]
            if len(done):
                self._remember(contexts[done - window.start], game.played[done], game.rewards[done])

    def is_sound(self, columns: int) -> bool:
        size = len(self.basis)
        lengths = (_REBUILDS[-1], 0) if self.rounds >= _REBUILDS[-1] else (_REBUILDS[-1],)
        inputs = self.history.shape in [(length, columns + 2) for length in lengths]
        inputs = inputs and self.points.shape == (size, columns)
        fits = self.covariances.shape == (*self.weights.shape, size)
        fits = fits and is_detector(self.detector) and self.plays.shape == (self.action_count,)
        return inputs and fits and self.basis.shape == self.covariances.shape[1:] == (size, size)

    def as_stored(self) -> "KernelPolicy":
        """The policy with no context in its history. It decides the same until its next rebuild."""
        if self.rounds >= _REBUILDS[-1]:
            return replace(self, history=self.history[:0])
        history = self.history.copy()
        history[: self.rounds, :_ACTION] = as_centres(history[: self.rounds, :_ACTION], self.scaler)
        return replace(self, history=history)

    def _fits(self, live: bool = False) -> _Fits:
        tests = active_tests(self.detector, live)
        return _Fits(self.weights, self.covariances, self.alpha, self.rounds, self.plays, tests)

    def _embed(self, contexts: Floats) -> Floats:
        """The contexts' Nystrom features, one for each landmark so far."""
        used = max(1, np.count_nonzero(self.basis.diagonal()))
        similarities = rbf_features(self.scaler.apply(contexts), self.points[:used], self.gamma)
        return similarities @ self.basis[:used, :used]

    def _between_rebuilds(self, rows: int) -> list[slice]:
        stops = np.union1d(_REBUILDS - self.rounds, [*range(0, rows, _BLOCK), rows])
        return [slice(*ends) for ends in itertools.pairwise(stops[(stops >= 0) & (stops <= rows)].tolist())]

    def _remember(self, contexts: Floats, actions: Ints, rewards: Floats) -> None:
        self.rounds += len(contexts)
        if self.rounds <= len(self.history):
            latest = slice(self.rounds - len(contexts), self.rounds)
            self.history[latest] = np.column_stack([contexts, actions, rewards])
            if self.rounds in _REBUILDS:
                self._rebuild()

    def _rebuild(self) -> None:
        contexts = self.history[: self.rounds, :_ACTION]
        actions = self.history[: self.rounds, _ACTION].astype(np.int64)
        rewards = self.history[: self.rounds, _REWARD].copy()
        scaler = Scaler.of(contexts)
        placed = scaler.place(contexts)  # One outlier must not shrink all distances.
        stretch = _relevance(placed, actions, rewards) + _PLAIN_RELEVANCE
        length = math.sqrt(((placed * stretch) ** 2).sum(axis=1).mean()) or 1
        self.scaler = Scaler(scaler.centre, scaler.scale * length / stretch)
        used = min(self.rounds, len(self.points))
        points = _landmarks(self.scaler.apply(contexts), used)
        self.points[:used] = points
        inner = rbf_features(points, points, self.gamma) + 1e-6 * np.eye(used)
        self.basis[:used, :used] = np.linalg.inv(np.linalg.cholesky(inner)).T
        self.weights[:] = 0
        self.covariances[:, :used, :used] = np.eye(used) / _PENALTY
        since = slice(self.rounds - int(self.plays.sum()), None)
        _refit(self._fits(), self._embed(contexts[since]), actions[since], rewards[since])
        if self.rounds == _REBUILDS[-1]:
            self.history = self.history[:0].copy()


def as_centres(contexts: Floats, scaler: Scaler) -> Floats:
    """Each context's stand-in for a file: the centre of its group of similar ones.

    Those up to the last rebuild are grouped apart from the rest, as for the landmarks, since two means that
    differ by one row would give that row. Too few for a group take the nearest centre, or 0 if there is none.
    """
    scaled = scaler.apply(contexts)
    rebuilt = _REBUILDS[len(contexts) >= _REBUILDS].max(initial=0)
    stand_ins = np.zeros_like(contexts)
    for part in (slice(rebuilt), slice(rebuilt, None)):
        if len(scaled[part]) >= LEAST_GROUP:
            groups = similar_groups(scaled[part], len(contexts))
            stand_ins[part] = group_means(contexts[part], groups)[groups]
        elif rebuilt:
            distances = ((scaled[part, None] - scaler.apply(stand_ins[:rebuilt])) ** 2).sum(axis=2)
            stand_ins[part] = stand_ins[distances.argmin(axis=1)]
    return stand_ins


def _landmarks(contexts: Floats, count: int) -> Floats:
    """The centres of groups of contexts, and while those are too few, points scattered around them."""
    points = centres(contexts, count)
    spares = points[np.arange(count - len(points)) % len(points)]
    offsets = stream("landmarks").normal(size=spares.shape) * contexts.std(axis=0)
    return np.vstack([points, spares + _SCATTER * offsets])


def _relevance(contexts: Floats, actions: Ints, rewards: Floats) -> Floats:
    """Each feature's chi-square for its correlation with the reward, summed over the actions."""
    taken = actions == np.unique(actions)[:, None]
    residuals = taken * (rewards - (taken @ rewards / taken.sum(axis=1))[:, None])
    standard = (contexts - contexts.mean(axis=0)) / (contexts.std(axis=0) + 1e-12)
    squares = (residuals**2).sum(axis=1, keepdims=True) + 1e-9
    return np.asarray(((residuals @ standard) ** 2 / squares).sum(axis=0))


@kernel
def _choose(fits: _Fits, rounds: int, x: Floats, means: Floats, allowed: Bools) -> int:
    """The action with the highest upper bound, among the best few and one more that is taken round-robin.

    The best few are by `mean + 1 / sqrt(1 + plays)`, which favours seldom played actions.
    """
    means = np.where(allowed, means, -np.inf)
    priorities = means + 1 / np.sqrt(1 + fits.plays)
    leader = int(np.argmax(means))
    leader_deviation = math.sqrt(prediction_variance(fits.covariances[leader], x))
    most_bonus = fits.alpha * math.sqrt((x * x).sum() / _PENALTY)
    best = leader
    highest = -np.inf
    action = rounds % len(means)
    for turn in range(min(_CONTENDERS + 1, len(means))):
        bonus = fits.alpha * leader_deviation
        if action != leader and (not turn or means[action] + most_bonus >= means[leader] + bonus - 1e-8):
            deviation = math.sqrt(prediction_variance(fits.covariances[action], x))
            bonus = fits.alpha * deviation
            if not turn:
                bonus *= max(1.0, _SECOND_CHANCE * math.log((deviation + 1e-9) / (leader_deviation + 1e-9)))
        if priorities[action] > -np.inf and means[action] + bonus > highest + 1e-9:
            best = action
            highest = means[action] + bonus
        priorities[action] = -np.inf
        action = int(np.argmax(priorities))
    return best


@kernel
def _update(
    fits: _Fits, x: Floats, means: Floats, allowed: Bools, action: int, reward: float, propensity: float
) -> None:
    update_fit(fits.weights[action], fits.covariances[action], x, reward, empty(len(x), np.float64))
    fits.plays[action] += 1
    average = mean_of(means, 0, len(means), allowed)
    if has_changed(fits.detector, reward, propensity, means[action], average):
        for other in range(len(means)):
            for row in range(len(x)):
                fits.weights[other, row] *= KEPT
                fits.covariances[other, row, :row] = 0
                fits.covariances[other, row, row] = 1 / _PENALTY
        fits.plays[:] = 0


@kernel
def _refit(fits: _Fits, contexts: Floats, actions: Ints, rewards: Floats) -> None:
    gain = empty(contexts.shape[1], np.float64)
    for row, action in enumerate(actions):
        update_fit(fits.weights[action], fits.covariances[action], contexts[row], rewards[row], gain)


@kernel
def _choose_rows(fits: _Fits, contexts: Floats, allowed: Bools) -> Ints:
    chosen = empty(len(contexts), np.int64)
    means = empty(len(fits.weights), np.float64)
    for row in range(len(chosen)):
        predict_all(fits.weights, contexts[row], means)
        chosen[row] = _choose(fits, fits.rounds, contexts[row], means, allowed[min(row, len(allowed) - 1)])
    return chosen


@kernel
def _play_rows(fits: _Fits, contexts: Floats, start: int, most: int, game: Game) -> None:
    """Take the turns of the rows from `start` that have `contexts`, and learn at `most` so many."""
    means = empty(len(fits.weights), np.float64)
    allowed = np.ones(len(means), np.bool_)
    learned = 0
    scored = -1
    while learned < most:
        row, is_due = next_turn(game, start + len(contexts))
        if row < 0:
            return
        x = contexts[row - start]
        if row != scored:
            predict_all(fits.weights, x, means)
        scored = -1 if is_due else row
        if is_due:
            _update(fits, x, means, allowed, game.played[row], game.rewards[row], 1.0)
            learned += 1
        else:
            settle(game, row, _choose(fits, fits.rounds + learned, x, means, allowed), 1.0)


@kernel
def _update_rows(fits: _Fits, contexts: Floats, logged: Feedback, allowed: Bools) -> None:
    actions, rewards, propensities = logged
    means = empty(len(fits.weights), np.float64)
    for row in range(len(actions)):
        predict_all(fits.weights, contexts[row], means)
        mask = allowed[min(row, len(allowed) - 1)]
        _update(fits, contexts[row], means, mask, actions[row], rewards[row], propensities[row])

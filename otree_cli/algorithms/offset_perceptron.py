"""`offset-realizable` and `offset-agnostic`: the paper's online Offset Trees of perceptrons, as heaps."""

from dataclasses import dataclass

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.perceptron import add_row, explore, new_weights
from otree_cli.algorithms.shared.rounds import mark_live
from otree_cli.core.arrays import Bools, Floats, Ints, Rows, SparseRows
from otree_cli.core.compiling import bare_kernel, kernel
from otree_cli.core.errors import check_number
from otree_cli.core.game import LEARNED, Game, next_turn, settle
from otree_cli.core.instructions import empty
from otree_cli.core.log import ActionSet, Feedback, Log
from otree_cli.core.policy import Certain, Distribution, Explored, OnlinePolicy

_GOLDEN_RATIO = (5**0.5 - 1) / 2
"""A number whose multiples, modulo 1, fall evenly, and stand in for random numbers."""


class RealizableOffsetTree(OnlineAlgorithm):
    """Plays greedily and learns from every round. Strong on clean problems, and fails on noisy ones."""

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        return PerceptronTree(new_weights("RealizableOffsetTree", width, action_count - 1))


@dataclass(eq=False, repr=False)
class AgnosticOffsetTree(OnlineAlgorithm):
    """Explores in round t with chance `min(1, c * t ** (-1 / 3))`, and in play learns from only those."""

    c: float = 1.0

    def check_settings(self) -> None:
        check_number("c", self.c, 0, 1e6, above=True)

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        return PerceptronTree(new_weights("AgnosticOffsetTree", width, action_count - 1), float(self.c))


@dataclass
class PerceptronTree(OnlinePolicy):
    """An Offset Tree whose `weights` are of features by inner nodes. With `c = 0` it never explores."""

    weights: Floats
    c: float = 0.0
    rounds: int = 0

    @property
    def action_count(self) -> int:
        return int(self.weights.shape[1]) + 1

    def epsilons(self, rounds: int) -> Floats:
        """The chance of exploring in each of the next rounds, `min(1, c / cbrt(t))`."""
        return np.asarray(np.minimum(1, self.c / np.cbrt(self.rounds + 1 + np.arange(rounds))))

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        return _choose_rows(self.weights, features.arrays, offered.mask)

    def distribution(self, features: SparseRows, offered: ActionSet) -> Distribution:
        best = Certain(self.decide(features, offered))
        return Explored(best, offered, self.epsilons(1)[0]) if self.c else best

    def update(self, log: Log[SparseRows]) -> None:
        _update_rows(self.weights, log.features.arrays, log.feedback(), log.offered.allowed_mask, None)
        self.rounds += len(log)

    def learn(self, log: Log[SparseRows]) -> None:
        """A tree that explores learns from exploring rounds alone, so that it sees all actions equally often.

        The draws say which rounds those were. Without them, see `_counts_as_exploring`.
        """
        count = len(log)
        coins = None
        if self.c and log.draws is not None:
            log = log.take(np.flatnonzero(log.draws < self.epsilons(count)))
        elif self.c:
            coins = (self.rounds + np.arange(count)) * _GOLDEN_RATIO % 1
        _update_rows(self.weights, log.features.arrays, log.feedback(), log.offered.allowed_mask, coins)
        self.rounds += count

    def play(self, rows: SparseRows, offered: ActionSet, game: Game) -> None:
        _play_rows(self.weights, rows.arrays, self.epsilons(len(rows)), game)
        self.rounds += int(game.clock[LEARNED])

    def is_sound(self, columns: int) -> bool:
        return self.weights.shape == (columns, self.action_count - 1)


@bare_kernel
def _score(weights: Floats, rows: Rows, row: int, node: int) -> float:
    indptr, indices, values = rows
    score = 0.0
    for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        score += weights[indices[entry], node] * values[entry]
    return score


@bare_kernel
def _choose(weights: Floats, rows: Rows, row: int, live: Bools) -> int:
    node = 0
    inner = int(weights.shape[1])
    while node < inner:
        side = _score(weights, rows, row, node) > 0
        node = 2 * node + 1 + (side == live[2 * node + 1 + side])
    return node - inner


@bare_kernel
def _update(weights: Floats, rows: Rows, row: int, action: int, reward: float, live: Bools) -> None:
    node = weights.shape[1] + action
    while node > 0:
        from_right = node % 2 == 0
        node = (node - 1) // 2
        if not live[2 * node + 2 - from_right]:  # A bye teaches nothing.
            continue
        score = _score(weights, rows, row, node)
        step = (2 * reward - 1) * (1 if from_right else -1)
        if step * score <= 0:
            add_row(weights, rows, row, node, step)
        if (score > 0) != from_right:  # The score from before the update: a later one would hide failures.
            break


@kernel
def _choose_rows(weights: Floats, rows: Rows, allowed: Bools) -> Ints:
    live = np.ones(2 * weights.shape[1] + 1, np.bool_)
    chosen = empty(len(rows[0]) - 1, np.int64)
    for row in range(len(chosen)):
        mark_live(allowed, row, live)
        chosen[row] = _choose(weights, rows, row, live)
    return chosen


@bare_kernel
def _counts_as_exploring(propensity: float, live: Bools, coin: float) -> bool:
    """Whether a round that played the greedy action is taken to have explored.

    With k allowed actions, exploring gives each the chance (1 - p) / (k - 1), out of the greedy one's p.
    """
    others = -1
    for leaf in range(len(live) // 2, len(live)):
        others += live[leaf]
    return coin * others * propensity < 1 - propensity


@kernel
def _update_rows(
    weights: Floats, rows: Rows, feedback: Feedback, allowed: Bools, coins: Floats | None
) -> None:
    live = np.ones(2 * weights.shape[1] + 1, np.bool_)
    actions, rewards, propensities = feedback
    for row, action in enumerate(actions):
        mark_live(allowed, row, live)
        if (
            coins is None
            or action != _choose(weights, rows, row, live)
            or _counts_as_exploring(propensities[row], live, coins[row])
        ):
            _update(weights, rows, row, action, rewards[row], live)


@kernel
def _play_rows(weights: Floats, rows: Rows, epsilons: Floats, game: Game) -> None:
    """A tree that explores learns from those rounds only, so it gives the others a propensity of 0."""
    live = np.ones(2 * weights.shape[1] + 1, np.bool_)
    while True:
        row, is_due = next_turn(game, len(game.draws))
        if row < 0:
            return
        if not is_due:
            epsilon = epsilons[game.clock[LEARNED]]
            best = _choose(weights, rows, row, live)
            action, propensity = explore(best, weights.shape[1] + 1, epsilon, game.draws[row])
            settle(game, row, action, propensity * (epsilon == 0 or game.draws[row] < epsilon))
        elif game.propensities[row]:
            _update(weights, rows, row, game.played[row], game.rewards[row], live)

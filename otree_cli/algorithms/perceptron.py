"""`perceptron`, with the kernels that all perceptrons share; and the full-label reference for regret."""

from dataclasses import dataclass

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.core.arrays import Bools, Floats, Ints, Rows, SparseRows
from otree_cli.core.compiling import bare_kernel, kernel
from otree_cli.core.game import Game, next_turn, settle
from otree_cli.core.instructions import empty
from otree_cli.core.limits import check_limit
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import OnlinePolicy
from otree_cli.features.scaling import Scales


def new_weights(name: str, width: int, columns: int) -> Floats:
    check_limit(name, width * columns, 2**29, "weights", "Use offset-linear, which hashes them.")
    return np.zeros((width, columns))


@dataclass
class Multiclass(OnlinePolicy):
    """One weight for each feature and action."""

    weights: Floats

    @property
    def action_count(self) -> int:
        return int(self.weights.shape[1])

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        return _choose_rows(self.weights, features.arrays, offered.mask)

    def is_sound(self, columns: int) -> bool:
        return self.weights.shape == (columns, self.action_count)


@bare_kernel
def choose(weights: Floats, rows: Rows, row: int, allowed: Bools, scores: Floats) -> int:
    """The first of the top-scoring allowed actions. Every action's score is left in `scores`."""
    indptr, indices, values = rows
    for action in range(len(scores)):
        scores[action] = 0
    for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        for action in range(len(scores)):
            scores[action] += weights[indices[entry], action] * values[entry]
    mask = min(row, len(allowed) - 1)
    best = -1
    for action in range(len(scores)):
        if allowed[mask, action] and (best < 0 or scores[action] > scores[best]):
            best = action
    return best


@bare_kernel
def add_row(weights: Floats, rows: Rows, row: int, column: int, step: float) -> None:
    indptr, indices, values = rows
    for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        weights[indices[entry], column] += step * values[entry]


@kernel
def explore(best: int, action_count: int, chance: float, draw: float) -> tuple[int, float]:
    """With this `chance` play any action, else the `best`. Returns the action and its probability."""
    action = int(draw / chance * action_count) if draw < chance else best
    return action, chance / action_count + (1 - chance) * (action == best)


@kernel
def _choose_rows(weights: Floats, rows: Rows, allowed: Bools) -> Ints:
    scores = empty(weights.shape[1], np.float64)
    chosen = empty(len(rows[0]) - 1, np.int64)
    for row in range(len(chosen)):
        chosen[row] = choose(weights, rows, row, allowed, scores)
    return chosen


class Perceptron(OnlineAlgorithm):
    """The multiclass perceptron with full labels: what a bandit learner would like to match."""

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        return PerceptronPolicy(new_weights("Perceptron", width, action_count))


class PerceptronPolicy(Multiclass):
    def update(self, log: Log[SparseRows]) -> None:
        """A logged action is a label, which weighs its reward over its propensity."""
        steps = log.rewards / log.propensities
        _update_rows(self.weights, log.features.arrays, log.offered.allowed_mask, log.actions, steps)

    def play(self, rows: SparseRows, offered: ActionSet, game: Game) -> None:
        """A row's label is the action that pays most. A row in which none pays teaches nothing."""
        payoffs = SparseRows(*game.payoffs, offered.count)
        labels = payoffs.indices.astype(np.int64)
        steps = np.ones(len(rows))
        if (np.diff(payoffs.indptr) != 1).any():
            table = payoffs.dense()
            labels = table.argmax(axis=1)
            steps = np.sign(table.max(axis=1))
        _play_rows(self.weights, rows.arrays, offered.allowed_mask, (labels, steps), game)


class AdaptiveReference:
    """A linear learner with full labels, and the same scaling and adaptive steps as `offset-linear`."""

    def __init__(self, action_count: int, width: int) -> None:
        self._weights, self._squares = np.zeros((2, width + 1, action_count), np.float32)
        self._scales = Scales.new()

    def play_stream(self, rows: SparseRows, labels: Ints) -> Ints:
        scaled = self._scales.prepare_columns(rows, len(self._weights) - 1, learning=True)
        return _adaptive_rows(self._weights, self._squares, scaled, labels)


@bare_kernel
def _update(weights: Floats, rows: Rows, row: int, best: int, label: int, step: float) -> None:
    if best != label:
        add_row(weights, rows, row, label, step)
        add_row(weights, rows, row, best, -step)


@kernel
def _update_rows(weights: Floats, rows: Rows, allowed: Bools, labels: Ints, steps: Floats) -> None:
    scores = empty(weights.shape[1], np.float64)
    for row, label in enumerate(labels):
        _update(weights, rows, row, choose(weights, rows, row, allowed, scores), label, steps[row])


@kernel
def _play_rows(weights: Floats, rows: Rows, allowed: Bools, truth: tuple[Ints, Floats], game: Game) -> None:
    labels, steps = truth
    scores = empty(weights.shape[1], np.float64)
    best = scored = -1
    while True:
        row, is_due = next_turn(game, len(game.draws))
        if row < 0:
            return
        if row != scored:
            best = choose(weights, rows, row, allowed, scores)
        scored = -1 if is_due else row
        if is_due:
            _update(weights, rows, row, best, labels[row], steps[row])
        else:
            settle(game, row, best, 1.0)


@kernel
def _adaptive_rows(weights: Floats, squares: Floats, rows: Rows, labels: Ints) -> Ints:
    """AdaGrad on the squared hinge between the label and the best other action."""
    indptr, indices, values = rows
    scores = empty(weights.shape[1], np.float64)
    allowed = np.ones((1, len(scores)), np.bool_)
    played = empty(len(labels), np.int64)
    for row, label in enumerate(labels):
        played[row] = choose(weights, rows, row, allowed, scores)
        label_score = scores[label]
        scores[label] = -np.inf
        runner_up = np.argmax(scores)
        slack = min(1 - label_score + scores[runner_up], 1.0)
        if slack > 0:
            for entry in range(indptr[row], indptr[row + 1]):
                feature = indices[entry]
                gradient = slack * values[entry]
                for action, sign in ((label, 1.0), (runner_up, -1.0)):
                    squares[feature, action] += gradient * gradient
                    size = np.sqrt(0.1 + squares[feature, action])
                    weights[feature, action] += sign * 0.3 * gradient / size
    return played

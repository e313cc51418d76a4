"""`cats` (Majzoubi and others 2020): the Offset Tree for continuous actions, on `offset-linear`'s nodes.

Actions are shares of their range, and the leaves are the centres of equal bins. A leaf stands for playing
evenly within `bandwidth` of it, so one reward speaks for the whole run of leaves that lie that near to the
action. Only a node above an end of the run can have one side in it and one outside, and so has anything to
learn. That is at most two nodes a level.

A band that passes an end of the range is folded back, so that all are equally wide. An action near an end
then has a mirror image beyond it, with a run of its own.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.offset_linear import Tree, Walk, descend, new_walk, score_node, step_node
from otree_cli.algorithms.shared.adagrad import check_table
from otree_cli.algorithms.shared.rounds import mark_live
from otree_cli.core.arrays import Floats, Rows, SparseRows, as_rows
from otree_cli.core.compiling import kernel, row_kernel, vector_kernel
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.game import Game, next_turn, settle_amount
from otree_cli.core.instructions import empty
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import OnlinePolicy
from otree_cli.core.seeds import Random
from otree_cli.features.scaling import Scales

MOST_LEAVES = 2**16
_ROUNDS, _REWARD, _REWARD_VARIANCE, _DISTANCE, _DISTANCE_VARIANCE, _COVARIANCE, _WEIGHT, _LENGTH = range(8)
"""`totals` has the rounds, and then running means: of the reward and of the action's distance from the
tree's own, with their variances and covariance; of the importance weight; and of a row's squared length."""
_MEMORY = 500
"""The running means follow about so many of the latest rounds."""
_TRUST = 0.5
"""The share of the reward's usual fall with distance that a node's offset allows for in play. With none,
rounds far from a node's boundary teach it noise. With all, a poor tree confirms itself. Like the default
learning rate, it was chosen on made-up sets: linear, skewed and curved."""
_LOGGED_PACE = 0.2
"""A log's rounds are noisier than its own, and there is no hurry. So they take this share of the step."""
_LOGGED_ROWS = 200_000
_MOST_PASSES = 10
"""A log is passed over until about so many rows are learned."""


@dataclass(eq=False, repr=False)
class Cats(OnlineAlgorithm):
    """A tree of linear classifiers over points of a range of actions: O(log leaves) work a row.

    Args:
        leaves: how many evenly spaced points it chooses among.
        bandwidth: how far from its point it plays, as a share of the range.
        epsilon: the least chance of playing anywhere in the range. In round t it is at least `1 / sqrt(t)`.
        bits, learning_rate: as for `OffsetLinear`.
    """

    layout = "hashed"
    needs_range = False

    leaves: int = 32
    bandwidth: float = 0.03
    epsilon: float = 0.0
    bits: int = 20
    learning_rate: float = 1.0

    def check_settings(self) -> None:
        check_whole("leaves", self.leaves, 2, MOST_LEAVES)
        check_number("bandwidth", self.bandwidth, 0, 0.5, above=True)
        check_number("epsilon", self.epsilon, 0, 1)
        check_table(self.bits, self.learning_rate)

    def new_policy(self, action_count: int, width: int) -> "SmoothedTree":
        shape = _Shape(int(self.leaves), float(self.bandwidth), float(self.epsilon))
        table = np.zeros(2 << self.bits, np.float32)
        return SmoothedTree(shape, table, Scales.new(), float(self.learning_rate), np.zeros(_LENGTH + 1))

    def train(self, log: Log[Any], random: Random) -> "SmoothedTree":
        """Learn from a log whose actions are shares of their range, and whose propensities are densities."""
        policy = self.new_policy(0, 0)
        for _ in range(min(1 + _LOGGED_ROWS // len(log), _MOST_PASSES)):
            for rows in np.array_split(random.permutation(len(log)), 1 + len(log) // 20_000):
                part = log.take(rows)
                policy.update(part.with_features(as_rows(part.features)))
        return policy


class _Shape(NamedTuple):
    leaves: int
    bandwidth: float
    epsilon: float


@dataclass(frozen=True)
class SmoothedTree(OnlinePolicy):
    """The policy of `cats`. Its heap is filled up to a power of two with leaves that are not live."""

    shape: _Shape
    table: Floats
    scales: Scales
    rate: float
    totals: Floats

    def decide(self, features: SparseRows, offered: ActionSet) -> Any:
        """Each row's point."""
        return _choose_rows(self._tree(), self.shape, self._scaled(features))

    def sample(self, features: SparseRows, draw: float) -> tuple[float, float]:
        """An action for one row, and its density."""
        return _sample(self.shape, self.totals[_ROUNDS], self.decide(features, ActionSet(0)).item(), draw)

    def update(self, log: Log[SparseRows], *, live: bool = False) -> None:
        logged = (log.actions, log.rewards, log.propensities)
        _learn_rows(self._tree(), self.shape, self._scaled(log.features, learning=True), logged, live)

    def learn(self, log: Log[SparseRows]) -> None:
        self.update(log, live=True)

    def play(self, rows: SparseRows, offered: ActionSet, game: Game) -> None:
        _play_rows(self._tree(), self.shape, self._scaled(rows, learning=True), game)

    def _scaled(self, rows: SparseRows, learning: bool = False) -> Rows:
        """Rows keep their length and get a full bias, since a node must find a threshold on a line."""
        indptr, hashes, values = self.scales.prepare(rows, learning, unit=False)
        values[indptr[1:] - 1] = 1
        return indptr, hashes, values

    def _tree(self) -> Tree:
        return Tree(self.table, self.totals, (1 << (self.shape.leaves - 1).bit_length()) - 1, self.rate, 0.0)


@kernel
def _new_walk(tree: Tree, shape: _Shape, rows: Rows) -> Walk:
    walk = new_walk(tree, rows)
    mark_live((np.arange(tree.inner + 1) < shape.leaves).reshape(1, -1), 0, walk.live)
    return walk


@row_kernel
def _point(tree: Tree, shape: _Shape, walk: Walk, row: int) -> float:
    return (descend(tree, walk, row, walk.live) - tree.inner + 0.5) / shape.leaves


@row_kernel
def _sample(shape: _Shape, rounds: float, point: float, draw: float) -> tuple[float, float]:
    epsilon = max(shape.epsilon, 1 / math.sqrt(rounds + 1))
    action = draw / epsilon
    if draw >= epsilon:
        action = abs(point + shape.bandwidth * (2 * (draw - epsilon) / (1 - epsilon) - 1))
        action = min(action, 2 - action)
    images = 0
    for image in (action, -action, 2 - action):
        images += abs(image - point) <= shape.bandwidth * (1 + 1e-9)
    return action, epsilon + images * (1 - epsilon) / (2 * shape.bandwidth)


@row_kernel
def _count(totals: Floats, reward: float, distance: float, weight: float, length: float) -> None:
    totals[_ROUNDS] += 1
    share = 1 / min(totals[_ROUNDS], _MEMORY)
    reward_gap = reward - totals[_REWARD]
    distance_gap = distance - totals[_DISTANCE]
    totals[_REWARD] += share * reward_gap
    totals[_DISTANCE] += share * distance_gap
    totals[_REWARD_VARIANCE] = (1 - share) * (totals[_REWARD_VARIANCE] + share * reward_gap**2)
    totals[_DISTANCE_VARIANCE] = (1 - share) * (totals[_DISTANCE_VARIANCE] + share * distance_gap**2)
    totals[_COVARIANCE] = (1 - share) * (totals[_COVARIANCE] + share * reward_gap * distance_gap)
    totals[_WEIGHT] += (weight - totals[_WEIGHT]) / totals[_ROUNDS]
    totals[_LENGTH] += (length - totals[_LENGTH]) / totals[_ROUNDS]


class _Lesson(NamedTuple):
    """One round, as the nodes learn it. Rewards are in standard deviations, times the round's weight."""

    surplus: float
    """The reward over the offset of a node whose other side holds the tree's own choice."""
    slope: float
    """How much the surplus grows with each leaf that lies between that choice and the other side."""
    place: float
    """That choice, counted in leaves."""


@row_kernel
def _update(
    tree: Tree,
    shape: _Shape,
    walk: Walk,
    row: int,
    logged: tuple[float, float, float],
    point: float,
    live: bool,
) -> None:
    """Learn a round, in which the tree now chooses `point`.

    A log's rounds weigh `1 / density`. Its own rounds weigh alike, as `offset-linear`'s do: it seldom
    explores, and such rounds would drown the rest.
    """
    action, reward, density = logged
    totals = tree.totals
    indptr, _, values = walk.rows
    length = 0.0
    for entry in range(indptr[row], indptr[row + 1]):
        length += values[entry] ** 2
    weight = 1.0 if live else 1 / density
    _count(totals, reward, abs(action - point), weight, length)
    if totals[_REWARD_VARIANCE] < 1e-100:
        return
    scale = weight / totals[_WEIGHT] / math.sqrt(totals[_REWARD_VARIANCE])
    fall = live * _TRUST * max(-totals[_COVARIANCE], 0.0) / (totals[_DISTANCE_VARIANCE] + 1e-4)
    surplus = reward - totals[_REWARD] - fall * totals[_DISTANCE]
    lesson = _Lesson(scale * surplus, scale * fall / shape.leaves, point * shape.leaves)
    rate = tree.rate * (1.0 if live else _LOGGED_PACE) / math.sqrt(totals[_LENGTH])
    paced = Tree(tree.table, totals, tree.inner, rate, 0.0)
    for image in (action, -action, 2 - action):
        first = max(math.ceil((image - shape.bandwidth) * shape.leaves - 0.5), 0)
        last = min(math.floor((image + shape.bandwidth) * shape.leaves - 0.5), shape.leaves - 1)
        if first <= last:
            _climb(paced, walk, row, tree.inner + first, tree.inner + last, lesson)


@row_kernel
def _climb(tree: Tree, walk: Walk, row: int, left: int, right: int, lesson: _Lesson) -> None:
    """Go up from the run's two ends. An end `is_in` if the leaf that its subtree chooses is in the run."""
    left_is_in = right_is_in = True
    size = 1
    while left > 0:
        left_parent = (left - 1) // 2
        right_parent = (right - 1) // 2
        run = (left, right, left_is_in, right_is_in)
        left_is_in = right_is_in = _teach(tree, walk, row, left_parent, size, run, lesson)
        if right_parent != left_parent:
            right_is_in = _teach(tree, walk, row, right_parent, size, run, lesson)
        left = left_parent
        right = right_parent
        size *= 2


@row_kernel
def _is_in(node: int, run: tuple[int, int, bool, bool]) -> bool:
    left, right, left_is_in, right_is_in = run
    return left_is_in if node == left else right_is_in if node == right else left < node < right


@row_kernel
def _teach(
    tree: Tree, walk: Walk, row: int, node: int, size: int, run: tuple[int, int, bool, bool], lesson: _Lesson
) -> bool:
    """Step a node whose sides have `size` leaves each. Returns whether it chose a leaf in the run."""
    left_is_in = _is_in(2 * node + 1, run)
    right_is_in = _is_in(2 * node + 2, run)
    if left_is_in == right_is_in or not walk.live[2 * node + 2]:
        return left_is_in
    other_start = (2 * node + 2 + left_is_in) * size - tree.inner - 1
    gap = max(other_start - lesson.place, lesson.place - other_start - size, 0.0)
    surplus = lesson.surplus + lesson.slope * gap
    score = score_node(tree.table, walk.rows, row, node)
    label = 1.0 if right_is_in == (surplus > 0) else -1.0
    slack = min(1 - label * score, 1.0)
    if slack > 0:
        step_node(tree, walk.rows, row, node, label * abs(surplus) * slack)
    return right_is_in if score > 0 else left_is_in


@vector_kernel
def _choose_rows(tree: Tree, shape: _Shape, rows: Rows) -> Floats:
    walk = _new_walk(tree, shape, rows)
    points = empty(len(rows[0]) - 1, np.float64)
    for row in range(len(points)):
        points[row] = _point(tree, shape, walk, row)
    return points


@vector_kernel
def _learn_rows(tree: Tree, shape: _Shape, rows: Rows, logged: Any, live: bool) -> None:
    walk = _new_walk(tree, shape, rows)
    actions, rewards, densities = logged
    for row in range(len(actions)):
        point = _point(tree, shape, walk, row)
        _update(tree, shape, walk, row, (actions[row], rewards[row], densities[row]), point, live)


@vector_kernel
def _play_rows(tree: Tree, shape: _Shape, rows: Rows, game: Game) -> None:
    walk = _new_walk(tree, shape, rows)
    point = 0.0
    scored = -1
    while True:
        row, is_due = next_turn(game, len(game.draws))
        if row < 0:
            return
        if row != scored:
            point = _point(tree, shape, walk, row)
        scored = -1 if is_due else row
        if is_due:
            _update(tree, shape, walk, row, (game.played[row], game.rewards[row], 1.0), point, True)
        else:
            action, density = _sample(shape, tree.totals[_ROUNDS], point, game.draws[row])
            settle_amount(game, row, action, density)

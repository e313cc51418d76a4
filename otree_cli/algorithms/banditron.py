"""`banditron` (Kakade, Shalev-Shwartz and Tewari 2008)."""

from dataclasses import dataclass

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.perceptron import Multiclass, add_row, choose, explore, new_weights
from otree_cli.core.arrays import Bools, Floats, Rows, SparseRows
from otree_cli.core.compiling import bare_kernel, kernel
from otree_cli.core.errors import check_number
from otree_cli.core.game import Game, next_turn, settle
from otree_cli.core.instructions import empty
from otree_cli.core.log import ActionSet, Feedback, Log
from otree_cli.core.policy import Certain, Distribution, Explored, OnlinePolicy


@dataclass(eq=False, repr=False)
class Banditron(OnlineAlgorithm):
    """A multiclass perceptron for bandit feedback, which plays a uniform action with chance `gamma`."""

    gamma: float = 0.05

    def check_settings(self) -> None:
        check_number("gamma", self.gamma, 0, 1, above=True)

    def new_policy(self, action_count: int, width: int) -> OnlinePolicy:
        return BanditronPolicy(new_weights("Banditron", width, action_count), float(self.gamma))


@dataclass
class BanditronPolicy(Multiclass):
    gamma: float

    def distribution(self, features: SparseRows, offered: ActionSet) -> Distribution:
        return Explored(Certain(self.decide(features, offered)), offered, self.gamma)

    def update(self, log: Log[SparseRows]) -> None:
        _update_rows(self.weights, log.features.arrays, log.feedback(), log.offered.allowed_mask)

    def play(self, rows: SparseRows, offered: ActionSet, game: Game) -> None:
        _play_rows(self.weights, rows.arrays, offered.mask, self.gamma, game)


@bare_kernel
def _update(weights: Floats, rows: Rows, row: int, best: int, action: int, weighted_reward: float) -> None:
    add_row(weights, rows, row, best, -1.0)
    if weighted_reward > 0:
        add_row(weights, rows, row, action, weighted_reward)


@kernel
def _update_rows(weights: Floats, rows: Rows, feedback: Feedback, allowed: Bools) -> None:
    actions, rewards, propensities = feedback
    scores = empty(weights.shape[1], np.float64)
    for row in range(len(actions)):
        best = choose(weights, rows, row, allowed, scores)
        _update(weights, rows, row, best, actions[row], rewards[row] / propensities[row])


@kernel
def _play_rows(weights: Floats, rows: Rows, allowed: Bools, gamma: float, game: Game) -> None:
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
            _update(weights, rows, row, best, game.played[row], game.rewards[row] / game.propensities[row])
        else:
            action, propensity = explore(best, len(scores), gamma, game.draws[row])
            settle(game, row, action, propensity)

"""`banditron` (Kakade, Shalev-Shwartz and Tewari 2008)."""

from dataclasses import dataclass

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.perceptron import Multiclass, add_row, choose, explore, new_weights
from otree_cli.algorithms.shared.rounds import payoff
from otree_cli.core.arrays import Bools, Floats, Ints, Rows, SparseRows
from otree_cli.core.compiling import bare_kernel, kernel
from otree_cli.core.errors import check_number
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

    def play(self, rows: SparseRows, offered: ActionSet, payoffs: SparseRows, draws: Floats) -> Ints:
        return _play_rows(self.weights, rows.arrays, offered.mask, payoffs.arrays, self.gamma, draws)


@bare_kernel
def _update(weights: Floats, rows: Rows, row: int, best: int, action: int, weighted_reward: float) -> None:
    add_row(weights, rows, row, best, -1.0)
    if weighted_reward > 0:
        add_row(weights, rows, row, action, weighted_reward)


@kernel
def _update_rows(weights: Floats, rows: Rows, feedback: Feedback, allowed: Bools) -> None:
    actions, rewards, propensities = feedback
    scores = np.empty(weights.shape[1])
    for row in range(len(actions)):
        best = choose(weights, rows, row, allowed, scores)
        _update(weights, rows, row, best, actions[row], rewards[row] / propensities[row])


@kernel
def _play_rows(
    weights: Floats, rows: Rows, allowed: Bools, payoffs: Rows, gamma: float, draws: Floats
) -> Ints:
    scores = np.empty(weights.shape[1])
    played = np.empty(len(draws), np.int64)
    for row in range(len(played)):
        best = choose(weights, rows, row, allowed, scores)
        played[row], propensity = explore(best, len(scores), gamma, draws[row])
        _update(weights, rows, row, best, played[row], payoff(payoffs, row, played[row]) / propensity)
    return played

"""`banditron` (Kakade, Shalev-Shwartz and Tewari 2008)."""

from otree_cli.algorithms import multiclass
from otree_cli.algorithms.online import BanditPolicy
from otree_cli.core.arrays import Ints
from otree_cli.core.errors import check_number
from otree_cli.core.rows import SparseRows
from otree_cli.core.seeds import RandomState


class Banditron(BanditPolicy):
    """A multiclass perceptron for bandit feedback, which plays a uniform action with chance `gamma`."""

    def __init__(self, gamma: float = 0.05, *, random_state: RandomState = None) -> None:
        self.gamma = gamma
        self.random_state = random_state

    def check_settings(self) -> None:
        check_number("gamma", self.gamma, 0, 1, above=True)

    def _start(self) -> None:
        self._weights = self._new_weights(len(self.actions_))

    def _decide(self, rows: SparseRows) -> Ints:
        return multiclass.decide(self._weights, rows)

    def _play(self, row: SparseRows) -> tuple[int, float]:
        best = self._decide(row)[0]
        return multiclass.explore(best, len(self.actions_), float(self.gamma), self._random.random_sample())

    def _update(self, row: SparseRows, action: int, reward: float, propensity: float) -> None:
        best = self._decide(row)[0]
        multiclass.banditron_update(self._weights, row.indices, row.values, best, action, reward, propensity)

    def _stream(self, rows: SparseRows, labels: Ints, played: Ints) -> None:
        draws = self._random.random_sample(len(rows))
        multiclass.banditron_stream(
            self._weights, float(self.gamma), draws, rows.indptr, rows.indices, rows.values, labels, played
        )

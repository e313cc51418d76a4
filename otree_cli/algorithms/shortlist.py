"""`shortlist`: the flat linear model's accuracy, in time that does not grow with the number of actions."""

from otree_cli.algorithms.base import Scoring
from otree_cli.algorithms.streaming import StreamingPolicy
from otree_cli.core.errors import check_number, check_whole
from otree_cli.core.limits import MAX_ACTIONS
from otree_cli.core.seeds import RandomState
from otree_cli.models.shortlist import ShortlistModel


class Shortlist(StreamingPolicy, Scoring):
    """A hashed regressor for each action, and a search that scores only the likeliest few.

    It plays greedily online, and learns from a log with `fit` or `partial_fit`. Features need no scaling.

    Args:
        bits: the weight table has `2 ** bits` slots, of 8 bytes each.
        learning_rate: AdaGrad's step, as a share of the rewards' range.
        candidates: how many actions are scored exactly, or "all" for the flat model.
    """

    needs_range = False

    def __init__(
        self,
        *,
        bits: int = 22,
        learning_rate: float = 0.3,
        candidates: int | str = 4,
        random_state: RandomState = None,
    ) -> None:
        self.bits = bits
        self.learning_rate = learning_rate
        self.candidates = candidates
        self.random_state = random_state

    def check_settings(self) -> None:
        check_whole("bits", self.bits, 4, 28)
        check_number("learning_rate", self.learning_rate, 0, 100, above=True)
        if self.candidates != "all":
            check_whole("candidates", self.candidates, 1, MAX_ACTIONS)

    def new_model(self, action_count: int) -> ShortlistModel:
        candidates = 0 if self.candidates == "all" else int(self.candidates)
        return ShortlistModel.new(action_count, self.bits, self.learning_rate, candidates)

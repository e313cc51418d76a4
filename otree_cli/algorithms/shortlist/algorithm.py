"""`shortlist`: the flat linear model's accuracy, in time that does not grow with the number of actions."""

from dataclasses import dataclass

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.shared.adagrad import check_table
from otree_cli.algorithms.shortlist.policy import ShortlistModel
from otree_cli.core.errors import check_flag, check_whole
from otree_cli.core.limits import MAX_ACTIONS


@dataclass(eq=False, repr=False, kw_only=True)
class Shortlist(OnlineAlgorithm):
    """A hashed regressor for each action, and a search that scores only the likeliest few.

    It plays greedily online, and learns from a log with `fit` or `partial_fit`. Features need no scaling.

    Args:
        bits: the weight table has `2 ** bits` slots, of 8 bytes each.
        learning_rate: AdaGrad's step, as a share of the rewards' range.
        candidates: how many actions are scored exactly, or "all" for the flat model.
        recover: whether it loosens what it has learned when it notices that the world has changed.
    """

    layout = "hashed"
    needs_range = False
    estimates_rewards = True

    bits: int = 22
    learning_rate: float = 0.3
    candidates: int | str = 4
    recover: bool = True

    def check_settings(self) -> None:
        check_table(self.bits, self.learning_rate)
        check_flag("recover", self.recover)
        if self.candidates != "all":
            check_whole("candidates", self.candidates, 1, MAX_ACTIONS)

    def new_policy(self, action_count: int, width: int) -> ShortlistModel:
        candidates = 0 if self.candidates == "all" else int(self.candidates)
        return ShortlistModel.new(action_count, self.bits, self.learning_rate, candidates, self.recover)

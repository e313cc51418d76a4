"""A decider that takes in new actions and features as it learns."""

from collections.abc import Hashable
from typing import Any, cast

from otree_cli.algorithms.growing import GrowingPolicy
from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_REWARD, MAX_ACTIONS, MAX_GROWING_ACTIONS
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Distribution, EstimatesRewards, among_best
from otree_cli.deciding.decider import Decider
from otree_cli.logs.contexts import Contexts
from otree_cli.logs.one_row import Offered


class GrowingDecider(Decider):
    """It learns any reward and any action, and chooses an action however seldom it has seen it."""

    @property
    def has_fixed_actions(self) -> bool:
        return False

    @property
    def reward_limits(self) -> tuple[float, float]:
        return -LARGEST_REWARD, LARGEST_REWARD

    @property
    def _most_actions(self) -> int:
        return MAX_GROWING_ACTIONS if isinstance(self.policy, GrowingPolicy) else MAX_ACTIONS

    def choosable(self, offered: ActionSet) -> ActionSet:
        return offered

    def _distribution(self, features: Any, offered: ActionSet, scores: Floats | None = None) -> Distribution:
        """A greedy policy shares its chance among tied actions, so that it starts by playing them evenly."""
        if self.reward_transform.reprices or isinstance(self.policy, GrowingPolicy):
            return super()._distribution(features, offered, scores)
        if scores is None:
            with self.guard:
                scores = cast(EstimatesRewards, self.policy).scores(features, offered)
        return among_best(scores, offered)

    def _check_offer(self, contexts: Contexts) -> None:
        if not contexts.listed.allowed_mask.any():
            raise InputError("There must be at least one action.")

    def _label(self, name: str, actions: Offered) -> Hashable:
        return self._as_given(name, actions)

    def _limits_actions(self, log: Log[Any]) -> bool:
        """Its caller lists the actions even where all are allowed."""
        return super()._limits_actions(log) and not log.mask.all()

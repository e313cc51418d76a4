"""`new_policy`: a decider that starts from nothing, and takes in new actions and features as it learns."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from otree_cli.algorithms.auto.algorithm import choose_algorithm
from otree_cli.algorithms.base import Workload
from otree_cli.algorithms.growing import GrowingPolicy
from otree_cli.algorithms.registry import ALGORITHMS, make_algorithm, setting_names
from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, check_choice, check_number
from otree_cli.core.limits import LARGEST_REWARD, MAX_ACTIONS, MAX_GROWING_ACTIONS, check_limit
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Distribution, EstimatesRewards, among_best
from otree_cli.deciding.decider import Decider
from otree_cli.features.growing_encoder import GrowingEncoder
from otree_cli.features.scaling import Scales
from otree_cli.io.spelling import lookalikes, tidy
from otree_cli.logs.contexts import Contexts
from otree_cli.logs.one_row import Offered
from otree_cli.logs.roles import Roles
from otree_cli.logs.schema import Schema, label_type_of

FLOOR = 0.05
"""The chance of exploring, where none is stated."""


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
            with self._guard:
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


def new_decider(
    algo: str, actions: Iterable[Hashable] | None, settings: Mapping[str, Any], action_features: bool = False
) -> Decider:
    """`action_features` tells `auto` whether they will come."""
    if algo == "auto":
        algo = choose_algorithm(Workload(0, 0, 0, action_features=action_features, open_ended=True))[0]
    able = [name for name, entry in ALGORITHMS.items() if entry.can("online") or entry.can("streaming")]
    check_choice("algorithm", algo, ALGORITHMS)
    if algo not in able:
        raise InputError(
            f"{algo!r} learns only from a whole log, and this needs an online one: {', '.join(able)}."
        )
    kind = ALGORITHMS[algo].load()
    settings = {
        key: value.item() if isinstance(value, np.generic) else value for key, value in settings.items()
    }
    epsilon = settings.pop("epsilon", FLOOR)
    check_number("epsilon", epsilon, 0, 1)
    if "epsilon" in (setting_names(kind) or ()):  # The floor does its exploring.
        settings["epsilon"] = 0
    algorithm = make_algorithm(kind, settings, 0)

    if isinstance(actions, str | Mapping) or not isinstance(actions, Iterable | None):
        raise InputError("actions takes a list of names. Actions with features go to `decide` and `learn`.")
    labels = [] if actions is None else list(actions)
    if labels and kind.uses_action_features:
        raise InputError(f"{algo} keeps no list of actions. Give them to each `decide` and `learn`.")
    names = tuple(tidy(str(label)) for label in labels)
    check_limit("actions", len(names), MAX_ACTIONS, "actions")
    if len(set(names)) < len(names) or "" in names or lookalikes(names):
        raise InputError("Each action needs a name of its own, which differs in more than letter case.")

    named = not kind.uses_action_features
    encoder = GrowingEncoder((), None if named else np.zeros(0, np.int64), "hashed")
    zeros = (0.0,) * len(names)
    roles = Roles("action", "reward", False, "propensity")
    label_type = label_type_of(labels) if named else "int"
    schema = Schema(roles, encoder, names, zeros, label_type, named_actions=named)
    policy = (
        GrowingPolicy.new(algo, settings, len(names))
        if kind.needs_range
        else algorithm.new_policy(len(names), 0)
    )
    hashed = {name: Scales.new(True) for name, part in vars(policy).items() if isinstance(part, Scales)}
    policy = replace(cast(Any, policy), **hashed)
    return GrowingDecider(algo, schema, policy, counts=zeros, epsilon=float(epsilon))

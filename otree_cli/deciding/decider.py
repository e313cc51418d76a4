"""A policy with the schema that its rows are read by. Every way of deciding goes through here."""

import contextlib
import copy
import random
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, cast

import numpy as np

from otree_cli.algorithms.growing import GrowingPolicy
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.arrays import Bools, Floats, Ints, SparseRows
from otree_cli.core.errors import InputError, check_number, suggestion
from otree_cli.core.limits import (
    LARGEST_NUMBER,
    LARGEST_REWARD,
    MAX_ACTIONS,
    MAX_GROWING_ACTIONS,
    check_limit,
)
from otree_cli.core.log import ENOUGH_ROWS, ActionSet, Log
from otree_cli.core.policy import (
    Certain,
    Distribution,
    EstimatesRewards,
    Explored,
    OnlinePolicy,
    Policy,
    among_best,
    decide_in_blocks,
)
from otree_cli.deciding.reward_transform import RewardTransform, SetEffects
from otree_cli.evaluation.explanation import Explanation
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.hashing import Fingerprint, sparse_hashes
from otree_cli.features.training_rows import TrainingRows
from otree_cli.io.spelling import match_labels, tidy
from otree_cli.logs.contexts import Contexts, check_choosable
from otree_cli.logs.one_row import Context, Offered, RowReader, has_names
from otree_cli.logs.options import by_action
from otree_cli.logs.schema import Schema, label_type_of

_NUMBERS = (float, int, np.number, np.bool_)
_WELL_KNOWN = 1000
"""An action's count only decides whether it is too rare to choose, so past this it need not be kept up."""


@dataclass(eq=False)
class Decider:
    algorithm: str
    schema: Schema
    policy: Policy
    reward_transform: RewardTransform = field(default_factory=RewardTransform)
    counts: tuple[float, ...] = ()
    """How often each action was logged. One that hardly was is never chosen."""
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    explanation: Explanation | None = None
    explores: bool = True
    """Whether a policy that explores does so here, or takes its best action."""
    training_rows: TrainingRows = field(default_factory=TrainingRows)
    """Of the rows that it has learned."""
    epsilon: float = 0.0
    """Its chance of exploring, where the caller states none."""
    lock: "threading.RLock" = field(default_factory=threading.RLock)
    """Held while an online policy decides, learns or is saved."""

    def __post_init__(self) -> None:
        self._guard = self.lock if isinstance(self.policy, OnlinePolicy) else contextlib.nullcontext()
        self._reader: RowReader | None = None
        self._latest: tuple[object, Contexts] | None = None
        self._count(self.counts)

    def __reduce__(self) -> tuple[object, ...]:
        parts = (part.name for part in fields(self) if part.name != "lock")
        with self.lock:
            state = tuple(getattr(self, name) for name in parts)
            return type(self), copy.deepcopy(state) if isinstance(self.policy, OnlinePolicy) else state

    def snapshot(self, catalogue: Catalogue | None = None) -> "Decider":
        """The same policy, with its actions as they are now, or a catalogue's. New ones have no price."""
        with self.lock:
            schema = self.schema
            if catalogue is None:
                return replace(self)
            names = catalogue.names
            moved = partial(_moved, schema.actions, names)
            effects = self.reward_transform.set_effects
            effects = effects and effects.moved(match_labels(names, schema.actions))
            surcharges = moved(self.reward_transform.surcharges)
            reward_transform = replace(self.reward_transform, surcharges=surcharges, set_effects=effects)
            schema = replace(schema, catalogue=catalogue, actions=names, prices=moved(schema.prices))
            return replace(self, schema=schema, reward_transform=reward_transform, counts=moved(self.counts))

    def distribution(self, contexts: Contexts, epsilon: float = 0) -> Distribution:
        own = self._distribution(contexts.features, contexts.offered)
        return Explored(own, contexts.listed, epsilon) if epsilon else own

    def distribution_for_one(self, contexts: Contexts, epsilon: float) -> Distribution:
        """If it knows none of the row's actions, they are all as likely."""
        if not contexts.offered.allowed_mask.any():
            return Explored(Certain(contexts.listed.allowed_mask.argmax(axis=1)), contexts.listed, 1)
        return self.distribution(contexts, epsilon)

    def choose(self, features: Any, offered: ActionSet) -> Ints:
        """Each row's likeliest action."""
        return decide_in_blocks(lambda *rows: self._distribution(*rows).likeliest, features, offered)

    def expected_rewards(self, features: Any, offered: ActionSet) -> Floats:
        """In the log's units, net of prices."""
        if not hasattr(self.policy, "scores"):
            raise InputError(f"This {self._described} has no scores. Fit one with --algo auto or shortlist.")
        with self._guard:
            return self.reward_transform.restore(self.policy.scores(features, offered), offered)

    def choosable(self, offered: ActionSet) -> ActionSet:
        return offered if self._usable is None or offered.features else replace(offered, usable=self._usable)

    def decide(self, context: Context, actions: Offered, epsilon: float | None) -> tuple[Hashable, float]:
        epsilon = self.epsilon if epsilon is None else epsilon
        if self.schema.catalogue and isinstance(actions, Mapping):
            offering = self.offering(actions)
            place, chance = offering._draw(offering.read(context, None), epsilon)
            return list(actions)[place], chance
        if actions is None:
            self.check_has_actions()
        with self._guard:
            contexts = self.read(context, actions)
            if epsilon and actions is None:  # A new name in a cell may be a slip, and is not explored.
                contexts = contexts._replace(listed=contexts.offered)
            place, chance = self._draw(contexts, epsilon)
        name = contexts.names[place]
        if (self.is_open or self.schema.dialect.multi_line) and has_names(actions):
            given: Any = actions
            return next((own for own in given if tidy(str(own)) == name), self.schema.label(name)), chance
        return self.schema.label(name), chance

    def learn(
        self,
        context: Context,
        action: Hashable,
        reward: float,
        propensity: float,
        actions: Offered,
        clip: bool = False,
    ) -> None:
        """Nothing changes until every check has passed. With `clip`, a reward out of range is brought in."""
        policy = self.online_policy()
        if not (isinstance(reward, _NUMBERS) and abs(reward) <= LARGEST_NUMBER and 0 < propensity <= 1):
            raise InputError(
                f"The reward must be a number and the propensity above 0 and at most 1, not {reward!r} "
                f"and {propensity!r}."
            )
        if self.schema.catalogue and isinstance(actions, Mapping):
            self.offering(actions).learn(context, action, reward, propensity, None)
            return
        with self.lock:
            contexts = self.read(context, actions)
            name = tidy(str(action))
            number, offered = self._place(name, contexts)
            prices = self.schema.prices if offered.named else ()
            net = reward - prices[number] if number < len(prices) else reward
            if offered.prices is not None:
                net -= offered.prices[0, number]
            if clip:
                net = float(np.clip(net, *self.reward_limits))
            self.check_range(net, net)
            if self._reader and (encoder := self._reader.grown(context)):
                self._set_schema(replace(self.schema, encoder=encoder))
                contexts = self.read(context, actions)
            if offered.named and number == len(prices):
                self._add_action(action)
            feedback = (np.array([number]), np.array([net], np.float64), np.array([propensity], np.float64))
            policy.learn(self.follow(Log(contexts.features, *feedback, offered))[0])
            self.training_rows.add_row(
                contexts.features, self.schema.actions[number] if offered.named else str(number), reward
            )
            if offered.features is None and self.counts[number] < _WELL_KNOWN:
                self._count((*self.counts[:number], self.counts[number] + 1, *self.counts[number + 1 :]))

    def learn_examples(self, log: Log[SparseRows]) -> None:
        """`learn`, for many rows that bring their own actions, and are read and checked already."""
        with self.lock:
            self.online_policy().learn(self.follow(log)[0])
            positions = list(map(str, range(log.action_count)))
            self.training_rows.add(sparse_hashes(log.features), positions, log.actions, log.rewards)

    def follow(self, log: Log[Any]) -> tuple[Log[Any], Floats]:
        """`RewardTransform.follow`. A reward model adjusts for allowed actions once some rows list them."""
        limited = log.allowed is not None and log.offered.named and self.reward_transform.adjusts
        if limited and self.is_open:  # Its caller lists the actions even where all are allowed.
            limited = not log.mask.all()
        if limited and not self.reward_transform.set_effects and hasattr(self.policy, "scores"):
            self.reward_transform = replace(self.reward_transform, set_effects=SetEffects())
        return self.reward_transform.follow(log)

    def online_policy(self) -> OnlinePolicy:
        if not isinstance(self.policy, OnlinePolicy) or not (self.counts or self.is_open):
            remedy = "For --from and learn, fit an online algorithm, such as shortlist."
            raise InputError(f"This {self._described} cannot go on learning. {remedy}")
        if self.schema.roles.guardrails:
            raise InputError(
                "This policy cannot go on learning and still keep its --guardrail. Fit a new one."
            )
        return self.policy

    def check_range(self, lowest: float, highest: float) -> None:
        """A policy that does not estimate rewards needs them, net of prices, within a known range."""
        low, high = self.reward_limits
        if lowest < low - 1e-9 or highest > high + 1e-9:
            limits = f"of ±{high:g}" if self.is_open else "that the policy was first fitted on"
            raise InputError(f"A reward is outside the range {limits}.")

    def check_has_actions(self) -> None:
        if not self.schema.actions and not self.schema.dialect.multi_line:
            raise InputError(
                "This policy knows no actions yet. Give `actions` to new_policy, or to `decide`."
            )

    @property
    def control(self) -> str | None:
        """The action that `fit` compared the others with."""
        return self.explanation.control if self.explanation else None

    @property
    def is_open(self) -> bool:
        """Whether it started from nothing, and so takes in new actions and features."""
        return self.schema.encoder.is_open

    @property
    def has_fixed_actions(self) -> bool:
        return not self.is_open and ALGORITHMS[self.algorithm].load().needs_range

    @property
    def reward_limits(self) -> tuple[float, float]:
        """Of what it can learn, net of prices."""
        if self.is_open:
            return -LARGEST_REWARD, LARGEST_REWARD
        return (-np.inf, np.inf) if hasattr(self.policy, "scores") else self.reward_transform.reward_range

    @property
    def _described(self) -> str:
        is_old = self.explanation is None and self.explores and not self.is_open
        return f"{self.algorithm} policy, from an earlier release," if is_old else f"{self.algorithm} policy"

    def offering(self, actions: Mapping[Any, Any]) -> "Decider":
        """A catalogue's policy with just these, whatever the context's column of allowed ones says."""
        offering = self.snapshot(cast(Catalogue, self.schema.catalogue).of_mappings(actions))
        offering.schema = replace(offering.schema, roles=replace(offering.schema.roles, eligible=None))
        return offering

    def _distribution(self, features: Any, offered: ActionSet) -> Distribution:
        if self.reward_transform.reprices:
            scores = np.nan_to_num(self.expected_rewards(features, offered), nan=-LARGEST_NUMBER)
            return Certain(self.choosable(offered).best(scores))
        with self._guard:
            if self.is_open and not isinstance(self.policy, GrowingPolicy):
                return among_best(cast(EstimatesRewards, self.policy).scores(features, offered), offered)
            if self.explores:
                return self.policy.distribution(features, self.choosable(offered))
            return Certain(self.policy.decide(features, self.choosable(offered)))

    def _draw(self, contexts: Contexts, epsilon: float) -> tuple[int, float]:
        if epsilon:
            check_number("epsilon", epsilon, 0, 1)
        if self.is_open:
            if not contexts.listed.allowed_mask.any():
                raise InputError("There must be at least one action.")
            distribution = self.distribution_for_one(contexts, epsilon)
        else:
            if contexts.offered.allowed is not None:
                check_choosable(contexts)
            distribution = self.distribution(contexts, epsilon)
        if type(distribution) is Certain:
            return distribution.likeliest.item(), 1.0
        played = distribution.sample(np.array([random.random()]))
        return played[0], float(distribution.probability(played)[0])

    def read(self, context: Context, actions: Offered) -> Contexts:
        """`learn` is mostly given the text that `decide` has just read."""
        if actions is None and (latest := self._latest) and latest[0] is context:
            return latest[1]
        if self._reader is None:
            self._reader = RowReader(self.schema)
        contexts = self._reader.read(context, actions)
        self._latest = (context, contexts) if actions is None and type(context) is str else None
        return contexts

    def _place(self, name: str, contexts: Contexts) -> tuple[int, ActionSet]:
        """The action's number, and the row's actions once it has joined them."""
        names = contexts.names
        offered = contexts.offered
        try:
            place = names.index(name)
        except ValueError:
            place = match_labels([name], names)[0]
        if offered.allowed is not None and (place < 0 or not cast(Bools, contexts.listed.allowed)[0, place]):
            raise InputError(f"The action {name!r} is not among those allowed.")
        if 0 <= place < offered.count:
            return place, offered
        if offered.features or self.has_fixed_actions:
            known = names[: offered.count]
            raise InputError(f"{name!r} is no action of this policy. {suggestion(name, known)}")
        most = MAX_GROWING_ACTIONS if isinstance(self.policy, GrowingPolicy) else MAX_ACTIONS
        check_limit("The policy", offered.count + 1, most, "actions")
        allowed = None if offered.allowed is None else np.append(offered.allowed, [[True]], axis=1)
        return offered.count, ActionSet(offered.count + 1, allowed)

    def _add_action(self, action: Hashable) -> None:
        schema = self.schema
        actions = (*schema.actions, tidy(str(action)))
        label_type = schema.label_type if schema.actions else label_type_of([action])
        self._set_schema(
            replace(schema, actions=actions, prices=(*schema.prices, 0.0), label_type=label_type)
        )
        self.counts = (*self.counts, 0.0)

    def _set_schema(self, schema: Schema) -> None:
        self.schema = schema
        self._reader = self._latest = None

    def _count(self, counts: tuple[float, ...]) -> None:
        self.counts = counts
        self._usable = None
        if counts and min(counts) < ENOUGH_ROWS and not self.is_open:
            self._usable = ActionSet(len(counts)).without_rare(np.array(counts)).usable


def _moved(old: Sequence[str], new: Sequence[str], amounts: tuple[float, ...]) -> tuple[float, ...]:
    """Amounts for the `old` actions, if there are any, as those of the `new`."""
    return tuple(by_action(dict(zip(old, amounts, strict=False)), new).tolist()) if amounts else ()

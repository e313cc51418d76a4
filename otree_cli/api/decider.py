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

from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.errors import InputError, check_number, suggestion
from otree_cli.core.limits import LARGEST_NUMBER, MAX_ACTIONS, check_limit
from otree_cli.core.log import ENOUGH_ROWS, ActionSet, Log
from otree_cli.core.policy import (
    Certain,
    Distribution,
    EstimatesRewards,
    Explored,
    OnlinePolicy,
    Policy,
    decide_in_blocks,
)
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.hashing import Fingerprint
from otree_cli.features.seen_rows import Witness
from otree_cli.io.spelling import match_labels, tidy
from otree_cli.logs.contexts import Contexts, check_choosable
from otree_cli.logs.one_row import Context, Offered, RowReader
from otree_cli.logs.options import by_action
from otree_cli.logs.schema import Schema
from otree_cli.models.explanation import Explanation
from otree_cli.models.objective import Objective, SetEffects

_NUMBERS = (float, int, np.number, np.bool_)
_WELL_KNOWN = 1000
"""An action's count only decides whether it is too rare to choose, so past this it need not be kept up."""


@dataclass(eq=False)
class Decider:
    algorithm: str
    schema: Schema
    policy: Policy
    objective: Objective = field(default_factory=Objective)
    counts: tuple[float, ...] = ()
    """How often each action was logged. One that hardly was is never chosen."""
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    explanation: Explanation | None = None
    explores: bool = True
    """Whether a policy that explores does so here, or takes its best action."""
    witness: Witness = field(default_factory=Witness)
    """Of the rows that it has learned."""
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
            effects = self.objective.set_effects
            effects = effects and effects.moved(match_labels(names, schema.actions))
            surcharges = moved(self.objective.surcharges)
            objective = replace(self.objective, surcharges=surcharges, set_effects=effects)
            schema = replace(schema, catalogue=catalogue, actions=names, prices=moved(schema.prices))
            return replace(self, schema=schema, objective=objective, counts=moved(self.counts))

    def distribution(self, contexts: Contexts, epsilon: float = 0) -> Distribution:
        own = self._distribution(contexts.features, contexts.offered)
        return Explored(own, contexts.listed, epsilon) if epsilon else own

    def choose(self, features: Any, offered: ActionSet) -> Ints:
        """Each row's likeliest action."""
        return decide_in_blocks(lambda *rows: self._distribution(*rows).likeliest, features, offered)

    def expected_rewards(self, features: Any, offered: ActionSet) -> Floats:
        """In the log's units, net of prices."""
        if not isinstance(self.policy, EstimatesRewards):
            raise InputError(f"This {self._described} has no scores. Fit one with --algo auto or shortlist.")
        with self._guard:
            return self.objective.restore(self.policy.scores(features, offered), offered)

    def choosable(self, offered: ActionSet) -> ActionSet:
        return offered if self._usable is None or offered.features else replace(offered, usable=self._usable)

    def decide(self, context: Context, actions: Offered, epsilon: float) -> tuple[Hashable, float]:
        if self.schema.catalogue and isinstance(actions, Mapping):
            offering = self._offering(self.schema.catalogue.of_mappings(actions))
            place, chance = offering._draw(offering._read(context, None), epsilon)
            return list(actions)[place], chance
        with self._guard:
            contexts = self._read(context, actions)
            if epsilon and actions is None:  # A new name in a cell may be a slip, and is not explored.
                contexts = contexts._replace(listed=contexts.offered)
            place, chance = self._draw(contexts, epsilon)
        return self.schema.label(contexts.names[place]), chance

    def learn(
        self, context: Context, action: Hashable, reward: float, propensity: float, actions: Offered
    ) -> None:
        """Nothing changes until every check has passed."""
        policy = self.online_policy()
        if not (isinstance(reward, _NUMBERS) and abs(reward) <= LARGEST_NUMBER and 0 < propensity <= 1):
            raise InputError(
                f"The reward must be a number and the propensity above 0 and at most 1, not {reward!r} "
                f"and {propensity!r}."
            )
        if self.schema.catalogue and isinstance(actions, Mapping):
            offering = self._offering(self.schema.catalogue.of_mappings(actions))
            offering.learn(context, action, reward, propensity, None)
            return
        with self.lock:
            contexts = self._read(context, actions)
            name = tidy(str(action))
            number, offered = self._place(name, contexts)
            prices = self.schema.prices if offered.named else None
            net = reward - prices[number] if prices and number < len(prices) else reward
            if offered.prices is not None:
                net -= offered.prices[0, number]
            self.check_range(net, net)
            if prices and number == len(prices):
                self._add_action(name)
            feedback = (np.array([number]), np.array([net], np.float64), np.array([propensity], np.float64))
            policy.learn(self.follow(Log(contexts.features, *feedback, offered))[0])
            self.witness.add_row(
                contexts.features, contexts.names[number] if offered is contexts.offered else name, reward
            )
            if offered.features is None and self.counts[number] < _WELL_KNOWN:
                self._count((*self.counts[:number], self.counts[number] + 1, *self.counts[number + 1 :]))

    def follow(self, log: Log[Any]) -> tuple[Log[Any], Floats]:
        """`Objective.follow`. A reward model adjusts for allowed actions once some rows list them."""
        limited = log.allowed is not None and log.offered.named and self.objective.adjusts
        if limited and not self.objective.set_effects and hasattr(self.policy, "scores"):
            self.objective = replace(self.objective, set_effects=SetEffects())
        return self.objective.follow(log)

    def online_policy(self) -> OnlinePolicy:
        if not isinstance(self.policy, OnlinePolicy) or not self.counts:
            remedy = "For --from and learn, fit an online algorithm, such as shortlist."
            raise InputError(f"This {self._described} cannot go on learning. {remedy}")
        if self.schema.roles.guardrails:
            raise InputError(
                "This policy cannot go on learning and still keep its --guardrail. Fit a new one."
            )
        return self.policy

    def check_range(self, lowest: float, highest: float) -> None:
        """A policy that does not estimate rewards needs them, net of prices, within a known range."""
        low, high = self.objective.reward_range
        if (lowest < low - 1e-9 or highest > high + 1e-9) and not hasattr(self.policy, "scores"):
            raise InputError("A reward is outside the range that the policy was first fitted on.")

    @property
    def _described(self) -> str:
        is_old = self.explanation is None and self.explores
        return f"{self.algorithm} policy, from an earlier release," if is_old else f"{self.algorithm} policy"

    def _offering(self, catalogue: Catalogue) -> "Decider":
        """With just these actions, whatever the context's column of allowed ones says."""
        offering = self.snapshot(catalogue)
        offering.schema = replace(offering.schema, roles=replace(offering.schema.roles, eligible=None))
        return offering

    def _distribution(self, features: Any, offered: ActionSet) -> Distribution:
        if self.objective.reprices:
            scores = np.nan_to_num(self.expected_rewards(features, offered), nan=-LARGEST_NUMBER)
            return Certain(self.choosable(offered).best(scores))
        with self._guard:
            if self.explores:
                return self.policy.distribution(features, self.choosable(offered))
            return Certain(self.policy.decide(features, self.choosable(offered)))

    def _draw(self, contexts: Contexts, epsilon: float) -> tuple[int, float]:
        if contexts.offered.allowed is not None:
            check_choosable(contexts)
        distribution = self._distribution(contexts.features, contexts.offered)
        if epsilon:
            check_number("epsilon", epsilon, 0, 1)
            distribution = Explored(distribution, contexts.listed, epsilon)
        if type(distribution) is Certain:
            return distribution.likeliest.item(), 1.0
        played = distribution.sample(np.array([random.random()]))
        return played[0], float(distribution.probability(played)[0])

    def _read(self, context: Context, actions: Offered) -> Contexts:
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
        if offered.features or ALGORITHMS[self.algorithm].load().needs_range:
            known = names[: offered.count]
            raise InputError(f"{name!r} is no action of this policy. {suggestion(name, known)}")
        check_limit("The policy", offered.count + 1, MAX_ACTIONS, "actions")
        allowed = None if offered.allowed is None else np.append(offered.allowed, [[True]], axis=1)
        return offered.count, ActionSet(offered.count + 1, allowed)

    def _add_action(self, name: str) -> None:
        schema = self.schema
        self.schema = replace(schema, actions=(*schema.actions, name), prices=(*schema.prices, 0.0))
        self.counts = (*self.counts, 0.0)
        self._reader = self._latest = None

    def _count(self, counts: tuple[float, ...]) -> None:
        self.counts = counts
        self._usable = None
        if counts and min(counts) < ENOUGH_ROWS:
            self._usable = ActionSet(len(counts)).without_rare(np.array(counts)).usable


def _moved(old: Sequence[str], new: Sequence[str], amounts: tuple[float, ...]) -> tuple[float, ...]:
    """Amounts for the `old` actions, if there are any, as those of the `new`."""
    return tuple(by_action(dict(zip(old, amounts, strict=False)), new).tolist()) if amounts else ()

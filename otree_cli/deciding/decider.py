"""A policy with the schema that its rows are read by. Every way of deciding goes through here."""

import contextlib
import copy
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, cast

import numpy as np

from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.arrays import Bools, Floats, Ints, SparseRows
from otree_cli.core.errors import InputError, check_number, listing, suggestion
from otree_cli.core.limits import LARGEST_NUMBER, MAX_ACTIONS, check_limit
from otree_cli.core.log import ENOUGH_ROWS, ActionSet, Log
from otree_cli.core.policy import (
    Certain,
    Distribution,
    EstimatesRewards,
    Explored,
    OnlinePolicy,
    Policy,
    Receipt,
    decide_in_blocks,
    epsilon_greedy,
)
from otree_cli.deciding.new_actions import WithNewActions, blend_weights
from otree_cli.deciding.reward_transform import RewardTransform, SetEffects
from otree_cli.evaluation.explanation import Explanation
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.hashing import sparse_hashes
from otree_cli.features.training_rows import TrainingRows, without_time
from otree_cli.io.formats.request import Request
from otree_cli.io.permissions import NO_LIMITS, Limits
from otree_cli.io.spelling import match_labels, tidy
from otree_cli.logs.contexts import Contexts, check_choosable
from otree_cli.logs.one_row import Context, Offered, RowReader, has_names
from otree_cli.logs.options import by_action
from otree_cli.logs.schema import Schema, label_type_of

_NUMBERS = (float, int, np.number, np.bool_)
_MOST_COUNTED = 1000
"""An action's count only decides whether it is too rare to choose, so past this it need not be kept up."""


@dataclass(eq=False)
class Decider:
    """A policy, with what turns a user's row into its input, and its choice into the user's label."""

    algorithm: str
    schema: Schema
    policy: Policy
    reward_transform: RewardTransform = field(default_factory=RewardTransform)
    counts: tuple[float, ...] = ()
    """How often each action was logged. One that hardly was is never chosen."""
    explanation: Explanation | None = None
    explores: bool = True
    """Whether a policy that explores does so here, or takes its best action."""
    training_rows: TrainingRows = field(default_factory=TrainingRows)
    """By these, `evaluate` and `fit --from` know a log that the policy has already learned."""
    epsilon: float = 0.0
    """The chance of exploring, where the caller states none."""
    limits: Limits = NO_LIMITS
    """Who may read the files that it came from. Its own file's mode says that, and no key in the file."""
    lock: "threading.RLock" = field(default_factory=threading.RLock)
    """Held while an online policy decides, learns or is saved."""

    def __post_init__(self) -> None:
        self.guard = self.lock if isinstance(self.policy, OnlinePolicy) else contextlib.nullcontext()
        self._reader: RowReader | None = None
        self._latest: tuple[object, Contexts] | None = None
        self._set_counts(self.counts)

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

    def distribution(
        self, contexts: Contexts, epsilon: float = 0, scores: Floats | None = None
    ) -> Distribution:
        """Each row's chances, exploring with `epsilon`. `scores` spares working out the rewards again.

        An algorithm's own way of exploring knows of no guardrail, so it is off if one bars an action.
        """
        base = self._distribution(contexts.features, contexts.offered, scores)
        if self.unexplored:
            listed = contexts.listed
            explorable = listed.allowed_mask & self.explorable(contexts.names[: listed.count])
            return epsilon_greedy(base.likeliest, explorable, epsilon) if epsilon else Certain(base.likeliest)
        return Explored(base, contexts.listed, epsilon) if epsilon else base

    def distribution_for_one(
        self, contexts: Contexts, epsilon: float, scores: Floats | None = None
    ) -> Distribution:
        """`distribution`, for one row. If the policy knows none of its actions, they are all as likely."""
        offered = contexts.offered
        if not offered.count or (offered.allowed is not None and not offered.allowed.any()):
            return Explored(Certain(contexts.listed.allowed_mask.argmax(axis=1)), contexts.listed, 1)
        return self.distribution(contexts, epsilon, scores)

    def choose(self, features: Any, offered: ActionSet) -> Ints:
        """Each row's likeliest action."""
        return decide_in_blocks(lambda *rows: self._distribution(*rows).likeliest, features, offered)

    def choose_and_score(self, features: Any, offered: ActionSet) -> tuple[Ints, Floats]:
        """`choose` and `expected_rewards`. A policy that does not play online takes its best score."""
        scores = self.expected_rewards(features, offered)
        if isinstance(self.policy, OnlinePolicy):
            return self.choose(features, offered), scores
        return self.choosable(offered).best(scores), scores

    def expected_rewards(self, features: Any, offered: ActionSet) -> Floats:
        """Each action's expected reward, as rows by actions, in the log's units and net of prices."""
        if not self.has_scores:
            raise InputError(
                f"This {self.algorithm} policy has no scores. Fit a new one with --algo auto or shortlist."
            )
        with self.guard:
            scores = cast(EstimatesRewards, self.policy).scores(features, offered)
            return self.reward_transform.restore(scores, offered)

    def choosable(self, offered: ActionSet) -> ActionSet:
        return offered if self._usable is None or offered.features else replace(offered, usable=self._usable)

    def explorable(self, names: Sequence[str]) -> Bools:
        """Whether the guardrails let each of these actions be explored. They bar no new one."""
        return ~np.isin(np.arange(len(names)), match_labels(self.unexplored, names))

    def decide(self, context: Context, actions: Offered, epsilon: float | None) -> tuple[Hashable, float]:
        """Draw an action for one row. Returns its label and its propensity."""
        epsilon = self.epsilon if epsilon is None else epsilon
        if epsilon:
            check_number("epsilon", epsilon, 0, 1)
        decider, listed = self.offering(actions)
        if listed is None:
            decider.check_has_actions()
        with self.guard:
            contexts = decider.read(context, listed)
            if epsilon and listed is None:  # A new name in a cell may be a slip, and is not explored.
                contexts = contexts._replace(listed=contexts.offered)
            self._check_offer(contexts)
            place, propensity = decider.distribution_for_one(contexts, epsilon).draw_one()
        if decider is not self:
            return list(actions or ())[place], propensity
        return self._label(contexts.names[place], actions), propensity

    def learn(
        self,
        context: Context,
        action: Hashable,
        reward: float,
        propensity: float,
        actions: Offered,
        clip: bool = False,
    ) -> Receipt | None:
        """Learn one row. Nothing changes until every check has passed. `clip` brings a reward into range."""
        policy = self.online_policy()
        check_feedback(reward, propensity)
        decider, actions = self.offering(actions) if self.schema.catalogue else (self, actions)
        if decider is not self:
            return decider.learn(context, action, reward, propensity, actions)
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
            policy.learn(self.transform_next(Log(contexts.features, *feedback, offered))[0])
            logged = self.schema.actions[number] if offered.named else str(number)
            self.training_rows.add_rows(
                without_time(contexts.features, self.schema.encoder), [logged], [reward]
            )
            if offered.features is None and self.counts[number] < _MOST_COUNTED:
                self._set_counts((*self.counts[:number], self.counts[number] + 1, *self.counts[number + 1 :]))
        return None

    def correct(
        self, context: Context, action: Hashable, reward: float, receipt: Receipt, actions: Offered
    ) -> Receipt:
        raise InputError(
            f"Only thompson from new_policy can correct a reward, and not this {self.algorithm} policy."
        )

    def learn_log(self, log: Log[SparseRows]) -> None:
        """`learn`, for many rows that bring their own actions, and are read and checked already."""
        with self.lock:
            self.online_policy().learn(self.transform_next(log)[0])
            positions = list(map(str, range(log.action_count)))
            self.training_rows.add(sparse_hashes(log.features), positions, log.actions, log.rewards)

    def transform_next(self, log: Log[Any]) -> tuple[Log[Any], Floats]:
        """The next rows as the policy learns them. Once rows list allowed actions, it adjusts for those."""
        if self._limits_actions(log) and not self.reward_transform.set_effects and self.has_scores:
            self.reward_transform = replace(self.reward_transform, set_effects=SetEffects())
        return self.reward_transform.transform_next(log)

    def online_policy(self) -> OnlinePolicy:
        if not isinstance(self.policy, OnlinePolicy) or len(self.counts) < len(self.schema.actions):
            remedy = "For --from and learn, fit a new one with an online algorithm, such as thompson."
            raise InputError(f"This {self.algorithm} policy cannot go on learning. {remedy}")
        if self.schema.roles.guardrails:
            raise InputError(
                "This policy cannot go on learning and still keep its --guardrail. Fit a new one."
            )
        return self.policy

    def check_range(self, lowest: float, highest: float) -> None:
        """A policy that does not estimate rewards needs them, net of prices, within a known range."""
        low, high = self.reward_limits
        if lowest < low - 1e-9 or highest > high + 1e-9:
            raise InputError(f"A reward is outside the range that the policy can learn, {low:g} to {high:g}.")

    def check_has_actions(self) -> None:
        if not self.schema.actions and self.schema.named_actions:
            raise InputError(
                "This policy knows no actions by name yet. Give `actions` to new_policy, or to `decide`. A "
                "service's policy gets them from its events, once their wait has ended."
            )

    @property
    def control(self) -> str | None:
        """The action that `fit` compared the others with."""
        return self.explanation.control if self.explanation else None

    @property
    def unexplored(self) -> tuple[str, ...]:
        """The actions that a guardrail bars from exploring. The policy itself may still choose them."""
        return self.explanation.unexplored if self.explanation else ()

    @property
    def unsound(self) -> str:
        """A sentence on why the policy should not be relied on, or "" if `fit` withheld no verdict."""
        if not self.explanation or not self.explanation.withheld:
            return ""
        codes = [f"`{code}`" for code in self.explanation.withheld_for]
        if not codes:
            return "Its log got no verdict when it was fitted, by a release that did not record why."
        warnings = "warning" if len(codes) == 1 else "warnings"
        return f"Its verdict was withheld when it was fitted, for the {warnings} {listing(codes)}."

    @property
    def has_scores(self) -> bool:
        return hasattr(self.policy, "scores")

    @property
    def has_fixed_actions(self) -> bool:
        return ALGORITHMS[self.algorithm].load().needs_range

    @property
    def reward_limits(self) -> tuple[float, float]:
        """The lowest and the highest reward that the policy can learn, net of prices."""
        return (-np.inf, np.inf) if self.has_scores else self.reward_transform.reward_range

    @property
    def _most_actions(self) -> int:
        return MAX_ACTIONS

    def offering(self, actions: Offered) -> tuple["Decider", Offered]:
        """The decider for one call, and the actions to read with it.

        If the policy has a catalogue and the actions come with features, they replace it for this call.
        If it has the logged actions' features, new actions are scored by theirs.
        """
        catalogue = self.schema.catalogue
        if not isinstance(actions, Mapping):
            return self, actions
        decider = self.snapshot(catalogue.of_mappings(actions)) if catalogue else self.with_new(actions)
        if decider is self:
            return self, actions
        decider.schema = replace(decider.schema, roles=replace(decider.schema.roles, eligible=None))
        return decider, None

    def with_new(self, actions: Mapping[Hashable, Any], *, always: bool = False) -> "Decider":
        """A decider for just these actions, if it can score a new one among them or `always`; else self."""
        similarity = self.schema.similarity
        if similarity is None:
            return self
        fitted = self.snapshot()
        known = fitted.schema.actions
        weights = blend_weights(similarity, known, actions)
        if not (weights or always):
            return self
        names = tuple(tidy(str(action)) for action in actions)
        places = np.array(match_labels(names, known))
        usable = np.append(fitted.choosable(ActionSet(len(known))).mask, False)[places]
        usable[list(weights)] = True
        policy = WithNewActions(
            fitted.schema, fitted.expected_rewards, fitted._distribution, places, similarity.blended, weights
        )
        schema = replace(fitted.schema, actions=names, prices=_moved(known, names, fitted.schema.prices))
        counts = tuple((ENOUGH_ROWS * usable).tolist())
        return Decider(
            self.algorithm, schema, policy, counts=counts, explanation=self.explanation, epsilon=self.epsilon
        )

    def _distribution(self, features: Any, offered: ActionSet, scores: Floats | None = None) -> Distribution:
        if self.reward_transform.reprices:
            scores = self.expected_rewards(features, offered) if scores is None else scores
            return Certain(self.choosable(offered).best(np.nan_to_num(scores, nan=-LARGEST_NUMBER)))
        with self.guard:
            if self.explores:
                return self.policy.distribution(features, self.choosable(offered))
            return Certain(self.policy.decide(features, self.choosable(offered)))

    def _check_offer(self, contexts: Contexts) -> None:
        if contexts.offered.allowed is not None:
            check_choosable(contexts)

    def _label(self, name: str, actions: Offered) -> Hashable:
        """What `decide` returns for the action with this name."""
        if self.schema.named_actions and not (self.schema.similarity and isinstance(actions, Mapping)):
            return self.schema.label(name)
        return self._as_given(name, actions)

    def _as_given(self, name: str, actions: Any) -> Hashable:
        """The caller's own object for an action, such as 7 for the name "7"."""
        labels = actions if has_names(actions) else ()
        return next((label for label in labels if tidy(str(label)) == name), self.schema.label(name))

    def _limits_actions(self, log: Log[Any]) -> bool:
        return log.allowed is not None and log.offered.named

    def read(self, context: Context | Request, actions: Offered) -> Contexts:
        """Encode one row. The latest text is cached, since `learn` mostly gets what `decide` just read."""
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
        check_limit("The policy", offered.count + 1, self._most_actions, "actions")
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

    def _set_counts(self, counts: tuple[float, ...]) -> None:
        self.counts = counts
        self._usable = None
        if counts and min(counts) < ENOUGH_ROWS:
            self._usable = ActionSet(len(counts)).without_rare(np.array(counts)).usable


def check_feedback(reward: float, propensity: float) -> None:
    are_numbers = isinstance(reward, _NUMBERS) and isinstance(propensity, _NUMBERS)
    if not (are_numbers and abs(reward) <= LARGEST_NUMBER and 0 < propensity <= 1):
        raise InputError(
            f"The reward must be a number and the propensity above 0 and at most 1, not {reward!r} "
            f"and {propensity!r:.60}."
        )


def _moved(old: Sequence[str], new: Sequence[str], amounts: tuple[float, ...]) -> tuple[float, ...]:
    """Amounts for the `old` actions, if there are any, as those of the `new`."""
    return tuple(by_action(dict(zip(old, amounts, strict=False)), new).tolist()) if amounts else ()

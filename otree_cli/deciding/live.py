"""The decider of `thompson` from `new_policy`, whose actions and features come and go.

A call works on its own actions alone. Those in use are also kept, as the schema's catalogue, for tables.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from otree_cli.algorithms.thompson.algorithm import ThompsonModel
from otree_cli.core.arrays import Floats, SparseRows
from otree_cli.core.errors import InputError, check_number
from otree_cli.core.limits import LARGEST_REWARD
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Categorical, Distribution, Policy, Receipt
from otree_cli.deciding.decider import Decider, check_feedback
from otree_cli.deciding.growing import GrowingDecider
from otree_cli.deciding.live_actions import LiveActions, Offer, joined
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.live_encoder import LiveCells, LiveEncoder, Row, stacked
from otree_cli.io.nested import Cells
from otree_cli.logs.contexts import Contexts
from otree_cli.logs.one_row import Context, Offered
from otree_cli.logs.schema import Schema, label_type_of


class Lesson(NamedTuple):
    """A row that is ready to be learned."""

    context: Row
    offer: Offer
    name: str
    reward: float
    place: int
    learned: float
    """The reward as the policy takes it."""
    propensity: float


class LiveDecider(GrowingDecider):
    policy: ThompsonModel
    _is_stale: bool

    @classmethod
    def new(cls, schema: Schema, policy: Policy, epsilon: float) -> "LiveDecider":
        encoder = LiveEncoder(layout="hashed")
        catalogue = Catalogue((), encoder, stacked([]), schema.actions).with_actions(schema.actions)
        schema = replace(schema, encoder=encoder, catalogue=catalogue)
        return cls("thompson", schema, policy, counts=schema.prices, epsilon=epsilon)

    @property
    def schema(self) -> Schema:
        """Made when it is asked for, since that takes time in proportion to the actions in use."""
        with self.lock:
            if self._is_stale:
                self._schema = self._current_schema()
                self._is_stale = False
            return self._schema

    @schema.setter
    def schema(self, schema: Schema) -> None:
        self._schema = schema
        self._is_stale = True
        self._context_cells = LiveCells(cast(LiveEncoder, schema.encoder))
        self._actions = LiveActions(schema)

    @property
    def counts(self) -> tuple[float, ...]:
        with self.lock:
            return tuple(action.count for action in self._actions.in_use)

    @counts.setter
    def counts(self, counts: tuple[float, ...]) -> None:
        for action, count in zip(self._actions.in_use, counts, strict=False):
            action.count = count

    def decide(self, context: Context, actions: Offered, epsilon: float | None) -> tuple[Hashable, float]:
        if epsilon is not None:
            check_number("epsilon", epsilon, 0, 1)
        offer, _, (_, chances) = self.weigh(context, actions, self.epsilon if epsilon is None else epsilon)
        place, propensity = Categorical(chances).draw_one()
        return offer.labels[place], propensity

    def weigh(self, context: Context, actions: Offered, epsilon: float) -> tuple[Offer, SparseRows, Floats]:
        """One row's actions, its features, and the actions' means and chances."""
        with self.lock:
            offer = self._read_offer(actions)
            row = stacked([self._read_context(context)])
            return offer, row, self.policy.means_and_chances(row, offer.actions, epsilon)

    def learn(
        self,
        context: Context,
        action: Hashable,
        reward: float,
        propensity: float,
        actions: Offered,
        clip: bool = False,
    ) -> Receipt:
        with self.lock:
            return self.learn_lessons([self.read_lesson(context, action, reward, propensity, actions)])[0]

    def read_lesson(
        self, context: Context, action: Hashable, reward: float, propensity: float, actions: Offered
    ) -> Lesson:
        """Check a row, and take in its columns and its actions. It must then go to `learn_lessons`."""
        learned = self._learned_reward(reward, propensity)
        row = self._read_context(context)
        offer = self._actions.unlisted_offer(action) if actions is None else self._read_offer(actions)
        place = offer.place_of(action)
        self._context_cells.add_columns(row.new)
        self._is_stale = True
        return Lesson(
            row, offer, self._actions.record(offer, place), reward, place, learned, float(propensity)
        )

    def learn_lessons(self, lessons: Sequence[Lesson]) -> list[Receipt]:
        """Several rows take one call of the kernel."""
        contexts, offers, names, rewards, places, learned, propensities = zip(*lessons, strict=True)
        rows = stacked(contexts)
        self.training_rows.add_rows(rows, names, rewards)
        logged = (np.array(places), np.array(learned), np.array(propensities))
        return self.policy.learn_for_receipts(rows, joined(offers), logged)

    def correct(
        self, context: Context, action: Hashable, reward: float, receipt: Receipt, actions: Offered
    ) -> Receipt:
        learned = self._learned_reward(reward, 1)
        if not (isinstance(receipt, tuple | list) and len(receipt) == 2 and np.isfinite(receipt).all()):
            raise InputError(f"`correct` needs the receipt that `learn` gave, not {receipt!r:.60}.")
        with self.lock:
            rows = stacked([self._read_context(context)])
            offer = self._actions.unlisted_offer() if actions is None else self._read_offer(actions)
            place = offer.place_of(action)
            return self.policy.correct(rows, offer.actions, place, learned, Receipt(*map(float, receipt)))

    def describe(self, features: Mapping[str, Cells]) -> None:
        """Give those of these actions that are in use their latest features."""
        self._actions.describe(features)
        self._is_stale = True

    def offering(self, actions: Offered) -> tuple[Decider, Offered]:
        return self, actions

    def read(self, context: Any, actions: Offered) -> Contexts:
        with self.lock:
            offer = self._read_offer(actions)
            return Contexts(
                stacked([self._read_context(context)]), offer.actions, offer.names or (), offer.actions
            )

    def _distribution(self, features: Any, offered: ActionSet, scores: Floats | None = None) -> Distribution:
        return Decider._distribution(self, features, offered, scores)

    def _limits_actions(self, log: Log[Any]) -> bool:
        """Set effects go by the actions' numbers, which change here."""
        return False

    def _set_counts(self, counts: tuple[float, ...]) -> None:
        pass

    def _learned_reward(self, reward: float, propensity: float) -> float:
        check_feedback(reward, propensity)
        if abs(reward) > LARGEST_REWARD:
            self.check_range(reward, reward)
        return float(reward) - self.reward_transform.reward_range[0]

    def _read_context(self, context: Context) -> Row:
        if not hasattr(context, "items"):
            raise InputError(f"A context is a mapping of its features, not {context!r:.60}.")
        return self._context_cells.encode(cast(Cells, context))

    def _read_offer(self, actions: Offered) -> Offer:
        if actions is None and self._actions.is_empty:
            self.check_has_actions()
        return self._actions.read_offer(actions)

    def _current_schema(self) -> Schema:
        catalogue = self._actions.catalogue()
        return replace(
            self._schema,
            encoder=self._context_cells.encoder,
            actions=catalogue.names,
            prices=(0.0,) * len(catalogue.names),
            label_type=label_type_of([action.label for action in self._actions.in_use]),
            catalogue=catalogue,
        )

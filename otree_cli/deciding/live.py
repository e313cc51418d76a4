"""The decider of `thompson` from `new_policy`, whose actions and features come and go.

A call works on its own actions alone. Those in use are also kept, as the schema's catalogue, for tables.
"""

import functools
import pickle
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from otree_cli.algorithms.thompson.algorithm import ThompsonModel
from otree_cli.core.arrays import ActionFeatures, Floats
from otree_cli.core.errors import InputError, check_number
from otree_cli.core.limits import LARGEST_REWARD, MAX_ACTIONS, check_limit
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Distribution, Policy, Receipt
from otree_cli.deciding.decider import Decider, check_feedback
from otree_cli.deciding.growing import GrowingDecider
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.live_encoder import LiveCells, LiveEncoder, Row, stacked
from otree_cli.io.formats.request import Menu
from otree_cli.io.nested import Cells
from otree_cli.io.spelling import label_key, tidy
from otree_cli.logs.contexts import Contexts
from otree_cli.logs.eligibility import split_actions
from otree_cli.logs.one_row import Context, Offered
from otree_cli.logs.schema import Schema, label_type_of

IN_USE_EVENTS = 1000
"""An action is out of use once so many events in a row were learned whose lists did not have it."""
_FIRST = np.zeros(1, np.int64)
_key = functools.lru_cache(2**14)(label_key)


@dataclass(slots=True)
class _Action:
    label: Hashable
    name: str
    row: Row
    listed_at: float
    """The last event that listed it. This is infinite for an action that is on offer without a list."""
    count: float = 0.0


class _Offer(NamedTuple):
    """The actions of one call."""

    key: object
    """Equal for calls that offer the same. None stands for the actions in use, where a call has no list."""
    labels: Sequence[Hashable]
    names: tuple[str, ...] | None
    """None if the actions are only features, and go by position."""
    rows: list[Row]
    places: dict[Hashable, int]
    actions: ActionSet
    has_features: bool
    """Whether the call gave any."""


class LiveDecider(GrowingDecider):
    policy: ThompsonModel
    _is_stale: bool
    _events: int
    """The events that were learned with a list of actions."""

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
        catalogue = cast(Catalogue, schema.catalogue)
        self._schema = schema
        self._is_stale = True
        self._context_cells = LiveCells(cast(LiveEncoder, schema.encoder))
        self._action_cells = LiveCells(cast(LiveEncoder, catalogue.encoder))
        self._events = 0
        self._swept = len(catalogue.names)
        self._offer: _Offer | None = None
        self._recorded: _Offer | None = None
        """The latest offer that was read, and the latest that was learned."""
        self._listed: list[_Action] = []
        self._in_use: dict[Hashable, _Action] = {}
        lasting = set(catalogue.lasting)
        indptr, indices, values = (array.tolist() for array in catalogue.rows.arrays)
        for name, start, stop in zip(catalogue.names, indptr, indptr[1:], strict=False):
            row = Row(indices[start:stop], values[start:stop], [], [])
            self._in_use[label_key(name)] = _Action(
                schema.label(name), name, row, np.inf if name in lasting else 0
            )

    @property
    def counts(self) -> tuple[float, ...]:
        with self.lock:
            return tuple(self._in_use[label_key(name)].count for name in self.schema.actions)

    @counts.setter
    def counts(self, counts: tuple[float, ...]) -> None:
        for action, count in zip(self._in_use.values(), counts, strict=False):
            action.count = count

    def decide(self, context: Context, actions: Offered, epsilon: float | None) -> tuple[Hashable, float]:
        if epsilon is not None:
            check_number("epsilon", epsilon, 0, 1)
        with self.lock:
            offer = self._read_offer(actions)
            row = stacked([self._read_context(context)])
            chances = self.policy.distribution(
                row, offer.actions, self.epsilon if epsilon is None else epsilon
            )
        place, propensity = chances.draw_one()
        return offer.labels[place], propensity

    def learn(
        self,
        context: Context,
        action: Hashable,
        reward: float,
        propensity: float,
        actions: Offered,
        clip: bool = False,
    ) -> Receipt:
        learned = self._learned_reward(reward, propensity)
        with self.lock:
            row = self._read_context(context)
            offer = self._unlisted_offer(action) if actions is None else self._read_offer(actions)
            place = _checked_place(offer, action)
            self._context_cells.add_columns(row.new)
            self._is_stale = True
            if offer is not self._recorded:
                self._record(offer)
            self._events += offer.key is not None
            rows = stacked([row])
            receipt = self.policy.learn_one(rows, offer.actions, place, learned, float(propensity))
            if offer.names is None:
                self.training_rows.add_row(rows, str(place), reward)
            else:
                self._listed[place].count += 1
                self.training_rows.add_row(rows, self._listed[place].name, reward)
        return receipt

    def correct(
        self, context: Context, action: Hashable, reward: float, receipt: Receipt, actions: Offered
    ) -> Receipt:
        learned = self._learned_reward(reward, 1)
        if not (isinstance(receipt, tuple | list) and len(receipt) == 2 and np.isfinite(receipt).all()):
            raise InputError(f"`correct` needs the receipt that `learn` gave, not {receipt!r:.60}.")
        with self.lock:
            rows = stacked([self._read_context(context)])
            offer = self._unlisted_offer() if actions is None else self._read_offer(actions)
            place = _checked_place(offer, action)
            return self.policy.correct(rows, offer.actions, place, learned, Receipt(*map(float, receipt)))

    def describe(self, features: Mapping[str, Cells]) -> None:
        """Give those of these actions that are in use their latest features."""
        for name, cells in features.items():
            if action := self._in_use.get(label_key(name)):
                action.row = self._action_cells.encode_action(name, cells)
                self._action_cells.add_columns(action.row.new)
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

    def _unlisted_offer(self, *joining: Hashable) -> _Offer:
        """For a row that is learned with no list: the latest list of names, or else the actions in use."""
        offer = self._offer
        if offer and offer.has_features:  # The latest call's may not be this row's.
            raise InputError("The actions have features, so give the row's `actions` again.")
        if offer and all(_place(offer, action) is not None for action in joining):
            return offer
        if offer and offer.key is not None:
            return self._new_offer(object(), [*offer.labels, *joining])
        labels = {key: known.label for key, known in self._in_use.items()}
        for action in joining:
            labels.setdefault(_key(tidy(str(action))), action)
        self._offer = self._new_offer(None, list(labels.values()))
        return self._offer

    def _read_offer(self, actions: Any) -> _Offer:
        """Most calls offer what the one before did. Pickled bytes tell that sooner than reading does."""
        key = actions
        if actions is not None and type(actions) is not Menu:
            actions = actions if isinstance(actions, (list, dict, tuple, str)) else _as_plain(actions)
            try:
                key = pickle.dumps(actions)
            except (pickle.PicklingError, TypeError, AttributeError):
                key = object()
        if self._offer is None or self._offer.key != key:
            if actions is None:
                self.check_has_actions()
                actions = [action.label for action in self._in_use.values()]
            self._offer = self._new_offer(key, actions)
        return self._offer

    def _new_offer(self, key: object, actions: Any) -> _Offer:
        if isinstance(actions, Menu):
            actions = {name: part.cells for name, part in zip(actions.names, actions.features, strict=True)}
        elif isinstance(actions, str):
            actions = split_actions(actions.strip(), self.schema.actions) or ()
        labels = [label for label in actions if label is not None]
        if not labels:
            raise InputError("There must be at least one action.")
        check_limit("The policy", len(labels), MAX_ACTIONS, "actions")
        described = [actions[label] for label in labels] if isinstance(actions, dict) else None
        if described is None and any(isinstance(label, Mapping) for label in labels):
            if not all(isinstance(label, Mapping) for label in labels):
                raise InputError(
                    "Give the actions as names, as features, or as a mapping of names to features."
                )
            rows = [self._action_cells.encode_action(None, cells) for cells in labels]
            places: dict[Hashable, int] = {place: place for place in range(len(rows))}
            return _Offer(key, range(len(rows)), None, rows, places, _action_set(rows), True)
        names, places = _named(tuple(map(str, labels)))
        rows = list(map(self._read_action, names, described or [None] * len(names)))
        return _Offer(key, labels, names, rows, places, _action_set(rows), any(described or ()))

    def _read_action(self, name: str, cells: object) -> Row:
        """An action in use that comes with no features keeps those that it had."""
        if cells is not None and not isinstance(cells, (dict, Mapping)):
            raise InputError("Each action's features must be a mapping.")
        if not cells and (known := self._in_use.get(_key(name))):
            return known.row
        return self._action_cells.encode_action(name, cells or {})

    def _record(self, offer: _Offer) -> None:
        """Note that these actions are in use, with their latest features."""
        recorded = self._recorded
        if not (
            recorded and recorded.names is offer.names and recorded.key is not None and offer.key is not None
        ):
            self._relist(offer)
        for row in offer.rows:
            if row.new:
                self._action_cells.add_columns(row.new)
        for action, row in zip(self._listed, offer.rows, strict=False):
            action.row = row
        self._recorded = offer

    def _relist(self, offer: _Offer) -> None:
        self._stamp(self._events)
        self._listed = [
            self._in_use.get(_key(name)) or self._in_use.setdefault(_key(name), _Action(label, name, row, 0))
            for label, name, row in zip(offer.labels, offer.names or (), offer.rows, strict=False)
        ]
        if offer.key is None:
            self._stamp(np.inf)
        if len(self._in_use) > self._swept + max(self._swept // 2, 100):
            self._sweep()

    def _stamp(self, event: float) -> None:
        for action in self._listed:
            action.listed_at = max(action.listed_at, event)

    def _sweep(self) -> None:
        """Forget the actions that are out of use, and past the limit, those that were listed longest ago."""
        self._stamp(self._events)
        kept = [pair for pair in self._in_use.items() if pair[1].listed_at > self._events - IN_USE_EVENTS]
        if len(kept) > MAX_ACTIONS:
            kept = sorted(kept, key=lambda pair: pair[1].listed_at)[-MAX_ACTIONS:]
        self._in_use = dict(kept)
        self._swept = len(kept)

    def _current_schema(self) -> Schema:
        self._sweep()
        actions = self._in_use.values()
        names = tuple(action.name for action in actions)
        lasting = tuple(action.name for action in actions if action.listed_at == np.inf)
        rows = stacked([action.row for action in actions])
        return replace(
            self._schema,
            encoder=self._context_cells.encoder,
            actions=names,
            prices=(0.0,) * len(names),
            label_type=label_type_of([action.label for action in actions]),
            catalogue=Catalogue(names, self._action_cells.encoder, rows, lasting),
        )


@functools.lru_cache(64)
def _named(labels: tuple[str, ...]) -> tuple[tuple[str, ...], dict[Hashable, int]]:
    """The actions' names, and each name's place."""
    names = tuple(map(tidy, labels))
    if len(set(map(_key, names))) < len(names) or "" in names:
        raise InputError("Each action needs a name of its own, which differs in more than letter case.")
    return names, {name: place for place, name in enumerate(names)}


def _as_plain(actions: Any) -> dict[Any, Any] | list[Any]:
    if isinstance(actions, Mapping):
        return dict(actions)
    if not isinstance(actions, Iterable) or isinstance(actions, bytes) or hasattr(actions, "columns"):
        kind = type(actions).__name__
        raise InputError(f"`actions` takes a list, or a mapping of names to features, and no {kind}.")
    return list(actions)


def _place(offer: _Offer, action: Hashable) -> int | None:
    if offer.names is None:
        return offer.places.get(action) if isinstance(action, Hashable) else None
    name = str(action)
    if name in offer.places:
        return offer.places[name]
    return next((place for place, other in enumerate(offer.names) if _key(other) == _key(name)), None)


def _checked_place(offer: _Offer, action: Hashable) -> int:
    if (place := _place(offer, action)) is None:
        raise InputError(f"The action {tidy(str(action))!r} is not among those allowed.")
    return place


def _action_set(rows: list[Row]) -> ActionSet:
    count = len(rows)
    return ActionSet(count, None, ActionFeatures(stacked(rows), _FIRST, np.array([count])))

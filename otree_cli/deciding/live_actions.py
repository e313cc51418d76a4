"""The actions of a live policy: those of one call, and those in use, which a table's rows may get."""

import functools
import pickle
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from otree_cli.core.arrays import ActionFeatures
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.core.log import ActionSet
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.live_encoder import LiveCells, LiveEncoder, Row, stacked
from otree_cli.io.formats.request import Menu
from otree_cli.io.nested import Cells
from otree_cli.io.spelling import label_key, tidy
from otree_cli.logs.eligibility import split_actions
from otree_cli.logs.schema import Schema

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


class Offer(NamedTuple):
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

    def find(self, action: Hashable) -> int | None:
        if self.names is None:
            return self.places.get(action) if isinstance(action, Hashable) else None
        name = str(action)
        if name in self.places:
            return self.places[name]
        return next((place for place, other in enumerate(self.names) if _key(other) == _key(name)), None)

    def place_of(self, action: Hashable) -> int:
        if (place := self.find(action)) is None:
            raise InputError(f"The action {tidy(str(action))!r} is not among those allowed.")
        return place


class LiveActions:
    """Reading an offer changes nothing but a cache. Only `record` and `describe` change what is in use."""

    def __init__(self, schema: Schema) -> None:
        catalogue = cast(Catalogue, schema.catalogue)
        self._cells = LiveCells(cast(LiveEncoder, catalogue.encoder))
        self._events = 0
        """The events that were learned with a list of actions."""
        self._swept = len(catalogue.names)
        self._offer: Offer | None = None
        self._recorded: Offer | None = None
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
    def is_empty(self) -> bool:
        return not self._in_use

    @property
    def in_use(self) -> list[_Action]:
        self._sweep()
        return list(self._in_use.values())

    def catalogue(self) -> Catalogue:
        actions = self.in_use
        names = tuple(action.name for action in actions)
        lasting = tuple(action.name for action in actions if action.listed_at == np.inf)
        return Catalogue(names, self._cells.encoder, stacked([action.row for action in actions]), lasting)

    def describe(self, features: Mapping[str, Cells]) -> None:
        """Give those of these actions that are in use their latest features."""
        for name, cells in features.items():
            if action := self._in_use.get(label_key(name)):
                action.row = self._cells.encode_action(name, cells)
                self._cells.add_columns(action.row.new)

    def record(self, offer: Offer, place: int) -> str:
        """Count an event that is learned. Returns the name by which its action is known."""
        if offer is not self._recorded:
            self._record(offer)
        self._events += offer.key is not None
        if offer.names is None:
            return str(place)
        self._listed[place].count += 1
        return self._listed[place].name

    def unlisted_offer(self, *joining: Hashable) -> Offer:
        """For a row that is learned with no list: the latest list of names, or else the actions in use."""
        offer = self._offer
        if offer and offer.has_features:  # The latest call's may not be this row's.
            raise InputError("The actions have features, so give the row's `actions` again.")
        if offer and all(offer.find(action) is not None for action in joining):
            return offer
        if offer and offer.key is not None:
            return self._new_offer(object(), [*offer.labels, *joining])
        labels = {key: known.label for key, known in self._in_use.items()}
        for action in joining:
            labels.setdefault(_key(tidy(str(action))), action)
        self._offer = self._new_offer(None, list(labels.values()))
        return self._offer

    def read_offer(self, actions: Any) -> Offer:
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
                actions = [action.label for action in self._in_use.values()]
            self._offer = self._new_offer(key, actions)
        return self._offer

    def _new_offer(self, key: object, actions: Any) -> Offer:
        if isinstance(actions, Menu):
            actions = {name: part.cells for name, part in zip(actions.names, actions.features, strict=True)}
        elif isinstance(actions, str):
            actions = split_actions(actions.strip(), [action.name for action in self.in_use]) or ()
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
            rows = [self._cells.encode_action(None, cells) for cells in labels]
            places: dict[Hashable, int] = {place: place for place in range(len(rows))}
            return Offer(key, range(len(rows)), None, rows, places, _action_set(rows), True)
        names, places = _named(tuple(map(str, labels)))
        rows = list(map(self._read_action, names, described or [None] * len(names)))
        return Offer(key, labels, names, rows, places, _action_set(rows), any(described or ()))

    def _read_action(self, name: str, cells: object) -> Row:
        """An action in use that comes as a name alone keeps the features that it had."""
        if cells is not None and not isinstance(cells, (dict, Mapping)):
            raise InputError("Each action's features must be a mapping.")
        if cells is None and (known := self._in_use.get(_key(name))):
            return known.row
        return self._cells.encode_action(name, cells or {})

    def _record(self, offer: Offer) -> None:
        """Note that these actions are in use, with their latest features."""
        recorded = self._recorded
        if not (
            recorded and recorded.names is offer.names and recorded.key is not None and offer.key is not None
        ):
            self._relist(offer)
        for row in offer.rows:
            if row.new:
                self._cells.add_columns(row.new)
        for action, row in zip(self._listed, offer.rows, strict=False):
            action.row = row
        self._recorded = offer

    def _relist(self, offer: Offer) -> None:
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


def joined(offers: Sequence[Offer]) -> ActionSet:
    """The actions of several rows, each with its offer."""
    if all(offer is offers[0] for offer in offers):
        return offers[0].actions
    counts = np.array([len(offer.rows) for offer in offers])
    rows = stacked([row for offer in offers for row in offer.rows])
    return ActionSet(int(counts.max()), None, ActionFeatures(rows, counts.cumsum() - counts, counts))


def _action_set(rows: list[Row]) -> ActionSet:
    count = len(rows)
    return ActionSet(count, None, ActionFeatures(stacked(rows), _FIRST, np.array([count])))

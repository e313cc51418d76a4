"""A request to rank some actions, as the service gets it and as its database keeps it."""

import functools
import hashlib
import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from pydantic_core import from_json, to_json

from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_FEATURE_PAIRS, MAX_NESTING, MAX_REQUEST_FEATURES, check_limit
from otree_cli.core.log import ActionSet
from otree_cli.io.formats.dsjson import Feature, Json, event_features, feature_rows
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.nested import Cells, members_by_position, present_cells
from otree_cli.io.spelling import fold, tidy
from otree_cli.io.table import FormatFacts, Table

EVENT_ID = "event_id"
EVENT_TIME = "event_time"
POLICY_ID = "policy_id"
_ROLES = {"action": "action", "reward": "reward", "propensity": "propensity", "eligible": ELIGIBLE}
REQUEST_FACTS = FormatFacts(
    _ROLES,
    row_id=EVENT_ID,
    features_came_first=True,
    features_are_optional=True,
    reserved=frozenset({EVENT_ID, EVENT_TIME, *_ROLES.values()}),
)
"""What holds for a log of requests."""
_ACTION_PREFIX = "action."
_LARGEST_CACHED = 2**14
"""In bytes. Most requests offer the same actions as earlier ones did, which need not be read again."""
_SURELY_SMALL = 2500
"""JSON of so many bytes has at most twice as many features, even as sparse rows."""


class NestedFeatures:
    """The features of a context or of an action: a list of JSON objects, which is flattened once."""

    def __init__(self, objects: list[Json]) -> None:
        self.objects = objects
        self.cells = present_cells(objects)
        self._hashed: dict[int, list[Feature]] = {}

    def hashed(self, old_hashes: int) -> list[Feature]:
        """Sparse features, as dsjson gives them.

        That format knows only a value's innermost object, and skips keys that start with `_`. So such values
        count once more, by their whole paths.
        """
        if old_hashes not in self._hashed:
            features = event_features({"": self.objects}, old_hashes)
            cells = present_cells(self.objects, members_by_position) if old_hashes else self.cells
            if paths := [path for path in cells if path.count(".") > 1 or "._" in f".{path}"]:
                seen = {
                    key for content in self.objects for key in content if key[:1] != "_" or key == "_text"
                }
                lost = (path for path in paths if re.sub(r"#\d+$", "", path) not in seen and path not in seen)
                features += event_features({f".{path}": cells[path] for path in lost}, old_hashes)
            self._hashed[old_hashes] = features
        return self._hashed[old_hashes]


class Action:
    """One of a request's actions. Requests with equal ones share it."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.content: Json = from_json(text)
        self.id: str = self.content["id"]
        self.name = tidy(self.id)
        """The id as a policy spells it."""
        try:
            self.features = NestedFeatures(self.content.get("features") or [])
            if not _is_plain(text):
                self.features.hashed(0)
        except InputError as error:
            raise InputError(f"The action {self.id!r}: {error}") from None

    @cached_property
    def digest(self) -> bytes:
        return hashlib.blake2b(self.text, digest_size=16).digest()

    @staticmethod
    def of(text: bytes) -> "Action":
        return _cached_action(text) if len(text) <= _LARGEST_CACHED else Action(text)


class Menu:
    """Some actions, in a request's order. Requests with equal ones share it."""

    def __init__(self, actions: tuple[Action, ...]) -> None:
        self.actions = actions
        self.ids = tuple([action.id for action in actions])
        self.names = tuple([action.name for action in actions])
        self.features = [action.features for action in actions]
        self.size = sum([len(action.text) for action in actions])
        self._action_sets: dict[int, ActionSet] = {}

    @staticmethod
    def of(actions: tuple[Action, ...]) -> "Menu":
        is_small = sum([len(action.text) for action in actions]) <= _LARGEST_CACHED
        return _cached_menu(actions) if is_small else Menu(actions)

    def without(self, ids: Collection[str]) -> "Menu":
        return Menu.of(tuple([action for action in self.actions if action.id not in ids])) if ids else self

    @cached_property
    def has_features(self) -> bool:
        return any(features.cells for features in self.features)

    @cached_property
    def columns(self) -> list[Cells]:
        """Each action's features as columns of a table, with names such as `action.tea.price`."""
        return [
            {f"{_ACTION_PREFIX}{action}.{name}": value for name, value in features.cells.items()}
            for action, features in zip(self.ids, self.features, strict=True)
        ]

    def hashed(self, old_hashes: int) -> list[list[Feature]]:
        """Each action's sparse features. Its id is one, for what the others do not explain."""
        return [
            features.hashed(old_hashes) + event_features({"i": {"id": action}}, old_hashes)
            for action, features in zip(self.ids, self.features, strict=True)
        ]

    def action_set(self, old_hashes: int) -> ActionSet:
        if old_hashes not in self._action_sets:
            self._action_sets[old_hashes] = ActionSet.of_one_row(feature_rows(self.hashed(old_hashes)))
        return self._action_sets[old_hashes]


class Request:
    """A context, and the actions to choose among. `body` is JSON whose shape has been checked.

    `listed` has the body's actions, if they have been read already.
    """

    def __init__(self, body: Json, listed: Menu | None = None) -> None:
        self.body = {key: value for key, value in body.items() if value and key not in ("actions", "eventId")}
        """What the request says but for its id and its actions, without the keys that are empty."""
        self.event_id: str | None = body.get("eventId")
        self.is_deferred = bool(body.get("deferActivation"))
        self.slots: list[Json] = body.get("slots") or []
        self.context = NestedFeatures(body.get("contextFeatures") or [])
        self.listed = listed or _read_menu(body["actions"])
        barred = set(body.get("excludedActions") or ())
        self.menu = self.listed.without(barred)
        self.excluded = [name for name in self.listed.ids if name in barred] if barred else []

    @property
    def columns(self) -> Cells:
        """The context's features as columns of a log."""
        cells = self.context.cells
        if REQUEST_FACTS.reserved.isdisjoint(map(str.lower, map(str.strip, cells))):  # Far quicker.
            return dict(cells)
        return {REQUEST_FACTS.column_for(name): value for name, value in cells.items()}

    def says_the_same(self, other: "Request") -> bool:
        """Whether the two differ at most in their ids, and in keys that are empty or left out."""
        mine, theirs = ([action.content for action in request.listed.actions] for request in (self, other))
        return self.body == other.body and mine == theirs

    def check_size(self, old_hashes: int) -> None:
        """Refuse what would be too large in the log, whether that is read as a table or as sparse rows."""
        text = to_json(self.context.objects)
        is_small = len(text) <= _SURELY_SMALL and 4 * len(text) * self.menu.size <= MAX_FEATURE_PAIRS
        if is_small and _is_plain(text):
            return
        count = len(self.context.hashed(old_hashes))
        check_limit("contextFeatures", max(len(self.context.cells), count), MAX_REQUEST_FEATURES, "features")
        features: Any = self.menu.action_set(old_hashes).features
        pairs = count * len(features.rows.values)
        check_limit("The request", pairs, MAX_FEATURE_PAIRS, "pairs of a context's and an action's feature")


def _is_plain(text: bytes) -> bool:
    """Whether JSON surely has no NaN and is not too deep, which reading it as sparse rows would refuse."""
    return b"NaN" not in text and text.count(b"{") + text.count(b"[") < MAX_NESTING - 1


def is_export(table: Table) -> bool:
    """Whether `otree admin export` wrote this table."""
    columns = (EVENT_ID, EVENT_TIME, ELIGIBLE, POLICY_ID)
    return not table.facts.reserved and all(name in table.columns for name in columns)


def action_columns(names: Iterable[str]) -> frozenset[str]:
    """Those of these names that `Menu.columns` could give, folded."""
    return frozenset(name for name in map(fold, names) if name.startswith(_ACTION_PREFIX))


_cached_action = functools.lru_cache(4096)(Action)
_cached_menu = functools.lru_cache(256)(Menu)


def _read_menu(actions: list[Json]) -> Menu:
    text = to_json(actions)
    return _cached_menu_of(text) if len(text) <= _LARGEST_CACHED else _menu_of(actions)


@functools.lru_cache(256)
def _cached_menu_of(text: bytes) -> Menu:
    return _menu_of(from_json(text))


def _menu_of(actions: list[Json]) -> Menu:
    return Menu.of(tuple([Action.of(to_json(action)) for action in actions]))

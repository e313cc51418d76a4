"""A request to rank some actions, as the service gets it and as its database keeps it."""

import functools
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from pydantic_core import from_json, to_json

from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_FEATURE_PAIRS, MAX_REQUEST_FEATURES, check_limit
from otree_cli.core.log import ActionSet
from otree_cli.io.formats.dsjson import Feature, Json, event_features, feature_rows
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.nested import Cells, members_by_position, present_cells
from otree_cli.io.spelling import fold, tidy
from otree_cli.io.table import FormatFacts

EVENT_ID = "event_id"
EVENT_TIME = "event_time"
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
_LARGEST_CACHED_MENU = 2**14
"""In bytes. Most requests offer the same actions as earlier ones did, which need not be read again."""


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


class Menu:
    """The actions that a request leaves to choose from, in its order. Requests with equal ones share it."""

    def __init__(self, actions: list[Json]) -> None:
        self.ids: tuple[str, ...] = tuple(action["id"] for action in actions)
        self.names = tuple(map(tidy, self.ids))
        """The ids as a policy spells them."""
        self.features = list(map(_features_of, actions))
        self._action_sets: dict[int, ActionSet] = {}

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
    """A context, and the actions to choose among. `body` is JSON whose shape has been checked."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.event_id: str | None = body.get("eventId")
        self.is_deferred = bool(body.get("deferActivation"))
        self.context = NestedFeatures(body.get("contextFeatures") or [])
        barred = set(body.get("excludedActions") or ())
        self.excluded = [action["id"] for action in body["actions"] if action["id"] in barred]
        offered = [action for action in body["actions"] if action["id"] not in barred]
        text = to_json(offered)
        self.menu = _cached_menu(text) if len(text) <= _LARGEST_CACHED_MENU else Menu(offered)

    @classmethod
    def parse(cls, text: str) -> "Request":
        """A request as the database keeps it."""
        return cls(from_json(text))

    @property
    def columns(self) -> Cells:
        """The context's features as columns of a log."""
        return {REQUEST_FACTS.column_for(name): value for name, value in self.context.cells.items()}

    def says_the_same(self, other: "Request") -> bool:
        """Whether the two differ at most in keys that are empty or left out."""
        mine, theirs = ({key: value for key, value in r.body.items() if value} for r in (self, other))
        return mine == theirs

    def check_size(self, old_hashes: int) -> None:
        """Refuse what would be too large in the log, whether that is read as a table or as sparse rows."""
        count = len(self.context.hashed(old_hashes))
        check_limit("contextFeatures", max(len(self.context.cells), count), MAX_REQUEST_FEATURES, "features")
        features: Any = self.menu.action_set(old_hashes).features
        pairs = count * len(features.rows.values)
        check_limit("The request", pairs, MAX_FEATURE_PAIRS, "pairs of a context's and an action's feature")


def action_columns(names: Iterable[str]) -> frozenset[str]:
    """Those of these names that `Menu.columns` could give, folded."""
    return frozenset(name for name in map(fold, names) if name.startswith(_ACTION_PREFIX))


@functools.lru_cache(256)
def _cached_menu(text: bytes) -> Menu:
    return Menu(from_json(text))


def _features_of(action: Json) -> NestedFeatures:
    try:
        return NestedFeatures(action.get("features") or [])
    except InputError as error:
        raise InputError(f"The action {action['id']!r}: {error}") from None

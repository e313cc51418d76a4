"""What a request to rank says, as the service reads it and as its log does."""

from collections.abc import Iterable
from typing import Any

from otree_cli.io.formats.dsjson import Feature, event_features
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.nested import Cells, present_cells
from otree_cli.io.spelling import fold

Request = Any
"""The body's JSON, which the service has checked."""
EVENT_ID = "event_id"
EVENT_TIME = "event_time"
_OWN_COLUMNS = frozenset({EVENT_ID, EVENT_TIME, ELIGIBLE, "action", "reward", "propensity"})
_OF_ACTION = "action."


def offered_actions(request: Request) -> list[dict[str, Any]]:
    excluded = set(request.get("excludedActions") or ())
    return [action for action in request["actions"] if action["id"] not in excluded]


def column_for(feature: str) -> str:
    """A feature that is named like one of the log's own columns gets `context.` before its name."""
    return f"context.{feature}" if feature.strip().lower() in _OWN_COLUMNS else feature


def context_cells(request: Request) -> Cells:
    return {
        column_for(name): value for name, value in present_cells(request.get("contextFeatures") or ()).items()
    }


def action_cells(action: dict[str, Any]) -> Cells:
    """Under names such as `action.tea.price`."""
    return {
        f"{_OF_ACTION}{action['id']}.{name}": own
        for name, own in present_cells(action.get("features") or ()).items()
    }


def action_columns(names: Iterable[str]) -> frozenset[str]:
    """Those of these names that `action_cells` could give, folded."""
    return frozenset(name for name in map(fold, names) if name.startswith(_OF_ACTION))


def context_features(request: Request, version: int) -> list[Feature]:
    return _features(request.get("contextFeatures") or [], version)


def action_features(action: dict[str, Any], version: int) -> list[Feature]:
    """Its id is a feature too, for what its other features do not explain."""
    return _features([*(action.get("features") or ()), {"i": {"id": action["id"]}}], version)


def _features(objects: list[dict[str, Any]], version: int) -> list[Feature]:
    """As in dsjson. That knows only a value's innermost object, and skips keys that start with `_`.

    So such values count once more, by their whole paths.
    """
    hidden = [
        {key: value}
        for own in objects
        for key, value in own.items()
        if type(value) in (dict, list) or (key[:1] == "_" and key != "_text")
    ]
    found = event_features({"": objects}, version)
    if hidden:
        paths = (
            pair for pair in present_cells(hidden).items() if pair[0].count(".") > 1 or "._" in f".{pair[0]}"
        )
        found += event_features({f".{path}": value for path, value in paths}, version)
    return found

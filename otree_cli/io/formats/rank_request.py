"""What a request to rank says, as the service reads it and as its log does."""

from typing import Any

from otree_cli.io.formats.vw import ELIGIBLE, Feature, event_features, named_action
from otree_cli.io.nested import Cells, flatten

Request = Any
"""The body's JSON, which the service has checked."""
EVENT_ID = "event_id"
EVENT_TIME = "event_time"
_OWN_COLUMNS = frozenset({EVENT_ID, EVENT_TIME, ELIGIBLE, "action", "reward", "propensity"})


def offered_actions(request: Request) -> list[dict[str, Any]]:
    excluded = set(request.get("excludedActions") or ())
    return [action for action in request["actions"] if action["id"] not in excluded]


def context_cells(request: Request) -> Cells:
    """A feature that is named like one of the log's own columns gets `context.` before its name."""
    cells = flatten(request.get("contextFeatures") or ())
    for name in [name for name in cells if name.strip().lower() in _OWN_COLUMNS]:
        cells[f"context.{name}"] = cells.pop(name)
    return cells


def context_features(request: Request) -> list[Feature]:
    return event_features({"": request.get("contextFeatures")})


def action_features(action: dict[str, Any]) -> list[Feature]:
    return event_features(named_action(action["id"], action.get("features")))

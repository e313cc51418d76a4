"""The service's database as a log: the events that were active, and whose wait has ended.

It is read as a table, whose actions are the ids; or as dsjson is, with each row's own actions.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from otree_cli.core.arrays import TEXT, ActionFeatures, Array
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_COLUMNS, check_limit
from otree_cli.io.database import last_settled, reading
from otree_cli.io.formats.rank_request import (
    EVENT_ID,
    EVENT_TIME,
    Request,
    action_features,
    context_cells,
    context_features,
    offered_actions,
)
from otree_cli.io.formats.vw import ELIGIBLE, feature_rows
from otree_cli.io.spelling import fold, tidy
from otree_cli.io.table import Dialect, Table

_CHUNK_EVENTS = 5000
_SAMPLED_EVENTS = 2000
_MOST_STEADY_ACTIONS = 100
_MOST_STEADY_COLUMNS = 1000
_EVENTS = """
SELECT number, id, time, action, propensity, reward, request FROM events
WHERE number > ? AND number <= ? AND clock IS NOT NULL ORDER BY number LIMIT ?
"""


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    """Each chunk is a transaction of its own, so that a slow reader does not hold up the service."""
    last = last_settled(path) if dialect.last_event is None else dialect.last_event
    size = path.stat().st_size
    spellings: dict[str, str] = {}
    done = 0
    with reading(path) as connection:
        notices = _waiting(connection, path, last)
        while events := connection.execute(_EVENTS, (done, last, _CHUNK_EVENTS)).fetchall():
            numbers, ids, times, actions, propensities, rewards, bodies = zip(*events, strict=True)
            requests = [from_json(body) for body in bodies]
            columns: dict[str, Array] = {
                EVENT_ID: np.array(ids, TEXT),
                EVENT_TIME: np.array(times),
                "action": np.array(actions, TEXT),
                "reward": np.array(rewards),
                "propensity": np.array(propensities),
            }
            if dialect.multi_line:
                parts = _with_own_actions(requests, columns)
            else:
                parts = _as_columns(requests, columns, spellings)
                check_limit(str(path), len(spellings), MAX_COLUMNS, "features", "Use --algo bilinear.")
                if any(action.get("features") for action in requests[-1]["actions"]):
                    notices["action_features"] = (
                        "The actions are told apart by their ids here. --algo bilinear uses their features."
                    )
            done = numbers[-1]
            yield Table(
                str(path),
                lines=np.array(numbers),
                unit="event",
                position=size * done / last,
                notices=notices,
                **parts,
            )
    if not done:
        raise InputError(
            f"{path} has no event whose wait for a reward has ended. {''.join(notices.values())}"
        )


def needs_own_actions(paths: Sequence[Path]) -> bool:
    """Whether the ids are too many or do not settle the features, or a table would be too wide."""
    features: dict[str, set[str]] = defaultdict(set)
    names: set[str] = set()
    for path in paths:
        last = last_settled(path)
        with reading(path) as connection:
            for start in range(0, last, 1 + last // _SAMPLED_EVENTS):
                for *_, body in connection.execute(_EVENTS, (start, start + 1, 1)):
                    request = from_json(body)
                    names.update(context_cells(request))
                    for action in offered_actions(request):
                        features[action["id"]].add(json.dumps(action.get("features") or [], sort_keys=True))
    described = any(own != {"[]"} for own in features.values())
    varying = sum(map(len, features.values())) >= 2 * len(features)
    return (described and (varying or len(features) > _MOST_STEADY_ACTIONS)) or len(
        names
    ) > _MOST_STEADY_COLUMNS


def _waiting(connection: sqlite3.Connection, path: Path, last: int) -> dict[str, str]:
    count = connection.execute("SELECT count(clock) FROM events WHERE number > ?", (last,)).fetchone()[0]
    notice = f"{count:,} event(s) in {path} are left out until the service has waited for their rewards."
    return {f"waiting in {path}": notice} if count else {}


def _with_own_actions(requests: list[Request], columns: dict[str, Array]) -> dict[str, Any]:
    offered = [offered_actions(request) for request in requests]
    ids = [[action["id"] for action in own] for own in offered]
    places = [own.index(action) for own, action in zip(ids, columns["action"].tolist(), strict=True)]
    counts = np.array([len(own) for own in ids])
    rows = feature_rows([action_features(action) for own in offered for action in own])
    tags = np.array([name for own in ids for name in own], TEXT)
    return {
        "columns": columns | {"action": np.array(places, np.float64)},
        "sparse": feature_rows([context_features(request) for request in requests]),
        "actions": ActionFeatures(rows, np.cumsum(counts) - counts, counts, tags),
    }


def _as_columns(
    requests: list[Request], columns: dict[str, Array], spellings: dict[str, str]
) -> dict[str, Any]:
    """`spellings` has the first spelling of each feature so far, by its folded name."""
    lists = ([action["id"] for action in offered_actions(request)] for request in requests)
    columns[ELIGIBLE] = np.array(
        [json.dumps(own, ensure_ascii=False).replace("|", r"\|") for own in lists], TEXT
    )
    given: dict[str, dict[int, object]] = defaultdict(dict)
    for row, request in enumerate(requests):
        for name, value in context_cells(request).items():
            given[name][row] = value
    cells: dict[str, dict[int, object]] = defaultdict(dict)
    for name, values in given.items():
        cells[spellings.setdefault(fold(name), tidy(name))].update(values)
    nominal = set()
    for name, values in cells.items():
        rows = list(values)
        if not any(isinstance(value, str) for value in values.values()):
            columns[name] = np.full(len(requests), np.nan)
            columns[name][rows] = list(values.values())
            continue
        columns[name] = np.zeros(len(requests), TEXT)
        columns[name][rows] = [str(value).strip() for value in values.values()]
        nominal.add(name)
    return {"columns": columns, "nominal": frozenset(nominal), "open_ended": True}

"""Show a database of version 1 as the current version. No other code knows of that version.

A reader uses these views as they are, and so changes nothing. A writer copies them into new tables.
"""

import io
import json
import sqlite3
import zipfile

from otree_cli.io.formats.events import Choice, key_of, pack_body
from otree_cli.io.formats.request import Request

VIEWS = {
    "events": """
        SELECT number, number AS request, NULL AS slot, key_of(id) AS key, time, clock,
            (SELECT max(rowid) FROM main.checkpoints WHERE (SELECT count(*) FROM main.checkpoints) = 1)
            AS policy,
            action, propensity, reward, rewarded, NULL AS control, 0.0 AS share, 0 AS as_control
        FROM main.events""",
    "requests": "SELECT number, id, body_of(request, answer) AS body FROM main.events",
    "rewards": """
        SELECT number, number AS event, NULL AS time, reward AS value FROM main.events WHERE rewarded""",
    "policies": """
        SELECT rowid AS number, origin, algorithm_of(policy) AS algorithm, rowid AS place, 0 AS rolled_back,
            position, 0 AS reward_position, learned, policy AS file
        FROM main.checkpoints""",
    "progress": "SELECT settled, clock FROM main.progress",
    "options": """
        SELECT 'origin' AS name, '"' || origin || '"' AS value FROM main.checkpoints
        ORDER BY rowid DESC LIMIT 1""",
}


def show_as_current(connection: sqlite3.Connection) -> None:
    """Temporary views, which hide the tables of the same names from this connection."""
    connection.create_function("key_of", 1, key_of)
    connection.create_function("body_of", 2, _body_of)
    connection.create_function("algorithm_of", 1, _algorithm_of)
    for name, query in VIEWS.items():
        connection.execute(f"CREATE TEMP VIEW {name} AS {query}")


def _body_of(text: str, answer: str) -> bytes:
    request = Request(json.loads(text))
    chances = {action["id"]: action["probability"] for action in json.loads(answer)["ranking"]}
    places = {name: place for place, name in enumerate(request.menu.ids)}
    order = [places[name] for name in chances if name in places]
    actions = [action.content for action in request.listed.actions]
    return pack_body(request.body, actions, [Choice(order, [chances[name] for name in places])])


def _algorithm_of(file: bytes) -> str:
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return str(json.loads(archive.read("policy.json"))["algorithm"])

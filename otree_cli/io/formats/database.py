"""The format of the service's database, and how to read it. docs/service-reference.md describes it."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from otree_cli.core.errors import InputError

MAGIC = b"SQLite format 3\0"
VERSION = 2
_APPLICATION = int.from_bytes(b"otre")
SCHEMA = f"""
PRAGMA page_size = 4096;
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE events (             -- A row for each decision. A page has one for each slot.
    number INTEGER PRIMARY KEY AUTOINCREMENT,  -- In the order in which their waits began.
    request INTEGER NOT NULL,
    slot INTEGER,                 -- The slot's place in its page, from 0.
    key INTEGER NOT NULL,         -- A hash of the event's id.
    time REAL NOT NULL,           -- Of the rank call, in seconds since 1970.
    clock REAL,                   -- The service's clock when the wait began. Null until it is activated.
    policy INTEGER,               -- Null where an earlier format did not tell.
    action TEXT NOT NULL,
    propensity REAL NOT NULL,
    reward REAL NOT NULL,         -- The default, or what --rewards makes of those that were sent.
    rewarded INTEGER NOT NULL,    -- How many were sent.
    control TEXT,                 -- The option --control, if there was one.
    share REAL NOT NULL,          -- The chance that the event went to the control.
    as_control INTEGER NOT NULL   -- 1 if the action is the one that the control gives.
);
CREATE INDEX events_by_key ON events (key);
-- SQLite leaves copies of the rows that it moves. So in the next two tables, which hold the callers' data,
-- rows are only appended. To erase one is to overwrite it with zeros.
CREATE TABLE requests (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    body BLOB NOT NULL            -- Raw deflate of JSON: [the request, its actions, the answer].
);
CREATE TABLE catalogue (          -- The actions that recur. A body holds their numbers.
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    action TEXT NOT NULL
);
CREATE TABLE rewards (            -- Every reward that was sent, in order.
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    event INTEGER NOT NULL,
    time REAL,
    value REAL NOT NULL
);
CREATE INDEX rewards_by_event ON rewards (event);
CREATE TABLE policies (           -- The one in use has the highest place of those not rolled back.
    number INTEGER PRIMARY KEY,
    origin TEXT NOT NULL,         -- The algorithm that it started as, or the SHA-256 of its file.
    algorithm TEXT NOT NULL,
    place INTEGER NOT NULL,
    rolled_back INTEGER NOT NULL,
    position INTEGER NOT NULL,    -- It has been shown each event up to this number,
    reward_position INTEGER NOT NULL,  -- and each reward up to this one.
    learned INTEGER NOT NULL,
    file BLOB                     -- A policy file. Null once many others have followed it.
);
CREATE TABLE receipts (           -- How a policy's file counts an event, for a late reward to correct.
    event INTEGER NOT NULL,
    policy INTEGER NOT NULL,
    reward REAL NOT NULL,
    counted REAL NOT NULL,
    faded REAL NOT NULL,
    PRIMARY KEY (event, policy)
) WITHOUT ROWID;
CREATE TABLE progress (
    settled INTEGER NOT NULL,     -- The wait of each event up to this number has ended.
    clock REAL NOT NULL           -- How many seconds the service has run.
);
CREATE TABLE options (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- Of `otree serve`, as JSON.
CREATE TABLE orders (             -- What `otree admin` asks of the database's writer.
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    result TEXT,
    name TEXT NOT NULL,
    arguments TEXT,
    file BLOB
);
INSERT INTO progress VALUES (0, 0);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""
POLICY_ID = "CASE origin WHEN algorithm THEN origin ELSE algorithm || '-' || substr(origin, 1, 8) END"
"""SQL for the name by which users know a policy. It is the same wherever one file is served."""
IN_TURN = "FROM policies WHERE NOT rolled_back AND file NOT NULL ORDER BY place DESC"
"""SQL for the policy in use, and then those that rollbacks would bring back."""


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def show_as_current(connection: sqlite3.Connection, path: Path) -> bool:
    """Refuse another format. Returns whether it is an earlier version, which views now show as this one."""
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise InputError(f"{path} is an SQLite database, but not one that `otree serve` made.")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
        raise InputError(
            f"{path} is from a newer release: its format is version {version}, and this one reads up to "
            f"{VERSION}. Upgrade otree-cli."
        )
    if version < VERSION:
        from otree_cli.io.formats import database_migrations

        database_migrations.show_as_current(connection)
    return bool(version < VERSION)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection, which works while a service writes to the database."""
    if not is_database(path):
        raise InputError(f"{path} is a packed database. Unpack it first.")
    try:
        address = f"{path.resolve().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
            show_as_current(connection, path)
            yield connection
    except sqlite3.Error as error:
        raise InputError(
            f"{path} cannot be read: {error}. It must be whole, in a folder that you can write to."
        ) from error


def last_settled(path: Path) -> int:
    """The number of the last active event whose wait for a reward has ended, or 0."""
    with reading(path) as connection:
        finished = "number <= (SELECT settled FROM progress) AND clock NOT NULL"
        query = f"SELECT max(number) FROM events WHERE {finished}"
        return int(connection.execute(query).fetchone()[0] or 0)


def control_action(path: Path) -> str | None:
    """The action that the control gave in its latest events, if it was always the same."""
    with reading(path) as connection:
        latest = "SELECT action FROM events WHERE as_control ORDER BY number DESC LIMIT 1000"
        actions = connection.execute(f"SELECT DISTINCT action FROM ({latest})").fetchall()
    return str(actions[0][0]) if len(actions) == 1 else None


def policy_ids(connection: sqlite3.Connection) -> dict[int | None, str]:
    """Each policy's id, by its number."""
    return {None: "unknown", **dict(connection.execute(f"SELECT number, {POLICY_ID} FROM policies"))}


def latest_policy(path: Path) -> bytes:
    with reading(path) as connection:
        row = connection.execute(f"SELECT file {IN_TURN} LIMIT 1").fetchone()
    if not row:
        raise InputError(f"{path} holds no policy yet.")
    return bytes(row[0])

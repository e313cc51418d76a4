"""The format of the service's database, and how to open it for reading. docs/serving.md describes it."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from otree_cli.core.errors import InputError

MAGIC = b"SQLite format 3\0"
VERSION = 1
_APPLICATION = int.from_bytes(b"otre")
SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    number INTEGER PRIMARY KEY,  -- In the order in which their waits began.
    id TEXT NOT NULL UNIQUE,
    time REAL NOT NULL,          -- Of the rank call, in seconds since 1970.
    clock REAL,                  -- The service's clock when the wait began. Null until it is activated.
    action TEXT NOT NULL,
    propensity REAL NOT NULL,
    reward REAL NOT NULL,        -- The default, until one is sent.
    rewarded INTEGER NOT NULL,   -- 1 once one is sent.
    request TEXT NOT NULL,
    answer TEXT NOT NULL
);
CREATE TABLE progress (
    settled INTEGER NOT NULL,    -- The wait of each event up to this number has ended.
    clock REAL NOT NULL          -- How many seconds the service has run.
);
CREATE TABLE checkpoints (       -- The last row is of the policy that is being served.
    origin TEXT NOT NULL UNIQUE, -- The algorithm that it started as, or the hash of its file.
    position INTEGER NOT NULL,   -- It has been shown each event up to this number.
    learned INTEGER NOT NULL,
    policy BLOB NOT NULL         -- A policy file.
);
INSERT INTO progress VALUES (0, 0);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def check_format(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise InputError(f"{path} is an SQLite database, but not one that `otree serve` made.")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
        raise InputError(
            f"{path} is from a newer release: its format is version {version}, and this one reads up to "
            f"{VERSION}. Upgrade otree-cli."
        )


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection, which works while a service writes to the database."""
    if not is_database(path):
        raise InputError(f"{path} is a packed database. Unpack it first.")
    try:
        address = f"{path.resolve().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
            check_format(connection, path)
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


def latest_policy(path: Path) -> bytes:
    with reading(path) as connection:
        row = connection.execute("SELECT policy FROM checkpoints ORDER BY rowid DESC LIMIT 1").fetchone()
    if not row:
        raise InputError(f"{path} holds no policy yet.")
    return bytes(row[0])

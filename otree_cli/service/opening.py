"""Open a database to write to it: its lock, its mode, its settings, and the step from an earlier format.

A process must not open the file by other means while it has a connection, since closing a file drops all of
the process's locks on it.
"""

import contextlib
import os
import sqlite3
import stat
import time
from collections.abc import Callable
from pathlib import Path

from otree_cli.core.errors import InputError
from otree_cli.io.formats.database import SCHEMA, is_database, show_as_current
from otree_cli.io.permissions import Limits, set_permissions

_PRIVATE = 0o600
_BUSY_SECONDS = 10
_RETRY_SECONDS = 0.05
_CHECKPOINT_PAGES = 4000


class WriterLock:
    """A lock on an empty database beside the real one. The system frees it however the process ends.

    A service locks it so that no one can read it, and `otree admin` so that they can. That tells them apart.
    """

    def __init__(self, database: Path) -> None:
        self._database = database
        path = beside(database, "-lock")
        if not path.exists():
            _create_like(path, database)
        self._connection = sqlite3.connect(path, timeout=0, isolation_level=None)
        self.close = self._connection.close

    def take_for_admin(self) -> bool:
        return self._succeeds("PRAGMA journal_mode = OFF") and self._succeeds("BEGIN IMMEDIATE")

    def take_for_service(self, notify: Callable[[str], None]) -> None:
        tries = 0
        while not (self._succeeds("PRAGMA journal_mode = OFF") and self._succeeds("BEGIN EXCLUSIVE")):
            if self.has_service:
                raise InputError(
                    f"Another service is already running on {self._database}. Give each its own database."
                )
            tries += 1
            if tries == 10:
                notify(f"Waiting for `otree admin` to finish with {self._database}.")
            time.sleep(_RETRY_SECONDS)

    @property
    def has_service(self) -> bool:
        return not self._succeeds("SELECT count(*) FROM sqlite_master")

    def _succeeds(self, statement: str) -> bool:
        try:
            self._connection.execute(statement).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True


def beside(database: Path, ending: str) -> Path:
    return Path(f"{database.resolve()}{ending}")


def create_if_missing(path: Path) -> None:
    """An empty file that only its owner can read, since it will hold whole requests."""
    if path.exists() and (not path.is_file() or (path.stat().st_size and not is_database(path))):
        raise InputError(f"{path} is no database. Give a new name, and a policy's file with --policy.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(_PRIVATE)


def narrow(path: Path, limits: Limits) -> None:
    """Let no one read the database who could not read a policy that it is to hold."""
    for file in _files(path) if limits else ():
        set_permissions(file, file.stat(), limits)


def connect(path: Path) -> sqlite3.Connection:
    """A connection that overwrites what it deletes, and starts no checkpoint."""
    connection = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None)
    try:
        for setting in ("secure_delete = ON", "fullfsync = ON", "wal_autocheckpoint = 0"):
            connection.execute(f"PRAGMA {setting}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def connect_writer(path: Path, notify: Callable[[str], None]) -> sqlite3.Connection:
    """The connection of whoever holds the `WriterLock`, to a database of the current format.

    It alone starts checkpoints, and only right after its own commit, when no one can start the write-ahead
    log over. Before SQLite 3.51.3, a checkpoint that met that could lose commits (the WAL-reset bug).
    """
    with contextlib.closing(connect(path)) as connection:
        if is_empty(connection):
            _make_private(path)
            connection.executescript(SCHEMA)
        elif show_as_current(connection, path):
            notify(
                f"{path} gets a new format, which earlier releases cannot open. Only its owner can read it."
            )
            _make_private(path)
            _migrate(connection)
    connection = connect(path)
    for setting in (
        "journal_mode = WAL",
        "synchronous = NORMAL",
        f"wal_autocheckpoint = {_CHECKPOINT_PAGES}",
    ):
        connection.execute(f"PRAGMA {setting}")
    return connection


def is_empty(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def _migrate(old: sqlite3.Connection) -> None:
    """Fill a temporary database from the views, and copy it over the old one in a single transaction."""
    with contextlib.closing(sqlite3.connect("", isolation_level=None)) as new:
        new.executescript(SCHEMA)
        new.execute("BEGIN")
        for (table,) in old.execute("SELECT name FROM sqlite_temp_master").fetchall():
            rows = old.execute(f"SELECT * FROM {table}")
            names = [column[0] for column in rows.description]
            new.execute(f"DELETE FROM {table}")
            new.executemany(
                f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})", rows
            )
        # The latest events may have been deleted by hand, and their numbers must not come again.
        new.execute("DELETE FROM sqlite_sequence WHERE name = 'events'")
        new.execute(
            "INSERT INTO sqlite_sequence SELECT 'events', "
            "max(settled, (SELECT coalesce(max(number), 0) FROM events)) FROM progress"
        )
        new.execute("COMMIT")
        new.backup(old)


def _files(database: Path) -> list[Path]:
    files = [beside(database, ending) for ending in ("", "-wal", "-shm", "-lock")]
    return [file for file in files if file.exists()]


def _make_private(database: Path) -> None:
    for file in _files(database):
        with contextlib.suppress(OSError):  # It is another user's, or its file system has no modes.
            file.chmod(_PRIVATE)


def _create_like(path: Path, database: Path) -> None:
    """With the database's mode and owner, so that `otree admin` as root does not lock the service out."""
    status = database.stat()
    path.touch(_PRIVATE)
    with contextlib.suppress(OSError, AttributeError):
        path.chmod(stat.S_IMODE(status.st_mode))
        os.chown(path, status.st_uid, status.st_gid)

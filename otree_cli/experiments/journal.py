"""Finished cells, kept on disk as they end, so that a later run does only those that are new or changed."""

import functools
import hashlib
import importlib.metadata
import json
import sqlite3
import sys
from pathlib import Path
from typing import Self

from otree_cli.core.errors import InputError
from otree_cli.experiments.kinds.base import Outcome, Task

FILE = ".otree-journal"


class Journal:
    """Cell outcomes in SQLite, which survives `kill -9`. Its lock keeps a second run out of the folder."""

    def __init__(self, folder: Path, version: str) -> None:
        self._path = folder / FILE
        self._version = checksum(version.encode())[:16]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._open()
        except sqlite3.OperationalError as error:
            busy = error.sqlite_errorname in ("SQLITE_BUSY", "SQLITE_READONLY_DBMOVED")
            reason = "another run is writing there" if busy else error
            raise InputError(f"Cannot use {folder}: {reason}. Wait, or choose another --out.") from None
        except sqlite3.DatabaseError:  # A damaged journal costs only the time to redo its cells.
            self._path.unlink()
            self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        empty = not self._database.execute("SELECT 1 FROM cells").fetchone()
        if empty and sys.platform != "win32":
            self._path.unlink(missing_ok=True)  # While the lock still holds, where the system allows that.
        self._database.close()
        if empty and sys.platform == "win32":
            self._path.unlink(missing_ok=True)

    def find(self, task: Task) -> Outcome | None:
        row = self._database.execute("SELECT outcome FROM cells WHERE key = ?", [self._key(task)]).fetchone()
        return json.loads(row[0]) if row else None

    def record(self, task: Task, outcome: Outcome) -> None:
        self._database.execute("REPLACE INTO cells VALUES (?, ?)", [self._key(task), json.dumps(outcome)])

    def forget_other_versions(self) -> None:
        self._database.execute("DELETE FROM cells WHERE key NOT LIKE ?", [f"{self._version} %"])

    def _open(self) -> None:
        self._database = sqlite3.connect(self._path, timeout=1, isolation_level=None)
        try:
            self._database.executescript(
                "PRAGMA synchronous = OFF; BEGIN EXCLUSIVE; PRAGMA locking_mode = EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS cells (key TEXT PRIMARY KEY, outcome TEXT); COMMIT"
            )
        except sqlite3.Error:
            self._database.close()
            raise

    def _key(self, task: Task) -> str:
        return f"{self._version} {checksum(repr(task).encode(errors='replace'))}"


def library_versions() -> dict[str, str]:
    names = ("otree-cli", "numpy", "scipy", "scikit-learn", "numba")
    return {"python": sys.version.split()[0]} | {name: importlib.metadata.version(name) for name in names}


@functools.cache
def source_digest() -> str:
    files = sorted(Path(__file__).resolve().parents[1].rglob("*.py"))
    return checksum(b"".join(file.read_bytes() for file in files))


def code_version() -> str:
    """A text that changes with this package's source and libraries. A user's code is in its cells' keys."""
    return f"{source_digest()} {library_versions()}"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

"""The one writer of a database. The format is in `io/database.py`."""

import asyncio
import contextlib
import itertools
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from otree_cli.core.errors import InputError
from otree_cli.io.database import SCHEMA, check_format, is_database
from otree_cli.io.permissions import NO_LIMITS, Limits, set_permissions


class Event(NamedTuple):
    number: int
    clock: float | None
    action: str
    propensity: float
    reward: float
    rewarded: bool
    request: str
    answer: str
    time: float


class Checkpoint(NamedTuple):
    origin: str
    position: int
    learned: int
    policy: bytes


_EVENTS = f"SELECT {', '.join(Event._fields)} FROM events"
_LONG_LOG_PAGES = 10_000
_CHECKPOINT = "PRAGMA wal_checkpoint(PASSIVE)"
_NEXT_NUMBER = "(SELECT max(number) + 1 FROM events)"


class Store:
    """Changes are made inside `transaction`. `counts` has only what is committed."""

    def __init__(self, path: Path, limits: Limits = NO_LIMITS) -> None:
        """`limits` are those of a policy that the database is to hold."""
        if path.exists() and (not path.is_file() or (path.stat().st_size and not is_database(path))):
            raise InputError(f"{path} is no database. Give a new name, and a policy's file with --policy.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            self._connection = connection = stack.enter_context(_connect(path))
            if connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                check_format(connection, path)
            _lock(stack.enter_context(_connect(Path(f"{path.resolve()}-lock"), timeout=0)), path)
            for file in (path, Path(f"{path.resolve()}-wal")):  # A new log takes the database's mode.
                if limits and file.exists():
                    set_permissions(file, file.stat(), limits)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute(f"PRAGMA wal_autocheckpoint = {4 * _LONG_LOG_PAGES}")
            if not self._scalar("SELECT count(*) FROM sqlite_master"):
                connection.executescript(SCHEMA)
            self._background = stack.enter_context(_connect(path))
            self.settled = self._scalar("SELECT settled FROM progress")
            self._write_ahead_log = Path(f"{path.resolve()}-wal")
            pending = self._scalar("SELECT count(clock) FROM events WHERE number > ?", self.settled)
            self.counts = Counter(ranked=self._scalar("SELECT count(*) FROM events"), pending=pending, late=0)
            self._changes = Counter[str]()
            self.close = stack.pop_all().close

    def start_clock(self) -> None:
        """Resume the clock, once requests can be answered. After a kill, the latest event has its time."""
        latest = self._scalar("SELECT coalesce(max(clock), 0) FROM events WHERE number > ?", self.settled)
        self._started: float = time.monotonic() - max(latest, self._scalar("SELECT clock FROM progress"))

    def clock(self) -> float:
        """The seconds that the service has been up. While it is down, no reward can arrive."""
        return time.monotonic() - self._started

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self._changes.clear()
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield
        self.counts.update(self._changes)

    def find(self, event_id: str) -> Event | None:
        row = self._connection.execute(f"{_EVENTS} WHERE id = ?", (event_id,)).fetchone()
        return Event(*row) if row else None

    def add(
        self,
        event_id: str,
        active: bool,
        action: str,
        propensity: float,
        default: float,
        request: str,
        answer: str,
    ) -> None:
        clock = self.clock() if active else None
        row = (event_id, time.time(), clock, action, propensity, default, request, answer)
        self._connection.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, 0, ?, ?)", row)
        self._changes["ranked"] += 1
        self._changes["pending"] += active

    def reward(self, event: Event, value: float) -> None:
        change = "UPDATE events SET reward = ?, rewarded = 1 WHERE number = ?"
        self._connection.execute(change, (value, event.number))
        self._changes["late"] += event.clock is not None and event.number <= self.settled

    def activate(self, event: Event) -> None:
        """Begin a deferred event's wait for its reward, which moves the event to the end of the queue."""
        change = f"UPDATE events SET number = {_NEXT_NUMBER}, clock = ? WHERE number = ?"
        self._connection.execute(change, (self.clock(), event.number))
        self._changes["pending"] += 1

    def settle(self, wait: float, most: int) -> list[Event]:
        """Settle and return the next events whose wait has ended, with any inactive ones among them."""
        due = self.clock() - wait
        with contextlib.closing(self.after(self.settled)) as coming:
            passable = itertools.takewhile(lambda event: event.clock is None or event.clock <= due, coming)
            passed = list(itertools.islice(passable, most))
        if passed:
            with self.transaction():
                self._connection.execute("UPDATE progress SET settled = ?", (passed[-1].number,))
                self._changes["pending"] -= sum(event.clock is not None for event in passed)
            self.settled = passed[-1].number
        return passed

    def after(self, number: int) -> Generator[Event, None, None]:
        query = f"{_EVENTS} WHERE number > ? ORDER BY number"
        with contextlib.closing(self._connection.execute(query, (number,))) as rows:
            yield from itertools.starmap(Event, rows)

    def checkpoint(self, origin: str | None) -> Checkpoint | None:
        """The latest checkpoint of this origin or, with None, of any origin."""
        query = "SELECT * FROM checkpoints WHERE origin = coalesce(?, origin) ORDER BY rowid DESC LIMIT 1"
        row = self._connection.execute(query, (origin,)).fetchone()
        return Checkpoint(*row) if row else None

    def keep(self, checkpoint: Checkpoint) -> None:
        with self.transaction():
            self._connection.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?)", checkpoint)

    def save_clock(self) -> None:
        if self.counts["pending"]:
            with self.transaction():
                self._connection.execute("UPDATE progress SET clock = ?", (self.clock(),))

    async def sync(self) -> None:
        """Flush committed changes from the operating system to the disk.

        Another thread does that. But a write-ahead log starts over only after a checkpoint that met no write,
        for which requests must wait. So that is seldom done, and only once little is left for it.
        """
        if await asyncio.to_thread(self._flush_log) > _LONG_LOG_PAGES:
            for _ in range(3):
                await asyncio.to_thread(self._flush_log)
            self._connection.execute(_CHECKPOINT).fetchall()

    def _flush_log(self) -> int:
        """Flush without holding up requests, and return the number of pages in the write-ahead log."""
        with self._write_ahead_log.open("rb+") as file:  # A checkpoint that a reader holds up syncs nothing.
            os.fsync(file.fileno())
        return int(self._background.execute(_CHECKPOINT).fetchall()[0][1])

    def _scalar(self, query: str, *values: object) -> Any:
        return self._connection.execute(query, values).fetchone()[0]


def _connect(path: Path, timeout: float = 1) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False))


def _lock(connection: sqlite3.Connection, path: Path) -> None:
    """Lock an empty database beside the real one. The system frees the lock however the process ends."""
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise InputError(
            f"Another service is already running on {path}. Give each its own database."
        ) from None

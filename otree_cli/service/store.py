"""The one writer of a database's events. The format is in `io/formats/database.py`."""

import contextlib
import functools
import itertools
import json
import os
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from otree_cli.core.limits import MAX_SLOTS
from otree_cli.deciding.choosing import Drawn
from otree_cli.io.formats.dsjson import Json
from otree_cli.io.formats.events import IS_FIRST_ROW, Event, EventReader, key_of, pack_body
from otree_cli.io.formats.request import Action, Request
from otree_cli.service.opening import beside
from otree_cli.service.settings import Settings

_MOST_REMEMBERED = 100_000
"""Of the actions that were seen once, and of those in the catalogue."""
_ADD_EVENT = "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?, ?)"
_REQUEUE = """
INSERT INTO events SELECT
    NULL, request, slot, key, time, ?, policy, action, propensity, reward, rewarded,
    control, share, as_control
FROM events WHERE number = ?
"""


class Store:
    """Changes are made inside `transaction`. `counts` has only what is committed."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.connection = connection
        self.events = EventReader(connection)
        self.settings = read_settings(connection)
        self.settled: int = self.scalar("SELECT settled FROM progress")
        self.counts = Counter(
            ranked=count_events(connection), pending=self.events.waiting_after(self.settled)
        )
        self.counts["late"] = 0
        self.changes = Counter[str]()
        """What the open transaction adds to the `counts`."""
        self._seen_once: set[bytes] = set()
        self._in_catalogue: dict[bytes, int] = {}
        self.start_clock()

    def scalar(self, query: str, *values: object) -> Any:
        return self.connection.execute(query, values).fetchone()[0]

    def last_number(self, table: str) -> int:
        return int(self.scalar("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?", table))

    def start_clock(self) -> None:
        """Resume the clock, once requests can be answered. After a kill, the latest event has its time."""
        latest = self.scalar("SELECT coalesce(max(clock), 0) FROM events WHERE number > ?", self.settled)
        self._started: float = time.monotonic() - max(latest, self.scalar("SELECT clock FROM progress"))

    def clock(self) -> float:
        """The seconds that the service has been up. While it is down, no reward can arrive."""
        return time.monotonic() - self._started

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.changes.clear()
        try:
            with self.connection:
                self.connection.execute("BEGIN IMMEDIATE")
                yield
        except BaseException:
            self.start_new_catalogue()  # The rows that this added are gone.
            self.events.clear_caches()
            raise
        self.counts.update(self.changes)

    def change_settings(self, changes: Mapping[str, Any]) -> None:
        """A new rule for rewards holds for the stored events too, and the policies look at them again."""
        settings = replace(self.settings, **changes)
        rows = [(name, json.dumps(value)) for name, value in asdict(settings).items()]
        self.connection.executemany("INSERT OR REPLACE INTO options VALUES (?, ?)", rows)
        if settings.rewards != self.settings.rewards:
            several = "event IN (SELECT number FROM events WHERE rewarded > 1)"
            sent = self.connection.execute(
                f"SELECT event, value FROM rewards WHERE {several} ORDER BY event, number"
            )
            combined = [
                (functools.reduce(settings.combined, (value for _, value in rewards)), event)
                for event, rewards in itertools.groupby(sent, key=lambda reward: reward[0])
            ]
            self.connection.executemany("UPDATE events SET reward = ? WHERE number = ?", combined)
            self.connection.execute("UPDATE policies SET reward_position = 0")
        self.settings = settings

    def add(self, event_id: str, request: Request, policy: int, decisions: Sequence[Drawn]) -> None:
        actions = list(map(self._as_stored, request.listed.actions))
        body = pack_body(request.body, actions, [drawn.choice for drawn in decisions])
        stored = self.connection.execute(
            "INSERT INTO requests VALUES (NULL, ?, ?)", (event_id, body)
        ).lastrowid
        when = (key_of(event_id), time.time(), None if request.is_deferred else self.clock(), policy)
        control = self.settings.control if self.settings.control_group else None
        for slot, drawn in enumerate(decisions):
            played = (drawn.action, drawn.propensity, self.settings.default_reward)
            row = (
                stored,
                slot if request.slots else None,
                *when,
                *played,
                control,
                drawn.share,
                drawn.as_control,
            )
            self.connection.execute(_ADD_EVENT, row)
        self.changes["ranked"] += 1
        self.changes["pending"] += not request.is_deferred

    def reward(self, event: Event, values: Sequence[float]) -> None:
        """Store rewards that were sent for one row."""
        rows = [(event.number, time.time(), value) for value in values]
        self.connection.executemany("INSERT INTO rewards VALUES (NULL, ?, ?, ?)", rows)
        reward = functools.reduce(
            self.settings.combined, [event.reward, *values] if event.rewarded else values
        )
        change = "UPDATE events SET reward = ?, rewarded = ? WHERE number = ?"
        self.connection.execute(change, (reward, event.rewarded + len(values), event.number))
        counts = not event.rewarded or self.settings.rewards != "first"
        self.changes["late"] += counts and event.clock is not None and event.number <= self.settled

    def activate(self, rows: Sequence[Event]) -> None:
        """Begin a deferred event's wait for its reward, which moves the event to the end of the queue."""
        clock = self.clock()
        for event in rows:
            number = self.connection.execute(_REQUEUE, (clock, event.number)).lastrowid
            self.connection.execute("DELETE FROM events WHERE number = ?", (event.number,))
            self.connection.execute("UPDATE rewards SET event = ? WHERE event = ?", (number, event.number))
        self.changes["pending"] += 1

    def settle(self, most: int) -> bool:
        """End the waits that are over, of about `most` rows and of whole pages. Returns whether any were."""
        due = self.clock() - self.settings.reward_wait
        query = f"SELECT number, clock, {IS_FIRST_ROW} FROM events WHERE number > ? ORDER BY number LIMIT ?"
        last = self.settled
        ended = 0
        coming = self.connection.execute(query, (last, most + MAX_SLOTS)).fetchall()
        for place, (number, clock, is_first) in enumerate(coming):
            if (is_first and place >= most) or (clock is not None and clock > due):
                break
            last = number
            ended += is_first and clock is not None
        if last == self.settled:
            return False
        with self.transaction():
            self.connection.execute("UPDATE progress SET settled = ?", (last,))
            self.changes["pending"] -= ended
        self.settled = last
        return True

    def save_clock(self) -> None:
        if self.counts["pending"]:
            with self.transaction():
                self.connection.execute("UPDATE progress SET clock = ?", (self.clock(),))

    def flush(self) -> None:
        """Move committed changes from the operating system to the disk. Any thread may do that."""
        with beside(self.path, "-wal").open("rb+") as file:
            if sys.platform == "darwin":  # There, fsync leaves them in the drive's cache.
                import fcntl

                fcntl.fcntl(file, fcntl.F_FULLFSYNC)
            else:
                os.fsync(file.fileno())

    def start_new_catalogue(self) -> None:
        """From now on, no request refers to a row that the catalogue has at present."""
        self._in_catalogue.clear()

    def _as_stored(self, action: Action) -> Json | int:
        """An action joins the catalogue when it comes again. One that never does packs better in its body."""
        key = action.digest
        if number := self._in_catalogue.get(key):
            return number
        for remembered in (self._seen_once, self._in_catalogue):
            if len(remembered) >= _MOST_REMEMBERED:
                remembered.clear()
        if key not in self._seen_once:
            self._seen_once.add(key)
            return action.content
        added = self.connection.execute("INSERT INTO catalogue VALUES (NULL, ?)", (action.text.decode(),))
        return self._in_catalogue.setdefault(key, added.lastrowid or 0)


def read_settings(connection: sqlite3.Connection) -> Settings:
    return Settings(
        **{name: json.loads(value) for name, value in connection.execute("SELECT * FROM options")}
    )


def has_settings(connection: sqlite3.Connection) -> bool:
    """A database from an earlier release has none until it is served."""
    return bool(connection.execute("SELECT count(*) FROM options WHERE name = 'frozen'").fetchone()[0])


def count_events(connection: sqlite3.Connection) -> int:
    return int(connection.execute(f"SELECT count(*) FROM events WHERE {IS_FIRST_ROW}").fetchone()[0])

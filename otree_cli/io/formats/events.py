"""The events in a service's database: how a request and its answer are packed, and how they are read."""

import contextlib
import functools
import itertools
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from otree_cli.io.formats.dsjson import Json
from otree_cli.io.formats.request import Action, Menu, Request
from otree_cli.io.formats.slots import decision_after

_WINDOW_BITS = -12
_MEMORY_LEVEL = 4
"""Raw deflate with small tables, since clearing larger ones takes longer than packing a request does."""
IS_FIRST_ROW = "coalesce(slot, 0) = 0"
"""SQL for one row of each event, where a page has a row for each slot."""


class Choice(NamedTuple):
    """The answer for one decision. Both lists go by the places on that decision's menu."""

    order: list[int]
    """The chosen action, and then the others by their scores."""
    chances: list[float]


class Event(NamedTuple):
    """A row of the table `events`, with its request's id and body."""

    number: int
    id: str
    slot: int | None
    time: float
    clock: float | None
    policy: int | None
    action: str
    propensity: float
    reward: float
    rewarded: int
    control: str | None
    share: float
    as_control: bool
    body: bytes


_COLUMNS = ", ".join(("events.number", *Event._fields[1:]))
_EVENTS = f"SELECT {_COLUMNS} FROM events CROSS JOIN requests ON requests.number = request"


def key_of(event_id: str) -> int:
    """What the index holds in place of an id, since an index leaves copies that cannot be erased."""
    return zlib.crc32(event_id.encode(errors="replace")) - 2**31


def pack_body(body: Json, actions: Sequence[Json | int], choices: Sequence[Choice]) -> bytes:
    """Deflated JSON. An action is its number in the catalogue, if it has one."""
    packer = zlib.compressobj(1, zlib.DEFLATED, _WINDOW_BITS, _MEMORY_LEVEL)
    return packer.compress(to_json([body, actions, choices])) + packer.flush()


def unpack_body(body: bytes) -> Any:
    """The arguments of `pack_body`, as plain lists."""
    return from_json(zlib.decompress(body, _WINDOW_BITS))


class EventReader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.clear_caches()

    def clear_caches(self) -> None:
        """A transaction that failed may have been read, and its numbers in the catalogue will come again."""
        self._listed_action = functools.lru_cache(4096)(self._read_action)
        self._page = functools.lru_cache(1)(lambda body: list(decisions_of(*self.answered(body))))

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        """One transaction, in which nothing that is being read can be erased."""
        with self.connection:
            self.connection.execute("BEGIN")
            yield

    def where(self, condition: str, *values: object, limit: int = -1) -> list[Event]:
        query = f"{_EVENTS} WHERE {condition} ORDER BY events.number LIMIT {limit}"
        return list(itertools.starmap(Event, self.connection.execute(query, values)))

    def logged(self, after: int, last: int, limit: int) -> list[Event]:
        """The first active events whose numbers are above `after` and at most `last`."""
        condition = "events.number > ? AND events.number <= ? AND clock NOT NULL"
        return self.where(condition, after, last, limit=limit)

    def find(self, event_id: str) -> list[Event]:
        """The event's rows, of which a page has one for each slot."""
        return self.where("key = ? AND id = ?", key_of(event_id), event_id)

    def waiting_after(self, number: int) -> int:
        """How many active events come after this number."""
        query = f"SELECT count(clock) FROM events WHERE number > ? AND {IS_FIRST_ROW}"
        return int(self.connection.execute(query, (number,)).fetchone()[0])

    def answered(self, body: bytes) -> tuple[Request, list[Choice]]:
        """The whole request, with the choice for each of its decisions."""
        content, actions, choices = unpack_body(body)
        listed = [
            self._listed_action(action) if type(action) is int else Action.of(to_json(action))
            for action in actions
        ]
        return Request(content, Menu.of(tuple(listed))), list(itertools.starmap(Choice, choices))

    def decision(self, event: Event) -> tuple[Request, Choice]:
        """What this row was decided from, and how."""
        if event.slot is not None:
            return self._page(event.body)[event.slot]
        request, choices = self.answered(event.body)
        return request, choices[0]

    def request(self, event: Event) -> Request:
        return self.decision(event)[0]

    def _read_action(self, number: int) -> Action:
        query = "SELECT action FROM catalogue WHERE number = ?"
        return Action.of(self.connection.execute(query, (number,)).fetchone()[0].encode())


def decisions_of(request: Request, choices: Sequence[Choice]) -> Iterator[tuple[Request, Choice]]:
    taken: list[str] = []
    for choice in choices:
        decision = decision_after(request, taken)
        yield decision, choice
        taken.append(decision.menu.ids[choice.order[0]])

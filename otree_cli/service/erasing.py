"""`otree admin prune` and `forget`: find the events to erase and what only they have, and have them erased.

This process does the search, which reads every request. The service only gets short lists of rows.
"""

import itertools
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from otree_cli.core.errors import InputError, Listener, suggestion
from otree_cli.features.columns import category_of
from otree_cli.io.formats.dsjson import Json
from otree_cli.io.formats.events import unpack_body
from otree_cli.io.formats.request import EVENT_ID, REQUEST_FACTS
from otree_cli.io.formats.slots import slot_features
from otree_cli.io.nested import Cells, Words, present_cells
from otree_cli.io.spelling import fold_name, tidy
from otree_cli.service.sending import Sender, sending
from otree_cli.service.store import has_settings, read_settings

_READ_ROWS = 5000
_ERASED_ROWS = 1000
"""So many are erased in one transaction, while requests wait."""
_RETRY_SECONDS = 0.25
_POSITIONS = re.compile(r"\.\d+(?=\.|$)|#\d+$")
"""The places in lists, and the count of a name that comes again."""
_Test = Callable[[int, str, list[Cells]], bool]
"""Whether to erase a request, given its number, its id, and each of its decisions' context."""


class Erased(NamedTuple):
    events: int
    names: int
    """The features that no other event has."""
    waiting: int = 0
    """The events that `prune` kept, since their rewards may yet come."""
    lookalikes: tuple[str, ...] = ()
    """The values that `forget` kept, though they differ from its own only in spelling."""


@dataclass
class _Contents:
    """What some requests hold."""

    numbers: list[int] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    actions: set[int] = field(default_factory=set)
    """Their rows of the catalogue."""

    def add_action(self, action: Json | int) -> None:
        if isinstance(action, int):
            self.actions.add(action)
        else:
            self.names.update(present_cells(action.get("features") or ()))

    @property
    def folded_names(self) -> set[str]:
        return {fold_name(form) for name in self.names for form in (name, REQUEST_FACTS.column_for(name))}


def prune(path: Path, before: float, listener: Listener) -> Erased:
    """Erase the events that were ranked before this time, once the policy has learned them."""
    with sending(path, listener.notice) as sender:
        connection = sender.connection
        # A database that no service of this release has run may have been served frozen.
        learns = has_settings(connection)
        *marks, settled = sender.send("prepare", learns)
        recent = time.time() - read_settings(connection).reward_wait
        query = (
            "SELECT request, CASE WHEN clock IS NULL THEN time > ? ELSE number > ? END FROM events "
            "WHERE time < ? AND request <= ?"
        )
        waits = dict(connection.execute(query, (recent, settled, before, marks[0])))
        query = "SELECT number FROM requests WHERE number <= ? AND number NOT IN (SELECT request FROM events)"
        waits |= {number: False for (number,) in connection.execute(query, (marks[0],))}  # Deleted by hand.
        found = _search(sender, marks[0], lambda number, *_: not waits.get(number, True), listener)
        return _erase(sender, *found, marks[1], None, listener)._replace(waiting=sum(waits.values()))


def forget(path: Path, feature: str, value: str, listener: Listener) -> Erased:
    """Erase the events whose context or slots have this value, also in a list.

    Text must be the same, since ids that differ in letter case may be different people's.
    """
    wanted = fold_name(feature)
    category = category_of(value)
    known = {EVENT_ID: wanted == EVENT_ID}
    """Each feature that an event has, with whether it is the one."""
    lookalikes: set[str] = set()

    def is_value(item: object) -> bool:
        if category_of(str(item)) != category:
            return False
        if isinstance(item, str) and tidy(item) != tidy(value):
            lookalikes.add(item)
            return False
        return True

    def has_value(number: int, event_id: str, contexts: list[Cells]) -> bool:
        found = wanted == EVENT_ID and is_value(event_id)
        for name, cell in itertools.chain.from_iterable(map(dict.items, contexts)):
            if name not in known:
                forms = (name, _POSITIONS.sub("", name), REQUEST_FACTS.column_for(name))
                known[name] = wanted in map(fold_name, forms)
            if known[name]:
                found |= any(map(is_value, cell if type(cell) is Words else (cell,)))
        return found

    with sending(path, listener.notice) as sender:
        last_request, last_action, _ = sender.send("prepare", False)
        found = _search(sender, last_request, has_value, listener)
        erased = _erase(sender, *found, last_action, (feature, value), listener)
    if len(known) > 1 and not any(known.values()):
        raise InputError(
            f"No event has the feature {feature!r}, so none was erased. {suggestion(feature, known)}"
        )
    return erased._replace(lookalikes=tuple(sorted(lookalikes)))


def _search(sender: Sender, last: int, is_erased: _Test, listener: Listener) -> tuple[_Contents, _Contents]:
    """What the requests to erase hold, and what the others do. Only the first get their numbers listed."""
    sender.let_go()
    erased = _Contents()
    kept = _Contents()
    for number, event_id, body in _rows(sender, "requests", "id", last):
        content, actions, _ = unpack_body(body)
        objects = content.get("contextFeatures") or []
        slots = map(slot_features, content["slots"]) if "slots" in content else [[]]
        contexts = [present_cells(features + objects) for features in slots]
        side = erased if is_erased(number, event_id, contexts) else kept
        if side is erased:
            erased.numbers.append(number)
        side.names.update(*contexts)
        for action in actions:
            side.add_action(action)
        if not number % _READ_ROWS:
            listener.progress("Searching", number, last)
    return erased, kept


def _erase(
    sender: Sender,
    erased: _Contents,
    kept: _Contents,
    last_action: int,
    value: tuple[str, str] | None,
    listener: Listener,
) -> Erased:
    """The names go first, so that running an interrupted command again finishes it."""
    unused = []
    for number, text in _rows(sender, "catalogue", "action", last_action):
        if number not in kept.actions:
            unused.append(number)
        (kept if number in kept.actions else erased).add_action(from_json(text))
    names = sorted(erased.folded_names - kept.folded_names)
    if names or value:
        sender.send("erase_names", names, value)
    for order, numbers in (("erase_requests", erased.numbers), ("erase_actions", unused)):
        for start in range(0, len(numbers), _ERASED_ROWS):
            listener.progress("Erasing", start, len(numbers))
            sender.send(order, numbers[start : start + _ERASED_ROWS])
    if names:  # Meanwhile the policy may have learned one of the events.
        sender.send("erase_names", names, value)
    for tries in itertools.count():
        if sender.send("compact"):
            break
        if tries == 20:
            listener.notice("Waiting for other programs to finish reading the database.")
        time.sleep(_RETRY_SECONDS)
    return Erased(len(erased.numbers), len(erased.names - kept.names))


def _rows(sender: Sender, table: str, text: str, last: int) -> Iterator[tuple[Any, ...]]:
    """The rows that are not erased. Each part is one transaction, so as not to hold up the service's log."""
    wanted = f"number > ? AND number <= ? AND typeof({text}) = 'text'"
    query = f"SELECT * FROM {table} WHERE {wanted} ORDER BY number LIMIT ?"
    done = 0
    while rows := sender.connection.execute(query, (done, last, _READ_ROWS)).fetchall():
        done = rows[-1][0]
        yield from rows

"""Rank, reward and activate; and in the background, learn, save, and carry out orders."""

import asyncio
import contextlib
import random
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from otree_cli.core.errors import InputError, suggestion
from otree_cli.deciding.choosing import draw
from otree_cli.io.formats.events import Event
from otree_cli.io.formats.request import Request
from otree_cli.service.learning import BATCH_EVENTS, ServedPolicy
from otree_cli.service.orders import Orders
from otree_cli.service.protocol import Refusal, read_rank, read_rewards, write_answer
from otree_cli.service.store import Store

Result = TypeVar("Result")
_IDLE_SECONDS = 0.02
_SYNC_SECONDS = 0.5
_REST = 30
_LONGEST_REST = 30
"""After a checkpoint, the next waits so many times as long as it took, up to so many seconds."""


class LiveLoop:
    """It runs on one thread. Requests that arrive together share a commit."""

    def __init__(self, store: Store, served: ServedPolicy, notify: Callable[[str], None]) -> None:
        self.store = store
        self.served = served
        self._notify = notify
        self._queue: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []

    def health(self) -> dict[str, int]:
        return {**self.store.counts, "learned": self.served.learned}

    async def rank(self, body: bytes, *, slots: bool) -> bytes:
        request = read_rank(body, slots=slots)
        return await self._committed(lambda: self._rank(request))

    async def reward(self, event_id: str, body: bytes, *, slots: bool) -> None:
        rewards = read_rewards(body, slots=slots)
        await self._committed(lambda: self._reward(self._rows(event_id), rewards))

    async def activate(self, event_id: str) -> None:
        def change() -> None:
            if (rows := self._rows(event_id))[0].clock is None:
                self.store.activate(rows)

        await self._committed(change)

    async def run(self) -> None:
        await asyncio.gather(
            self._keep_learning(), self._keep_flushing(), self._keep_saving(), self._keep_taking_orders()
        )

    def close(self) -> None:
        with self._surviving_the_disk():
            self.store.save_clock()
            self.served.save()

    def learn_due(self) -> bool:
        """One batch, and whether more may be due.

        Learning as each reward arrived would favour the actions whose rewards come soon.
        """
        has_settled = False
        with self._surviving_the_disk():
            has_settled = self.store.settle(BATCH_EVENTS)
        return self.served.learn_next() or has_settled

    async def _keep_learning(self) -> None:
        while True:
            await asyncio.sleep(0 if self.learn_due() else _IDLE_SECONDS)

    async def _keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_SECONDS)
            with self._surviving_the_disk():
                await asyncio.to_thread(self.store.flush)
                self.store.save_clock()

    async def _keep_saving(self) -> None:
        while True:
            began = time.monotonic()
            with self._surviving_the_disk():
                await self.served.save_if_due()
            await asyncio.sleep(_SYNC_SECONDS + min(_REST * (time.monotonic() - began), _LONGEST_REST))

    async def _keep_taking_orders(self) -> None:
        orders = Orders(self.store, self.served)
        while True:
            with self._surviving_the_disk():
                await orders.carry_out_next()
            await asyncio.sleep(_IDLE_SECONDS)

    @contextlib.contextmanager
    def _surviving_the_disk(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._failure(error)

    def _rank(self, request: Request) -> bytes:
        event_id = request.event_id
        if event_id and (rows := self.store.events.find(event_id)):
            earlier, choices = self.store.events.answered(rows[0].body)
            if not request.says_the_same(earlier):
                raise Refusal(409, f"The eventId {event_id!r} belongs to another request. Give each its own.")
            return write_answer(event_id, request, choices)
        event_id = event_id or f"{time.time_ns():016x}{random.getrandbits(64):016x}"
        settings = self.store.settings
        ranker = self.served.ranker
        control = settings.control_group
        decisions = draw(ranker, request, settings.epsilon_for(ranker.decider), control)
        if control and not decisions[0].share:
            self._notify(f"A request does not offer {control.action!r}. Such events have no control group.")
        answer = write_answer(event_id, request, [drawn.choice for drawn in decisions])
        self.store.add(event_id, request, self.served.number, decisions)
        return answer

    def _reward(self, rows: list[Event], rewards: list[tuple[str | None, float]]) -> None:
        events: dict[str | None, Event] = {None: rows[0]}
        if rows[0].slot is not None:
            slots = self.store.events.answered(rows[0].body)[0].slots
            events = {slots[event.slot or 0]["id"]: event for event in rows}
        values = defaultdict(list)
        for slot, value in rewards:
            if slot is None and slot not in events:
                raise InputError("This event has slots. Send its rewards to /multislot/events/ID/reward.")
            if slot not in events and None in events:
                raise InputError("This event has no slots. Send its reward to /events/ID/reward.")
            if slot not in events:
                raise InputError(
                    f"This event has no slot {slot!r}. {suggestion(str(slot), map(str, events))}"
                )
            values[slot].append(value)
        for slot, sent in values.items():
            self.store.reward(events[slot], sent)

    def _rows(self, event_id: str) -> list[Event]:
        if rows := self.store.events.find(event_id):
            return rows
        raise Refusal(404, f"This service has no event {event_id[:256]!r}.")

    def _committed(self, change: Callable[[], Result]) -> asyncio.Future[Result]:
        """A change must write last, so that one that raises has written nothing."""
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._commit)
        future: asyncio.Future[Result] = loop.create_future()
        self._queue.append((change, future))
        return future

    def _commit(self) -> None:
        batch = self._queue
        self._queue = []
        try:
            with self.store.transaction():
                outcomes = [_attempt(change) for change, _ in batch]
        except sqlite3.Error as error:
            outcomes = [self._failure(error) for _ in batch]
        for (_, future), outcome in zip(batch, outcomes, strict=True):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    def _failure(self, error: Exception) -> Refusal:
        message = f"The database cannot be written: {error}."
        self._notify(message)
        return Refusal(503, f"{message} Nothing was changed, so try again later.")


def _attempt(change: Callable[[], object]) -> object:
    """One request's fault is not that of the others in its batch, but the database's is."""
    try:
        return change()
    except sqlite3.Error:
        raise
    except Exception as error:
        return error

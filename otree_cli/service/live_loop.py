"""Rank, reward and activate; and in the background, learn from each event when its wait has ended."""

import asyncio
import contextlib
import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_core import to_json

from otree_cli.core.errors import check_number
from otree_cli.core.limits import LARGEST_REWARD
from otree_cli.io.formats.request import Request
from otree_cli.service.learning import BATCH_EVENTS, ServedPolicy
from otree_cli.service.protocol import Refusal, read_rank, read_reward
from otree_cli.service.store import Event, Store

Result = TypeVar("Result")
_IDLE_SECONDS = 0.02
_SYNC_SECONDS = 0.5
_EPSILON = 0.1
"""The default for all but `thompson`, which explores as its doubt requires, and has its own floor."""


@dataclass(frozen=True)
class Settings:
    epsilon: float | None
    reward_wait: float
    default_reward: float

    def __post_init__(self) -> None:
        check_number("--epsilon", self.epsilon or 0, 0, 1)
        check_number("--reward-wait", self.reward_wait, 0, 1e9)
        check_number("--default-reward", self.default_reward, -LARGEST_REWARD, LARGEST_REWARD)


class LiveLoop:
    """It runs on one thread. Requests that arrive together share a commit."""

    def __init__(
        self, store: Store, learner: ServedPolicy, settings: Settings, notify: Callable[[str], None]
    ) -> None:
        store.start_clock()
        self._store = store
        self._learner = learner
        self._settings = settings
        decider = learner.ranker.decider
        floor = decider.epsilon if decider.algorithm == "thompson" else _EPSILON
        self._epsilon = floor if settings.epsilon is None else settings.epsilon
        self._notify = notify
        self._queue: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []

    def health(self) -> dict[str, int]:
        return {**self._store.counts, "learned": self._learner.learned}

    async def rank(self, body: bytes) -> str:
        request = read_rank(body)
        return await self._committed(lambda: self._rank(request, body))

    async def reward(self, event_id: str, body: bytes) -> None:
        value = read_reward(body)

        def change() -> None:
            if not (event := self._event(event_id)).rewarded:
                self._store.reward(event, value)

        await self._committed(change)

    async def activate(self, event_id: str) -> None:
        def change() -> None:
            if (event := self._event(event_id)).clock is None:
                self._store.activate(event)

        await self._committed(change)

    async def run(self) -> None:
        await asyncio.gather(self._keep_learning(), self._keep_saving())

    def close(self) -> None:
        with self._surviving_the_disk():
            self._store.save_clock()
            self._learner.save_if_due(closing=True)

    def learn_due(self) -> bool:
        """One batch, and whether more may be due.

        Learning as each reward arrived would favour the actions whose rewards come soon.
        """
        passed = []
        with self._surviving_the_disk():
            passed = self._store.settle(self._settings.reward_wait, BATCH_EVENTS)
        self._learner.learn(passed)
        return len(passed) == BATCH_EVENTS

    async def _keep_learning(self) -> None:
        while True:
            await asyncio.sleep(0 if self.learn_due() else _IDLE_SECONDS)

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_SECONDS)
            with self._surviving_the_disk():
                await self._store.sync()
                self._store.save_clock()
                self._learner.save_if_due()

    @contextlib.contextmanager
    def _surviving_the_disk(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._failure(error)

    def _rank(self, request: Request, body: bytes) -> str:
        event_id = request.event_id
        if event_id and (earlier := self._store.find(event_id)):
            if not request.says_the_same(Request.parse(earlier.request)):
                raise Refusal(409, f"The eventId {event_id!r} belongs to another request. Give each its own.")
            return earlier.answer
        # Ids that start with the time keep the index in order.
        event_id = event_id or f"{time.time_ns():016x}{random.getrandbits(64):016x}"
        ranker = self._learner.ranker
        ranker.reader.check_allowed(request)
        distribution, scores, _ = ranker.rank(request, self._epsilon)
        chosen, propensity = distribution.draw_one()
        ids = request.menu.ids
        chances = distribution.chances[0].tolist()
        order = (-scores).argsort(kind="stable").tolist()
        order.remove(chosen)
        ranking = [{"id": ids[place], "probability": chances[place]} for place in (chosen, *order)]
        ranking += [{"id": action, "probability": 0.0} for action in request.excluded]
        answer = to_json({"ranking": ranking, "eventId": event_id, "rewardActionId": ids[chosen]}).decode()
        active = not request.is_deferred
        default = self._settings.default_reward
        self._store.add(event_id, active, ids[chosen], propensity, default, body.decode(), answer)
        return answer

    def _event(self, event_id: str) -> Event:
        if event := self._store.find(event_id):
            return event
        raise Refusal(404, f"This service has ranked no event {event_id[:256]!r}.")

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
            with self._store.transaction():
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

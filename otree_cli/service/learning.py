"""The policy that is served: what it learns, and its checkpoints."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from otree_cli.core.limits import MAX_SLOTS
from otree_cli.core.policy import Receipt
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.ranking import Ranker, Round
from otree_cli.io.formats.events import Event
from otree_cli.service.policies import Checkpoint, can_learn, file_of
from otree_cli.service.store import Store
from otree_cli.storage.policy_files import pack_decider

BATCH_EVENTS = 32
"""About so many events are learned at a time, while requests wait."""
_CHECKPOINT_LESSONS = 20_000
_CHECKPOINT_SECONDS = 60
_CHECKPOINT_SHARE = 0.1
"""A checkpoint is due after this many lessons or seconds, or once the events learned grow by this share."""
_SAVE = "UPDATE policies SET position = ?, reward_position = ?, learned = ?, file = ? WHERE number = ?"
_Taught = tuple[float, Receipt]
"""The reward that the policy was given for an event, and its receipt."""


class _Progress(NamedTuple):
    position: int
    reward_position: int
    learned: int


class ServedPolicy:
    """Keeps the served policy equal to its last checkpoint, plus the settled events and the rewards after it.

    A checkpoint is stored together with the receipts of the events in it. So whatever a kill interrupts is
    done again from the same state, and nothing is learned twice.
    """

    def __init__(
        self, store: Store, checkpoint: Checkpoint, decider: Decider, notify: Callable[[str], None]
    ) -> None:
        self._store = store
        self._notify = notify
        self.take_over(checkpoint, decider)

    def take_over(self, checkpoint: Checkpoint, decider: Decider) -> None:
        self.number, self.id, self.origin, self._position, self._reward_position, self.learned, _ = checkpoint
        self.ranker = Ranker(decider, self._notify)
        self.frozen = self._store.settings.frozen or not can_learn(decider, self._notify)
        self._receipts: dict[int, _Taught] = {}
        """Those that are not stored yet, by their events' numbers."""
        self._saved = self._progress
        self._saved_at = time.monotonic()

    @property
    def behind(self) -> int:
        """About how many settled events are yet to be learned."""
        return 0 if self.frozen else self._store.settled - self._position

    def has_seen(self, event: int, reward: int) -> bool:
        """Whether it has been shown the events and the rewards up to these numbers."""
        return self._position >= event and self._reward_position >= reward

    def learn_next(self) -> bool:
        """Learn a batch of settled events, and one of late rewards. Returns whether there may be more."""
        if self.frozen:
            return False
        self._learn_events()
        return self._learn_rewards() or self.behind > 0

    def catch_up(self) -> None:
        if self.behind > 2 * _CHECKPOINT_LESSONS:
            self._notify(f"Learning about {self.behind:,} earlier events first.")
        while self.learn_next():
            if len(self._receipts) >= _CHECKPOINT_LESSONS:
                self.save()

    async def save_if_due(self) -> None:
        """Compressing takes most of a checkpoint's time, so another thread does that on a copy."""
        is_stale = time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS
        has_grown = self.learned > (1 + _CHECKPOINT_SHARE) * self._saved.learned
        if self._is_unsaved and (is_stale or has_grown or len(self._receipts) >= _CHECKPOINT_LESSONS):
            saved_at = self._saved_at
            state = (self._progress, dict(self._receipts))
            file = await asyncio.to_thread(file_of, pack_decider(self.ranker.decider))
            if saved_at is self._saved_at:  # No order has saved or replaced the policy meanwhile.
                self._keep(*state, file)

    def save(self) -> None:
        if self._is_unsaved:
            self._keep(self._progress, dict(self._receipts), file_of(self.ranker.decider))

    def drop_receipts(self, events: Iterable[int]) -> None:
        for number in events:
            self._receipts.pop(number, None)

    @property
    def _progress(self) -> _Progress:
        return _Progress(self._position, self._reward_position, self.learned)

    @property
    def _is_unsaved(self) -> bool:
        return self._progress != self._saved

    def _keep(self, progress: _Progress, receipts: dict[int, _Taught], file: bytes) -> None:
        kept = filter(self._receipts.__contains__, receipts)  # An event may have been erased meanwhile.
        rows = [(event, self.number, receipts[event][0], *receipts[event][1]) for event in kept]
        connection = self._store.connection
        with self._store.transaction():
            # Emptied first, so that the new file takes the old one's pages.
            connection.execute(_SAVE, (*progress, None, self.number))
            connection.execute(_SAVE, (*progress, file, self.number))
            connection.executemany("INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", rows)
        self._receipts = {
            event: taught for event, taught in self._receipts.items() if receipts.get(event) is not taught
        }
        self._saved = progress
        self._saved_at = time.monotonic()

    def _learn_events(self) -> None:
        if self.behind <= 0:
            return
        most = BATCH_EVENTS + MAX_SLOTS
        events = self._store.events.logged(self._position, self._store.settled, most)
        for event, receipt in zip(events, self.ranker.learn(list(map(self._round, events))), strict=True):
            if receipt:
                self._receipts[event.number] = (event.reward, receipt)
                self.learned += not event.slot
        self._position = events[-1].number if len(events) == most else self._store.settled

    def _learn_rewards(self) -> bool:
        """Correct the events that were learned with another reward than they have now."""
        query = "SELECT number, event FROM rewards WHERE number > ? ORDER BY number LIMIT ?"
        rewards = self._store.connection.execute(query, (self._reward_position, 2 * BATCH_EVENTS)).fetchall()
        for position, number in rewards:
            if number <= self._position and (
                taught := self._receipts.get(number) or self._stored_receipt(number)
            ):
                for event in self._store.events.where("events.number = ? AND reward != ?", number, taught[0]):
                    self._receipts[number] = (
                        event.reward,
                        self.ranker.correct(self._round(event), taught[1]),
                    )
            self._reward_position = position
        return len(rewards) == 2 * BATCH_EVENTS

    def _stored_receipt(self, event: int) -> _Taught | None:
        query = "SELECT reward, counted, faded FROM receipts WHERE event = ? AND policy = ?"
        row = self._store.connection.execute(query, (event, self.number)).fetchone()
        return (row[0], Receipt(*row[1:])) if row else None

    def _round(self, event: Event) -> Round:
        return Round(
            self._store.events.request(event), event.action, event.reward, event.propensity, event.time
        )

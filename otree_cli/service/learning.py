"""The policy that is served: what it learns, and its checkpoints."""

import time
from collections.abc import Callable, Iterable

from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_SLOTS
from otree_cli.core.policy import Receipt
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.ranking import Ranker, Round
from otree_cli.io.formats.events import Event
from otree_cli.service.policies import Checkpoint, file_of
from otree_cli.service.store import Store

BATCH_EVENTS = 32
"""About so many events are learned at a time, while requests wait."""
_CHECKPOINT_LESSONS = 20_000
_CHECKPOINT_SECONDS = 60
_CHECKPOINT_SHARE = 0.1
"""A checkpoint is due after this many lessons or seconds, or once the events learned grow by this share."""
_SAVE = "UPDATE policies SET position = ?, reward_position = ?, learned = ?, file = ? WHERE number = ?"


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
        self.frozen = self._store.settings.frozen or not self._can_learn(decider)
        self._receipts: dict[int, tuple[float, Receipt]] = {}
        """Those that are not stored yet, by their events' numbers, each with the reward that was taught."""
        self._mark_saved()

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

    def save_if_due(self) -> None:
        is_stale = time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS
        has_grown = self.learned > (1 + _CHECKPOINT_SHARE) * self._saved_learned
        if is_stale or has_grown or len(self._receipts) >= _CHECKPOINT_LESSONS:
            self.save()

    def save(self) -> None:
        if (self._position, self._reward_position) == self._saved_positions:
            return
        row = (self._position, self._reward_position, self.learned, file_of(self.ranker.decider), self.number)
        receipts = [
            (event, self.number, reward, *receipt) for event, (reward, receipt) in self._receipts.items()
        ]
        with self._store.transaction():
            connection = self._store.connection
            connection.execute(_SAVE, row)
            connection.executemany("INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", receipts)
        self._receipts.clear()
        self._mark_saved()

    def drop_receipts(self, events: Iterable[int]) -> None:
        for number in events:
            self._receipts.pop(number, None)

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

    def _stored_receipt(self, event: int) -> tuple[float, Receipt] | None:
        query = "SELECT reward, counted, faded FROM receipts WHERE event = ? AND policy = ?"
        row = self._store.connection.execute(query, (event, self.number)).fetchone()
        return (row[0], Receipt(*row[1:])) if row else None

    def _round(self, event: Event) -> Round:
        return Round(
            self._store.events.request(event), event.action, event.reward, event.propensity, event.time
        )

    def _mark_saved(self) -> None:
        self._saved_positions = (self._position, self._reward_position)
        self._saved_learned = self.learned
        self._saved_at = time.monotonic()

    def _can_learn(self, decider: Decider) -> bool:
        try:
            decider.online_policy()
        except InputError:
            self._notify(f"This {decider.algorithm} policy cannot go on learning, so it is served as it is.")
            return False
        return True

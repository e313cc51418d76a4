"""The policy that is served: where it starts, what it learns, and its checkpoints."""

import hashlib
import io
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.errors import InputError
from otree_cli.core.log import ENOUGH_ROWS
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.ranking import Ranker, Round
from otree_cli.deciding.starting import new_decider
from otree_cli.io.archives import check_file
from otree_cli.io.database import is_database, latest_policy
from otree_cli.io.formats.request import Request
from otree_cli.service.store import Checkpoint, Event, Store
from otree_cli.storage.archive import read_packed, write_archive
from otree_cli.storage.learner_files import load_learner
from otree_cli.storage.policy_files import load_decider, pack_decider

BATCH_EVENTS = 32
"""How many events are learned at a time, while requests wait."""
_CHECKPOINT_EVENTS = 20_000
_CHECKPOINT_SECONDS = 60
_CHECKPOINT_SHARE = 0.1
"""A checkpoint is due after this many events or seconds, or once the events learned grow by this share."""


class Start(NamedTuple):
    origin: str
    """The algorithm's name or the file's hash. A restart resumes from a checkpoint with the same origin."""
    decider: Decider
    is_new: bool


def start_from_nothing(algo: str) -> Start:
    decider = new_decider(algo, None, {})
    return Start(decider.algorithm, decider, is_new=True)


def start_from_file(path: Path) -> Start:
    """Start from a policy file, the file of an `OnlineEstimator`, or another service's database."""
    check_file(path)
    archive = latest_policy(path) if is_database(path) else path.read_bytes()
    origin = hashlib.sha256(archive).hexdigest()
    if "learner" not in read_packed(path, archive):
        return Start(origin, load_decider(path, archive), is_new=False)
    from otree_cli.api import classes  # It imports scikit-learn.

    class_name = ALGORITHMS[load_learner(path).algorithm].load().__name__
    decider = getattr(classes, class_name).load(path)._as_decider(explained=True)
    counts = (float(ENOUGH_ROWS),) * len(decider.schema.actions)
    return Start(origin, replace(decider, explores=True, counts=counts), is_new=False)


class ServedPolicy:
    """Keeps the served policy equal to the store's last checkpoint, plus the settled events after it."""

    def __init__(
        self, store: Store, path: Path, start: Start | None, frozen: bool, notify: Callable[[str], None]
    ) -> None:
        self._store = store
        self._notify = notify
        if checkpoint := store.checkpoint(start.origin if start else None):
            self._origin, self._position, self.learned, archive = checkpoint
            decider = load_decider(path, archive)
        else:
            if store.checkpoint(None):
                notify("This is another policy than the database last served, which stays in it.")
            start = start or start_from_nothing("auto")
            decider = start.decider
            self._origin = start.origin
            self._position = 0 if start.is_new else store.settled  # A saved one may have learned those.
            self.learned = 0
        self.ranker = Ranker(decider, notify)
        self.frozen = frozen or not self._can_learn(decider)
        if not self.frozen:
            self._catch_up()
        self._save()

    def learn(self, events: Sequence[Event]) -> None:
        """Learn the next settled events, except those that were never activated."""
        if events and not self.frozen:
            active = (event for event in events if event.clock is not None)
            rounds = [
                Round(Request.parse(event.request), event.action, event.reward, event.propensity, event.time)
                for event in active
            ]
            self.learned += self.ranker.learn(rounds)
            self._position = events[-1].number

    def save_if_due(self, *, closing: bool = False) -> None:
        unsaved = self._position - self._saved.position
        stale = closing or time.monotonic() - self._saved_at > _CHECKPOINT_SECONDS
        grown = self.learned > (1 + _CHECKPOINT_SHARE) * self._saved.learned
        if unsaved >= _CHECKPOINT_EVENTS or grown or (unsaved and stale):
            self._save()

    def _catch_up(self) -> None:
        last = self._store.settled
        if last - self._position > 2 * _CHECKPOINT_EVENTS:
            self._notify(f"Learning about {last - self._position:,} earlier events first.")
        behind = itertools.takewhile(lambda event: event.number <= last, self._store.after(self._position))
        while events := list(itertools.islice(behind, BATCH_EVENTS)):
            self.learn(events)

    def _save(self) -> None:
        archive = io.BytesIO()
        write_archive(archive, pack_decider(self.ranker.decider))
        checkpoint = Checkpoint(self._origin, self._position, self.learned, archive.getvalue())
        self._store.keep(checkpoint)
        self._saved = checkpoint._replace(policy=b"")
        self._saved_at = time.monotonic()

    def _can_learn(self, decider: Decider) -> bool:
        try:
            decider.online_policy()
        except InputError:
            self._notify(f"This {decider.algorithm} policy cannot go on learning, so it is served as it is.")
            return False
        return True

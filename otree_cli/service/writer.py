"""Become a database's one writer, and settle which policy it serves."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError
from otree_cli.io.formats.database import show_as_current
from otree_cli.service import policies
from otree_cli.service.learning import ServedPolicy
from otree_cli.service.opening import WriterLock, connect, connect_writer, create_if_missing, is_empty, narrow
from otree_cli.service.policies import Start
from otree_cli.service.settings import Settings
from otree_cli.service.store import Store, has_settings


@contextlib.contextmanager
def serving(
    path: Path, start: Start | None, options: Mapping[str, Any], force: bool, notify: Callable[[str], None]
) -> Iterator[tuple[Store, ServedPolicy]]:
    """The store and the policy of a service. The `options` that are given replace the database's."""
    if not path.exists():  # Nothing is made for a mistake.
        _check(Settings(), start, options, force)
    create_if_missing(path)
    with contextlib.ExitStack() as stack:
        with unusable_as_error(path):
            with contextlib.closing(connect(path)) as connection:
                if not is_empty(connection):
                    show_as_current(connection, path)
            stack.enter_context(contextlib.closing(WriterLock(path))).take_for_service(notify)
            store = Store(path, stack.enter_context(contextlib.closing(connect_writer(path, notify))))
            if policies.in_turn(store.connection) and not has_settings(store.connection):
                notify(
                    "An earlier release kept no options in this database. Those that you give now are kept."
                )
            with store.transaction():
                _put_in_use(store, start, options, force, notify)
                changes = {**options, "origin": start.origin} if start else dict(options)
                if "control" in options and not store.settings.control_share:  # The last one was ended.
                    changes.setdefault("control_share", Settings.control_share)
                store.change_settings(changes)
            served = served_by(store, notify)
            if cause := served.ranker.decider.unsound:
                notify(f"The policy in use may be unsound. {cause}")
            served.catch_up()
            served.save()
        store.start_clock()
        yield store, served


def served_by(store: Store, notify: Callable[[str], None]) -> ServedPolicy:
    if not (checkpoint := policies.in_turn(store.connection)):
        raise InputError(f"{store.path} holds no policy yet.")
    return ServedPolicy(store, checkpoint, policies.loaded(store.path, checkpoint.file), notify)


@contextlib.contextmanager
def unusable_as_error(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be used: {error}.") from error


def _check(stored: Settings, start: Start | None, options: Mapping[str, Any], force: bool) -> None:
    Settings(**options)
    if options.get("control_share") and not (stored.control or "control" in options):
        raise InputError("--control-share is the share of a control. Name that with --control.")
    if start and not force:
        policies.check_sound(start)


def _put_in_use(
    store: Store, start: Start | None, options: Mapping[str, Any], force: bool, notify: Callable[[str], None]
) -> None:
    """A --policy or --algo counts when it changes. So the same command does not undo a deploy."""
    current = policies.in_turn(store.connection)
    is_repeated = bool(current and start and start.origin in (store.settings.origin, current.origin))
    _check(store.settings, start, options, force or is_repeated)
    if current and (start is None or is_repeated):
        if start and start.origin != current.origin:
            notify(f"{current.id} stays in use, since `otree admin` chose it after this --policy or --algo.")
        return
    start = start or policies.start_from_nothing("auto")
    narrow(store.path, start.decider.limits)
    if current:
        notify(f"This takes the place of {current.id}, which `otree admin rollback` brings back.")
    if not policies.resume(store.connection, start.origin):
        position = 0 if start.is_new else store.settled  # A saved policy may have learned the earlier events.
        positions = (position, store.last_number("rewards"))
        file = policies.file_of(start.decider)
        policies.add(store.connection, start.origin, start.decider.algorithm, file, positions)

"""Send orders from `otree admin` to a database's writer, and wait for their results."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError
from otree_cli.io.archives import check_file
from otree_cli.io.formats.database import is_database, reading, show_as_current
from otree_cli.service.opening import WriterLock, connect, connect_writer
from otree_cli.service.orders import Orders
from otree_cli.service.store import Store
from otree_cli.service.writer import served_by, unusable_as_error

_POLL_SECONDS = 0.01
_QUIET_SECONDS = 10
_HOLD_SECONDS = 2
_PAUSE_SECONDS = 0.15
"""A command that is the writer lets go this often, and for so long, so that a service can start."""


class Sender:
    """Orders go through the database. Where no service runs, or it dies, this becomes the writer itself."""

    def __init__(self, path: Path, stack: contextlib.ExitStack, notify: Callable[[str], None]) -> None:
        self._path = path
        self._notify = notify
        self._writing = stack.enter_context(contextlib.ExitStack())
        self._orders: Orders | None = None
        self._take_over_if_free()
        self.connection = stack.enter_context(contextlib.closing(connect(path)))
        if show_as_current(self.connection, path):
            raise InputError(
                f"A service of an earlier release is running on {path}. Restart it with this one."
            )

    def send(self, name: str, *arguments: object, file: bytes | None = None) -> Any:
        """Returns the order's result, once it is in effect. See `Orders` for the names."""
        order = (name, json.dumps(arguments), file)
        number = self.connection.execute("INSERT INTO orders VALUES (NULL, NULL, ?, ?, ?)", order).lastrowid
        query = "SELECT result FROM orders WHERE number = ?"
        quiet_until = time.monotonic() + _QUIET_SECONDS
        try:
            while not (text := self.connection.execute(query, (number,)).fetchall()[0][0]):
                if orders := self._take_over_if_free():
                    asyncio.run(orders.carry_out_next())
                    continue
                if time.monotonic() > quiet_until:
                    self._notify(f"Waiting for the service that runs on {self._path}.")
                    quiet_until = float("inf")
                time.sleep(_POLL_SECONDS)
        finally:
            self.connection.execute("DELETE FROM orders WHERE number = ?", (number,))
        if self._orders and time.monotonic() > self._held_until:
            self.let_go()
            time.sleep(_PAUSE_SECONDS)
        result = json.loads(text)
        if "error" in result:
            raise InputError(result["error"])
        return result["value"]

    def let_go(self) -> None:
        """Stop being the writer, until an order needs one."""
        self._orders = None
        self._writing.close()

    def _take_over_if_free(self) -> Orders | None:
        if self._orders:
            return self._orders
        if not self._writing.enter_context(contextlib.closing(WriterLock(self._path))).take_for_admin():
            self.let_go()
            return None
        connection = self._writing.enter_context(contextlib.closing(connect_writer(self._path, self._notify)))
        store = Store(self._path, connection)
        self._orders = Orders(store, served_by(store, lambda _: None))
        self._held_until = time.monotonic() + _HOLD_SECONDS
        return self._orders


def check_database(path: Path) -> None:
    check_file(path)
    if not is_database(path):
        raise InputError(f"{path} is no database of `otree serve`.")
    with reading(path):
        pass


@contextlib.contextmanager
def sending(path: Path, notify: Callable[[str], None]) -> Iterator[Sender]:
    check_database(path)
    if not os.access(path, os.W_OK):
        raise InputError(f"You may not write to {path}, and that right is the key to `otree admin`.")
    with unusable_as_error(path), contextlib.ExitStack() as stack:
        yield Sender(path, stack, notify)

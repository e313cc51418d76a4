"""Carry out what `otree admin` asks. The database's writer does that: the service, or else the command.

An order's result is stored in the same transaction as its effect, so after a kill it is done just once.
"""

import asyncio
import itertools
import json
from collections.abc import Callable, Sequence

from otree_cli.core.errors import InputError
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.forgetting import without_names
from otree_cli.io.formats.events import key_of
from otree_cli.service import policies
from otree_cli.service.learning import ServedPolicy
from otree_cli.service.store import Store
from otree_cli.storage.policy_files import load_decider

_TEXTS = {"requests": ("id", "body"), "catalogue": ("action",)}
"""The tables whose rows are never moved, with the columns that erasing fills with zeros."""
_MARGIN_BYTES = 4 * 4096
_LEAST_IN_PAGE = 400
"""Deleting a row can move those within three pages of it. So at least four pages of zeros stay before the
first row in use. Of a long row, at least so many bytes lie in its page."""
_ROWS_A_STEP = 4000
_PAGES_A_STEP = 500


class Orders:
    """Each order is a method. It lets requests be answered while it does anything slow."""

    def __init__(self, store: Store, served: ServedPolicy) -> None:
        self._store = store
        self._connection = store.connection
        self._served = served
        self._number = 0

    async def carry_out_next(self) -> bool:
        """Returns whether there was an order."""
        query = (
            "SELECT number, name, arguments, file FROM orders WHERE result IS NULL ORDER BY number LIMIT 1"
        )
        if not (order := self._connection.execute(query).fetchone()):
            return False
        self._number, name, arguments, file = order
        try:
            await getattr(self, f"_{name}")(*json.loads(arguments), *[file] * (name == "deploy"))
        except Exception as error:  # No order may stop the service.
            cause = str(error) if isinstance(error, InputError) else f"The order {name!r} failed: {error}."
            with self._store.transaction():
                self._record({"error": cause})
        return True

    async def _deploy(self, origin: str, file: bytes) -> None:
        earlier = self._served.id
        if origin == self._served.origin:
            return self._finish([earlier, earlier])
        decider = await asyncio.to_thread(policies.loaded, self._store.path, file)
        positions = (self._store.settled, self._store.last_number("rewards"))
        return self._switch(
            decider, lambda: policies.add(self._connection, origin, decider.algorithm, file, positions)
        )

    async def _rollback(self) -> None:
        if not (earlier := policies.in_turn(self._connection, 1)):
            raise InputError(f"{self._store.path} has no policy from before {self._served.id} to go back to.")
        decider = await asyncio.to_thread(policies.loaded, self._store.path, earlier.file)
        change = "UPDATE policies SET rolled_back = 1 WHERE number = ?"
        self._switch(decider, lambda: self._connection.execute(change, (self._served.number,)))

    async def _prepare(self, learn: bool) -> None:
        """Before erasing: the last request, catalogue row and settled event. Later ones use later rows."""
        self._store.start_new_catalogue()
        store = self._store
        marks = [store.last_number("requests"), store.last_number("catalogue"), store.settled]
        last_reward = store.last_number("rewards")
        while learn and not self._served.has_seen(marks[2], last_reward) and self._served.learn_next():
            await asyncio.sleep(0)
        self._served.save()
        self._finish(marks)

    async def _erase_requests(self, numbers: list[int]) -> None:
        with self._store.transaction():
            events = [event for number in numbers for event in self._erase_events(number)]
            for table, column in (("events", "number"), ("rewards", "event"), ("receipts", "event")):
                self._connection.executemany(f"DELETE FROM {table} WHERE {column} = ?", zip(events))
            self._fill_with_zeros("requests", numbers)
            self._done(None)
        self._served.drop_receipts(events)

    async def _erase_actions(self, numbers: list[int]) -> None:
        with self._store.transaction():
            self._fill_with_zeros("catalogue", numbers)
            self._done(None)

    async def _erase_names(self, names: list[str], value: tuple[str, str] | None) -> None:
        """From every policy. The table is then written anew, which leaves no copy of its old rows."""

        def cleaned(file: bytes) -> bytes:
            decider = load_decider(self._store.path, file)
            kept = without_names(decider, folded, value)
            return file if kept is decider else policies.file_of(kept)

        folded = frozenset(names)
        others = "SELECT number, file FROM policies WHERE file NOT NULL AND number != ?"
        files = {
            number: await asyncio.to_thread(cleaned, file)
            for number, file in self._connection.execute(others, (self._served.number,)).fetchall()
        }
        self._served.save()
        decider = without_names(self._served.ranker.decider, folded, value)
        files[self._served.number] = policies.file_of(decider)

        def rewrite() -> None:
            rows = self._connection.execute("SELECT * FROM policies").fetchall()
            self._connection.execute("DELETE FROM policies")
            for *columns, _ in rows:
                marks = ", ".join("?" * len(rows[0]))
                self._connection.execute(
                    f"INSERT INTO policies VALUES ({marks})", (*columns, files.get(columns[0]))
                )

        self._switch(decider, rewrite)

    async def _compact(self) -> None:
        """Give the erased rows' room back, and empty the write-ahead log, which has their old pages.

        The result is whether that was done. It cannot be while someone reads.
        """
        for table in _TEXTS:
            while self._delete_first_zeros(table):
                await asyncio.sleep(0)
        for _ in range(0, self._store.scalar("PRAGMA freelist_count"), _PAGES_A_STEP):
            self._connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_A_STEP})")
            await asyncio.sleep(0)
        self._finish(self._empty_log())

    def _switch(self, decider: Decider, change: Callable[[], object]) -> None:
        """Serve the policy that is in use after this change. The result is the old and the new id."""
        self._served.save()
        with self._store.transaction():
            change()
            checkpoint = policies.in_turn(self._connection)
            assert checkpoint
            self._done([self._served.id, checkpoint.id])
        self._served.take_over(checkpoint, decider)

    def _erase_events(self, request: int) -> list[int]:
        """Count a request's event as gone. Returns the numbers of its rows."""
        query = "SELECT id FROM requests WHERE number = ? AND typeof(id) = 'text'"
        if not (stored := self._connection.execute(query, (request,)).fetchone()):
            return []
        query = "SELECT number, clock FROM events WHERE key = ? AND request = ?"
        rows = self._connection.execute(query, (key_of(stored[0]), request)).fetchall()
        for number, clock in rows[:1]:
            self._store.changes["ranked"] -= 1
            self._store.changes["pending"] -= clock is not None and number > self._store.settled
        return [number for number, _ in rows]

    def _fill_with_zeros(self, table: str, numbers: Sequence[int]) -> None:
        zeros = ", ".join(f"{name} = zeroblob(length(CAST({name} AS BLOB)))" for name in _TEXTS[table])
        self._connection.executemany(f"UPDATE {table} SET {zeros} WHERE number = ?", zip(numbers))

    def _delete_first_zeros(self, table: str) -> bool:
        """Delete some of the erased rows that the table starts with. Returns whether there were any."""
        columns = _TEXTS[table]
        wanted = f"number, typeof({columns[0]}) = 'blob', length({columns[-1]})"
        query = f"SELECT {wanted} FROM {table} ORDER BY number LIMIT ?"
        rows = self._connection.execute(query, (_ROWS_A_STEP,)).fetchall()
        erased = list(itertools.takewhile(lambda row: row[1], rows))
        margin = 0 if len(erased) == len(rows) < _ROWS_A_STEP else _MARGIN_BYTES
        while erased and margin > 0:
            margin -= min(erased.pop()[2], _LEAST_IN_PAGE)
        if erased:
            with self._store.transaction():
                self._connection.execute(f"DELETE FROM {table} WHERE number <= ?", (erased[-1][0],))
        return bool(erased)

    def _empty_log(self) -> bool:
        """Like every checkpoint, this follows a commit of its own, which must change something."""
        with self._store.transaction():
            self._connection.execute(
                "UPDATE orders SET file = randomblob(8) WHERE number = ?", (self._number,)
            )
        patience = self._store.scalar("PRAGMA busy_timeout")
        self._connection.execute("PRAGMA busy_timeout = 0")
        try:
            return not self._store.scalar("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._connection.execute(f"PRAGMA busy_timeout = {patience}")

    def _finish(self, value: object) -> None:
        with self._store.transaction():
            self._done(value)

    def _done(self, value: object) -> None:
        if not self._record({"value": value}):
            raise InputError("The order was withdrawn.")

    def _record(self, result: dict[str, object]) -> bool:
        change = "UPDATE orders SET result = ?, arguments = NULL, file = NULL WHERE number = ?"
        return bool(self._connection.execute(change, (json.dumps(result), self._number)).rowcount)

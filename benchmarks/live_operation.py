"""A service under load while it is deployed to, pruned and killed: what it refuses, and what it loses.

python -m benchmarks.live_operation
"""

import contextlib
import http.client
import itertools
import random
import sqlite3
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import otree_cli
from benchmarks.live_service import ROUTES, Client, Service
from benchmarks.shared import OTREE, report
from otree_cli.algorithms.shared.adagrad import MEAN, ROUNDS
from otree_cli.storage.policy_files import load_decider

ACTIONS = ["mail", "call", "gift"]
CALLERS = 4
EARLY_EVENTS = 400
"""These come before the load. Half of them are pruned, and a tenth of the others are forgotten."""
LATE_EVENTS = 300
"""Every third reward is sent when its caller has ranked so many more events."""
_OPTIONS = "--reward-wait 0.1"


class Survival(NamedTuple):
    events: int
    """That were acknowledged."""
    rewards: int
    refused: int
    """Requests that got an error, or that failed though the service was not killed."""
    longest_ms: int
    lost: int
    changed_answers: int
    stored: int
    """Now, or until they were erased."""
    learned: int
    """By the model's own count."""
    mean_gap: float
    """Between the rewards that the model learned and those in the database."""


class Load:
    """Callers that do not retry, so that only the service's own store can help."""

    def __init__(self) -> None:
        self.answers: dict[str, Any] = {}
        self.rewards: dict[str, float] = {}
        self.errors = 0
        self.broken = 0
        self.longest = 0.0
        self.is_over = False
        self._numbers = itertools.count()

    @staticmethod
    def request(event_id: str) -> dict[str, object]:
        number = int(event_id)
        context = {"x": number % 7, "user": "gone" if number < EARLY_EVENTS and number % 10 == 0 else "stays"}
        return {"eventId": event_id, "contextFeatures": [context], "actions": [{"id": n} for n in ACTIONS]}

    def call(self, port: int, events: int | None = None) -> None:
        owed: list[str] = []
        try:
            with contextlib.closing(Client(port)) as client:
                for number in itertools.islice(self._numbers, events):
                    self.answers[str(number)] = self._post(client, "/rank", self.request(str(number)))
                    owed.insert(0 if events is None and number % 3 == 0 else len(owed), str(number))
                    if events or number % 3 or len(owed) > LATE_EVENTS // 3:
                        event_id = owed.pop()
                        self._post(client, f"/events/{event_id}/reward", {"value": int(event_id) % 5})
                        self.rewards[event_id] = int(event_id) % 5
                    if self.is_over:
                        return
        except (OSError, http.client.HTTPException):
            self.broken += 1

    def _post(self, client: Client, path: str, body: object) -> Any:
        began = time.perf_counter()
        status, answer = client.send("POST", ROUTES + path, body)
        self.longest = max(self.longest, time.perf_counter() - began)
        self.errors += status >= 300
        return answer


def administer(database: Path, deploys: int, cut: datetime) -> None:
    policy = database.with_suffix(".otree")
    otree_cli.new_policy("shortlist").save(policy)
    commands: list[list[object]] = [["deploy", database, policy], ["rollback", database]] * deploys
    middle = deploys // 2 * 2
    commands[middle:middle] = [["prune", database, "--before", cut], ["forget", database, "user=gone"]]
    for command in commands:
        subprocess.run([*OTREE, "admin", *map(str, command)], check=True, stdout=subprocess.DEVNULL)


def survive(database: Path, deploys: int, kills: int, seconds: float) -> Survival:
    """Each deploy is rolled back. The service is killed after about `seconds` of load, so many times."""
    load = Load()
    with Service.on(database, _OPTIONS) as service:
        load.call(service.port, EARLY_EVENTS // 2)
        cut = datetime.now(UTC)
        load.call(service.port, EARLY_EVENTS // 2)
        service.client.settle()
    early = _stored(database)
    pauses = random.Random(0)
    with ThreadPoolExecutor(1) as pool:
        for life in range(kills + 1):
            with Service.on(database) as service:
                callers = [threading.Thread(target=load.call, args=(service.port,)) for _ in range(CALLERS)]
                for caller in callers:
                    caller.start()
                if not life:
                    admin = pool.submit(administer, database, deploys, cut)
                if life < kills:
                    time.sleep(seconds * pauses.uniform(0.2, 1.8))
                    service.process.kill()
                else:
                    admin.exception()
                    load.is_over = True
                for caller in callers:
                    caller.join()
        admin.result()
    kept = _stored(database)
    erased = {key for key in early if int(key) < EARLY_EVENTS // 2 or int(key) % 10 == 0}
    if erased & kept.keys():
        raise RuntimeError("Some events were not erased.")
    with Service.on(database) as service:
        service.client.settle()
        again = (key for key in load.answers if key in kept)
        changed = sum(service.client.post("/rank", load.request(key)) != load.answers[key] for key in again)
    stored = kept | {key: early[key] for key in erased}
    lost = len(load.answers.keys() - stored.keys())
    lost += sum(stored.get(key) != value for key, value in load.rewards.items())
    totals = vars(load_decider(database).policy)["totals"]
    gap = abs(totals[MEAN] - np.mean(list(stored.values())))
    refused = load.errors + load.broken - CALLERS * kills
    answered = (len(load.answers), len(load.rewards), refused, round(1000 * load.longest))
    return Survival(*answered, lost, changed, len(stored), int(totals[ROUNDS]), float(gap))


def _stored(database: Path) -> dict[str, float]:
    with contextlib.closing(sqlite3.connect(database)) as connection:
        query = "SELECT id, reward FROM events JOIN requests ON requests.number = request"
        return dict(connection.execute(query))


def main() -> None:
    rows = []
    for kills in (0, 20):
        with tempfile.TemporaryDirectory() as folder:
            found = survive(Path(folder) / "live.db", 20, kills, 2)
        rows.append([f"{kills} kills", *(f"{number:,}" for number in found[:-1]), f"{found.mean_gap:.1g}"])
    header = ["", *(name.replace("_", " ") for name in Survival._fields)]
    report("20 deploys and 20 rollbacks, a prune and a forget, under load", header, rows)


if __name__ == "__main__":
    main()

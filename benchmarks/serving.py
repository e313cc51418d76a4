"""The service's requests a second, beside an empty route on the same stack; its cost as the log grows; its
speed and disk beside the last release's; and how soon it answers.

python -m benchmarks.serving [speed | growth | release | start]
"""

import asyncio
import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.against_commit import check_out
from benchmarks.live_service import ROUTES, Service
from benchmarks.shared import OTREE, report
from otree_cli.core.seeds import stream

ACTIONS = 10
FEATURES = 20
CONNECTIONS = 16
EVENTS = 30_000
STRETCH = 100_000
WAIT = "--reward-wait 0.5"
RELEASE = "44b2a1f"
PLAIN = """
import sys
sys.modules.update(httptools=None, uvloop=None)
from otree_cli.cli.main import main
main()
"""


def rank_bodies() -> list[str]:
    """Half the context's features are numbers, and each action has two more. `%s` is for the id."""
    random = stream("serving")
    actions = [{"id": f"item-{n}", "features": [{"topic": f"t{n % 4}", "length": n}]} for n in range(ACTIONS)]
    bodies = []
    for _ in range(1000):
        context: dict[str, object] = {f"x{n}": round(random.normal(), 3) for n in range(FEATURES // 2)}
        context |= {f"c{n}": f"v{random.randint(5)}" for n in range(FEATURES // 2)}
        bodies.append(json.dumps({"eventId": "%s", "contextFeatures": [context], "actions": actions}))
    return bodies


def conversation(bodies: list[str], events: Iterator[int], reward_every: int) -> Iterator[bytes]:
    """One connection's requests. Random ids are the hardest for the database's index."""

    def post(path: str, body: str) -> bytes:
        head = f"POST {ROUTES}{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()

    for event in events:
        event_id = uuid.uuid4().hex
        yield post("/rank", bodies[event % len(bodies)] % event_id)
        if event % reward_every == 0:
            yield post(f"/events/{event_id}/reward", '{"value": 1}')


class Caller(asyncio.Protocol):
    """It sends a request when the last is answered, and costs far less than the server does."""

    def __init__(self, requests: Iterator[bytes], seconds: list[float]) -> None:
        self.done = asyncio.get_running_loop().create_future()
        self._requests = requests
        self._seconds = seconds
        self._answer = b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._send()

    def data_received(self, data: bytes) -> None:
        self._answer += data
        if self._answer.startswith(b"HTTP/1.1 204") or self._answer.endswith(b'"}'):
            self._seconds.append(time.perf_counter() - self._sent)
            self._answer = b""
            self._send()
        elif not self._answer.startswith(b"HTTP/1.1 201"):
            self.done.set_exception(RuntimeError(self._answer))

    def _send(self) -> None:
        if request := next(self._requests, None):
            self._sent = time.perf_counter()
            self._transport.write(request)
        else:
            self._transport.close()
            self.done.set_result(None)


def load(port: int, events: int, reward_every: int, connections: int = CONNECTIONS) -> tuple[float, ...]:
    """Requests a second, and the median, the 99th percentile and the longest of their milliseconds."""
    bodies = rank_bodies()
    numbers = iter(range(events))
    seconds: list[float] = []

    async def call() -> None:
        requests = conversation(bodies, numbers, reward_every)
        connect = asyncio.get_running_loop().create_connection
        await (await connect(lambda: Caller(requests, seconds), "127.0.0.1", port))[1].done

    async def call_all() -> None:
        await asyncio.gather(*(call() for _ in range(connections)))

    started = time.perf_counter()
    asyncio.run(call_all())
    return len(seconds) / (time.perf_counter() - started), *1000 * np.quantile(seconds, [0.5, 0.99, 1])


def serve_nothing() -> None:
    """The same server and settings, with one route that does not even read the body."""
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    from otree_cli.service.server import run

    async def empty(request: object) -> Response:
        return Response(status_code=204)

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    run(
        Starlette(routes=[Route("/{path:path}", empty, methods=["POST"])]), listener, lambda: asyncio.sleep(0)
    )


def speed(folder: Path) -> None:
    """The quickest of three turns. The service learns during each."""
    rows = []
    with contextlib.ExitStack() as stack:
        empty = stack.enter_context(Service("-m", "benchmarks.serving", "empty"))
        for number, (name, options, reward_every, connections) in enumerate(
            [
                ("learning, 1 event in 10 rewarded", "", 10, CONNECTIONS),
                ("learning, every event rewarded", "", 1, CONNECTIONS),
                ("frozen, 1 in 10", "--frozen", 10, CONNECTIONS),
                ("shortlist, 1 in 10", "--algo shortlist", 10, CONNECTIONS),
                ("learning, 1 in 10, one connection", "", 10, 1),
            ]
        ):
            with Service.on(folder / f"{number}.db", f"{WAIT} {options}") as service:
                turns = []
                for _ in range(3):
                    peer = load(empty.port, EVENTS, reward_every, connections)
                    turns.append((load(service.port, EVENTS, reward_every, connections), peer))
                    time.sleep(1)  # Its last events are learned before the peer's turn.
            own, peer = (max(side) for side in zip(*turns, strict=True))
            rates = [f"{own[0]:,.0f}", f"{peer[0]:,.0f}", f"{own[0] / peer[0]:.2f}"]
            rows.append([name, *rates, f"{own[1]:.1f}", f"{own[2]:.1f}", f"{peer[2]:.1f}"])
    title = "Requests a second"
    report(title, ["", "service", "empty route", "ratio", "median ms", "p99 ms", "empty route's p99"], rows)


def growth(folder: Path) -> None:
    rows = []
    with Service.on(folder / "growth.db", WAIT) as service:
        for stretch in range(1, 11):
            rate, *milliseconds = load(service.port, STRETCH, 10)
            held = psutil.Process(service.process.pid).memory_info()
            memory = (held.rss - getattr(held, "shared", 0)) / 1e6  # Libraries' pages come and go.
            disk = sum(path.stat().st_size for path in folder.glob("growth.db*")) / 1e6
            sizes = [f"{memory:.0f}", f"{disk:,.0f}"]
            rows.append(
                [f"{stretch * STRETCH:,}", f"{rate:,.0f}", *(f"{ms:.1f}" for ms in milliseconds), *sizes]
            )
    header = ["events", "requests a second", "median ms", "p99 ms", "longest ms", "memory MB", "disk MB"]
    report(f"Each stretch of {STRETCH:,} events", header, rows)


def release(folder: Path) -> None:
    """They take turns. The release's extra has no httptools or uvloop, so it runs without them and with."""
    earlier = check_out(RELEASE, folder)
    rows = []
    for number, (name, options, reward_every) in enumerate(
        [("1 event in 10 rewarded", WAIT, 10), ("every event rewarded", WAIT, 1), ("in their wait", "", 10)]
    ):
        with (
            Service.on(folder / f"{number}-new.db", options) as new,
            Service(
                "-c", PLAIN, "serve", f"{number}-plain.db", "--port", 0, *options.split(), tree=earlier
            ) as plain,
            Service.on(f"{number}-quick.db", options, tree=earlier) as quick,
        ):
            turns = [[_rate(side, reward_every) for side in (new, plain, quick)] for _ in range(3)]
        own, *others = np.median(turns, axis=0)
        rows.append([name, f"{own:,.0f}", *(f"{other:,.0f} ({own / other:.2f})" for other in others)])
    header = ["", "this checkout", f"{RELEASE} (ratio)", f"{RELEASE} with httptools and uvloop (ratio)"]
    report("Requests a second, in the median of three turns", header, rows)
    rows = []
    for catalogue, varies in [(20, False), (500, False), (20, True)]:
        own, other = (_bytes_an_event(folder, tree, catalogue, varies) for tree in (None, earlier))
        name = f"20 of {catalogue} actions{', each with a score for this user' * varies}"
        rows.append([name, f"{own:,.0f}", f"{other:,.0f}", f"{own / other:.2f}"])
    report("Bytes of disk for each further event", ["", "this checkout", RELEASE, "ratio"], rows)


def _rate(service: Service, reward_every: int) -> float:
    rate = load(service.port, EVENTS, reward_every)[0]
    time.sleep(1)  # Its last events are learned before the next turn.
    return rate


def _bytes_an_event(
    folder: Path, tree: Path | None, catalogue: int, varies: bool, events: int = 4000
) -> float:
    """From one stretch of events to the next, less the policy, whose size does not follow their number."""
    random = stream("disk")
    items = [
        {"topic": f"topic-{random.randint(12)}", "price": round(random.uniform(1, 99), 2), "new": bool(n % 2)}
        for n in range(catalogue)
    ]
    database = Path(tempfile.mkdtemp(dir=folder)) / "disk.db"
    sizes = []
    for _ in range(2):
        with Service.on(database, "--reward-wait 0.1", tree=tree) as service:
            for number in range(events):
                context = {"user": {"id": f"u{random.randint(10**6)}", "age": random.randint(18, 80)}}
                context["visit"] = {"device": f"d{random.randint(3)}", "hour": random.randint(24)}
                actions = [
                    {
                        "id": f"item-{n}",
                        "features": [items[n], *[{"score": round(random.uniform(), 3)}] * varies],
                    }
                    for n in random.permutation(catalogue)[:20]
                ]
                answer = service.client.post("/rank", {"contextFeatures": [context], "actions": actions})
                if number % 10 == 0:
                    service.client.post(f"/events/{answer['eventId']}/reward", {"value": 1})
            service.client.settle()
        with contextlib.closing(sqlite3.connect(database)) as connection:
            policy = connection.execute(
                f"SELECT length({'policy) FROM checkpoints' if tree else 'file) FROM policies'}"
            )
            sizes.append(database.stat().st_size - policy.fetchone()[0])
    return float(sizes[1] - sizes[0]) / events


def start(folder: Path) -> None:
    """From the command to the first answer, each time with a cache of its own."""
    rows = []
    for name in ("with an empty cache", "after otree warm"):
        os.environ["NUMBA_CACHE_DIR"] = cache = tempfile.mkdtemp(dir=folder)
        if "warm" in name:
            subprocess.run([*OTREE, "warm"], check=True, capture_output=True)
        compiled = len(list(Path(cache).rglob("*.nbc")))
        began = time.perf_counter()
        with Service.on(Path(cache) / "live.db", WAIT) as service:
            service.client.post("/rank", json.loads(rank_bodies()[0]))
            seconds = time.perf_counter() - began
            load(service.port, 2000, 10)
            service.client.settle()
        rows.append([name, f"{seconds:.1f}", str(len(list(Path(cache).rglob("*.nbc"))) - compiled)])
    del os.environ["NUMBA_CACHE_DIR"]
    report("A new service's first answer", ["", "seconds", "functions compiled"], rows)


def main() -> None:
    if sys.argv[1:] == ["empty"]:
        serve_nothing()
        return
    parts = {part.__name__: part for part in (speed, growth, release, start)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()

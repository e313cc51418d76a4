"""Put the service together from its store, learner and routes, and run it until a signal comes."""

import asyncio
import contextlib
import copy
import gc
import os
import socket
import sqlite3
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from otree_cli.core.errors import InputError
from otree_cli.deciding.ranking import Ranker, Round
from otree_cli.io.formats.request import Request
from otree_cli.io.permissions import limits_of
from otree_cli.service.learning import ServedPolicy, start_from_file, start_from_nothing
from otree_cli.service.live_loop import LiveLoop, Settings
from otree_cli.service.routes import is_loopback, make_app
from otree_cli.service.store import Store

_MOST_SIMILAR_NOTICES = 20
_GRACE_SECONDS = 5


def serve(
    database: Path,
    policy: Path | None,
    algo: str | None,
    settings: Settings,
    frozen: bool,
    address: tuple[str, int],
    say: Callable[[str], None],
) -> None:
    key = os.environ.get("OTREE_API_KEY", "").strip()
    if not key and not is_loopback(address[0]):
        raise InputError(f"To listen on {address[0]!r}, set a key in the environment variable OTREE_API_KEY.")
    if policy and algo:
        raise InputError("Give either --policy or --algo, not both.")
    if policy and policy.resolve() == database.resolve():
        raise InputError("A service goes on with its database's own policy unasked. Leave out --policy.")
    start = start_from_file(policy) if policy else start_from_nothing(algo) if algo else None
    notify = _once_each(say)
    if settings.epsilon == 0:
        notify("With --epsilon 0 nothing may be explored, and then the log cannot judge any other policy.")
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(*address))
        try:
            store = stack.enter_context(contextlib.closing(Store(database, limits_of(policy))))
            learner = ServedPolicy(store, database, start, frozen, notify)
        except sqlite3.Error as error:
            raise InputError(f"{database} cannot be used: {error}.") from error
        del start
        _warm_up(learner)
        gc.freeze()
        loop = stack.enter_context(contextlib.closing(LiveLoop(store, learner, settings, notify)))
        host = f"[{address[0]}]" if ":" in address[0] else address[0]
        say(
            f"Serving {learner.ranker.decider.algorithm}{', frozen,' if learner.frozen else ''} at "
            f"http://{host}:{listener.getsockname()[1]} with a reward wait of {settings.reward_wait:g} s."
        )
        with contextlib.suppress(KeyboardInterrupt):
            run(make_app(loop, key), listener, loop.run)


def run(app: ASGIApp, listener: socket.socket, background: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Serve the app. If `background` fails, so does the service, rather than answer without learning."""
    failures: list[Exception] = []

    async def run_background() -> None:
        try:
            await background()
        except Exception as failure:
            failures.append(failure)
            server.should_exit = True

    async def with_lifespan(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            return await app(scope, receive, send)
        await receive()
        task = asyncio.create_task(run_background())
        await send({"type": "lifespan.startup.complete"})
        with contextlib.suppress(asyncio.CancelledError):  # A second Ctrl-C cancels the wait.
            await receive()
        task.cancel()
        return await send({"type": "lifespan.shutdown.complete"})

    config = uvicorn.Config(
        with_lifespan, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=_GRACE_SECONDS
    )
    server = uvicorn.Server(config)
    server.run([listener])
    if failures:
        raise failures[0]


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit this.
    return listener


def _warm_up(learner: ServedPolicy) -> None:
    """On a copy of the policy, so that no request waits for the compiler."""
    ranker = Ranker(copy.deepcopy(learner.ranker.decider), lambda _: None)
    name = next(iter(ranker.decider.schema.actions), "a")
    request = Request({"actions": [{"id": name}]})
    with contextlib.suppress(InputError):
        for reward in (0.0, 1.0):
            ranker.rank(request)
            if not learner.frozen:
                ranker.learn([Round(request, name, reward, 1.0)])


def _once_each(say: Callable[[str], None]) -> Callable[[str], None]:
    """Wrap `say` so that it gives each notice once, and only a few that begin alike."""
    said: set[str] = set()

    def notify(message: str) -> None:
        kind = message[:20]
        if message not in said and sum(earlier.startswith(kind) for earlier in said) < _MOST_SIMILAR_NOTICES:
            said.add(message)
            say(f"Note: {message}")

    return notify

"""Put the service together from its store, policy and routes, and run it until a signal comes."""

import asyncio
import contextlib
import gc
import os
import socket
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from otree_cli.core.errors import InputError
from otree_cli.service.live_loop import LiveLoop
from otree_cli.service.policies import start_from_file, start_from_nothing
from otree_cli.service.routes import App, is_loopback
from otree_cli.service.writer import serving

_MOST_SIMILAR_NOTICES = 20
_GRACE_SECONDS = 2
_PATIENCE_SECONDS = 10
_LOOKS = 4
"""A connection is closed if it gets no answer for that long. It is looked at so many times meanwhile, so that
a pause of the service itself counts as one look."""


def serve(
    database: Path,
    policy: Path | None,
    algo: str | None,
    options: Mapping[str, Any],
    force: bool,
    address: tuple[str, int],
    say: Callable[[str], None],
) -> None:
    """`options` are the fields of `Settings` that were given."""
    keys = list(filter(None, map(str.strip, os.environ.get("OTREE_API_KEY", "").split(","))))
    if not keys and not is_loopback(address[0]):
        raise InputError(f"To listen on {address[0]!r}, set a key in the environment variable OTREE_API_KEY.")
    if policy and algo:
        raise InputError("Give either --policy or --algo, not both.")
    if policy and policy.resolve() == database.resolve():
        raise InputError("A service goes on with its database's own policy unasked. Leave out --policy.")
    start = start_from_file(policy) if policy else start_from_nothing(algo) if algo else None
    notify = _once_each(say)
    with _listen(*address) as listener, serving(database, start, options, force, notify) as (store, served):
        del start
        if store.settings.epsilon == 0:
            notify(
                "With --epsilon 0 nothing may be explored, and then the log cannot judge any other policy."
            )
        gc.freeze()
        host = f"[{address[0]}]" if ":" in address[0] else address[0]
        with (
            contextlib.closing(LiveLoop(store, served, notify)) as loop,
            contextlib.suppress(KeyboardInterrupt),
        ):
            say(
                f"Serving {served.id}{', frozen,' if served.frozen else ''} at "
                f"http://{host}:{listener.getsockname()[1]} with {store.settings}."
            )
            run(App(loop, keys), listener, loop.run)


def run(app: ASGIApp, listener: socket.socket, background: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Serve the app. If `background` fails, so does the service, rather than answer without learning."""
    failures: list[Exception] = []
    looks_left: dict[object, int] = {}
    """For each connection, by its client's address."""

    class Connection(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
        """uvicorn itself waits for the rest of a request for ever."""

        def connection_made(self, transport: asyncio.Transport) -> None:
            super().connection_made(transport)
            self._abort = transport.abort
            self._client = tuple(transport.get_extra_info("peername") or ())[:2]
            looks_left[self._client] = _LOOKS + 1
            self._look()

        def connection_lost(self, error: Exception | None) -> None:
            self._timer.cancel()
            looks_left.pop(self._client, None)
            super().connection_lost(error)

        def shutdown(self) -> None:
            super().shutdown()
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._abort)

        def _look(self) -> None:
            looks_left[self._client] = looks_left.get(self._client, 1) - 1
            if not looks_left[self._client]:
                self._abort()
            self._timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS / _LOOKS, self._look)

    async def run_background() -> None:
        try:
            await background()
        except Exception as failure:
            failures.append(failure)
            server.should_exit = True

    async def with_lifespan(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await app(scope, receive, send)
            if scope["client"] in looks_left:
                looks_left[scope["client"]] = _LOOKS + 1
            return
        await receive()
        task = asyncio.create_task(run_background())
        await send({"type": "lifespan.startup.complete"})
        with contextlib.suppress(asyncio.CancelledError):  # A second Ctrl-C cancels the wait.
            await receive()
        task.cancel()
        await send({"type": "lifespan.shutdown.complete"})

    unneeded: dict[str, Any] = dict.fromkeys(("access_log", "proxy_headers", "server_header"), False)
    config = uvicorn.Config(with_lifespan, http=Connection, ws="none", log_level="warning", **unneeded)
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


def _once_each(say: Callable[[str], None]) -> Callable[[str], None]:
    """Wrap `say` so that it gives each notice once, and only a few that begin alike."""
    said: set[str] = set()

    def notify(message: str) -> None:
        kind = message[:20]
        if message not in said and sum(earlier.startswith(kind) for earlier in said) < _MOST_SIMILAR_NOTICES:
            said.add(message)
            say(f"Note: {message}")

    return notify

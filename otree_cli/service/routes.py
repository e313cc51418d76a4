"""The service's HTTP routes, who may call them, and errors as JSON."""

import functools
import hmac
import ipaddress
import logging
import re
import time
from collections.abc import Sequence

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_BODY_BYTES
from otree_cli.service.live_loop import LiveLoop
from otree_cli.service.metrics import Metrics
from otree_cli.service.protocol import Refusal

_PROTOCOL = re.compile(
    r"/personalizer(?:/v1\.0|/v1\.1-preview\.[13])?(/multislot)?/(?:rank|events/(.+)/(reward|activate))",
    re.DOTALL,
)
_PAGES = ("/health", "/metrics")
_ROUTES = (
    "POST to /personalizer/v1.0/rank, /events/ID/reward or /events/ID/activate, or to those under "
    "/multislot. GET /health or /metrics."
)
_KEY_HEADER = "Ocp-Apim-Subscription-Key"
_OF_PROXIES = re.compile(rb"forwarded|via|x-forwarded-.*|x-envoy-.*|.*-(real|client|connecting)-ip")
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


@functools.lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class App:
    """The web application. With no `keys`, only programs on this machine may call it."""

    def __init__(self, loop: LiveLoop, keys: Sequence[str]) -> None:
        self._loop = loop
        self._keys = [key.encode() for key in keys]
        self._metrics = Metrics(loop)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        path = scope["path"]
        if found := _PROTOCOL.fullmatch(path):
            route = f"{found[1] or ''}/{found[3] or 'rank'}"
        else:
            route = path if path in _PAGES else "other"
        try:
            response = await self._answer(Request(scope, receive), route, found[2] if found else "")
        except Exception as error:
            response = _error_response(error)
        self._metrics.count(route, response.status_code, time.perf_counter() - began)
        await response(scope, receive, send)

    async def _answer(self, request: Request, route: str, event_id: str) -> Response:
        methods = ("GET", "HEAD") if route in _PAGES else ("POST",)
        if route == "other" or request.method not in methods:
            cause = f"There is no route {request.method} {request.scope['path'][:300]}. {_ROUTES}"
            raise (
                Refusal(404, cause)
                if route == "other"
                else Refusal(405, cause, {"Allow": ", ".join(methods)})
            )
        if route == "/health":
            return JSONResponse(self._loop.health())
        headers = dict(request.scope["headers"])
        self._check_access(headers, request.scope.get("http_version"))
        slots = route.startswith("/multislot")
        if route == "/metrics":
            return Response(self._metrics.text(), media_type=_PROMETHEUS_TEXT)
        if route.endswith("/rank"):
            answer = await self._loop.rank(await _json_body(request, headers), slots=slots)
            return Response(answer, 201, media_type="application/json")
        if route.endswith("/reward"):
            await self._loop.reward(event_id, await _json_body(request, headers), slots=slots)
        else:
            await self._loop.activate(event_id)
        return Response(status_code=204)

    def _check_access(self, headers: dict[bytes, bytes], version: str | None) -> None:
        """Require a key; or with none, refuse web pages (by Origin), DNS rebinding (by Host) and proxies.

        A proxy shows by its headers, or by HTTP/1.0, in which nginx forwards a request that it adds none to.
        """
        if self._keys:
            bearer = headers.get(b"authorization", b"").removeprefix(b"Bearer ")
            sent = headers.get(_KEY_HEADER.lower().encode(), bearer)
            if not any(hmac.compare_digest(sent, key) for key in self._keys):
                raise Refusal(401, f"The header {_KEY_HEADER} must hold the service's key.")
            return
        host = headers.get(b"host", b"").decode("latin-1")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if b"origin" in headers or not is_loopback(name):
            raise Refusal(
                403,
                "Without OTREE_API_KEY, requests must be addressed to loopback, and not be from a web page.",
            )
        if version == "1.0" or any(map(_OF_PROXIES.fullmatch, headers)):
            raise Refusal(
                403,
                "By its headers or its HTTP/1.0, this request came through a proxy. Set OTREE_API_KEY.",
            )


async def _json_body(request: Request, headers: dict[bytes, bytes]) -> bytes:
    """The body, which must be typed as JSON: a web page cannot send that without a CORS preflight."""
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise Refusal(415, "Send the header Content-Type: application/json.")
    body = b""
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise Refusal(413, f"The body is past the limit of {MAX_BODY_BYTES:,} bytes.")
    return body


def _error_response(error: Exception) -> Response:
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, InputError | ClientDisconnect):
        refusal = Refusal(400, str(error))
    else:
        logging.getLogger("uvicorn.error").error("A request failed.", exc_info=error)
        refusal = Refusal(500, f"{type(error).__name__}. This is a fault in otree, which its output shows.")
    return JSONResponse(refusal.body, refusal.status, refusal.headers)

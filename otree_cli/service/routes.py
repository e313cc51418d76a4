"""The service's HTTP routes, who may call them, and errors as JSON."""

import functools
import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_BODY_BYTES
from otree_cli.service.live_loop import LiveLoop
from otree_cli.service.protocol import Refusal

_PREFIXES = ("/personalizer/v1.0", "/personalizer")
_KEY_HEADER = "Ocp-Apim-Subscription-Key"
_Endpoint = Callable[[Request], Awaitable[Response]]


@functools.lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def make_app(loop: LiveLoop, key: str) -> Starlette:
    """The web application. With an empty `key`, only programs on this machine may call it."""

    async def rank(request: Request) -> Response:
        _check_access(request, key)
        return Response(await loop.rank(await _json_body(request)), 201, media_type="application/json")

    async def reward(request: Request) -> Response:
        _check_access(request, key)
        await loop.reward(request.path_params["event_id"], await _json_body(request))
        return Response(status_code=204)

    async def activate(request: Request) -> Response:
        _check_access(request, key)
        await loop.activate(request.path_params["event_id"])
        return Response(status_code=204)

    async def health(request: Request) -> Response:
        return JSONResponse(loop.health())

    event = "/events/{event_id:path}"
    posts: dict[str, _Endpoint] = {"/rank": rank, f"{event}/reward": reward, f"{event}/activate": activate}
    routes = [
        Route(prefix + path, post, methods=["POST"]) for path, post in posts.items() for prefix in _PREFIXES
    ]
    errors = (Refusal, InputError, HTTPException, ClientDisconnect, Exception)
    handlers: dict[Any, Any] = dict.fromkeys(errors, _error_response)
    return Starlette(routes=[*routes, Route("/health", health)], exception_handlers=handlers)


def _check_access(request: Request, key: str) -> None:
    """Require the key; or with none, refuse web pages (by Origin) and DNS rebinding (by Host)."""
    headers = request.headers
    if key:
        if not hmac.compare_digest(headers.get(_KEY_HEADER, "").encode("latin-1"), key.encode()):
            raise Refusal(401, f"The header {_KEY_HEADER} must hold the service's key.")
        return
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if "origin" in headers or not is_loopback(name):
        raise Refusal(
            403,
            "Without OTREE_API_KEY, requests must be addressed to loopback, and not come from a web page.",
        )


async def _json_body(request: Request) -> bytes:
    """The body, which must be typed as JSON: a web page cannot send that without a CORS preflight."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "Send the header Content-Type: application/json.")
    body = b""
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise Refusal(413, f"The body is past the limit of {MAX_BODY_BYTES:,} bytes.")
    return body


async def _error_response(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, InputError | ClientDisconnect):
        refusal = Refusal(400, str(error))
    elif isinstance(error, HTTPException):
        routes = f"POST to {_PREFIXES[0]}/rank, /events/ID/reward or /events/ID/activate, or GET /health"
        refusal = Refusal(
            error.status_code, f"There is no route {request.method} {request.url.path[:300]}. {routes}."
        )
        headers = error.headers
    else:
        refusal = Refusal(500, f"{type(error).__name__}. This is a fault in otree, which its output shows.")
    return JSONResponse(refusal.body, refusal.status, headers)

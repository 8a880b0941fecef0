"""Does what every HTTP route needs: authorises the caller, turns errors into JSON, and counts and times the call."""

import base64
import hmac
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from http import HTTPStatus
from itertools import product
from typing import Any, cast

import orjson
from aiohttp import web
from prometheus_client import Counter, Histogram

from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.config.settings import Http
from pipeline.serving.connections import Connection
from pipeline.serving.listening import is_loopback
from pipeline.serving.metrics import CALL_SECONDS, CALLS

log = logging.getLogger(__name__)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
PROBES = ("/healthz", "/readyz")
_BADLY_ENCODED = "the body is cut short, or is not encoded as its headers say. Only gzip and deflate are read."


def guarded(settings: Http, routes: Sequence[web.RouteDef]) -> web.Application:
    """Returns an app that has these routes behind the middleware. Serve it with `connections.accepting`."""
    listed = ", ".join(f"{route.method} {route.path}" for route in routes if "{" not in route.path)

    async def respond(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            denial = None if request.path in PROBES else _denial(settings, request)
            return await handler(request) if denial is None else denial
        except web.HTTPRequestEntityTooLarge:
            return refusal(413, f"the body is longer than {MAX_EVENT_BYTES:,} bytes.")
        except web.HTTPClientError as error:
            response = refusal(error.status, f"{error.reason}. This worker's routes are {listed}.")
            if "Allow" in error.headers:
                response.headers["Allow"] = error.headers["Allow"]
            return response
        except web.RequestPayloadError, ConnectionResetError:
            return refusal(400, _BADLY_ENCODED)
        except Exception:
            log.exception("Failed to answer %s.", _route_of(request))
            return refusal(500, "pctr failed. The worker's log has the cause.")

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        started = time.perf_counter()
        if not request.transport:
            return refusal(400, "the connection has closed.")
        connection = cast(Connection, request.transport.get_protocol())
        connection.begin_call(request.content)
        response = await respond(request, handler)
        # The rest of the body may never be read, so the caller must not send its next call behind it.
        if is_last := not request.content.is_eof():
            response.force_close()
        connection.end_call(is_last=is_last)
        calls, seconds = _meters(_route_of(request), response.status)
        calls.inc()
        seconds.observe(time.perf_counter() - started)
        return response

    app = web.Application(middlewares=[guard], client_max_size=MAX_EVENT_BYTES + 1)
    app.add_routes(routes)
    # Prometheus takes no rate from a series' first value, so these start at 0 and not at the first calls.
    for route, status in product(routes, (200, 500, 503)):
        if route.path.startswith("/v1/"):
            _meters(route.path, status)
    return app


def answer(body: dict[str, Any], status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), content_type="application/json")


def refusal(status: int, reason: str) -> web.Response:
    response = answer({"error": reason}, status)
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = "1"
    return response


def _route_of(request: web.Request) -> str:
    """Returns the route's pattern for use as a label. A caller could vary the path itself without end."""
    resource = request.match_info.route.resource
    return resource.canonical if resource else "other"


@cache
def _meters(route: str, status: int) -> tuple[Counter, Histogram]:
    return CALLS.labels(route, status), CALL_SECONDS.labels(route)


def _denial(settings: Http, request: web.Request) -> web.Response | None:
    """Returns the answer for a caller who is not authorised, or None for one who is."""
    if settings.token:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        is_basic = scheme.lower() == "basic"
        token = _password(given) if is_basic else _bytes(given.strip()) if scheme.lower() == "bearer" else b""
        if not hmac.compare_digest(token, _bytes(settings.token)):
            return _challenge()
        # No page can make a browser send a bearer token, but a browser repeats a password whichever page asks.
        if not is_basic:
            return None
    else:
        # A browser lets any page send to loopback, and a page's own host name can be made to resolve to it.
        name = request.host.rpartition(":")[0] if request.host.rpartition(":")[2].isdigit() else request.host
        if not is_loopback(name.strip("[]")):
            return refusal(403, "without http.token, the Host header must be a loopback address.")
    if request.headers.get("Origin") not in (None, f"http://{request.host}", f"https://{request.host}"):
        return refusal(403, "requests from a web page of another origin are refused.")
    return None


def _challenge() -> web.Response:
    response = refusal(401, "send the token, as `Authorization: Bearer TOKEN`. In a browser, it is the password.")
    response.headers.add("WWW-Authenticate", 'Basic realm="pctr", charset="UTF-8"')
    response.headers.add("WWW-Authenticate", "Bearer")
    return response


def _password(credentials: str) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")

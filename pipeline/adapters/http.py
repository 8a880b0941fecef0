"""The scorer's HTTP routes."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

import orjson
from aiohttp import web

from pipeline.adapters.listening import is_loopback
from pipeline.adapters.serving import Serving
from pipeline.limits import MAX_EVENT_BYTES
from pipeline.settings import Http
from pipeline.stages.score import BadRequest, UnknownModel, score_one

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_PROBES = ("/healthz", "/readyz")
_NOT_READY = "the newest model version has not been loaded yet."


def application(settings: Http, serving: Serving) -> web.Application:
    async def score(request: web.Request) -> web.Response:
        if (request.content_length or 0) > MAX_EVENT_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_EVENT_BYTES, request.content_length or 0)
        body = await request.read()
        if not serving.ready.is_set():
            return _refusal(503, _NOT_READY)
        try:
            with serving.held_by("http") as models:
                return _answer(200, score_one(models, body))
        except BadRequest as error:
            return _refusal(400, str(error))
        except UnknownModel as error:
            return _refusal(404, str(error))

    async def alive(_: web.Request) -> web.Response:
        return _answer(200, {"status": "alive"})

    async def ready(_: web.Request) -> web.Response:
        if not serving.ready.is_set():
            return _refusal(503, _NOT_READY)
        return _answer(200, {"status": "ready", "version": serving.version})

    @web.middleware
    async def guard(request: web.Request, handler: _Handler) -> web.StreamResponse:
        try:
            refusal = None if request.path in _PROBES else _turn_away(settings, request)
            return await handler(request) if refusal is None else refusal
        except web.HTTPRequestEntityTooLarge:
            return _refusal(413, f"the body is longer than {MAX_EVENT_BYTES:,} bytes.")
        except web.HTTPClientError as error:
            return _refusal(error.status, f"{error.reason}. The routes are POST /v1/score, GET /healthz and /readyz.")

    app = web.Application(middlewares=[guard], client_max_size=MAX_EVENT_BYTES + 1)
    app.add_routes([web.post("/v1/score", score), web.get("/healthz", alive), web.get("/readyz", ready)])
    return app


def _turn_away(settings: Http, request: web.Request) -> web.Response | None:
    if settings.token:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(_bytes(given.strip()), _bytes(settings.token)):
            return None
        refusal = _refusal(401, "send the token, as `Authorization: Bearer TOKEN`.")
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal
    # A browser lets any page send to loopback, and a page's own host name can be made to resolve to it.
    name = request.host.rpartition(":")[0] if request.host.rpartition(":")[2].isdigit() else request.host
    if not is_loopback(name.strip("[]")):
        return _refusal(403, "without http.token, the Host header must be a loopback address.")
    if request.headers.get("Origin", f"http://{request.host}") != f"http://{request.host}":
        return _refusal(403, "requests from a web page of another origin are refused.")
    return None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _answer(status: int, body: dict[str, Any]) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), content_type="application/json")


def _refusal(status: int, reason: str) -> web.Response:
    return _answer(status, {"error": reason})

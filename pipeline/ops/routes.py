"""The routes for whoever is watching: the dashboard, its data, and Prometheus's metrics."""

import asyncio
from typing import TYPE_CHECKING, Any

from aiohttp import web

from pipeline.config.settings import Settings
from pipeline.ops import dashboard, prometheus
from pipeline.ops.status_cache import StatusCache, StatusSource
from pipeline.serving.middleware import answer, refusal

if TYPE_CHECKING:
    from pipeline.serving.models import ModelFollower

SPANS = ("10m", "2h", "1d", "7d", "30d")
"""The monitor's, which cannot be imported without its kernels."""
_SERVED = ("version", "newest", "pinned", "held", "published_ms", "newest_published_ms", "answered_ms")


def routes(settings: Settings, serving: ModelFollower | None) -> list[web.RouteDef]:
    """They connect to nothing until they are called."""

    def connect() -> StatusSource:
        # A worker that does not score would otherwise load numba just in case.
        from pipeline.ops.full_status import FullStatus

        return FullStatus(settings)

    def report() -> dict[str, dict[str, Any]]:
        models = serving.report() if serving else {}
        return {model: {name: getattr(served, name) for name in _SERVED} for model, served in models.items()}

    return routes_of(settings, StatusCache(connect, report))


def routes_of(settings: Settings, watcher: StatusCache) -> list[web.RouteDef]:
    about = {"bootstrap_servers": settings.bootstrap_servers, "prefix": settings.prefix}

    async def status(request: web.Request) -> web.Response:
        span = request.query.get("history")
        if span not in (None, "all", *SPANS):
            return refusal(400, f"history must be all, or one of {', '.join(SPANS)}.")
        known = await (watcher.look() if span is None else watcher.look_back(None if span == "all" else span))
        response = answer(known | about)
        response.headers["Cache-Control"] = "no-store"
        return response

    async def metrics(_: web.Request) -> web.Response:
        text = await asyncio.to_thread(prometheus.exposition, await watcher.look())
        return web.Response(body=text, headers={"Content-Type": prometheus.CONTENT_TYPE})

    return [*dashboard.routes(), web.get("/v1/status", status), web.get("/metrics", metrics)]

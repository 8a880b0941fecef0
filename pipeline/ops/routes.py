"""The routes for operators: the dashboard, its data, and the metrics for Prometheus."""

import asyncio
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from pipeline.config.settings import Settings
from pipeline.ops import dashboard, prometheus
from pipeline.ops.status_cache import StatusCache, StatusSource
from pipeline.ops.status_report import ServingStatus
from pipeline.serving.middleware import refusal

if TYPE_CHECKING:
    from pipeline.serving.models import ModelFollower

SPANS = ("10m", "2h", "1d", "7d", "30d")
"""These repeat the monitor's spans, which cannot be imported without numba."""


def routes(settings: Settings, follower: ModelFollower | None) -> list[web.RouteDef]:
    """Returns routes that connect to Kafka only when they are called."""

    def connect() -> StatusSource:
        # A worker that does not score would otherwise load numba just in case.
        from pipeline.ops.status import KafkaStatusReader

        return KafkaStatusReader(settings)

    def serving() -> dict[str, ServingStatus]:
        return msgspec.convert(follower.report() if follower else {}, dict[str, ServingStatus], from_attributes=True)

    return routes_of(settings, StatusCache(connect, serving))


def routes_of(settings: Settings, cache: StatusCache) -> list[web.RouteDef]:
    async def status(request: web.Request) -> web.Response:
        span = request.query.get("history")
        if span not in (None, "all", *SPANS):
            return refusal(400, f"history must be all, or one of {', '.join(SPANS)}.")
        extra: dict[str, object] = {"bootstrap_servers": settings.bootstrap_servers, "prefix": settings.prefix}
        if span is None:
            report = await cache.report()
        else:
            report, extra["history"] = await cache.report_and_history(None if span == "all" else span)
        body = msgspec.json.encode({**report.json_fields(), "serving": report.serving, **extra})
        return web.Response(body=body, content_type="application/json", headers={"Cache-Control": "no-store"})

    async def metrics(_: web.Request) -> web.Response:
        text = await asyncio.to_thread(prometheus.exposition, await cache.report())
        return web.Response(body=text, headers={"Content-Type": prometheus.CONTENT_TYPE})

    return [*dashboard.routes(), web.get("/v1/status", status), web.get("/metrics", metrics)]

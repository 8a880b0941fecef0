"""The routes for operators: the dashboard, its data, and the metrics for Prometheus."""

import asyncio

import msgspec
from aiohttp import web

from pipeline.config.settings import Settings
from pipeline.monitor.time_series import SPANS
from pipeline.ops import dashboard, prometheus
from pipeline.ops.status import KafkaStatusReader
from pipeline.ops.status_cache import StatusCache
from pipeline.ops.status_types import ServingStatus
from pipeline.serving.middleware import refusal
from pipeline.serving.models import ModelFollower


def routes(settings: Settings, follower: ModelFollower | None) -> list[web.RouteDef]:
    """Returns routes that connect to Kafka only when they are called."""

    def serving() -> dict[str, ServingStatus]:
        return msgspec.convert(follower.report() if follower else {}, dict[str, ServingStatus], from_attributes=True)

    return routes_of(settings, StatusCache(lambda: KafkaStatusReader(settings), serving))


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

"""The routes for whoever is watching: the dashboard, its data, and Prometheus's metrics."""

from typing import TYPE_CHECKING

import prometheus_client
from aiohttp import web

from pipeline.settings import Settings

if TYPE_CHECKING:
    from pipeline.adapters.serving import Serving


def routes(settings: Settings, serving: "Serving | None") -> list[web.RouteDef]:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=prometheus_client.generate_latest(), content_type="text/plain")

    return [web.get("/metrics", metrics)]

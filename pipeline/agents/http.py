"""Runs a worker's HTTP server, in a process of its own so that no role's batch can delay a call."""

import asyncio
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Any

from aiohttp import web

from pipeline.ops import routes
from pipeline.ops.status_schema import status_schemas
from pipeline.runtime.worker_options import HTTP, WorkerOptions
from pipeline.serving.connections import accepting
from pipeline.serving.event_writer import EventWriter
from pipeline.serving.middleware import answer, guarded
from pipeline.serving.models import ModelFollower
from pipeline.serving.openapi import description
from pipeline.serving.routes import Calls

_LAST_CALLS_S = 4.0
"""Calls in progress get this long at shutdown, which is longer than a write to Kafka may take."""
_SWITCH_S = 0.0002
"""A call gives up the GIL at each kernel and socket, and by default a busy thread would keep it for 5 ms each time."""


class HttpProcess:
    def __init__(self, options: WorkerOptions) -> None:
        self._options, settings = options, options.settings
        serving, self._resources = None, ExitStack()
        self.routes = [_get("/healthz", lambda: {"status": "alive"})]
        if "score" in options.roles:
            serving = self._resources.enter_context(
                closing(ModelFollower(settings, Path(settings.state_dir) / HTTP / "models"))
            )
            self.routes += Calls(
                settings, serving, self._resources.enter_context(closing(EventWriter(settings)))
            ).routes()
            described = cache(lambda: description(status_schemas(), has_token=bool(settings.http.token)))
            self.routes.append(_get("/openapi.json", described))
        else:
            self.routes.append(_get("/readyz", lambda: {"status": "ready"}))
        self.routes += routes.routes(settings, serving)

    async def run(self) -> None:
        """Serves until SIGTERM, and then lets the calls in progress finish."""
        sys.setswitchinterval(_SWITCH_S)
        stopping = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
        app = guarded(self._options.settings.http, self.routes)
        async with accepting(app, socket.socket(fileno=self._options.listener), _LAST_CALLS_S):
            await stopping.wait()
        self._resources.close()


def _get(path: str, body: Callable[[], dict[str, Any]]) -> web.RouteDef:
    async def handle(_: web.Request) -> web.Response:
        return answer(body())

    return web.get(path, handle)

"""A worker's HTTP process. It is apart from the roles, so that none of their batches can delay a call."""

import asyncio
import signal
import socket
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from aiohttp import web

from pipeline.ops import routes
from pipeline.runtime.worker_options import HTTP, WorkerOptions
from pipeline.serving.connections import accepting
from pipeline.serving.middleware import Handler, answer, guarded

_LAST_CALLS_S = 4.0
"""Longer than a write to Kafka may take."""
_SWITCH_S = 0.0002
"""A call gives up the GIL at each kernel and socket, and by default a busy thread would keep it for 5 ms each time."""


class HttpProcess:
    def __init__(self, options: WorkerOptions) -> None:
        self._options, settings = options, options.settings
        serving, self._held = None, ExitStack()
        self.routes = [web.get("/healthz", _status("alive"))]
        if "score" in options.roles:
            from pipeline.serving.event_writer import EventWriter
            from pipeline.serving.models import ModelFollower
            from pipeline.serving.routes import Calls

            serving = self._held.enter_context(
                closing(ModelFollower(settings, Path(settings.state_dir) / HTTP / "models"))
            )
            self.routes += Calls(settings, serving, self._held.enter_context(closing(EventWriter(settings)))).routes()
        else:
            self.routes.append(web.get("/readyz", _status("ready")))
        self.routes += routes.routes(settings, serving)

    async def run(self) -> None:
        """Until SIGTERM, which lets the calls in hand finish."""
        sys.setswitchinterval(_SWITCH_S)
        stopping = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
        app = guarded(self._options.settings.http, self.routes)
        async with accepting(app, socket.socket(fileno=self._options.listener), _LAST_CALLS_S):
            await stopping.wait()
        self._held.close()


def _status(status: str) -> Handler:
    async def say(_: web.Request) -> web.Response:
        return answer({"status": status})

    return say

"""Accepts HTTP connections, and limits what callers can hold: time, file descriptors and memory.

A connection either has a whole call that is being answered, or waits for its caller. Only one that waits is ever
dropped: when its time is up, or to make room, in which case the one that has waited longest goes first. So idle and
slow callers cannot keep a prompt one out. aiohttp has no such limits, so each of its connections is wrapped.
"""

import asyncio
import resource
import socket
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import cast

import orjson
from aiohttp import StreamReader, web

from pipeline.serving.listening import BACKLOG
from pipeline.serving.metrics import CONNECTIONS_DROPPED

ARRIVE_WITHIN_S = 10.0
"""A new connection has this long to start a call, and then this long again for the whole call to arrive."""
IDLE_S = 620.0
"""Load balancers keep an idle connection for up to ten minutes, and they should be the ones to close it."""
MAX_CONNECTIONS = 10_000
MAX_ARRIVING_BYTES = 128 << 20
"""This limits the total size of the calls that have not been answered yet."""
_FRACTION_OF_FILES = 0.75
"""The other file descriptors are for Kafka's connections and the disk."""
_SWEEP_EVERY_S = 1.0

_TIMED_OUT, _EVICTED = CONNECTIONS_DROPPED.labels("timeout"), CONNECTIONS_DROPPED.labels("full")


@asynccontextmanager
async def accepting(app: web.Application, listener: socket.socket, last_calls_s: float) -> AsyncIterator[Connections]:
    """Serves the app. When the block ends, the calls in progress get `last_calls_s` to finish."""
    # aiohttp would inflate all of a body, even one that has been refused. `bodies.body_of` stops at the limit.
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=last_calls_s)
    await runner.setup()
    handlers, connections = cast(web.Server, runner.server), Connections(_room_for_connections())
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(handlers(), connections), sock=listener, backlog=BACKLOG
    )
    try:
        yield connections
    finally:
        server.close()
        await runner.cleanup()
        connections.close()


def _room_for_connections() -> int:
    """Raises this process's limit on open files, which is often 1,024, as far as is needed and allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = max(soft, min(hard, int(MAX_CONNECTIONS / _FRACTION_OF_FILES) + 1))
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return min(MAX_CONNECTIONS, int(files * _FRACTION_OF_FILES))


class Connections:
    """Tracks the open connections, in the order in which they began to wait."""

    def __init__(self, most: int) -> None:
        self._most, self._arriving_bytes = most, 0
        self._deadlines: OrderedDict[Connection, float] = OrderedDict()
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_EVERY_S, self._sweep)

    def __len__(self) -> int:
        return len(self._deadlines)

    def close(self) -> None:
        self._sweeper.cancel()

    def admit(self, connection: Connection) -> None:
        self._deadlines[connection] = time.monotonic() + ARRIVE_WITHIN_S
        if len(self._deadlines) > self._most:
            self._evict(next(each for each in self._deadlines if each.is_waiting))

    def receive(self, connection: Connection, size: int) -> None:
        if not connection.received:
            self.restart(connection, ARRIVE_WITHIN_S)
        connection.received += size
        self._arriving_bytes += size
        while self._arriving_bytes > MAX_ARRIVING_BYTES:
            self._evict(next((each for each in self._deadlines if each.received and each.is_waiting), connection))

    def restart(self, connection: Connection, timeout_s: float) -> None:
        if self.forget(connection):
            self._deadlines[connection] = time.monotonic() + timeout_s

    def forget(self, connection: Connection) -> bool:
        """Stops tracking a connection, and returns whether it was still open."""
        self._arriving_bytes -= connection.received
        connection.received = 0
        return self._deadlines.pop(connection, None) is not None

    def _evict(self, connection: Connection) -> None:
        _EVICTED.inc()
        connection.drop(HTTPStatus.SERVICE_UNAVAILABLE, "too many calls are arriving at once. This is safe to repeat.")

    def _sweep(self) -> None:
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_EVERY_S, self._sweep)
        now = time.monotonic()
        for connection in [each for each, deadline in self._deadlines.items() if deadline < now and each.is_waiting]:
            _TIMED_OUT.inc()
            connection.drop(HTTPStatus.REQUEST_TIMEOUT, f"the call did not arrive within {ARRIVE_WITHIN_S:g} s.")


class Connection(asyncio.Protocol):
    """Passes everything on to aiohttp's protocol. The middleware tells it when each call begins and ends."""

    def __init__(self, handler: web.RequestHandler, connections: Connections) -> None:
        self.received = 0
        """How many bytes have arrived of the call that has not been answered yet."""
        self._handler, self._connections = handler, connections
        self._body: StreamReader | None = None
        self._is_over = False
        """Whether it will take no more calls. What still arrives is thrown away."""

    @property
    def is_waiting(self) -> bool:
        return self._body is None or not self._body.is_eof()

    def begin_call(self, body: StreamReader) -> None:
        self._body = body

    def end_call(self, *, is_last: bool) -> None:
        self._body, self._is_over = None, self._is_over or is_last
        self._connections.restart(self, ARRIVE_WITHIN_S if is_last else IDLE_S)

    def drop(self, status: HTTPStatus, reason: str) -> None:
        """Closes the connection, and first sends the reason if part of a call has arrived."""
        # A transport that is already closing would wait for ever to send what its caller does not read.
        with suppress(OSError), self._transport.get_extra_info("socket").dup() as raw:
            if self.received and self.is_waiting and not self._transport.get_write_buffer_size():
                raw.send(_last_answer(status, reason), socket.MSG_DONTWAIT)
            raw.shutdown(socket.SHUT_RDWR)
        self._is_over = True
        self._connections.forget(self)
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._handler.connection_made(transport)
        self._connections.admit(self)

    def data_received(self, data: bytes) -> None:
        self._handler.data_received(data)
        if not self._is_over:
            self._connections.receive(self, len(data))

    def eof_received(self) -> None:
        self._handler.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.forget(self)
        self._handler.connection_lost(exc)

    def pause_writing(self) -> None:
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self._handler.resume_writing()


def _last_answer(status: HTTPStatus, reason: str) -> bytes:
    body = orjson.dumps({"error": reason})
    headers = "Content-Type: application/json", f"Content-Length: {len(body)}", "Retry-After: 1", "Connection: close"
    return "\r\n".join([f"HTTP/1.1 {status.value} {status.phrase}", *headers, "", ""]).encode() + body

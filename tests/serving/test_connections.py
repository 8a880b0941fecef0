"""No caller can keep another from being answered, however idle, slow or large it is. No broker is needed."""

import asyncio
import http.client
import socket
import sys
from contextlib import ExitStack, asynccontextmanager, closing

import pytest
import uvloop
from aiohttp import web

from pipeline.config.settings import Http, Settings
from pipeline.runtime.worker_options import HTTP, WorkerOptions
from pipeline.serving import connections
from pipeline.serving.bodies import body_of
from pipeline.serving.listening import listen
from pipeline.serving.middleware import answer, guarded
from pipeline.system.fork_server import ForkServer

HEAD = b"POST /size HTTP/1.1\r\nHost: localhost\r\n"
CALL = HEAD + b"Content-Length: 2\r\n\r\n{}"
UNFINISHED = {"silent": b"", "half its headers": HEAD, "half its body": CALL[:-1]}


def test_more_idle_connections_than_the_process_may_have_files_keep_no_caller_out():
    with ExitStack() as stack:
        listener = stack.enter_context(listen(Http(port=0)))
        limited = ["sh", "-c", 'ulimit -n 128; exec "$@"', "sh", sys.executable, "-m", "pipeline.agents"]
        server = ForkServer(
            limited, WorkerOptions(Settings(), listener=listener.fileno()).encode(), None, [listener.fileno()]
        )
        stack.callback(server.close, 10)
        server.start(HTTP)

        def status_on(caller):
            caller.request("GET", "/healthz")
            with caller.getresponse() as response:
                response.read()
                return response.status

        def connect():
            return stack.enter_context(closing(http.client.HTTPConnection(*listener.getsockname(), timeout=30)))

        regular = connect()
        for start in [*UNFINISHED.values(), CALL] * 3:
            for _ in range(30):
                stack.enter_context(socket.create_connection(listener.getsockname())).sendall(start)
            assert (status_on(connect()), status_on(regular)) == (200, 200)


class Server:
    def __init__(self):
        self.may_answer, self.has_a_call, self.writers = asyncio.Event(), asyncio.Event(), []
        self.may_answer.set()

    async def size(self, request):
        body = await body_of(request)
        self.has_a_call.set()
        await self.may_answer.wait()
        return answer({"size": len(body), "padding": "x" * int(request.headers.get("Padding", 0))})

    async def send(self, data):
        reader, writer = await asyncio.open_connection(*self.address)
        writer.write(data)
        self.writers.append(writer)
        return reader, writer


@asynccontextmanager
async def serving():
    server = Server()
    with listen(Http(port=0)) as listener:
        server.address, app = listener.getsockname(), guarded(Http(), [web.post("/size", server.size)])
        async with asyncio.timeout(30), connections.accepting(app, listener, last_calls_s=0.1) as server.connections:
            yield server
            for writer in server.writers:
                writer.transport.abort()


async def status_of(reader):
    return int((await reader.readuntil(b"}"))[9:12])


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "ARRIVE_WITHIN_S", 0.3)
    monkeypatch.setattr(connections, "_SWEEP_EVERY_S", 0.02)


@pytest.mark.parametrize("start", [HEAD + b"Slow: ", HEAD + b"Content-Length: 99999\r\n\r\n"], ids=["headers", "body"])
def test_a_call_that_drips_is_told_that_it_took_too_long(impatient, start):
    async def run():
        async with serving() as server:
            reader, writer = await server.send(start)
            status = asyncio.ensure_future(status_of(reader))
            while not (await asyncio.wait([status], timeout=0.07))[0]:
                writer.write(b"x")
            assert status.result() == 408

    uvloop.run(run())


def test_a_silent_connection_is_closed_but_not_one_that_is_kept_alive_or_being_answered(impatient, monkeypatch):
    async def run():
        async with serving() as server:
            kept, to_kept = await server.send(CALL)
            assert await status_of(kept) == 200
            server.may_answer.clear()
            waiting, _ = await server.send(CALL)
            silent, _ = await server.send(b"")
            assert await silent.read() == b""
            server.may_answer.set()
            assert await status_of(waiting) == 200

            monkeypatch.setattr(connections, "IDLE_S", 0.1)
            to_kept.write(CALL)
            assert await status_of(kept) == 200
            assert await kept.read() == b""

    uvloop.run(run())


def test_room_is_never_made_at_the_cost_of_a_call_that_is_being_answered(monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 2)

    async def run():
        async with serving() as server:
            server.may_answer.clear()
            waiting, _ = await server.send(CALL)
            await server.has_a_call.wait()
            older, _ = await server.send(b"")
            newer, _ = await server.send(CALL)
            assert await older.read() == b""
            server.may_answer.set()
            assert (await status_of(waiting), await status_of(newer)) == (200, 200)

    uvloop.run(run())


def test_unfinished_calls_take_bounded_memory_and_the_oldest_gives_way(monkeypatch):
    monkeypatch.setattr(connections, "MAX_ARRIVING_BYTES", 2500)
    nearly = HEAD + b"Content-Length: 1001\r\n\r\n" + b" " * 1000

    async def run():
        async with serving() as server:
            idle, to_idle = await server.send(CALL)
            assert await status_of(idle) == 200
            (oldest, _), *others = [await server.send(nearly) for _ in range(3)]
            assert await status_of(oldest) == 503
            to_idle.write(CALL)
            for _, writer in others:
                writer.write(b" ")
            assert [await status_of(reader) for reader in (idle, *dict(others))] == [200] * 3

    uvloop.run(run())


@pytest.mark.parametrize("header", [b"", b"Connection: close\r\n"], ids=["kept alive", "closing"])
def test_a_caller_that_never_reads_its_answer_loses_its_connection(impatient, monkeypatch, header):
    monkeypatch.setattr(connections, "IDLE_S", 0.1)

    async def run():
        async with serving() as server:
            await server.send(HEAD + header + b"Padding: 20000000\r\n\r\n")
            await server.has_a_call.wait()
            while len(server.connections):
                await asyncio.sleep(0.02)

    uvloop.run(run())

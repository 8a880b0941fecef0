"""Starts processes by forking one that has already imported their code.

Importing numba and Faust takes over a second, so a worker does it once and not in each of its roles. The worker cannot
fork them itself, because it has Kafka clients, and forking a process with threads is unsafe. The standard library's
fork server is not used, because its processes outlive a parent that is killed.
"""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import IO

from setproctitle import setproctitle

from pipeline.system.processes import spawn, stop
from pipeline.system.tether import die_with

log = logging.getLogger(__name__)

_KILLING_S = 5.0

TITLE = "pctr: "
"""In `ps`, each process is shown as this and its name."""


class ForkServer:
    """Runs `command`, a program that calls `serve`. If that dies, so do its processes, and `start` runs it again."""

    def __init__(self, command: Sequence[str], setup: bytes, logs: IO[bytes] | None, fds: Sequence[int] = ()) -> None:
        self._command, self._setup, self._logs, self._fds = command, setup, logs, fds
        self._server: subprocess.Popen[bytes] | None = None
        self.running: set[str] = set()
        """The names of the processes that have been started, and that `exits` has not yet reported."""

    def start(self, name: str) -> None:
        # If the server has just died, `exits` reports this process with the others.
        with suppress(ConnectionError):
            if self._server is None:
                self._spawn()
            self._connection.send(name)
        self.running.add(name)

    def exits(self) -> dict[str, int]:
        """Returns the exit status of each process that has ended since the last call. A signal's is negative."""
        statuses: dict[str, int] = {}
        try:
            while self._server and self._connection.poll():
                name, statuses[name] = self._connection.recv()
        except EOFError, ConnectionError:
            assert self._server
            statuses = dict.fromkeys(self.running, self._server.wait()) | statuses
            self.close(0)
        self.running -= statuses.keys()
        return statuses

    def close(self, grace_s: float) -> None:
        """Sends SIGTERM to every process, and SIGKILL to those that are left after `grace_s`."""
        if self._server:
            with self._connection:
                with suppress(ConnectionError):
                    self._connection.send(grace_s)
                # The connection stays open meanwhile, because closing it with reports unread would reset it.
                stop([self._server], grace_s + _KILLING_S)
            self._server = None

    def _spawn(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._server = spawn(
                [*self._command, str(theirs.fileno())],
                ignore_ctrl_c=True,
                stdin=subprocess.DEVNULL,
                stdout=self._logs or sys.stderr,
                stderr=self._logs,
                pass_fds=[theirs.fileno(), *self._fds],
            )
        self._connection.send_bytes(self._setup)


def serve(prepare: Callable[[bytes], Callable[[str], object]]) -> None:
    """Runs the fork server until it is told to stop.

    `prepare` takes the `setup`, and returns the function that each process runs with its name.
    """
    connection, server = Connection(int(sys.argv[-1])), os.getpid()
    run = prepare(connection.recv_bytes())
    setproctitle(f"{TITLE}fork server")

    def run_child(name: str) -> None:
        die_with(server)
        connection.close()
        setproctitle(TITLE + name)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        run(name)

    # The server has to outlast its processes, so it stops only when it is sent a grace period.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    children: list[BaseProcess] = []
    deadline = 0.0
    with suppress(EOFError, ConnectionError):
        while True:
            ready = wait([connection, *(child.sentinel for child in children)])
            for child in [child for child in children if child.sentinel in ready]:
                child.join()
                children.remove(child)
                connection.send((child.name, child.exitcode))
            if connection in ready:
                if not isinstance(name := connection.recv(), str):
                    deadline = time.monotonic() + name
                    break
                child = multiprocessing.get_context("fork").Process(target=run_child, name=name, args=[name])
                try:
                    child.start()
                    children.append(child)
                except OSError as error:
                    log.error("Could not start %s: %s.", name, error.strerror)
                    connection.send((name, 1))
    for child in children:
        child.terminate()
    for child in children:
        child.join(max(0.0, deadline - time.monotonic()))
        child.kill()
        child.join()

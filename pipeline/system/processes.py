"""Child processes that never outlive their parent."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"

_TETHER = Path(__file__).with_name("tether.py")
# Linux kills a tethered child when the thread that started it ends, so one lasting thread starts them all.
_starter = ThreadPoolExecutor(1, thread_name_prefix="spawn")


def spawn(args: Sequence[str | Path], *, ignore_ctrl_c: bool = False, **popen_kwargs: Any) -> subprocess.Popen[Any]:
    """Starts a child in this process group. It is killed when this process ends, even by kill -9.

    A terminal sends Ctrl-C to the whole group. With `ignore_ctrl_c` the child runs on until it is stopped in its turn.
    """
    tether = [sys.executable, "-I", "-S", str(_TETHER), str(os.getpid()), "ignore" if ignore_ctrl_c else "obey"]
    return _starter.submit(lambda: subprocess.Popen([*tether, *args], **popen_kwargs)).result()


def stop(processes: Iterable[subprocess.Popen[Any]], grace_s: float) -> None:
    """Sends SIGTERM to all, and SIGKILL to those left after `grace_s`, or at once if interrupted."""
    children = list(processes)
    deadline = time.monotonic() + grace_s
    try:
        for child in children:
            child.terminate()
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(max(0.0, deadline - time.monotonic()))
    finally:
        for child in children:
            child.kill()
        for child in children:
            child.wait()


def free_port() -> int:
    """Returns a loopback port that nothing listens on now."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


@contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Makes SIGTERM raise KeyboardInterrupt, so that it cleans up as Ctrl-C does. Use it in the main thread."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)

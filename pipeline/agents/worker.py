"""Supervises a worker's processes, one for each role and one for HTTP, and restarts any that dies."""

import fcntl
import logging
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from types import TracebackType
from typing import IO, Self

from pipeline.errors import PctrError
from pipeline.runtime.worker_options import EXIT_FATAL, EXIT_WITHOUT_KAFKA, HTTP, WorkerOptions, process_names
from pipeline.serving.listening import listen, url_of
from pipeline.system.fork_server import ForkServer

log = logging.getLogger(__name__)

_FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 60.0
_KAFKA_BACKOFF_S = 2.0
_MOST_DEATHS = 6
_HEALTHY_AFTER_S = 30.0
"""A role that has run this long starts its count of deaths again."""
_STOP_GRACE_S = 20.0
_LOCK = "lock"
# With -P, a folder named "pipeline" in the working directory is not taken for this package.
_COMMAND = (sys.executable, "-P", "-m", "pipeline.agents")


@dataclass
class _Child:
    starts_at: float = 0.0
    deaths: int = 0


class Worker:
    def __init__(self, roles: list[str], options: WorkerOptions, logs: IO[bytes] | None = None) -> None:
        self.holds_roles = False
        """While it is set, only HTTP is started."""
        self._options, self._logs = replace(options, roles=tuple(roles)), logs
        listens = options.settings.http.port is not None or "score" in roles or "monitor" in roles
        self._children = {name: _Child() for name in [HTTP] * listens + process_names(options.settings, roles)}
        self._resources = ExitStack()
        self.url: str | None = None
        self.outlasts_roles = "score" in roles and not options.ends
        """Whether it goes on answering calls, and restarting its roles, whatever becomes of them."""

    @property
    def has_run_before(self) -> bool:
        """Whether a worker has used this state folder before. Entering this one makes it true."""
        return any((Path(self._options.settings.state_dir) / name / _LOCK).exists() for name in self._children)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for role in self._children:
                stack.enter_context(_locked(Path(self._options.settings.state_dir) / role))
            if HTTP in self._children:
                # Held here, so that callers queue instead of being refused while the process restarts.
                listener = stack.enter_context(listen(self._options.settings.http))
                self._options, self.url = replace(self._options, listener=listener.fileno()), url_of(listener)
            fds = [] if self._options.listener is None else [self._options.listener]
            self._processes = ForkServer(_COMMAND, self._options.encode(), self._logs, fds)
            stack.callback(self._processes.close, _STOP_GRACE_S)
            self.tend()
            self._resources = stack.pop_all()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._resources.close()

    def tend(self) -> None:
        """Starts the roles that are not running, and raises if it gives up on one. Call it often."""
        now, exits = time.monotonic(), self._processes.exits()
        for role, child in self._children.items():
            status = exits.get(role)
            if status == EXIT_WITHOUT_KAFKA:
                child.starts_at = now + _KAFKA_BACKOFF_S
            elif status == EXIT_FATAL:
                self._back_off(role, child, "cannot go on, for the reason that it has logged", is_fatal=True)
            elif status is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                self._back_off(role, child, how)
            is_due = role not in self._processes.running and now >= child.starts_at
            if is_due and (role == HTTP or not self.holds_roles):
                try:
                    child.starts_at = now
                    self._processes.start(role)
                except OSError as error:
                    self._back_off(role, child, f"could not be started ({error})")

    def _back_off(self, role: str, child: _Child, how: str, *, is_fatal: bool = False) -> None:
        now = time.monotonic()
        deaths = 1 + (child.deaths if now - child.starts_at < _HEALTHY_AFTER_S else 0)
        child.deaths = max(deaths, _MOST_DEATHS if is_fatal else 0)
        backoff_s = min(_FIRST_BACKOFF_S * 2 ** min(child.deaths - 1, 16), _LONGEST_BACKOFF_S)
        child.starts_at = now + backoff_s
        trouble = f"The {role} role {how if is_fatal else f'has died {deaths} times in a row'}."
        if child.deaths < _MOST_DEATHS:
            log.warning("The %s role %s. Restarting it in %g s.", role, how, backoff_s)
        elif self.outlasts_roles and role != HTTP:
            log.error("%s Calls are still answered. Restarting it in %g s.", trouble, backoff_s)
        else:
            raise PctrError(trouble if is_fatal else f"{trouble} Giving up.")


def _locked(folder: Path) -> IO[str]:
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    file = (folder / _LOCK).open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise PctrError(f"Another worker is using {folder.parent}. Give each its own --state-dir.") from None
    return file

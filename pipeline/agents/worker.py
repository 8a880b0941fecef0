"""A worker: a process for each of its roles and one for HTTP, each restarted when it dies."""

import fcntl
import logging
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import TracebackType
from typing import IO, Self

from pipeline.errors import PctrError
from pipeline.runtime.worker_options import EXIT_FATAL, EXIT_WITHOUT_KAFKA, HTTP, WorkerOptions, process_names
from pipeline.serving.listening import listen, url_of
from pipeline.system.processes import spawn, stop

log = logging.getLogger(__name__)

_FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 60.0
_KAFKA_BACKOFF_S = 2.0
_MOST_DEATHS = 6
_HEALTHY_AFTER_S = 30.0
"""A role that has run this long starts its count of deaths again."""
_STOP_GRACE_S = 20.0
_LOCK = "lock"


@dataclass
class _Child:
    process: subprocess.Popen[bytes] | None = None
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
        """Whether the state folder holds something of an earlier start's. Ask before entering."""
        return any((Path(self._options.settings.state_dir) / name / _LOCK).exists() for name in self._children)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for role in self._children:
                stack.enter_context(_locked(Path(self._options.settings.state_dir) / role))
            if HTTP in self._children:
                # Held here, so that callers queue instead of being refused while the process restarts.
                listener = stack.enter_context(listen(self._options.settings.http))
                self._options, self.url = replace(self._options, listener=listener.fileno()), url_of(listener)
            stack.callback(self._stop)
            self.tend()
            self._resources = stack.pop_all()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._resources.close()

    def tend(self) -> None:
        """Call often. Starts the roles that are not running, and raises if it gives up on one."""
        now = time.monotonic()
        for role, child in self._children.items():
            status = child.process.poll() if child.process else None
            if status == EXIT_WITHOUT_KAFKA:
                child.process, child.starts_at = None, now + _KAFKA_BACKOFF_S
            elif status == EXIT_FATAL:
                self._put_off(role, child, "cannot go on, for the reason that it has logged", is_hopeless=True)
            elif status is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                self._put_off(role, child, how)
            if child.process is None and now >= child.starts_at and (role == HTTP or not self.holds_roles):
                try:
                    self._start(role, child)
                except OSError as error:
                    self._put_off(role, child, f"could not be started ({error})")

    def _put_off(self, role: str, child: _Child, how: str, *, is_hopeless: bool = False) -> None:
        now = time.monotonic()
        deaths = 1 + (child.deaths if now - child.starts_at < _HEALTHY_AFTER_S else 0)
        child.deaths = max(deaths, _MOST_DEATHS if is_hopeless else 0)
        backoff_s = min(_FIRST_BACKOFF_S * 2 ** min(child.deaths - 1, 16), _LONGEST_BACKOFF_S)
        child.process, child.starts_at = None, now + backoff_s
        trouble = f"The {role} role {how if is_hopeless else f'has died {deaths} times in a row'}."
        if child.deaths < _MOST_DEATHS:
            log.warning("The %s role %s. Restarting it in %g s.", role, how, backoff_s)
        elif self.outlasts_roles and role != HTTP:
            log.error("%s Calls are still answered. Restarting it in %g s.", trouble, backoff_s)
        else:
            raise PctrError(trouble if is_hopeless else f"{trouble} Giving up.")

    def _start(self, role: str, child: _Child) -> None:
        listener = self._options.listener if role == HTTP else None
        child.starts_at = time.monotonic()
        child.process = spawn(
            # -P, so that a folder named "pipeline" where the user stands is not taken for this package.
            [sys.executable, "-P", "-m", "pipeline.agents", role],
            ignore_ctrl_c=True,
            stdin=subprocess.PIPE,
            stdout=self._logs or sys.stderr,
            stderr=self._logs,
            pass_fds=() if listener is None else (listener,),
        )
        assert child.process.stdin
        with suppress(BrokenPipeError), child.process.stdin as pipe:
            pipe.write(self._options.encode())

    def _stop(self) -> None:
        stop([child.process for child in self._children.values() if child.process], _STOP_GRACE_S)


def _locked(folder: Path) -> IO[str]:
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    file = (folder / _LOCK).open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise PctrError(f"Another worker is using {folder.parent}. Give each its own --state-dir.") from None
    return file

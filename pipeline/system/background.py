"""A background thread that logs its failures and restarts its work."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)

_RETRY_S = 1.0
_LASTING_FAILURES = 3


class Background:
    """Runs `work` until it returns. Whatever it raises is logged, and it is then run again from its start."""

    def __init__(self, name: str, work: Callable[[], None]) -> None:
        self.closing = threading.Event()
        """Work that goes on for ever must return once this is set."""
        self.fault: str | None = None
        """The cause, while the work keeps failing with no `succeeded` in between."""
        self._work, self._failures = work, 0
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def succeeded(self) -> None:
        if self.fault:
            log.info("The %s thread works again.", self._thread.name)
        self._failures, self.fault = 0, None

    def close(self, wait_s: float = 0.0) -> None:
        self.closing.set()
        self._thread.join(wait_s)

    def _run(self) -> None:
        while not self.closing.is_set():
            try:
                self._work()
                return
            except Exception as error:
                self._failures += 1
                if self._failures <= _LASTING_FAILURES:
                    log.exception("The %s thread failed. Trying again every %g s.", self._thread.name, _RETRY_S)
                if self._failures >= _LASTING_FAILURES:
                    self.fault = type(error).__name__
            self.closing.wait(_RETRY_S)

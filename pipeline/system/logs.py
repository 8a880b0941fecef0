"""A worker's log, on standard error: lines of text, or a JSON object to a line."""

import json
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from types import TracebackType

from pipeline.config.settings import Settings
from pipeline.errors import PctrError

log = logging.getLogger("pipeline")

SUPERVISOR = "run"
"""The name of the process that `pctr run` itself is. As text, its lines are bare, like any command's."""


class _Json(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        written = datetime.fromtimestamp(record.created, UTC)
        entry = {
            "time": written.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "process": self._process,
            "pid": record.process,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure(settings: Settings, name: str) -> None:
    """Sets up logging for this process, including its warnings and the exceptions that nothing catches."""
    handler, is_debug = logging.StreamHandler(sys.stderr), settings.log_level == "debug"
    if settings.log_format == "json":
        handler.setFormatter(_Json(name))
    else:
        start = "" if name == SUPERVISOR else f"%(asctime)s {name}: "
        handler.setFormatter(logging.Formatter(f"{start}%(message)s", "%H:%M:%S"))
    # Faust and aiokafka log every retry as an error. What matters reaches the runtime, which says it once.
    logging.basicConfig(handlers=[handler], level=logging.INFO if is_debug else logging.CRITICAL, force=True)
    logging.getLogger("pipeline.runtime.faust_hooks").setLevel(logging.CRITICAL)
    log.setLevel(logging.DEBUG if is_debug else logging.INFO)

    logging.captureWarnings(True)
    logging.getLogger("py.warnings").setLevel(logging.WARNING)
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda died: _log_uncaught(died.exc_type, died.exc_value, died.exc_traceback)
    sys.unraisablehook = lambda lost: _log_uncaught(lost.exc_type, lost.exc_value, lost.exc_traceback)


@contextmanager
def supervising(settings: Settings) -> Iterator[None]:
    """Wraps all of `pctr run`, so that the error that ends it is in the log's format too."""
    configure(settings, SUPERVISOR)
    try:
        yield
    except (PctrError, OSError) as error:
        if settings.log_format == "text":
            raise
        log.error("%s", error)
        raise SystemExit(1) from None


def _log_uncaught(kind: type[BaseException], error: BaseException | None, trace: TracebackType | None) -> None:
    if not issubclass(kind, SystemExit):
        log.critical("Failed.", exc_info=(kind, error or kind(), trace))

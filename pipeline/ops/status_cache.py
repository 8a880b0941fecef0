"""The last known state of the pipeline, for the dashboard and /metrics.

It shares a process with /v1/score, and must answer when Kafka does not. So Kafka is read only when someone looks, in a
thread, and seldom enough to take a small share of the GIL. A look waits briefly for that, and then takes what there is.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import orjson

from pipeline.errors import PctrError
from pipeline.ops.health import assess, stale_ms
from pipeline.times import SECOND_MS, now_ms

log = logging.getLogger(__name__)

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 1.5, 5.0
_SHARE_OF_TIME = 0.005
"""Well under 1%, so that the calls that a reading delays are beyond the 99th percentile."""
_PATIENCE_S, _FIRST_PATIENCE_S = 0.5, 3.0
_SILENCE_MS = 10 * SECOND_MS
_LINGER_S = 150.0
"""How long the connections outlast the last look. It is more than any usual scrape interval."""


class StatusSource(Protocol):
    def now(self) -> dict[str, Any]: ...
    def history(self, span: str | None) -> dict[str, Any]: ...
    def close(self) -> None: ...


class StatusCache:
    def __init__(self, connect: Callable[[], StatusSource], report: Callable[[], Mapping[str, dict[str, Any]]]) -> None:
        """`report` says what this scorer serves, with no I/O."""
        self._connect, self._report = connect, report
        self._source: StatusSource | None = None
        self._status: dict[str, Any] = {}
        self._histories: dict[str | None, orjson.Fragment] = {}
        self._wanted: set[str | None] = set()
        self._error: str | None = None
        self._job: asyncio.Future[None] | None = None
        self._closer: asyncio.TimerHandle | None = None
        self._started_at = self._waits_until = self._due_at = 0.0

    async def look(self) -> dict[str, Any]:
        """What `pctr status --json` prints, and what this scorer serves."""
        loop = asyncio.get_running_loop()
        if not self._is_busy and time.monotonic() >= self._due_at:
            self._started_at = time.monotonic()
            self._waits_until = self._started_at + (_PATIENCE_S if self._source else _FIRST_PATIENCE_S)
            spans, self._wanted = self._wanted, set()
            self._job = loop.run_in_executor(None, self._read, spans)
        if self._closer:
            self._closer.cancel()
        self._closer = loop.call_later(_LINGER_S, self._let_go)
        if self._job and self._is_busy and not self._trouble(self._report()):
            await asyncio.wait([self._job], timeout=max(0, self._waits_until - time.monotonic()))
        return self._known()

    async def look_back(self, span: str | None) -> dict[str, Any]:
        """With the monitor's figures over that span as `history`, already encoded."""
        self._wanted.add(span)
        if span not in self._histories and not self._error:
            self._due_at = 0.0
        return await self.look() | {"history": self._histories.get(span)}

    @property
    def _is_busy(self) -> bool:
        return bool(self._job and not self._job.done())

    def _known(self) -> dict[str, Any]:
        report = self._report()
        status = self._status | {"now_ms": now_ms(), "kafka_error": self._trouble(report)}
        report = {model: each | _unheard(model, each, status) for model, each in report.items()}
        status["serving"] = {model: each | {"stale_ms": stale_ms(each, status)} for model, each in report.items()}
        return {"health": assess(status), **status}

    def _trouble(self, report: Mapping[str, dict[str, Any]]) -> str | None:
        """A reading takes a long time to fail, and the scorer may know sooner."""
        if self._error or not self._is_busy:
            return self._error
        silences_ms = [now_ms() - each["answered_ms"] for each in report.values() if each["answered_ms"]]
        silence_ms = max([(time.monotonic() - self._started_at) * SECOND_MS, *silences_ms])
        if silence_ms < _SILENCE_MS:
            return None
        return f"Kafka has not answered for {silence_ms / SECOND_MS:.0f} s. Check the brokers, and the way to them."

    def _read(self, spans: set[str | None]) -> None:
        pause_s = _SHORTEST_PAUSE_S
        try:
            was_connected, started_s = self._source is not None, time.thread_time()
            source = self._source = self._source or self._connect()
            self._status, self._error = source.now(), None
            fresh = {span: orjson.Fragment(orjson.dumps(source.history(span))) for span in spans}
            self._histories = self._histories | fresh
            if was_connected:
                pause_s = min(max(pause_s, (time.thread_time() - started_s) / _SHARE_OF_TIME), _LONGEST_PAUSE_S)
        except PctrError as error:
            self._error = str(error)
            self._close()
        except Exception:
            if not self._error:
                log.exception("Cannot read the pipeline's status.")
            self._error = "Reading the pipeline's status failed. This worker's log has the traceback."
            self._close()
        self._due_at = time.monotonic() + pause_s

    def _let_go(self) -> None:
        """An idle consumer goes on fetching."""
        loop = asyncio.get_running_loop()
        if self._is_busy:
            self._closer = loop.call_later(_LINGER_S, self._let_go)
        else:
            self._started_at, self._job = time.monotonic(), loop.run_in_executor(None, self._close)

    def _close(self) -> None:
        source, self._source = self._source, None
        if source:
            source.close()


def _unheard(model: str, served: Mapping[str, Any], status: Mapping[str, Any]) -> dict[str, Any]:
    """What the scorer does not know yet. One whose thread has failed or hangs would take itself to be up to date."""
    manifest = status.get("models", {}).get(model)
    if not manifest or manifest["version"] <= served["newest"]:
        return {}
    newest = {"newest": manifest["version"], "newest_published_ms": manifest["published_ms"], "held": manifest["held"]}
    return newest | {"pinned": status["pins"].get(model)}

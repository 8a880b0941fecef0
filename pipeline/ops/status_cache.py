"""Keeps the last known status of the pipeline, for the dashboard and /metrics.

It shares a process with /v1/score, and must answer when Kafka does not. So Kafka is read only on demand, in a thread,
and seldom enough to hold the GIL very little. A caller waits briefly for that reading, and then gets the cached one.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from typing import Protocol

import msgspec
from msgspec.structs import replace

from pipeline.errors import PctrError
from pipeline.ops.health import assess
from pipeline.ops.status_types import KafkaStatus, MonitorHistory, ServingStatus, StatusReport
from pipeline.times import SECOND_MS, now_ms

log = logging.getLogger(__name__)

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 1.5, 5.0
_CPU_FRACTION = 0.005
"""This is well under 1%, so that the calls that a reading delays are beyond the 99th percentile."""
_WAIT_S, _FIRST_WAIT_S = 0.5, 3.0
_SILENCE_MS = 10 * SECOND_MS
_LINGER_S = 150.0
"""How long the connections stay open after the last call. It is more than any usual scrape interval."""


class StatusSource(Protocol):
    def read(self) -> KafkaStatus: ...
    def history(self, span: str | None) -> MonitorHistory: ...
    def close(self) -> None: ...


class StatusCache:
    def __init__(self, connect: Callable[[], StatusSource], serving: Callable[[], Mapping[str, ServingStatus]]) -> None:
        """`serving` returns what this scorer serves, and must do no I/O."""
        self._connect, self._serving = connect, serving
        self._source: StatusSource | None = None
        self._status: KafkaStatus | None = None
        self._histories: dict[str | None, msgspec.Raw] = {}
        self._wanted_spans: set[str | None] = set()
        self._error: str | None = None
        self._job: asyncio.Future[None] | None = None
        self._closer: asyncio.TimerHandle | None = None
        self._started_at = self._waits_until = self._due_at = 0.0

    async def report(self) -> StatusReport:
        loop = asyncio.get_running_loop()
        if not self._is_busy and time.monotonic() >= self._due_at:
            self._started_at = time.monotonic()
            self._waits_until = self._started_at + (_WAIT_S if self._source else _FIRST_WAIT_S)
            spans, self._wanted_spans = self._wanted_spans, set()
            self._job = loop.run_in_executor(None, self._read, spans)
        if self._closer:
            self._closer.cancel()
        self._closer = loop.call_later(_LINGER_S, self._close_when_idle)
        if self._job and self._is_busy and not self._kafka_error(self._serving()):
            await asyncio.wait([self._job], timeout=max(0, self._waits_until - time.monotonic()))
        serving = self._serving()
        report = StatusReport(now_ms(), self._status, self._kafka_error(serving))
        report.serving = {model: _with_staleness(model, served, report) for model, served in serving.items()}
        return assess(report)

    async def report_and_history(self, span: str | None) -> tuple[StatusReport, msgspec.Raw | None]:
        """Also returns the `MonitorHistory` of that span as JSON, once it has been read."""
        self._wanted_spans.add(span)
        if span not in self._histories and not self._error:
            self._due_at = 0.0
        return await self.report(), self._histories.get(span)

    @property
    def _is_busy(self) -> bool:
        return bool(self._job and not self._job.done())

    def _kafka_error(self, serving: Mapping[str, ServingStatus]) -> str | None:
        """A reading is slow to fail, so it is also an error if Kafka leaves it or the scorer unanswered for 10 s."""
        if self._error or not self._is_busy:
            return self._error
        silences_ms = [now_ms() - each.answered_ms for each in serving.values() if each.answered_ms]
        silence_ms = max([(time.monotonic() - self._started_at) * SECOND_MS, *silences_ms])
        if silence_ms < _SILENCE_MS:
            return None
        return f"Kafka has not answered for {silence_ms / SECOND_MS:.0f} s. Check the brokers, and the way to them."

    def _read(self, spans: set[str | None]) -> None:
        pause_s = _SHORTEST_PAUSE_S
        try:
            was_connected, started_s = self._source is not None, time.thread_time()
            source = self._source = self._source or self._connect()
            self._status, self._error = source.read(), None
            fresh = {span: msgspec.Raw(msgspec.json.encode(source.history(span))) for span in spans}
            self._histories = self._histories | fresh
            if was_connected:
                pause_s = min(max(pause_s, (time.thread_time() - started_s) / _CPU_FRACTION), _LONGEST_PAUSE_S)
        except PctrError as error:
            self._error = str(error)
            self._close()
        except Exception:
            if not self._error:
                log.exception("Cannot read the pipeline's status.")
            self._error = "Reading the pipeline's status failed. This worker's log has the traceback."
            self._close()
        self._due_at = time.monotonic() + pause_s

    def _close_when_idle(self) -> None:
        """Closes the connections, because an idle consumer goes on fetching."""
        loop = asyncio.get_running_loop()
        if self._is_busy:
            self._closer = loop.call_later(_LINGER_S, self._close_when_idle)
        else:
            self._started_at, self._job = time.monotonic(), loop.run_in_executor(None, self._close)

    def _close(self) -> None:
        source, self._source = self._source, None
        if source:
            source.close()


def _with_staleness(model: str, served: ServingStatus, report: StatusReport) -> ServingStatus:
    # A scorer whose thread has failed or hangs takes itself to be up to date, so Kafka says which version is newest.
    if report.kafka and (newest := report.kafka.models.get(model)) and newest.version > served.newest:
        served = replace(served, newest=newest.version, newest_published_ms=newest.published_ms)
        served.held, served.pinned = newest.held, report.kafka.pins.get(model)
    is_newest = served.version >= served.newest and not report.kafka_error
    published_ms = served.published_ms or served.newest_published_ms
    return replace(served, stale_ms=0 if is_newest or not published_ms else max(0, report.now_ms - published_ms))

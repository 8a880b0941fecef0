"""The join's two clocks, worked out from what ingest says of the input partitions.

Release orders events. It follows the slowest partition. One that is quiet is credited with the progress that others
had made shortly before it was last seen to be quiet, so an old report of quiet releases nothing that came after it.

Expiry drops state. It follows the slowest partition too, but a quiet one is credited only with the progress of its own
topic, since last week's topics may be loaded one after another.
A topic that is empty or has stopped holds it back for one window of wall time, and no longer.
"""

from typing import NamedTuple

import msgspec

from pipeline.events import ENGAGEMENTS
from pipeline.join.joiner import Limits, retention_ms
from pipeline.join.sources import QUIET_MS
from pipeline.kernels import Array
from pipeline.settings import Join
from pipeline.streams import STREAMS
from pipeline.times import NEVER

_HISTORY_STEP_MS = 50
_HISTORY_LENGTH = 64
_AGEING_STEPS = 8


class Report(msgspec.Struct, array_like=True):
    """A row of SOURCE, and what the join has credited it with."""

    stream: int
    partition: int
    offset: int
    progress_ms: int
    reach_ms: int
    low_ms: int
    read_ms: int
    quiet_ms: int
    credit_ms: int = NEVER
    low_credit_ms: int = NEVER

    @property
    def expiry_ms(self) -> int:
        return self.low_ms if self.quiet_ms == NEVER else max(self.low_ms, self.low_credit_ms)


class _Moment(NamedTuple):
    """The furthest that any partition had got, by a time on the wall."""

    read_ms: int
    progress_ms: int
    lows_ms: list[int]
    """For each topic."""


class Saved(msgspec.Struct):
    partition_counts: list[int] = []
    reports: list[Report] = []
    ageing: list[tuple[int, int]] = []
    """Wall times, each with where requests and impressions had got to by then."""


class Clocks:
    def __init__(self, settings: Join, saved: Saved) -> None:
        self._disorder_ms, self._retention_ms = settings.max_disorder, retention_ms(settings)
        self._partition_counts = saved.partition_counts or [1] * len(STREAMS)
        self._reports = {(report.stream, report.partition): report for report in saved.reports}
        self._ageing = saved.ageing
        self._history: list[_Moment] = []

    def saved(self) -> Saved:
        return Saved(self._partition_counts, list(self._reports.values()), self._ageing)

    def hear(self, partition_counts: Array, sources: Array) -> None:
        self._partition_counts = list(map(max, self._partition_counts, partition_counts.tolist()))
        for row in sources.tolist():
            report = Report(*row)
            known = self._reports.get((report.stream, report.partition))
            if known:
                # A worker that has lost the partition may still report on it.
                if (report.offset, report.quiet_ms) <= (known.offset, known.quiet_ms):
                    continue
                report.credit_ms, report.low_credit_ms = known.credit_ms, known.low_credit_ms
            self._reports[report.stream, report.partition] = report

    @property
    def is_quiet(self) -> bool:
        """Whether every partition has been seen to be quiet since anything was last read."""
        reports = self._reports.values()
        if len(reports) < sum(self._partition_counts):
            return False
        return min(report.quiet_ms for report in reports) - QUIET_MS >= max(report.read_ms for report in reports)

    def limits(self) -> Limits:
        reports = self._reports.values()
        turn = 2 * sum(report.offset for report in reports)
        if len(reports) < sum(self._partition_counts):
            return Limits(NEVER, NEVER, turn, quiet=False)
        self._credit_quiet_partitions()
        last_read_ms = max(report.read_ms for report in reports)
        if quiet := self.is_quiet:
            release_ms = max(report.reach_ms for report in reports)
        else:
            # An event at the very limit of the allowed disorder may still come.
            release_ms = min(max(report.progress_ms, report.credit_ms) for report in reports) - self._disorder_ms - 1
        return Limits(max(release_ms, NEVER), self._expiry_ms(last_read_ms), turn, quiet)

    def _credit_quiet_partitions(self) -> None:
        reports = self._reports.values()
        latest = _Moment(
            max(report.read_ms for report in reports),
            max(report.progress_ms for report in reports),
            [max((report.low_ms for report in topic), default=NEVER) for topic in self._topics()],
        )
        if len(self._history) > 1 and latest.read_ms < self._history[-2].read_ms + _HISTORY_STEP_MS:
            self._history.pop()
        if not self._history or latest != self._history[-1]:
            self._history = [*self._history[1 - _HISTORY_LENGTH :], latest]
        for report in reports:
            for moment in reversed(self._history if report.quiet_ms != NEVER else ()):
                if moment.read_ms <= report.quiet_ms - QUIET_MS:
                    report.credit_ms = max(report.credit_ms, moment.progress_ms)
                    report.low_credit_ms = moment.lows_ms[report.stream]
                    break

    def _topics(self) -> list[list[Report]]:
        reports = self._reports.values()
        return [[report for report in reports if report.stream == stream] for stream in range(len(STREAMS))]

    def _expiry_ms(self, now_ms: int) -> int:
        lows = [min((report.expiry_ms for report in topic), default=NEVER) for topic in self._topics()]
        if not self._ageing or now_ms >= self._ageing[-1][0] + self._retention_ms // _AGEING_STEPS:
            self._ageing = [*self._ageing[-2 * _AGEING_STEPS :], (now_ms, max(lows[:ENGAGEMENTS]))]
        aged = [low_ms for then_ms, low_ms in self._ageing if then_ms <= now_ms - self._retention_ms]
        return max([min(lows), *aged[-1:]])

"""Computes the join's two watermarks from what ingest reports of the input partitions.

The *release* watermark puts events in order, and follows the slowest partition. An idle partition is credited with the
progress that the others had made shortly before it was last seen to be idle, so an old heartbeat releases nothing that
came after it. The watermark does not pass an input that is behind (see `behind`). While traffic flows it is also slow
to pass the latest engagement, so that engagements which stop for a while are still learned in order.

The *expiry* watermark drops state. It follows the slowest partition too, but an idle one is credited only with the
progress of its own topic, because last week's topics may be loaded one after another.

An input that is empty or behind holds either watermark back for one window of wall time, and no longer.

A *turn* orders the events that are joined late. It is twice the sum of the input offsets that the join has seen, and an
epoch is named by its wall time, so all partitions agree on both once the input stops.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pipeline.config.settings import Join
from pipeline.config.streams import STREAMS
from pipeline.join.joiner import JoinBounds, retention_ms
from pipeline.join.progress import IDLE_MS, SOURCE, is_current
from pipeline.native.kernels import Array
from pipeline.times import FOREVER, NEVER
from pipeline.types.events import ENGAGEMENTS

_HISTORY_STEP_MS = 50
_HISTORY_LENGTH = 200
_JUDGING_MS = 8000
"""Long enough for ingest to find that engagements are behind, and short enough to be within the history."""
_AGEING_STEPS = 8


class InputProgress(msgspec.Struct, array_like=True):
    """The latest report of an input partition (a row of SOURCE), and the progress credited to it while idle."""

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
    epoch: int = 0
    latest_ms: int = NEVER
    hold_ms: int = FOREVER
    is_final: int = False

    def passed_ms(self, aged_ms: int) -> int:
        """Returns the time up to which this input needs no wait. If it is behind, that is at least `aged_ms`."""
        return max(self.progress_ms, self.credit_ms, NEVER if self.hold_ms == FOREVER else aged_ms)

    @property
    def expiry_ms(self) -> int:
        return self.low_ms if self.quiet_ms == NEVER else max(self.low_ms, self.low_credit_ms)


_FIELDS = SOURCE.names or ()


class _Moment(NamedTuple):
    """The furthest that any partition had got at a wall time."""

    read_ms: int
    reach_ms: int
    lows_ms: list[int]
    """The highest `low_ms` of each topic."""


class WatermarkState(msgspec.Struct):
    partition_counts: list[int] = []
    reports: list[InputProgress] = []
    ageing: list[tuple[int, int]] = []
    """Wall times, each with where requests and impressions had got to by then."""


class Watermarks:
    def __init__(self, settings: Join, saved: WatermarkState) -> None:
        self._disorder_ms, self._retention_ms = settings.max_disorder, retention_ms(settings)
        self._partition_counts = saved.partition_counts or [1] * len(STREAMS)
        self._reports = {(report.stream, report.partition): report for report in saved.reports}
        self._ageing = saved.ageing
        self._history: list[_Moment] = []
        self._label_window_ms, self._idle_period_ms = settings.label_window, max(IDLE_MS, settings.max_disorder)
        self._epoch = max((report.epoch for report in saved.reports), default=0)
        self.waiting_ms: dict[str, int] = {}
        """The event time that each stream had reached at the last `bounds`, for those that are waited for."""

    def saved(self) -> WatermarkState:
        return WatermarkState(self._partition_counts, list(self._reports.values()), self._ageing)

    def observe(self, partition_counts: Array, sources: Array) -> None:
        self._partition_counts = list(map(max, self._partition_counts, partition_counts.tolist(), strict=True))
        for row in sources.tolist():
            report = InputProgress(**dict(zip(_FIELDS, row, strict=True)))
            known = self._reports.get((report.stream, report.partition))
            if known:
                # A worker that has lost the partition may still report on it.
                if (report.offset, report.quiet_ms) < (known.offset, known.quiet_ms):
                    continue
                report.credit_ms, report.low_credit_ms = known.credit_ms, known.low_credit_ms
            self._reports[report.stream, report.partition] = report
            if report.epoch > self._epoch:
                self._epoch, self._history = report.epoch, []
                for each in self._reports.values():
                    each.credit_ms = each.low_credit_ms = NEVER

    @property
    def is_idle(self) -> bool:
        """Whether every partition has been seen to be idle, long enough after anything was last read."""
        reports = self._reports.values()
        if len(reports) < sum(self._partition_counts):
            return False
        since_ms = min(report.quiet_ms - (IDLE_MS if report.is_final else self._idle_period_ms) for report in reports)
        return since_ms >= max(report.read_ms for report in reports)

    def bounds(self) -> JoinBounds:
        reports: Collection[InputProgress] = self._reports.values()
        turn = 2 * sum(report.offset for report in reports)
        if len(reports) < sum(self._partition_counts):
            return JoinBounds(NEVER, NEVER, turn, idle=False, epoch=self._epoch)
        self._credit_idle_partitions()
        reports = list(map(self._in_epoch, reports))
        reach_ms, lows_ms = max(report.reach_ms for report in reports), _by_topic(min, reports, "expiry_ms")
        now_ms, holds_ms = max(report.read_ms for report in reports), _by_topic(min, reports, "hold_ms")
        current_ms = _by_topic(min, [report for report in reports if report.hold_ms == FOREVER], "expiry_ms")
        aged_ms, idle = self._aged_ms(now_ms, max(current_ms[:ENGAGEMENTS])), self.is_idle
        waits = zip(STREAMS, holds_ms, strict=True)
        self.waiting_ms = {stream: time_ms for stream, time_ms in waits if max(time_ms, aged_ms) < reach_ms}
        release_ms = min(reach_ms if idle else self._flowing_ms(reports, aged_ms), max(min(holds_ms), aged_ms))
        # Nothing expires by a time that is still to come.
        expiry_ms = min(max(min(lows_ms), aged_ms), now_ms)
        return JoinBounds(max(release_ms, NEVER), expiry_ms, turn, idle and not self.waiting_ms, self._epoch)

    def _flowing_ms(self, reports: Collection[InputProgress], aged_ms: int) -> int:
        # An event at the very limit of the allowed disorder may still come.
        passed_ms = min(report.passed_ms(aged_ms) for report in reports) - self._disorder_ms - 1
        clicks = [report for report in reports if report.stream == ENGAGEMENTS]
        judged = self._moment_by(min(report.quiet_ms for report in clicks) - _JUDGING_MS)
        return min(passed_ms, max(*(report.latest_ms for report in clicks), judged.reach_ms if judged else NEVER))

    def _in_epoch(self, report: InputProgress) -> InputProgress:
        if is_current(report.epoch, report.read_ms, self._epoch, self._label_window_ms):
            return report
        return replace(report, progress_ms=NEVER, reach_ms=NEVER, low_ms=NEVER, latest_ms=NEVER)

    def _credit_idle_partitions(self) -> None:
        reports = self._reports.values()
        current = list(map(self._in_epoch, reports))
        latest = _Moment(
            max(report.read_ms for report in reports),
            max(report.reach_ms for report in current),
            _by_topic(max, current, "low_ms"),
        )
        if len(self._history) > 1 and latest.read_ms < self._history[-2].read_ms + _HISTORY_STEP_MS:
            self._history.pop()
        if not self._history or latest != self._history[-1]:
            self._history = [*self._history[1 - _HISTORY_LENGTH :], latest]
        for report in reports:
            if report.quiet_ms != NEVER and (moment := self._moment_by(report.quiet_ms - IDLE_MS)):
                report.credit_ms = max(report.credit_ms, min(moment.reach_ms, report.hold_ms))
                report.low_credit_ms = moment.lows_ms[report.stream]

    def _moment_by(self, read_ms: int) -> _Moment | None:
        return next((moment for moment in reversed(self._history) if moment.read_ms <= read_ms), None)

    def _aged_ms(self, now_ms: int, present_ms: int) -> int:
        """Returns the event time that the traffic had reached one window ago, or its lowest since then."""
        if not self._ageing or now_ms >= self._ageing[-1][0] + self._retention_ms // _AGEING_STEPS:
            self._ageing = [*self._ageing[-2 * _AGEING_STEPS :], (now_ms, present_ms)]
        aged = sum(then_ms <= now_ms - self._retention_ms for then_ms, _ in self._ageing)
        if not aged or self._ageing[aged - 1][1] > present_ms:
            return NEVER
        return min(time_ms for _, time_ms in self._ageing[aged - 1 :])


def _by_topic(choose: Callable[..., int], reports: Collection[InputProgress], field: str) -> list[int]:
    values = ([getattr(report, field) for report in reports if report.stream == each] for each in range(len(STREAMS)))
    return [choose(each, default=NEVER) for each in values]

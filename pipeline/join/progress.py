"""Measures how far each input partition has got in event time. Ingest reports this to every partition of the join.

A few events with wrong times must not move a watermark. So a time is trusted only if it is close to most of the
partition's last 33 events, allowing for the wall time since they were read. When that many events are far behind the
watermark, it is the watermark that is taken to be wrong. The partition then starts a new *epoch*, in which the join
goes back to where the traffic is.
"""

import msgspec
import numpy as np

from pipeline.formats.container import record_type
from pipeline.join.histogram import Histogram
from pipeline.native.kernels import Array
from pipeline.times import FOREVER, MINUTE_MS, NEVER, SECOND_MS

IDLE_MS = 500
"""A partition that has been caught up for this long is idle. It holds the join back only if it is behind."""

SOURCE = record_type(
    stream="i4",
    partition="i4",
    # All before this offset has been passed on.
    offset="i8",
    progress_ms="i8",
    reach_ms="i8",
    low_ms="i8",
    # These are wall times: when its latest records were read, and when it was last seen to be idle.
    read_ms="i8",
    quiet_ms="i8",
    epoch="i8",
    latest_ms="i8",
    # If it is behind, the time that the watermark is not to pass. Otherwise FOREVER.
    hold_ms="i8",
    # Whether nothing more will be read from it, so that there is no need to wait for events out of order.
    is_final="i8",
)

SAMPLE = 5
"""Progress is the median of so many times."""
MOST_OUTLIERS = 16
TRUSTED_LEAD_MS, TRUSTED_GAPS = 10 * SECOND_MS, 16
"""A time is trusted if it is at most this long, or this many usual gaps, after the one before it."""
_FAR_BEHIND_MS = MINUTE_MS


class ProgressTracker(msgspec.Struct):
    stream: int
    partition: int
    offset: int
    progress_ms: int = NEVER
    """Later events are expected no earlier than this, less `max_disorder`. It falls again if they are."""
    reach_ms: int = NEVER
    """The latest trusted time in its epoch. The watermark goes this far once all input is idle."""
    low_ms: int = NEVER
    """The median of its last times, less the disorder in their batch. Expiry goes by this."""
    read_ms: int = NEVER
    epoch: int = 0
    """The wall time at which it last went back."""
    recent: list[int] = []
    recent_read_ms: list[int] = []
    """The times of its last events, and when some of those were read."""
    far_behind: int = 0
    """How many more of its latest events were far behind than were not."""
    times: Histogram = Histogram()

    def observe(self, times: Array, read_ms: int, watermark_ms: int, disorder_ms: int) -> None:
        """Takes the times of its next valid events. `watermark_ms` is a low estimate of the join's watermark."""
        self.read_ms = read_ms
        if not len(times):
            return
        far_behind_ms = max(self.reach_ms, watermark_ms) - disorder_ms - _FAR_BEHIND_MS
        self.far_behind = max(0, self.far_behind + 2 * int((times < far_behind_ms).sum()) - len(times))
        if self.far_behind > MOST_OUTLIERS:
            self.epoch, self.reach_ms, self.far_behind = max(read_ms, self.epoch + 1), NEVER, 0
            self.recent = [time_ms for time_ms in self.recent if time_ms <= times[-1]]

        series = np.concatenate([[NEVER] * (2 * MOST_OUTLIERS + 1), self.recent or [NEVER], times])
        last = series[-2 * MOST_OUTLIERS - 1 :]
        self.recent = last[last != NEVER].tolist()
        self.recent_read_ms = (self.recent_read_ms + [read_ms] * min(len(times), len(last)))[-MOST_OUTLIERS - 1 :]
        median_ms = int(np.partition(last, MOST_OUTLIERS)[MOST_OUTLIERS])
        trusted_ms = _latest_trusted_ms(np.sort(self.recent), max(0, read_ms - self.recent_read_ms[0]))
        medians = running_median(series[1 - SAMPLE - len(times) :])
        # An outlier of an earlier batch must not come to be trusted when the traffic draws near to it.
        self.reach_ms = max(self.reach_ms, min(trusted_ms, int(times.max())))
        self.progress_ms = min(int(medians[-1]), self.reach_ms)

        outliers, setbacks = SAMPLE // 2, np.maximum.accumulate(medians) - times
        setback_ms = int(np.partition(setbacks, -1 - outliers)[-1 - outliers]) if len(times) > outliers else 0
        self.low_ms = max(NEVER, int(medians[-1]) - max(0, setback_ms))
        self.times = self.times.with_times(times, int(times[-1]) if median_ms == NEVER else median_ms)

    def is_idle(self, caught_up_ms: int) -> bool:
        """`caught_up_ms` is the last time at which it was known to hold nothing past `offset`."""
        return caught_up_ms - IDLE_MS >= self.read_ms

    def as_row(self, caught_up_ms: int, hold_ms: int = FOREVER, *, is_final: bool = False) -> tuple[int, ...]:
        quiet_ms, latest_ms = caught_up_ms if self.is_idle(caught_up_ms) else NEVER, max(self.recent, default=NEVER)
        times = self.progress_ms, self.reach_ms, self.low_ms, self.read_ms, quiet_ms, self.epoch, latest_ms, hold_ms
        return self.stream, self.partition, self.offset, *times, is_final


def _latest_trusted_ms(times: Array, elapsed_ms: int) -> int:
    """Returns the last of these sorted times that is close to most of them, allowing for the elapsed time."""
    if len(times) <= MOST_OUTLIERS:
        return NEVER
    earlier, later = times[:-MOST_OUTLIERS], times[-MOST_OUTLIERS - 1 :]
    usual_gap_ms = np.median(np.diff(earlier)) if len(earlier) > SAMPLE else 0
    is_far = np.diff(later) > max(TRUSTED_LEAD_MS, TRUSTED_GAPS * usual_gap_ms)
    is_far &= later[1:] > later[0] + TRUSTED_LEAD_MS + elapsed_ms
    return int(later[np.argmax(np.append(is_far, True))])


def is_current(own_epoch: int, read_ms: int, epoch: int, label_window_ms: int) -> bool:
    """Whether a partition's times count in the join's epoch. They do not if the traffic went back without it."""
    return read_ms >= epoch or own_epoch >= epoch - label_window_ms


def running_median(series: Array) -> Array:
    """Returns the median of each five values in a row."""
    a, b, c, d, e = (series[start : len(series) - SAMPLE + 1 + start] for start in range(SAMPLE))
    # Neither the least nor the greatest of four can be the median of five.
    low, high = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
    medians: Array = np.clip(e, np.minimum(low, high), np.maximum(low, high))
    return medians

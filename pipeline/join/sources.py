"""How far each input partition has got in event time. Ingest measures it, and tells every partition of the join."""

import msgspec
import numpy as np

from pipeline.events import REQUESTS
from pipeline.kernels import Array
from pipeline.packing import record_type
from pipeline.times import MINUTE_MS, NEVER

QUIET_MS = 500
"""A partition that has been caught up for this long no longer holds the join back."""

SOURCE = record_type(
    stream="i4",
    partition="i4",
    # All before this offset has been passed on.
    offset="i8",
    progress_ms="i8",
    reach_ms="i8",
    low_ms="i8",
    # On the wall clock: when its latest records were read, and when it was last seen to be quiet.
    read_ms="i8",
    quiet_ms="i8",
)

# Progress is the median of the last five times, which two strays cannot move.
SAMPLE = 5
_STRAYS = SAMPLE // 2
_BELIEVABLE_LEAD_MS = MINUTE_MS
# A callback's time is its client's, and one client whose clock is fast sends a screenful of them in a row.
_STRAY_CALLBACKS = 16


class Source(msgspec.Struct):
    stream: int
    partition: int
    offset: int
    progress_ms: int = NEVER
    """Later events are expected no earlier than this, less `max_disorder`. It falls again if they are."""
    reach_ms: int = NEVER
    """The latest time that its neighbours bear out. The clock goes this far once all is quiet."""
    low_ms: int = NEVER
    """The latest median, less the disorder in its batch. Expiry goes by this."""
    read_ms: int = NEVER
    recent: list[int] = msgspec.field(default_factory=lambda: [NEVER] * (SAMPLE - 1))

    def observe(self, times: Array) -> None:
        """The times of its next valid events."""
        if not len(times):
            return
        series = np.concatenate([self.recent, times])
        medians = running_median(series[1 - SAMPLE - len(times) :])
        setbacks = np.maximum.accumulate(medians) - times
        disorder_ms = np.partition(setbacks, -1 - _STRAYS)[-1 - _STRAYS] if len(times) > _STRAYS else 0
        self.low_ms = max(NEVER, int(medians[-1]) - max(0, int(disorder_ms)))

        if self.stream != REQUESTS:
            borne_out_ms = _borne_out_ms(series)
            medians[medians > borne_out_ms + _BELIEVABLE_LEAD_MS] = borne_out_ms
        believable = times[times <= medians + _BELIEVABLE_LEAD_MS]
        self.reach_ms = max(self.reach_ms, int(believable.max(initial=medians.max())))
        self.progress_ms = int(medians[-1])
        self.recent = series[-2 * _STRAY_CALLBACKS :].tolist()

    def as_row(self, caught_up_ms: int) -> tuple[int, ...]:
        """`caught_up_ms` is the last time at which it was known to hold nothing past `offset`."""
        quiet_ms = caught_up_ms if caught_up_ms - QUIET_MS >= self.read_ms else NEVER
        times = self.progress_ms, self.reach_ms, self.low_ms, self.read_ms, quiet_ms
        return self.stream, self.partition, self.offset, *times


def _borne_out_ms(series: Array) -> int:
    """The latest time but for as many as could be strays, which is at most half of them."""
    rank = -1 - min(_STRAY_CALLBACKS, int((series != NEVER).sum()) // 2)
    return int(np.partition(series, rank)[rank])


def running_median(series: Array) -> Array:
    """Of each five in a row."""
    a, b, c, d, e = (series[start : len(series) - SAMPLE + 1 + start] for start in range(SAMPLE))
    # Neither the least nor the greatest of four can be the median of five.
    low, high = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
    medians: Array = np.clip(e, np.minimum(low, high), np.maximum(low, high))
    return medians

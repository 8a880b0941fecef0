"""Which instances a model is not to learn: those of a poisoned stretch, and those that it learned before an import."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from pipeline.config.limits import MAX_TIME_MS
from pipeline.errors import PctrError
from pipeline.formats.container import take_rows
from pipeline.native.kernels import Array
from pipeline.types.instances import NEGATIVE, SESSION_PAIR, Instances

MAX_STRETCHES = 100

Instant = Annotated[int, msgspec.Meta(ge=0, le=MAX_TIME_MS)]
TimeRange = tuple[Instant, Instant]
"""Of event time: from the first, up to but not including the second."""


def within_time(time_ms: int) -> int:
    """No event is outside these limits, and a manifest with a time outside them is refused."""
    return min(max(time_ms, 0), MAX_TIME_MS)


class LearnedRange(msgspec.Struct, frozen=True):
    """The instances up to `time_ms`, of the requests up to `request_ms`. A log's callbacks may outlast its requests."""

    time_ms: Instant
    request_ms: Instant
    first_ms: Instant = 0
    """Instances before this are new to the model."""


class InstanceFilter(msgspec.Struct, frozen=True, omit_defaults=True):
    """It judges each row by the row alone, so batches, restarts and clusters make no difference."""

    skipped: Annotated[tuple[TimeRange, ...], msgspec.Meta(max_length=MAX_STRETCHES)] = ()
    learned: LearnedRange | None = None

    def skipping(self, stretches: Iterable[TimeRange]) -> InstanceFilter:
        merged: list[TimeRange] = []
        for start, end in sorted(
            [*self.skipped, *((within_time(start), within_time(end)) for start, end in stretches)]
        ):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        if len(merged) > MAX_STRETCHES:
            raise PctrError(f"A model can skip {MAX_STRETCHES} stretches. Join some into one.")
        return replace(self, skipped=tuple(merged))

    def skips(self, stretch: TimeRange) -> bool:
        return any(start <= stretch[0] and stretch[1] <= end for start, end in self.skipped)

    def sift(self, instances: Instances) -> Instances:
        rows = instances.rows
        if not len(rows) or self == _OPEN:
            return instances
        times, requested = np.ascontiguousarray(rows["time"]), np.ascontiguousarray(rows["request_time"])
        other_requested = np.where(rows["kind"] >= SESSION_PAIR, rows["skipped_request_time"], requested)
        dropped = np.zeros(len(rows), np.bool_)
        if learned := self.learned:
            dropped |= (times >= learned.first_ms) & (times <= learned.time_ms)
            dropped &= np.maximum(requested, other_requested) <= learned.request_ms
        first_ms, last_ms = min(requested.min(), other_requested.min()), times.max()
        for start, end in self.skipped:
            if start <= last_ms and first_ms < end:
                dropped |= _tainted(rows, times, requested, other_requested, start, end)
        return Instances(take_rows(rows, ~dropped), instances.heap) if dropped.any() else instances


_OPEN = InstanceFilter()


def _tainted(rows: Array, times: Array, requested: Array, other_requested: Array, start: int, end: int) -> Array:
    """An ad that was requested in the stretch goes whole, since a click only makes sense after its own negative.

    An earlier ad keeps its negative, and loses only a click in the stretch. A pair that an impression formed does not
    say when its click was, so it goes if that could have been in the stretch.
    """
    kinds = rows["kind"]
    is_click_time_known = (kinds < SESSION_PAIR) | (rows["formed_by_click"] != 0)
    earliest_click = np.where(is_click_time_known, times, requested)
    tainted: Array = (kinds > NEGATIVE) & (earliest_click < end) & (times >= start)
    for request_times in requested, other_requested:
        tainted |= (request_times >= start) & (request_times < end)
    return tainted

"""Drops the instances that a model must not learn: those in skipped time ranges, or learned before an import.

A skipped range leaves out every ad that was requested in it, every click that was made in it, and every pair whose
click may have been made in it, so no click is learned without its negative. A model from a replay counts as having
learned the instances from its log's first request to its last instance, of requests up to its last request.
"""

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

MAX_SKIPPED_RANGES = 100

Instant = Annotated[int, msgspec.Meta(ge=0, le=MAX_TIME_MS)]
TimeRange = tuple[Instant, Instant]
"""A range of event time that includes its start but not its end."""


def within_time(time_ms: int) -> int:
    """Clamps a time to the limits of an event's time. A manifest with a time outside them is refused."""
    return min(max(time_ms, 0), MAX_TIME_MS)


class LearnedRange(msgspec.Struct, frozen=True):
    """Covers the instances up to `time_ms` of the requests up to `request_ms`. Callbacks may outlast the requests."""

    time_ms: Instant
    request_ms: Instant
    first_ms: Instant = 0
    """Instances before this are new to the model."""


class InstanceFilter(msgspec.Struct, frozen=True, omit_defaults=True):
    """Judges each row by the row alone, so batches, restarts and clusters make no difference."""

    skipped: Annotated[tuple[TimeRange, ...], msgspec.Meta(max_length=MAX_SKIPPED_RANGES)] = ()
    learned: LearnedRange | None = None

    def skipping(self, ranges: Iterable[TimeRange]) -> InstanceFilter:
        merged: list[TimeRange] = []
        for start, end in sorted([*self.skipped, *((within_time(start), within_time(end)) for start, end in ranges)]):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        if len(merged) > MAX_SKIPPED_RANGES:
            raise PctrError(f"A model can skip {MAX_SKIPPED_RANGES} time ranges. Join some into one.")
        return replace(self, skipped=tuple(merged))

    def skips(self, times: TimeRange) -> bool:
        return any(start <= times[0] and times[1] <= end for start, end in self.skipped)

    def apply(self, instances: Instances) -> Instances:
        rows = instances.rows
        if not len(rows) or self == _KEEPS_ALL:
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
                dropped |= _in_range(rows, times, requested, other_requested, start, end)
        return Instances(take_rows(rows, ~dropped), instances.heap) if dropped.any() else instances


_KEEPS_ALL = InstanceFilter()


def _in_range(rows: Array, times: Array, requested: Array, other_requested: Array, start: int, end: int) -> Array:
    """Marks the rows that a skipped time range removes.

    An ad that was requested in the range goes whole, since a click only makes sense after its own negative. An earlier
    ad keeps its negative, and loses only a click in the range. A pair that an impression formed does not say when its
    click was, so it goes if that could have been in the range.
    """
    kinds = rows["kind"]
    is_click_time_known = (kinds < SESSION_PAIR) | (rows["formed_by_click"] != 0)
    earliest_click = np.where(is_click_time_known, times, requested)
    found: Array = (kinds > NEGATIVE) & (earliest_click < end) & (times >= start)
    for request_times in requested, other_requested:
        found |= (request_times >= start) & (request_times < end)
    return found

"""A model's clock, by which its ads wait and its weights fade. It follows event time, and never runs backward.

Event time may jump either way: after a pause, when history is loaded, or when a producer's clock is wrong. The clock
follows a jump only once many requests and impressions in a row agree on it.
"""

from pipeline.native.kernels import Record, inline
from pipeline.times import DAY_MS, MINUTE_MS
from pipeline.types.instances import NEGATIVE, POSITIVE

_JUMP_MS, _JUMP_ROWS = 2 * MINUTE_MS, 40
_LONGEST_PAUSE_MS = DAY_MS
"""A pause in traffic advances the clock by at most this, so that a long one does not erase what was learned."""


@inline
def follow(totals: Record, instance: Record) -> None:
    if not totals.clock_ms:
        totals.clock_ms = max(instance.time, 1)
        totals.time_ms = totals.first_ms = totals.latest_ms = instance.time
    step_ms = instance.time - totals.time_ms
    if instance.kind <= NEGATIVE:
        totals.outliers = totals.outliers + 1 if abs(step_ms) > _JUMP_MS else 0
    if totals.outliers >= _JUMP_ROWS or (instance.kind <= POSITIVE and 0 < step_ms <= _JUMP_MS):
        # A return from a jump into the past does not count as a pause.
        if instance.time > totals.latest_ms - _JUMP_MS:
            step_ms = instance.time - totals.latest_ms if step_ms > _JUMP_MS else step_ms
        totals.clock_ms += max(0, min(step_ms, _LONGEST_PAUSE_MS))
        totals.time_ms, totals.outliers = instance.time, 0
        totals.first_ms, totals.latest_ms = min(totals.first_ms, instance.time), max(totals.latest_ms, instance.time)


@inline
def clock_at(totals: Record, time_ms: int) -> int:
    """Returns what the clock read at that event time, or its present reading if that time is still to come."""
    return int(totals.clock_ms + min(0, time_ms - totals.time_ms))

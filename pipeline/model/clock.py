"""A model's clock, by which its weights fade. It follows event time, and never runs backward.

Event time may jump either way: after a pause, when history is loaded, or when a producer's clock is wrong. The clock
follows a jump only once many impressions in a row agree on it.
"""

from pipeline.instances import NEGATIVE, POSITIVE
from pipeline.kernels import Record, inline
from pipeline.times import DAY_MS, MINUTE_MS

JUMP_MS, _JUMP_IMPRESSIONS = 10 * MINUTE_MS, 32
_LONGEST_PAUSE_MS = DAY_MS
"""A pause in traffic is no reason to forget more than this."""


@inline
def follow(totals: Record, instance: Record) -> None:
    step_ms = instance.time - totals.time_ms
    if instance.kind == NEGATIVE:
        if not totals.clock_ms:
            totals.clock_ms = max(instance.time, 1)
            totals.time_ms = totals.first_ms = instance.time
            return
        totals.strays = totals.strays + 1 if abs(step_ms) > JUMP_MS else 0
    if totals.strays >= _JUMP_IMPRESSIONS or (instance.kind in (NEGATIVE, POSITIVE) and 0 < step_ms <= JUMP_MS):
        totals.clock_ms += max(0, min(step_ms, _LONGEST_PAUSE_MS))
        totals.time_ms, totals.first_ms, totals.strays = instance.time, min(totals.first_ms, instance.time), 0

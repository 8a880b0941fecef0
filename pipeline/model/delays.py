"""Estimates the usual delay of a click, and from it how long an ad waits for its label."""

import math

from pipeline.native.kernels import Record, inline
from pipeline.times import MINUTE_MS, SECOND_MS

_TIMES_THE_DELAY, _LONGEST_WAIT_MS = 2.0, 15 * MINUTE_MS
_FIRST_LOG_DELAY, _DELAY_CLICKS = math.log1p(20), 1000
"""The usual delay is the geometric mean of (seconds + 1) over about this many clicks. It starts at 20 s."""

WAITS_BEFORE_OUTAGE = 2
"""Clicks that are stamped in lumps leave gaps of more than one wait."""


@inline
def time_click(totals: Record, delay_ms: int) -> None:
    totals.timed_clicks = min(totals.timed_clicks + 1, _DELAY_CLICKS)
    usual = _FIRST_LOG_DELAY + totals.log_delay
    totals.log_delay += (math.log1p(max(delay_ms, 0) / SECOND_MS) - usual) / (totals.timed_clicks + 1)
    totals.wait_ms = wait_ms_of(totals)


@inline
def wait_ms_of(totals: Record) -> int:
    """Rounds down to whole seconds, so that the wait is 0 in a log whose clicks have their impressions' times."""
    seconds = _TIMES_THE_DELAY * math.expm1(_FIRST_LOG_DELAY + totals.log_delay)
    return SECOND_MS * int(max(0.0, min(seconds, _LONGEST_WAIT_MS / SECOND_MS)))

"""Finds faults in times: wrong units, clocks that are off, and streams that cover different periods."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pipeline.evaluation.validation.findings import (
    Finding,
    beyond_chance,
    describe_event,
    format_duration,
    percentage,
    too_many,
)
from pipeline.evaluation.validation.sample import Sample, SampledEvent
from pipeline.evaluation.validation.search import Match
from pipeline.native.kernels import Array
from pipeline.times import DAY_MS, FOREVER, HOUR_MS, MINUTE_MS, NEVER, SECOND_MS, format_instant, now_ms

_YEAR_1990_MS = 20 * 365 * DAY_MS
_UNITS = {10: "hundredths of a second", 60: "minutes", 100: "tenths of a millisecond", 3600: "hours", 86_400: "days"}
"""Each is keyed by the factor by which it makes a time too small."""

_ZONE_STEP_MS = 30 * MINUTE_MS
_EARLIEST_MS, _PROMPT_MS = -MINUTE_MS, 5 * MINUTE_MS
"""Most callbacks come within this range of their request's time."""
_USUAL_ON_A_ZONE = 0.01
_FEWEST_DELAYS = 5
_MOST_BEHIND_MS = 5 * SECOND_MS
_SLOWEST_START_MS = {"impressions": MINUTE_MS, "engagements": 10 * MINUTE_MS}
"""The quickest 5% of callbacks normally come sooner than this."""

_LEAST_GAP = 0.05
_GAP_BY_CHANCE = 1e-9
"""This is far below the usual significance level, since callbacks come in bursts and click rates vary."""


def check_units(samples: Mapping[str, Sample]) -> Iterator[Finding]:
    typical = {name: copies[len(copies) // 2][0] for name, sample in samples.items() if (copies := sample.copies)}
    sound_ms = [event.time_ms for event in typical.values() if event.time_ms >= _YEAR_1990_MS]
    for stream, event in typical.items():
        if event.time_ms < _YEAR_1990_MS:
            ratio = max(sound_ms, default=now_ms()) / max(event.time_ms, 1)
            unit = next((unit for size, unit in _UNITS.items() if 0.9 < ratio / size < 1.1), None)
            guess = f"They may count {unit}" if unit else "They may count from a start other than 1970, or spell a date"
            what = f"The times of {stream} read as {format_instant(event.time_ms)[:4]}. {guess}."
            advice = "Send seconds, milliseconds, microseconds or nanoseconds since 1970, or RFC 3339."
            yield Finding("time_unit", stream, bool(sound_ms), what, advice, describe_event(event))


def check_precision(requests_ms: Array) -> Iterator[Finding]:
    if len(requests_ms) < _FEWEST_DELAYS * len(instants := np.unique(requests_ms)) or len(instants) < 2:
        return
    if (tick_ms := int(np.gcd.reduce(np.diff(instants)))) % HOUR_MS == 0:
        what = (
            f"The times of requests are in steps of {format_duration(tick_ms)}. A replay predicts all the ads of a "
            "step before it learns any, so it understates what live learning would give."
        )
        yield Finding("coarse_times", "requests", False, what, "Export finer times if the log has them.")


def check_clock(stream: str, matches: Sequence[Match]) -> Iterator[Finding]:
    found = [each for each in matches if each.ad]
    if len(found) < _FEWEST_DELAYS:
        return
    delays = np.array([each.delay_ms for each in found])
    steps, rest = np.divmod(delays - _EARLIEST_MS, _ZONE_STEP_MS)
    zoned = (steps != 0) & (rest < _PROMPT_MS - _EARLIEST_MS) & (np.abs(delays) < DAY_MS)
    hits, far = int(zoned.sum()), int((steps != 0).sum())
    # Long delays fall near a half-hour now and then by chance, but not most of them.
    by_chance = (_PROMPT_MS - _EARLIEST_MS) / _ZONE_STEP_MS
    if 2 * hits > far and beyond_chance(hits, far, by_chance) and too_many(hits, len(found), _USUAL_ON_A_ZONE):
        offsets, counts = np.unique(steps[zoned], return_counts=True)
        usual = offsets[counts.argmax()]
        what = (
            f"{percentage(hits, len(found))} of {stream} are whole hours or half-hours from their requests, most often "
            f"{_from_request(usual * _ZONE_STEP_MS)}. One of the two is probably in local time."
        )
        advice = "Send UTC, or text with its offset, such as 2026-09-21T14:13:20+12:00."
        yield Finding("time_zone", stream, True, what, advice, _delayed(found[np.argmax(zoned & (steps == usual))]))
        return
    quickest, median = np.quantile(delays, [0.05, 0.5], method="lower")
    if median < -_MOST_BEHIND_MS or quickest > _SLOWEST_START_MS[stream]:
        what = f"Half of the {stream} come at least {_from_request(median)} their requests"
        what += "." if median < 0 else f", and hardly any within {format_duration(quickest)}."
        advice = "One side's clock is probably off. Set it, or stamp callbacks on the server that receives them."
        yield Finding("clock_offset", stream, True, what, advice, _delayed(found[np.argmax(delays == median)]))


def check_period(stream: str, matches: Sequence[Match], earlier: str, earlier_ms: Array) -> Iterator[Finding]:
    """Finds the longest period that has events of the earlier stream, and none of this one."""
    if not (matches and len(earlier_ms)):
        return
    edges = np.concatenate([[NEVER], np.sort(request_times(matches)), [FOREVER]])
    times = np.sort(earlier_ms)
    starts, ends = np.searchsorted(times, edges[:-1], side="right"), np.searchsorted(times, edges[1:])
    widest = int((ends - starts).argmax())
    gap = (ends[widest] - starts[widest]) / len(times)
    if gap >= _LEAST_GAP and len(edges) * (1 - gap) ** min(len(matches), len(times)) < _GAP_BY_CHANCE:
        what = (
            f"There seem to be no {stream} from {format_instant(times[starts[widest]])} to "
            f"{format_instant(times[ends[widest] - 1])}, a period with {gap:.0%} of the {earlier}."
        )
        advice = "Take all three streams from one period. Narrow with --since and --until, or replay with --skip."
        yield Finding("missing_period", stream, True, what, advice)


def request_times(matches: Sequence[Match]) -> Array:
    """Returns the time of each callback's request, or the callback's own time if it has no request."""
    return np.array([each.request_ms if each.ad else each.callback.time_ms for each in matches], np.int64)


def times_of(events: Sequence[SampledEvent]) -> Array:
    return np.array([event.time_ms for event in events], np.int64)


def _from_request(delay_ms: int) -> str:
    return f"{format_duration(abs(delay_ms))} {'after' if delay_ms > 0 else 'before'}"


def _delayed(match: Match) -> str:
    times = map(format_instant, (match.callback.time_ms, match.request_ms))
    return "{} is at {}, and its request at {}".format(match.callback.place, *times)

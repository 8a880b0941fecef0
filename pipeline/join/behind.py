"""Tells an input that is behind from one that is idle, so that the join waits for the one and not for the other.

Both have nothing more in Kafka. The evidence is in the rest of the traffic, after the input's last event:

- Engagements are behind if the impressions since then should have brought many.
- Requests or impressions are behind if another stream has gone on at its usual pace for long without them.
- A partition is behind if the others of its topic have gone on without it, and the topic is short by about its share.
  If the topic is not short, the traffic has only moved, as it does under a sticky partitioner.
- So is a busy partition whose newest events are far older than the rest of its topic's.

A partition whose requests stay more than a window older than the others' has a producer with a slow clock. It is not
waited for, in any topic, so its events are late.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.config.settings import Join
from pipeline.config.streams import STREAMS
from pipeline.join.histogram import Buckets
from pipeline.join.progress import MOST_OUTLIERS, ProgressTracker, is_current
from pipeline.times import FOREVER, MINUTE_MS, NEVER, SECOND_MS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS

Input = tuple[int, int]
"""A stream and a partition."""

_SLACK_MS = MINUTE_MS
"""One stream may lead another by this much in the ordinary way."""
_TRAILING_MS, _LATELY_MS = 2 * MINUTE_MS, 5 * SECOND_MS
_MISSING_CLICKS = 16
_FIRST_CLICK_RATE, _HIGHEST_CLICK_RATE = 0.01, 0.1
"""The rate is assumed at first, and capped, because even at a high rate one person's session may have no click."""
_UNACCOMPANIED_EVENTS, _MOST_FOR_EACH = 1000, 50
_MISSING_FROM_FEW, _MISSING_FROM_MOST = 20, 256
"""How many events silent partitions must lack. One busy user silences most of them, so that takes more."""
_MOST_OF_TOPIC = 0.6
_STANDARD_ERRORS = 3.0
_PRIOR_EVENTS = 200
_MEASURED_BY = {REQUESTS: IMPRESSIONS, IMPRESSIONS: REQUESTS, ENGAGEMENTS: IMPRESSIONS}


class _Stream(NamedTuple):
    sources: list[ProgressTracker]
    times: Buckets
    reach_ms: int


class _Silence(NamedTuple):
    key: Input
    last_ms: int
    share: float
    """The share of its topic's events that it usually has."""
    missing: float
    """How many events it should have had since."""


class LagDetector:
    def __init__(self, settings: Join) -> None:
        self._window_ms = settings.label_window
        self._longest_lag_ms = settings.label_window + settings.allowed_lateness
        self.holds_ms: dict[Input, int] = {}
        """For each input that is behind, the time that the watermark is not to pass."""
        self._watermark_ms, self._epoch = NEVER, 0
        self._slow_clocks: set[int] = set()
        self._trailing: dict[int, tuple[int, int]] = {}
        """For each partition that may have a slow clock: since what wall time, and what event time it then lacked."""

    def row_of(self, source: ProgressTracker, caught_up_ms: int, *, is_final: bool = False) -> tuple[int, ...]:
        """Returns the row of SOURCE that reports this input to the join."""
        if source.partition in self._slow_clocks:
            source = replace(source, progress_ms=FOREVER)
        hold_ms = self.holds_ms.get((source.stream, source.partition), FOREVER)
        return source.as_row(caught_up_ms, hold_ms, is_final=is_final)

    def watermark_for(self, source: ProgressTracker) -> int:
        """Estimates the join's watermark, or returns NEVER if this input has gone back or has a slow clock."""
        return (
            self._watermark_ms if source.epoch <= self._epoch and source.partition not in self._slow_clocks else NEVER
        )

    def judge(self, sources: Sequence[ProgressTracker], idle: Collection[Input], backlogged: Collection[Input]) -> None:
        """Updates `holds_ms`, given all inputs, those that are idle, and those that have more in Kafka."""
        self._slow_clocks = self._find_slow_clocks(
            [source for source in sources if source.stream == REQUESTS], backlogged
        )
        sources = [source for source in sources if source.partition not in self._slow_clocks]
        epoch, streams = max((source.epoch for source in sources), default=0), []
        for number in range(len(STREAMS)):
            own = [source for source in sources if source.stream == number]
            reaches = (each.reach_ms for each in own if is_current(each.epoch, each.read_ms, epoch, self._window_ms))
            streams.append(_Stream(own, Buckets(each.times for each in own), max(reaches, default=NEVER)))
        holds_ms: dict[Input, int] = {}
        for number, stream in enumerate(streams):
            reference = streams[_MEASURED_BY[number]]
            if number == ENGAGEMENTS:
                hold_ms = self._hold_for_clicks(stream, reference)
            else:
                hold_ms = min(self._hold_for(stream, other) for other in streams if other is not stream)
            if hold_ms != FOREVER:
                holds_ms |= {(number, source.partition): hold_ms for source in stream.sources}
            for key, time_ms in self._partitions_behind(stream, reference, idle):
                holds_ms[key] = min(time_ms, hold_ms)
            for source in stream.sources:
                key = number, source.partition
                is_busy = key not in idle and key not in backlogged
                if is_busy and NEVER < max(source.recent, default=NEVER) < stream.reach_ms - _TRAILING_MS:
                    holds_ms[key] = min(source.progress_ms, hold_ms)
        self.holds_ms = holds_ms
        busy_ms = (source.progress_ms for source in sources if (source.stream, source.partition) not in idle)
        self._watermark_ms = min([max(stream.reach_ms for stream in streams), *holds_ms.values(), *busy_ms])
        self._epoch = epoch

    def _find_slow_clocks(self, requests: list[ProgressTracker], backlogged: Collection[Input]) -> set[int]:
        """Returns the partitions that stay more than a window older than most others, while all of them get events.

        While history is loaded, a partition that is read a moment after the others is as old, but it soon catches up.
        """
        now_ms = max((source.read_ms for source in requests), default=NEVER)
        active = [source for source in requests if source.read_ms > now_ms - _LATELY_MS]
        if len(active) <= len(requests) // 2:
            return set()
        old_ms = sorted(source.progress_ms for source in active)[-1 - len(requests) // 2] - self._longest_lag_ms
        slow = set()
        for source in active:
            if source.progress_ms == NEVER or source.reach_ms >= old_ms:
                self._trailing.pop(source.partition, None)
                continue
            since_ms, goal_ms = self._trailing.get(source.partition, (NEVER, NEVER))
            was_slow = source.partition in self._slow_clocks
            if source.reach_ms >= goal_ms or ((REQUESTS, source.partition) in backlogged and not was_slow):
                since_ms, _ = self._trailing[source.partition] = source.read_ms, old_ms
            if source.read_ms >= since_ms + _LATELY_MS and (was_slow or not backlogged):
                slow.add(source.partition)
        return slow

    def _hold_for_clicks(self, clicks: _Stream, shown: _Stream) -> int:
        # A few current clicks, as from one healthy host, do not end the wait for very many.
        for outliers, least_missing, least_share in (
            (0, _MISSING_CLICKS, 0.5),
            (MOST_OUTLIERS, 3 * _MISSING_CLICKS, 0.75),
        ):
            last_ms = clicks.times.latest_by(shown.reach_ms + _SLACK_MS, outliers)
            rate = self._usual_ratio(clicks.times, shown.times, last_ms, shown.reach_ms, _FIRST_CLICK_RATE)
            expected = min(rate, _HIGHEST_CLICK_RATE) * shown.times.between(last_ms, shown.reach_ms)
            # In a log with coarse times, all the clicks of the last impressions may be well after them.
            missing = expected - clicks.times.between(last_ms, shown.reach_ms + self._window_ms)
            if missing >= max(least_missing, least_share * expected):
                return last_ms
        return FOREVER

    def _hold_for(self, stream: _Stream, other: _Stream) -> int:
        """Returns where `stream` stopped if `other` has gone on at its usual pace since, and otherwise FOREVER."""
        is_held = any((source.stream, source.partition) in self.holds_ms for source in stream.sources)
        last_ms = stream.times.latest_by(other.reach_ms + _SLACK_MS, MOST_OUTLIERS if is_held else 0)
        since = other.times.between(last_ms + _SLACK_MS, other.reach_ms)
        before = other.times.between(last_ms - (other.reach_ms - last_ms), last_ms)
        # Where times are coarse, one instant of a stream may account for hours of another.
        own = stream.times.between(
            last_ms - (_SLACK_MS if before else self._window_ms), other.reach_ms + self._window_ms
        )
        return last_ms if since >= max(_UNACCOMPANIED_EVENTS, before / 2, _MOST_FOR_EACH * own) else FOREVER

    def _partitions_behind(
        self, stream: _Stream, reference: _Stream, idle: Collection[Input]
    ) -> list[tuple[Input, int]]:
        end_ms = min(stream.reach_ms, reference.reach_ms)
        silent = list(self._silent(stream, end_ms, idle))
        if sum(each.share for each in silent) > _MOST_OF_TOPIC:
            silent = [each for each in silent if each.missing >= _MISSING_FROM_MOST]
        if not silent:
            return []
        since_ms, share = max(each.last_ms for each in silent), sum(each.share for each in silent)
        since_ms = reference.times.before_pause(stream.times.before_pause(since_ms))
        ratio = self._usual_ratio(stream.times, reference.times, since_ms, end_ms, 0.0)
        # The click rate drifts during a long wait, and what has been released cannot be taken back.
        leniency = 2 if any(each.key in self.holds_ms for each in silent) else 1
        # A burst on another partition can make up the total, so the later part of the silence is tested too.
        for start_ms in since_ms, (since_ms + end_ms) // 2:
            expected = ratio * reference.times.between(start_ms, end_ms)
            short = expected - stream.times.between(start_ms, end_ms)
            if leniency * short > max(share * expected / 2, _STANDARD_ERRORS * math.sqrt(expected)):
                return [(each.key, each.last_ms) for each in silent]
        return []

    def _silent(self, stream: _Stream, end_ms: int, idle: Collection[Input]) -> Iterator[_Silence]:
        for source in stream.sources:
            key = source.stream, source.partition
            if (key not in idle and key not in self.holds_ms) or source.reach_ms >= end_ms:
                continue
            own = Buckets([source.times])
            last_ms = own.latest_by(end_ms + _SLACK_MS, MOST_OUTLIERS if key in self.holds_ms else 0)
            share = self._usual_ratio(own, stream.times, last_ms, end_ms, 0.0)
            odds = share / max(1 - share, 0.1)
            missing = odds * stream.times.between(stream.times.before_pause(last_ms), end_ms)
            missing -= (1 + odds) * own.between(last_ms, end_ms)
            # One that has been silent for longer than the window has been retired.
            long_missing = odds * stream.times.surely_between(last_ms, end_ms - self._longest_lag_ms)
            if long_missing < _MISSING_FROM_FEW <= missing:
                yield _Silence(key, last_ms, share, missing)

    def _usual_ratio(self, some: Buckets, others: Buckets, start_ms: int, end_ms: int, guess: float) -> float:
        """Returns the ratio of their events in the window before `start_ms`, shrunk toward that of all times."""
        ever, others_ever = (each.total - each.between(start_ms, end_ms) for each in (some, others))
        lately, others_lately = (each.between(start_ms - self._window_ms, start_ms) for each in (some, others))
        ratio = (ever + guess * _PRIOR_EVENTS) / (others_ever + (_PRIOR_EVENTS if guess else 1))
        return (lately + ratio * _PRIOR_EVENTS) / (others_lately + _PRIOR_EVENTS)

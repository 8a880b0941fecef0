"""Keeps the sums over time. Every span has buckets of its own width, and keeps the newest of them.

Which are the newest depends on their times alone, so the series is the same in whatever order it was filled.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pipeline.errors import FormatError
from pipeline.formats.container import Format
from pipeline.join.state_table import Changes
from pipeline.monitor.facts import Facts
from pipeline.monitor.sums import SERVED, TRAFFIC, WIDTH, Sums, Terms, added, pack, unpack
from pipeline.times import Duration

CLOCK_KEY = b"clock"
"""This is the key of the one record that is not a bucket. It says how far the join has got."""
_CLOCK = Format("the monitor's clock", b"PCCL", 1, (np.dtype("<i8"),))


class Resolution(NamedTuple):
    bucket_ms: int
    buckets: int

    def newest(self, starts: Iterable[int]) -> list[int]:
        return sorted(starts)[-self.buckets :]


SPANS = {
    span: Resolution(int(Duration.parse(bucket)), Duration.parse(span) // Duration.parse(bucket))
    for span, bucket in {"10m": "5s", "2h": "1m", "1d": "15m", "7d": "2h", "30d": "6h"}.items()
}


class BucketKey(NamedTuple):
    """Names one record of the `quality` topic."""

    span: str
    start_ms: int
    arm: str

    def key(self) -> bytes:
        return f"{self.span}/{self.start_ms}/{self.arm}".encode()

    @classmethod
    def of(cls, key: bytes) -> BucketKey:
        span, _, rest = key.decode(errors="replace").partition("/")
        start, _, arm = rest.partition("/")
        if span not in SPANS or not start.isdecimal():
            raise FormatError("Found a record of the monitor's sums whose key is damaged.")
        return cls(span, int(start), arm)


def pack_clock(time_ms: int) -> bytes:
    return _CLOCK.pack(np.array([time_ms], "<i8"))


def unpack_clock(packed: bytes) -> int:
    (times,) = _CLOCK.unpack(packed)
    _CLOCK.require(len(times) == 1)
    return int(times[0])


class TimeSeries:
    """Holds the buckets of one partition."""

    def __init__(self) -> None:
        self._spans: dict[str, dict[int, dict[str, Sums]]] = {span: defaultdict(dict) for span in SPANS}
        self._changed: dict[BucketKey, Sums | None] = {}

    def restore(self, key: bytes, value: bytes | None) -> None:
        span, start_ms, arm = BucketKey.of(key)
        if value:
            self._spans[span][start_ms][arm] = unpack(value)
        else:
            self._spans[span].pop(start_ms, None)

    def add(self, facts: Facts, terms: Terms) -> None:
        times, names = np.ascontiguousarray(facts.rows["request_time"]), [TRAFFIC, SERVED, *facts.models]
        counted = np.flatnonzero(np.bincount(terms.rows))
        for name, span in SPANS.items():
            buckets, starts = self._spans[name], times[counted] // span.bucket_ms * span.bucket_ms
            if not (kept := span.newest({*buckets, *np.unique(starts).tolist()})):
                return
            for start_ms in [start_ms for start_ms in buckets if start_ms < kept[0]]:
                self._changed |= {BucketKey(name, start_ms, arm): None for arm in buckets.pop(start_ms)}
            # Whatever is too old falls in a bucket before the first.
            codes = np.searchsorted(kept, starts, side="right") * len(facts.arms) + facts.rows["arm"][counted]
            groups, offsets = np.flatnonzero(np.bincount(codes)), np.zeros(len(times), np.int64)
            offsets[counted] = np.searchsorted(groups, codes) * len(names) * WIDTH
            numbers = np.bincount(offsets[terms.rows] + terms.slots, terms.amounts, len(groups) * len(names) * WIDTH)
            for code, change in zip(groups.tolist(), numbers.reshape(-1, len(names), WIDTH), strict=True):
                bucket, arm = divmod(code, len(facts.arms))
                changed = {names[row]: change[row].copy() for row in np.flatnonzero(change.any(1)).tolist()}
                if bucket and changed:
                    key = BucketKey(name, kept[bucket - 1], facts.arms[arm])
                    arms = buckets[key.start_ms]
                    self._changed[key] = arms[key.arm] = added([arms.get(key.arm, {}), changed])

    def take_changes(self) -> Changes:
        changed, self._changed = self._changed, {}
        return {key.key(): None if sums is None else pack(sums) for key, sums in changed.items()}

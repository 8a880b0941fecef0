"""Computes the monitor's figures from the records that its tasks have published."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

from pipeline.config.settings import DEFAULT_MODEL
from pipeline.errors import PctrError
from pipeline.monitor.facts import NO_ARM, OTHER_ARMS
from pipeline.monitor.sums import SERVED, TRAFFIC, Sums, added, omissions, quality, reliability, traffic, unpack
from pipeline.monitor.time_series import CLOCK_KEY, SPANS, BucketKey, unpack_clock
from pipeline.times import NEVER

MOST_ARMS = 20
_SHOWN_AS = {NO_ARM: "(none)"}


@dataclass
class _Bucket:
    records: dict[tuple[int, str], bytes] = field(default_factory=dict)
    """The packed sums, by partition and arm."""
    arms: dict[str, Sums] | None = None
    point: tuple[frozenset[str], dict[str, Any]] | None = None
    """`arms` and `point` are computed on demand. The point is cached with the arms that it merged as minor."""

    def sums(self) -> dict[str, Sums]:
        if self.arms is None:
            arms = _by_arm((arm, unpack(record)) for (_, arm), record in sorted(self.records.items()))
            # A request moves to another bucket if an earlier copy of it comes later.
            self.arms = {arm: sums for arm, sums in arms.items() if any(numbers.any() for numbers in sums.values())}
        return self.arms


class Overview:
    def __init__(self) -> None:
        self._spans: dict[str, dict[int, _Bucket]] = {span: defaultdict(_Bucket) for span in SPANS}
        self._clock_ms = NEVER
        self._clocks_ms: dict[int, int] = {}

    def observe(self, partition: int, key: bytes, value: bytes | None) -> None:
        if key == CLOCK_KEY:
            self._clocks_ms[partition] = unpack_clock(value or b"")
            self._clock_ms = max(self._clocks_ms.values())
        elif value:
            # A deletion tells nothing: a task deletes a bucket only once it has a span's worth of newer ones.
            span, start_ms, arm = BucketKey.of(key)
            buckets = self._spans[span]
            buckets[start_ms] = _Bucket(buckets[start_ms].records | {(partition, arm): value})
            if len(buckets) > SPANS[span].buckets:
                del buckets[min(buckets)]

    def figures(self, span: str | None = None) -> dict[str, Any]:
        """Returns the figures for a span that ends at the watermark. The default is the shortest that holds all."""
        span = span or next((name for name in SPANS if self._holds_everything(name)), list(SPANS)[-1])
        if span not in SPANS:
            raise PctrError(f"The span must be one of {', '.join(SPANS)}.")
        buckets = {start: bucket for start in self._starts(span) if (bucket := self._spans[span][start]).sums()}
        arms = _by_arm(each for bucket in buckets.values() for each in bucket.sums().items())
        busiest = sorted(arms, key=lambda arm: (-traffic(arms[arm])["requests"], arm))
        minor = frozenset(busiest[MOST_ARMS:])
        total = added(arms.values())
        # Events ahead of the watermark count in the totals, but one that is months from the rest is not charted.
        middle_ms, reach_ms = median_low(buckets or [0]), SPANS[span].buckets * SPANS[span].bucket_ms
        charted = {start_ms: bucket for start_ms, bucket in buckets.items() if abs(start_ms - middle_ms) < 2 * reach_ms}
        return {
            "span": span,
            "spans": list(SPANS),
            "bucket_ms": SPANS[span].bucket_ms,
            "clock_ms": self._clock_ms if self._clock_ms >= 0 else None,
            "total": traffic(total) | omissions(total) | {"served": _in_detail(total, SERVED)},
            "models": {model: _in_detail(total, model) for model in _models(total)},
            "arms": {
                arm: traffic(sums) | {"served": _in_detail(sums, SERVED), "models": _of_models(sums)}
                for arm, sums in _as_shown(arms, minor).items()
            },
            "series": [{"time_ms": start_ms, **_point(bucket, minor)} for start_ms, bucket in charted.items()],
        }

    def _starts(self, name: str) -> list[int]:
        span = SPANS[name]
        return sorted(start for start in self._spans[name] if start > self._clock_ms - span.buckets * span.bucket_ms)

    def _holds_everything(self, name: str) -> bool:
        return len(self._spans[name]) == len(self._starts(name)) < SPANS[name].buckets


def _point(bucket: _Bucket, minor: frozenset[str]) -> dict[str, Any]:
    if bucket.point is None or bucket.point[0] != minor:
        total, arms = added(bucket.sums().values()), _as_shown(bucket.sums(), minor)
        point = {
            "total": traffic(total) | omissions(total) | {"served": quality(total, SERVED)},
            "models": _of_models(total),
            "arms": {arm: traffic(sums) | {"served": quality(sums, SERVED)} for arm, sums in arms.items()},
        }
        bucket.point = minor, point
    return bucket.point[1]


def _by_arm(parts: Iterable[tuple[str, Sums]]) -> dict[str, Sums]:
    arms: dict[str, list[Sums]] = defaultdict(list)
    for arm, sums in parts:
        arms[arm].append(sums)
    return {arm: added(arms[arm]) for arm in sorted(arms)}


def _as_shown(arms: dict[str, Sums], minor: frozenset[str]) -> dict[str, Sums]:
    return _by_arm((OTHER_ARMS if arm in minor else _SHOWN_AS.get(arm, arm), sums) for arm, sums in arms.items())


def _models(sums: Sums) -> list[str]:
    return sorted(sums.keys() - {TRAFFIC, SERVED}, key=lambda model: (model != DEFAULT_MODEL, model))


def _of_models(sums: Sums) -> dict[str, dict[str, Any]]:
    return {model: quality(sums, model) for model in _models(sums)}


def _in_detail(sums: Sums, name: str) -> dict[str, Any]:
    return quality(sums, name) | {"reliability": reliability(sums, name)}

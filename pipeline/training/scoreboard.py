"""Progressive validation: what was predicted for each ad at its request, and what then became of the ad."""

from typing import NamedTuple

import numpy as np

from pipeline.formats.container import join_rows, record_type, take_rows
from pipeline.model.metrics import Quality, measure
from pipeline.native.kernels import Array
from pipeline.times import DAY_MS, NEVER
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED

_ROW = record_type(key="i8", request="i8", request_time="i8", pctr="f8")
_RECENT_MS = DAY_MS
_FEWEST_RECENT, _MOST_RECENT = 50_000, 200_000


class Shown(NamedTuple):
    rows: Array
    """In the order that they were shown."""
    clicked: Array

    def quality(self, since_ms: int = NEVER) -> Quality:
        scored = self.rows["request_time"] >= since_ms
        return measure(self.rows["pctr"][scored], self.clicked[scored], self.rows["request"][scored])


class Scoreboard:
    def __init__(self) -> None:
        self._served: list[Array] = []
        self._shown: list[Array] = []
        self._clicked: list[Array] = []

    def add(self, instances: Array, predictions: Array) -> None:
        kinds = np.ascontiguousarray(instances["kind"])
        served = np.flatnonzero(kinds == SERVED)
        rows = np.empty(len(served), _ROW)
        for name in "key", "request", "request_time":
            rows[name] = instances[name][served]
        rows["pctr"] = predictions[served]
        self._served.append(rows)
        self._shown.append(instances["key"][kinds == NEGATIVE])
        self._clicked.append(instances["key"][kinds == POSITIVE])

    def shown(self) -> Shown:
        served = join_rows(self._served, _ROW)
        self._served = [served]
        shown, clicked = (join_rows(keys, _ROW["key"]) for keys in (self._shown, self._clicked))
        rows = take_rows(served, find(served["key"], shown))
        labels = np.zeros(len(rows), np.bool_)
        labels[find(rows["key"], clicked)] = True
        return Shown(rows, labels)


class RecentScoreboard(Scoreboard):
    """The last day of event time, in bounded memory: more if that is few ads, and a sample of requests if many."""

    def __init__(self) -> None:
        super().__init__()
        self._sample_bits = 0
        self._quality = Quality()
        self._measured = self._unmeasured = 0

    def add(self, instances: Array, predictions: Array) -> None:
        sampled = self._in_sample(instances) & (instances["kind"] <= POSITIVE)
        super().add(take_rows(instances, sampled), predictions[sampled])
        self._unmeasured += int(sampled.sum())
        if self._unmeasured > 4 * _MOST_RECENT:
            self.quality()

    def quality(self) -> Quality:
        if self._unmeasured > self._measured // 16:
            self._forget()
            shown = self.shown()
            self._shown, self._clicked = [shown.rows["key"].copy()], [shown.rows["key"][shown.clicked]]
            self._quality, self._measured, self._unmeasured = shown.quality(), len(shown.rows), 0
        return self._quality

    def _forget(self) -> None:
        served = join_rows(self._served, _ROW)
        if len(served) > _FEWEST_RECENT:
            # The median of the last few, since the very last may be a stray.
            recent = served["request_time"] >= np.median(served["request_time"][-9:]) - _RECENT_MS
            self._sample_bits -= bool(self._sample_bits and recent.sum() < _FEWEST_RECENT)
            recent[-_FEWEST_RECENT:] = True
            served = take_rows(served, recent)
        if len(served) > _MOST_RECENT:
            self._sample_bits = min(self._sample_bits + 1, 32)
            served = take_rows(served, self._in_sample(served))[-_MOST_RECENT:]
        self._served = [served]

    def _in_sample(self, rows: Array) -> Array:
        sampled: Array = rows["request"] & (1 << self._sample_bits) - 1 == 0
        return sampled


def find(keys: Array, wanted: Array) -> Array:
    """Where each wanted key is among `keys`, leaving out those that are not."""
    if not len(keys):
        return np.empty(0, np.int64)
    # Looking them up in order is several times quicker, since it reads memory in order too.
    order, wanted_order = np.argsort(keys), np.argsort(wanted)
    found = np.empty(len(wanted), np.int64)
    found[wanted_order] = order[np.searchsorted(keys[order], wanted[wanted_order]).clip(max=len(keys) - 1)]
    matches: Array = found[keys[found] == wanted]
    return matches

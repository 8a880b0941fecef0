"""Measures a live model by progressive validation: its prediction at each ad's request, against the later label."""

import numpy as np

from pipeline.formats.container import record_type, take_rows
from pipeline.model.matching import Matcher, MemoryTable
from pipeline.model.metrics import Quality, measure
from pipeline.native.kernels import Array
from pipeline.times import DAY_MS
from pipeline.types.instances import POSITIVE, SERVED

_ROW = record_type(key="i8", request="i8", request_time="i8", pctr="f8")
_RECENT_MS = DAY_MS
_FEWEST_RECENT, _MOST_RECENT = 50_000, 200_000


class RecentScoreboard:
    """Covers the last day of event time. It looks further back if ads are few, and samples requests if many."""

    def __init__(self) -> None:
        self._matcher, self._quality = Matcher(MemoryTable, _ROW), Quality()
        self._sample_bits = self._measured = self._unmeasured = 0

    def add(self, instances: Array, predictions: Array) -> None:
        sampled = self._in_sample(instances) & (instances["kind"] <= POSITIVE)
        self._matcher.add(take_rows(instances, sampled), pctr=predictions[sampled & (instances["kind"] == SERVED)])
        self._unmeasured += int(sampled.sum())
        if self._unmeasured > 4 * _MOST_RECENT:
            self.quality()

    def quality(self) -> Quality:
        if self._unmeasured > self._measured // 16:
            matcher = self._matcher
            matcher.served.parts = [self._recent(matcher.served[0])]
            shown = matcher.shown()
            rows, clicked = take_rows(matcher.served[0], shown), matcher.clicked()[shown]
            # The callbacks of the ads that were dropped go too, which bounds memory.
            matcher.impressions.parts = [rows["key"].astype(matcher.impressions.row_type)]
            matcher.clicks.parts = [
                take_rows(matcher.clicks[0], np.isin(matcher.clicks[0]["key"], rows["key"][clicked]))
            ]
            self._quality = measure(rows["pctr"], clicked, rows["request"])
            self._measured, self._unmeasured = len(rows), 0
        return self._quality

    def _recent(self, served: Array) -> Array:
        if len(served) > _FEWEST_RECENT:
            # The day ends at the median of the last few times, since the very last may be an outlier.
            recent = served["request_time"] >= np.median(served["request_time"][-9:]) - _RECENT_MS
            self._sample_bits -= bool(self._sample_bits and recent.sum() < _FEWEST_RECENT)
            recent[-_FEWEST_RECENT:] = True
            served = take_rows(served, recent)
        if len(served) > _MOST_RECENT:
            self._sample_bits = min(self._sample_bits + 1, 32)
            served = take_rows(served, self._in_sample(served))[-_MOST_RECENT:]
        return served

    def _in_sample(self, rows: Array) -> Array:
        sampled: Array = rows["request"] & (1 << self._sample_bits) - 1 == 0
        return sampled

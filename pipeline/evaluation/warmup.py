"""Finds the span of a log, and the length of its warm-up: the start that trains a model but is not scored."""

import numpy as np

from pipeline.join.progress import MOST_OUTLIERS
from pipeline.native.kernels import Array
from pipeline.times import DAY_MS, FOREVER, NEVER

_OUTLIER_SHARE_OF_SPAN, _OUTLIER_GAPS = 1 / 100, 50
"""An outlier is further from the other times than this share of their span, and than this many mean gaps."""


def default_warmup_ms(span_ms: int) -> int:
    """Returns one day, or a seventh of a log that is shorter than a week."""
    return min(DAY_MS, span_ms // 7)


class Span:
    """Tracks the first and the last of some times, ignoring a few outliers at either end."""

    def __init__(self) -> None:
        self._ends, self._count = np.empty(0, np.int64), 0

    def add(self, times: Array) -> Span:
        self._ends, self._count = np.sort(np.concatenate([self._ends, times])), self._count + len(times)
        if len(self._ends) > 2 * (MOST_OUTLIERS + 1):
            self._ends = np.concatenate([self._ends[: MOST_OUTLIERS + 1], self._ends[-MOST_OUTLIERS - 1 :]])
        return self

    @property
    def ends_ms(self) -> tuple[int, int]:
        if not self._count:
            return FOREVER, NEVER
        outliers = min(MOST_OUTLIERS, self._count // 4)
        earliest, latest = self._ends[outliers::-1], self._ends[-outliers - 1 :]
        far_ms = (latest[0] - earliest[0]) * max(_OUTLIER_SHARE_OF_SPAN, _OUTLIER_GAPS / self._count)
        return _last_before_gap(earliest, far_ms), _last_before_gap(latest, far_ms)


def _last_before_gap(times: Array, far_ms: float) -> int:
    return int(times[np.argmax(np.append(np.abs(np.diff(times)) > far_ms, True))])

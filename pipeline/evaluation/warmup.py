"""The span of a log, and the stretch at its start that trains a model but is not scored."""

import numpy as np

from pipeline.join.progress import MOST_STRAYS
from pipeline.native.kernels import Array
from pipeline.times import DAY_MS, FOREVER, NEVER

_STRAY_SHARE_OF_SPAN, _STRAY_GAPS = 1 / 100, 50
"""A stray is further from the other times than this share of their span, and than this many of their mean gaps."""


def default_warmup_ms(span_ms: int) -> int:
    """One day, or the first seventh of a log under a week."""
    return min(DAY_MS, span_ms // 7)


class Span:
    """The first and the last of some times, but for a few strays at either end."""

    def __init__(self) -> None:
        self._ends, self._count = np.empty(0, np.int64), 0

    def add(self, times: Array) -> Span:
        self._ends, self._count = np.sort(np.concatenate([self._ends, times])), self._count + len(times)
        if len(self._ends) > 2 * (MOST_STRAYS + 1):
            self._ends = np.concatenate([self._ends[: MOST_STRAYS + 1], self._ends[-MOST_STRAYS - 1 :]])
        return self

    @property
    def ends_ms(self) -> tuple[int, int]:
        if not self._count:
            return FOREVER, NEVER
        strays = min(MOST_STRAYS, self._count // 4)
        earliest, latest = self._ends[strays::-1], self._ends[-strays - 1 :]
        far_ms = (latest[0] - earliest[0]) * max(_STRAY_SHARE_OF_SPAN, _STRAY_GAPS / self._count)
        return _last_before_gap(earliest, far_ms), _last_before_gap(latest, far_ms)


def _last_before_gap(times: Array, far_ms: float) -> int:
    return int(times[np.argmax(np.append(np.abs(np.diff(times)) > far_ms, True))])

"""Measures how far out of order one file or partition is, as the live join would see it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from pipeline.join.progress import MOST_OUTLIERS, SAMPLE, TRUSTED_GAPS, TRUSTED_LEAD_MS, running_median
from pipeline.native.kernels import Array
from pipeline.times import NEVER

_RECENT = 2 * MOST_OUTLIERS
_STEPS_PER_DOUBLING = 8
_STEPS = 50 * _STEPS_PER_DOUBLING


class Disorder:
    """An event's lateness is how far it is behind the progress so far, which a few outlying times do not move."""

    def __init__(self, stream: str, max_disorder_ms: int) -> None:
        self.stream, self._allowed_ms = stream, max_disorder_ms
        self._recent, self._progress_ms = np.full(_RECENT, NEVER), NEVER
        self._histogram = np.zeros(_STEPS, np.int64)
        self.events = self.beyond = self.worst_ms = 0

    def observe(self, times: Array) -> None:
        if not len(times):
            return
        series = np.concatenate([self._recent, times])
        medians = running_median(series[1 - SAMPLE - len(times) :])
        # A time this close to the median of the recent ones is always trusted, so dense traffic needs no sorting.
        close_ms = median_filter(series, _RECENT + 1)[MOST_OUTLIERS:-MOST_OUTLIERS] + TRUSTED_LEAD_MS
        far = np.flatnonzero(medians > close_ms)
        recent = np.sort(sliding_window_view(series, _RECENT + 1)[far])
        medians[far] = np.minimum(medians[far], _latest_trusted(recent))
        progress = np.maximum.accumulate(np.append(self._progress_ms, medians))
        lateness = progress[:-1] - times
        lateness = lateness[lateness > 0]
        self._recent, self._progress_ms = series[-_RECENT:], int(progress[-1])
        self._histogram += np.bincount(np.ceil(_STEPS_PER_DOUBLING * np.log2(lateness)).astype(int), minlength=_STEPS)
        self.events += len(times)
        self.beyond += int((lateness > self._allowed_ms).sum())
        self.worst_ms = int(lateness.max(initial=self.worst_ms))

    @property
    def p99_ms(self) -> int:
        """Returns the 99th percentile of lateness, rounded up by less than a tenth."""
        further = np.cumsum(self._histogram[::-1])[::-1]
        steps = np.flatnonzero(further > self.events // 100)
        return min(int(2 ** (steps[-1] / _STEPS_PER_DOUBLING)), self.worst_ms) if len(steps) else 0


def _latest_trusted(recent: Array) -> Array:
    """Returns, for each row of sorted times, the last that follows on from the median, by `ProgressTracker`'s rule."""
    gaps = np.diff(recent)
    longest_ms = np.maximum(TRUSTED_LEAD_MS, TRUSTED_GAPS * np.median(gaps[:, :MOST_OUTLIERS], axis=1, keepdims=True))
    steps = np.logical_and.accumulate(gaps[:, MOST_OUTLIERS:] <= longest_ms, axis=1).sum(axis=1)
    latest: Array = recent[np.arange(len(recent)), MOST_OUTLIERS + steps]
    return latest

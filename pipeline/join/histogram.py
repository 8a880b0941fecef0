"""A histogram of event times in a few dozen buckets, which are finer the nearer they are to the present."""

from collections.abc import Iterable

import msgspec
import numpy as np

from pipeline.native.kernels import Array
from pipeline.times import FOREVER, NEVER, SECOND_MS


class Histogram(msgspec.Struct, frozen=True, array_like=True):
    """For each bucket: its first time, how much later its last is, and how many events it has."""

    firsts_ms: tuple[int, ...] = ()
    lengths_ms: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not len(self.firsts_ms) == len(self.lengths_ms) == len(self.counts):
            raise ValueError("the columns of a histogram differ in length")

    def with_times(self, times: Array, present_ms: int) -> Histogram:
        old = Buckets([self])
        lasts = np.concatenate([old.lasts_ms, times])
        order = np.argsort(lasts, kind="stable")
        lasts, firsts = lasts[order], np.concatenate([old.firsts_ms, times])[order]
        counts = np.concatenate([old.counts, np.ones(len(times), np.int64)])[order]
        # A bucket is a power of two wide, and between a quarter and a half of its distance from the present.
        bits = np.frexp(np.abs(lasts - present_ms) // 4 + SECOND_MS)[1]
        starts = np.flatnonzero(np.diff(lasts >> bits << bits, prepend=NEVER))
        firsts = np.minimum.reduceat(firsts, starts)
        columns = firsts, np.maximum.reduceat(lasts, starts) - firsts, np.add.reduceat(counts, starts)
        return Histogram(*(tuple(column.tolist()) for column in columns))


class Buckets:
    """The buckets of several histograms, for queries over them all."""

    def __init__(self, histograms: Iterable[Histogram]) -> None:
        columns = [np.array(msgspec.structs.astuple(each), np.int64) for each in histograms]
        self.firsts_ms, self._lengths_ms, self.counts = np.hstack([np.empty((3, 0), np.int64), *columns])
        self.lasts_ms = self.firsts_ms + self._lengths_ms

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def between(self, after_ms: int, through_ms: int) -> float:
        """Estimates the number of events. Those of a bucket are taken to be spread evenly."""
        return max(0.0, self._through(through_ms) - self._through(after_ms))

    def surely_between(self, after_ms: int, through_ms: int) -> int:
        return int(self.counts[(self.firsts_ms > after_ms) & (self.lasts_ms <= through_ms)].sum())

    def before_pause(self, time_ms: int) -> int:
        """Moves a time to the end of its bucket if a long pause follows, since that bucket cannot be divided."""
        end_ms = int(self.lasts_ms[self.firsts_ms <= time_ms].max(initial=time_ms))
        resumed_ms = int(self.firsts_ms[self.firsts_ms > time_ms].min(initial=FOREVER))
        return end_ms if 2 * (end_ms - time_ms) < resumed_ms - end_ms < FOREVER // 2 else time_ms

    def latest_by(self, time_ms: int, outliers: int = 0) -> int:
        """Returns the time of the last event up to then, ignoring last buckets that hold at most `outliers`."""
        lasts_ms, counts = self.lasts_ms[self.firsts_ms <= time_ms], self.counts[self.firsts_ms <= time_ms]
        order = np.argsort(-lasts_ms)
        return min(time_ms, int(lasts_ms[order][np.cumsum(counts[order]) > outliers].max(initial=NEVER)))

    def _through(self, time_ms: int) -> float:
        shares = (max(time_ms, NEVER) + 1 - self.firsts_ms) / (self._lengths_ms + 1)
        return float(self.counts @ shares.clip(0, 1))

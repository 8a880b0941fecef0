"""Keeps a jump of the watermark from emptying the window, and remembers which times the window has let go."""

import msgspec
import numpy as np

from pipeline.native.kernels import Array
from pipeline.times import HOUR_MS, NEVER

_JUMP_MS = HOUR_MS
_MOST_RANGES = 64


class RetentionLimit(msgspec.Struct):
    """How far expiry may follow the watermark.

    Many events from a fast clock can take the watermark months ahead for a while. So after a jump, expiry stays where
    it was until the traffic has gone on from there for a whole window, or jumps again, as a log stamped in days does.
    """

    trusted_ms: int = NEVER
    start_ms: int = NEVER
    end_ms: int = NEVER
    """The range of time that the watermark has covered since a jump."""

    def follow(self, times: Array, window_ms: int) -> int:
        """Takes the times just released, in order, and then the watermark. Returns the limit for expiry."""
        jumps = np.flatnonzero(np.diff(times) > _JUMP_MS)
        for start_ms, end_ms in zip(times[np.append(0, jumps + 1)][-3:], times[np.append(jumps, -1)][-3:], strict=True):
            self._go_over(int(start_ms), int(end_ms), window_ms)
        return min(self.trusted_ms, int(times[-1]))

    def _go_over(self, start_ms: int, end_ms: int, window_ms: int) -> None:
        if start_ms > self.trusted_ms + _JUMP_MS:
            if self.end_ms != NEVER and start_ms > self.end_ms + _JUMP_MS:
                self.trusted_ms = self.end_ms
            if not self.start_ms <= start_ms <= self.end_ms + _JUMP_MS:
                self.start_ms = start_ms
            self.end_ms = end_ms
            if end_ms - self.start_ms < window_ms:
                return
        self.trusted_ms, self.start_ms, self.end_ms = max(self.trusted_ms, end_ms), NEVER, NEVER


def covering(ranges: Array, times: Array) -> Array:
    """Grows ranges, which are rows of a first and a last time, to cover these times. Long gaps stay open."""
    firsts, lasts = (np.sort(np.concatenate([ends, times])) for ends in ranges.T)
    gaps = firsts[1:] - lasts[:-1]
    cuts = np.flatnonzero(gaps > _JUMP_MS)
    cuts = np.sort(cuts[np.argsort(gaps[cuts], kind="stable")[1 - _MOST_RANGES :]])
    return np.column_stack([firsts[np.append(0, cuts + 1)], lasts[np.append(cuts, -1)]]) if len(firsts) else ranges

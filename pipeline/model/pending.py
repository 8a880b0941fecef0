"""The queue of instances that the default learner has not yet learned, because clicks may still come for their ads.

It is part of a model. Rows are only added at the back and removed from the front, so a delta holds just the new ones.
"""

from typing import NamedTuple

import numpy as np

from pipeline.config.limits import MAX_TIME_MS
from pipeline.formats.container import join_rows, record_type
from pipeline.native.kernels import Array
from pipeline.types.ads import NO_AD, WORD, gather, holds_ads_at
from pipeline.types.instances import NEGATIVE, POSITIVE, PSEUDO_PAIR, places_of

PENDING = record_type(
    key="i8",
    # When the ad was shown and requested in event time, and when it was shown on the model's clock.
    time="i8",
    request_time="i8",
    clock_ms="i8",
    # The base features of the two ids.
    user="i8",
    ad="i8",
    # Where the ads lie in the heap. A POSITIVE row has none: it is the click of the earlier NEGATIVE with its key.
    place="i4",
    skipped_place="i4",
    weight="f4",
    kind="i1",
    is_new_user="i1",
    # Whether a click is in its ad's count of pending clicks.
    is_counted="i1",
    # Whether its time is too coarse for fading weights.
    is_coarse="i1",
)


class QueueTail(NamedTuple):
    """Rows from the back of the queue, with a heap of their ads alone."""

    rows: Array
    heap: Array

    def is_sound(self) -> bool:
        rows, kinds, places = self.rows, self.rows["kind"], places_of(self.rows)
        return bool(
            all(((rows[name] >= 0) & (rows[name] <= MAX_TIME_MS)).all() for name in ("time", "request_time"))
            and (rows["clock_ms"] >= 0).all()
            and ((kinds >= NEGATIVE) & (kinds <= PSEUDO_PAIR) & (rows["weight"] >= 0) & (rows["weight"] <= 1000)).all()
            and ((places != NO_AD) == np.column_stack([kinds != POSITIVE, kinds > POSITIVE])).all()
            and holds_ads_at(self.heap, places[places != NO_AD])
        )


class PendingQueue:
    def __init__(self) -> None:
        self.rows: Array = np.empty(0, PENDING)
        self._buffer, self._used = np.empty(0, WORD), 0

    @property
    def heap(self) -> Array:
        return self._buffer[: self._used]

    def store(self, heap: Array) -> int:
        """Appends a heap and returns where it starts. Ads that have left are dropped when room is needed."""
        if self._used + len(heap) > len(self._buffer):
            self.rows, kept = self.last(len(self.rows))
            self._buffer, self._used = np.empty(2 * (len(kept) + len(heap)), WORD), len(kept)
            self._buffer[: len(kept)] = kept
        start, self._used = self._used, self._used + len(heap)
        self._buffer[start : self._used] = heap
        return start

    def last(self, count: int) -> QueueTail:
        rows = join_rows([self.rows[max(0, len(self.rows) - count) :]], PENDING)
        heap, places = gather(self.heap, places_of(rows))
        rows["place"], rows["skipped_place"] = places.T
        return QueueTail(rows, heap)

    def advance(self, added: QueueTail, length: int) -> None:
        """Adds those rows, and then keeps the last `length` of all."""
        start = self.store(added.heap)
        rows = join_rows([self.rows, added.rows], PENDING)
        for name in "place", "skipped_place":
            places = rows[name][len(self.rows) :]
            places += start * (places != NO_AD)
        self.rows = rows[len(rows) - length :]

    def copy(self) -> PendingQueue:
        copied = PendingQueue()
        copied.advance(self.last(len(self.rows)), len(self.rows))
        return copied

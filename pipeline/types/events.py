"""Parsed events, in columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.config.streams import STREAMS
from pipeline.formats.container import join_rows, record_type, take_rows
from pipeline.native.kernels import Array
from pipeline.native.sorting import sort_order
from pipeline.types.ads import NO_AD, WORD, gather, size_of

REQUESTS, IMPRESSIONS, ENGAGEMENTS = range(len(STREAMS))

EVENT = record_type(
    time="i8",
    # The keys that the join matches by. Each is a hash that covers the ones before it, so `request` and `ad` together
    # identify an ad in 128 bits.
    user="i8",
    request="i8",
    ad="i8",
    # Where a request's ad lies in the heap; NO_AD for a callback.
    place="i8",
    # For a request, a hash of all its content, which breaks ties between copies. For an engagement, a hash of its kind.
    digest="i4",
    stream="i2",
    # Set on the first row of each event.
    first="i2",
)
"""There is a row for each callback (an impression or an engagement), and for each ad of a request."""


class Events(NamedTuple):
    rows: Array
    heap: Array

    @classmethod
    def of(cls, parts: Sequence[Events]) -> Events:
        rows = join_rows([part.rows for part in parts], EVENT)
        bases = np.cumsum([0, *(len(part.heap) for part in parts)])[:-1]
        shifts = np.repeat(bases, [len(part.rows) for part in parts]) if parts else 0
        rows["place"] += shifts * (rows["place"] != NO_AD)
        return cls(rows, join_rows([part.heap for part in parts], WORD))

    def take(self, which: Array) -> Events:
        rows = take_rows(self.rows, which)
        heap, rows["place"] = gather(self.heap, rows["place"])
        return Events(rows, heap)

    def between(self, start: int, end: int) -> Events:
        """Returns a range of the rows. The heap must hold just the rows' ads, in order, as it does after `take`."""
        if start == 0 and end >= len(self.rows):
            return self
        rows = join_rows([self.rows[start:end]], EVENT)
        has_ad = rows["place"] != NO_AD
        if not has_ad.any():
            return Events(rows, self.heap[:0])
        first, last = rows["place"][has_ad][[0, -1]]
        rows["place"] -= first * has_ad
        return Events(rows, self.heap[first : last + size_of(self.heap, last)])


def in_time_order(rows: Array) -> Array:
    """Sorts by time and then by content. The rows of one request stay together."""
    return take_rows(rows, sort_order(rows, "time", "stream", "digest"))

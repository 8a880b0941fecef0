"""The messages from ingest to the join: events that are keyed by user, and the progress of their input partitions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.config.limits import MAX_TIME_MS
from pipeline.config.streams import STREAMS
from pipeline.formats.container import Format
from pipeline.join.progress import SOURCE
from pipeline.native.kernels import Array
from pipeline.types.ads import NO_AD, WORD, is_heap_of
from pipeline.types.events import EVENT, REQUESTS, Events

_FORMAT = Format("a batch of events", b"PCEV", 2, (WORD, SOURCE, EVENT, WORD), compressed=True)
_MOST_OFFSET = 2**48
"""The join adds up the offsets of all sources, in 64 bits."""


class EventBatch(NamedTuple):
    """With no events it is a *heartbeat*, which ingest sends to every partition."""

    partition_counts: Array
    """The number of partitions of each input topic, so that the join waits for those that have yet to report."""
    sources: Array
    events: Events

    def pack(self) -> bytes:
        return _FORMAT.pack(self.partition_counts, self.sources, *self.events)

    @classmethod
    def unpack(cls, packed: bytes | memoryview) -> EventBatch:
        partition_counts, sources, rows, heap = _FORMAT.unpack(packed)
        _FORMAT.require(
            len(partition_counts) == len(STREAMS)
            and ((sources["stream"] >= 0) & (sources["stream"] < len(STREAMS)) & (sources["partition"] >= 0)).all()
            and ((sources["offset"] >= 0) & (sources["offset"] < _MOST_OFFSET)).all()
        )
        if len(rows) or len(heap):
            streams, times, has_ad = rows["stream"], rows["time"], rows["place"] != NO_AD
            _FORMAT.require(
                ((streams >= 0) & (streams < len(STREAMS)) & (times >= 0) & (times <= MAX_TIME_MS)).all()
                and (has_ad == (streams == REQUESTS)).all()
                and rows["first"][:1].all()
                and (has_ad | (rows["first"] != 0)).all()
                and is_heap_of(heap, rows["place"][has_ad])
            )
        return cls(partition_counts, sources, Events(rows, heap))


def partition_of(users: Array, partitions: int) -> Array:
    """`users` holds the hashes of user ids."""
    return (users.astype(np.uint32) % np.uint32(partitions)).astype(np.uint16)


def by_user(events: Events, partitions: int) -> Iterator[tuple[int, Events]]:
    """Yields each partition that gets any events, with those events in their order."""
    targets = partition_of(events.rows["user"], partitions)
    order, counts = np.argsort(targets, kind="stable"), np.bincount(targets)
    ends = np.cumsum(counts)
    for partition in np.flatnonzero(counts).tolist():
        yield partition, events.take(order[ends[partition] - counts[partition] : ends[partition]])

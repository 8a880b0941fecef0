"""Merges the partitions of `instances` into the one order in which they are learned."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.native.kernels import Array
from pipeline.times import FOREVER
from pipeline.types.instances import InstanceBatch, Instances, Watermark


@dataclass
class _Waiting:
    offset: int
    through: Watermark
    instances: Instances


class Merge:
    """Holds each instance until every partition's watermark has passed it. The wall clock plays no part."""

    def __init__(self, partitions: int, done: Watermark) -> None:
        self.done = done
        self._queues: list[deque[_Waiting]] = [deque() for _ in range(partitions)]

    def add(self, partition: int, offset: int, batch: InstanceBatch) -> None:
        """Queues a batch, unless it is done already. `offset` is where to read from to get it again."""
        if batch.through.order > self.done.order:
            self._queues[partition].append(_Waiting(offset, batch.through, batch.instances))

    def resume_offset(self, partition: int) -> int | None:
        """Returns the offset of the first batch that is not done, if there is one."""
        return self._queues[partition][0].offset if self._queues[partition] else None

    def waiting_bytes(self, partition: int) -> int:
        return sum(waiting.instances.rows.nbytes + waiting.instances.heap.nbytes for waiting in self._queues[partition])

    def take(self) -> Iterator[Instances]:
        """Yields the instances that every partition has passed, an epoch at a time, and advances `done` with each."""
        lasts = (queue[-1].through if queue else self.done for queue in self._queues)
        through = min(lasts, key=lambda watermark: watermark.order)
        while through.order > self.done.order:
            epoch = min(queue[0].through.epoch for queue in self._queues)
            yield self._take_through(through if epoch == through.epoch else Watermark(FOREVER, FOREVER, epoch))

    def _take_through(self, through: Watermark) -> Instances:
        parts = []
        for queue in self._queues:
            while queue and queue[0].through.epoch == through.epoch:
                first = queue[0]
                due = at_or_before(first.instances.rows, through)
                if self.done.epoch == through.epoch:
                    due &= ~at_or_before(first.instances.rows, self.done)
                parts.append(first.instances if due.all() else first.instances.take(due))
                if first.through.order > through.order:
                    break
                queue.popleft()
        self.done = through
        return Instances.of(parts)


def at_or_before(rows: Array, watermark: Watermark) -> Array:
    """The rows must be of the watermark's epoch."""
    times = np.ascontiguousarray(rows["learn_ms"])
    found: Array = (times < watermark.time_ms) | (times == watermark.time_ms) & (rows["turn"] <= watermark.turn)
    return found

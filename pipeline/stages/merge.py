"""Merges the partitions of `instances` into the one order in which they are learned."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from pipeline.instances import InstanceBatch, Instances, Mark
from pipeline.kernels import Array


@dataclass
class _Waiting:
    offset: int
    through: Mark
    instances: Instances


class Merge:
    """It never goes by time on the wall: an instance waits until every partition has announced that it is past it."""

    def __init__(self, partitions: int, done: Mark) -> None:
        self.done = done
        self._queues: list[deque[_Waiting]] = [deque() for _ in range(partitions)]

    def add(self, partition: int, offset: int, batch: InstanceBatch) -> None:
        """`offset` is where to read from to get this batch again. What is done already is passed over."""
        if batch.through > self.done:
            self._queues[partition].append(_Waiting(offset, batch.through, batch.instances))

    def resume_offset(self, partition: int) -> int | None:
        """Of the first batch that is not done, if there is one."""
        return self._queues[partition][0].offset if self._queues[partition] else None

    def waiting_bytes(self, partition: int) -> int:
        return sum(waiting.instances.rows.nbytes + waiting.instances.heap.nbytes for waiting in self._queues[partition])

    def take(self) -> Instances:
        through = min(queue[-1].through if queue else self.done for queue in self._queues)
        parts = []
        for queue in self._queues if through > self.done else ():
            while queue:
                first = queue[0]
                due = _at_or_before(first.instances.rows, through) & ~_at_or_before(first.instances.rows, self.done)
                parts.append(first.instances if due.all() else first.instances.take(due))
                if first.through > through:
                    break
                queue.popleft()
        self.done = through
        return Instances.of(parts)


def _at_or_before(rows: Array, mark: Mark) -> Array:
    times = np.ascontiguousarray(rows["learn_ms"])
    found: Array = (times < mark.time_ms) | (times == mark.time_ms) & (rows["turn"] <= mark.turn)
    return found

"""Tells every partition of the join how far this worker's input partitions have got, and which are quiet.

A bulletin needs no transaction. It speaks only of what has been committed, so it lands after those events in each
partition, and it stays true whoever owns the input by then.
"""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from confluent_kafka import KafkaException

from pipeline.adapters.kafka import Cluster, producer
from pipeline.adapters.topics import TopicNames
from pipeline.agents.feeds import Feed
from pipeline.errors import KafkaTrouble
from pipeline.events import Events
from pipeline.join.sources import QUIET_MS, SOURCE, Source
from pipeline.kernels import Array
from pipeline.settings import Settings
from pipeline.stages.by_user import Delivery
from pipeline.times import NEVER, now_ms

_EVERY_S = 0.2
_ROWS_PER_S = 10_000
"""A row for each input partition goes to each partition of the join, so with many of both they go less often."""
_ROWS_PER_RECORD = 8192
_LINGER_S = 3.0
"""How long after the pipeline's last commit they go on. An idle pipeline writes nothing."""
_FLUSH_S = 5.0


class Report(NamedTuple):
    """Where one stream of a partition had got to at a commit."""

    feed: Feed
    source: Source
    caught_up_ms: int
    """When the partition was last known to hold nothing more, if the task knew."""


class Bulletins:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._names = settings, TopicNames.of(settings)
        self._sources: dict[tuple[int, int], Report] = {}
        self._input_partitions, self._user_partitions = np.zeros(0, np.int64), 0
        self._active_at = time.monotonic()

    def report(self, reports: list[Report], input_partitions: Array, user_partitions: int) -> None:
        """A task calls this, from its own thread, with what it has just committed."""
        self._input_partitions, self._user_partitions = input_partitions, user_partitions
        self._sources.update({(each.source.stream, each.source.partition): each for each in reports})
        self._active_at = time.monotonic()

    async def run(self, stopping: asyncio.Event) -> None:
        self._producer = producer(self._settings, **{"enable.idempotence": False, "linger.ms": 0})
        watcher = asyncio.ensure_future(self._watch_other_workers())
        while not stopping.is_set():
            with suppress(TimeoutError):
                pause_s = max(_EVERY_S, len(self._sources) * self._user_partitions / _ROWS_PER_S)
                await asyncio.wait_for(stopping.wait(), pause_s)
            if watcher.done():
                # It ends only by failing, and the role must not go on without it.
                watcher.result()
            self._producer.poll(0)
            # While Kafka is away, those that are queued say enough.
            if len(self._producer) <= self._user_partitions:
                self._send()
        watcher.cancel()
        await asyncio.to_thread(self._producer.flush, _FLUSH_S)

    def _send(self) -> None:
        now = now_ms()
        reports = [report for report in list(self._sources.values()) if not report.feed.is_revoked]
        rows = np.array([report.source.as_row(_caught_up_ms(report, now)) for report in reports], SOURCE)
        if (rows["quiet_ms"] == NEVER).any():
            self._active_at = time.monotonic()
        if time.monotonic() - self._active_at > _LINGER_S:
            return
        for start in range(0, len(rows), _ROWS_PER_RECORD):
            bulletin = Delivery(self._input_partitions, rows[start : start + _ROWS_PER_RECORD], Events.of([])).pack()
            for partition in range(self._user_partitions):
                with suppress(KafkaException):
                    self._producer.produce(self._names.by_user, bulletin, partition=partition)

    async def _watch_other_workers(self) -> None:
        """Another worker's events wait for fresh word that the partitions here are still quiet."""
        cluster: Cluster | None = None
        seen = None
        while True:
            await asyncio.sleep(_EVERY_S)
            with suppress(KafkaTrouble):
                cluster = cluster or await asyncio.to_thread(Cluster, self._settings)
                ends = await asyncio.to_thread(cluster.end_offsets, [self._names.checkpoints], False)
                if ends != seen:
                    self._active_at, seen = time.monotonic(), ends


def _caught_up_ms(report: Report, now: int) -> int:
    feed, source, known_ms = report
    if source.offset - feed.base >= feed.limit:
        # It was told to stop here, so there is no need to wait and see.
        return now + QUIET_MS
    offset, caught_up_ms = feed.caught_up
    return caught_up_ms if feed.base + offset == source.offset else known_ms

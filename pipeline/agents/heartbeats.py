"""Sends heartbeats, which tell the join how far this worker's input partitions have got, and which are idle or behind.

A heartbeat needs no transaction. It describes only what has been committed, so it lands after those events in each
partition, and it stays true whoever owns the input by then.

If progress travelled in transactions, every idle input partition would commit several times a second. Heartbeats stop
while the pipeline is idle.
"""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from confluent_kafka import KafkaException

from pipeline.config.settings import Settings
from pipeline.errors import KafkaTrouble
from pipeline.join.behind import LagDetector
from pipeline.join.by_user import EventBatch
from pipeline.join.progress import IDLE_MS, SOURCE, ProgressTracker
from pipeline.kafka.checkpoints import Checkpoints
from pipeline.kafka.clients import Cluster, producer
from pipeline.kafka.topics import TopicNames
from pipeline.native.kernels import Array
from pipeline.runtime.feeds import Feed
from pipeline.runtime.role_states import IngestState, state_of
from pipeline.times import NEVER, SECOND_MS, now_ms
from pipeline.types.events import Events

_EVERY_S = 0.2
_ROWS_PER_S = 10_000
"""A row for each input partition goes to each partition of the join, so with many of both they go less often."""
_ROWS_PER_RECORD = 8192
_LINGER_S = 3.0
"""How long after the pipeline's last commit they go on, beyond `max_disorder`. An idle pipeline writes nothing."""
_FLUSH_S = 5.0
_FRESH_MS = 3 * SECOND_MS
"""The broker answers a fetch of an idle partition more often than this."""


class CommittedProgress(NamedTuple):
    """Where one stream of a partition had got to at a commit."""

    feed: Feed
    source: ProgressTracker
    caught_up_ms: int
    """When the partition was last known to hold nothing more, if the task knew."""

    @property
    def is_final(self) -> bool:
        """Whether it was told to stop here, so that there is no need to wait and see."""
        return self.source.offset - self.feed.base >= self.feed.limit


class Heartbeats:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._names = settings, TopicNames.of(settings)
        self._sources: dict[tuple[int, int], CommittedProgress] = {}
        self._input_partitions, self._user_partitions = np.zeros(0, np.int64), 0
        self._active_at = time.monotonic()
        self.behind = LagDetector(settings.join)
        self._others: list[ProgressTracker] = []
        """The progress of all inputs according to the checkpoints, while other workers own some."""
        self._judged: object = None
        self._caught_up: set[Feed] = set()
        """The partitions that this worker had just seen to be caught up, at the last heartbeat."""

    def watermark_for(self, feed: Feed, source: ProgressTracker) -> int:
        """Estimates the join's watermark for an input. The join waits for one that nobody was reading."""
        return self.behind.watermark_for(source) if feed in self._caught_up else NEVER

    def report(self, reports: list[CommittedProgress], input_partitions: Array, user_partitions: int) -> None:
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
            # While Kafka is away, the heartbeats that are queued are enough.
            if len(self._producer) <= self._user_partitions:
                self._send()
        watcher.cancel()
        await asyncio.to_thread(self._producer.flush, _FLUSH_S)

    def _send(self) -> None:
        now = now_ms()
        reports = [report for report in list(self._sources.values()) if not report.feed.is_revoked]
        caught_up_ms = [_caught_up_ms(report, now) for report in reports]
        if not self._judge(reports, caught_up_ms, now):
            caught_up_ms = [NEVER] * len(reports)
        fresh = (
            report.feed for report, then_ms in zip(reports, caught_up_ms, strict=True) if then_ms > now - _FRESH_MS
        )
        self._caught_up = set(fresh)
        rows = np.array(
            [
                self.behind.row_of(report.source, then_ms, is_final=report.is_final)
                for report, then_ms in zip(reports, caught_up_ms, strict=True)
            ],
            SOURCE,
        )
        if (rows["quiet_ms"] == NEVER).any():
            self._active_at = time.monotonic()
        if time.monotonic() - self._active_at > _LINGER_S + self._settings.join.max_disorder / SECOND_MS:
            return
        for start in range(0, len(rows), _ROWS_PER_RECORD):
            heartbeat = EventBatch(self._input_partitions, rows[start : start + _ROWS_PER_RECORD], Events.of([])).pack()
            for partition in range(self._user_partitions):
                with suppress(KafkaException):
                    self._producer.produce(self._names.by_user, heartbeat, partition=partition)

    def _judge(self, reports: list[CommittedProgress], caught_up_ms: list[int], now: int) -> bool:
        """Finds the inputs that are behind. Until all are known it returns False, and none counts as idle."""
        # Of another worker's partition, all that is known is when it last had something.
        known = {(source.stream, source.partition): (source, now) for source in self._others}
        for (_, source, _), then_ms in zip(reports, caught_up_ms, strict=True):
            known[source.stream, source.partition] = source, then_ms
        if len(known) < self._input_partitions.sum():
            return False
        idle = {place for place, (source, then_ms) in known.items() if source.is_idle(then_ms)}
        if (state := (idle, [source.offset for source, _ in known.values()])) != self._judged:
            unread = (report.source for report in reports if report.feed.is_backlogged or report.feed.held)
            backlogged = {(source.stream, source.partition) for source in unread}
            self.behind.judge([source for source, _ in known.values()], idle, backlogged)
            self._judged = state
        return True

    async def _watch_other_workers(self) -> None:
        """Keeps heartbeats going while other workers commit, since their events wait for the inputs here."""
        cluster: Cluster | None = None
        checkpoints: Checkpoints | None = None
        seen = None
        while True:
            await asyncio.sleep(_EVERY_S)
            with suppress(KafkaTrouble):
                cluster = cluster or await asyncio.to_thread(Cluster, self._settings)
                ends = await asyncio.to_thread(cluster.end_offsets, [self._names.checkpoints], False)
                owned = sum(not report.feed.is_revoked for report in list(self._sources.values()))
                if (ends != seen or not self._others) and owned < self._input_partitions.sum():
                    checkpoints = checkpoints or await asyncio.to_thread(Checkpoints, self._settings, cluster)
                    self._others = await asyncio.to_thread(_sources_in, checkpoints)
                if ends != seen:
                    self._active_at, seen = time.monotonic(), ends


def _sources_in(checkpoints: Checkpoints) -> list[ProgressTracker]:
    tasks = checkpoints.refresh(past_open_transactions=False).of("ingest").values()
    return [source for checkpoint in tasks for source in state_of(checkpoint, IngestState).sources]


def _caught_up_ms(report: CommittedProgress, now: int) -> int:
    feed, source, known_ms = report
    if report.is_final:
        return now + IDLE_MS
    offset, caught_up_ms = feed.caught_up
    return caught_up_ms if feed.base + offset == source.offset else known_ms

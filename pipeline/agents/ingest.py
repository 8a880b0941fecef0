"""The ingest role. Task N reads partition N of each input topic.

A topic that streams share is fetched once, and has a source for each: so each has its own progress, and can be idle.

One task reads all three topics because that takes a third of the transactions, and lets it hold back a topic that runs
ahead.
"""

import asyncio
import copy
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

import msgspec
import numpy as np

from pipeline.agents.heartbeats import CommittedProgress, Heartbeats
from pipeline.config.targets import all_kinds
from pipeline.ingest.dead_letter import DeadLetter
from pipeline.ingest.mapping import Mapper
from pipeline.ingest.rejections import Reason
from pipeline.ingest.step import Ingest, Selection
from pipeline.join.by_user import EventBatch, by_user
from pipeline.join.progress import SOURCE, ProgressTracker
from pipeline.kafka.transactions import Outgoing, framed
from pipeline.runtime.feeds import Feed, Fetched
from pipeline.runtime.role import Assignment, Commit, Role, Task
from pipeline.runtime.role_states import IngestState, require_same_partitions
from pipeline.runtime.worker_options import WorkerOptions
from pipeline.times import FOREVER, HOUR_MS, NEVER
from pipeline.types.events import Events

_COMMIT_BYTES = 16 << 20
"""Each ad carries the features of its request, so a few kilobytes of JSON can become megabytes."""
_MOST_LEAD_MS = HOUR_MS
"""In a backlog, a topic this far ahead of another waits for it, so that the join has less to hold."""


class IngestRole(Role):
    compresses, watches_for_idle = False, True

    def __init__(self, name: str, options: WorkerOptions) -> None:
        super().__init__(name, options)
        self.heartbeats = Heartbeats(self.settings)
        self.mapper = Mapper(self.settings)

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.names.inputs))

    @property
    def writes(self) -> tuple[str, ...]:
        return self.names.by_user, self.names.dead_letters

    def open(self, assignment: Assignment) -> Task:
        return _IngestTask(self, assignment)

    async def serve(self, stopping: asyncio.Event) -> None:
        await self.heartbeats.run(stopping)


class _IngestTask(Task):
    def __init__(self, role: IngestRole, assignment: Assignment) -> None:
        self._names, self._heartbeats, self._mapper = role.names, role.heartbeats, role.mapper
        self._disorder_ms = role.settings.join.max_disorder
        counts = assignment.cluster.partition_counts([*role.reads, role.names.by_user])
        self._user_partitions = counts.pop(role.names.by_user)
        self._input_partitions = np.array([counts[topic] for topic in role.names.inputs])
        state = assignment.saved(IngestState) or IngestState(role.options.since_ms, self._user_partitions, [])
        require_same_partitions(role.names.by_user, self._user_partitions, state.user_partitions)

        self._since_ms, saved = state.since_ms, {source.stream: source for source in state.sources}
        self._sources: dict[Feed, dict[int, ProgressTracker]] = {}
        for (topic, partition), feed in assignment.feeds.items():
            streams = role.mapper.sharing[role.names.inputs.index(topic)]
            self._sources[feed] = {
                stream: saved.get(stream, ProgressTracker(stream, partition, 0)) for stream in streams
            }
            self._move(feed, feed.position)
        self._ingest = Ingest(
            all_kinds(role.settings),
            Selection(since_ms=state.since_ms),
            Counter(assignment.checkpoint.counts if assignment.checkpoint else {}),
        )
        self._waiting: deque[Iterator[tuple[list[Events], list[bytes]]]] = deque()
        self._has_committed = False

    def step(self, fetched: list[Fetched], *, finishing: bool) -> Commit | None:
        self._waiting += map(self._ingest_batch, fetched)
        commit = self._commit() if self._waiting or not self._has_committed else None
        self._has_committed = True
        progress = {feed: max(each.progress_ms for each in sources.values()) for feed, sources in self._sources.items()}
        behind = [progress_ms for feed, progress_ms in progress.items() if feed.is_backlogged]
        for feed, progress_ms in progress.items():
            feed.held = bool(self._waiting) or progress_ms - _MOST_LEAD_MS > min(behind, default=FOREVER)
        return commit

    def due_in_s(self) -> float | None:
        if self._waiting:
            return 0
        # A slower topic may turn out to be at its end, with no batch to say so.
        return 0.1 if any(feed.held for feed in self._sources) else None

    def _ingest_batch(self, batch: Fetched) -> Iterator[tuple[list[Events], list[bytes]]]:
        """Yields events and dead letters, a part of the batch at a time, and moves the offsets past each."""
        sources, written_ms = self._sources[batch.feed], batch.written_ms
        mapped = self._mapper.translate(batch.texts, min(sources))
        for parts, rejections, end in self._ingest.read(mapped, written_ms):
            for stream, part in parts:
                watermark_ms = self._heartbeats.watermark_for(batch.feed, sources[stream])
                sources[stream].observe(part.times, batch.read_ms, watermark_ms, self._disorder_ms)
            self._move(batch.feed, int(batch.records.rows["offset"][end - 1]) + 1)
            letters = [_dead_letter(batch, at, int(written_ms[at]), why) for at, why in sorted(rejections.items())]
            yield [part.events for _, part in parts], letters
        self._move(batch.feed, batch.end)
        if len(sources) == 1:
            sources[min(sources)].read_ms = batch.read_ms

    def _move(self, feed: Feed, offset: int) -> None:
        for source in self._sources[feed].values():
            source.offset = feed.base + offset

    def _commit(self) -> Commit:
        records: list[Outgoing] = []
        parts: dict[int, list[Events]] = defaultdict(list)
        room, ends = _COMMIT_BYTES, {feed: feed.caught_up for feed in self._sources}
        while self._waiting and room > 0:
            if (part := next(self._waiting[0], None)) is None:
                self._waiting.popleft()
                continue
            batches, letters = part
            for events in batches:
                room -= events.heap.nbytes
                for partition, share in by_user(events, self._user_partitions):
                    parts[partition].append(share)
            for letter in letters:
                records += framed(self._names.dead_letters, 0, None, letter)

        reports = []
        for feed, sources in self._sources.items():
            # One stream of a shared topic may be idle while the others keep the partition from ever being so.
            offset, caught_up_ms = ends[feed] if len(sources) > 1 else (0, NEVER)
            reports += [
                CommittedProgress(
                    feed, copy.copy(source), caught_up_ms if feed.base + offset <= source.offset else NEVER
                )
                for source in sources.values()
            ]
        row_of = self._heartbeats.behind.row_of
        rows = np.array([row_of(source, caught_up_ms) for _, source, caught_up_ms in reports], SOURCE)
        for partition, shares in parts.items():
            batch = EventBatch(self._input_partitions, rows, Events.of(shares))
            records += framed(self._names.by_user, partition, None, batch.pack())
        return Commit(
            records,
            read={feed.tp: source.offset - feed.base for feed, source, _ in reports},
            state=IngestState(self._since_ms, self._user_partitions, [report.source for report in reports]),
            counts=self._ingest.counts,
            then=lambda _: self._heartbeats.report(reports, self._input_partitions, self._user_partitions),
        )


def _dead_letter(batch: Fetched, index: int, written_ms: int, reason: Reason) -> bytes:
    feed, record = batch.feed, batch.records.record(index)
    letter = DeadLetter(
        topic=feed.tp[0],
        partition=feed.tp[1],
        offset=int(batch.records.rows["offset"][index]),
        timestamp=written_ms,
        code=reason.code,
        reason=reason.text,
        headers=record.headers,
    )
    letter.keep("value", record.value)
    letter.keep("key", record.key)
    return msgspec.json.encode(letter)

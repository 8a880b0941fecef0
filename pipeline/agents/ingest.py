"""The ingest role. Task N reads partition N of each of the three input topics."""

import asyncio
import copy
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

import msgspec
import numpy as np

from pipeline.adapters.dead_letters import DeadLetter
from pipeline.adapters.transactions import Outgoing, framed
from pipeline.agents.bulletins import Bulletins
from pipeline.agents.feeds import Feed, Fetched
from pipeline.agents.orders import Orders
from pipeline.agents.role import Assignment, Commit, Role, Task
from pipeline.agents.states import IngestState, require_same_partitions
from pipeline.events import Events
from pipeline.features.reasons import Reason
from pipeline.join.sources import SOURCE, Source
from pipeline.stages.by_user import Delivery, by_user
from pipeline.stages.ingest import Ingest, Selection
from pipeline.targets import all_kinds
from pipeline.times import FOREVER, HOUR_MS, NEVER

_COMMIT_BYTES = 16 << 20
"""Each ad carries the features of its request, so a few kilobytes of JSON can become megabytes."""
_MOST_LEAD_MS = HOUR_MS
"""In a backlog, a topic this far ahead of another waits for it, so that the join has less to hold."""


class IngestRole(Role):
    compresses = False

    def __init__(self, name: str, orders: Orders) -> None:
        super().__init__(name, orders)
        self.bulletins = Bulletins(self.settings)

    @property
    def reads(self) -> tuple[str, ...]:
        return self.names.inputs

    @property
    def writes(self) -> tuple[str, ...]:
        return self.names.by_user, self.names.dead_letters

    def open(self, assignment: Assignment) -> Task:
        return _IngestTask(self, assignment)

    async def serve(self, stopping: asyncio.Event) -> None:
        await self.bulletins.run(stopping)


class _IngestTask(Task):
    def __init__(self, role: IngestRole, assignment: Assignment) -> None:
        self._names, self._bulletins = role.names, role.bulletins
        counts = assignment.cluster.partition_counts([*role.reads, role.names.by_user])
        self._user_partitions = counts.pop(role.names.by_user)
        self._input_partitions = np.array(list(counts.values()))
        state = assignment.saved(IngestState) or IngestState(role.orders.since_ms, self._user_partitions, [])
        require_same_partitions(role.names.by_user, self._user_partitions, state.user_partitions)

        self._since_ms, saved = state.since_ms, {source.stream: source for source in state.sources}
        self._sources: dict[Feed, Source] = {}
        for (topic, partition), feed in assignment.feeds.items():
            stream = role.reads.index(topic)
            self._sources[feed] = saved.get(stream, Source(stream, partition, 0))
            self._sources[feed].offset = feed.position
        self._ingest = Ingest(
            all_kinds(role.settings),
            Selection(since_ms=state.since_ms),
            Counter(assignment.checkpoint.counts if assignment.checkpoint else {}),
        )
        self._waiting: deque[Iterator[tuple[Events, list[bytes]]]] = deque()
        self._has_committed = False

    def step(self, fetched: list[Fetched], *, finishing: bool) -> Commit | None:
        self._waiting += map(self._ingest_batch, fetched)
        commit = self._commit() if self._waiting or not self._has_committed else None
        self._has_committed = True
        behind = [source.progress_ms for feed, source in self._sources.items() if feed.is_backlogged]
        for feed, source in self._sources.items():
            feed.held = bool(self._waiting) or source.progress_ms - _MOST_LEAD_MS > min(behind, default=FOREVER)
        return commit

    def due_in_s(self) -> float | None:
        if self._waiting:
            return 0
        # A slower topic may turn out to be at its end, with no batch to say so.
        return 0.1 if any(feed.held for feed in self._sources) else None

    def _ingest_batch(self, batch: Fetched) -> Iterator[tuple[Events, list[bytes]]]:
        """Gives events and dead letters, a part at a time, and moves the source past each."""
        source, written_ms = self._sources[batch.feed], batch.written_ms
        for events, times, rejections, end in self._ingest.step(batch.texts, source.stream, written_ms):
            source.observe(times)
            source.offset, source.read_ms = int(batch.records.rows["offset"][end - 1]) + 1, batch.read_ms
            yield events, [_dead_letter(batch, at, int(written_ms[at]), why) for at, why in rejections]
        source.offset, source.read_ms = batch.end, batch.read_ms

    def _commit(self) -> Commit:
        records: list[Outgoing] = []
        parts: dict[int, list[Events]] = defaultdict(list)
        room = _COMMIT_BYTES
        while self._waiting and room > 0:
            if (part := next(self._waiting[0], None)) is None:
                self._waiting.popleft()
                continue
            events, letters = part
            room -= events.heap.nbytes
            for partition, share in by_user(events, self._user_partitions):
                parts[partition].append(share)
            for letter in letters:
                records += framed(self._names.dead_letters, 0, None, letter)

        sources = {feed: copy.copy(source) for feed, source in self._sources.items()}
        rows = np.array([source.as_row(NEVER) for source in sources.values()], SOURCE)
        for partition, shares in parts.items():
            delivery = Delivery(self._input_partitions, rows, Events.of(shares))
            records += framed(self._names.by_user, partition, None, delivery.pack())
        return Commit(
            records,
            read={feed.place: source.offset for feed, source in sources.items()},
            state=IngestState(self._since_ms, self._user_partitions, list(sources.values())),
            counts=self._ingest.counts,
            then=lambda _: self._bulletins.report(sources, self._input_partitions, self._user_partitions),
        )


def _dead_letter(batch: Fetched, index: int, written_ms: int, reason: Reason) -> bytes:
    feed, record = batch.feed, batch.records.record(index)
    letter = DeadLetter(
        topic=feed.place[0],
        partition=feed.place[1],
        offset=int(batch.records.rows["offset"][index]),
        timestamp=written_ms,
        code=reason.code,
        reason=reason.text,
        headers=record.headers,
    )
    letter.keep("value", record.value)
    letter.keep("key", record.key)
    return msgspec.json.encode(letter)

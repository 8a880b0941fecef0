"""The life of one assignment of partitions: fence, restore, seek, run, close.

Nothing is ever retried in place. After any failure the outcome of a transaction may be unknown, so the tenure ends,
the group is asked again who owns what, and the next tenure starts from what Kafka says was committed.
"""

import asyncio
import functools
import logging
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from pipeline.adapters.checkpoints import Checkpoint, Checkpoints, Position
from pipeline.adapters.kafka import Cluster, Offsets
from pipeline.adapters.transactions import Transactor
from pipeline.agents.app import group_name
from pipeline.agents.feeds import Feed, Fetched, Place
from pipeline.agents.role import Assignment, Role, Task
from pipeline.agents.runner import Runner
from pipeline.errors import PctrError
from pipeline.times import FOREVER

log = logging.getLogger(__name__)

_THREADS = min(max(os.cpu_count() or 1, 2), 4)
"""Each holds a step's buffers, and more than there are cores only push each other out of the cache."""
_BUFFER_BYTES = 48 << 20
"""What a process may have fetched and not yet taken, over all its partitions."""
_MOST_ALLOWANCE_BYTES = 4 << 20
_START_OVER = "To start afresh, use a new --prefix."


class Tenure:
    def __init__(self, role: Role, places: Iterable[Place]) -> None:
        self._role, self._settings = role, role.settings
        self._places: dict[int, list[Place]] = defaultdict(list)
        for place in sorted(places):
            self._places[role.task_of(place[1])].append(place)
        count = sum(map(len, self._places.values()))
        self._allowance = min(_BUFFER_BYTES // max(count, 1), _MOST_ALLOWANCE_BYTES)
        self._pool = ThreadPoolExecutor(min(_THREADS, len(self._places)) or 1, thread_name_prefix=role.name)
        self._transactors: dict[int, Transactor] = {}
        self._tasks: list[Task] = []
        self._runners: dict[int, Runner] = {}
        self._final_offsets: Offsets = {}
        self._is_over = False

    def deliver(self, fetched: Fetched) -> None:
        if runner := self._runners.get(self._role.task_of(fetched.feed.place[1])):
            runner.deliver(fetched)

    @property
    def committed(self) -> Offsets:
        running = (runner.committed.items() for runner in self._runners.values())
        return self._final_offsets | {place: offset for offsets in running for place, offset in offsets}

    @property
    def is_stuck(self) -> bool:
        return any(transactor.is_stuck for transactor in list(self._transactors.values()))

    def end(self, *, finish: bool = False) -> None:
        if not self._is_over:
            self._is_over = True
            for runner in self._runners.values():
                runner.end(finish=finish)

    async def run(self, start_feeds: Callable[[list[Feed]], Awaitable[None]]) -> None:
        try:
            if not self._places or self._is_over:
                return
            cluster = await self._in_pool(Cluster, self._settings)
            # All are fenced first: a transaction left open by any of them would hide the checkpoints of the rest.
            await self._all(self._in_pool(self._fence, number) for number in self._places)
            assignments = await self._in_pool(self._assignments, cluster)
            await self._all(self._run_task(share, positions, start_feeds) for share, positions in assignments)
        finally:
            await self._all(self._in_pool(task.close) for task in self._tasks)
            for transactor in self._transactors.values():
                transactor.close()
            self._transactors.clear()
            self._tasks.clear()
            self._final_offsets = self.committed
            self._runners.clear()
            self._pool.shutdown(wait=False)

    async def _run_task(
        self,
        assignment: Assignment,
        positions: dict[Place, Position],
        start_feeds: Callable[[list[Feed]], Awaitable[None]],
    ) -> None:
        if self._is_over:
            return
        number, feeds = assignment.number, assignment.feeds
        task = await self._in_pool(self._role.open, assignment)
        self._tasks.append(task)
        if not self._is_over:
            runner = self._runners[number] = Runner(
                self._role, number, task, self._transactors[number], feeds, positions, len(self._places)
            )
            await start_feeds(list(feeds.values()))
            if len(self._runners) == len(self._places):
                log.debug("Running tasks %s.", sorted(self._runners))
            await runner.run(self._in_pool)

    def _fence(self, number: int) -> None:
        name = f"{group_name(self._settings, self._role.name)}-{number}"
        if not self._is_over:
            topics = *self._role.writes, self._role.names.checkpoints
            self._transactors[number] = Transactor(self._settings, name, topics, self._role.compresses)

    def _assignments(self, cluster: Cluster) -> list[tuple[Assignment, dict[Place, Position]]]:
        if self._is_over:
            return []
        with closing(Checkpoints(self._settings, cluster)) as reader:
            checkpoints = reader.refresh(past_open_transactions=True).of(self._role.name)
        topic_ids = {topic: cluster.topic_id(topic) for topic in self._role.reads}
        starts, ends, found = cluster.start_offsets(topic_ids), self._role.orders.ends or {}, []
        for number, places in self._places.items():
            checkpoint = checkpoints.get(number)
            positions = self._positions(places, checkpoint, topic_ids, starts)
            feeds = {
                place: Feed(place, self._allowance, position.resume, ends.get(place, FOREVER))
                for place, position in positions.items()
            }
            found.append((Assignment(number, feeds, checkpoint, cluster, lambda: self._is_over), positions))
        return found

    def _positions(
        self, places: list[Place], checkpoint: Checkpoint | None, topic_ids: dict[str, str], starts: Offsets
    ) -> dict[Place, Position]:
        saved = {
            (position.topic, position.partition): position for position in (checkpoint.positions if checkpoint else ())
        }
        for position in saved.values():
            if topic_ids.get(position.topic) != position.topic_id:
                raise PctrError(
                    f"{position.topic} has been replaced or made again since {self._role.name} last read it, "
                    f"so its saved position means nothing. {_START_OVER}"
                )
        positions = {}
        for topic, partition in places:
            start = starts[topic, partition]
            first = 0 if self._role.is_owed_all_of(topic) else start
            position = saved.get((topic, partition), Position(topic, topic_ids[topic], partition, first, first))
            if (lost := start - position.resume) > 0:
                log.error(
                    "DATA LOST: retention deleted offsets %d to %d of %s[%d] before they were read. Going on from %d. "
                    "Raise the topic's retention.ms.",
                    *(position.resume, start - 1, topic, partition, start),
                )
                position = Position(topic, position.topic_id, partition, start, start, position.lost + lost)
            positions[topic, partition] = position
        return positions

    def _in_pool(self, function: Callable[..., Any], *arguments: object) -> "asyncio.Future[Any]":
        return asyncio.get_running_loop().run_in_executor(self._pool, functools.partial(function, *arguments))

    async def _all(self, jobs: Iterable[Awaitable[Any]]) -> None:
        """Waits for every job, since a thread cannot be cancelled. The first failure ends the tenure."""
        failure = None
        for job in asyncio.as_completed(list(jobs)):
            try:
                await job
            except Exception as error:
                failure = failure or error
                self.end()
        if failure:
            raise failure

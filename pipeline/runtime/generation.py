"""The life of one assignment of partitions: fence, restore, seek, run, close.

Nothing is ever retried in place. After any failure the outcome of a transaction may be unknown, so the generation ends,
the group is asked again who owns what, and the next generation starts from what Kafka says was committed.
"""

import asyncio
import functools
import logging
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pipeline.errors import Reopen
from pipeline.kafka.checkpoints import Position
from pipeline.kafka.clients import Cluster, Offsets, TopicIdentity
from pipeline.kafka.transactions import Transactor
from pipeline.runtime.app import group_name
from pipeline.runtime.feeds import Feed, Fetched, Place
from pipeline.runtime.positions import Positions
from pipeline.runtime.role import Assignment, Role, Task
from pipeline.runtime.task_runner import TaskRunner
from pipeline.times import FOREVER

log = logging.getLogger(__name__)

_THREADS = min(max(os.cpu_count() or 1, 2), 4)
"""Each holds a step's buffers, and more than there are cores only push each other out of the cache."""
_BUFFER_BYTES = 48 << 20
"""What a process may have fetched and not yet taken, over all its partitions."""
_MOST_ALLOWANCE_BYTES = 4 << 20

_StartFeeds = Callable[[list[Feed]], Awaitable[None]]
_EpochEnds = Callable[[dict[Place, int]], Awaitable[Offsets]]


class Generation:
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
        self._runners: dict[int, TaskRunner] = {}
        self._final_offsets: Offsets = {}
        self._positions: Positions | None = None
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

    def is_outdated_by(self, topics: dict[str, TopicIdentity]) -> bool:
        return bool(self._positions and self._positions.remade(topics))

    def end(self, *, finish: bool = False) -> None:
        if not self._is_over:
            self._is_over = True
            for runner in self._runners.values():
                runner.end(finish=finish)

    async def run(self, start_feeds: _StartFeeds, epoch_ends: _EpochEnds) -> None:
        try:
            if not self._places or self._is_over:
                return
            cluster = await self._in_pool(Cluster, self._settings)
            self._require_whole_tasks(await self._in_pool(cluster.identities, self._role.topics))
            # All are fenced first: a transaction left open by any of them would hide the checkpoints of the rest.
            await self._all(self._in_pool(self._fence, number) for number in self._places)
            if self._is_over:
                return
            found = self._positions = await self._in_pool(Positions, self._role, cluster)
            ends = await epoch_ends(found.epochs(place for places in self._places.values() for place in places))
            shares = [self._share(number, found, ends, cluster) for number in self._places]
            await self._all(self._run_task(share, positions, found, start_feeds) for share, positions in shares)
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
        self, assignment: Assignment, positions: dict[Place, Position], found: Positions, start_feeds: _StartFeeds
    ) -> None:
        if self._is_over:
            return
        number, feeds = assignment.number, assignment.feeds
        task = await self._in_pool(self._role.open, assignment)
        self._tasks.append(task)
        if not self._is_over:
            transactor, tasks = self._transactors[number], len(self._places)
            runner = TaskRunner(self._role, number, task, transactor, feeds, positions, tasks, found)
            self._runners[number] = runner
            await start_feeds(list(feeds.values()))
            if len(self._runners) == len(self._places):
                log.debug("Running tasks %s.", sorted(self._runners))
            await runner.run(self._in_pool)

    def _require_whole_tasks(self, topics: dict[str, TopicIdentity]) -> None:
        """The group may have shared out the partitions while a topic was missing. Its positions would be dropped."""
        for topic in self._role.reads:
            for partition in range(topics[topic].partitions):
                places = self._places.get(self._role.task_of(partition))
                if places and (topic, partition) not in places:
                    raise Reopen(f"The assignment lacks {topic}[{partition}].")

    def _fence(self, number: int) -> None:
        name = f"{group_name(self._settings, self._role.name)}-{number}"
        if not self._is_over:
            topics = *self._role.writes, self._role.names.checkpoints
            self._transactors[number] = Transactor(self._settings, name, topics, self._role.compresses)

    def _share(
        self, number: int, found: Positions, epoch_ends: Offsets, cluster: Cluster
    ) -> tuple[Assignment, dict[Place, Position]]:
        positions = {place: found.at(place, epoch_ends) for place in self._places[number]}
        limits = self._role.options.ends or {}
        feeds = {
            place: Feed(place, self._allowance, at.resume, limits.get(place, FOREVER), at.base, at.leader_epoch)
            for place, at in positions.items()
        }
        return Assignment(number, feeds, found.checkpoints.get(number), cluster, lambda: self._is_over), positions

    def _in_pool(self, function: Callable[..., Any], *arguments: object) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._pool, functools.partial(function, *arguments))

    async def _all(self, jobs: Iterable[Awaitable[Any]]) -> None:
        """Waits for every job, since a thread cannot be cancelled. The first failure ends the generation."""
        failure = None
        for job in asyncio.as_completed(list(jobs)):
            try:
                await job
            except Exception as error:
                failure = failure or error
                self.end()
        if failure:
            raise failure

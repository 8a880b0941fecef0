"""Runs the tasks of one assignment of partitions: fences their earlier owners, restores them, runs and closes them.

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
from pipeline.kafka.clients import Cluster, Offsets, TopicIdentity, TopicPartition
from pipeline.kafka.transactions import Transactor
from pipeline.runtime.app import group_name
from pipeline.runtime.feeds import Feed, Fetched
from pipeline.runtime.positions import Positions
from pipeline.runtime.role import Assignment, Role, Task
from pipeline.runtime.task_runner import TaskRunner
from pipeline.times import FOREVER

log = logging.getLogger(__name__)

_THREADS = min(max(os.cpu_count() or 1, 2), 4)
"""Each thread holds a step's buffers, and more threads than cores only push each other out of the cache."""
_BUFFER_BYTES = 48 << 20
"""How much a process may have fetched and not yet taken, over all its partitions."""
_MOST_ALLOWANCE_BYTES = 4 << 20

_StartFeeds = Callable[[list[Feed]], Awaitable[None]]
_EpochEnds = Callable[[dict[TopicPartition, int]], Awaitable[Offsets]]


class Generation:
    def __init__(self, role: Role, tps: Iterable[TopicPartition]) -> None:
        self._role, self._settings = role, role.settings
        self._tps_by_task: dict[int, list[TopicPartition]] = defaultdict(list)
        for tp in sorted(tps):
            self._tps_by_task[role.task_of(tp[1])].append(tp)
        count = sum(map(len, self._tps_by_task.values()))
        self._allowance = min(_BUFFER_BYTES // max(count, 1), _MOST_ALLOWANCE_BYTES)
        self._pool = ThreadPoolExecutor(min(_THREADS, len(self._tps_by_task)) or 1, thread_name_prefix=role.name)
        self._transactors: dict[int, Transactor] = {}
        self._tasks: list[Task] = []
        self._runners: dict[int, TaskRunner] = {}
        self._final_offsets: Offsets = {}
        self._positions: Positions | None = None
        self._is_over = False

    def deliver(self, fetched: Fetched) -> None:
        if runner := self._runners.get(self._role.task_of(fetched.feed.tp[1])):
            runner.deliver(fetched)

    @property
    def committed(self) -> Offsets:
        running = (runner.committed.items() for runner in self._runners.values())
        return self._final_offsets | {tp: offset for offsets in running for tp, offset in offsets}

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
            if not self._tps_by_task or self._is_over:
                return
            cluster = await self._in_pool(Cluster, self._settings)
            self._require_whole_tasks(await self._in_pool(cluster.identities, self._role.topics))
            # All are fenced first: a transaction left open by any of them would hide the checkpoints of the rest.
            await self._all(self._in_pool(self._fence, number) for number in self._tps_by_task)
            if self._is_over:
                return
            restored = self._positions = await self._in_pool(Positions, self._role, cluster)
            ends = await epoch_ends(restored.epochs(tp for tps in self._tps_by_task.values() for tp in tps))
            assigned = [self._assignment(number, restored, ends, cluster) for number in self._tps_by_task]
            await self._all(self._run_task(*each, restored, start_feeds) for each in assigned)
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
        positions: dict[TopicPartition, Position],
        restored: Positions,
        start_feeds: _StartFeeds,
    ) -> None:
        if self._is_over:
            return
        number, feeds = assignment.number, assignment.feeds
        task = await self._in_pool(self._role.open, assignment)
        self._tasks.append(task)
        if not self._is_over:
            transactor, tasks = self._transactors[number], len(self._tps_by_task)
            runner = TaskRunner(self._role, number, task, transactor, feeds, positions, tasks, restored)
            self._runners[number] = runner
            await start_feeds(list(feeds.values()))
            if len(self._runners) == len(self._tps_by_task):
                log.debug("Running tasks %s.", sorted(self._runners))
            await runner.run(self._in_pool)

    def _require_whole_tasks(self, topics: dict[str, TopicIdentity]) -> None:
        """Refuses an assignment that was made while a topic was missing, since its positions would be dropped."""
        for topic in self._role.reads:
            for partition in range(topics[topic].partitions):
                tps = self._tps_by_task.get(self._role.task_of(partition))
                if tps and (topic, partition) not in tps:
                    raise Reopen(f"The assignment lacks {topic}[{partition}].")

    def _fence(self, number: int) -> None:
        name = f"{group_name(self._settings, self._role.name)}-{number}"
        if not self._is_over:
            topics = *self._role.writes, self._role.names.checkpoints
            self._transactors[number] = Transactor(self._settings, name, topics, self._role.compresses)

    def _assignment(
        self, number: int, restored: Positions, epoch_ends: Offsets, cluster: Cluster
    ) -> tuple[Assignment, dict[TopicPartition, Position]]:
        positions = {tp: restored.at(tp, epoch_ends) for tp in self._tps_by_task[number]}
        limits = self._role.options.ends or {}
        feeds = {
            tp: Feed(tp, self._allowance, at.resume, limits.get(tp, FOREVER), at.base, at.leader_epoch)
            for tp, at in positions.items()
        }
        return Assignment(number, feeds, restored.checkpoints.get(number), cluster, lambda: self._is_over), positions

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

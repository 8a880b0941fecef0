"""Runs one task: gathers its input, steps it, and commits each step."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from pipeline.errors import KafkaTrouble
from pipeline.kafka.checkpoints import Checkpoint, Position
from pipeline.kafka.clients import Offsets, TopicPartition
from pipeline.kafka.transactions import Transactor
from pipeline.runtime.feeds import Feed, Fetched
from pipeline.runtime.positions import Positions
from pipeline.runtime.role import Commit, Role, Task

_GATHER_S = 0.1
"""Any step costs milliseconds of CPU, so input is left to gather this long, unless it fills its allowance."""
_GATHER_PER_TASK_S = 0.015
"""A process with many tasks makes no more steps a second than one with a few."""
_HEAVY_BYTES, _HEAVY_GATHER_S = 512 << 10, 0.3
"""A task that is given this much at once is in a backlog, or nearly, and larger steps get it out sooner."""

InPool = Callable[..., "asyncio.Future[Any]"]


class TaskRunner:
    def __init__(
        self,
        role: Role,
        number: int,
        task: Task,
        transactor: Transactor,
        feeds: dict[TopicPartition, Feed],
        positions: dict[TopicPartition, Position],
        tasks: int,
        origin: Positions,
    ) -> None:
        """`tasks` is how many this process has, and `origin` is where `positions` came from."""
        self._gather_s = max(_GATHER_S, tasks * _GATHER_PER_TASK_S)
        self._role, self._number, self._task, self._transactor = role, number, task, transactor
        self._feeds, self._positions, self._origin = feeds, positions, origin
        self._expected = {feed: feed.position for feed in feeds.values()}
        self._inbox: list[Fetched] = []
        self._woken, self._urgent = asyncio.Event(), asyncio.Event()
        self._ending = self._finishing = False
        self.committed: Offsets = {}

    def deliver(self, fetched: Fetched) -> None:
        if fetched.feed not in self._expected:
            return
        if fetched.start != self._expected[fetched.feed]:
            raise KafkaTrouble(f"A batch of {fetched.feed.tp[0]} went missing between the consumer and its agent.")
        self._expected[fetched.feed] = fetched.end
        self._inbox.append(fetched)
        self._woken.set()
        if fetched.feed.room <= 0:
            self._urgent.set()

    def end(self, *, finish: bool) -> None:
        """Stops the task. With `finish`, it first processes what has been fetched."""
        self._ending, self._finishing = True, finish
        for feed in self._expected:
            feed.held, feed.is_revoked = True, not finish
        self._woken.set()
        self._urgent.set()

    async def run(self, in_pool: InPool) -> None:
        while not self._ending:
            self._woken.clear()
            self._urgent.clear()
            started = time.monotonic()
            inbox = self._take_inbox()
            is_heavy = sum(fetched.records.size for fetched in inbox) > _HEAVY_BYTES
            self._ask_for_more()
            await in_pool(self._step, inbox, False)
            del inbox
            self._ask_for_more()
            due_in_s = self._task.due_in_s()
            if due_in_s is None or due_in_s > 0:
                await _wait(self._woken, due_in_s)
                await _wait(self._urgent, started + max(self._gather_s, is_heavy * _HEAVY_GATHER_S) - time.monotonic())
        if self._finishing:
            await in_pool(self._step, self._take_inbox(), True)

    def _ask_for_more(self) -> None:
        if feed := next((feed for feed in self._expected if feed.is_backlogged and feed.room > 0), None):
            feed.wake()

    def _take_inbox(self) -> list[Fetched]:
        inbox, self._inbox = self._inbox, []
        for fetched in inbox:
            fetched.feed.taken_bytes += fetched.records.size
        return inbox

    def _step(self, inbox: list[Fetched], finishing: bool) -> None:
        commit = self._task.step(inbox, finishing=finishing)
        if commit:
            self._origin.require_same_topics()
            checkpoint = self._checkpoint(commit).as_record(self._role.names)
            offset = self._transactor.commit([checkpoint, *commit.records], commit.ahead)
            self.committed = dict(commit.read)
            if commit.then:
                commit.then(offset)

    def _checkpoint(self, commit: Commit) -> Checkpoint:
        resume, epochs = commit.resume or commit.read, {tp: feed.leader_epoch for tp, feed in self._feeds.items()}
        return Checkpoint(
            role=self._role.name,
            task=self._number,
            positions=[
                msgspec.structs.replace(position, read=commit.read[tp], resume=resume[tp], leader_epoch=epochs[tp])
                for tp, position in self._positions.items()
            ],
            counts=dict(commit.counts),
            state=msgspec.Raw(msgspec.json.encode(commit.state)),
            topic_id=self._origin.checkpoints_id,
        )


async def _wait(event: asyncio.Event, timeout_s: float | None) -> None:
    if timeout_s is None or timeout_s > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), timeout_s)

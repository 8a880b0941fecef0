"""Runs one role's process: a Faust app whose agents hand batches to the tasks of the present generation."""

import asyncio
import gc
import logging
import signal
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from aiokafka.errors import KafkaError
from faust.types import StreamT

from pipeline.errors import KafkaTrouble, PctrError, Reopen
from pipeline.kafka.clients import Cluster, Offsets
from pipeline.kafka.errors import MissingTopic
from pipeline.runtime.app import make_app, new_instance_id
from pipeline.runtime.faust_hooks import FetchedMessage, GroupMember, Hooks
from pipeline.runtime.generation import Generation
from pipeline.runtime.role import Role
from pipeline.system.allocator import reuse_freed_memory

log = logging.getLogger(__name__)

_RETRY_S = 0.5
_HANDOVER_S = 4.0
"""How long a rebalance waits for a step in progress. After that the new owner fences it."""
_CHECK_EVERY_S = 1.0
_WATCH_EVERY_S = 2.0
_APP_STOP_S = 2.0


class Runtime:
    def __init__(self, role: Role) -> None:
        reuse_freed_memory()
        self._role, self._loop = role, asyncio.get_running_loop()
        self._app = make_app(role.settings, role.name)
        rename = partial(new_instance_id, role.settings, role.name)
        self._group = GroupMember(
            self._app, Hooks(role.task_of, self._fail_from_thread, rename, role.watches_for_idle, role.is_patient)
        )
        self._generation = Generation(role, ())
        self._running: asyncio.Future[Any] = asyncio.ensure_future(asyncio.sleep(0))
        self._outcome: asyncio.Future[None] = self._loop.create_future()
        self._background: set[asyncio.Future[Any]] = set()
        self._last_warning: str | None = None
        self._group_offsets: Offsets = {}

        for topic in role.reads:
            self._app.agent(self._app.topic(topic, acks=False), name=f"{role.name}:{topic}")(self._agent)
        self._app.on_partitions_revoked.connect(self._on_revoked)
        self._app.on_partitions_assigned.connect(self._on_assigned)

    async def run(self) -> None:
        """Runs until SIGTERM, and then finishes the work in progress, or until a failure that no retry would mend."""
        self._loop.add_signal_handler(signal.SIGTERM, self._stop)
        stopping = asyncio.Event()
        serving = self._start(self._role.serve(stopping))
        self._start(self._run_app())
        await self._outcome
        self._generation.end(finish=True)
        await self._running
        await self._commit_offsets()
        stopping.set()
        await serving
        with suppress(TimeoutError):
            await asyncio.wait_for(self._app.stop(), _APP_STOP_S)

    async def _agent(self, stream: StreamT[Any]) -> None:
        async for event in stream.events():
            try:
                self._generation.deliver(cast(FetchedMessage, event.message.value).content)
            except KafkaTrouble as error:
                self._fail(error)

    async def _run_app(self) -> None:
        cluster = await self._connect()
        try:
            await self._app.start()
        except KafkaError as error:
            raise OSError(f"Cannot join the group: {error!r}.") from None
        self._start(self._watch_topics(cluster))
        while not self._app.should_stop:
            await asyncio.sleep(_CHECK_EVERY_S)
            if self._generation.is_stuck:
                raise OSError("A transaction has neither ended nor failed, long after its timeout.")
            await self._commit_offsets()
        raise self._app.crash_reason or RuntimeError("Faust stopped by itself.")

    async def _connect(self) -> Cluster:
        """Waits for Kafka, and for the role's topics. A role that loses one exits, and so comes to wait here."""
        while True:
            try:
                cluster = await asyncio.to_thread(Cluster, self._role.settings)
                await asyncio.to_thread(cluster.identities, self._role.topics)
            except (KafkaTrouble, MissingTopic) as error:
                if isinstance(error, MissingTopic) and self._role.options.ends:
                    raise
                self._warn(error)
                await asyncio.sleep(_CHECK_EVERY_S)
            else:
                if self._last_warning:
                    log.info("Kafka answers, and has the topics. Starting.")
                return cluster

    async def _commit_offsets(self) -> None:
        if (offsets := self._generation.committed) and offsets != self._group_offsets:
            self._group_offsets = offsets
            await self._group.commit_offsets(offsets)

    async def _on_revoked(self, *_: object, **__: object) -> None:
        self._generation.end()
        await asyncio.wait([self._running], timeout=_HANDOVER_S)

    async def _on_assigned(self, *arguments: Any, **_: object) -> None:
        if self._outcome.done():
            return
        _app, assigned = arguments
        self._generation.end()
        self._generation = Generation(self._role, [(topic, partition) for topic, partition in assigned])
        self._running = self._start(self._run_generation(self._generation, self._running, self._group.generation))

    async def _run_generation(self, generation: Generation, previous: Awaitable[None], generation_id: int) -> None:
        await previous
        # The last generation's windows and producers are in reference cycles, and collections are rare here.
        gc.collect()
        try:
            await generation.run(lambda feeds: self._group.start(feeds, generation_id), self._group.epoch_ends)
        except KafkaTrouble as error:
            if generation is self._generation:
                self._fail(error)

    async def _watch_topics(self, cluster: Cluster) -> None:
        """Rejoins the group when a topic is made again, or gains partitions that the group's leader has missed."""
        while True:
            await asyncio.sleep(_WATCH_EVERY_S)
            try:
                topics = await asyncio.to_thread(cluster.identities, self._role.topics)
            except KafkaTrouble as error:
                self._warn(error)
                continue
            self._last_warning, counts = None, {topic: topics[topic].partitions for topic in self._role.reads}
            is_settled = self._group.generation > 0 and not self._app.rebalancing
            if is_settled and (counts != self._group.partition_counts or self._generation.is_outdated_by(topics)):
                await self._group.rejoin()

    def _fail_from_thread(self, error: Exception) -> None:
        self._loop.call_soon_threadsafe(self._fail, error)

    def _fail(self, error: BaseException) -> None:
        """Starts a new generation after `KafkaTrouble`, and ends the role after any other error."""
        if self._outcome.done():
            return
        if isinstance(error, KafkaTrouble):
            if not isinstance(error, Reopen):
                self._warn(error)
            self._generation.end()
            self._start(self._rejoin_after(self._generation))
        else:
            self._outcome.set_exception(error)

    async def _rejoin_after(self, failed: Generation) -> None:
        await asyncio.sleep(_RETRY_S)
        if failed is self._generation:
            await self._group.rejoin()

    def _warn(self, error: PctrError) -> None:
        if str(error) != self._last_warning:
            self._last_warning = str(error)
            log.warning("%s Trying again.", error)

    def _stop(self) -> None:
        if not self._outcome.done():
            self._outcome.set_result(None)

    def _start(self, job: Awaitable[None]) -> asyncio.Future[None]:
        async def watched() -> None:
            try:
                await job
            except Exception as error:
                self._fail(error)

        future = asyncio.ensure_future(watched())
        self._background.add(future)
        future.add_done_callback(self._background.discard)
        return future

"""Every use of a private part of Faust or aiokafka. `tests/agents/test_faust_hooks.py` fails if one moves.

Faust runs the worker, the consumer group and the agents. These hooks change three things:

- An agent gets one message for each batch fetched from a partition. One for each record would be 60 times slower.
- Faust neither seeks nor commits. A partition stays paused until its task has restored its state.
- Partitions are assigned by task, evenly. Faust's own assignor can leave a worker idle.
"""

import asyncio
import functools
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import faust
import orjson
from aiokafka import TopicPartition
from aiokafka.consumer import fetcher as aiokafka_fetcher
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.errors import KafkaError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from pipeline.agents.feeds import Feed, Fetched, Place
from pipeline.agents.record_batches import NO_RECORDS, Answer
from pipeline.errors import KafkaTrouble, PctrError
from pipeline.times import now_ms

_FETCH_WAIT_S = 0.1
_PATIENT_WAIT_S, _PATIENT_BYTES = 1.0, 64 << 10
_IDLE_AFTER_S, _IDLE_WAIT_S = 3.0, 0.5
"""A fetch is still answered as soon as there is a record."""
_ROOM_WAIT_S = 0.01
_WATCH_GROUP_S = 0.5
_SHOW_OFFSETS_S = 0.5


class Parcel(bytes):
    """Passes for a raw message on its way through Faust."""

    content: Fetched


class Hooks(NamedTuple):
    task_of: Callable[[int], int]
    """The task that reads a partition."""
    on_error: Callable[[PctrError], None]
    """Called in the consumer's thread."""
    watches_for_quiet: bool
    is_patient: bool = False
    """Whether the broker may gather a trickle of records before it answers."""


class _Assignor(RoundRobinPartitionAssignor):  # type: ignore[misc]
    name = "pctr"

    def __init__(self, task_of: Callable[[int], int]) -> None:
        self._task_of = task_of
        self.partition_counts: dict[str, int] = {}

    def metadata(self, topics: Iterable[str]) -> Any:
        # The broker takes a member that joins again with the same metadata to need no new assignment.
        return ConsumerProtocolMemberMetadata(self.version, sorted(topics), os.urandom(8))

    def assign(self, cluster: Any, members: dict[str, Any]) -> dict[str, Any]:
        topics = sorted({topic for member in members.values() for topic in member.subscription})
        counts = {topic: len(cluster.partitions_for_topic(topic) or ()) for topic in topics}
        return {
            member: ConsumerProtocolMemberAssignment(
                self.version,
                [
                    (topic, [index for index in range(count) if self._task_of(index) % len(members) == rank])
                    for topic, count in counts.items()
                ],
                orjson.dumps(counts),
            )
            for rank, member in enumerate(sorted(members))
        }

    def on_assignment(self, assignment: Any) -> None:
        self.partition_counts = orjson.loads(assignment.user_data or b"{}")


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        self.hooks: Hooks = transport.hooks
        self.assignor = _Assignor(self.hooks.task_of)
        self.feeds: dict[TopicPartition, Feed] = {}
        self._busy_at = time.monotonic()
        consumer._partition_assignment_strategy = [self.assignor]
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = int(_FETCH_WAIT_S * 1000)
        consumer._fetch_max_bytes = 16 << 20
        return consumer

    async def on_start(self) -> None:
        await super().on_start()
        # How long records that a task has no room for delay the fetching of other partitions.
        self._ensure_consumer()._fetcher._prefetch_backoff = _ROOM_WAIT_S
        self._watching = asyncio.ensure_future(self.watch_group())

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.feeds = {}
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        consumer = self._ensure_consumer()
        for partition in consumer.assignment():
            consumer.seek(partition, 0)
            consumer.pause(partition)
        await super().on_partitions_assigned(assigned, generation_id)

    async def start_feeds(self, feeds: list[Feed], generation: int) -> None:
        consumer = self._ensure_consumer()
        for feed in feeds:
            partition = TopicPartition(*feed.place)
            if generation == self.app.consumer_generation_id and partition in consumer.assignment():
                consumer.seek(partition, feed.position)
                consumer.resume(partition)
                self.consumer._read_offset.pop(TP(*feed.place), None)
                self.feeds[partition] = feed
                feed.wake = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, _wake, consumer._fetcher)

    async def rejoin(self) -> None:
        self.feeds = {}
        self._ensure_consumer()._coordinator.request_rejoin()

    async def watch_group(self) -> None:
        """aiokafka holds an error of the group's until somebody asks, and Faust never does."""
        while True:
            await asyncio.sleep(_WATCH_GROUP_S)
            try:
                self._ensure_consumer()._coordinator.check_errors()
            except KafkaError as error:
                self.hooks.on_error(_described(error))

    async def show_offsets(self, offsets: dict[Place, int]) -> None:
        with suppress(KafkaError, TimeoutError):
            committing = self._ensure_consumer().commit({TopicPartition(*place): at for place, at in offsets.items()})
            await asyncio.wait_for(committing, _SHOW_OFFSETS_S)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would take a partition that is paused on purpose for a stuck one."""

    async def _fetch_records(
        self, consumer: Any, active_partitions: set[TP], timeout: float | None = None, max_records: int | None = None
    ) -> Any:
        fetcher, deadline = consumer._fetcher, time.monotonic() + (timeout or 0)
        with fetcher._subscriptions.fetch_context():
            while self.consumer.flow_active and not consumer._closed and not self.app.should_stop:
                try:
                    batches = {
                        partition: [fetched]
                        for partition, feed in self.feeds.items()
                        if partition in active_partitions and (fetched := _drain(fetcher, partition, feed))
                    }
                except (KafkaError, PctrError) as error:
                    self.feeds, batches = {}, {}
                    self.hooks.on_error(_described(error))
                wait_s = self._pace(fetcher, has_news=bool(batches))
                if batches or time.monotonic() > deadline:
                    return batches
                waiter = fetcher._create_fetch_waiter()
                await asyncio.wait([waiter], timeout=wait_s)
                waiter.cancel()
        await asyncio.sleep(_ROOM_WAIT_S)
        return {}

    def _pace(self, fetcher: Any, *, has_news: bool) -> float:
        """Sets how long a fetch waits at the broker, and gives how long to wait for one here.

        Never long in a backlog, where a partition that has been drained would wait behind a fetch for the idle ones.
        """
        is_backlogged = any(feed.is_backlogged for feed in self.feeds.values())
        if has_news or is_backlogged or not self.feeds:
            self._busy_at = time.monotonic()
        is_idle = not self.hooks.watches_for_quiet and time.monotonic() > self._busy_at + _IDLE_AFTER_S
        wait_s = _IDLE_WAIT_S if is_idle else _FETCH_WAIT_S
        is_patient = self.hooks.is_patient and not is_backlogged
        fetcher._fetch_max_wait_ms = int(1000 * (_PATIENT_WAIT_S if is_patient else wait_s))
        fetcher._fetch_min_bytes = _PATIENT_BYTES if is_patient else 1
        return wait_s


def _wake(fetcher: Any) -> None:
    for waiter in fetcher._fetch_waiters:
        fetcher._notify(waiter)


def _drain(fetcher: Any, partition: TopicPartition, feed: Feed) -> Fetched | None:
    """Takes what aiokafka has fetched, as far as the feed has room, and notes whether that is all there is."""
    assignment = fetcher._subscriptions.subscription.assignment
    if assignment is None or not assignment.active:
        return None
    state, result = assignment.state_value(partition), fetcher._records.get(partition)
    records = NO_RECORDS
    if result is not None and feed.room > 0 and feed.position < feed.limit:
        if not hasattr(result, "getall"):
            fetcher._records.pop(partition).check_raise()
        answer = result._partition_records
        if is_current := result.check_assignment(partition):
            records = answer.take(feed.room, feed.limit)
            result._update_position()
        if not (is_current and answer.has_more):
            del fetcher._records[partition]
            fetcher._notify(fetcher._wait_consume_future)

    start, feed.position = feed.position, max(feed.position, min(state.position, feed.limit))
    if state.timestamp is not None and state.timestamp != feed.answered_ms:
        # The answer was true at some time after the one before it came. Its own time could be much too late, if this
        # process was frozen before it read the answer.
        if state.highwater == feed.position:
            feed.caught_up = feed.position, feed.answered_ms
        feed.answered_ms = state.timestamp
    feed.is_backlogged = feed.position < min(state.lso or 0, feed.limit)
    feed.fetched_bytes += records.size
    return Fetched(feed, start, feed.position, records, now_ms()) if feed.position > start else None


class _Unread(Answer):
    """Stands in for aiokafka's `MemoryRecords`, as `_answer` does for its `PartitionRecords`."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data, (), 0)
        self.data = data

    def has_next(self) -> bool:
        return self.has_more

    def size_in_bytes(self) -> int:
        return len(self.data)


def _answer(_: object, unread: _Unread, aborted: list[tuple[int, int]] | None, offset: int, *__: object) -> Answer:
    return Answer(unread.data, aborted or (), offset)


aiokafka_fetcher.MemoryRecords, aiokafka_fetcher.PartitionRecords = _Unread, _answer


def _described(error: Exception) -> PctrError:
    if isinstance(error, PctrError):
        return error
    if "Authorization" in type(error).__name__:
        return PctrError(f"Kafka refused: {error!r}. Ask the cluster's owner for that permission.")
    if "FencedInstance" in type(error).__name__:
        return PctrError("Another worker has a copy of this state folder. Give each worker an empty one of its own.")
    return KafkaTrouble(f"Kafka: cannot read: {error!r}.")


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    def _to_message(self, tp: TP, record: Fetched) -> ConsumerMessage:
        parcel = Parcel()
        parcel.content = record
        generation = self.app.consumer_generation_id
        return ConsumerMessage(*tp, record.end, 0.0, 0, None, None, parcel, None, 0, 0, tp, generation_id=generation)

    def highwater(self, tp: TP) -> int:
        """Only Faust's own monitor asks, and it would fail on a partition that has just been revoked."""
        return 0

    async def seek_to_committed(self) -> dict[TP, int]:
        return {}


class _Transport(driver.Transport):
    Consumer = _Consumer
    hooks: Hooks


class Group:
    """This worker's place in its role's consumer group."""

    def __init__(self, app: faust.App, hooks: Hooks) -> None:
        self._app = app
        transport = _Transport(app.conf.broker_consumer, app)
        transport.hooks = hooks
        app.transport = transport

    @property
    def generation(self) -> int:
        return int(self._app.consumer_generation_id)

    @property
    def partition_counts(self) -> dict[str, int]:
        """Of each topic, as the present assignment saw them."""
        return self._thread.assignor.partition_counts

    async def start(self, feeds: list[Feed], generation: int) -> None:
        await self._thread.call_thread(self._thread.start_feeds, feeds, generation)

    async def show_offsets(self, offsets: dict[Place, int]) -> None:
        """Sets the group's offsets. Nothing reads them but Kafka's own tools, which show lag by them."""
        await self._thread.call_thread(self._thread.show_offsets, offsets)

    async def rejoin(self) -> None:
        with suppress(KafkaError):
            await self._thread.call_thread(self._thread.rejoin)

    @property
    def _thread(self) -> _Thread:
        consumer: Any = self._app.consumer
        thread: _Thread = consumer._thread
        return thread

"""Holds every use of Faust's and aiokafka's private API. `tests/runtime/test_faust_hooks.py` fails if one moves.

Faust runs the worker, the consumer group and the agents. These hooks change six things:

- An agent gets one message for each batch fetched from a partition. One for each record would be 60 times slower.
- Faust neither seeks nor commits. A partition stays paused until its task has restored its state.
- Partitions are assigned by task, evenly. Faust's own assignor can leave a worker idle.
- No request waits long for a broker that has frozen with its sockets open.
- After a change of leader, a partition is checked for truncation before it is read on.
- A member that the group no longer knows joins again under a new name, since another worker may have taken the old one.
"""

import asyncio
import functools
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import aiokafka
import faust
import orjson
from aiokafka import conn as aiokafka_conn
from aiokafka.consumer import fetcher as aiokafka_fetcher
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.errors import FencedInstanceIdError, KafkaError, LeaderNotAvailableError, UnknownMemberIdError, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import JoinGroupRequest, SyncGroupRequest
from aiokafka.protocol.types import Array, Int16, Int32, Int64, Schema, String
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from pipeline.errors import KafkaTrouble, PctrError
from pipeline.kafka.clients import ANSWER_WITHIN_S, Offsets, TopicPartition
from pipeline.runtime.feeds import Feed, Fetched
from pipeline.runtime.record_batches import NO_RECORDS, FetchResponse
from pipeline.times import now_ms

_FETCH_WAIT_S = 0.1
_PATIENT_WAIT_S, _PATIENT_BYTES = 1.0, 64 << 10
_IDLE_AFTER_S, _IDLE_WAIT_S = 3.0, 0.5
"""A fetch is still answered as soon as there is a record."""
_ROOM_WAIT_S = 0.01
_WATCH_GROUP_S = 0.5
_COMMIT_OFFSETS_S = 0.5
_LONG_REQUEST_S = 60.0
"""This is the timeout of a fetch, which may be large or throttled, and of a rebalance, which waits for others."""
_EPOCH_TIMEOUT_S, _EPOCH_RETRY_S = 10.0, 0.1
_ANY_LEADER_EPOCH = -1


class FetchedMessage(bytes):
    """Carries a fetched batch through Faust, which takes it for a raw message."""

    content: Fetched


class Hooks(NamedTuple):
    task_of: Callable[[int], int]
    """Returns the number of the task that reads a partition."""
    on_error: Callable[[Exception], None]
    """It is called in the consumer's thread, and ends the role unless the error is a `KafkaTrouble`."""
    rename: Callable[[], str]
    """Gives this worker a new instance id."""
    watches_for_idle: bool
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
        self.feeds: dict[TP, Feed] = {}
        self._busy_at = time.monotonic()
        consumer._partition_assignment_strategy = [self.assignor]
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = int(_FETCH_WAIT_S * 1000)
        consumer._fetch_max_bytes = 16 << 20
        consumer._client._request_timeout_ms = 1000 * ANSWER_WITHIN_S
        consumer._client.cluster.add_listener(lambda _: _disconnect_dropped_brokers(consumer._client))
        return consumer

    async def on_start(self) -> None:
        await super().on_start()
        # This is how long records that a task has no room for delay the fetching of other partitions.
        self._ensure_consumer()._fetcher._prefetch_backoff = _ROOM_WAIT_S
        _rename_when_dropped(self._ensure_consumer()._coordinator, self.hooks.rename)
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
            partition = aiokafka.TopicPartition(*feed.tp)
            if generation == self.app.consumer_generation_id and partition in consumer.assignment():
                consumer.seek(partition, feed.position)
                consumer.resume(partition)
                self.consumer._read_offset.pop(TP(*feed.tp), None)
                self.feeds[partition] = feed
                feed.wake = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, _wake, consumer._fetcher)

    async def epoch_ends(self, epochs: dict[TopicPartition, int]) -> Offsets:
        return await _epoch_ends(self._ensure_consumer()._client, epochs)

    async def rejoin(self) -> None:
        self.feeds = {}
        self._ensure_consumer()._coordinator.request_rejoin()

    async def watch_group(self) -> None:
        """Reports the group's errors. aiokafka keeps one until somebody asks, and Faust never does."""
        try:
            while True:
                await asyncio.sleep(_WATCH_GROUP_S)
                try:
                    self._ensure_consumer()._coordinator.check_errors()
                except KafkaError as error:
                    self.hooks.on_error(_described(error))
        except Exception as error:  # Nothing awaits this task, so its own failure would go unseen.
            self.hooks.on_error(error)

    async def commit_offsets(self, offsets: dict[TopicPartition, int]) -> None:
        keyed = {aiokafka.TopicPartition(*tp): offset for tp, offset in offsets.items()}
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(self._ensure_consumer().commit(keyed), _COMMIT_OFFSETS_S)

    def close(self) -> None:
        """Faust calls this on a rebalance during shutdown, from another thread than the one that is closing too."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Does nothing, because Faust would take a partition that is paused on purpose for a stuck one."""

    async def _fetch_records(
        self, consumer: Any, active_partitions: set[TP], timeout: float | None = None, max_records: int | None = None
    ) -> Any:
        fetcher, deadline = consumer._fetcher, time.monotonic() + (timeout or 0)
        with fetcher._subscriptions.fetch_context():
            while self.consumer.flow_active and not consumer._closed and not self.app.should_stop:
                try:
                    await _check_epochs(fetcher, self.feeds)
                    batches = {
                        partition: [fetched]
                        for partition, feed in self.feeds.items()
                        if partition in active_partitions and (fetched := _drain(fetcher, partition, feed))
                    }
                except (KafkaError, PctrError) as error:
                    self.feeds, batches = {}, {}
                    self.hooks.on_error(_described(error))
                wait_s = self._pace(fetcher, has_batches=bool(batches))
                if batches or time.monotonic() > deadline:
                    return batches
                waiter = fetcher._create_fetch_waiter()
                await asyncio.wait([waiter], timeout=wait_s)
                waiter.cancel()
        await asyncio.sleep(_ROOM_WAIT_S)
        return {}

    def _pace(self, fetcher: Any, *, has_batches: bool) -> float:
        """Sets how long a fetch waits at the broker, and returns how long to wait for one here.

        Both are short in a backlog, where a drained partition would otherwise wait behind a fetch for the idle ones.
        """
        is_backlogged = any(feed.is_backlogged for feed in self.feeds.values())
        if has_batches or is_backlogged or not self.feeds:
            self._busy_at = time.monotonic()
        is_idle = not self.hooks.watches_for_idle and time.monotonic() > self._busy_at + _IDLE_AFTER_S
        wait_s = _IDLE_WAIT_S if is_idle else _FETCH_WAIT_S
        is_patient = self.hooks.is_patient and not is_backlogged
        fetcher._fetch_max_wait_ms = int(1000 * (_PATIENT_WAIT_S if is_patient else wait_s))
        fetcher._fetch_min_bytes = _PATIENT_BYTES if is_patient else 1
        return wait_s


class _Connection(aiokafka_conn.AIOKafkaConnection):  # type: ignore[misc]
    def send(self, request: Any, expect_response: bool = True) -> Any:
        is_long = isinstance(request, FetchRequest | JoinGroupRequest | SyncGroupRequest)
        self._request_timeout = _LONG_REQUEST_S if is_long else ANSWER_WITHIN_S
        return super().send(request, expect_response)


aiokafka_conn.AIOKafkaConnection = _Connection


def _disconnect_dropped_brokers(client: Any) -> None:
    """Fails the requests that wait on a broker which the cluster no longer lists, since it missed its heartbeats."""
    for (node, _), connection in list(client._conns.items()):
        if client.cluster.broker_metadata(node) is None:
            connection.close()


def _rename_when_dropped(coordinator: Any, rename: Callable[[], str]) -> None:
    """Makes a member that the group has dropped or fenced join again under a new instance id.

    Either its session ran out, and the old id is worth nothing, or a worker with a copy of its state folder has the id.
    aiokafka would stop for good when it is fenced.
    """
    send = coordinator._send_req

    async def send_and_watch(request: Any) -> Any:
        response = await send(request)
        if getattr(response, "error_code", 0) in (UnknownMemberIdError.errno, FencedInstanceIdError.errno):
            coordinator._group_instance_id, response.error_code = rename(), UnknownMemberIdError.errno
        return response

    coordinator._send_req = send_and_watch


def _new_epoch(result: Any, feed: Feed) -> int | None:
    """Returns the leader epoch of the next records in a fetch's result, if it differs from that of the last ones."""
    answer = getattr(result, "_partition_records", None)
    is_new = answer and answer.has_more and feed.leader_epoch not in (-1, answer.next_epoch)
    return answer.next_epoch if answer and is_new else None


async def _check_epochs(fetcher: Any, feeds: dict[TP, Feed]) -> None:
    """Raises `KafkaTrouble` if a partition whose leader has changed no longer holds all that was read from it."""
    found = ((feed, _new_epoch(fetcher._records.get(partition), feed)) for partition, feed in feeds.items())
    if epochs := {feed: epoch for feed, epoch in found if epoch is not None}:
        ends = await _epoch_ends(fetcher._client, {feed.tp: feed.leader_epoch for feed in epochs})
        for feed, epoch in epochs.items():
            if ends.get(feed.tp, -1) < feed.position:
                raise KafkaTrouble(f"{feed.tp[0]}[{feed.tp[1]}] no longer holds all that was read from it.")
            feed.leader_epoch = epoch


def _by_topic(*fields: tuple[str, Any]) -> tuple[str, Any]:
    return "topics", Array(("topic", String("utf-8")), ("partitions", Array(*fields)))


class _EpochResponse(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 23, 2
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        _by_topic(("error_code", Int16), ("partition", Int32), ("leader_epoch", Int32), ("end_offset", Int64)),
    )


class _EpochRequestV2(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 23, 2, _EpochResponse
    SCHEMA = Schema(_by_topic(("partition", Int32), ("current_leader_epoch", Int32), ("leader_epoch", Int32)))


class _EpochRequest(Request[_EpochRequestV2]):  # type: ignore[misc]
    API_KEY = 23

    def __init__(self, tp: TopicPartition, epoch: int) -> None:
        self._topics = [(tp[0], [(tp[1], _ANY_LEADER_EPOCH, epoch)])]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(self._topics)


async def _epoch_ends(client: Any, epochs: dict[TopicPartition, int]) -> Offsets:
    """Returns the offset after each leader epoch's last record, for the partitions whose leaders know the epoch.

    Every record batch carries the epoch of the leader that wrote it, and a log loses records only when its leader
    changes. So if the epoch of the last batch read ends before the reader's position, the log was truncated there.
    This is Kafka's OffsetForLeaderEpoch request (KIP-320), which aiokafka lacks.
    """
    ends = await asyncio.gather(*(_epoch_end(client, tp, epoch) for tp, epoch in epochs.items()))
    return {tp: end for tp, end in zip(epochs, ends, strict=True) if end >= 0}


async def _epoch_end(client: Any, tp: TopicPartition, epoch: int) -> int:
    deadline = time.monotonic() + _EPOCH_TIMEOUT_S
    while True:
        try:
            leader = client.cluster.leader_for_partition(aiokafka.TopicPartition(*tp))
            if leader is None or leader < 0:
                raise LeaderNotAvailableError
            ((_, ((error_code, _, _, end),)),) = (await client.send(leader, _EpochRequest(tp, epoch))).topics
            if error_code:
                raise for_code(error_code)
            return int(end)
        except KafkaError as error:
            if not error.retriable or time.monotonic() > deadline:
                raise
        await asyncio.sleep(_EPOCH_RETRY_S)
        await client.force_metadata_update()


def _wake(fetcher: Any) -> None:
    for waiter in fetcher._fetch_waiters:
        fetcher._notify(waiter)


def _drain(fetcher: Any, partition: TP, feed: Feed) -> Fetched | None:
    """Takes what aiokafka has fetched, as far as the feed has room, and notes whether that is all there is."""
    assignment = fetcher._subscriptions.subscription.assignment
    if assignment is None or not assignment.active:
        return None
    state, result = assignment.state_value(partition), fetcher._records.get(partition)
    records = NO_RECORDS
    if result is not None and feed.room > 0 and feed.position < feed.limit and _new_epoch(result, feed) is None:
        if not hasattr(result, "getall"):
            fetcher._records.pop(partition).check_raise()
        answer = result._partition_records
        if is_current := result.check_assignment(partition):
            records = answer.take(feed.room, feed.limit)
            result._update_position()
            feed.leader_epoch = answer.epoch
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


class _Unread(FetchResponse):
    """Stands in for aiokafka's `MemoryRecords`, as `_answer` does for its `PartitionRecords`."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data, (), 0)
        self.data = data

    def has_next(self) -> bool:
        return self.has_more

    def size_in_bytes(self) -> int:
        return len(self.data)


def _answer(
    _: object, unread: _Unread, aborted: list[tuple[int, int]] | None, offset: int, *__: object
) -> FetchResponse:
    return FetchResponse(unread.data, aborted or (), offset)


aiokafka_fetcher.MemoryRecords, aiokafka_fetcher.PartitionRecords = _Unread, _answer


def _described(error: Exception) -> PctrError:
    if isinstance(error, PctrError):
        return error
    if "Authorization" in type(error).__name__:
        return PctrError(f"Kafka refused: {error!r}. Ask the cluster's owner for that permission.")
    return KafkaTrouble(f"Kafka: cannot read: {error!r}.")


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    def _to_message(self, tp: TP, record: Fetched) -> ConsumerMessage:
        message = FetchedMessage()
        message.content = record
        generation = self.app.consumer_generation_id
        return ConsumerMessage(*tp, record.end, 0.0, 0, None, None, message, None, 0, 0, tp, generation_id=generation)

    def highwater(self, tp: TP) -> int:
        """Returns 0. Only Faust's monitor asks, and the real answer fails for a partition that was just revoked."""
        return 0

    async def seek_to_committed(self) -> dict[TP, int]:
        return {}


class _Transport(driver.Transport):
    Consumer = _Consumer
    hooks: Hooks


class GroupMember:
    """Controls this worker's membership of its role's consumer group, from outside the consumer's thread."""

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
        """Returns how many partitions each topic had when the present assignment was made."""
        return self._thread.assignor.partition_counts

    async def start(self, feeds: list[Feed], generation: int) -> None:
        await self._thread.call_thread(self._thread.start_feeds, feeds, generation)

    async def commit_offsets(self, offsets: dict[TopicPartition, int]) -> None:
        """Commits the group's offsets. Nothing reads them but Kafka's own tools, which show lag by them."""
        await self._thread.call_thread(self._thread.commit_offsets, offsets)

    async def epoch_ends(self, epochs: dict[TopicPartition, int]) -> Offsets:
        try:
            ends: Offsets = await self._thread.call_thread(self._thread.epoch_ends, epochs)
        except KafkaError as error:
            raise _described(error) from None
        return ends

    async def rejoin(self) -> None:
        with suppress(KafkaError):
            await self._thread.call_thread(self._thread.rejoin)

    @property
    def _thread(self) -> _Thread:
        consumer: Any = self._app.consumer
        thread: _Thread = consumer._thread
        return thread

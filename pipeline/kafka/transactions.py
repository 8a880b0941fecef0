"""Writes a task's output, state and position in one Kafka transaction.

The position is a record like the others. librdkafka's `send_offsets_to_transaction` can hang for good after a broker
restarts, and a group's offsets expire when it has been stopped for a week.

A transaction sends one batch for each partition at a time, because librdkafka spins while a partition's next batch
waits for the answer to its last. A transaction may stay open for 30 s, so weights that take over 2 s to write go ahead
in transactions of their own, and count only once their version or pin is committed.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from confluent_kafka import KafkaError, Message, Producer

from pipeline.config.settings import Settings
from pipeline.formats.framing import Headers, pieces
from pipeline.kafka.clients import producer
from pipeline.kafka.errors import reporting
from pipeline.kafka.reader import offset_of

TIMEOUT_S = 30
ANY_PARTITION = -1
_BATCH_BYTES = 950_000
_RECORD_OVERHEAD_BYTES = 100
_AHEAD_S = 2.0
"""A transaction that has been open this long takes no more of the records that may go ahead."""


class Outgoing(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes | memoryview | None
    headers: Headers | None = None


def framed(topic: str, partition: int, key: bytes | None, message: bytes) -> Iterator[Outgoing]:
    """Splits a message of any size into records that Kafka accepts."""
    return (Outgoing(topic, partition, key, piece, headers) for piece, headers in pieces(message))


def send(client: Producer, topic: str, value: bytes | None, **arguments: object) -> None:
    """Produces a record, and waits for room if the client's queue is full."""
    while True:
        try:
            return client.produce(topic, value, **arguments)  # type: ignore[arg-type]
        except BufferError:
            client.poll(0.01)


class Transactor:
    """Commits transactions. A new one fences earlier writers with its id, and ends what they left open.

    It must not be used after any error.
    """

    def __init__(self, settings: Settings, transactional_id: str, topics: Iterable[str], compress: bool = True) -> None:
        self._settings, self._id = settings, transactional_id
        self._began_at: float | None = None
        self._queued: Counter[tuple[str, int]] = Counter()
        self._producer = producer(
            settings,
            **{
                "transactional.id": transactional_id,
                "transaction.timeout.ms": TIMEOUT_S * 1000,
                "compression.type": "lz4" if compress else "none",
                # `commit` says when to send.
                "linger.ms": 1000,
                "batch.size": _BATCH_BYTES + 1000,
                "batch.num.messages": 1_000_000,
                "queue.buffering.max.messages": 0,
                "queue.buffering.max.kbytes": 32_768,
            },
        )
        with reporting(settings, f"start the transactions of {transactional_id}"):
            for topic in topics:
                # Without this, librdkafka may take a second to find the partitions' leaders.
                self._producer.list_topics(topic, timeout=TIMEOUT_S)
            self._producer.init_transactions(TIMEOUT_S)

    def commit(self, records: Sequence[Outgoing], ahead: Sequence[Outgoing] = ()) -> int:
        """Commits all of `records` or none, and returns the offset of the last.

        The records in `ahead` are written first, in as many transactions as they need, so a crash may leave some.
        """
        last = []

        def note(_: KafkaError | None, record: Message) -> None:
            last.append(offset_of(record))

        with reporting(self._settings, f"commit for {self._id}"):
            began_at = self._begin()
            for record in ahead:
                self._send(record)
                if time.monotonic() > began_at + _AHEAD_S:
                    self._producer.commit_transaction(TIMEOUT_S)
                    began_at = self._begin()
            for number, record in enumerate(records, 1):
                self._send(record, note if number == len(records) else None)
            self._producer.commit_transaction(TIMEOUT_S)
        self._began_at = None
        return last[0]

    def _begin(self) -> float:
        self._began_at = time.monotonic()
        self._queued.clear()
        self._producer.begin_transaction()
        return self._began_at

    def _send(self, record: Outgoing, on_delivery: Callable[[KafkaError | None, Message], None] | None = None) -> None:
        topic, partition, key, value, headers = record
        content = None if value is None else bytes(value)
        size = len(content or b"") + len(key or b"") + _RECORD_OVERHEAD_BYTES
        # librdkafka spins for as long as a partition's next batch waits for the answer to its last.
        if self._queued[topic, partition] + size > _BATCH_BYTES:
            self._producer.flush(TIMEOUT_S)
            self._queued.clear()
        self._queued[topic, partition] += size
        send(self._producer, topic, content, key=key, partition=partition, headers=headers, on_delivery=on_delivery)

    @property
    def is_stuck(self) -> bool:
        """Whether a transaction is far past its timeout. librdkafka can ignore those, and a thread cannot be killed."""
        return time.monotonic() > (self._began_at or math.inf) + 3 * TIMEOUT_S

    def close(self) -> None:
        # A producer waits for its queue when it is collected.
        self._producer.purge()

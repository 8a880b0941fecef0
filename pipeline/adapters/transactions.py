"""Writes a task's output, state and position in one Kafka transaction.

The position is a record like the others. librdkafka's `send_offsets_to_transaction` can hang for good after a broker
restarts, and a group's offsets expire when it has been stopped for a week.
"""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from confluent_kafka import KafkaError, Message, Producer

from pipeline.adapters.framing import Headers, pieces
from pipeline.adapters.kafka import producer
from pipeline.adapters.kafka_errors import reporting
from pipeline.adapters.reading import offset_of
from pipeline.settings import Settings

TIMEOUT_S = 30
ANY_PARTITION = -1
_BATCH_BYTES = 950_000
_RECORD_OVERHEAD_BYTES = 100


class Outgoing(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes | memoryview | None
    headers: Headers | None = None


def framed(topic: str, partition: int, key: bytes | None, message: bytes) -> Iterator[Outgoing]:
    return (Outgoing(topic, partition, key, piece, headers) for piece, headers in pieces(message))


def send(client: Producer, topic: str, value: bytes | None, **arguments: object) -> None:
    """`produce`, waiting for room when the queue is full."""
    while True:
        try:
            return client.produce(topic, value, **arguments)  # type: ignore[arg-type]
        except BufferError:
            client.poll(0.01)


class Transactor:
    """Making one fences every earlier writer with its id, and ends what they left open. After any error, drop it."""

    def __init__(self, settings: Settings, transactional_id: str, topics: Iterable[str], compress: bool = True) -> None:
        self._settings, self._id = settings, transactional_id
        self._began_at: float | None = None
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

    def commit(self, records: Sequence[Outgoing]) -> int:
        """Gives the offset of the last record."""
        client, last = self._producer, []
        queued: Counter[tuple[str, int]] = Counter()

        def note(_: KafkaError | None, record: Message) -> None:
            last.append(offset_of(record))

        self._began_at = time.monotonic()
        with reporting(self._settings, f"commit for {self._id}"):
            client.begin_transaction()
            for number, (topic, partition, key, value, headers) in enumerate(records, 1):
                on_delivery = note if number == len(records) else None
                content = None if value is None else bytes(value)
                size = len(content or b"") + len(key or b"") + _RECORD_OVERHEAD_BYTES
                # librdkafka spins for as long as a partition's next batch waits for the answer to its last.
                if queued[topic, partition] + size > _BATCH_BYTES:
                    client.flush(TIMEOUT_S)
                    queued.clear()
                queued[topic, partition] += size
                send(client, topic, content, key=key, partition=partition, headers=headers, on_delivery=on_delivery)
            client.commit_transaction(TIMEOUT_S)
        self._began_at = None
        return last[0]

    @property
    def is_stuck(self) -> bool:
        """librdkafka has been known to ignore its timeouts, and a thread cannot be called back."""
        return time.monotonic() > (self._began_at or math.inf) + 3 * TIMEOUT_S

    def close(self) -> None:
        # A producer waits for its queue when it is collected.
        self._producer.purge()

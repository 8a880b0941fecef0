"""Writes events to the input topics."""

import zlib
from collections.abc import Sequence

import numpy as np
from confluent_kafka import KafkaError, Message

from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.config.settings import Settings
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.kafka.clients import Cluster, producer
from pipeline.kafka.errors import failure, reporting
from pipeline.kafka.topics import TopicNames, refusal_to_write
from pipeline.kafka.transactions import send
from pipeline.native.kernels import Array

_DELIVERY_TIMEOUT_MS = 30_000


class EventSender:
    """Records get the time of writing, since retention would delete them at once if they had their events' times."""

    def __init__(self, settings: Settings, *, in_own_shape: bool = True) -> None:
        """At least one stream's topic must be writable. Another is refused only when there are lines for it."""
        self._settings, self._topics = settings, TopicNames.of(settings).inputs
        self._refusals = [refusal_to_write(settings, stream, in_own_shape=in_own_shape) for stream in STREAMS]
        ours = [topic for topic, refusal in zip(self._topics, self._refusals, strict=True) if not refusal]
        if not ours:
            raise PctrError(self._refusals[0])
        counts = Cluster(settings).partition_counts(ours)
        self._partitions = np.array([counts.get(topic, 0) for topic in self._topics])
        self._failures: list[KafkaError] = []
        self._producer = producer(
            settings,
            **{
                "linger.ms": 20,
                "message.max.bytes": 2 * MAX_EVENT_BYTES,
                "batch.size": 500_000,
                # A short queue keeps the three topics in step, so that running workers see no event late.
                "queue.buffering.max.kbytes": 8192,
                "delivery.timeout.ms": _DELIVERY_TIMEOUT_MS,
                "delivery.report.only.error": True,
                "on_delivery": self._note_failure,
            },
        )
        with reporting(settings, "find the input topics"):
            for topic in ours:
                self._producer.list_topics(topic, timeout=_DELIVERY_TIMEOUT_MS / 1000)

    def send(self, streams: Array, users: Array, lines: list[bytes]) -> None:
        """`users` is any hash of each line's user, and decides its partition."""
        for stream, refusal in enumerate(self._refusals):
            if refusal and stream in streams:
                raise PctrError(refusal)
        client, topics, partitions = self._producer, self._topics, (users % self._partitions[streams]).tolist()
        with reporting(self._settings, "write events"):
            for stream, partition, line in zip(streams.tolist(), partitions, lines, strict=True):
                try:
                    client.produce(topics[stream], line, None, partition)
                except BufferError:
                    send(client, topics[stream], line, partition=partition)
        client.poll(0)
        self._raise_any_failure()

    def send_simulated(self, events: Sequence[tuple[int, str, bytes, bytes]]) -> None:
        """Each event is its time, stream, user id and line, as the simulator gives them."""
        streams = np.array([STREAMS.index(stream) for _, stream, _, _ in events], np.int64)
        users = np.array([zlib.crc32(user) for _, _, user, _ in events], np.int64)
        self.send(streams, users, [line for *_, line in events])

    def flush(self) -> None:
        """Waits for every event, even after one has failed, so that the others are not lost with it."""
        while self._producer.flush(0.1):
            pass  # Python sees a signal only between calls.
        self._raise_any_failure()

    def close(self) -> None:
        self._producer.purge()

    def _note_failure(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self._failures.append(error)

    def _raise_any_failure(self) -> None:
        """Once, so that the sender can go on when Kafka is back."""
        if self._failures:
            failures, self._failures = self._failures, []
            raise failure(self._settings, "write events, so some have been sent and some not", failures[0])

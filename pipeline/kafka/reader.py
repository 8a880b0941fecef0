"""Reads committed records from given offsets, outside any consumer group."""

import time
from collections.abc import Iterator
from typing import Self

import numpy as np
from confluent_kafka import KafkaError, Message
from confluent_kafka import TopicPartition as ClientPartition

from pipeline.config.settings import Settings
from pipeline.errors import KafkaTrouble
from pipeline.kafka.clients import Cluster, Offsets, TopicPartition, consumer
from pipeline.kafka.errors import failure, reporting
from pipeline.native.kernels import Array
from pipeline.times import now_ms

_BATCH_RECORDS = 8192
_POLL_S = 0.02
_METADATA_TIMEOUT_S = 10.0
_TIMEOUT_S = 45.0
"""This is longer than a transaction may stay open, since one that is open hides all that comes after it."""


class Reader:
    def __init__(self, settings: Settings, batch_records: int = _BATCH_RECORDS, wait_ms: int = 50) -> None:
        """A small batch holds the GIL for less long. A long wait costs less while the topic is idle."""
        self._settings, self._batch_records = settings, batch_records
        limits = {"queued.max.messages.kbytes": 16_384, "fetch.max.bytes": 16 << 20, "fetch.wait.max.ms": wait_ms}
        self._consumer = consumer(settings, **limits)
        self._positions: Offsets = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._consumer.close()

    def seek(self, starts: Offsets) -> Self:
        for topic in {topic for topic, _ in starts}:
            with reporting(self._settings, f"read {topic}"):
                # Without this, librdkafka may take a second to find the partitions' leaders.
                self._consumer.list_topics(topic, timeout=_METADATA_TIMEOUT_S)
        self._consumer.assign([ClientPartition(*tp, offset) for tp, offset in starts.items()])
        self._positions = dict(starts)
        return self

    def poll(self, wait_s: float = _POLL_S) -> list[Message]:
        """Returns the next records, which may be none."""
        records = []
        # Asking for many waits for the whole timeout, so only the first is waited for.
        first = self._consumer.consume(1, wait_s)
        for record in first and first + self._consumer.consume(self._batch_records - 1, 0):
            error = record.error()
            if error is None:
                records.append(record)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._advance(record, 0)
            else:
                raise failure(self._settings, f"read {record.topic() or 'its topics'}", error)
        for record in {(record.topic(), record.partition()): record for record in records}.values():
            self._advance(record, 1)
        return records

    def until(self, ends: Offsets) -> Iterator[list[Message]]:
        """Yields all records before those offsets. A partition that gets there first may give later ones too."""
        deadline = time.monotonic() + _TIMEOUT_S
        while behind := [tp for tp, end in ends.items() if self._positions[tp] < end]:
            if records := self.poll():
                yield records
                deadline = time.monotonic() + _TIMEOUT_S
            elif time.monotonic() > deadline:
                servers = self._settings.bootstrap_servers
                raise KafkaTrouble(f"Kafka at {servers} has stopped answering for {behind[0][0]}.")

    def _advance(self, record: Message, step: int) -> None:
        tp = topic_partition_of(record)
        self._positions[tp] = max(self._positions[tp], offset_of(record) + step)


def was_written(settings: Settings, cluster: Cluster, topic: str) -> bool:
    """Decides whether a topic holds a committed record, or has held records that retention has deleted."""
    starts, ends = cluster.start_offsets([topic]), cluster.end_offsets([topic])
    if any(starts.values()) or starts == ends:
        return any(starts.values())
    with Reader(settings, batch_records=1) as reader:
        return any(reader.seek(starts).until(ends))


def topic_partition_of(record: Message) -> TopicPartition:
    return record.topic() or "", record.partition() or 0


def offset_of(record: Message) -> int:
    return record.offset() or 0


def written_times(timestamps: list[int] | Array) -> Array:
    """Returns records' Kafka timestamps, with the present time for any record that has none."""
    times = np.array(timestamps, np.int64)
    return np.where(times < 0, now_ms(), times)

"""Writes events to the input topics."""

import mmap
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np
from confluent_kafka import KafkaError, Message

from pipeline.adapters.folder import Lines
from pipeline.adapters.kafka import Cluster, producer
from pipeline.adapters.kafka_errors import failure, reporting
from pipeline.adapters.topics import TopicNames, refusal_to_write
from pipeline.adapters.transactions import send
from pipeline.ads import NO_AD, WORD
from pipeline.errors import PctrError
from pipeline.evaluation.sorting import TimeSorter
from pipeline.events import EVENT, Events
from pipeline.features.envelope import EMPTY, TOO_LONG, VALID
from pipeline.features.mapping import Translator
from pipeline.features.parse import parse
from pipeline.features.reasons import Reason, explain
from pipeline.kernels import Array
from pipeline.limits import MAX_EVENT_BYTES
from pipeline.packing import take_rows
from pipeline.settings import Settings
from pipeline.streams import STREAMS
from pipeline.times import now_ms

if TYPE_CHECKING:
    from pipeline.evaluation.simulator import Slice

_DELIVERY_TIMEOUT_MS = 30_000
_BATCH_LINES = 8192


class EventSender:
    """Records get the time of writing, since retention would delete them at once if they had their events' times."""

    def __init__(self, settings: Settings, *, in_own_shape: bool = True) -> None:
        """It needs leave to write only to the streams that it is given lines for, and to one at least."""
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
        """`users` is any hash of each line's user, and picks its partition."""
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

    def send_simulated(self, part: "Slice") -> None:
        streams = np.array([STREAMS.index(stream) for _, stream, _, _ in part.events], np.int64)
        users = np.array([zlib.crc32(user) for _, _, user, _ in part.events], np.int64)
        self.send(streams, users, [line for *_, line in part.events])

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


class LineSorter:
    """Puts a folder's lines in order of time, in bounded memory. Invalid ones have no time, and come first."""

    def __init__(self, settings: Settings) -> None:
        self._translator = Translator(settings)
        self._text = tempfile.TemporaryFile(prefix="pctr-")  # noqa: SIM115 (see `close`)
        self._sorter = TimeSorter()

    def close(self) -> None:
        self._text.close()
        self._sorter.close()

    @property
    def lines(self) -> int:
        return self._sorter.rows

    def add(self, lines: Lines) -> Iterator[tuple[int, Reason, bool]]:
        """Gives each invalid line's number and reason, and whether it is kept. One too long for Kafka is not."""
        texts = lines.texts
        # To the sorter each line is a callback, whose `request` and `ad` say where its text starts and ends.
        rows, is_kept = np.zeros(len(texts.starts), EVENT), np.ones(len(texts.starts), np.bool_)
        rows["request"], rows["ad"] = texts.starts + self._text.tell(), texts.ends + self._text.tell()
        rows["place"], rows["stream"] = NO_AD, lines.stream
        for share in self._translator.translate(texts, lines.stream).shares:
            verdicts = np.concatenate([parsed.verdicts for parsed in parse(share.texts, share.stream, now_ms())])
            faults, numbers = verdicts["fault"], share.numbers
            rows["time"][numbers] = np.maximum(rows["time"][numbers], verdicts["time"] * (faults == VALID))
            rows["user"][numbers] = verdicts["user"]
            is_kept[numbers] &= (faults != EMPTY) & (faults != TOO_LONG)
            for index in np.flatnonzero(faults > EMPTY).tolist():
                number, reason = share.traced(index, explain(verdicts[index], share.texts.record(index)))
                yield number, reason, faults[index] != TOO_LONG
        self._sorter.add(Events(take_rows(rows, is_kept), np.empty(0, WORD)))
        self._text.write(texts.data)

    def in_order(self) -> Iterator[tuple[Array, Array, list[bytes]]]:
        """Batches of streams, users and lines."""
        if not self.lines:
            return
        self._text.flush()
        with closing(mmap.mmap(self._text.fileno(), 0, access=mmap.ACCESS_READ)) as text:
            for events, _ in self._sorter.in_order(_BATCH_LINES):
                rows = take_rows(events.rows, np.argsort(events.rows["time"], kind="stable"))
                spans = zip(rows["request"].tolist(), rows["ad"].tolist(), strict=True)
                yield rows["stream"], rows["user"], [text[start:end] for start, end in spans]
                text.madvise(mmap.MADV_DONTNEED)

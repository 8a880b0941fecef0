"""Reads the input topics as they stand, for a replay."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from confluent_kafka import Message

from pipeline.config.settings import Settings
from pipeline.kafka.clients import Cluster
from pipeline.kafka.reader import Reader, offset_of, topic_partition_of, written_times
from pipeline.kafka.topics import TopicNames
from pipeline.native.kernels import Array
from pipeline.types.raw_records import RawRecords


class TopicRecords(NamedTuple):
    stream: int
    texts: RawRecords
    written_ms: Array
    records: list[Message]

    def place(self, index: int) -> str:
        topic, partition = topic_partition_of(self.records[index])
        return f"{topic}[{partition}]@{offset_of(self.records[index])}"


class InputTopics:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._topics = settings, TopicNames.of(settings).inputs
        cluster = Cluster(settings)
        self._starts, self._ends = cluster.start_offsets(self._topics), cluster.end_offsets(self._topics)
        self.size = sum(self._ends.values()) - sum(self._starts.values())

    def read(self, advance: Callable[[float], None]) -> Iterator[TopicRecords]:
        with Reader(self._settings) as reader:
            for records in reader.seek(self._starts).until(self._ends):
                by_topic = defaultdict(list)
                for record in records:
                    tp = topic_partition_of(record)
                    if offset_of(record) < self._ends[tp]:
                        by_topic[tp[0]].append(record)
                for topic, some in by_topic.items():
                    texts = RawRecords.of([record.value() or b"" for record in some])
                    times = written_times([record.timestamp()[1] for record in some])
                    yield TopicRecords(self._topics.index(topic), texts, times, some)
                advance(len(records))

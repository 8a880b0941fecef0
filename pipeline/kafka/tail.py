"""Follows an output topic, and decodes its records into dicts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from pipeline.config.settings import Settings
from pipeline.errors import FormatError
from pipeline.formats.framing import Assembler
from pipeline.ingest.dead_letter import DeadLetter
from pipeline.kafka.clients import Cluster
from pipeline.kafka.reader import Reader, offset_of, topic_partition_of
from pipeline.kafka.topics import TopicNames
from pipeline.training.versions import Manifest
from pipeline.types.instances import InstanceBatch

_WAIT_S = 0.25

_DECODERS: dict[str, Callable[[bytes], Iterable[dict[str, Any]]]] = {
    "models": lambda message: [msgspec.to_builtins(Manifest.decode(message))],
    "instances": lambda message: InstanceBatch.unpack(message).instances.in_learning_order().exported(),
    "predictions": lambda message: [msgspec.json.decode(message, type=dict)],
    "dead-letters": lambda message: [msgspec.to_builtins(DeadLetter.decode(message))],
}


def tail(settings: Settings, name: str, *, from_beginning: bool, exit_at_end: bool) -> Iterator[list[dict[str, Any]]]:
    topic, cluster = getattr(TopicNames.of(settings), name.replace("-", "_")), Cluster(settings)
    ends = cluster.end_offsets([topic])
    assemblers: dict[int, Assembler] = defaultdict(Assembler)
    with Reader(settings) as reader:
        reader.seek(cluster.start_offsets([topic]) if from_beginning else ends)
        for records in reader.until(ends) if exit_at_end else iter(lambda: reader.poll(_WAIT_S), None):
            items: list[dict[str, Any]] = []
            for record in records:
                partition = topic_partition_of(record)[1]
                try:
                    if message := assemblers[partition].add(record.value() or b"", record.headers()):
                        items += _DECODERS[name](message)
                except (FormatError, ValueError) as error:
                    yield items
                    raise FormatError(f"{topic}[{partition}]@{offset_of(record)}: {error}") from None
                if len(items) > 10_000:
                    yield items
                    items = []
            yield items

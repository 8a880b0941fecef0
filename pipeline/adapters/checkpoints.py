"""Each task's position and counts. It writes them in every transaction, to one small compacted topic."""

from typing import Self

import msgspec

from pipeline.adapters.kafka import Cluster, Offsets
from pipeline.adapters.reading import Reader
from pipeline.adapters.topics import TopicNames
from pipeline.adapters.transactions import Outgoing
from pipeline.packing import decode_json
from pipeline.settings import Settings

_FORMAT = 1


class Position(msgspec.Struct, frozen=True):
    topic: str
    topic_id: str
    partition: int
    read: int
    """All before this offset has been dealt with."""
    resume: int
    """Where to read from after a restart. It is earlier than `read` while something is not yet saved."""
    lost: int = 0
    """How many offsets retention deleted before they were read."""


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    format: int = _FORMAT
    role: str
    task: int
    positions: list[Position]
    counts: dict[str, int]
    state: msgspec.Raw
    """The role's own."""

    def as_record(self, names: TopicNames) -> Outgoing:
        return Outgoing(names.checkpoints, 0, f"{self.role}/{self.task}".encode(), msgspec.json.encode(self))


class Checkpoints:
    """The newest checkpoint of every task. Call `refresh` to read on."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._cluster, self._topic = cluster, TopicNames.of(settings).checkpoints
        starts = cluster.start_offsets([self._topic])
        self._reader = Reader(settings).seek(starts)
        self._records: dict[bytes | None, bytes | None] = {}

    def close(self) -> None:
        self._reader.close()

    def refresh(self, *, past_open_transactions: bool) -> Self:
        """One task's open transaction hides what others commit after it. A task that is starting must wait for that."""
        for records in self._reader.until(self._cluster.end_offsets([self._topic], not past_open_transactions)):
            self._records.update((record.key(), record.value()) for record in records)
        return self

    def roles(self) -> list[str]:
        return sorted({key.decode(errors="replace").partition("/")[0] for key in self._records if key})

    def of(self, role: str) -> dict[int, Checkpoint]:
        start = f"{role}/".encode()
        records = (value for key, value in self._records.items() if value and key and key.startswith(start))
        found = (decode_json(record, Checkpoint, "a checkpoint", _FORMAT) for record in records)
        return {checkpoint.task: checkpoint for checkpoint in found}

    def read_by(self, role: str) -> Offsets:
        positions = (position for checkpoint in self.of(role).values() for position in checkpoint.positions)
        return {(position.topic, position.partition): position.read for position in positions}

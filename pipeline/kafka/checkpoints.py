"""Defines and reads checkpoints: a task's positions, counts and state, which it writes in every transaction.

They are kept in one small compacted topic.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import msgspec

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.formats.container import decode_json
from pipeline.kafka.clients import Cluster, Offsets
from pipeline.kafka.reader import Reader, offset_of
from pipeline.kafka.topics import TopicNames
from pipeline.kafka.transactions import Outgoing
from pipeline.times import FOREVER, MINUTE_MS

RECENT_MS = 10 * MINUTE_MS
"""How far back a task's earlier checkpoints are remembered."""

_FORMAT = 1
_SAMPLE_EVERY_MS = RECENT_MS // 20
_BATCH_RECORDS = 256
"""Batches are small, since the dashboard reads them in a thread of the process that scores."""


class Position(msgspec.Struct, frozen=True):
    topic: str
    topic_id: str
    partition: int
    read: int
    """Every record before this offset has been processed."""
    resume: int
    """Where to read from after a restart. It is earlier than `read` while something is not yet saved."""
    lost: int = 0
    """How many offsets retention deleted before they were read."""
    leader_epoch: int = -1
    """The leader epoch of the last records fetched, if it is known."""
    resets: int = 0
    """How often the partition has been found truncated or made again, so that its offsets went back."""
    base: int = 0
    """How far they went back in all. `base + read` does not fall at a reset."""


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    format: int = _FORMAT
    role: str
    task: int
    positions: list[Position]
    counts: dict[str, int]
    state: msgspec.Raw
    """The role defines this, in `runtime.role_states`."""
    topic_id: str | None = None
    """The id that the checkpoints topic had when the task started."""

    def as_record(self, names: TopicNames) -> Outgoing:
        return Outgoing(names.checkpoints, 0, f"{self.role}/{self.task}".encode(), msgspec.json.encode(self))


class _Written(NamedTuple):
    time_ms: int
    record: bytes


class CheckpointHistory:
    """Keeps a sample of one task's recent checkpoints: the first, and then the last of each half minute."""

    def __init__(self) -> None:
        self._kept: deque[_Written] = deque(maxlen=RECENT_MS // _SAMPLE_EVERY_MS + 2)

    def add(self, time_ms: int, record: bytes) -> None:
        if len(self._kept) > 1 and self._kept[-1].time_ms // _SAMPLE_EVERY_MS == time_ms // _SAMPLE_EVERY_MS:
            self._kept.pop()
        self._kept.append(_Written(time_ms, record))

    def at(self, time_ms: int) -> _Written:
        """Returns the newest at that time or, if compaction has left none so old, the oldest."""
        return next((kept for kept in reversed(self._kept) if kept.time_ms <= time_ms), self._kept[0])


class Checkpoints:
    """Holds the recent checkpoints of every task. Call `refresh` to read on."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._cluster, self._topic = cluster, TopicNames.of(settings).checkpoints
        self.topic_id, starts = cluster.topic_id(self._topic), cluster.start_offsets([self._topic])
        self._reader = Reader(settings, _BATCH_RECORDS).seek(starts)
        self._histories: dict[bytes, CheckpointHistory] = {}
        self._offsets: dict[bytes, int] = {}

    def close(self) -> None:
        self._reader.close()

    def refresh(self, *, past_open_transactions: bool) -> Self:
        """Reads on. An open transaction hides what others commit after it, so a starting task must read past those."""
        for records in self._reader.until(self._cluster.end_offsets([self._topic], not past_open_transactions)):
            for record in records:
                key, value = record.key() or b"", record.value()
                if not value:
                    self._histories.pop(key, None)
                    continue
                if key not in self._histories:
                    self._histories[key] = CheckpointHistory()
                self._histories[key].add(record.timestamp()[1], value)
                self._offsets[key] = offset_of(record)
        return self

    def require_kept(self, role: str, has_written: Callable[[], bool]) -> None:
        """Raises an error if the role's checkpoints have been lost.

        Output is committed with a checkpoint, so output without one shows a loss. So does a checkpoint that was meant
        for an earlier topic, whose commit was under way when the topic was made again.
        """
        if not self.of(role) and not has_written():
            return
        # It may just have made its first commit.
        found = self.of(role) or self.refresh(past_open_transactions=True).of(role)
        if not found or any(checkpoint.topic_id not in (None, self.topic_id) for checkpoint in found.values()):
            raise PctrError(
                f"{self._topic} has been emptied or made again since {role} wrote to it. "
                "Positions and counts are lost, so going on would count events twice. The events and the model "
                "are intact: save the model with `pctr model export`, and start workers with a new --prefix and the "
                "input topics' present names under [topics]."
            )

    def roles(self) -> list[str]:
        return sorted({key.decode(errors="replace").partition("/")[0] for key in self._histories if key})

    def of(self, role: str, at_ms: int = FOREVER) -> dict[int, Checkpoint]:
        records = (history.at(at_ms).record for history in self._histories_of(role))
        found = (decode_json(record, Checkpoint, "a checkpoint", _FORMAT) for record in records)
        return {checkpoint.task: checkpoint for checkpoint in found}

    def read_by(self, role: str, since: int = 0) -> Offsets:
        """Returns how far the role has read, going by the checkpoints that it wrote at offset `since` or later."""
        found = (each for task, each in self.of(role).items() if self._offsets[f"{role}/{task}".encode()] >= since)
        positions = (position for checkpoint in found for position in checkpoint.positions)
        return {(position.topic, position.partition): position.read for position in positions}

    def committed_ms(self, role: str) -> int | None:
        """Returns when any of the role's tasks last committed."""
        return max((history.at(FOREVER).time_ms for history in self._histories_of(role)), default=None)

    def _histories_of(self, role: str) -> Iterator[CheckpointHistory]:
        start = f"{role}/".encode()
        return (history for key, history in self._histories.items() if key.startswith(start))

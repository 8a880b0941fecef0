"""Defines what a role must implement, and what the runtime gives it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from pipeline.formats.framing import Assembler
from pipeline.kafka.checkpoints import Checkpoint
from pipeline.kafka.clients import Cluster, Offsets, TopicPartition
from pipeline.kafka.reader import was_written
from pipeline.kafka.topics import TopicNames
from pipeline.kafka.transactions import Outgoing
from pipeline.runtime.feeds import Feed, Fetched
from pipeline.runtime.role_states import state_of
from pipeline.runtime.worker_options import WorkerOptions


class Assignment(NamedTuple):
    """The partitions of one task, and the checkpoint that it starts from."""

    number: int
    feeds: dict[TopicPartition, Feed]
    """Each feed starts where the checkpoint says to resume."""
    checkpoint: Checkpoint | None
    cluster: Cluster
    is_revoked: Callable[[], bool]

    def saved[T](self, shape: type[T]) -> T | None:
        return state_of(self.checkpoint, shape) if self.checkpoint else None


@dataclass
class Commit:
    """What goes into one transaction, beside the checkpoint that is made from it."""

    records: list[Outgoing]
    read: Offsets
    state: msgspec.Struct
    counts: Mapping[str, int] = field(default_factory=dict)
    resume: Offsets | None = None
    """Where to read from after a restart, if that is earlier than `read`."""
    then: Callable[[int], None] | None = None
    """This is called once the transaction has committed, with the offset of the last of `records`."""
    ahead: Sequence[Outgoing] = ()
    """Records that mean nothing until `records` point to them. If they are slow to write, they are committed first."""


class Task(ABC):
    """Owns some partitions. Its methods are called one at a time, in a thread of the pool."""

    @abstractmethod
    def step(self, fetched: list[Fetched], *, finishing: bool) -> Commit | None:
        """Processes input. It is called at the start, when there is input or a step is due, and at shutdown."""

    def due_in_s(self) -> float | None:
        """Returns how soon it needs a step even with no input."""
        return None

    def close(self) -> None:  # noqa: B027 (most tasks hold nothing)
        pass


class Role(ABC):
    watches_for_idle = False
    """Whether it keeps fetching often while all its partitions are idle, to know promptly that they still are."""
    compresses = True
    """Whether Kafka's client is to compress what it writes. It is little use on weights, or on compressed batches."""
    is_patient = False
    """Whether its input may wait a second at the broker. At a low rate, fetching is most of what a role costs."""

    def __init__(self, name: str, options: WorkerOptions) -> None:
        """`name` is that of its process, its group and its checkpoints."""
        self.name = name
        self.options, self.settings, self.names = options, options.settings, TopicNames.of(options.settings)

    @property
    @abstractmethod
    def reads(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def writes(self) -> tuple[str, ...]: ...

    @property
    def topics(self) -> tuple[str, ...]:
        return *self.reads, *self.writes, self.names.checkpoints

    def must_read_all_of(self, topic: str) -> bool:
        """Decides whether records that retention deleted before the role's first start count as lost."""
        return topic not in self.names.inputs

    def has_written(self, cluster: Cluster) -> bool:
        """Decides whether it has ever committed output. A topic that settings name may hold another pipeline's."""
        own = (topic for topic in self.writes if topic not in msgspec.structs.astuple(self.settings.topics))
        return any(was_written(self.settings, cluster, topic) for topic in own)

    def task_of(self, partition: int) -> int:
        return partition

    @abstractmethod
    def open(self, assignment: Assignment) -> Task:
        """Restores a task's state. Its earlier owners have been fenced."""

    async def serve(self, stopping: asyncio.Event) -> None:
        """Does whatever the role does beside its tasks. `stopping` is set once they have ended."""
        await stopping.wait()


class Messages:
    """Puts the framed messages of one partition together, and hands them over only up to a point between messages."""

    def __init__(self, position: int) -> None:
        self.position = position
        self._assembler = Assembler()
        self._whole: list[bytes | memoryview] = []

    def add(self, fetched: Fetched) -> list[tuple[int, bytes | memoryview]]:
        """Returns each message that is now whole, with an offset from which it can be read again."""
        ready = []
        for offset, value, headers in fetched.records.messages():
            if (message := self._assembler.add(value, headers)) is not None:
                self._whole.append(message)
            if self._assembler.is_between_messages:
                ready += [(self.position, message) for message in self._whole]
                self._whole, self.position = [], offset + 1
        if self._assembler.is_between_messages:
            self.position = fetched.end
        return ready

"""Defines what the consumer's thread and a task tell each other about one partition."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.kafka.clients import TopicPartition
from pipeline.kafka.reader import written_times
from pipeline.native.kernels import Array
from pipeline.runtime.record_batches import Records
from pipeline.times import FOREVER, NEVER
from pipeline.types.raw_records import RawRecords


@dataclass(eq=False)
class Feed:
    """The state of the fetching of one partition. Each field is written by one thread alone, so it needs no lock."""

    tp: TopicPartition
    allowance: int
    """How many bytes may have been fetched and not yet taken."""
    position: int
    """The next offset to fetch."""
    limit: int = FOREVER
    """Nothing from this offset on is wanted."""
    base: int = 0
    """Added to an offset, it gives a number that goes on rising after the partition is truncated or made again."""
    leader_epoch: int = -1
    """The leader epoch of the last records fetched, if it is known."""
    held: bool = False
    """The task sets this to pause the fetching."""
    is_revoked: bool = False
    fetched_bytes: int = 0
    taken_bytes: int = 0
    caught_up: tuple[int, int] = (-1, NEVER)
    """This is an offset, and a wall time at which the partition ended there."""
    answered_ms: int = NEVER
    """When the broker last answered a fetch."""
    is_backlogged: bool = False
    """Whether the broker's last answer showed that it has more records than it sent."""
    wake: Callable[[], object] = lambda: None
    """Tells the consumer's thread that there is room again."""

    @property
    def room(self) -> int:
        return 0 if self.held else self.allowance - (self.fetched_bytes - self.taken_bytes)


class Fetched(NamedTuple):
    """All the committed records from `start` up to `end`. There may be none, since commit markers take offsets."""

    feed: Feed
    start: int
    end: int
    records: Records
    read_ms: int

    @property
    def texts(self) -> RawRecords:
        rows = self.records.rows
        return RawRecords(self.records.data, rows["start"].copy(), rows["end"].copy())

    @property
    def written_ms(self) -> Array:
        return written_times(self.records.rows["time"])

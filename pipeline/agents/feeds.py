"""What the consumer's thread and a task tell each other about one partition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from pipeline.times import FOREVER, NEVER

Place = tuple[str, int]
"""A topic and a partition."""


class KafkaRecord(Protocol):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, Any]]


@dataclass(eq=False)
class Feed:
    """Each field is written by one thread alone, so it needs no lock."""

    place: Place
    allowance: int
    """How many bytes may have been fetched and not yet taken."""
    position: int
    """The next offset to fetch."""
    limit: int = FOREVER
    """Nothing from this offset on is wanted."""
    held: bool = False
    is_revoked: bool = False
    fetched_bytes: int = 0
    taken_bytes: int = 0
    caught_up: tuple[int, int] = (-1, NEVER)
    """An offset, and a wall time at which the partition ended there."""
    answered_ms: int = NEVER
    """When the broker last answered a fetch."""
    is_backlogged: bool = False
    """Whether the broker's last answer showed more than it gave."""

    @property
    def room(self) -> int:
        return 0 if self.held else self.allowance - (self.fetched_bytes - self.taken_bytes)


class Fetched(NamedTuple):
    """All the committed records from `start` up to `end`. There may be none, since commit markers take offsets."""

    feed: Feed
    start: int
    end: int
    records: list[KafkaRecord]
    values: list[bytes]
    """A null value is empty."""
    size: int
    read_ms: int

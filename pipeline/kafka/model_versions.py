"""Reads published model versions: manifests from `models`, and weights from the topic beside it."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated

import msgspec
from confluent_kafka import Message

from pipeline.config.settings import Settings
from pipeline.errors import FormatError
from pipeline.formats.framing import Assembler, pieces
from pipeline.kafka.clients import Cluster
from pipeline.kafka.reader import Reader
from pipeline.kafka.topics import TopicNames
from pipeline.kafka.transactions import Outgoing
from pipeline.training.versions import Address, LoadedModel, Version

_FIRST_LOOK_BACK = 256


class Copy(msgspec.Struct, frozen=True):
    """A whole version in the weights topic, apart from the trainer's chains."""

    owner: str
    """The prefix of its keys, which no other copy or model has."""
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**62)]
    pieces: Annotated[int, msgspec.Meta(ge=1, le=100_000)]


def piece_key(owner: str, number: int) -> bytes:
    return f"{owner}/{number}".encode()


def piece_records(topic: str, owner: str, first: int, packed: bytes) -> list[Outgoing]:
    return [Outgoing(topic, 0, piece_key(owner, number), *piece) for number, piece in enumerate(pieces(packed), first)]


def tombstones(topic: str, owner: str, numbers: Iterable[int]) -> list[Outgoing]:
    return [Outgoing(topic, 0, piece_key(owner, number), None) for number in numbers]


def newest_of(records: list[Message]) -> dict[str, bytes]:
    """Returns the last manifest of each model, still encoded."""
    return {(record.key() or b"").decode(errors="replace"): value for record in records if (value := record.value())}


def newest_manifests(settings: Settings, cluster: Cluster) -> tuple[dict[str, bytes], int]:
    """Returns each model's newest manifest, and the offset in `models` from which later ones will come.

    It reads backwards until it has found every model in the settings, so a long history costs nothing.
    """
    tp = TopicNames.of(settings).models, 0
    first, end = cluster.start_offsets(tp[:1])[tp], cluster.end_offsets(tp[:1])[tp]
    start, look_back = end, _FIRST_LOOK_BACK
    newest: dict[str, bytes] = {}
    with Reader(settings) as reader:
        while start > first and not settings.models.keys() <= newest.keys():
            start, until, look_back = max(first, start - look_back), start, look_back * 16
            older: dict[str, bytes] = {}
            for records in reader.seek({tp: start}).until({tp: until}):
                older |= newest_of(records)
            newest = older | newest
    return newest, end


class WeightsReader:
    def __init__(self, settings: Settings, cluster: Cluster, model: str, wait_ms: int = 50) -> None:
        self._model = self._owner = model
        self._cluster, self._place = cluster, (TopicNames.of(settings).weights, 0)
        # It takes one record at a time, since the client holds the GIL while it copies them.
        self._connect = partial(Reader, settings, batch_records=1, wait_ms=wait_ms)
        self._reader = self._connect()
        self._assembler = Assembler()
        self._messages: deque[bytes] = deque()

    def close(self) -> None:
        self._reader.close()

    def load(self, address: Address) -> LoadedModel:
        """Loads that version from its snapshot and the deltas since."""
        self._seek(self._model, address.weights.offset)
        versions = self.versions(address.weights.snapshot, address)
        loaded = LoadedModel.of(next(versions))
        for version in versions:
            loaded.advance(version)
        return loaded

    def load_copy(self, copy: Copy) -> LoadedModel:
        self._seek(copy.owner, copy.offset)
        if (message := next(self._read_on(), None)) is None:
            raise FormatError(f"{self._place[0]} does not hold the copy of {self._model} that `pctr model` made.")
        return LoadedModel.of(Version.unpack(message))

    def versions(self, first: int, last: Address) -> Iterator[Version]:
        """Yields the versions from `first` to `last`, reading on from where the previous call stopped."""
        for version in map(Version.unpack, self._read_on()):
            if version.manifest.version > last.version:
                break
            if version.manifest.version >= first:
                yield version
            if version.manifest.address == last:
                return
        raise FormatError(f"{self._place[0]} does not hold the weights of version {last.version} of {self._model}.")

    def _seek(self, owner: str, offset: int) -> None:
        first = self._cluster.start_offsets(self._place[:1])[self._place]
        # On the old connection, a seek would queue behind a fetch that is waiting for more records.
        self._reader.close()
        self._reader = self._connect()
        self._reader.seek({self._place: max(first, offset)})
        self._owner, self._assembler = owner, Assembler()
        self._messages.clear()

    def _read_on(self) -> Iterator[bytes]:
        while self._messages:
            yield self._messages.popleft()
        key_start = f"{self._owner}/".encode()
        for records in self._batches():
            for record in records:
                piece = record.value() if (record.key() or b"").startswith(key_start) else None
                if piece and (message := self._assembler.add(piece, record.headers())):
                    self._messages.append(message)
            while self._messages:
                yield self._messages.popleft()

    def _batches(self) -> Iterator[list[Message]]:
        # A follower has mostly been sent the version that it wants, and need not ask where the topic ends.
        yield self._reader.poll(0)
        yield from self._reader.until(self._cluster.end_offsets(self._place[:1], committed=False))

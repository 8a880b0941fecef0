"""Reads published model versions: manifests from `models`, and weights from the topic beside it."""

from collections import deque
from collections.abc import Iterator

from confluent_kafka import Message

from pipeline.adapters.framing import Assembler
from pipeline.adapters.kafka import Cluster
from pipeline.adapters.reading import Reader
from pipeline.adapters.topics import TopicNames
from pipeline.errors import FormatError
from pipeline.model.versions import Loaded, Manifest, Version
from pipeline.settings import Settings

_FIRST_LOOK_BACK = 256


def piece_key(model: str, number: int) -> bytes:
    return f"{model}/{number}".encode()


def newest_of(records: list[Message]) -> dict[str, bytes]:
    """The last manifest of each model, still encoded."""
    return {(record.key() or b"").decode(errors="replace"): value for record in records if (value := record.value())}


def newest_manifests(settings: Settings, cluster: Cluster) -> tuple[dict[str, bytes], int]:
    """And the offset in `models` from which later ones will come.

    It reads backwards until it has found every model in the settings, so a long history costs nothing.
    """
    place = TopicNames.of(settings).models, 0
    first, end = cluster.start_offsets(place[:1])[place], cluster.end_offsets(place[:1])[place]
    start, look_back = end, _FIRST_LOOK_BACK
    newest: dict[str, bytes] = {}
    with Reader(settings) as reader:
        while start > first and not settings.models.keys() <= newest.keys():
            start, until, look_back = max(first, start - look_back), start, look_back * 16
            older: dict[str, bytes] = {}
            for records in reader.seek({place: start}).until({place: until}):
                older |= newest_of(records)
            newest = older | newest
    return newest, end


class WeightsReader:
    def __init__(self, settings: Settings, cluster: Cluster, model: str) -> None:
        self._key_start = f"{model}/".encode()
        self._cluster, self._place = cluster, (TopicNames.of(settings).weights, 0)
        self._reader = Reader(settings)
        self._assembler = Assembler()
        self._messages: deque[bytes] = deque()

    def close(self) -> None:
        self._reader.close()

    def load(self, manifest: Manifest) -> Loaded:
        """That version, from its snapshot and the deltas since."""
        first = self._cluster.start_offsets(self._place[:1])[self._place]
        self._reader.seek({self._place: max(first, manifest.weights.offset)})
        self._assembler = Assembler()
        self._messages.clear()
        loaded = Loaded(manifest.recipe)
        for version in self.versions(manifest.weights.snapshot, manifest):
            loaded.apply(version, loaded.verify(version))
        return loaded

    def versions(self, first: int, last: Manifest) -> Iterator[Version]:
        """Reads on from where the last call stopped."""
        for message in self._read_on():
            version = Version.unpack(message)
            if version.manifest.version > last.version:
                break
            if version.manifest.version >= first:
                yield version
            if version.manifest == last:
                return
        raise FormatError(f"{self._place[0]} does not hold the weights of version {last.version} of {last.model}.")

    def _read_on(self) -> Iterator[bytes]:
        while self._messages:
            yield self._messages.popleft()
        for records in self._reader.until(self._cluster.end_offsets(self._place[:1], committed=False)):
            for record in records:
                piece = record.value() if (record.key() or b"").startswith(self._key_start) else None
                if piece and (message := self._assembler.add(piece, record.headers())):
                    self._messages.append(message)
            while self._messages:
                yield self._messages.popleft()

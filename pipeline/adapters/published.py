"""Reads published model versions: manifests from `models`, and weights from the topic beside it."""

from collections import deque
from collections.abc import Iterator

from pipeline.adapters.framing import Assembler
from pipeline.adapters.kafka import Cluster
from pipeline.adapters.reading import Reader
from pipeline.adapters.topics import TopicNames
from pipeline.errors import FormatError
from pipeline.model.versions import Loaded, Manifest, Version
from pipeline.settings import DEFAULT_MODEL, Settings

_FIRST_LOOK_BACK = 16
MODEL_KEY = DEFAULT_MODEL.encode()


def newest_manifest(settings: Settings, cluster: Cluster) -> tuple[Manifest | None, int]:
    """And the offset in `models` from which later ones will come. Reads backwards, so a long history costs nothing."""
    place = TopicNames.of(settings).models, 0
    first, end = cluster.start_offsets(place[:1])[place], cluster.end_offsets(place[:1])[place]
    start, look_back, newest = end, _FIRST_LOOK_BACK, None
    with Reader(settings) as reader:
        while newest is None and start > first:
            start, until, look_back = max(first, start - look_back), start, look_back * 16
            for records in reader.seek({place: start}).until({place: until}):
                newest = next((record.value() for record in reversed(records) if record.key() == MODEL_KEY), newest)
    return Manifest.decode(newest) if newest else None, end


class WeightsReader:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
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
        loaded = Loaded(manifest.features)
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
                if (piece := record.value()) and (message := self._assembler.add(piece, record.headers())):
                    self._messages.append(message)
            while self._messages:
                yield self._messages.popleft()

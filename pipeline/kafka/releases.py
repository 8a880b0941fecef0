"""Reads and writes the `releases` topic, through which `pctr model` controls scorers and trainers.

For each model the topic has a pin, which scorers follow, and the last command, which its trainer carries out. Each can
point to a copy of a version's weights, which lasts as long as the record does.

Weights that a killed `pctr model` had written are deleted by the next such command, or by the trainer after an hour.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from confluent_kafka import Message
from msgspec.structs import replace

from pipeline.config.settings import Settings
from pipeline.errors import FormatError
from pipeline.formats.container import decode_json
from pipeline.kafka.clients import Cluster
from pipeline.kafka.model_versions import Copy, piece_records, tombstones
from pipeline.kafka.reader import Reader
from pipeline.kafka.topics import TopicNames
from pipeline.kafka.transactions import Outgoing, Transactor
from pipeline.times import HOUR_MS, now_ms
from pipeline.training.run import Restart
from pipeline.training.versions import LoadedModel, Manifest

IDLE_FETCH_MS = 500
"""How long a fetch of this topic may wait. A broker answers as soon as it has a record, so this only saves CPU."""
_FORMAT = 1
_ABANDONED_AFTER_MS = HOUR_MS


class _ReleaseRecord(msgspec.Struct, frozen=True, kw_only=True):
    format: int = _FORMAT
    id: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    copy: Copy | None = None


class Pin(_ReleaseRecord, frozen=True, kw_only=True):
    manifest: Manifest


class Command(_ReleaseRecord, frozen=True, kw_only=True):
    """Tells the trainer to go on from the weights in `copy`, or else from the prior. It replaces a waiting command."""

    version: int
    restart: Restart

    @property
    def title(self) -> str:
        return f"rewind to version {self.version}" if self.restart.kind == "rewind" else "import"


class Draft(_ReleaseRecord, frozen=True, kw_only=True):
    """Names a copy while it is being written, so that what a killed writer leaves can be found and deleted."""

    began_ms: int


def _key(model: str, shape: type[_ReleaseRecord]) -> bytes:
    return f"{model}/{shape.__name__.lower()}".encode()


class Releases:
    """Holds the topic's records up to `end`. Call `observe` with the records from there on."""

    def __init__(self, settings: Settings, cluster: Cluster, *, past_open_transactions: bool = False) -> None:
        topics = [TopicNames.of(settings).releases]
        starts = cluster.start_offsets(topics)
        self.end = cluster.end_offsets(topics, not past_open_transactions)
        self._records: dict[bytes, bytes | None] = {}
        if starts != self.end:
            with Reader(settings) as reader:
                for records in reader.seek(starts).until(self.end):
                    self.observe(records)

    def observe(self, records: Iterable[Message]) -> None:
        self._records.update((record.key() or b"", record.value()) for record in records)

    def models(self) -> list[str]:
        return sorted({key.decode(errors="replace").partition("/")[0] for key, value in self._records.items() if value})

    def of[R: _ReleaseRecord](self, model: str, shape: type[R]) -> R | None:
        record = self._records.get(_key(model, shape))
        return decode_json(record, shape, f"a {shape.__name__.lower()} for {model}", _FORMAT) if record else None

    def command_after(self, model: str, obeyed: str | None) -> Command | None:
        """Returns the model's command, unless it has the id of the last one that was carried out."""
        command = self.of(model, Command)
        return command if command and command.id != obeyed else None


def read_pins(settings: Settings, cluster: Cluster) -> dict[str, int]:
    releases = Releases(settings, cluster)
    return {model: pin.manifest.version for model in releases.models() if (pin := releases.of(model, Pin))}


def deletion_of(copy: Copy | None, names: TopicNames) -> list[Outgoing]:
    return tombstones(names.weights, copy.owner, range(copy.pieces)) if copy else []


def sweep_draft(settings: Settings, cluster: Cluster, releases: Releases, model: str) -> None:
    """Deletes a copy that was begun long ago and never finished. Its writer, if it still lives, is fenced."""
    with suppress(FormatError):
        if (draft := releases.of(model, Draft)) and draft.began_ms < now_ms() - _ABANDONED_AFTER_MS:
            ReleaseWriter(settings, cluster, model).close()


class ReleaseWriter:
    """Writes one model's pin and commands.

    A new writer fences any other, so two people cannot each replace the same pin. It then deletes whatever an earlier
    writer left unfinished.
    """

    def __init__(self, settings: Settings, cluster: Cluster, model: str) -> None:
        self._names, self._cluster, self._model = TopicNames.of(settings), cluster, model
        topics = self._names.weights, self._names.releases
        self._transactor = Transactor(settings, f"{settings.prefix}releases.{model}", topics)
        self._releases = Releases(settings, cluster, past_open_transactions=True)
        if deletion := self._deletion(Draft):
            self._transactor.commit([*deletion, self._record(Draft, None)])

    def close(self) -> None:
        self._transactor.close()

    def put[R: _ReleaseRecord](self, entry: R, loaded: LoadedModel | None) -> None:
        """Writes a copy of the version. One transaction then writes the entry, and deletes the copy it replaces."""
        topic = self._names.weights
        records: list[Outgoing] = self._deletion(type(entry))
        ahead: list[Outgoing] = []
        if loaded:
            owner, offset = f"{self._model}.{entry.id}", self._cluster.end_offsets([topic], committed=False)[topic, 0]
            pieces: list[Outgoing] = piece_records(topic, owner, 0, loaded.whole().pack())
            entry = replace(entry, copy=Copy(owner, offset, len(pieces)))
            ahead = [self._record(Draft, Draft(copy=entry.copy, began_ms=now_ms())), *pieces]
            records.append(self._record(Draft, None))
        self._transactor.commit([*records, self._record(type(entry), entry)], ahead)

    def unpin(self) -> None:
        self._transactor.commit([*self._deletion(Pin), self._record(Pin, None)])

    def _deletion[R: _ReleaseRecord](self, shape: type[R]) -> list[Outgoing]:
        # A record that cannot be read can still be replaced.
        with suppress(FormatError):
            if old := self._releases.of(self._model, shape):
                return deletion_of(old.copy, self._names)
        return []

    def _record(self, shape: type[_ReleaseRecord], entry: _ReleaseRecord | None) -> Outgoing:
        return Outgoing(
            self._names.releases, 0, _key(self._model, shape), msgspec.json.encode(entry) if entry else None
        )

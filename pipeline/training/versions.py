"""A model version: a small JSON manifest, and weights that are either a snapshot or a delta on its parent."""

import dataclasses
import struct
import zlib
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from pipeline.config.limits import MAX_TIME_MS
from pipeline.errors import FormatError
from pipeline.features.settings import FeatureSettings
from pipeline.features.word_vectors import MAX_DIMENSIONS, NO_VECTORS, Vectors
from pipeline.formats.container import Format, decode_json
from pipeline.formats.migrations import first_digest_of
from pipeline.model.learner import Learner, ModelSpec
from pipeline.model.methods import METHODS, Hyperparameters
from pipeline.model.metrics import Quality
from pipeline.model.pending import PENDING, PendingQueue, QueueTail
from pipeline.model.state import ModelState, totals_are_in_range
from pipeline.model.tables import Digests, State, StateRows
from pipeline.training.instance_filter import InstanceFilter, within_time
from pipeline.types.ads import WORD
from pipeline.types.counts import INSTANCE_KINDS
from pipeline.types.instances import START, Watermark

MANIFEST_FORMAT = 1
_WEIGHTS = Format("a version's weights", b"PCWT", 2, ())
_CRC = struct.Struct("<I")
_Natural = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Chain(msgspec.Struct, frozen=True):
    """Locates a version's weights: the weights topic holds version `snapshot` and its deltas from `offset` on."""

    snapshot: _Natural
    offset: _Natural


class Address(msgspec.Struct, frozen=True):
    """All that it takes to load a version."""

    version: _Natural
    weights: Chain


class Bookmark(msgspec.Struct, frozen=True):
    """The offsets from which training resumes after a version, in the `instances` topic that has this id."""

    topic_id: str
    offsets: tuple[_Natural, ...]
    passed: _Natural
    """How many instances came before, learned or not."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = MANIFEST_FORMAT
    model: str
    version: _Natural
    parent: _Natural
    event_time: Annotated[int, msgspec.Meta(ge=0, le=MAX_TIME_MS)]
    """The event time up to which it has learned. A few outlying timestamps do not move it."""
    through: Watermark = START
    """Every instance up to this point of the learning order has been learned, and no later one."""
    held: str | None = None
    """Why this version is not to be served."""
    guard_state: dict[str, float] = msgspec.field(default_factory=dict, name="standing")
    """What the release gates need to go on after a restart."""
    last_good: Address | None = None
    """The version to serve while this one is held. If there is none, the prior is served."""
    published_ms: Annotated[int, msgspec.Meta(ge=0, le=MAX_TIME_MS)] = 0
    origin: str | None = None
    """The command that made it, if it was not trained from the version before."""
    instance_filter: InstanceFilter = msgspec.field(default=InstanceFilter(), name="sieve")
    bookmark: Bookmark | None = None
    checksum: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    checksum_kind: Literal[1, 2] = 1
    """Kind 2 covers all of the model's state, and kind 1 only its weights."""
    counts: dict[str, _Natural]
    """The instances learned in all."""
    metrics: Quality
    features: FeatureSettings
    learning: Hyperparameters
    weights: Chain

    @property
    def spec(self) -> ModelSpec:
        """The spec lacks the word vectors, which come with the snapshot."""
        return ModelSpec(self.features, self.learning)

    @property
    def kind(self) -> tuple[int, str]:
        """Its bits and its method, without which its weights mean nothing."""
        return self.features.bits, self.learning.method

    @property
    def learned_ms(self) -> int:
        """It has learned nothing from after this event time."""
        imported_ms = self.instance_filter.learned.time_ms if self.instance_filter.learned else 0
        return within_time(max(self.event_time, self.through.time_ms, imported_ms))

    @property
    def address(self) -> Address:
        return Address(self.version, self.weights)

    @property
    def servable(self) -> Address | None:
        """The newest version up to this one that is not held."""
        return self.last_good if self.held else self.address

    @classmethod
    def decode(cls, record: bytes) -> Manifest:
        manifest = decode_json(record, cls, "a model version", MANIFEST_FORMAT)
        if missing := [kind for kind in INSTANCE_KINDS if kind not in manifest.counts]:
            raise FormatError(f"Found a model version that is damaged: its counts lack {missing[0]}.")
        return manifest


def _format_for(manifest: Manifest) -> Format:
    """The arrays are the manifest, the method's tables, the word vectors' hashes and numbers, and the queue."""
    tables = METHODS[manifest.learning.method].state.stored_types()
    return dataclasses.replace(
        _WEIGHTS, types=(np.dtype("u1"), *tables, np.dtype("<u4"), np.dtype("i1"), PENDING, WORD)
    )


class Version(NamedTuple):
    manifest: Manifest
    changes: StateRows
    vectors: Vectors
    """Only a snapshot has any."""
    added: QueueTail
    """The rows that have joined the learner's queue since the parent version."""

    @property
    def is_snapshot(self) -> bool:
        return self.manifest.weights.snapshot == self.manifest.version

    def pack(self) -> bytes:
        return b"".join(self.parts())

    def parts(self) -> list[bytes | memoryview]:
        manifest, vectors, crc = np.frombuffer(msgspec.json.encode(self.manifest), np.uint8), self.vectors, 0
        arrays = manifest, *self.changes.arrays(), vectors.hashes, vectors.rows.reshape(-1), *self.added
        parts = _format_for(self.manifest).parts(*arrays)
        for part in parts:
            crc = zlib.crc32(part, crc)
        return [*parts, _CRC.pack(crc)]

    @classmethod
    def unpack(cls, record: bytes) -> Version:
        packed, crc = memoryview(record)[: -_CRC.size], record[-_CRC.size :]
        encoded_manifest = _WEIGHTS.peek(packed)
        _WEIGHTS.require(_CRC.pack(zlib.crc32(packed)) == crc)
        manifest = Manifest.decode(encoded_manifest)
        _, *tables, hashes, numbers, queue, heap = _format_for(manifest).unpack(packed)
        changes = METHODS[manifest.learning.method].state.read_changes(tables)
        dimensions = len(numbers) // max(1, len(hashes))
        _WEIGHTS.require(changes and len(numbers) == len(hashes) * dimensions and dimensions <= MAX_DIMENSIONS)
        assert changes
        version = cls(
            manifest, changes, Vectors(hashes, numbers.reshape(len(hashes), dimensions)), QueueTail(queue, heap)
        )
        _WEIGHTS.require(
            totals_are_in_range(changes.rows["totals"])
            and version.added.is_sound()
            and version.vectors.digest == (manifest.features.vectors if version.is_snapshot else "")
        )
        return version


class LoadedModel:
    """A model at some version. It starts as the prior, which is version 0."""

    def __init__(self, spec: ModelSpec, model: State | None = None, pending: PendingQueue | None = None) -> None:
        self.learner = Learner(spec, model, pending)
        self.model = self.learner.model
        self.manifest: Manifest | None = None
        self.digests: Digests = dict.fromkeys(self.model.sparse(), 0)

    @classmethod
    def of(cls, snapshot: Version) -> LoadedModel:
        loaded = cls(snapshot.manifest.spec)
        loaded.advance(snapshot)
        return loaded

    @property
    def version(self) -> int:
        return self.manifest.version if self.manifest else 0

    def copy(self) -> LoadedModel:
        copied = LoadedModel(self.learner.spec, self.model.copy(), self.learner.pending.copy())
        copied.manifest, copied.digests = self.manifest, self.digests
        return copied

    def whole(self) -> Version:
        """Returns this version as a snapshot that belongs to no chain, for a file or a pin."""
        assert self.manifest
        manifest, pending = replace(self.manifest, weights=Chain(self.version, 0)), self.learner.pending
        changes = self.model.changes(self.model.rows_in_use())
        if not changes.are_finite():
            raise FloatingPointError("the model holds a number that is not finite")
        return Version(manifest, changes, self.learner.spec.vectors, pending.last(len(pending.rows)))

    def advance(self, version: Version) -> None:
        self.apply(version, self.verify(version))

    def verify(self, version: Version) -> Digests:
        """Checks that the version follows this one (a snapshot follows the prior). Returns the digests for `apply`."""
        manifest, changes = version.manifest, version.changes
        spec = self.learner.spec._replace(vectors=NO_VECTORS)
        if (0 if version.is_snapshot else manifest.parent) != self.version or manifest.spec != spec:
            raise FormatError(f"Version {manifest.version} of {manifest.model} does not follow version {self.version}.")
        _WEIGHTS.require(
            self.model.accepts(changes)
            and changes.rows["totals"]["pending"][0] <= len(self.learner.pending.rows) + len(version.added.rows)
        )
        if manifest.checksum_kind == 1 and isinstance(model := self.model, ModelState):
            indices, digest = changes.indices["weights"], self.digests["weights"]
            digest += first_digest_of(indices, changes.rows["weights"], model.bits)
            digest -= first_digest_of(indices, model.changes(changes.indices).rows["weights"], model.bits)
            digests, found = {"weights": digest}, f"{digest % 2**64:016x}"
        else:
            digests = self.model.digests_after(changes, self.digests)
            found = changes.checksum(digests)
        if found != manifest.checksum:
            raise FormatError(f"The weights of version {manifest.version} of {manifest.model} fail their checksum.")
        return digests

    def apply(self, version: Version, digests: Digests) -> None:
        """Applies a version that has been verified, and so cannot fail half way."""
        self.model.apply(version.changes)
        pending = self.learner.pending
        pending.advance(version.added, int(self.model.totals["pending"][0]))
        if len(version.vectors.hashes):
            self.learner = Learner(self.learner.spec._replace(vectors=version.vectors), self.model, pending)
        self.manifest, self.digests = version.manifest, digests

"""A model version: a small JSON manifest, and weights that are either a snapshot or a delta on its parent."""

import math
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
from pipeline.model.methods import Hyperparameters
from pipeline.model.metrics import Quality
from pipeline.model.pending import NONE_ADDED, PENDING, Added, PendingQueue
from pipeline.model.state import CELL, FAMILY, TOTALS, ModelState, checksum, digest_of
from pipeline.native.kernels import Array
from pipeline.training.instance_filter import InstanceFilter, within_time
from pipeline.types.ads import WORD
from pipeline.types.counts import INSTANCE_KINDS
from pipeline.types.instances import START, Watermark

MANIFEST_FORMAT = 1
_WEIGHTS = Format(
    "a version's weights",
    b"PCWT",
    2,
    (np.dtype("u1"), np.dtype("<u4"), CELL, WORD, FAMILY, TOTALS, np.dtype("<u4"), np.dtype("i1"), PENDING, WORD),
)
_CRC = struct.Struct("<I")
_OPAQUE_CELL = np.dtype(f"V{CELL.itemsize}")
"""numpy holds the GIL while it moves rows that have fields, which would stall a scorer's calls."""

_LARGEST = 2**62
_Natural = Annotated[int, msgspec.Meta(ge=0, le=_LARGEST)]
_UNSIGNED_TOTALS = frozenset(TOTALS.names or ()) - {"offset", "centre", "log_delay", "queued_hash"}
_LEAST_PRIOR_PRECISION = float(np.finfo(np.float32).tiny)
"""The learner works in single precision, and takes 0 for a family that it has yet to add to `seen`."""


class Chain(msgspec.Struct, frozen=True):
    """Where to find the weights: read the weights topic from `offset`, for version `snapshot` and the deltas after."""

    snapshot: _Natural
    offset: _Natural


class Address(msgspec.Struct, frozen=True):
    """All that it takes to load a version."""

    version: _Natural
    weights: Chain


class Bookmark(msgspec.Struct, frozen=True):
    """Where training from a version goes on, in the `instances` topic that has this id."""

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
    """How far it has learned. A few stray times do not move it."""
    through: Watermark = START
    """Every instance up to this point of the learning order has been learned, and no later one."""
    held: str | None = None
    """Why this version is not to be served."""
    standing: dict[str, float] = {}
    """What the release gates need to go on after a restart."""
    last_good: Address | None = None
    """If it is held, what to serve instead. With none, the prior."""
    published_ms: Annotated[int, msgspec.Meta(ge=0, le=MAX_TIME_MS)] = 0
    origin: str | None = None
    """The command that made it, if it was not trained from the version before."""
    instance_filter: InstanceFilter = msgspec.field(default=InstanceFilter(), name="sieve")
    bookmark: Bookmark | None = None
    checksum: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    checksum_kind: Literal[1, 2] = 1
    """2 covers all of the model's state, and 1 only its weights."""
    counts: dict[str, _Natural]
    """The instances learned in all."""
    metrics: Quality
    features: FeatureSettings
    learning: Hyperparameters
    weights: Chain

    @property
    def spec(self) -> ModelSpec:
        """Without its word vectors, which come with the snapshot."""
        return ModelSpec(self.features, self.learning)

    @property
    def kind(self) -> tuple[int, str]:
        """Its bits and its method. Under any others its weights mean nothing."""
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


class Version(NamedTuple):
    manifest: Manifest
    numbers: Array
    cells: Array
    """The new value of each cell in `numbers`."""
    seen: Array
    families: Array
    totals: Array
    vectors: Vectors = NO_VECTORS
    """Only a snapshot has any."""
    added: Added = NONE_ADDED
    """The rows of the learner's queue that are new in it."""

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        model: ModelState,
        numbers: Array,
        vectors: Vectors = NO_VECTORS,
        added: Added = NONE_ADDED,
    ) -> Version:
        seen, cells = model.seen[: model.totals["families"][0]].copy(), _cells_at(model, numbers)
        version = cls(manifest, numbers, cells, seen, model.families[seen], model.totals.copy(), vectors, added)
        if not version._is_finite():
            raise FloatingPointError("the model holds a number that is not finite")
        return version

    @property
    def is_snapshot(self) -> bool:
        return self.manifest.weights.snapshot == self.manifest.version

    def pack(self) -> bytes:
        return b"".join(self.parts())

    def parts(self) -> list[bytes | memoryview]:
        manifest, vectors = np.frombuffer(msgspec.json.encode(self.manifest), np.uint8), self.vectors
        parts, crc = _WEIGHTS.parts(manifest, *self[1:-2], vectors.hashes, vectors.rows.reshape(-1), *self.added), 0
        for part in parts:
            crc = zlib.crc32(part, crc)
        return [*parts, _CRC.pack(crc)]

    @classmethod
    def unpack(cls, record: bytes) -> Version:
        packed, crc = memoryview(record)[: -_CRC.size], record[-_CRC.size :]
        manifest, numbers, cells, seen, families, totals, hashes, rows, *added = _WEIGHTS.unpack(packed)
        _WEIGHTS.require(_CRC.pack(zlib.crc32(packed)) == crc)
        dimensions = len(rows) // max(1, len(hashes))
        _WEIGHTS.require(len(rows) == len(hashes) * dimensions and dimensions <= MAX_DIMENSIONS)
        # Copied, or the vectors would keep the whole record in memory.
        vectors = Vectors(hashes.copy(), rows.reshape(len(hashes), dimensions).copy())
        version = cls(
            Manifest.decode(manifest.tobytes()), numbers, cells, seen, families, totals, vectors, Added(*added)
        )
        _WEIGHTS.require(
            len(version.numbers) == len(version.cells)
            and version.totals["families"].tolist() == [len(version.seen)] == [len(version.families)]
            and version._is_finite()
            and version._is_in_range()
            and version.added.is_sound()
            and vectors.digest == (version.manifest.features.vectors if version.is_snapshot else "")
        )
        return version

    def _is_finite(self) -> bool:
        tables = self.cells, self.families, self.totals
        columns = (table[name] for table in tables for name in table.dtype.names or ())
        return all(np.isfinite(column).all() for column in columns if column.dtype.kind == "f")

    def _is_in_range(self) -> bool:
        """What the learner takes for granted when it divides, takes a logarithm, or works out an index."""
        (totals,) = self.totals
        return bool(
            (self.numbers[1:] > self.numbers[:-1]).all()
            and (self.cells["precision"] >= 0).all()
            and (self.families["prior_precision"] >= _LEAST_PRIOR_PRECISION).all()
            and all(np.all((totals[name] >= 0) & (totals[name] <= _LARGEST)) for name in _UNSIGNED_TOTALS)
            and abs(totals["log_delay"]) <= math.log(MAX_TIME_MS)
            and totals["time_ms"] <= MAX_TIME_MS
        )


class LoadedModel:
    """A model at some version. At first that is the prior, as version 0."""

    def __init__(self, spec: ModelSpec, model: ModelState | None = None, pending: PendingQueue | None = None) -> None:
        self.learner = Learner(spec, model, pending)
        self.model = self.learner.model
        self.manifest: Manifest | None = None
        self.digest = 0

    @classmethod
    def of(cls, snapshot: Version) -> LoadedModel:
        loaded = cls(snapshot.manifest.spec)
        loaded.advance(snapshot)
        return loaded

    @property
    def version(self) -> int:
        return self.manifest.version if self.manifest else 0

    def copy(self) -> LoadedModel:
        bits, *arrays = self.model
        model = ModelState(bits, *(each.view(np.uint8).copy().view(each.dtype) for each in arrays))
        twin = LoadedModel(self.learner.spec, model, self.learner.pending.copy())
        twin.manifest, twin.digest = self.manifest, self.digest
        return twin

    def whole(self) -> Version:
        """As a snapshot that belongs to no chain, for keeping outside one."""
        assert self.manifest
        manifest = replace(self.manifest, weights=Chain(self.version, 0))
        vectors, pending = self.learner.spec.vectors, self.learner.pending
        return Version.of(manifest, self.model, cells_in_use(self.model), vectors, pending.last(len(pending.rows)))

    def advance(self, version: Version) -> None:
        self.apply(version, self.verify(version))

    def verify(self, version: Version) -> int:
        """The digest that applying it gives. A snapshot applies to the prior, and may bring a new spec."""
        manifest, model = version.manifest, self.model
        spec = self.learner.spec._replace(vectors=NO_VECTORS)
        if (0 if version.is_snapshot else manifest.parent) != self.version or manifest.spec != spec:
            raise FormatError(f"Version {manifest.version} of {manifest.model} does not follow version {self.version}.")
        _WEIGHTS.require(
            version.numbers.max(initial=0) < len(model.cells)
            and ((version.seen >= 0) & (version.seen < len(model.families))).all()
            and len(np.unique(version.seen)) == len(version.seen)
            and version.totals["pending"][0] <= len(self.learner.pending.rows) + len(version.added.rows)
        )
        numbers, before = version.numbers, _cells_at(model, version.numbers)
        if manifest.checksum_kind == 1:
            digest = self.digest + first_digest_of(numbers, version.cells, model.bits)
            digest -= first_digest_of(numbers, before, model.bits)
            found = f"{digest % 2**64:016x}"
        else:
            digest = self.digest + digest_of(numbers, version.cells) - digest_of(numbers, before)
            found = checksum(digest, version.seen, version.families, version.totals)
        if found != manifest.checksum:
            raise FormatError(f"The weights of version {manifest.version} of {manifest.model} fail their checksum.")
        return digest

    def apply(self, version: Version, digest: int) -> None:
        """Takes a version that has been verified, and so cannot fail half way."""
        model = self.model
        model.cells.view(_OPAQUE_CELL).put(version.numbers, version.cells.view(_OPAQUE_CELL))
        model.families[version.seen], model.seen[: len(version.seen)] = version.families, version.seen
        model.totals[:] = version.totals
        pending = self.learner.pending
        pending.advance(version.added, int(version.totals["pending"][0]))
        if len(version.vectors.hashes):
            self.learner = Learner(self.learner.spec._replace(vectors=version.vectors), model, pending)
        self.manifest, self.digest = version.manifest, digest


def cells_in_use(model: ModelState) -> Array:
    halves = model.cells.view(np.int64).reshape(-1, CELL.itemsize // 8)
    return np.flatnonzero(halves[:, 0] | halves[:, 1]).astype(np.uint32)


def _cells_at(model: ModelState, numbers: Array) -> Array:
    return model.cells.view(_OPAQUE_CELL).take(numbers).view(CELL)

"""How anything is stored: as JSON with a `format`, or in the one binary container of a tag, a version and arrays.

4 bytes  tag        2 bytes  version        2 bytes  number of arrays
8 bytes  for each array, its length in bytes
each array's bytes, little-endian, padded to a multiple of 8; or, in a compressed format, as `squeezing` gives them
"""

import struct
from dataclasses import dataclass
from typing import Any, cast

import msgspec
import numpy as np

from pipeline.errors import FormatError
from pipeline.formats.codec import compress, decompress
from pipeline.formats.migrations import MIGRATIONS, Types
from pipeline.native.kernels import Array

_HEAD = struct.Struct("<4sHH")


def record_type(**fields: str) -> np.dtype[Any]:
    """A structured type with no hidden padding, so that equal rows are equal bytes."""
    return np.dtype([(name, f"<{code}") for name, code in fields.items()])


def take_rows(rows: Array, which: Array) -> Array:
    """`rows[which]`, many times faster: numpy copies structured rows field by field unless it is told to `take`."""
    return rows.compress(which) if which.dtype == np.bool_ else rows.take(which)


def join_rows(parts: list[Array], row_type: np.dtype[Any]) -> Array:
    """`np.concatenate`, many times faster for structured rows. The result is always a fresh, writable array."""
    return np.frombuffer(bytearray().join([part.view(np.uint8).data for part in parts]), row_type)


@dataclass(frozen=True)
class Format:
    name: str
    tag: bytes
    version: int
    types: Types
    compressed: bool = False

    def pack(self, *arrays: Array) -> bytes:
        return b"".join(self.parts(*arrays))

    def parts(self, *arrays: Array) -> list[bytes | memoryview]:
        assert tuple(array.dtype for array in arrays) == self.types
        stored = [
            compress(array) if self.compressed else np.ascontiguousarray(array).view(np.uint8) for array in arrays
        ]
        parts: list[bytes | memoryview] = [
            _HEAD.pack(self.tag, self.version, len(arrays)),
            struct.pack(f"<{len(arrays)}Q", *map(len, stored)),
        ]
        for array in stored:
            parts += array.data, bytes(-len(array) % 8)
        return parts

    def unpack(self, packed: bytes | memoryview) -> list[Array]:
        """An earlier release's record is given in today's form."""
        if len(packed) < _HEAD.size or packed[:4] != self.tag:
            raise FormatError(f"Expected {self.name}, but found something else.")
        _, version, count = _HEAD.unpack_from(packed)
        if version != self.version and (migration := MIGRATIONS.get((self.tag, version))):
            return migration.upgrade(self._arrays(packed, count, migration.types(self.types)), self.types)
        _require_version(self.name, version, self.version)
        return self._arrays(packed, count, self.types)

    def _arrays(self, packed: bytes | memoryview, count: int, types: Types) -> list[Array]:
        at, arrays = _HEAD.size + 8 * len(types), []
        self.require(count == len(types) and len(packed) >= at)
        for size, wanted in zip(struct.unpack_from(f"<{count}Q", packed, _HEAD.size), types, strict=True):
            self.require(at + size <= len(packed))
            stored = memoryview(packed)[at : at + size]
            # Kernels are compiled for writable arrays; a read-only one would compile each of them again.
            array = decompress(stored) if self.compressed else np.frombuffer(stored, np.uint8).copy()
            self.require(array is not None and array.nbytes % wanted.itemsize == 0)
            arrays.append(cast(Array, array).view(np.uint8).view(wanted))
            at += size + -size % 8
        self.require(at == len(packed))
        return arrays

    def require(self, sound: object) -> None:
        if not sound:
            raise FormatError(f"Found {self.name} that is damaged.")


class _Versioned(msgspec.Struct):
    format: int


def decode_json[T](record: bytes, shape: type[T], name: str, version: int) -> T:
    try:
        _require_version(name, msgspec.json.decode(record, type=_Versioned).format, version)
        return msgspec.json.decode(record, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(f"Found {name} that is damaged: {error}.") from None


def _require_version(name: str, found: object, known: int) -> None:
    if found != known:
        raise FormatError(
            f"Found {name} in format {found}, and this release reads format {known}. Use the release that wrote it."
        )

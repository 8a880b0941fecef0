"""The two forms in which anything is stored: JSON with a `format` number, and this binary container of arrays.

4 bytes  tag        2 bytes  version        2 bytes  number of arrays
8 bytes  for each array, its length in bytes
each array's bytes, little-endian, padded to a multiple of 8; or, in a compressed format, as `codec` gives them
"""

import struct
from dataclasses import dataclass
from typing import Any, cast

import msgspec
import numpy as np

from pipeline.errors import FormatError
from pipeline.formats.codec import compress, decompress
from pipeline.formats.migrations import MIGRATIONS, Migration, Types
from pipeline.native.kernels import Array

_HEAD = struct.Struct("<4sHH")


def record_type(**fields: str) -> np.dtype[Any]:
    """Returns a structured type with no hidden padding, so that equal rows are equal bytes."""
    return np.dtype([(name, f"<{code}") for name, code in fields.items()])


def take_rows(rows: Array, which: Array) -> Array:
    """Returns `rows[which]`, many times faster. Plain indexing copies structured rows field by field."""
    return rows.compress(which) if which.dtype == np.bool_ else rows.take(which)


def join_rows(parts: list[Array], row_type: np.dtype[Any]) -> Array:
    """Does what `np.concatenate` does, many times faster for structured rows. The result is a new, writable array."""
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
        """Returns the arrays in today's form, even if an earlier release wrote them."""
        count, migration = self._header(packed)
        if migration:
            return migration.upgrade(self._arrays(packed, count, migration.types(self.types)), self.types)
        return self._arrays(packed, count, self.types)

    def peek(self, packed: bytes | memoryview) -> bytes:
        """Returns the stored bytes of the first array, for a format in which that decides the types of the others."""
        count, _ = self._header(packed)
        start, size = _HEAD.size + 8 * count, int.from_bytes(packed[_HEAD.size : _HEAD.size + 8], "little")
        return bytes(packed[start : start + size])

    def _header(self, packed: bytes | memoryview) -> tuple[int, Migration | None]:
        if len(packed) < _HEAD.size or packed[:4] != self.tag:
            raise FormatError(f"Expected {self.name}, but found something else.")
        _, version, count = _HEAD.unpack_from(packed)
        migration = MIGRATIONS.get((self.tag, version)) if version != self.version else None
        if not migration:
            _require_version(self.name, version, self.version)
        return count, migration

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

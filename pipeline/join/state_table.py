"""The join's stored state: keys and values, with the changes that are not yet committed laid over them."""

import struct
from collections.abc import Iterator
from typing import Protocol

Changes = dict[bytes, bytes | None]
"""None deletes the key."""

META, BLOCK, BLOCK_RANGE, ENTRIES, HELD = b"m", b"b", b"r", b"e", b"h"
"""The first byte of a key."""

_BIAS = 2**63


def make_key(kind: bytes, *numbers: int) -> bytes:
    """Keys sort as their numbers do. Those that expire begin with a time, so that expiry is a scan of one range."""
    return kind + struct.pack(f">{len(numbers)}Q", *[number + _BIAS for number in numbers])


def make_keys(kind: bytes, start: int, end: int) -> list[bytes]:
    """Returns a key for each number in that range."""
    return [kind + number.to_bytes(8) for number in range(start + _BIAS, end + _BIAS)]


def numbers_in(key: bytes) -> list[int]:
    return [number - _BIAS for (number,) in struct.iter_unpack(">Q", key[1:])]


class StaleTable(Exception):
    """The store has missed a deletion: it was away for longer than its changelog remembers them."""


class Store(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def keys(self, start: bytes, end: bytes) -> Iterator[bytes]:
        """Yields keys in order, from `start` up to but not including `end`."""


class MemoryStore:
    """The store of a replay, whose window need not outlive it."""

    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}

    def get(self, key: bytes) -> bytes | None:
        return self.values.get(key)

    def keys(self, start: bytes, end: bytes) -> Iterator[bytes]:
        return iter(sorted([key for key in self.values if start <= key < end]))

    def write(self, changes: Changes) -> None:
        for key, value in changes.items():
            if value is None:
                self.values.pop(key, None)
            else:
                self.values[key] = value


class StateTable:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.changes: Changes = {}

    def get(self, key: bytes) -> bytes | None:
        return self.changes[key] if key in self.changes else self._store.get(key)

    def __getitem__(self, key: bytes) -> bytes:
        value = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def committed_keys(self, kind: bytes, before: int = _BIAS - 1) -> Iterator[bytes]:
        return self._store.keys(kind, make_key(kind, before))

    def take_changes(self) -> Changes:
        """The caller commits them, and writes them to the store before the next step."""
        changes, self.changes = self.changes, {}
        return changes

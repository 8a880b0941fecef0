"""Splits a message that is too large for one Kafka record, and puts it together again.

Each piece has the header `pctr-piece: ID NUMBER COUNT`. A message that fits has no header, so any client can read it.
The pieces are written in one transaction, but another producer's records may fall between them.
"""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.errors import FormatError

PIECE_BYTES = 900_000
_HEADER = "pctr-piece"

Headers = list[tuple[str, Any]]


def pieces(message: bytes) -> Iterator[tuple[bytes | memoryview, Headers | None]]:
    if len(message) <= PIECE_BYTES:
        yield message, None
        return
    name, starts = os.urandom(8).hex(), range(0, len(message), PIECE_BYTES)
    for number, start in enumerate(starts):
        yield memoryview(message)[start : start + PIECE_BYTES], [(_HEADER, f"{name} {number} {len(starts)}".encode())]


class Assembler:
    def __init__(self) -> None:
        self._unfinished: dict[bytes, list[bytes | memoryview]] = {}

    @property
    def is_between_messages(self) -> bool:
        """Whether a reader that started again from here would miss nothing."""
        return not self._unfinished

    def add[V: (bytes, memoryview)](
        self, value: V, headers: Iterable[tuple[str, Any]] | dict[str, Any] | None
    ) -> V | bytes | None:
        """Returns the message that this record completes, if any. A message whose start was not read is skipped."""
        header = dict(headers or ()).get(_HEADER)
        if header is None:
            return value
        try:
            name, *numbers = header.split()
            number, count = map(int, numbers)
        except ValueError:
            number = count = 0
        if not 0 <= number < count:
            raise FormatError(f"Found a record whose {_HEADER} header is damaged.")
        parts = self._unfinished.pop(name, []) if number else []
        if number != len(parts):
            if parts:
                raise FormatError(f"Found a message of {count} pieces that lacks piece {len(parts) + 1}.")
            return None
        parts.append(value)
        if len(parts) == count:
            return b"".join(parts)
        self._unfinished[name] = parts
        return None

"""Spills data that may not fit in memory to a temporary file."""

import mmap
import tempfile
import threading
import weakref
from collections.abc import Buffer, Iterable

import numpy as np

from pipeline.native.kernels import Array

type Extent = tuple[int, int]
"""The offsets at which some bytes start and end in the file."""

_IN_MEMORY_BYTES = 16 << 20


class SpillFile:
    """An append-only file that stays in memory while it is small. Several threads may use it at once."""

    def __init__(self, *, on_disk: bool = False) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, prefix="pctr-")  # noqa: SIM115 (see `close`)
        self._lock, self.size = threading.Lock(), 0
        self.close = weakref.finalize(self, self._file.close)
        if on_disk:
            self._file.rollover()

    def append(self, *parts: Buffer) -> Extent:
        with self._lock:
            start = self._file.seek(self.size)
            self.size += sum(self._file.write(part) for part in parts)
            return start, self.size

    def read(self, *extents: Extent) -> Array:
        """Returns the bytes of the extents, end to end, in one writable array."""
        found, at = np.empty(sum(end - start for start, end in extents), np.uint8), 0
        with self._lock:
            for start, end in extents:
                self._file.seek(start)
                at += self._file.readinto(found[at : at + end - start].data)
        return found

    def read_each(self, extents: Iterable[Extent]) -> list[bytes]:
        """Returns many small extents separately. It maps the file, which saves a system call for each."""
        with self._lock:
            self._file.rollover()
            self._file.flush()
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return [mapped[start:end] for start, end in extents]

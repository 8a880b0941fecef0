"""Keeps rows on disk, partitioned by request, so that only one shard need be in memory at a time."""

import threading
from typing import Any

import numpy as np

from pipeline.formats.container import join_rows
from pipeline.native.kernels import Array
from pipeline.storage.spill import SpillFile

_ROWS_PER_SHARD = 500_000
_BUFFER_BYTES = 2 << 20


def shards_for(rows: int) -> int:
    return min(1 + rows // _ROWS_PER_SHARD, 2**16)


class Shards:
    """Each shard keeps its rows in the order that they were added. Add them all before reading any."""

    def __init__(self, count: int, row_type: np.dtype[Any]) -> None:
        self.count, self.row_type, self._lock = count, row_type, threading.Lock()
        self._file = SpillFile(on_disk=count > 1)
        self._offsets: list[Array] = []
        """For each flush, the offsets in the file that separate the shards."""
        self._buffer: list[tuple[Array, Array]] = []
        self._buffer_bytes = self.size = 0

    def add(self, rows: Array, requests: Array) -> None:
        """Adds each row to the shard that the hash of its request selects."""
        shards = (requests.astype(np.uint32) % np.uint32(self.count)).astype(np.uint16)
        self._buffer.append((np.ascontiguousarray(rows, self.row_type), shards))
        self._buffer_bytes += rows.nbytes
        self.size += len(rows)
        if self._buffer_bytes > _BUFFER_BYTES:
            self._flush()

    def __getitem__(self, shard: int) -> Array:
        with self._lock:
            self._flush()
        return self._file.read(*(offsets[shard : shard + 2].tolist() for offsets in self._offsets)).view(self.row_type)

    def _flush(self) -> None:
        if self._buffer:
            rows = join_rows([rows for rows, _ in self._buffer], self.row_type)
            shards = np.concatenate([shards for _, shards in self._buffer])
            start, _ = self._file.append(rows.take(np.argsort(shards, kind="stable")).view(np.uint8).data)
            sizes = np.bincount(shards, minlength=self.count) * self.row_type.itemsize
            self._offsets.append(np.cumsum([start, *sizes]))
            self._buffer, self._buffer_bytes = [], 0

"""Rows in a temporary file, dealt into shards by request, so that memory need hold only one shard at a time."""

import io
import tempfile
import threading
import weakref
from typing import Any

import numpy as np

from pipeline.formats.container import join_rows
from pipeline.native.kernels import Array

_ROWS_PER_SHARD = 500_000
_BUFFER_BYTES = 2 << 20


def shards_for(rows: int) -> int:
    return min(1 + rows // _ROWS_PER_SHARD, 2**16)


class Shards:
    """Each shard keeps its rows in the order that they were added. Add them all before reading any."""

    def __init__(self, count: int, row_type: np.dtype[Any]) -> None:
        self.count, self.row_type, self._lock = count, row_type, threading.Lock()
        self._file = tempfile.TemporaryFile(prefix="pctr-") if count > 1 else io.BytesIO()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._pieces: list[Array] = []
        """For each write, where each shard's rows start in the file, and where the last end."""
        self._waiting: list[tuple[Array, Array]] = []
        self._waiting_bytes = self.size = 0

    def add(self, rows: Array, requests: Array) -> None:
        """`requests` has the hash of each row's request."""
        self._hold(rows, (requests.astype(np.uint32) % np.uint32(self.count)).astype(np.uint16))

    def put(self, shard: int, rows: Array) -> None:
        self._hold(rows, np.full(len(rows), shard, np.uint16))

    def __getitem__(self, shard: int) -> Array:
        with self._lock:
            self._write()
            spans = [edges[shard : shard + 2].tolist() for edges in self._pieces]
            found, at = np.empty(sum(end - start for start, end in spans), np.uint8), 0
            for start, end in spans:
                self._file.seek(start)
                at += self._file.readinto(found[at : at + end - start].data)
        return found.view(self.row_type)

    def _hold(self, rows: Array, shards: Array) -> None:
        self._waiting.append((np.ascontiguousarray(rows, self.row_type), shards))
        self._waiting_bytes += rows.nbytes
        self.size += len(rows)
        if self._waiting_bytes > _BUFFER_BYTES:
            self._write()

    def _write(self) -> None:
        if self._waiting:
            rows = join_rows([rows for rows, _ in self._waiting], self.row_type)
            shards = np.concatenate([shards for _, shards in self._waiting])
            sizes = np.bincount(shards, minlength=self.count) * self.row_type.itemsize
            self._pieces.append(np.cumsum([self._file.seek(0, io.SEEK_END), *sizes]))
            self._file.write(rows.take(np.argsort(shards, kind="stable")).view(np.uint8).data)
            self._waiting, self._waiting_bytes = [], 0

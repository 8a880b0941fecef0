"""Batches of instances in a temporary file, to be read any number of times."""

import tempfile
import threading
from collections.abc import Iterator

import numpy as np

from pipeline.types.ads import WORD
from pipeline.types.instances import INSTANCE, Instances

_IN_MEMORY_BYTES = 32 << 20


class Spool:
    """Add every batch before reading any. Several threads may read at once."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, prefix="pctr-")  # noqa: SIM115 (see `close`)
        self._lock = threading.Lock()
        self._batches: list[tuple[int, int, int]] = []

    def close(self) -> None:
        self._file.close()

    def add(self, instances: Instances) -> None:
        self._batches.append((self._file.tell(), len(instances.rows), len(instances.heap)))
        for array in instances:
            self._file.write(array.view(np.uint8).data)

    def __iter__(self) -> Iterator[Instances]:
        for start, rows, words in self._batches:
            instances = Instances(np.empty(rows, INSTANCE), np.empty(words, WORD))
            with self._lock:
                self._file.seek(start)
                for array in instances:
                    self._file.readinto(array.view(np.uint8).data)
            yield instances

"""Keeps batches of instances on disk, to be read any number of times."""

from collections.abc import Iterator

import numpy as np

from pipeline.storage.spill import Extent, SpillFile
from pipeline.types.ads import WORD
from pipeline.types.instances import INSTANCE, Instances


class Spool:
    def __init__(self) -> None:
        self._file = SpillFile()
        self._batches: list[list[Extent]] = []

    def close(self) -> None:
        self._file.close()

    def add(self, instances: Instances) -> None:
        self._batches.append([self._file.append(array.view(np.uint8).data) for array in instances])

    def __iter__(self) -> Iterator[Instances]:
        for rows, heap in self._batches:
            yield Instances(self._file.read(rows).view(INSTANCE), self._file.read(heap).view(WORD))

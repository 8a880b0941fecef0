"""Puts the lines of a file in another order, holding only a few of them in memory.

DuckDB sorts narrow rows within its memory limit, but not wide ones. So it sorts line numbers, and the lines follow.
"""

import os
from collections.abc import Iterator
from itertools import islice, repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline.system.progress import Advance

_BATCH = 65_536


class LineFile:
    """Indexes a file's lines, which are numbered from 1."""

    def __init__(self, path: Path, count: int) -> None:
        self._path = path
        self._count = count
        self._ends = np.memmap(path.with_suffix(".ends"), np.int64, "w+", shape=count + 1)
        with path.open("rb") as file:
            for done, sizes in _batches(map(len, file)):
                self._ends[done + 1 : done + 1 + len(sizes)] = self._ends[done] + np.cumsum(sizes)

    def first_longer_than(self, most_bytes: int) -> int | None:
        for done in range(0, self._count, _BATCH):
            sizes = np.diff(self._ends[done : done + _BATCH + 1]) - len(b"\n")
            if sizes.max() > most_bytes:
                return done + 1 + int(np.argmax(sizes > most_bytes))
        return None

    def write(self, order: Path, target: Path, advance: Advance) -> None:
        """Writes the lines in the order that the file `order` lists their numbers. It advances by 1 in all."""
        with order.open("rb") as listed, self._path.open("rb") as source, target.open("wb", 1 << 20) as out:
            for _, numbers in _batches(map(int, listed)):
                starts, ends = self._ends[numbers - 1], self._ends[numbers]
                out.writelines(map(os.pread, repeat(source.fileno()), (ends - starts).tolist(), starts.tolist()))
                advance(len(numbers) / self._count)


def _batches(numbers: Iterator[int]) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Yields each batch, with the count of the numbers before it."""
    done = 0
    while len(batch := np.fromiter(islice(numbers, _BATCH), np.int64)):
        yield done, batch
        done += len(batch)

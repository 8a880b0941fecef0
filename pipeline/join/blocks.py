"""Stores the ads of the window, in small immutable blocks behind a bounded cache.

A key per ad would cost more than the rest of the join, and a large block makes each pseudo-pair a long read.
An ad's *place* is its block's number and its offset in the block.
"""

from collections import OrderedDict
from itertools import pairwise

import numpy as np

from pipeline.ads import NO_AD, WORD
from pipeline.events import Events
from pipeline.join.table import BLOCK, BLOCK_RANGE, Table, make_key, numbers_in
from pipeline.kernels import Array

# A block holds the ads that start within one such stretch of a heap.
_OFFSET_BITS = 11
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1


class Blocks:
    def __init__(self, table: Table, next_number: int, cache_bytes: int) -> None:
        self._table = table
        self.next_number = next_number
        self._cache: OrderedDict[int, bytes] = OrderedDict()
        self._room = cache_bytes

    def store(self, events: Events) -> None:
        """Stores the heap, in which the rows' ads must lie in order, and points the rows to their new places."""
        rows = np.flatnonzero(events.rows["place"] != NO_AD)
        if not len(rows):
            return
        starts = events.rows["place"][rows]
        opens_block = np.diff(starts >> _OFFSET_BITS, prepend=-1) != 0
        edges, block = starts[opens_block], np.cumsum(opens_block) - 1
        events.rows["place"][rows] = (self.next_number + block) << _OFFSET_BITS | starts - edges[block]

        first, cuts = self.next_number, [*edges.tolist(), len(events.heap)]
        for number, (start, end) in enumerate(pairwise(cuts), first):
            self._table.changes[make_key(BLOCK, number)] = self._remember(number, events.heap[start:end].tobytes())
        self.next_number += len(edges)
        latest_ms = int(events.rows["time"][rows].max())
        self._table.changes[make_key(BLOCK_RANGE, latest_ms, first, self.next_number)] = b""

    def load(self, places: Array) -> tuple[Array, Array]:
        """A heap that holds the ads at those places, and where they are in it. Each block is read once."""
        distinct, which = _distinct(places >> _OFFSET_BITS)
        cached = self._cache.get
        blocks = [cached(number) or self._read(number) for number in distinct.tolist()]
        sizes = np.fromiter(map(len, blocks), np.int64, len(blocks)) // WORD.itemsize
        moved = (np.cumsum(sizes) - sizes)[which] + (places & _OFFSET_MASK)
        return np.frombuffer(bytearray().join(blocks), WORD), moved

    def expire(self, horizon_ms: int) -> None:
        for key in self._table.committed_keys(BLOCK_RANGE, before=horizon_ms):
            self._table.changes[key] = None
            for number in range(*numbers_in(key)[1:]):
                self._table.changes[make_key(BLOCK, number)] = None
                self._room += len(self._cache.pop(number, b""))

    def _read(self, number: int) -> bytes:
        return self._remember(number, self._table[make_key(BLOCK, number)])

    def _remember(self, number: int, block: bytes) -> bytes:
        self._cache[number] = block
        self._room -= len(block)
        while self._room < 0:
            self._room += len(self._cache.popitem(last=False)[1])
        return block


def _distinct(numbers: Array) -> tuple[Array, Array]:
    """`np.unique` and its inverse. The numbers of a window lie close together, so counting mostly beats sorting."""
    if not len(numbers) or np.ptp(numbers) > 16 * len(numbers):
        return np.unique(numbers, return_inverse=True)
    lowest = numbers.min()
    present = np.bincount(numbers - lowest) > 0
    return np.flatnonzero(present) + lowest, (np.cumsum(present) - 1)[numbers - lowest]

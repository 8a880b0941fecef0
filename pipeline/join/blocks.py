"""Stores the ads of the window in small immutable blocks, and keeps the newest in memory too.

A key per ad would cost more than the rest of the join, and a large block makes each pseudo-pair a long read.
An ad's *place* is its block's number and its offset in the block.
"""

from itertools import pairwise

import numpy as np

from pipeline.ads import NO_AD, WORD, copy_ads, gather, holds_ads_at, sizes_of
from pipeline.errors import FormatError
from pipeline.events import Events
from pipeline.join.table import BLOCK, BLOCK_RANGE, Table, make_key, numbers_in
from pipeline.kernels import Array
from pipeline.squeezing import squeeze, unsqueeze

# A block holds the ads that start within one such stretch of a heap.
_OFFSET_BITS = 11
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_RING_WORDS_PER_BLOCK = 128
_DAMAGED = "Found a block of the window that is damaged."
_MOST_READ_AT_ONCE = 256


class Blocks:
    def __init__(self, table: Table, next_number: int, cache_bytes: int) -> None:
        self._table, self._ring = table, _Ring(cache_bytes // WORD.itemsize)
        self.next_number = next_number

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
            self._table.changes[make_key(BLOCK, number)] = squeeze(events.heap[start:end]).tobytes()
        self._ring.add(events.heap, first, edges)
        self.next_number += len(edges)
        latest_ms = int(events.rows["time"][rows].max())
        self._table.changes[make_key(BLOCK_RANGE, latest_ms, first, self.next_number)] = b""

    def load(self, places: Array) -> tuple[Array, Array]:
        """A heap of just the ads at those places, and where each is in it. Each block is read once."""
        numbers, offsets = places >> _OFFSET_BITS, places & _OFFSET_MASK
        is_kept, starts = self._ring.find(numbers)
        kept, missing = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        missing = missing[np.argsort(numbers[missing], kind="stable")]
        cuts = np.flatnonzero(np.diff(numbers[missing], prepend=-1))[::_MOST_READ_AT_ONCE].tolist()

        sources = [(kept, starts[kept] + offsets[kept], self._ring.words)]
        for start, end in pairwise([*cuts, len(missing)]):
            which = missing[start:end]
            sources.append((which, *self._read(numbers[which], offsets[which])))
        sizes = np.empty(len(places), np.int64)
        for which, found, source in sources:
            sizes[which] = sizes_of(source, found)
        heap, moved = np.empty(int(sizes.sum()), WORD), np.cumsum(sizes) - sizes
        for which, found, source in sources:
            copy_ads(source, found, heap, moved[which])
        return heap, moved

    def expire(self, horizon_ms: int) -> None:
        for key in self._table.committed_keys(BLOCK_RANGE, before=horizon_ms):
            self._table.changes[key] = None
            for number in range(*numbers_in(key)[1:]):
                self._table.changes[make_key(BLOCK, number)] = None

    def _read(self, numbers: Array, offsets: Array) -> tuple[Array, Array]:
        """Where those ads are in a heap of them alone, and the heap."""
        distinct, which = np.unique(numbers, return_inverse=True)
        blocks = [self._block(number) for number in distinct.tolist()]
        sizes = np.fromiter(map(len, blocks), np.int64, len(blocks))
        whole, places = np.concatenate(blocks), (np.cumsum(sizes) - sizes)[which] + offsets
        if not holds_ads_at(whole, places):
            raise FormatError(_DAMAGED)
        heap, moved = gather(whole, places)
        return moved, heap

    def _block(self, number: int) -> Array:
        if (words := unsqueeze(self._table[make_key(BLOCK, number)])) is None:
            raise FormatError(_DAMAGED)
        return words


class _Ring:
    """The newest blocks, in one array that is written round and round. Positions count on past its end."""

    def __init__(self, size: int) -> None:
        self.words = np.empty(max(size, 1), WORD)
        self._written = 0
        self._blocks = np.zeros((size // _RING_WORDS_PER_BLOCK + 1, 2), np.int64)
        """[number % its length]: one more than a block's number, and its position."""

    def add(self, heap: Array, first: int, edges: Array) -> None:
        size = len(self.words)
        if len(heap) > size:
            return
        if self._written % size + len(heap) > size:
            self._written += -self._written % size
        self.words[self._written % size :][: len(heap)] = heap
        numbers = np.arange(first, first + len(edges))
        self._blocks[numbers % len(self._blocks)] = np.column_stack([numbers + 1, self._written + edges])
        self._written += len(heap)

    def find(self, numbers: Array) -> tuple[Array, Array]:
        """Whether it has each block, and if so where."""
        held, positions = self._blocks.take(numbers % len(self._blocks), axis=0).T
        return (held == numbers + 1) & (positions >= self._written - len(self.words)), positions % len(self.words)

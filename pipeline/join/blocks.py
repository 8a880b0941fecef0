"""Stores the ads of the window in small immutable blocks, and keeps the newest in memory too.

A key per ad would cost more than the rest of the join, and a large block makes each pseudo-pair a long read.
An ad's *place* is its block's number and its offset in the block.
"""

import numpy as np

from pipeline.errors import FormatError
from pipeline.formats.codec import compress_each, decompress
from pipeline.join.ring_cache import RingCache
from pipeline.join.state_table import BLOCK, BLOCK_RANGE, StateTable, make_key, make_keys, numbers_in
from pipeline.native.kernels import Array
from pipeline.types.ads import NO_AD, WORD, copy_ads, gather, holds_ads_at, sizes_of
from pipeline.types.events import Events

# A block holds the ads that start within one range of 2**11 words of a heap.
_OFFSET_BITS = 11
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_WORDS_PER_BLOCK = 128
"""With less than this in the average step, the cache runs out of keys before it does of words."""
_DAMAGED = "Found a block of the window that is damaged."
_MOST_READ_AT_ONCE = 256


def first_place_in(block: int) -> int:
    return block << _OFFSET_BITS


class Blocks:
    def __init__(self, table: StateTable, next_number: int, cache_bytes: int) -> None:
        self._table, self.next_number = table, next_number
        words = cache_bytes // WORD.itemsize
        self._newest = RingCache(words - words // 4, words // _WORDS_PER_BLOCK)
        # This mostly holds clicked ads, which pair with each later impression of their user.
        self._reread = RingCache(words // 4, words // _WORDS_PER_BLOCK)

    def store(self, events: Events, watermark_ms: int) -> None:
        """Stores the heap, in which the rows' ads must lie in order, and points the rows to their new places."""
        rows = np.flatnonzero(events.rows["place"] != NO_AD)
        if not len(rows):
            return
        starts = events.rows["place"][rows]
        opens_block = np.diff(starts >> _OFFSET_BITS, prepend=-1) != 0
        edges, block = starts[opens_block], np.cumsum(opens_block) - 1
        events.rows["place"][rows] = (self.next_number + block) << _OFFSET_BITS | starts - edges[block]

        first, blocks = self.next_number, compress_each(events.heap, np.append(edges, len(events.heap)))
        self._table.changes.update(zip(make_keys(BLOCK, first, first + len(edges)), blocks, strict=True))
        self._newest.add(events.heap, np.arange(first, first + len(edges)), edges)
        self.next_number += len(edges)
        latest_ms = int(events.rows["time"][rows].max(initial=watermark_ms))
        self._table.changes[make_key(BLOCK_RANGE, latest_ms, first, self.next_number)] = b""

    def load(self, places: Array) -> tuple[Array, Array]:
        """Returns a heap of just the ads at those places, and their places in it. Each block is read once."""
        is_new, starts = self._newest.find(places >> _OFFSET_BITS)
        new, old = np.flatnonzero(is_new), np.flatnonzero(~is_new)
        sources = [(new, starts[new] + (places[new] & _OFFSET_MASK), self._newest.words)]
        if len(old):
            is_kept, starts = self._reread.find(places[old])
            sources.append((old[is_kept], starts[is_kept], self._reread.words))
            missing = old[~is_kept][np.argsort(places[old[~is_kept]])]
            cuts = np.flatnonzero(np.diff(places[missing] >> _OFFSET_BITS, prepend=-1))[::_MOST_READ_AT_ONCE]
            sources += [(part, *self._read(places[part])) for part in np.split(missing, cuts)[1:]]
        sizes = np.empty(len(places), np.int64)
        for which, found, source in sources:
            sizes[which] = sizes_of(source, found)
        heap, moved = np.empty(int(sizes.sum()), WORD), np.cumsum(sizes) - sizes
        for which, found, source in sources:
            copy_ads(source, found, heap, moved[which])
        for which, found, source in sources[2:]:
            self._reread.add(source, places[which], found)
        return heap, moved

    def expire(self, horizon_ms: int) -> None:
        for key in self._table.committed_keys(BLOCK_RANGE, before=horizon_ms):
            self._table.changes[key] = None
            self._table.changes.update(dict.fromkeys(make_keys(BLOCK, *numbers_in(key)[1:])))

    def _read(self, places: Array) -> tuple[Array, Array]:
        """Reads ads from the table. Returns their places in a new heap, and that heap."""
        distinct, which = np.unique(places >> _OFFSET_BITS, return_inverse=True)
        blocks = [self._block(number) for number in distinct.tolist()]
        sizes = np.fromiter(map(len, blocks), np.int64, len(blocks))
        whole, places = np.concatenate(blocks), (np.cumsum(sizes) - sizes)[which] + (places & _OFFSET_MASK)
        if not holds_ads_at(whole, places):
            raise FormatError(_DAMAGED)
        heap, moved = gather(whole, places)
        return moved, heap

    def _block(self, number: int) -> Array:
        if (words := decompress(self._table[make_key(BLOCK, number)])) is None:
            raise FormatError(_DAMAGED)
        return words

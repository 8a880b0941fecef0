"""Compresses 64-bit words that repeat, as features, ids and times do in any batch.

Both ends keep a small table of the latest word for each hash. A word travels as its 16-bit slot, and in full as well
if the table did not have it. That takes a fifth of the time of LZ4, which looks for matches at every byte.

    8 bytes  the number of words        2 bytes  for each word, its slot, plus _NEW        8 bytes  for each new word
"""

from itertools import pairwise

import numpy as np

from pipeline.native.hashing import spread
from pipeline.native.kernels import Array, inline, inner, kernel, shared

_NEW = 1 << 15
_MOST_BITS = 15


def compress(array: Array) -> Array:
    """The size of its rows must be a multiple of 8."""
    words = np.ascontiguousarray(array).view(np.int64)
    out, ends = _compressed(words, np.array([0, len(words)]))
    return out[: ends[1]].view(np.uint8)


def compress_each(words: Array, cuts: Array) -> list[bytes]:
    """Compresses the words between each two neighbouring cuts, as `compress` would."""
    out, ends = _compressed(words, cuts)
    return [out.data[start:end].tobytes() for start, end in pairwise(ends.tolist())]


def decompress(compressed: bytes | memoryview) -> Array | None:
    """Returns the words, or None if the bytes are damaged."""
    count = int.from_bytes(compressed[:8], "little")
    if len(compressed) % 8 or len(compressed) < 8 + 8 * _code_words(count):
        return None
    stored = memoryview(compressed).toreadonly()
    codes, new = np.frombuffer(stored, np.uint16, count, 8), np.frombuffer(stored, np.int64)[_code_words(count) :]
    words = np.empty(count, np.int64)
    return words if _decompress(codes, new, np.zeros(_table_size(count), np.int64), words) else None


def _compressed(words: Array, cuts: Array) -> tuple[Array, Array]:
    out, ends = np.empty(3 * len(cuts) + len(words) + _code_words(len(words)), np.int64), np.zeros(len(cuts), np.int64)
    _compress_each(words, cuts, np.empty(_table_size(len(words)), np.int64), out, out.view(np.uint16), ends)
    return out, ends


@shared
def _code_words(count: int) -> int:
    return (count + 3) // 4


@shared
def _table_size(count: int) -> int:
    size = 16
    while size < min(count, 1 << _MOST_BITS):
        size *= 2
    return size


@kernel
def _compress_each(words: Array, cuts: Array, table: Array, out: Array, codes: Array, ends: Array) -> None:
    for part in range(len(cuts) - 1):
        some, at = words[cuts[part] : cuts[part + 1]], ends[part]
        ends[part + 1] = at + _compress(some, table[: _table_size(len(some))], out[at:], codes[4 * (at + 1) :])


@inline
def _slot_of(word: int, mask: np.uint64) -> np.uint64:
    return spread(word) >> np.uint64(64 - _MOST_BITS) & mask


@inner
def _compress(words: Array, table: Array, out: Array, codes: Array) -> int:
    mask, filled = np.uint64(len(table) - 1), np.uint64(1 + _code_words(len(words)))
    for index in range(len(table)):
        table[index] = 0
    out[filled - np.uint64(1)], out[0] = 0, len(words)
    for index in range(len(words)):
        word = words[index]
        slot = _slot_of(word, mask)
        is_new = np.uint64(table[slot] != word)
        # Writing every word and keeping some is quicker than a branch.
        codes[index], table[slot], out[filled] = slot | is_new * np.uint64(_NEW), word, word
        filled += is_new
    return int(np.int64(filled))


@kernel
def _decompress(codes: Array, new: Array, table: Array, words: Array) -> bool:
    """`new` starts a word early, so that there is always one to read."""
    mask, taken, last = np.uint64(len(table) - 1), np.uint64(0), np.uint64(len(new) - 1)
    for index in range(len(codes)):
        slot, is_new = np.uint64(codes[index]) & mask, np.uint64(codes[index] >= _NEW)
        taken += is_new
        known = table[slot]
        words[index] = table[slot] = known ^ (known ^ new[min(taken, last)]) & -np.int64(is_new)
    return bool(taken == last)

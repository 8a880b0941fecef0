"""An ad as it travels: its ids, position and base features, in a run of 64-bit words.

Ads lie one after another in a *heap*, and events and instances point into it.

    word 0     size in words | number of features << 16 | (position + 1) << 32, with 0 for no position
    word 1     the byte lengths of user_id, request_id, ad_id and arm, 16 bits each
    words 2-4  bid, price and served pctr, as float64; NaN if absent
    then       the base features, sorted
    then       the four texts, padded with zeros
"""

from collections.abc import Sequence

import numpy as np

from pipeline.config.limits import MAX_VALUES_PER_AD
from pipeline.native.hashing import FNV_START, extend
from pipeline.native.intrinsics import prefetch
from pipeline.native.kernels import Array, inline, kernel, shared, view

WORD = np.dtype("<i8")
SHAPE, TEXT_SIZES, BID, PRICE, SERVED_PCTR, HEADER_WORDS = range(6)
USER_TEXT, REQUEST_TEXT, AD_TEXT = range(3)
NO_AD = -1
NO_POSITION = -1

# The header, the features for the user's id and the ad's, and a word of text.
_MIN_WORDS = HEADER_WORDS + 3
_PREFETCH_AHEAD = 4


@inline
def shape_of(size: int, features: int, position: int) -> int:
    return size | features << 16 | (position + 1) << 32


@shared
def size_of(heap: Array, at: int) -> int:
    return int(heap[at] & 0xFFFF)


@view
def features_of(heap: Array, at: int) -> Array:
    return heap[at + HEADER_WORDS : at + HEADER_WORDS + (heap[at] >> 16 & 0xFFFF)]


@inline
def position_of(heap: Array, at: int) -> int:
    return int(heap[at] >> 32) - 1


def sizes_of(heap: Array, places: Array) -> Array:
    sizes: Array = heap.take(places) & 0xFFFF
    return sizes


def base_features(heap: Array, places: Array) -> tuple[Array, Array]:
    """Those of all these ads, and for each feature the index of its ad."""
    counts = heap[places] >> 16 & 0xFFFF
    ads = np.repeat(np.arange(len(places)), counts)
    return heap[np.arange(len(ads)) + (places + HEADER_WORDS - (np.cumsum(counts) - counts))[ads]], ads


def positions(heap: Array, places: Array) -> Array:
    """Of these ads, with NO_POSITION for one that has none."""
    found: Array = (heap[places] >> 32) - 1
    return found


def text_edges(heap: Array, places: Array) -> Array:
    """Five rows: at which byte of the heap these ads' user_id, request_id, ad_id and arm start, and the last ends."""
    edges = [8 * (places.astype(np.int64) + HEADER_WORDS + (heap[places] >> 16 & 0xFFFF))]
    for shift in 0, 16, 32, 48:
        edges.append(edges[-1] + (heap[places + TEXT_SIZES] >> shift & 0xFFFF))
    return np.array(edges)


def ids_of(heap: Array, places: Array, which: Sequence[int] = (USER_TEXT, REQUEST_TEXT, AD_TEXT)) -> list[list[str]]:
    """The user_id, request_id and ad_id of the ad at each place, or only some of those columns."""
    text, edges = heap.tobytes(), text_edges(heap, places)
    spans = (zip(edges[column].tolist(), edges[column + 1].tolist(), strict=True) for column in which)
    return [[text[start:end].decode(errors="replace") for start, end in column] for column in spans]


def arms_of(heap: Array, places: Array) -> tuple[Array, list[str]]:
    """For the ad at each place a position in a list of names, and that list. No arm is ""."""
    text, hashes = heap.view(np.uint8), np.empty(len(places), np.int64)
    starts, ends = text_edges(heap, places)[-2:]
    _hash_texts(text, starts, ends, hashes)
    _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
    return codes, [text[starts[first] : ends[first]].tobytes().decode(errors="replace") for first in firsts]


def amounts_of(heap: Array, places: Array, which: int) -> Array:
    """The BID, PRICE or SERVED_PCTR of the ad at each place. NaN if it has none."""
    amounts: Array = heap[places + which].view(np.float64)
    return amounts


@kernel
def _hash_texts(text: Array, starts: Array, ends: Array, hashes: Array) -> None:
    for index in range(len(hashes)):
        hashes[index] = extend(FNV_START, text, starts[index], ends[index])


def gather(heap: Array, places: Array) -> tuple[Array, Array]:
    """A heap of just the ads at `places`, each once and in order of first use, and their places in it."""
    moved = places.astype(np.int64)
    originals = np.empty(places.size, np.int64)
    count, size = _renumber(heap, moved.reshape(-1), np.zeros(len(heap) // _MIN_WORDS + 1, np.int32), originals)
    out = np.empty(size, WORD)
    sizes = sizes_of(heap, originals[:count])
    copy_ads(heap, originals[:count], out, np.cumsum(sizes) - sizes)
    return out, moved


def holds_ads_at(heap: Array, places: Array) -> bool:
    """Whether the heap is whole, and an ad starts at each place."""
    return _holds_ads_at(heap, places.astype(np.int64).reshape(-1), np.zeros(len(heap), np.bool_))


def is_heap_of(heap: Array, places: Array) -> bool:
    """Whether the heap is whole, and holds the ads at these places, in this order, and no others."""
    return holds_ads_at(heap, places) and np.array_equal(
        np.append(places, len(heap)), np.cumsum(np.append(0, heap[places] & 0xFFFF))
    )


@kernel
def _renumber(heap: Array, places: Array, new_places: Array, originals: Array) -> tuple[int, int]:
    count = size = 0
    for index in range(len(places)):
        at = places[index]
        if at != NO_AD:
            if not new_places[at // _MIN_WORDS]:
                new_places[at // _MIN_WORDS], originals[count] = size + 1, at
                count, size = count + 1, size + size_of(heap, at)
            places[index] = new_places[at // _MIN_WORDS] - 1
    return count, size


@kernel
def copy_ads(heap: Array, places: Array, out: Array, new_places: Array) -> None:
    for index in range(len(places)):
        if index + _PREFETCH_AHEAD < len(places):
            for word in range(0, 40, 8):
                prefetch(heap, places[index + _PREFETCH_AHEAD] + word)
        at = places[index]
        copy_words(heap[at : at + size_of(heap, at)], out[new_places[index] :])


@inline
def copy_words(source: Array, target: Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@kernel
def _holds_ads_at(heap: Array, places: Array, starts: Array) -> bool:
    at = 0
    while at < len(heap):
        size, features = size_of(heap, at), heap[at] >> 16 & 0xFFFF
        if size < _MIN_WORDS or at + size > len(heap) or features > MAX_VALUES_PER_AD:
            return False
        text_bytes = 0
        for shift in range(0, 64, 16):
            text_bytes += heap[at + TEXT_SIZES] >> shift & 0xFFFF
        if HEADER_WORDS + features + (text_bytes + 7) // 8 > size:
            return False
        starts[at] = True
        at += size
    for place in places:  # noqa: SIM110 (numba has no generator expressions)
        if place < 0 or place >= len(heap) or not starts[place]:
            return False
    return True

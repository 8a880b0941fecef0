"""The binary layout of an ad, and the only code that reads or writes its fields.

Ads lie one after another in a *heap*, which is an array of 64-bit words. Events and instances refer to an ad by its
*place*, which is the index of its first word.

    word 0     size in words | number of features << 16 | (position + 1) << 32, with 0 for no position
    word 1     the byte length of each of TEXTS, in 16 bits each
    then       each of AMOUNTS, as a float64 that is NaN if the ad has none
    then       the base features, sorted
    then       the bytes of TEXTS, padded with zeros

Heaps are stored in topics and state folders, so a change to this layout needs a migration.
"""

from collections.abc import Sequence

import numpy as np

from pipeline.config.limits import MAX_ID_BYTES, MAX_VALUES_PER_AD
from pipeline.native.hashing import FNV_START, extend, mix
from pipeline.native.intrinsics import prefetch
from pipeline.native.kernels import Array, inline, kernel, shared, view

AMOUNTS = ("bid", "price", "pctr")
"""`pctr` is the prediction that was served, as the request logged it."""
TEXTS = ("user_id", "request_id", "ad_id", "arm")
IDS = TEXTS[:3]

WORD = np.dtype("<i8")
NO_AD = -1
NO_POSITION = -1

_TEXT_LENGTHS, _FIRST_AMOUNT = 1, 2
_HEADER_WORDS = _FIRST_AMOUNT + len(AMOUNTS)
MAX_WORDS_BESIDE_FEATURES = _HEADER_WORDS + len(TEXTS) * MAX_ID_BYTES // 8
# The header, the features for the user's id and the ad's, and a word of text.
_MIN_WORDS = _HEADER_WORDS + 3
_PREFETCH_AHEAD = 4


# One ad, in a kernel.


@shared
def size_of(heap: Array, place: int) -> int:
    return int(heap[place] & 0xFFFF)


@view
def features_of(heap: Array, place: int) -> Array:
    return heap[place + _HEADER_WORDS : place + _HEADER_WORDS + (heap[place] >> 16 & 0xFFFF)]


@inline
def position_of(heap: Array, place: int) -> int:
    return int(heap[place] >> 32) - 1


@inline
def write_amount(ad: Array, index: int, amount: float) -> None:
    """Sets AMOUNTS[index] of the ad that starts at `ad[0]`."""
    ad[_FIRST_AMOUNT + index] = np.float64(amount).view(np.int64)


@inline
def write_ad(ad: Array, position: int, features: Array, text: Array, spans: Sequence[tuple[int, int]]) -> int:
    """Writes all but the amounts, and returns the size in words. `spans` locates each of TEXTS in `text`."""
    copy_words(features, ad[_HEADER_WORDS:])
    filled, lengths, word = 8 * (_HEADER_WORDS + len(features)), 0, 0
    for index, (start, end) in enumerate(spans):
        lengths |= end - start << 16 * index
        for byte in text[start:end]:
            word = (word if filled & 7 else 0) | byte << 8 * (filled & 7)
            ad[filled >> 3] = word
            filled += 1
    size = (filled + 7) // 8
    ad[0], ad[_TEXT_LENGTHS] = size | len(features) << 16 | (position + 1) << 32, lengths
    return size


# A field of many ads, as a column.


def sizes_of(heap: Array, places: Array) -> Array:
    sizes: Array = heap.take(places) & 0xFFFF
    return sizes


def base_features(heap: Array, places: Array) -> tuple[Array, Array]:
    """Returns the features of all these ads, and for each feature the index of its ad in `places`."""
    counts = _feature_counts(heap, places)
    ads = np.repeat(np.arange(len(places)), counts)
    return heap[np.arange(len(ads)) + (places + _HEADER_WORDS - (np.cumsum(counts) - counts))[ads]], ads


def positions(heap: Array, places: Array) -> Array:
    found: Array = (heap[places] >> 32) - 1
    return found


def set_positions(heap: Array, places: Array, new_positions: Array | int) -> None:
    heap[places] = heap[places] & 0xFFFFFFFF | (new_positions + 1) << 32


def amounts_of(heap: Array, places: Array, name: str) -> Array:
    amounts: Array = heap[places + _FIRST_AMOUNT + AMOUNTS.index(name)].view(np.float64)
    return amounts


def text_spans(heap: Array, places: Array, names: Sequence[str] = IDS) -> tuple[Array, Array]:
    """Returns the bytes of the heap at which the named texts start and end, with a row for each name."""
    wanted, lengths = np.array([TEXTS.index(name) for name in names]), heap[places + _TEXT_LENGTHS]
    edges = [8 * (places.astype(np.int64) + _HEADER_WORDS + _feature_counts(heap, places))]
    for index in range(wanted.max() + 1):
        edges.append(edges[-1] + (lengths >> 16 * index & 0xFFFF))
    rows = np.array(edges)
    return rows[wanted], rows[wanted + 1]


def ids_of(heap: Array, places: Array, names: Sequence[str] = IDS) -> list[list[str]]:
    """Returns a list of strings for each name."""
    text, (starts, ends) = heap.tobytes(), text_spans(heap, places, names)
    return [
        [text[start:end].decode(errors="replace") for start, end in zip(*column, strict=True)]
        for column in zip(starts.tolist(), ends.tolist(), strict=True)
    ]


def text_hashes(heap: Array, places: Array, name: str) -> Array:
    """Hashes a text of each ad. For `user_id`, that gives the `user` column of the ad's events."""
    (starts,), (ends,) = text_spans(heap, places, [name])
    hashes = np.empty(len(places), np.int64)
    _hash_texts(heap.view(np.uint8), starts, ends, hashes)
    return hashes


def arms_of(heap: Array, places: Array) -> tuple[Array, list[str]]:
    """Returns each ad's arm as an index into a list of names, and that list. An ad with no arm has ""."""
    _, firsts, codes = np.unique(text_hashes(heap, places, "arm"), return_index=True, return_inverse=True)
    text, ((starts,), (ends,)) = heap.view(np.uint8), text_spans(heap, places[firsts], ["arm"])
    return codes, [text[start:end].tobytes().decode(errors="replace") for start, end in zip(starts, ends, strict=True)]


def _feature_counts(heap: Array, places: Array) -> Array:
    counts: Array = heap[places] >> 16 & 0xFFFF
    return counts


@kernel
def _hash_texts(text: Array, starts: Array, ends: Array, hashes: Array) -> None:
    for index in range(len(hashes)):
        hashes[index] = mix(extend(FNV_START, text, starts[index], ends[index]))


# Whole heaps.


def gather(heap: Array, places: Array) -> tuple[Array, Array]:
    """Copies the ads at `places` into a new heap, each once, in order of first use. Returns it and their new places."""
    moved = places.astype(np.int64)
    originals = np.empty(places.size, np.int64)
    count, size = _renumber(heap, moved.reshape(-1), np.zeros(len(heap) // _MIN_WORDS + 1, np.int32), originals)
    out = np.empty(size, WORD)
    sizes = sizes_of(heap, originals[:count])
    copy_ads(heap, originals[:count], out, np.cumsum(sizes) - sizes)
    return out, moved


def holds_ads_at(heap: Array, places: Array) -> bool:
    """Checks a stored heap: every ad in it is well formed, and one starts at each place."""
    return _holds_ads_at(heap, places.astype(np.int64).reshape(-1), np.zeros(len(heap), np.bool_))


def is_heap_of(heap: Array, places: Array) -> bool:
    """Checks that a stored heap is well formed, and holds just the ads at `places`, in that order."""
    return holds_ads_at(heap, places) and np.array_equal(
        np.append(places, len(heap)), np.cumsum(np.append(0, sizes_of(heap, places)))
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
            text_bytes += heap[at + _TEXT_LENGTHS] >> shift & 0xFFFF
        if _HEADER_WORDS + features + (text_bytes + 7) // 8 > size:
            return False
        starts[at] = True
        at += size
    for place in places:  # noqa: SIM110 (numba has no generator expressions)
        if place < 0 or place >= len(heap) or not starts[place]:
            return False
    return True

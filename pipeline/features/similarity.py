"""The cosine similarity of an ad's text to the user's interests and to the posts, by their summed word vectors.

The sums are of integers, so every machine gets the same ones.
"""

import math

import numpy as np

from pipeline.features.coordinates import LASTING, Sink, put
from pipeline.features.families import POSTS_VECTORS, PROFILE_VECTORS, family_of
from pipeline.features.fields import Fields, values_of
from pipeline.features.word_vectors import MAX_DIMENSIONS
from pipeline.native.kernels import Array, inline, inner, kernel
from pipeline.types.base_features import INTERESTS, POSTS, TEXT, VALUE_MASK

_STEPS_TO_UNRELATED = 10
"""Buckets are even in distance, and so finer near a cosine of 1, where some kinds of vectors put most texts."""
_AS_AN_AMOUNT = -1
"""The cosine is also an amount, so that rare buckets learn from common ones."""


def empty_sums() -> Array:
    return np.empty((2, MAX_DIMENSIONS), np.int32)


@inner
def put_similarity(
    features: Array, fields: Fields, hashes: Array, rows: Array, sums: Array, sink: Sink, count: int
) -> int:
    _add_up(values_of(features, fields, TEXT), hashes, rows, sums[0])
    for kind, field in ((PROFILE_VECTORS, INTERESTS), (POSTS_VECTORS, POSTS)):
        _add_up(values_of(features, fields, field), hashes, rows, sums[1])
        cosine = _cosine(sums, rows.shape[1])
        if not math.isnan(cosine):
            bucket = int(_STEPS_TO_UNRELATED * math.sqrt(max(0.0, 1 - cosine)) + 0.5)
            family = family_of(kind, field, TEXT)
            count = put(sink, count, family, bucket, 1.0, LASTING)
            count = put(sink, count, family, _AS_AN_AMOUNT, cosine, LASTING)
    return count


@kernel
def cosine_of(ours: Array, theirs: Array, hashes: Array, rows: Array, sums: Array) -> float:
    """Returns the cosine of two bags of base features, or NaN if either has no word with a vector."""
    _add_up(ours, hashes, rows, sums[0])
    _add_up(theirs, hashes, rows, sums[1])
    return _cosine(sums, rows.shape[1])


@inner
def _add_up(words: Array, hashes: Array, rows: Array, total: Array) -> None:
    for dimension in range(rows.shape[1]):
        total[dimension] = 0
    for word in words:
        index = _place_of(hashes, word & VALUE_MASK)
        if hashes[index] == word & VALUE_MASK:
            row = rows[index]
            for dimension in range(len(row)):
                total[dimension] += row[dimension]


@inline
def _place_of(hashes: Array, wanted: int) -> int:
    """Finds a hash by binary search. The caller checks whether it is really at the index returned."""
    low, size = 0, len(hashes)
    while size > 1:
        half = size >> 1
        low += half * (hashes[low + half] <= wanted)
        size -= half
    return low


@inner
def _cosine(sums: Array, dimensions: int) -> float:
    ours, theirs = sums[0], sums[1]
    both = our_square = their_square = 0
    for dimension in range(dimensions):
        both += ours[dimension] * theirs[dimension]
        our_square += ours[dimension] * ours[dimension]
        their_square += theirs[dimension] * theirs[dimension]
    return both / math.sqrt(float(our_square) * their_square) if our_square and their_square else math.nan

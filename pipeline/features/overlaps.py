"""Features that count the words and labels that the ad shares with the user and with the posts around it."""

import math

from pipeline.features.coordinates import LASTING, Sink, put, wants
from pipeline.features.families import CONTEXT_MATCH, POSTS_OVERLAP, PROFILE_OVERLAP, USER_MATCH, family_of
from pipeline.features.fields import Fields, values_of
from pipeline.native.intrinsics import LANES, holds_value
from pipeline.native.kernels import Array, inline, inner
from pipeline.types.base_features import (
    AD_FEATURES,
    INTERESTS,
    KEYWORDS,
    POSTS,
    REAL,
    TEXT,
    TOPICS,
    USER,
    USER_ID,
    VALUE_MASK,
    field_of,
    scope_of,
    type_of,
)

_SCAN_LENGTH = 4 * LANES
_MOST_SHARED = 6
_ONE_MATCH = math.sqrt(1 / _MOST_SHARED)
_MOST_MATCHES, _MOST_COMPARISONS = 16, 4096


@inner
def put_overlaps(features: Array, fields: Fields, sink: Sink, count: int) -> int:
    """Puts each count as a category and also as an amount, so that rare counts learn from common ones."""
    for kind, match, first in ((PROFILE_OVERLAP, USER_MATCH, INTERESTS), (POSTS_OVERLAP, CONTEXT_MATCH, POSTS)):
        for second in (TOPICS, KEYWORDS, TEXT):
            ours, theirs = values_of(features, fields, first), values_of(features, fields, second)
            if len(ours) and len(theirs) and wants(sink, kind):
                shared = min(_shared_values(ours, theirs), _MOST_SHARED)
                count = put(sink, count, family_of(kind, first, second), shared, 1.0, LASTING)
                if shared:
                    x = math.sqrt(shared / _MOST_SHARED)
                    count = put(sink, count, family_of(match, first, second), 0, x, LASTING)
    return (
        _put_matches(features, fields, sink, count) if wants(sink, USER_MATCH) or wants(sink, CONTEXT_MATCH) else count
    )


@inline
def _shared_values(ours: Array, theirs: Array) -> int:
    """Counts the values in both bags. They are sorted, so each value is looked for only where it would be."""
    both = start = 0
    previous = -1
    for word in theirs:
        value = word & VALUE_MASK
        while len(ours) - start > _SCAN_LENGTH and ours[start + LANES] & VALUE_MASK <= value:
            start += LANES
        is_shared = False
        for at in range(start, min(start + _SCAN_LENGTH, len(ours)), LANES):
            is_shared |= holds_value(ours, at, value)
        both, previous = both + (is_shared & (value != previous)), value
    return both


@inner
def _put_matches(features: Array, fields: Fields, sink: Sink, count: int) -> int:
    """Puts any other value that the user or the context shares with the ad, such as a language or an advertiser."""
    first_of_ad = bloom = second_bloom = 0
    while first_of_ad < len(features) and scope_of(features[first_of_ad]) < AD_FEATURES:
        if _can_match(features[first_of_ad]):
            bloom |= 1 << (features[first_of_ad] & 63)
            second_bloom |= 1 << (features[first_of_ad] >> 6 & 63)
        first_of_ad += len(values_of(features, fields, POSTS)) if field_of(features[first_of_ad]) == POSTS else 1
    limit, comparisons = count + _MOST_MATCHES, 0
    for theirs in features[first_of_ad:]:
        may_match = bloom >> (theirs & 63) & second_bloom >> (theirs >> 6 & 63) & 1
        if may_match and _can_match(theirs) and comparisons < _MOST_COMPARISONS:
            comparisons += first_of_ad
            for ours in features[:first_of_ad]:
                if not (ours ^ theirs) & VALUE_MASK and count < limit and _is_new_match(ours, theirs):
                    kind = USER_MATCH if scope_of(ours) == USER else CONTEXT_MATCH
                    count = put(sink, count, family_of(kind, field_of(ours), field_of(theirs)), 0, _ONE_MATCH, LASTING)
    return count


@inline
def _can_match(word: int) -> bool:
    return type_of(word) != REAL and field_of(word) not in (USER_ID, POSTS, TEXT)


@inline
def _is_new_match(ours: int, theirs: int) -> bool:
    return _can_match(ours) and not (field_of(ours) == INTERESTS and field_of(theirs) in (TOPICS, KEYWORDS))

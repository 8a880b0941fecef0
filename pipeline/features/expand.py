"""Turns an ad's base features into a model's coordinates. Training and scoring share it, so they cannot differ.

A *family* is a field, or a cross of two. The learner finds out how much each one matters, which is what makes it safe
to offer it ids and crosses that may be useless.
"""

import math
from typing import NamedTuple

import numpy as np

from pipeline.ads import NO_AD, NO_POSITION, features_of, position_of
from pipeline.features.base import (
    AD_FEATURES,
    AD_ID,
    ADVERTISER,
    INTEGER,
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
from pipeline.hashing import hash_name, mix
from pipeline.kernels import Array, Record, inline, inner, kernel, shared, view
from pipeline.limits import MAX_VALUES_PER_AD
from pipeline.packing import record_type
from pipeline.times import DAY_MS, HOUR_MS

FAMILY_SLOTS = 1 << 16
COORDINATE = record_type(cell="u4", family="u2", fading="u2", x="f4")

LASTING, _USER_FADING, _AD_FADING, _TOPIC_FADING = range(4)
HALF_LIVES_MS = np.array([0, 2 * HOUR_MS, 8 * HOUR_MS, 2 * DAY_MS])
"""By `fading`. A fading coordinate is a second copy of an id's weight that returns to its prior: a passing interest."""

_MAX_CROSSES = 256
MAX_COORDINATES_PER_AD = 5 * MAX_VALUES_PER_AD + 2 * _MAX_CROSSES

SPEC = record_type(bits="i8", default_position="i8")
# `key` names the value within its family, and `family` the family. Both are well mixed.
_TERM = record_type(family="i8", key="i8", x="f8")

_BIAS, _POSITION, _BUCKET, _FADING = map(hash_name, ("bias", "position", "bucket", "fading"))
_SIMILARITIES = (
    (INTERESTS, TOPICS),
    (INTERESTS, KEYWORDS),
    (INTERESTS, TEXT),
    (POSTS, TEXT),
    (POSTS, KEYWORDS),
    (POSTS, TOPICS),
)
_NAMED = (USER_ID, INTERESTS, POSTS, AD_ID, ADVERTISER, TEXT, TOPICS, KEYWORDS)
_USER_ID, _INTERESTS, _POSTS, _AD_ID, _ADVERTISER, _TEXT, _TOPICS, _KEYWORDS = range(len(_NAMED))
_SIMILAR = tuple((_NAMED.index(first), _NAMED.index(second)) for first, second in _SIMILARITIES)
_RECENT_SLOTS = 4096


@shared
def lasting_cells(bits: int) -> int:
    return 1 << bits


@shared
def fading_cells(bits: int) -> int:
    """They come after the lasting ones, so that a collision never makes a lasting weight fade."""
    return 1 << bits - 3


class Examples(NamedTuple):
    """A buffer for the coordinates of some ads, small enough to stay in the processor's cache."""

    coordinates: Array
    spans: Array
    """[row, side]: where that ad's coordinates start and end."""
    user_terms: Array
    ad_terms: Array
    named: Array
    """Where each field in _NAMED starts and ends among the ad's features."""
    recent: Array
    """[slot]: the place of an ad that is in the buffer already, and its span."""

    @classmethod
    def empty(cls) -> "Examples":
        return cls(
            coordinates=np.empty(2 * MAX_COORDINATES_PER_AD + 32_768, COORDINATE),
            spans=np.empty((2048, 2, 2), np.int64),
            user_terms=np.empty(MAX_VALUES_PER_AD, _TERM),
            ad_terms=np.empty(MAX_VALUES_PER_AD, _TERM),
            named=np.empty((len(_NAMED), 2), np.int64),
            recent=np.empty((_RECENT_SLOTS, 3), np.int64),
        )


@kernel
def expand(heap: Array, places: Array, specs: Array, out: Examples) -> tuple[int, int]:
    """Expands as many rows of two places as fit. Gives their number, and that of their coordinates."""
    for slot in range(_RECENT_SLOTS):
        out.recent[slot, 0] = NO_AD
    count = rows = 0
    while rows < min(len(places), len(out.spans)) and count + 2 * MAX_COORDINATES_PER_AD <= len(out.coordinates):
        for side in range(2):
            place, start, end = places[rows, side], 0, 0
            if place != NO_AD:
                seen = out.recent[place // 8 % _RECENT_SLOTS]
                if seen[0] != place:
                    seen[0], seen[1] = place, count
                    seen[2] = count = _expand_ad(heap, place, specs[0], out, count)
                start, end = seen[1], seen[2]
            out.spans[rows, side, 0], out.spans[rows, side, 1] = start, end
        rows += 1
    return rows, count


@inner
def _expand_ad(heap: Array, place: int, spec: Record, out: Examples, count: int) -> int:
    features, position = features_of(heap, place), position_of(heap, place)
    count = _put_value(out, spec, count, _BIAS, 0)
    count = _put_value(out, spec, count, _POSITION, spec.default_position if position == NO_POSITION else position)
    for which in range(len(_NAMED)):
        out.named[which, 0] = out.named[which, 1] = 0

    users = ads = start = 0
    while start < len(features):
        field, end = field_of(features[start]), start + 1
        while end < len(features) and field_of(features[end]) == field:
            end += 1
        for which, named in enumerate(_NAMED):
            if field == named:
                out.named[which, 0], out.named[which, 1] = start, end
        x, scope = 1 / math.sqrt(end - start), scope_of(features[start])
        # Posts are many words, the same for every ad. They count only through their likeness to the ad.
        for word in features[start : start if field == POSTS else end]:
            if type_of(word) == INTEGER:
                # An integer may be a code or an amount, so it is offered as both.
                count = _put(out, spec, count, mix(field), mix(word), x, LASTING)
            family, key = _family_and_key(word)
            count = _put(out, spec, count, family, key, x, LASTING)
            if scope == USER and field != USER_ID:
                users = _add_term(out.user_terms, users, family, key, x)
            elif scope == AD_FEATURES or field in (ADVERTISER, TOPICS):
                ads = _add_term(out.ad_terms, ads, family, key, x)
        start = end

    count = _put_history(features, out, spec, count)
    count = _put_similarities(features, out, spec, count)
    return _put_crosses(out.user_terms[:users], out.ad_terms[:ads], out, spec, count)


@inline
def _family_and_key(word: int) -> tuple[int, int]:
    """A number's key is its bucket: its sign, its power of two, and which half of that octave it is in."""
    if type_of(word) not in (INTEGER, REAL):
        return mix(field_of(word)), mix(word)
    bits = np.float32(np.int32(word)).view(np.int32) if type_of(word) == INTEGER else np.int32(word)
    family = mix(field_of(word) ^ _BUCKET)
    return family, mix(family ^ int(bits) >> 22)


@inner
def _put_history(features: Array, out: Examples, spec: Record, count: int) -> int:
    """Click history is the weights that are keyed by ids."""
    if not len(_values(features, out, _USER_ID)) or not len(_values(features, out, _AD_ID)):
        return count
    user, ad = mix(_values(features, out, _USER_ID)[0]), mix(_values(features, out, _AD_ID)[0])
    count = _put(out, spec, count, mix(USER_ID ^ _FADING), user, 1.0, _USER_FADING)
    count = _put(out, spec, count, mix(AD_ID ^ _FADING), ad, 1.0, _AD_FADING)
    for advertiser in _values(features, out, _ADVERTISER):
        count = _put(
            out, spec, count, _cross(mix(USER_ID), mix(ADVERTISER)), _cross(user, mix(advertiser)), 1.0, LASTING
        )
    topics, family = _values(features, out, _TOPICS), _cross(mix(USER_ID), mix(TOPICS))
    for topic in topics:
        key, x = _cross(user, mix(topic)), 1 / math.sqrt(len(topics))
        count = _put(out, spec, count, family, key, x, LASTING)
        count = _put(out, spec, count, mix(family ^ _FADING), key, x, _TOPIC_FADING)
    return count


@inner
def _put_similarities(features: Array, out: Examples, spec: Record, count: int) -> int:
    """How many values two bags share, up to a few."""
    for which, (first, second) in enumerate(_SIMILAR):
        ours, theirs = _values(features, out, first), _values(features, out, second)
        if len(ours) and len(theirs):
            count = _put_value(out, spec, count, _BIAS + 1 + which, min(_shared_values(ours, theirs), 6))
    return count


@inner
def _shared_values(ours: Array, theirs: Array) -> int:
    both = left = right = 0
    while left < len(ours) and right < len(theirs):
        our, their = ours[left] & VALUE_MASK, theirs[right] & VALUE_MASK
        both += our == their
        left += our <= their
        right += our >= their
    return both


@inner
def _put_crosses(users: Array, ads: Array, out: Examples, spec: Record, count: int) -> int:
    """User fields by ad fields. When that is too many, the ad's side is just its advertiser and topics."""
    narrow = len(users) * len(ads) > _MAX_CROSSES
    limit = count + _MAX_CROSSES
    for ad in ads:
        if count + len(users) <= limit and (not narrow or ad.family in (mix(ADVERTISER), mix(TOPICS))):
            for user in users:
                family, key = _cross(user.family, ad.family), _cross(user.key, ad.key)
                count = _put(out, spec, count, family, key, user.x * ad.x, LASTING)
    return count


@view
def _values(features: Array, out: Examples, which: int) -> Array:
    return features[out.named[which, 0] : out.named[which, 1]]


@inline
def _add_term(terms: Array, count: int, family: int, key: int, x: float) -> int:
    terms[count].family, terms[count].key, terms[count].x = family, key, x
    return count + 1


@inline
def _cross(first: int, second: int) -> int:
    """Of two well-mixed hashes. The product's high bits depend on all of both, and `_put` uses those."""
    return int(np.int64(np.uint64(first | 1) * np.uint64(second)))


@inline
def _put_value(out: Examples, spec: Record, count: int, name: int, value: int) -> int:
    return _put(out, spec, count, mix(name), mix(mix(name) ^ value), 1.0, LASTING)


@inline
def _put(out: Examples, spec: Record, count: int, family: int, key: int, x: float, fading: int) -> int:
    coordinate = out.coordinates[np.uint64(count)]
    if fading == LASTING:
        coordinate.cell = key >> 32 & lasting_cells(spec.bits) - 1
    else:
        coordinate.cell = lasting_cells(spec.bits) + (key >> 32 & fading_cells(spec.bits) - 1)
    coordinate.family, coordinate.fading, coordinate.x = family >> 48, fading, x
    return count + 1

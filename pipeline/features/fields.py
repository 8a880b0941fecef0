"""Finds an ad's fields among its base features, and gives each field's own features."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.features.base import (
    AD_ID,
    ADVERTISER,
    CONTEXT,
    INTEGER,
    INTERESTS,
    KEYWORDS,
    POSTS,
    REAL,
    TEXT,
    TOPICS,
    USER,
    USER_ID,
    field_of,
    scope_of,
    type_of,
)
from pipeline.features.coordinates import LASTING, Sink, put
from pipeline.features.families import AD_META, AD_PROFILE, CONTEXT_META, USER_META, USER_PROFILE, family_of
from pipeline.kernels import Array, inline, inner, view
from pipeline.limits import MAX_VALUES_PER_AD
from pipeline.packing import record_type

_NAMED = (USER_ID, INTERESTS, POSTS, AD_ID, ADVERTISER, TEXT, TOPICS, KEYWORDS)
_TERM = record_type(field="i8", value="i8", x="f8")


class Fields(NamedTuple):
    """Of the ad in hand."""

    named: Array
    """Where each field that the contract names starts and ends among the features."""
    terms: Array
    """For each feature, its field, its category or bucket, and its share of its bag."""

    @classmethod
    def empty(cls) -> "Fields":
        return cls(np.empty((len(_NAMED), 2), np.int64), np.empty(MAX_VALUES_PER_AD, _TERM))


@inner
def find_fields(features: Array, fields: Fields) -> None:
    for which in range(len(_NAMED)):
        fields.named[which, 0] = fields.named[which, 1] = 0
    start = 0
    while start < len(features):
        field, end = field_of(features[start]), start + 1
        while end < len(features) and field_of(features[end]) == field:
            end += 1
        for which, named in enumerate(_NAMED):
            if field == named:
                fields.named[which, 0], fields.named[which, 1] = start, end
        x = 1 / math.sqrt(end - start)
        for index in range(start, end):
            term, word = fields.terms[index], features[index]
            term.field, term.value, term.x = field, _bucket(word) if is_number(word) else word, x
        start = end


@view
def values_of(features: Array, fields: Fields, field: int) -> Array:
    """`field` is one that the contract names."""
    which = _index_of(field)
    return features[fields.named[which, 0] : fields.named[which, 1]]


@inline
def _index_of(field: int) -> int:
    for which, named in enumerate(_NAMED):
        if field == named:
            return which
    return 0


@inline
def is_number(word: int) -> bool:
    return type_of(word) in (INTEGER, REAL)


@inline
def number_of(word: int) -> np.float32:
    return np.float32(np.int32(word)) if type_of(word) == INTEGER else np.int32(word).view(np.float32)


@inline
def _bucket(word: int) -> int:
    """A number's sign, its power of two, and which half of that octave it is in."""
    return int(np.float32(number_of(word)).view(np.int32)) >> 22


@inner
def put_fields(features: Array, fields: Fields, sink: Sink, count: int) -> int:
    """At most two for each value."""
    for index in range(len(features)):
        word, term = features[index], fields.terms[index]
        # Posts are many words, the same for every ad: they count only through their likeness to it. Ids are history.
        if term.field in (POSTS, USER_ID, AD_ID):
            continue
        kind = _kind_of(word)
        # An integer may be a code or an amount, so it is offered as both.
        if type_of(word) != REAL:
            count = put(sink, count, family_of(kind, term.field, 0), word, term.x, LASTING)
        if is_number(word):
            count = put(sink, count, family_of(kind + 1, term.field, 0), term.value, term.x, LASTING)
    return count


@inline
def _kind_of(word: int) -> int:
    if scope_of(word) == USER:
        return USER_PROFILE if field_of(word) == INTERESTS else USER_META
    if scope_of(word) == CONTEXT:
        return CONTEXT_META
    return AD_PROFILE if field_of(word) in (TOPICS, KEYWORDS) else AD_META

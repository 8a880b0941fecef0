"""Finds an ad's fields among its base features, and gives each field's own features."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.config.limits import MAX_VALUES_PER_AD
from pipeline.features.coordinates import LASTING, Sink, put
from pipeline.features.cross_operands import AD_ONE, AD_SIZE, NO_OPERAND, OWNER, USER_ONE, USER_SIZE, operand_of_field
from pipeline.features.families import (
    AD_META,
    AD_PROFILE,
    BUCKETS,
    CONTEXT_META,
    LEVELS,
    USER_META,
    USER_PROFILE,
    Family,
    family_of,
)
from pipeline.formats.container import record_type
from pipeline.native.kernels import Array, Record, inline, inner, view
from pipeline.types.base_features import (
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

_NAMED = (USER_ID, INTERESTS, POSTS, AD_ID, ADVERTISER, TEXT, TOPICS, KEYWORDS)
_NAMED_BLOOM_FILTER = np.bitwise_or.reduce(1 << (np.array(_NAMED) & 63))
_TERM = record_type(field="i8", value="i8", x="f4", unused="f4")
_ROOM_PER_OPERAND = 256
"""This is more than any block of crosses may hold."""
_SMALL_INTEGER = 16
"""Below this, a bucket would hold little more than the integer itself."""
_BITS_BELOW_STEP, _STEPS_PER_LEVEL = 20, 16
"""Without its low 20 bits, a float32 counts sixteen steps from one power of four to the next."""


class Fields(NamedTuple):
    """An index of the fields of the ad that is being expanded."""

    named: Array
    """Where each field that the contract names starts and ends among the features."""
    terms: Array
    """For each feature, its field, its category or bucket, and its value, which is less in a larger bag."""
    operands: Array
    """For each kind of operand, the terms that can be one in an automatic cross."""
    operand_sizes: Array

    @classmethod
    def empty(cls) -> Fields:
        return cls(
            named=np.empty((len(_NAMED), 2), np.int64),
            terms=np.empty(MAX_VALUES_PER_AD, _TERM),
            operands=np.empty((NO_OPERAND, _ROOM_PER_OPERAND), _TERM),
            operand_sizes=np.empty(NO_OPERAND, np.int64),
        )


@inner
def find_fields(features: Array, fields: Fields) -> None:
    for which in range(len(_NAMED)):
        fields.named[which, 0] = fields.named[which, 1] = 0
    for operand in range(NO_OPERAND):
        fields.operand_sizes[operand] = 0
    start = 0
    while start < len(features):
        field, end, reals = field_of(features[start]), start, 0
        while end < len(features) and field_of(features[end]) == field:
            reals += type_of(features[end]) == REAL
            end += 1
        if _NAMED_BLOOM_FILTER >> (field & 63) & 1:
            for which, named in enumerate(_NAMED):
                if field == named:
                    fields.named[which, 0], fields.named[which, 1] = start, end
        # A long integer comes twice, as a category and as a real, and is still one value.
        values = max(reals, end - start - reals)
        x, operand = 1.0 if values == 1 else 1 / math.sqrt(values), operand_of_field(features[start], values)
        for index in range(start, end):
            term, word = fields.terms[index], features[index]
            term.field, term.value, term.x = field, _bucket(word) if is_number(word) else word, x
            if operand != NO_OPERAND:
                _add_to_operands(fields, operand, word, term, reals == end - start)
        start = end
    owners = values_of(features, fields, ADVERTISER)
    for word in owners if len(owners) else values_of(features, fields, AD_ID)[:1]:
        _add_to_operand(fields, OWNER, field_of(word), word, 1.0)


@inline
def _add_to_operands(fields: Fields, operand: int, word: int, term: Record, all_real: bool) -> None:
    if all_real or type_of(word) != REAL:
        _add_to_operand(fields, operand, term.field, term.value if all_real else word, term.x)
    if operand in (USER_ONE, AD_ONE) and is_number(word) and not all_real:
        _add_to_operand(fields, USER_SIZE if operand == USER_ONE else AD_SIZE, term.field, term.value, term.x)


@inline
def _add_to_operand(fields: Fields, operand: int, field: int, value: int, x: float) -> None:
    if fields.operand_sizes[operand] < _ROOM_PER_OPERAND:
        term = fields.operands[operand, fields.operand_sizes[operand]]
        term.field, term.value, term.x = field, value, x
        fields.operand_sizes[operand] += 1


@view
def values_of(features: Array, fields: Fields, field: int) -> Array:
    """Returns the base features of a field, which must be one of `_NAMED`."""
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
    """Returns a number's sign, its power of two, and which half of that octave it is in."""
    return int(np.float32(number_of(word)).view(np.int32)) >> 22


@inner
def put_fields(features: Array, fields: Fields, sink: Sink, count: int) -> int:
    """Puts at most four coordinates for each value."""
    for index in range(len(features)):
        word, term = features[index], fields.terms[index]
        # Posts are many words, the same for every ad: they count only through their similarity to it. Ids are history.
        if term.field in (POSTS, USER_ID, AD_ID):
            continue
        kind = _kind_of(word)
        # An integer may be a code or an amount, so it is offered as both.
        if type_of(word) != REAL:
            count = put(sink, count, family_of(kind, term.field, 0), word, term.x, LASTING)
        if is_number(word):
            if type_of(word) == REAL or abs(number_of(word)) >= _SMALL_INTEGER:
                count = put(sink, count, family_of(kind + BUCKETS, term.field, 0), term.value, term.x, LASTING)
            count = _put_level(sink, count, family_of(kind + LEVELS, term.field, 0), number_of(word), term.x)
    return count


@inline
def _put_level(sink: Sink, count: int, family: Family, number: np.float32, x: float) -> int:
    """Splits a number between the powers of four on either side, so that the weights draw a curve through them."""
    below, past = divmod(int(np.float32(number).view(np.int32)) >> _BITS_BELOW_STEP, _STEPS_PER_LEVEL)
    fraction = past / _STEPS_PER_LEVEL
    count = put(sink, count, family, below, x * (1 - fraction), LASTING)
    return put(sink, count, family, below + 1, x * fraction, LASTING) if past else count


@inline
def _kind_of(word: int) -> int:
    if scope_of(word) == USER:
        return USER_PROFILE if field_of(word) == INTERESTS else USER_META
    if scope_of(word) == CONTEXT:
        return CONTEXT_META
    return AD_PROFILE if field_of(word) in (TOPICS, KEYWORDS) else AD_META

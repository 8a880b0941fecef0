"""Turns the free-form parts of a request into base features."""

import numpy as np

from pipeline.ingest.numbers import as_float, as_integer, is_integer, read_decimal
from pipeline.ingest.tokeniser import ARRAY, DOT, NULL, NUMBER, OBJECT, STRING
from pipeline.ingest.words import add_feature, add_words, hash_ignoring_case
from pipeline.native.hashing import absorb, extend
from pipeline.native.intrinsics import LANES, count_below
from pipeline.native.kernels import Array, Record, inline, inner
from pipeline.types.base_features import (
    CATEGORY,
    INTEGER,
    LABEL_FIELDS,
    PROSE_FIELDS,
    REAL,
    WORD,
    feature,
    field_key,
    hashed_feature,
    type_of,
)

TOO_LARGE = -1
_LARGEST_REAL = float(np.finfo(np.float32).max)
_NO_FEATURE, _ABOVE_ALL = -1, np.iinfo(np.int64).max
_MOST_RANKED = 400
_SHELL_GAPS = (3785, 1695, 749, 326, 138, 57, 23, 10, 4, 1)


@inner
def add_member(text: Array, tape: Array, member: int, scope: int, out: Array, count: int) -> int:
    """Adds the features of the object member whose value is token `member`. Returns the new count, or TOO_LARGE."""
    name = tape[member - 1].hash
    if tape[member].kind > ARRAY:
        return _add_value(text, tape[member], field_key(scope, name), out, count)
    # A container does not use its `hash`, so that field carries the dotted name down to the values inside.
    tape[member].hash = name
    for index in range(member, tape[member].after):
        container = tape[index]
        if container.kind > ARRAY:
            continue
        named = container.kind == OBJECT
        child = index + 1 + named
        while child < container.after:
            name = container.hash
            if named and field_key(scope, name) not in PROSE_FIELDS:
                name = extend(absorb(name, DOT), text, tape[child - 1].start, tape[child - 1].end)
            if tape[child].kind > ARRAY:
                count = _add_value(text, tape[child], field_key(scope, name), out, count)
                if count == TOO_LARGE:
                    return count
            else:
                tape[child].hash = name
            child = tape[child].after + named
    return count


@inner
def _add_value(text: Array, token: Record, field: int, out: Array, count: int) -> int:
    if token.kind == NULL:
        return count
    if token.kind == STRING and field in PROSE_FIELDS:
        return add_words(text, token, field, out, count)
    is_label = field in LABEL_FIELDS
    if token.kind != NUMBER:
        value_hash = hash_ignoring_case(text, token) if is_label else token.hash
        return add_feature(out, count, hashed_feature(field, CATEGORY, value_hash))

    number = read_decimal(text, token)
    if is_integer(number, 9):
        return add_feature(out, count, feature(field, CATEGORY if is_label else INTEGER, as_integer(number)))
    real = as_float(number)
    if np.isinf(real):
        return TOO_LARGE
    if number.whole or is_label:
        # The integer is too long for an int32, and is as likely to be an id as an amount.
        count = add_feature(out, count, hashed_feature(field, CATEGORY, number.hash))
    bits = np.float32(max(-_LARGEST_REAL, min(real, _LARGEST_REAL))).view(np.int32)
    return count if is_label else add_feature(out, count, feature(field, REAL, int(bits)))


@inner
def sort_features(features: Array, count: int, spare: Array) -> int:
    """Sorts the features, drops repeated words of a text, and returns the new count.

    Sorting makes the result independent of the order of JSON keys. `features` must have room for LANES more.
    """
    if count <= _MOST_RANKED:
        _sort_by_rank(features, count, spare)
    else:
        _shell_sort(features[:count])
    kept, previous = 0, _NO_FEATURE
    for index in range(count):
        features[kept] = word = features[index]
        kept, previous = kept + ((word != previous) | (type_of(word) != WORD)), word
    return kept


@inline
def _sort_by_rank(features: Array, count: int, spare: Array) -> None:
    """Sorts by comparing every pair. For a few dozen hashes, that is far cheaper than mispredicted branches."""
    for index in range(count):
        spare[index] = _NO_FEATURE
    for lane in range(LANES):
        features[count + lane] = _ABOVE_ALL
    for index in range(count):
        rank = 0
        for start in range(0, count, LANES):
            rank += count_below(features, start, features[index])
        spare[rank] = features[index]
    # Equal features have the same rank, and leave gaps after it, which this fills.
    word = _NO_FEATURE
    for index in range(count):
        features[index] = word = max(word, spare[index])


@inner
def _shell_sort(features: Array) -> None:
    for gap in _SHELL_GAPS:
        for index in range(gap, len(features)):
            word, hole = features[index], index
            while hole >= gap and features[hole - gap] > word:
                features[hole] = features[hole - gap]
                hole -= gap
            features[hole] = word

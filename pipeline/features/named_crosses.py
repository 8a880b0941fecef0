"""The crosses that a model's settings ask for."""

import math

from pipeline.features.coordinates import LASTING, Sink, put
from pipeline.features.families import NAMED_CROSS, family_of
from pipeline.features.field_names import POSITION_FIELD
from pipeline.features.fields import Fields
from pipeline.features.settings import MAX_CROSSES
from pipeline.formats.container import record_type
from pipeline.native.hashing import combine
from pipeline.native.kernels import Array, inline, inner
from pipeline.types.base_features import INTEGER, field_of, type_of

CROSS = record_type(first="i8", second="i8")
_MOST_PAIRS, _SQUARE_SIDE = 256, 16
MAX_NAMED_COORDINATES = 2 * MAX_CROSSES * _MOST_PAIRS


@inner
def put_named_crosses(features: Array, fields: Fields, position: int, crosses: Array, sink: Sink, count: int) -> int:
    """From bags too large to cross whole, it takes the values with the lowest hashes, so similar bags stay similar."""
    for cross in crosses:
        (first, firsts), (second, seconds) = _span(features, cross.first), _span(features, cross.second)
        if firsts and seconds:
            firsts = min(firsts, max(_SQUARE_SIDE, _MOST_PAIRS // seconds))
            seconds = min(seconds, _MOST_PAIRS // firsts)
            family, x = family_of(NAMED_CROSS, cross.first, cross.second), 1 / math.sqrt(firsts * seconds)
            for left in range(first, first + firsts):
                ours = _forms(features, fields, position, cross.first, left)
                for right in range(second, second + seconds):
                    theirs = _forms(features, fields, position, cross.second, right)
                    rough, exact = combine(ours[0], theirs[0]), combine(ours[1], theirs[1])
                    count = put(sink, count, family, rough, x, LASTING)
                    if exact != rough:
                        count = put(sink, count, family, exact, x, LASTING)
    return count


@inline
def _forms(features: Array, fields: Fields, position: int, field: int, index: int) -> tuple[int, int]:
    """Returns a value's rough and exact forms. They differ only for an integer, which may be an amount or a code."""
    if field == POSITION_FIELD:
        return position, position
    value = fields.terms[index].value
    return value, features[index] if type_of(features[index]) == INTEGER else value


@inline
def _span(features: Array, field: int) -> tuple[int, int]:
    """Returns where a field's values start, and how many there are."""
    if field == POSITION_FIELD:
        return 0, 1
    start = 0
    while start < len(features) and field_of(features[start]) != field:
        start += 1
    end = start
    while end < len(features) and field_of(features[end]) == field:
        end += 1
    return start, end - start

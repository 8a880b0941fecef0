"""Applies `drop`, `ids`, `numbers` and `cuts` to an ad's base features, before any family sees them."""

from typing import NamedTuple

import numpy as np

from pipeline.features.field_names import key_of
from pipeline.features.fields import is_number, number_of
from pipeline.features.settings import FeatureSettings
from pipeline.formats.container import record_type
from pipeline.native.hashing import combine
from pipeline.native.kernels import Array, Record, inline, inner
from pipeline.types.base_features import CATEGORY, INTEGER, REAL, feature, field_of, type_of

_DROP, _CODE, _AMOUNT, _CUT = range(4)
_RULE = record_type(field="i8", action="i8", first_edge="i8", end_edge="i8")
_LONG = 1e9
"""From this size on, the parser gives an integer twice: exactly as a category, and roughly as a real."""


class Transforms(NamedTuple):
    rules: Array
    """They are sorted by field, as an ad's features are."""
    edges: Array
    """For each field that is cut, where its intervals start."""

    @classmethod
    def of(cls, features: FeatureSettings) -> Transforms:
        rules = {key_of(name): (_CODE, 0, 0) for name in features.ids}
        rules |= {key_of(name): (_AMOUNT, 0, 0) for name in features.numbers}
        edges: list[float] = []
        for name, cuts in features.cuts:
            rules[key_of(name)] = _CUT, len(edges), len(edges) + 1 + len(cuts)
            edges += -np.inf, *cuts
        rules |= dict.fromkeys(features.dropped_fields, (_DROP, 0, 0))
        return cls(np.array([(field, *rules[field]) for field in sorted(rules)], _RULE), np.array(edges, np.float32))


@inner
def transform(features: Array, transforms: Transforms, out: Array) -> int:
    """Writes the transformed features to `out`, and returns their number, which is never more than there were."""
    rules, count, rule, start = transforms.rules, 0, 0, 0
    while start < len(features):
        field, end = field_of(features[start]), start + 1
        while end < len(features) and field_of(features[end]) == field:
            end += 1
        while rule < len(rules) and rules[rule].field < field:
            rule += 1
        if rule == len(rules) or rules[rule].field != field:
            for word in features[start:end]:
                out[count] = word
                count += 1
        elif rules[rule].action == _CODE:
            count = _as_codes(features[start:end], out, count)
        elif rules[rule].action != _DROP:
            count = _as_amounts(features[start:end], rules[rule], transforms.edges, out, count)
        start = end
    return count


@inline
def _is_long(word: int) -> bool:
    return type_of(word) == REAL and bool(abs(number_of(word)) >= _LONG)


@inner
def _as_codes(values: Array, out: Array, count: int) -> int:
    for word in values:
        if not _is_long(word):
            out[count] = feature(field_of(word), CATEGORY, word)
            count += 1
    return count


@inner
def _as_amounts(values: Array, rule: Record, edges: Array, out: Array, count: int) -> int:
    """Text such as "unknown" stays a category."""
    has_long = False
    for word in values:
        has_long |= _is_long(word)
    for word in values:
        if is_number(word) and rule.action == _CUT:
            # Named by where it starts, so that it keeps its weight when other cuts change, and by its field, so that
            # it matches no interval of another.
            edge = rule.first_edge
            while edge + 1 < rule.end_edge and edges[edge + 1] <= number_of(word):
                edge += 1
            word = feature(rule.field, CATEGORY, combine(rule.field, int(np.float32(edges[edge]).view(np.int32))))
        elif type_of(word) == INTEGER:
            word = feature(rule.field, REAL, int(np.float32(number_of(word)).view(np.int32)))
        elif type_of(word) == CATEGORY and has_long:
            continue
        out[count] = word
        count += 1
    return count

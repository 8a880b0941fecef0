"""Formats instances for Vowpal Wabbit. A single instance is its ad's features, and a pair is their difference."""

import numpy as np

from pipeline.evaluation.exports.columns import Column, Escapes, amounts, joined, numbers, where
from pipeline.evaluation.exports.differences import differences
from pipeline.evaluation.exports.rows import KIND_NAMES, is_flipped, is_pair, texts_of
from pipeline.evaluation.exports.vocabulary import Vocabulary, are_numbers
from pipeline.evaluation.names import Names
from pipeline.formats.container import take_rows
from pipeline.native.kernels import Array
from pipeline.types.ads import NO_AD, NO_POSITION, positions
from pipeline.types.base_features import AD_FEATURES, AD_ID, USER_ID, field_of, scope_of
from pipeline.types.instances import NEGATIVE, Instances

_RESERVED = b"|:%=/#'\"\\\x7f"
_ESCAPE = Escapes(lambda byte: b"%%%02X" % byte if byte <= 0x20 or byte in _RESERVED else bytes([byte]))
_NAMESPACES = Column.of([b" |user", b" |context", b" |ad"])
"""These are indexed by scope, with AD counted as AD_FEATURES."""
_LARGEST = 1e18
"""Values are clipped to this, because Vowpal Wabbit squares them as float32."""


class VwText:
    def __init__(self, names: Names, default_position: int) -> None:
        self._names, self._vocabulary, self._default_position = names, Vocabulary(names, _ESCAPE), default_position

    def lines(self, instances: Instances) -> Array:
        rows, heap = instances
        paired, flipped = is_pair(rows), is_flipped(rows)
        added = np.where(flipped, rows["skipped_place"], rows["place"]).astype(np.int64)
        taken = np.where(flipped, rows["place"], rows["skipped_place"]).astype(np.int64)
        user, request, ad = texts_of(heap, rows["place"], _ESCAPE)
        _, skipped_request, skipped_ad = texts_of(heap, rows["skipped_place"][paired], _ESCAPE)
        return joined(
            *(where(flipped | (rows["kind"] == NEGATIVE), b"-"), b"1 ", amounts(np.where(paired, rows["weight"], 1.0))),
            *(b" '", KIND_NAMES.take(rows["kind"]), b"/", user, b"/", request, b"/", ad),
            joined(b"/", skipped_request, b"/", skipped_ad).spread(paired),
            *(self._features(heap, added, taken), b" |position", self._positions(heap, added, taken), b"\n"),
        ).data

    def _features(self, heap: Array, added: Array, taken: Array) -> Column:
        terms = differences(heap, added, taken)
        keys, rows, x = (np.ascontiguousarray(terms[name]) for name in ("key", "row", "x"))
        fields, numeric, spaces = field_of(keys), are_numbers(keys), np.minimum(scope_of(keys), AD_FEATURES)
        opens = (np.diff(spaces, prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 0)
        is_user, is_ad = fields == USER_ID, fields == AD_ID
        named, valued = ~(numeric | is_user | is_ad), numeric | (x != 1)
        distinct = np.unique(fields)
        names = joined(b" ", _ESCAPE(Column.of([self._name(field) for field in distinct.tolist()])))
        return joined(
            _NAMESPACES.take(spaces[opens]).spread(opens),
            *(names.take(np.searchsorted(distinct, fields)), where(~numeric, b"=")),
            self._vocabulary.texts_of(keys[named]).spread(named),
            texts_of(heap, take_rows(terms, is_user)["place"], _ESCAPE, ["user_id"])[0].spread(is_user),
            texts_of(heap, take_rows(terms, is_ad)["place"], _ESCAPE, ["ad_id"])[0].spread(is_ad),
            joined(b":", amounts(np.clip(x[valued], -_LARGEST, _LARGEST))).spread(valued),
        ).grouped(rows, len(added))

    def _name(self, field: int) -> bytes:
        """Returns a field's name within its namespace."""
        name = self._names.field(field)
        is_bare = field in (USER_ID, AD_ID) or field not in self._names.fields
        return (name if is_bare else name.partition(".")[2]).encode(errors="replace")

    def _positions(self, heap: Array, added: Array, taken: Array) -> Column:
        """Every single instance has a position, so it also serves as an intercept that cancels in a pair."""
        first, second = (positions(heap, np.maximum(places, 0)) for places in (added, taken))
        first[first == NO_POSITION] = second[second == NO_POSITION] = self._default_position
        single, differ = taken == NO_AD, (taken != NO_AD) & (first != second)
        return joined(
            joined(b" position=", numbers(first[single | differ])).spread(single | differ),
            joined(b" position=", numbers(second[differ]), b":-1").spread(differ),
        )

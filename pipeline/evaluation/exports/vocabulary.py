"""Spells base features' values: as the requests did where that is known, and otherwise by their hashes."""

import numpy as np

from pipeline.evaluation.exports.columns import Column, Escapes, hexadecimal, joined, where
from pipeline.evaluation.names import Names
from pipeline.native.kernels import Array
from pipeline.times import FOREVER
from pipeline.types.base_features import INTEGER, INTERESTS, KEYWORDS, REAL, TOPICS, WORD, field_of, type_of


def names_for_export() -> Names:
    """Every ad carries the text of its ids, so they need take no room."""
    return Names(values_of=None, but=("user_id", "ad_id"))


class Vocabulary:
    def __init__(self, names: Names, escape: Escapes) -> None:
        known = sorted(names.values.items())
        # After the last, one that no feature can be.
        self._features = np.array([*(feature for feature, _ in known), 2 * FOREVER - 1], np.int64)
        self._texts = escape(Column.of([*(_one_spelling(*each).encode(errors="replace") for each in known), b""]))

    def spell(self, features: Array) -> Column:
        """Of categories and words."""
        at = np.searchsorted(self._features, features)
        unknown = self._features[at] != features
        at[unknown] = len(self._features) - 1
        if not unknown.any():
            return self._texts.take(at)
        return joined(self._texts.take(at), where(unknown, b"#"), hexadecimal(features[unknown]).spread(unknown))


def are_numbers(features: Array) -> Array:
    types = features >> 32 & 3
    found: Array = (types == INTEGER) | (types == REAL)
    return found


def numbers_of(features: Array) -> Array:
    bits = features.astype(np.int32)
    is_real = features >> 32 & 3 == REAL
    values = bits.astype(np.float64)
    values[is_real] = bits[is_real].view(np.float32)
    return values


def _one_spelling(feature: int, text: str) -> str:
    """Where letter case makes no difference, the export must not depend on which came first."""
    return text.lower() if type_of(feature) == WORD or field_of(feature) in (INTERESTS, TOPICS, KEYWORDS) else text

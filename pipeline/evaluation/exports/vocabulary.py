"""Turns hashed feature values back into the text that the requests had, or into hex where that is not known."""

import numpy as np

from pipeline.evaluation.exports.columns import Column, Escapes, hexadecimal, joined, where
from pipeline.evaluation.names import Names
from pipeline.native.kernels import Array
from pipeline.times import FOREVER
from pipeline.types.base_features import INTEGER, LABEL_FIELDS, REAL, WORD, field_of, type_of


def names_for_export() -> Names:
    """Collects the names of all values but the user and ad ids, whose text is stored with every ad."""
    return Names(values_of=None, but=("user_id", "ad_id"))


class Vocabulary:
    def __init__(self, names: Names, escape: Escapes) -> None:
        known = sorted(names.values.items())
        # The last entry is a sentinel, which is greater than any feature.
        self._features = np.array([*(feature for feature, _ in known), 2 * FOREVER - 1], np.int64)
        self._texts = escape(Column.of([*(_canonical_text(*each).encode(errors="replace") for each in known), b""]))

    def texts_of(self, features: Array) -> Column:
        """Returns the text of each feature, which must be a category or a word."""
        at = np.searchsorted(self._features, features)
        unknown = self._features[at] != features
        at[unknown] = len(self._features) - 1
        if not unknown.any():
            return self._texts.take(at)
        return joined(self._texts.take(at), where(unknown, b"#"), hexadecimal(features[unknown]).spread(unknown))


def are_numbers(features: Array) -> Array:
    types = type_of(features)
    found: Array = (types == INTEGER) | (types == REAL)
    return found


def numbers_of(features: Array) -> Array:
    bits = features.astype(np.int32)
    is_real = type_of(features) == REAL
    values = bits.astype(np.float64)
    values[is_real] = bits[is_real].view(np.float32)
    return values


def _canonical_text(feature: int, text: str) -> str:
    """Lowers the case where it makes no difference, so that the export does not depend on which came first."""
    return text.lower() if type_of(feature) == WORD or field_of(feature) in LABEL_FIELDS else text

"""Subtracts one ad's base features from another's."""

import numpy as np

from pipeline.features.fields import is_number, number_of
from pipeline.formats.container import record_type
from pipeline.native.kernels import Array, inline, kernel
from pipeline.types.ads import NO_AD, features_of, sizes_of
from pipeline.types.base_features import INTEGER, feature, field_of, type_of

_NO_KEY = 2**63 - 1

_TERM = record_type(key="i8", row="i8", place="i8", x="f8")
"""`key` is a base feature, without its value if that is a number. `place` locates an ad that has it."""


def differences(heap: Array, added: Array, taken: Array) -> Array:
    """Returns the nonzero terms of `added - taken`, by row and then by key. A place in `taken` may be NO_AD."""
    terms = np.empty(sizes_of(heap, added).sum() + sizes_of(heap, taken[taken != NO_AD]).sum(), _TERM)
    return terms[: _subtract(heap, added, taken, terms)]


@kernel
def _subtract(heap: Array, added: Array, taken: Array, terms: Array) -> int:
    count = 0
    for row in range(len(added)):
        ours = features_of(heap, added[row])
        theirs = features_of(heap, added[row] if taken[row] == NO_AD else taken[row])
        left, right = 0, len(theirs) if taken[row] == NO_AD else 0
        while left < len(ours) or right < len(theirs):
            term = terms[count]
            term.key, term.row, term.x = min(_key_at(ours, left), _key_at(theirs, right)), row, 0.0
            while _key_at(ours, left) == term.key:
                term.x, term.place, left = term.x + _x_of(ours[left]), added[row], left + 1
            while _key_at(theirs, right) == term.key:
                term.x, term.place, right = term.x - _x_of(theirs[right]), taken[row], right + 1
            count += term.x != 0
    return count


@inline
def _key_at(features: Array, index: int) -> int:
    if index == len(features):
        return _NO_KEY
    word = features[index]
    return feature(field_of(word), INTEGER, 0) if is_number(word) else int(word)


@inline
def _x_of(word: int) -> float:
    if not is_number(word):
        return 1.0
    return float(np.int32(word)) if type_of(word) == INTEGER else float(number_of(word))

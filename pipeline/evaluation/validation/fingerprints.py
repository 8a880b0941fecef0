"""Hashes ids in two ways: exactly, and loosely enough that the usual misspellings give the same hash."""

import numpy as np

from pipeline.ingest.tokeniser import DOT, LOWER_CASE, ZERO, is_digit
from pipeline.native.hashing import FNV_START, absorb, extend, mix
from pipeline.native.kernels import Array, inline, kernel

_DIGITS = 12
"""This is fewer than a float keeps, so an id that was rounded still matches."""
_LETTERS = 3


def fingerprints(text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Returns the exact and the loose hashes of the ids at these ranges of the text, in the shape of `starts`."""
    exact, loose = np.empty(starts.shape, np.int64), np.empty(starts.shape, np.int64)
    _fill(text, starts.ravel(), ends.ravel(), exact.reshape(-1), loose.reshape(-1))
    return exact, loose


@kernel
def _fill(text: Array, starts: Array, ends: Array, exact: Array, loose: Array) -> None:
    for index in range(len(starts)):
        exact[index] = mix(extend(FNV_START, text, starts[index], ends[index]))
        loose[index] = mix(_loose_hash(text, starts[index], ends[index]))


@inline
def _loose_hash(text: Array, start: int, end: int) -> int:
    """Hashes an id's first significant digits, or its last letters if it has no digits."""
    if end - start > 2 and text[end - 2] == DOT and text[end - 1] == ZERO:
        end -= 2
    state, taken, has_digit = FNV_START, 0, False
    for at in range(start, end):
        if is_digit(text[at]):
            has_digit = True
            if taken < _DIGITS and (taken or text[at] != ZERO):
                state, taken = absorb(state, text[at]), taken + 1
    for at in range(end - 1, start - 1, -1):
        if not has_digit and taken < _LETTERS and ord("a") <= text[at] | LOWER_CASE <= ord("z"):
            state, taken = absorb(state, text[at] | LOWER_CASE), taken + 1
    return state

"""Two hashes of an id: an exact one, and a loose one that the usual misspellings leave alone."""

import numpy as np

from pipeline.native.hashing import FNV_START, absorb, extend, mix
from pipeline.native.kernels import Array, inline, kernel

_DIGITS = 12
"""Fewer than a float keeps."""
_LETTERS = 3
_ZERO, _NINE, _DOT, _LOWER_A, _LOWER_Z, _LOWER_CASE = ord("0"), ord("9"), ord("."), ord("a"), ord("z"), 0x20


def fingerprints(text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Of the ids at these stretches of the text, in the same shape."""
    exact, loose = np.empty(starts.shape, np.int64), np.empty(starts.shape, np.int64)
    _fill(text, starts.ravel(), ends.ravel(), exact.reshape(-1), loose.reshape(-1))
    return exact, loose


@kernel
def _fill(text: Array, starts: Array, ends: Array, exact: Array, loose: Array) -> None:
    for index in range(len(starts)):
        exact[index] = mix(extend(FNV_START, text, starts[index], ends[index]))
        loose[index] = mix(_loosely(text, starts[index], ends[index]))


@inline
def _loosely(text: Array, start: int, end: int) -> int:
    """By its first significant digits, or with none by its last letters."""
    if end - start > 2 and text[end - 2] == _DOT and text[end - 1] == _ZERO:
        end -= 2
    state, taken, has_digit = FNV_START, 0, False
    for at in range(start, end):
        if _ZERO <= text[at] <= _NINE:
            has_digit = True
            if taken < _DIGITS and (taken or text[at] != _ZERO):
                state, taken = absorb(state, text[at]), taken + 1
    for at in range(end - 1, start - 1, -1):
        if not has_digit and taken < _LETTERS and _LOWER_A <= text[at] | _LOWER_CASE <= _LOWER_Z:
            state, taken = absorb(state, text[at] | _LOWER_CASE), taken + 1
    return state

"""Reads JSON numbers so that every spelling of one value (3, 3.0, 30e-1) gives the same result."""

from typing import NamedTuple

import numpy as np

from pipeline.ingest.tokeniser import DOT, LOWER_CASE, LOWER_E, MINUS, QUOTE, ZERO, is_digit
from pipeline.native.hashing import absorb
from pipeline.native.kernels import Array, Record, inline, inner, shared
from pipeline.times import FOREVER, QUOTED_EPOCH_DIGITS, exponent_to_ms

_KEPT_DIGITS = 18
_POWERS = 10 ** np.arange(_KEPT_DIGITS + 1, dtype=np.int64)
_FLOAT_POWERS = np.array([float(f"1e{exponent}") for exponent in range(310)])
_exponent_to_ms = shared(exponent_to_ms)


class Decimal(NamedTuple):
    """The number sign * digits * 10**exponent, kept to its first 18 digits."""

    sign: int
    digits: int
    exponent: int
    magnitude: int
    """The value is below 10**magnitude, and at least a tenth of that."""
    whole: bool
    hash: int
    """This covers all the digits, even those past the first 18."""


@inner
def read_decimal(text: Array, token: Record) -> Decimal:
    sign = -1 if text[token.start] == MINUS else 1
    digits = kept = significant = zeros = magnitude = state = 0
    at, in_fraction = token.start + (sign < 0), False
    while is_digit(text[at]) or text[at] == DOT:
        if text[at] == DOT:
            in_fraction = True
        elif text[at] == ZERO and not significant:
            magnitude -= in_fraction
        elif text[at] == ZERO:
            # Zeros count only once another digit follows them.
            zeros += 1
            magnitude += not in_fraction
        else:
            significant += zeros + 1
            if significant <= _KEPT_DIGITS:
                digits, kept = digits * _POWERS[zeros + 1] + text[at] - ZERO, significant
            state = absorb(absorb(state, zeros), text[at])
            magnitude += not in_fraction
            zeros = 0
        at += 1
    if not significant:
        return Decimal(1, 0, 0, 0, True, 0)
    if text[at] | LOWER_CASE == LOWER_E:
        power = 0
        for place in range(at + 1, token.end):
            if is_digit(text[place]):
                power = min(power * 10 + text[place] - ZERO, 10**9)
        magnitude += -power if text[at + 1] == MINUS else power
    return Decimal(sign, digits, magnitude - kept, magnitude, magnitude >= significant, absorb(state, sign * magnitude))


@inline
def as_float(number: Decimal) -> float:
    """Returns infinity if the number is too large for a float."""
    scale = _FLOAT_POWERS[min(abs(number.exponent), len(_FLOAT_POWERS) - 1)]
    return float(number.sign * (number.digits * scale if number.exponent >= 0 else number.digits / scale))


@inline
def is_integer(number: Decimal, most_digits: int) -> bool:
    return number.whole and number.magnitude <= most_digits


@inline
def as_integer(number: Decimal) -> int:
    """The number must be an integer of up to 18 digits."""
    return int(number.sign * number.digits * _POWERS[number.exponent])


@inner
def as_time_ms(number: Decimal) -> int:
    """Reads seconds, milliseconds, microseconds or nanoseconds since 1970. The size tells the unit."""
    size = number.magnitude
    exponent = number.exponent + _exponent_to_ms(size)
    if size > 21:
        return number.sign * FOREVER
    if exponent >= 0:
        return int(number.sign * number.digits * _POWERS[exponent])
    if exponent < -_KEPT_DIGITS:
        return 0
    return int(number.sign * ((number.digits + _POWERS[-exponent] // 2) // _POWERS[-exponent]))


@inner
def is_quoted_epoch(text: Array, token: Record) -> bool:
    """Decides whether a string holds a number, with an optional fraction, that counts as a time since 1970."""
    point = token.end
    for at in range(token.start, token.end):
        if text[at] == DOT and point == token.end and at + 1 < token.end:
            point = at
        elif not is_digit(text[at]):
            return False
    if point - token.start not in QUOTED_EPOCH_DIGITS:
        return False
    # An escape leaves stale bytes after the text, which would be read as more of the number.
    text[token.end] = QUOTE
    return True

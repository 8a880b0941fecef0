"""Reads ids, which may be strings or integers. 7, 7.0 and "7" are the same id."""

from pipeline.config.limits import MAX_ID_BYTES
from pipeline.ingest.numbers import as_integer, is_integer, read_decimal
from pipeline.ingest.tokeniser import DOT, LOWER_CASE, LOWER_E, MINUS, NUMBER, STRING, ZERO
from pipeline.native.hashing import FNV_START, extend
from pipeline.native.kernels import Array, Record, inline, inner

RESPELLED_BYTES = 16
"""Each member has this much room at the end of the text, for the digits of an id that was written like 7.0 or 1e3."""


@inline
def make_id(text: Array, token: Record, member: int) -> bool:
    """Returns whether the token is a valid id. An integer is turned into the string of its digits."""
    if token.kind == NUMBER:
        _number_to_string(text, token, member)
    return bool(token.kind == STRING and 1 <= token.end - token.start <= MAX_ID_BYTES)


@inner
def _number_to_string(text: Array, token: Record, member: int) -> None:
    is_plain = not (text[token.start] == MINUS and text[token.start + 1] == ZERO)
    for byte in text[token.start : token.end]:
        is_plain &= byte != DOT and byte | LOWER_CASE != LOWER_E
    if is_plain or _respell_as_integer(text, token, member):
        token.kind, token.hash = STRING, extend(FNV_START, text, token.start, token.end)


@inner
def _respell_as_integer(text: Array, token: Record, member: int) -> bool:
    number = read_decimal(text, token)
    # Past 15 digits, a number in such a spelling has been through a float, which may have changed it.
    if not is_integer(number, RESPELLED_BYTES - 1):
        return False
    token.start = token.end = len(text) - RESPELLED_BYTES * member
    rest = abs(as_integer(number))
    while rest or token.start == token.end:
        token.start -= 1
        text[token.start] = ZERO + rest % 10
        rest //= 10
    if number.sign < 0:
        token.start -= 1
        text[token.start] = MINUS
    return True

"""Checks the syntax of one JSON text and lists its tokens on a *tape*, hashing each string on the way.

A library would build a Python object for every value, which alone costs more than the rest of the pipeline. The text
must be followed by a newline. No token may hold one, so it stops every scan without a test for the end.
"""

from pipeline.config.limits import MAX_DEPTH
from pipeline.formats.container import record_type
from pipeline.native.hashing import FNV_START, absorb, extend
from pipeline.native.kernels import Array, Record, inline, inner

OBJECT, ARRAY, STRING, NUMBER, TRUE, FALSE, NULL = range(7)
MALFORMED, TOO_DEEP = -1, -2

TOKEN = record_type(hash="i8", kind="i4", start="i4", end="i4", after="i4")
"""`after` is the next token that is not inside this one. An object holds a STRING and a value for each member."""

QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _TAB, _CR, _LF = b'"\\,: \t\r\n'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
MINUS, PLUS, DOT, ZERO, NINE, LOWER_E = b"-+.09e"
LOWER_CASE = 0x20
_TRUE, _FALSE, _NULL = (int.from_bytes(word, "little") for word in (b"true", b"false", b"null"))
_ESCAPES = (*zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True),)


@inner
def tokenise(text: Array, at: int, end: int, tape: Array) -> int:
    """Returns the number of tokens, or MALFORMED or TOO_DEEP. Strings are unescaped in place."""
    count, depth, parent, in_object = 0, 0, -1, False
    while True:
        at = skip_space(text, at, end)
        if in_object:
            at = _read_string(text, at + 1, tape[count]) if text[at] == QUOTE else MALFORMED
            if at < 0:
                return MALFORMED
            at = skip_space(text, at, end)
            if text[at] != _COLON:
                return MALFORMED
            at = skip_space(text, at + 1, end)
            count += 1

        token, first = tape[count], text[at]
        count += 1
        if first == _OPEN_OBJECT or first == _OPEN_ARRAY:  # noqa: SIM109 (numba would build the tuple)
            depth += 1
            if depth > MAX_DEPTH:
                return TOO_DEEP
            in_object = first == _OPEN_OBJECT
            token.kind = OBJECT if in_object else ARRAY
            # Until it closes, a container's `after` leads to its parent.
            token.after, parent = parent, count - 1
            at = skip_space(text, at + 1, end)
            if text[at] != (_CLOSE_OBJECT if in_object else _CLOSE_ARRAY):
                continue
        else:
            token.after = count
            at = _read_string(text, at + 1, token) if first == QUOTE else _read_bare(text, at, token)
            if at < 0:
                return MALFORMED
            at = skip_space(text, at, end)

        while parent >= 0 and text[at] == (_CLOSE_OBJECT if in_object else _CLOSE_ARRAY):
            closed = tape[parent]
            parent, closed.after = closed.after, count
            depth -= 1
            in_object = parent >= 0 and tape[parent].kind == OBJECT
            at = skip_space(text, at + 1, end)
        if parent < 0:
            return count if at == end else MALFORMED
        if text[at] != _COMMA:
            return MALFORMED
        at += 1


@inline
def skip_space(text: Array, at: int, end: int) -> int:
    while text[at] <= _SPACE and at < end and text[at] in (_SPACE, _LF, _CR, _TAB):
        at += 1
    return at


@inline
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= NINE


@inline
def _read_string(text: Array, at: int, token: Record) -> int:
    token.kind, token.start = STRING, at
    state, byte = FNV_START, text[at]
    while byte != QUOTE:
        if byte < _SPACE or byte > 0x7F or byte == _BACKSLASH:
            return _read_rest_of_string(text, at, state, token)
        state = absorb(state, byte)
        at += 1
        byte = text[at]
    token.end, token.hash = at, state
    return at + 1


@inner
def _read_rest_of_string(text: Array, at: int, state: int, token: Record) -> int:
    start = filled = at
    while text[at] != QUOTE:
        point, at = _read_escape(text, at + 1) if text[at] == _BACKSLASH else _read_checked_point(text, at)
        if point < 0 or 0xD800 <= point <= 0xDFFF or point > 0x10FFFF:
            return MALFORMED
        filled = _write_point(text, filled, point)
    token.end, token.hash = filled, extend(state, text, start, filled)
    return at + 1


@inner
def _read_checked_point(text: Array, at: int) -> tuple[int, int]:
    """Returns a code point and the offset after it. The point is MALFORMED unless it is in its shortest UTF-8."""
    size = _size_from_lead(text[at])
    if text[at] < _SPACE or 0x80 <= text[at] < 0xC0 or text[at] > 0xF4:
        return MALFORMED, at
    for following in range(at + 1, at + size):
        if text[following] & 0xC0 != 0x80:
            return MALFORMED, at
    point, after = read_point(text, at)
    return (point if _size_in_utf8(point) == size else MALFORMED), after


@inline
def read_point(text: Array, at: int) -> tuple[int, int]:
    """Returns a code point and the offset after it. The UTF-8 must already have been checked."""
    point = text[at] + 0
    if point < 0x80:
        return point, at + 1
    size = _size_from_lead(point)
    point &= 0x7F >> size
    for following in range(at + 1, at + size):
        point = point << 6 | text[following] & 0x3F
    return point, at + size


@inline
def _size_from_lead(lead: int) -> int:
    return 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)


@inline
def _size_in_utf8(point: int) -> int:
    return 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)


@inner
def _write_point(text: Array, at: int, point: int) -> int:
    size = _size_in_utf8(point)
    for following in range(at + size - 1, at, -1):
        text[following] = 0x80 | point & 0x3F
        point >>= 6
    text[at] = point if size == 1 else 0xFF00 >> size | point
    return at + size


@inner
def _read_escape(text: Array, at: int) -> tuple[int, int]:
    for letter, meaning in _ESCAPES:
        if text[at] == letter:
            return meaning, at + 1
    point = _read_hex_escape(text, at)
    if 0xD800 <= point < 0xDC00 and text[at + 5] == _BACKSLASH:
        low = _read_hex_escape(text, at + 6)
        if 0xDC00 <= low <= 0xDFFF:
            return 0x10000 + (point - 0xD800 << 10) + low - 0xDC00, at + 11
    return point, at + 5


@inner
def _read_hex_escape(text: Array, at: int) -> int:
    if text[at] != ord("u"):
        return MALFORMED
    point = 0
    for digit in range(at + 1, at + 5):
        letter = (text[digit] | LOWER_CASE) - ord("a")
        if not is_digit(text[digit]) and not 0 <= letter < 6:
            return MALFORMED
        point = point * 16 + (text[digit] - ZERO if is_digit(text[digit]) else letter + 10)
    return point


@inline
def _read_bare(text: Array, at: int, token: Record) -> int:
    """Reads a number, true, false or null."""
    token.start = at
    if text[at] > NINE:
        word = 0
        while ord("a") <= text[at] <= ord("z") and at - token.start < 6:
            word |= text[at] << 8 * (at - token.start)
            at += 1
        token.kind, token.end, token.hash = TRUE if word == _TRUE else FALSE if word == _FALSE else NULL, at, word
        return at if word in (_TRUE, _FALSE, _NULL) else MALFORMED
    at += text[at] == MINUS
    at = at + 1 if text[at] == ZERO else _read_digits(text, at)
    if at > 0 and text[at] == DOT:
        at = _read_digits(text, at + 1)
    if at > 0 and text[at] | LOWER_CASE == LOWER_E:
        at = _read_digits(text, at + 1 + (text[at + 1] in (MINUS, PLUS)))
    token.kind, token.end = NUMBER, at
    return at


@inline
def _read_digits(text: Array, at: int) -> int:
    start = at
    while is_digit(text[at]):
        at += 1
    return at if at > start else MALFORMED

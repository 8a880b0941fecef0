"""Reads events off the tape: checks each against the contract, and writes its rows and ads."""

from typing import NamedTuple

import numpy as np

from pipeline.config.limits import (
    MAX_ADS,
    MAX_EVENT_BYTES,
    MAX_ID_BYTES,
    MAX_POSITION,
    MAX_VALUES_PER_AD,
    MAX_VALUES_PER_REQUEST,
)
from pipeline.formats.container import record_type
from pipeline.ingest.flatten import TOO_LARGE, add_member, put_in_order
from pipeline.ingest.numbers import as_float, as_integer, as_time_ms, is_integer, read_decimal
from pipeline.ingest.tokeniser import (
    ARRAY,
    DOT,
    LOWER_CASE,
    LOWER_E,
    MALFORMED,
    MINUS,
    NULL,
    NUMBER,
    OBJECT,
    STRING,
    ZERO,
    is_digit,
    skip_space,
    tokenise,
)
from pipeline.ingest.words import add, hash_ignoring_case
from pipeline.native.hashing import FNV_START, absorb, combine, extend, hash_name, mix
from pipeline.native.kernels import Array, Record, inline, inner, kernel
from pipeline.times import QUOTED_EPOCH_DIGITS
from pipeline.types.ads import AMOUNTS, MAX_WORDS_BESIDE_FEATURES, NO_AD, NO_POSITION, write_ad, write_amount
from pipeline.types.base_features import (
    AD,
    AD_FEATURES,
    AD_ID,
    ADVERTISER,
    CATEGORY,
    CONTEXT,
    USER,
    USER_ID,
    hashed_feature,
)
from pipeline.types.events import ENGAGEMENTS, REQUESTS

MAX_WORDS_PER_REQUEST = MAX_VALUES_PER_REQUEST + MAX_ADS * MAX_WORDS_BESIDE_FEATURES

EVENT_MEMBERS = ("user_id", "request_id", "timestamp", "ads", "user", "context", "arm", "kind", "model", "ad_id")
AD_MEMBERS = ("ad_id", "advertiser_id", "position", "features", *AMOUNTS, "text", "topics", "keywords")
MEMBERS = (*EVENT_MEMBERS, *AD_MEMBERS[1:])
_USER_ID, _REQUEST_ID, _TIMESTAMP, _ADS, _USER, _CONTEXT, _ARM, _KIND, _MODEL, _AD_ID = range(10)
_ADVERTISER_ID, _POSITION, _FEATURES, _FIRST_AMOUNT = range(10, 14)
_TEXT, _TOPICS, _KEYWORDS = range(_FIRST_AMOUNT + len(AMOUNTS), len(MEMBERS))
_MEMBER_HASHES = np.array([hash_name(name) for name in MEMBERS])
_MEMBER_AT = np.zeros(512, np.int8)
"""By the low bits of a name's hash, which no two members share."""
_MEMBER_AT[_MEMBER_HASHES & len(_MEMBER_AT) - 1] = range(len(MEMBERS))
assert np.count_nonzero(_MEMBER_AT) == len(MEMBERS) - 1
_CLICK = hash_name("click")
_ABSENT = 0
_QUOTE = ord('"')

_RESPELLED_BYTES = 16
SPARE_BYTES = _RESPELLED_BYTES * len(MEMBERS)
"""The text ends with this much room, for the digits of ids that were written like 7.0 or 1e3."""

(
    VALID,
    EMPTY,
    TOO_LONG,
    NOT_JSON,
    TOO_NESTED,
    NOT_AN_OBJECT,
    MISSING,
    NOT_AN_ID,
    NOT_A_TIME,
    NOT_A_LIST,
    NOT_TEXT,
    NOT_A_POSITION,
    NOT_AN_AMOUNT,
    HUGE_NUMBER,
    TOO_MANY_ADS,
    TOO_MANY_VALUES,
    BEFORE_1970,
    IN_THE_FUTURE,
) = range(18)
WHOLE = -1
"""In place of a member or an ad's index: the fault is not in one."""

VERDICT = record_type(
    time="i8",
    user="i8",
    request="i8",
    # Where a request's first ad lies in the heap.
    place="i8",
    # Where the timestamp lies, if it is text. Python's own parser reads those.
    time_start="i4",
    time_end="i4",
    # Where an engagement's kind lies, or the model that a request to score asks for.
    label_start="i4",
    label_end="i4",
    rows="i4",
    fault="i4",
    member="i4",
    ad="i4",
)
"""One for each record."""

CURSOR = record_type(record="i8", rows="i8", words="i8")


class Workspace(NamedTuple):
    text: Array
    tape: Array
    event_members: Array
    """For each of MEMBERS, the token of its value."""
    ad_members: Array
    features: Array
    spare: Array
    rows: Array
    heap: Array
    cursor: Array


@kernel
def read_events(work: Workspace, starts: Array, ends: Array, stream: int, to_score: bool, verdicts: Array) -> None:
    """Reads on from the cursor until the records end, or the next might not fit. `to_score` makes some ids optional."""
    cursor = work.cursor[0]
    while cursor.record < len(starts):
        if cursor.rows + MAX_ADS > len(work.rows) or cursor.words + MAX_WORDS_PER_REQUEST > len(work.heap):
            return
        verdict = verdicts[cursor.record]
        verdict.member = verdict.ad = WHOLE
        rows, words = cursor.rows, cursor.words
        verdict.fault = _read_json(work, starts[cursor.record], ends[cursor.record])
        if verdict.fault == VALID:
            verdict.fault = _read_event(work, stream, to_score, verdict)
        if verdict.fault != VALID:
            cursor.rows, cursor.words = rows, words
        verdict.rows = cursor.rows - rows
        cursor.record += 1


@inline
def _read_json(work: Workspace, start: int, end: int) -> int:
    text = work.text
    if end - start > MAX_EVENT_BYTES:
        return TOO_LONG
    if text[start] == 0xEF and text[start + 1] == 0xBB and text[start + 2] == 0xBF:  # a byte-order mark
        start += 3
    if skip_space(text, start, end) == end:
        return EMPTY
    tokens = tokenise(text, start, end, work.tape)
    if tokens < 0:
        return NOT_JSON if tokens == MALFORMED else TOO_NESTED
    return VALID if work.tape[0].kind == OBJECT else NOT_AN_OBJECT


@inner
def _read_event(work: Workspace, stream: int, to_score: bool, verdict: Record) -> int:
    tape, members, cursor = work.tape, work.event_members, work.cursor[0]
    _find_members(tape, 0, members, _USER_ID, _AD_ID)
    for member in (_USER_ID, _REQUEST_ID, _TIMESTAMP, _ADS if stream == REQUESTS else _AD_ID):
        verdict.member = member
        if members[member] == _ABSENT:
            if not (to_score and member in (_REQUEST_ID, _TIMESTAMP)):
                return MISSING
        elif member == _TIMESTAMP:
            if not _read_time(work.text, tape[members[member]], verdict):
                return NOT_A_TIME
        elif member != _ADS and not _make_id(work.text, tape[members[member]], member):
            return NOT_AN_ID

    row = work.rows[cursor.rows]
    row.user = verdict.user = mix(tape[members[_USER_ID]].hash)
    row.request = combine(row.user, tape[members[_REQUEST_ID]].hash if members[_REQUEST_ID] != _ABSENT else 0)
    row.stream, row.first, verdict.request = stream, True, row.request
    verdict.member = _KIND if stream == ENGAGEMENTS else _MODEL
    label = members[verdict.member] if stream == ENGAGEMENTS or to_score else _ABSENT
    if label != _ABSENT:
        if tape[label].kind != STRING:
            return NOT_TEXT
        verdict.label_start, verdict.label_end = tape[label].start, tape[label].end
    if stream == REQUESTS:
        return _read_request(work, verdict)

    row.ad, row.place = combine(row.request, tape[members[_AD_ID]].hash), NO_AD
    row.digest = _CLICK if label == _ABSENT else hash_ignoring_case(work.text, tape[label])
    cursor.rows += 1
    return VALID


@inner
def _read_request(work: Workspace, verdict: Record) -> int:
    tape, members, cursor = work.tape, work.event_members, work.cursor[0]
    verdict.member = _ADS
    if tape[members[_ADS]].kind != ARRAY:
        return NOT_A_LIST
    verdict.member = _ARM
    if members[_ARM] != _ABSENT and not _make_id(work.text, tape[members[_ARM]], _ARM):
        return NOT_AN_ID
    work.features[0], shared = hashed_feature(USER_ID, CATEGORY, tape[members[_USER_ID]].hash), 1
    for member, scope in ((_USER, USER), (_CONTEXT, CONTEXT)):
        verdict.member = member
        shared = _add_object(work, members[member], scope, shared)
        if shared < 0:
            return -shared
    shared = put_in_order(work.features, shared, work.spare)

    first_row, first_word, values = cursor.rows, cursor.words, 0
    ad = members[_ADS] + 1
    while ad < tape[members[_ADS]].after:
        verdict.ad, verdict.member = cursor.rows - first_row, WHOLE
        if verdict.ad == MAX_ADS:
            return TOO_MANY_ADS
        count = _read_ad(work, ad, shared, verdict)
        if count < 0:
            return -count
        values += count
        if values > MAX_VALUES_PER_REQUEST:
            return TOO_MANY_VALUES
        fault = _write_ad(work, count, work.rows[first_row], verdict)
        if fault != VALID:
            return fault
        ad = tape[ad].after

    if cursor.rows == first_row:
        # No row points to it, but it keeps the ids of a request with no ads.
        for member in range(len(MEMBERS)):
            work.ad_members[member] = _ABSENT
        _write_ad(work, 0, work.rows[first_row], verdict)
        cursor.rows = first_row
    verdict.place = first_word

    digest = _digest_of(work.heap[first_word : cursor.words])
    for index in range(first_row, cursor.rows):
        work.rows[index].digest = mix(digest)
    verdict.ad = verdict.member = WHOLE
    return VALID


@inline
def _digest_of(words: Array) -> int:
    """A sum, so that the processor need not wait for one word's hash to start on the next."""
    total = 0
    for index in range(len(words)):
        spread = absorb(words[index] ^ words[index] >> 32, index)
        total += absorb(spread, spread >> 29)
    return total


@inner
def _read_ad(work: Workspace, ad: int, shared: int, verdict: Record) -> int:
    """Puts the ad's features after the `shared` ones of its request. Gives their number in all, or minus a fault."""
    tape, members = work.tape, work.ad_members
    if tape[ad].kind != OBJECT:
        return -NOT_AN_OBJECT
    _find_members(tape, ad, members, _AD_ID, _KEYWORDS)
    verdict.member = _AD_ID
    if members[_AD_ID] == _ABSENT:
        return -MISSING
    count = shared
    for member, field in ((_AD_ID, AD_ID), (_ADVERTISER_ID, ADVERTISER)):
        verdict.member = member
        if members[member] != _ABSENT:
            if not _make_id(work.text, tape[members[member]], member):
                return -NOT_AN_ID
            count = add(work.features, count, hashed_feature(field, CATEGORY, tape[members[member]].hash))
    for member in range(_TEXT, _KEYWORDS + 1):
        verdict.member = member
        if members[member] != _ABSENT:
            count = add_member(work.text, tape, members[member], AD, work.features, count)
            if count == TOO_LARGE:
                return -HUGE_NUMBER
    verdict.member = _FEATURES
    count = _add_object(work, members[_FEATURES], AD_FEATURES, count)
    return count if count < 0 else shared + put_in_order(work.features[shared:], count - shared, work.spare)


@inline
def _add_object(work: Workspace, index: int, scope: int, count: int) -> int:
    """The new count of features, or minus a fault."""
    if index != _ABSENT:
        if work.tape[index].kind != OBJECT:
            return -NOT_AN_OBJECT
        member = index + 2
        while member < work.tape[index].after:
            count = add_member(work.text, work.tape, member, scope, work.features, count)
            if count == TOO_LARGE:
                return -HUGE_NUMBER
            member = work.tape[member].after + 1
    return count if count <= MAX_VALUES_PER_AD else -TOO_MANY_VALUES


@inline
def _write_ad(work: Workspace, count: int, first_row: Record, verdict: Record) -> int:
    tape, members, cursor = work.tape, work.ad_members, work.cursor[0]
    out = work.heap[cursor.words :]
    position = NO_POSITION
    if members[_POSITION] != _ABSENT:
        verdict.member = _POSITION
        if tape[members[_POSITION]].kind != NUMBER:
            return NOT_A_POSITION
        number = read_decimal(work.text, tape[members[_POSITION]])
        if not is_integer(number, 9) or not 0 <= as_integer(number) <= MAX_POSITION:
            return NOT_A_POSITION
        position = as_integer(number)
    for member in range(_FIRST_AMOUNT, _TEXT):
        amount = np.nan
        if members[member] != _ABSENT:
            verdict.member, token = member, tape[members[member]]
            amount = as_float(read_decimal(work.text, token)) if token.kind == NUMBER else np.inf
            if np.isinf(amount):
                return NOT_AN_AMOUNT
        write_amount(out, member - _FIRST_AMOUNT, amount)
    event = work.event_members
    ids = _span(tape, event[_USER_ID]), _span(tape, event[_REQUEST_ID]), _span(tape, members[_AD_ID])
    size = write_ad(out, position, work.features[:count], work.text, (*ids, _span(tape, event[_ARM])))

    row = work.rows[cursor.rows]
    row.user, row.request, row.stream, row.first = first_row.user, first_row.request, REQUESTS, verdict.ad == 0
    row.ad, row.place = combine(row.request, tape[members[_AD_ID]].hash), cursor.words
    cursor.rows += 1
    cursor.words += size
    return VALID


@inline
def _span(tape: Array, index: int) -> tuple[int, int]:
    return (0, 0) if index == _ABSENT else (int(tape[index].start), int(tape[index].end))


@inline
def _find_members(tape: Array, index: int, members: Array, first: int, last: int) -> None:
    """Null is absent, and of two members with one name the last counts."""
    for member in range(first, last + 1):
        members[member] = _ABSENT
    value = index + 2
    while value < tape[index].after:
        name = tape[value - 1].hash
        member = _MEMBER_AT[name & len(_MEMBER_AT) - 1]
        if name == _MEMBER_HASHES[member]:
            members[member] = _ABSENT if tape[value].kind == NULL else value
        value = tape[value].after + 1


@inline
def _read_time(text: Array, token: Record, verdict: Record) -> bool:
    if token.kind == NUMBER or (token.kind == STRING and _is_epoch_time(text, token)):
        verdict.time = as_time_ms(read_decimal(text, token))
    elif token.kind == STRING:
        verdict.time_start, verdict.time_end = token.start, token.end
    return token.kind in (NUMBER, STRING)


@inner
def _is_epoch_time(text: Array, token: Record) -> bool:
    """Whether a string holds a number, with an optional fraction, that counts as a time since 1970."""
    point = token.end
    for at in range(token.start, token.end):
        if text[at] == DOT and point == token.end and at + 1 < token.end:
            point = at
        elif not is_digit(text[at]):
            return False
    if point - token.start not in QUOTED_EPOCH_DIGITS:
        return False
    # An escape leaves stale bytes after the text, which would be read as more of the number.
    text[token.end] = _QUOTE
    return True


@inline
def _make_id(text: Array, token: Record, member: int) -> bool:
    """Whether the token is an id. An integer is turned into the string of its digits."""
    if token.kind == NUMBER:
        _spell_out(text, token, member)
    return bool(token.kind == STRING and 1 <= token.end - token.start <= MAX_ID_BYTES)


@inner
def _spell_out(text: Array, token: Record, member: int) -> None:
    is_plain = not (text[token.start] == MINUS and text[token.start + 1] == ZERO)
    for byte in text[token.start : token.end]:
        is_plain &= byte != DOT and byte | LOWER_CASE != LOWER_E
    if is_plain or _respell_as_integer(text, token, member):
        token.kind, token.hash = STRING, extend(FNV_START, text, token.start, token.end)


@inner
def _respell_as_integer(text: Array, token: Record, member: int) -> bool:
    number = read_decimal(text, token)
    # Past 15 digits, a number in such a spelling has been through a float, which may have changed it.
    if not is_integer(number, _RESPELLED_BYTES - 1):
        return False
    token.start = token.end = len(text) - _RESPELLED_BYTES * member
    rest = abs(as_integer(number))
    while rest or token.start == token.end:
        token.start -= 1
        text[token.start] = ZERO + rest % 10
        rest //= 10
    if number.sign < 0:
        token.start -= 1
        text[token.start] = MINUS
    return True

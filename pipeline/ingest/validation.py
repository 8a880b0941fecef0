"""Validates tokenised JSON events, and writes them into columns.

Each record gets a verdict. A valid one also gets its rows in `Events`, with the keys by which the join matches them
(see `_set_request_keys`), and a request's ads are written to the heap. Functions that return a count return minus a
fault's code on failure.
"""

from typing import NamedTuple

import numpy as np

from pipeline.config.limits import (
    MAX_ADS,
    MAX_EVENT_BYTES,
    MAX_POSITION,
    MAX_VALUES_PER_AD,
    MAX_VALUES_PER_REQUEST,
)
from pipeline.formats.container import record_type
from pipeline.ingest.flatten import TOO_LARGE, add_member, sort_features
from pipeline.ingest.ids import RESPELLED_BYTES, make_id
from pipeline.ingest.numbers import as_float, as_integer, as_time_ms, is_integer, is_quoted_epoch, read_decimal
from pipeline.ingest.tokeniser import ARRAY, MALFORMED, NULL, NUMBER, OBJECT, STRING, skip_space, tokenise
from pipeline.ingest.words import add_feature, hash_ignoring_case
from pipeline.native.hashing import absorb, combine, hash_name, mix
from pipeline.native.kernels import Array, Record, inline, inner, kernel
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

# `ad_id` is a member of both a callback and an ad, so it ends one list and starts the other.
EVENT_MEMBERS = ("user_id", "request_id", "timestamp", "ads", "user", "context", "arm", "kind", "model", "ad_id")
AD_MEMBERS = ("ad_id", "advertiser_id", "position", "features", *AMOUNTS, "text", "topics", "keywords")
MEMBERS = (*EVENT_MEMBERS, *AD_MEMBERS[1:])
_USER_ID, _REQUEST_ID, _TIMESTAMP, _ADS, _USER, _CONTEXT, _ARM, _KIND, _MODEL, _AD_ID = range(len(EVENT_MEMBERS))
_ADVERTISER_ID, _POSITION, _FEATURES, _FIRST_AMOUNT, *_, _TEXT, _TOPICS, _KEYWORDS = range(_AD_ID + 1, len(MEMBERS))
_MEMBER_HASHES = np.array([hash_name(name) for name in MEMBERS])
_MEMBER_AT = np.zeros(512, np.int8)
"""Looks a member up by the low bits of its name's hash, which no two members share."""
_MEMBER_AT[_MEMBER_HASHES & len(_MEMBER_AT) - 1] = range(len(MEMBERS))
assert np.count_nonzero(_MEMBER_AT) == len(MEMBERS) - 1
_CLICK = hash_name("click")
_ABSENT = 0

SPARE_BYTES = RESPELLED_BYTES * len(MEMBERS)
"""The text must end with this much room, for `make_id`."""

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
"""Stands in for a member or an ad's index, when the fault is in the event as a whole."""

VERDICT = record_type(
    time="i8",
    user="i8",
    request="i8",
    # Where a request's first ad lies in the heap.
    place="i8",
    # Where the timestamp lies, if it is text. Those are parsed afterwards, in Python.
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
"""The result of validating one record."""

CURSOR = record_type(record="i8", rows="i8", words="i8")


class Workspace(NamedTuple):
    text: Array
    tape: Array
    event_members: Array
    """For each of MEMBERS, the index on the tape of its value."""
    ad_members: Array
    features: Array
    spare: Array
    rows: Array
    heap: Array
    cursor: Array


@kernel
def read_events(work: Workspace, starts: Array, ends: Array, stream: int, to_score: bool, verdicts: Array) -> None:
    """Validates records from the cursor on, until they end or the next one might not fit in the buffers."""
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
        elif member != _ADS and not make_id(work.text, tape[members[member]], member):
            return NOT_AN_ID

    row = work.rows[cursor.rows]
    _set_request_keys(row, tape, members)
    row.stream, row.first, verdict.user, verdict.request = stream, True, row.user, row.request
    verdict.member = _KIND if stream == ENGAGEMENTS else _MODEL
    label = members[verdict.member] if stream == ENGAGEMENTS or to_score else _ABSENT
    if label != _ABSENT:
        if tape[label].kind != STRING:
            return NOT_TEXT
        verdict.label_start, verdict.label_end = tape[label].start, tape[label].end
    if stream == REQUESTS:
        return _read_request(work, verdict)

    _set_ad_key(row, tape, members)
    row.place, row.digest = NO_AD, _CLICK if label == _ABSENT else hash_ignoring_case(work.text, tape[label])
    cursor.rows += 1
    return VALID


@inline
def _set_request_keys(row: Record, tape: Array, members: Array) -> None:
    """With `_set_ad_key`, derives the keys that match a callback to its ad. Both kinds of event go through these."""
    row.user = mix(tape[members[_USER_ID]].hash)
    row.request = combine(row.user, tape[members[_REQUEST_ID]].hash if members[_REQUEST_ID] != _ABSENT else 0)


@inline
def _set_ad_key(row: Record, tape: Array, members: Array) -> None:
    row.ad = combine(row.request, tape[members[_AD_ID]].hash)


@inner
def _read_request(work: Workspace, verdict: Record) -> int:
    tape, members, cursor = work.tape, work.event_members, work.cursor[0]
    verdict.member = _ADS
    if tape[members[_ADS]].kind != ARRAY:
        return NOT_A_LIST
    verdict.member = _ARM
    if members[_ARM] != _ABSENT and not make_id(work.text, tape[members[_ARM]], _ARM):
        return NOT_AN_ID
    work.features[0], shared = hashed_feature(USER_ID, CATEGORY, tape[members[_USER_ID]].hash), 1
    for member, scope in ((_USER, USER), (_CONTEXT, CONTEXT)):
        verdict.member = member
        shared = _add_object(work, members[member], scope, shared)
        if shared < 0:
            return -shared
    shared = sort_features(work.features, shared, work.spare)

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
        # A request with no ads still writes one, to keep its ids. No row points to it.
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
    """Hashes by summing, so that the processor need not wait for one word's hash to start on the next."""
    total = 0
    for index in range(len(words)):
        spread = absorb(words[index] ^ words[index] >> 32, index)
        total += absorb(spread, spread >> 29)
    return total


@inner
def _read_ad(work: Workspace, ad: int, shared: int, verdict: Record) -> int:
    """Puts the ad's features after the `shared` ones of its request, and returns their number in all."""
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
            if not make_id(work.text, tape[members[member]], member):
                return -NOT_AN_ID
            count = add_feature(work.features, count, hashed_feature(field, CATEGORY, tape[members[member]].hash))
    for member in range(_TEXT, _KEYWORDS + 1):
        verdict.member = member
        if members[member] != _ABSENT:
            count = add_member(work.text, tape, members[member], AD, work.features, count)
            if count == TOO_LARGE:
                return -HUGE_NUMBER
    verdict.member = _FEATURES
    count = _add_object(work, members[_FEATURES], AD_FEATURES, count)
    return count if count < 0 else shared + sort_features(work.features[shared:], count - shared, work.spare)


@inline
def _add_object(work: Workspace, index: int, scope: int, count: int) -> int:
    """Adds the features of an object's members, and returns the new count."""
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
    row.place = cursor.words
    _set_ad_key(row, tape, members)
    cursor.rows += 1
    cursor.words += size
    return VALID


@inline
def _span(tape: Array, index: int) -> tuple[int, int]:
    return (0, 0) if index == _ABSENT else (int(tape[index].start), int(tape[index].end))


@inline
def _find_members(tape: Array, index: int, members: Array, first: int, last: int) -> None:
    """Finds the value of each known member of an object. Null is absent, and of two with one name the last counts."""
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
    if token.kind == NUMBER or (token.kind == STRING and is_quoted_epoch(text, token)):
        verdict.time = as_time_ms(read_decimal(text, token))
    elif token.kind == STRING:
        verdict.time_start, verdict.time_end = token.start, token.end
    return token.kind in (NUMBER, STRING)

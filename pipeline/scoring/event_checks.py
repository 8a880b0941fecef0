"""Validates the events that a caller sends, so that nothing that ingest would reject is written to Kafka."""

import codecs
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pipeline.ingest.parse import parse
from pipeline.ingest.projection import UNREADABLE, read_items
from pipeline.ingest.rejections import explain
from pipeline.ingest.validation import VALID
from pipeline.native.kernels import Array
from pipeline.scoring.scores import BadRequest
from pipeline.types.raw_records import RawRecords

MAX_CALLBACKS = 1000
"""The most that one HTTP call may hold."""

_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


class TooManyCallbacks(BadRequest):
    pass


class CheckedEvents(NamedTuple):
    lines: list[bytes]
    users: Array
    """A hash of each line's user."""


class _Timed(msgspec.Struct):
    timestamp: Any = None


_read_time = msgspec.json.Decoder(_Timed).decode


def check_callbacks(body: bytes, stream: int, now_ms: int) -> CheckedEvents:
    """Checks a body that holds one callback, or a list of them."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if not body.lstrip().startswith(b"["):
        return check_events([body], stream, now_ms, listed=False)
    try:
        items = read_items(body)
    except UNREADABLE as error:
        raise BadRequest(f"the list is not valid JSON: {error}.") from None
    if len(items) > MAX_CALLBACKS:
        raise TooManyCallbacks(f"the list has more than {MAX_CALLBACKS:,} items. Send them in several calls.")
    return check_events([bytes(item) for item in items], stream, now_ms, listed=True)


def check_events(texts: Sequence[bytes], stream: int, now_ms: int, *, listed: bool) -> CheckedEvents:
    """Accepts all the events or none. Their text is kept so that ids stay exact, and `now_ms` is the default time."""
    lines = [_stamped(text.removeprefix(codecs.BOM_UTF8), now_ms) for text in texts]
    users = np.empty(len(lines), np.int64)
    for parsed in parse(RawRecords.of(lines), stream, now_ms):
        verdicts = parsed.verdicts
        for index in np.flatnonzero(verdicts["fault"] != VALID)[:1].tolist():
            reason = explain(verdicts[index], lines[parsed.first + index]).text
            raise BadRequest(f"item {parsed.first + index}: {reason}" if listed else reason)
        users[parsed.first : parsed.first + len(verdicts)] = verdicts["user"]
    return CheckedEvents([line.translate(_ON_ONE_LINE) for line in lines], users)


def _stamped(text: bytes, now_ms: int) -> bytes:
    # If the text is not a JSON object, the parser will say why.
    with suppress(*UNREADABLE):
        if _read_time(text).timestamp is None:
            members = text.strip()[1:-1].strip()
            # It goes last, because there may be a null timestamp, and of two members with one name the last counts.
            return b'{%b%b"timestamp":%d}' % (members, b"," if members else b"", now_ms)
    return text

"""Parses many JSON events at once, into columns.

The base features that it writes depend on no model's settings, so all models share one stream, and a change of features
needs no reset of topics or state.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import orjson

from pipeline.config.limits import MAX_ADS, MAX_AHEAD_MS, MAX_EVENT_BYTES, MAX_TIME_MS, MAX_VALUES_PER_AD
from pipeline.formats.container import join_rows, take_rows
from pipeline.ingest.tokeniser import TOKEN
from pipeline.ingest.validation import (
    BEFORE_1970,
    CURSOR,
    IN_THE_FUTURE,
    MAX_WORDS_PER_REQUEST,
    MEMBERS,
    NOT_A_TIME,
    SPARE_BYTES,
    VALID,
    VERDICT,
    Workspace,
    read_events,
)
from pipeline.native.intrinsics import LANES
from pipeline.native.kernels import Array, Record
from pipeline.times import parse_rfc_3339
from pipeline.types.ads import WORD, arms_of
from pipeline.types.events import ENGAGEMENTS, EVENT, Events
from pipeline.types.raw_records import RawRecords

_TIMESTAMP = MEMBERS.index("timestamp")
_PADDING = b"\n" * (1 + SPARE_BYTES)


class RequestColumns(NamedTuple):
    """Requests in columns, with a row for each record. `user` and `request` are the keys of `EVENT`."""

    time: Array
    user: Array
    request: Array
    ads: Array
    """The number of ads."""
    arm: Array
    """An index into `arms`, in which "" stands for no arm."""
    arms: list[str]


class Parsed(NamedTuple):
    first: int
    """The index of the record that the first verdict is for."""
    verdicts: Array
    events: Events
    """The events of the valid records, in order."""
    text: bytearray
    """The records, with their strings unescaped. Verdicts hold offsets into it."""

    def events_of(self, wanted: Array) -> Events:
        """Returns the events of the valid records that `wanted` flags. It has a flag for each verdict."""
        kept = np.repeat(wanted, self.verdicts["rows"])
        return self.events if kept.all() else Events(take_rows(self.events.rows, kept), self.events.heap)

    def requests_table(self, wanted: Array) -> RequestColumns:
        """Returns a row for each wanted request. Unlike `events_of`, it includes the requests with no ads."""
        verdicts = take_rows(self.verdicts, wanted)
        columns = (np.ascontiguousarray(verdicts[name]) for name in ("time", "user", "request", "rows"))
        time, user, request, ads = columns
        return RequestColumns(time, user, request, ads, *arms_of(self.events.heap, verdicts["place"]))

    def label(self, verdict: Record) -> str | None:
        """Returns an engagement's kind, or the model that a request to score asks for."""
        return self.text[verdict["label_start"] : verdict["label_end"]].decode() if verdict["label_end"] else None


def parse(texts: RawRecords, stream: int, written_ms: Array | int, *, to_score: bool = False) -> Iterator[Parsed]:
    """Parses a batch. It yields one part, or several if the ads have too many features for one buffer.

    `written_ms` is each record's Kafka timestamp, or the current time. `to_score` makes the request's id and timestamp
    optional.
    """
    count, text = len(texts.starts), bytearray().join([texts.data, _PADDING])
    np.frombuffer(text, np.uint8)[texts.ends] = ord("\n")
    verdicts, cursor = np.zeros(count, VERDICT), np.zeros(1, CURSOR)
    longest = min(int((texts.ends - texts.starts).max(initial=0)), MAX_EVENT_BYTES)
    while (first := int(cursor["record"][0])) < count:
        cursor["rows"] = cursor["words"] = 0
        work = Workspace(
            text=np.frombuffer(text, np.uint8),
            tape=np.empty(longest + 2, TOKEN),
            event_members=np.empty(len(MEMBERS), np.int64),
            ad_members=np.empty(len(MEMBERS), np.int64),
            features=np.empty(MAX_VALUES_PER_AD + LANES, WORD),
            spare=np.empty(MAX_VALUES_PER_AD, WORD),
            rows=np.empty(MAX_ADS + count + len(text) // 128, EVENT),
            heap=np.empty(MAX_WORDS_PER_REQUEST + len(text) // 4, WORD),
            cursor=cursor,
        )
        read_events(work, texts.starts, texts.ends, stream, to_score, verdicts)
        last, rows, words = cursor[0].item()
        part = Parsed(
            first, verdicts[first:last], Events(_start_of(work.rows, rows), _start_of(work.heap, words)), text
        )
        yield _with_times(part, written_ms if isinstance(written_ms, int) else written_ms[first:last])


def kind_digests(kinds: Iterable[str]) -> Array:
    """Returns the `digest` that an engagement of each kind has."""
    examples = [{"user_id": 0, "request_id": 0, "ad_id": 0, "timestamp": 0, "kind": kind} for kind in kinds]
    (parsed,) = parse(RawRecords.of([orjson.dumps(example) for example in examples]), ENGAGEMENTS, 0)
    digests: Array = parsed.events.rows["digest"].copy()
    return digests


def _start_of(buffer: Array, size: int) -> Array:
    """Copies a small prefix, since a view keeps the whole buffer alive and a caller may keep thousands of parts."""
    return buffer[:size] if 16 * size > len(buffer) else join_rows([buffer[:size]], buffer.dtype)


def _with_times(part: Parsed, written_ms: Array | int) -> Parsed:
    """Parses the timestamps that are text, and rejects the events whose times are out of range."""
    verdicts = part.verdicts
    faults, times = verdicts["fault"], verdicts["time"]
    was_valid = faults == VALID
    textual = np.flatnonzero(was_valid & (verdicts["time_end"] > 0))
    if len(textual):
        spans = zip(verdicts["time_start"][textual].tolist(), verdicts["time_end"][textual].tolist(), strict=True)
        found = [parse_rfc_3339(part.text[start:end].decode()) for start, end in spans]
        times[textual] = [time or 0 for time in found]
        faults[textual[[time is None for time in found]]] = NOT_A_TIME
    faults[was_valid & (times < 0)] = BEFORE_1970
    faults[was_valid & ((times - MAX_AHEAD_MS > written_ms) | (times > MAX_TIME_MS))] = IN_THE_FUTURE
    part.events.rows["time"] = np.repeat(times, verdicts["rows"])

    mistimed = was_valid & (faults != VALID)
    if mistimed.any():
        part = part._replace(events=part.events_of(~mistimed))
        verdicts["member"][mistimed], verdicts["rows"][mistimed] = _TIMESTAMP, 0
    return part

"""Says why a record was rejected."""

import codecs
from typing import NamedTuple

import msgspec
import orjson

from pipeline.config.limits import (
    MAX_ADS,
    MAX_DEPTH,
    MAX_EVENT_BYTES,
    MAX_ID_BYTES,
    MAX_POSITION,
    MAX_VALUES_PER_AD,
    MAX_VALUES_PER_REQUEST,
)
from pipeline.ingest import validation as faults
from pipeline.ingest.projection import read_items, read_members
from pipeline.ingest.schema_registry import binary_format, payload
from pipeline.ingest.validation import MEMBERS, NOT_JSON, WHOLE
from pipeline.native.kernels import Record

_SHOWN_CHARACTERS = 60
_BINARY = (
    "the record looks like {}, and pctr reads only JSON. "
    "Convert it first, or have its producer use the JSON Schema serializer."
)

_WORDING = {
    faults.EMPTY: ("empty", "the record is empty."),
    faults.TOO_LONG: (
        "too_long",
        f"the event is longer than {MAX_EVENT_BYTES:,} bytes. Send its ads in several records.",
    ),
    faults.NOT_JSON: ("not_json", "not valid JSON{syntax}."),
    faults.TOO_NESTED: ("too_nested", f"the event is nested more than {MAX_DEPTH} deep."),
    faults.NOT_AN_OBJECT: ("not_an_object", "{subject} is not a JSON object."),
    faults.MISSING: ("missing", "{place} is missing."),
    faults.NOT_AN_ID: ("not_an_id", f"{{subject}} is not an id. Use text or an integer, of 1 to {MAX_ID_BYTES} bytes."),
    faults.NOT_A_TIME: ("not_a_time", "{subject} is not a time. Use milliseconds since 1970, or RFC 3339."),
    faults.NOT_A_LIST: ("not_a_list", "{subject} is not a list."),
    faults.NOT_TEXT: ("not_text", "{subject} is not text."),
    faults.NOT_A_POSITION: ("not_a_position", f"{{subject}} is not a whole number from 0 to {MAX_POSITION:,}."),
    faults.NOT_AN_AMOUNT: ("not_a_number", "{subject} is not a finite number."),
    faults.HUGE_NUMBER: ("huge_number", "{place} holds a number too large for a 64-bit float."),
    faults.TOO_MANY_ADS: ("too_many_ads", f"the request has more than {MAX_ADS:,} ads."),
    faults.TOO_MANY_VALUES: (
        "too_many_features",
        f"too many feature values. With its user and context an ad may have {MAX_VALUES_PER_AD:,}, "
        f"and the ads of a request {MAX_VALUES_PER_REQUEST:,} together.",
    ),
    faults.BEFORE_1970: ("before_1970", "{subject} is before 1970."),
    faults.IN_THE_FUTURE: ("in_the_future", "{subject} is more than an hour in the future. Check the sender's clock."),
}
"""Each fault's code and message. `place` is the field, and `subject` is the field followed by its value."""


class Reason(NamedTuple):
    """Why a record was rejected. The text is built on demand, since a report shows few of a million rejections."""

    fault: int
    member: int
    ad: int
    record: bytes
    place: str | None = None
    """The sender's name for the field, if a mapping renamed it."""
    note: str = ""

    @property
    def code(self) -> str:
        """The kind of fault and the field, such as "missing:user_id". There are few, so they can be counted."""
        if self.fault == NOT_JSON and (binary := binary_format(self.record)):
            return binary[0]
        code, _ = _WORDING[self.fault]
        return code if self.member == WHOLE else f"{code}:{MEMBERS[self.member]}"

    @property
    def text(self) -> str:
        if self.fault == NOT_JSON and (binary := binary_format(self.record)):
            return _BINARY.format(binary[1])
        _, wording = _WORDING[self.fault]
        path: list[str | int] = [] if self.ad == WHOLE else ["ads", self.ad]
        if self.member != WHOLE:
            path.append(MEMBERS[self.member])
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
        record = payload(self.record).removeprefix(codecs.BOM_UTF8)
        place = self.place or place or "the event"
        text = wording.format(
            place=place,
            subject=f"{place} {_value_at(record, path)}" if "{subject}" in wording else "",
            syntax=_syntax_error(record) if "{syntax}" in wording else "",
        )
        return text + self.note


def explain(verdict: Record, record: bytes) -> Reason:
    return Reason(int(verdict["fault"]), int(verdict["member"]), int(verdict["ad"]), record)


def _value_at(record: bytes, path: list[str | int]) -> str:
    """Returns the value at a path as the sender wrote it, on one short line."""
    found = msgspec.json.decode(record, type=msgspec.Raw)
    for step in path:
        found = read_items(found)[step] if isinstance(step, int) else read_members(found)[step]
    shown = " ".join(line.strip() for line in bytes(found).decode().splitlines())
    return shown if len(shown) <= _SHOWN_CHARACTERS else shown[:_SHOWN_CHARACTERS] + "..."


def _syntax_error(record: bytes) -> str:
    try:
        orjson.loads(record.decode())
    except UnicodeDecodeError:
        return ": it is not UTF-8"
    except orjson.JSONDecodeError as error:
        return f": {error.msg}, at character {error.pos + 1}"
    return ""

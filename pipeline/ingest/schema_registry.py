"""Turns records from their wire format into JSON, and recognises the formats that pctr cannot read.

Confluent's Schema Registry puts a header before each record: byte 0 and a 4-byte id, or byte 1 and a 16-byte GUID. JSON
can be read without its schema, so the header is skipped. Avro and Protobuf cannot, so they are rejected by name.
"""

import codecs
from contextlib import suppress

import numpy as np

from pipeline.types.raw_records import RawRecords

_HEADER_BYTES = {0: 5, 1: 17}
_AVRO_FILE, _AVRO_OBJECT = b"Obj\x01", b"\xc3\x01"
_OPEN_OBJECT = ord("{")
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
"""Protobuf's wire types."""
_MOST_FIELDS_CHECKED = 100
_MOST_NESTING = 3
_HIGHEST_LIKELY_FIELD = 20_000


def as_json(texts: RawRecords) -> RawRecords:
    """Returns the records without any header or byte-order mark. One that is not JSON is left to be rejected."""
    data, starts = np.frombuffer(texts.data, np.uint8), texts.starts
    if not len(data) or ((firsts := data.take(starts, mode="clip")) == _OPEN_OBJECT).all():
        return texts
    sizes, skipped = texts.ends - starts, np.zeros_like(starts)
    for magic, size in _HEADER_BYTES.items():
        skipped[(firsts == magic) & (sizes > size) & (data.take(starts + size, mode="clip") == _OPEN_OBJECT)] = size
    marks = [data.take(starts + at, mode="clip") == byte for at, byte in enumerate(codecs.BOM_UTF8)]
    skipped[np.all(marks, axis=0) & (sizes >= len(marks))] = len(marks)
    return texts._replace(starts=starts + skipped)


def payload(record: bytes) -> bytes:
    """Returns what follows the header, if there is one. JSON in UTF-16 also starts with a zero, but has no header."""
    size = _HEADER_BYTES.get(record[0], 0) if record and not record.startswith(b"\0{\0") else 0
    return record[size:] or record


def binary_format(record: bytes) -> tuple[str, str] | None:
    """Returns "avro" or "protobuf" and a description, if a record that is not JSON seems to be either."""
    if record.startswith(_AVRO_FILE):
        return "avro", "an Avro container file"
    if record.startswith(_AVRO_OBJECT):
        return "avro", "Avro, in its single-object encoding"
    body = payload(record)
    if len(body) == len(record) or body[:1] + body[1:].lstrip()[:1] == b'{"':
        return None
    schema = f" (schema id {int.from_bytes(record[1:5], 'big')})" if record[0] == 0 else ""
    name = "Protobuf" if _is_protobuf(body) else "Avro"
    return name.lower(), f"{name}, framed by a Schema Registry{schema}"


def _is_protobuf(body: bytes) -> bool:
    """Guesses without the registry: Protobuf is a list of message indices, and then fields that fit exactly."""
    with suppress(IndexError, KeyError):
        zigzag_count, at = _varint(body, 0)
        if zigzag_count % 2 or zigzag_count > 2 * _MOST_NESTING:
            return False
        for _ in range(zigzag_count // 2):
            zigzag_index, at = _varint(body, at)
            if zigzag_index % 2:
                return False
        for _ in range(_MOST_FIELDS_CHECKED):
            tag, at = _varint(body, at)
            if not 0 < tag >> 3 <= _HIGHEST_LIKELY_FIELD:
                return False
            if tag & 7 in (_VARINT, _SIZED):
                value, at = _varint(body, at)
                at += value if tag & 7 == _SIZED else 0
            else:
                at += _FIXED_BYTES[tag & 7]
            if at >= len(body):
                return at == len(body)
        return True
    return False


def _varint(body: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (body[at + index] & 0x7F) << 7 * index
        if body[at + index] < 0x80:
            return value, at + index + 1
    raise IndexError

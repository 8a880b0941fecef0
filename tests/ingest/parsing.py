"""Writes events, and shows what the parser makes of them."""

import json

from pipeline.ingest.parse import parse
from pipeline.ingest.rejections import explain
from pipeline.ingest.validation import VALID
from pipeline.types.ads import base_features, ids_of
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords

NOW_MS = 1_790_000_000_000
OMIT = object()


class Raw(str):
    """JSON that goes into an event as it is spelled."""


def spell(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{spell(key)}:{spell(item)}" for key, item in value.items() if item is not OMIT) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(spell, value)) + "]"
    return value if isinstance(value, Raw) else json.dumps(value, ensure_ascii=False)


def request(ad=(), **members):
    """Returns a request with one ad, which also has the members in `ad`."""
    event = {"request_id": "r1", "user_id": "u1", "timestamp": NOW_MS, "ads": [{"ad_id": "a1", **dict(ad)}]}
    return spell(event | members).encode()


def callback(**members):
    return spell({"request_id": "r1", "user_id": "u1", "ad_id": "a1", "timestamp": NOW_MS} | members).encode()


def dense_request(ads, values_each, **members):
    """Each ad has two values for the user's id and its own, and shares the rest."""
    return request(user={"bag": [0] * (values_each - 2)}, ads=[{"ad_id": ad} for ad in range(ads)], **members)


def parse_one(record, stream=REQUESTS, written_ms=NOW_MS):
    (parsed,) = parse(RawRecords.of([record]), stream, written_ms)
    return parsed


def reason_for(record, stream=REQUESTS, written_ms=NOW_MS):
    """Returns why the record is rejected, or None if it is valid."""
    verdict = parse_one(record, stream, written_ms).verdicts[0]
    return None if verdict["fault"] == VALID else explain(verdict, record)


def events_of(record, stream=REQUESTS, written_ms=NOW_MS):
    parsed = parse_one(record, stream, written_ms)
    assert parsed.verdicts["fault"][0] == VALID, explain(parsed.verdicts[0], record).text
    return parsed.events


def content(record, stream=REQUESTS):
    """Returns everything that the parser makes of a valid record."""
    rows, heap = events_of(record, stream)
    return rows.tolist(), heap.tolist()


def ids(record):
    """The first ad's user_id, request_id and ad_id."""
    rows, heap = events_of(record)
    return tuple(column[0] for column in ids_of(heap, rows["place"]))


def features(ad=(), **members):
    """The base features of a request's one ad, less those of its ids."""

    def all_features(record):
        rows, heap = events_of(record)
        return base_features(heap, rows["place"])[0].tolist()

    of_ids = all_features(request())
    return [word for word in all_features(request(ad, **members)) if word not in of_ids]

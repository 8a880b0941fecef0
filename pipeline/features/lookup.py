"""What the parser makes of a given value. Asking it is the only way to a hash that cannot disagree with it."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.ads import HEADER_WORDS, TEXT_SIZES, WORD
from pipeline.events import REQUESTS
from pipeline.features.base import AD, AD_FEATURES, CONTEXT, USER, USER_ID
from pipeline.features.names import Field
from pipeline.features.parse import Parsed, Texts, parse
from pipeline.kernels import Array
from pipeline.times import FOREVER


def base_features(heap: Array, places: Array) -> tuple[Array, Array]:
    """Those of all these ads, and for each feature the index of its ad."""
    counts = heap[places] >> 16 & 0xFFFF
    ads = np.repeat(np.arange(len(places)), counts)
    return heap[np.arange(len(ads)) + (places + HEADER_WORDS - (np.cumsum(counts) - counts))[ads]], ads


def positions(heap: Array, places: Array) -> Array:
    """Of these ads, with NO_POSITION for one that has none."""
    found: Array = (heap[places] >> 32) - 1
    return found


def text_edges(heap: Array, places: Array) -> Array:
    """Five rows: at which byte of the heap these ads' user_id, request_id, ad_id and arm start, and the last ends."""
    start = 8 * (places.astype(np.int64) + HEADER_WORDS + (heap[places] >> 16 & 0xFFFF))
    return np.cumsum([start, *(heap[places + TEXT_SIZES] >> shift & 0xFFFF for shift in range(0, 64, 16))], axis=0)


def features_by_record(parsed: Parsed) -> tuple[Array, Array]:
    """The base features of every ad, and for each feature the index of its request among the texts."""
    features, ads = base_features(parsed.events.heap, parsed.events.rows["place"])
    return features, parsed.first + np.repeat(np.arange(len(parsed.verdicts)), parsed.verdicts["rows"])[ads]


def features_of_values(field: Field, values: Sequence[Any]) -> tuple[Array, Array]:
    """The base features that the values give in this field, and for each feature the index of its value."""
    texts = Texts.of([json.dumps(_request_with(field, value)).encode() for value in values])
    features, indices = [np.empty(0, WORD)], [np.empty(0, np.int64)]
    for parsed in parse(texts, REQUESTS, FOREVER - 1, to_score=True):
        found, records = features_by_record(parsed)
        wanted = found >> 34 == field.key
        features.append(found[wanted])
        indices.append(records[wanted])
    return np.concatenate(features), np.concatenate(indices)


def _request_with(field: Field, value: Any) -> dict[str, Any]:
    ad: dict[str, Any] = {"ad_id": 0}
    request: dict[str, Any] = {"user_id": 0, "ads": [ad]}
    if field.key == USER_ID:
        request["user_id"] = value
    elif field.scope == AD:
        member, dot, rest = field.member.partition(".")
        ad[member] = {rest: value} if dot else value
    elif field.scope == AD_FEATURES:
        ad["features"] = {field.member: value}
    else:
        request[{USER: "user", CONTEXT: "context"}[field.scope]] = {field.member: value}
    return request

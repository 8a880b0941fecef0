"""Finds the base features of given values by running the parser on them, so that the hashes cannot disagree with it."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.features.field_names import Field
from pipeline.ingest.parse import Parsed, parse
from pipeline.native.kernels import Array
from pipeline.times import FOREVER
from pipeline.types.ads import WORD, base_features
from pipeline.types.base_features import AD, AD_FEATURES, CONTEXT, USER, USER_ID
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords


def features_by_record(parsed: Parsed) -> tuple[Array, Array]:
    """Returns the base features of every ad, and for each feature the index of its request among the texts."""
    features, ads = base_features(parsed.events.heap, parsed.events.rows["place"])
    return features, parsed.first + np.repeat(np.arange(len(parsed.verdicts)), parsed.verdicts["rows"])[ads]


def features_of_values(field: Field, values: Sequence[Any]) -> tuple[Array, Array]:
    """Returns the base features that the values give in this field, and for each feature the index of its value."""
    texts = RawRecords.of([json.dumps(_request_with(field, value)).encode() for value in values])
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

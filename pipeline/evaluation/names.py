"""Recovers the field names and values behind the hashes in base features, from the requests that had them."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from pipeline.features.field_names import AD_BAGS, CONTRACT_NAMES, Field, key_of
from pipeline.features.lookup import features_by_record, features_of_values
from pipeline.ingest.parse import parse
from pipeline.native.kernels import Array
from pipeline.times import FOREVER
from pipeline.types.base_features import (
    AD,
    AD_FEATURES,
    CONTEXT,
    INTEGER,
    POSTS,
    REAL,
    TEXT,
    USER,
    VALUE_MASK,
    type_of,
)
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords

_MOST_FIELDS = 20_000
_MOST_VALUES = 100_000


class Names:
    """Learns from the requests that it sees. Only a record that holds something new is decoded in Python.

    Past its limits it learns no more, and answers with the hash.
    """

    def __init__(self, values_of: Iterable[str] | None = (), but: Iterable[str] = ()) -> None:
        """It learns the values of the fields in `values_of` or, with None, of every field that is not in `but`."""
        self.fields = dict(CONTRACT_NAMES)
        """Each field's full name, by its key."""
        self._chosen = None if values_of is None else {key_of(name) for name in values_of}
        self._passed_over = [key_of(name) for name in but]
        self.values: dict[int, str] = {}
        """Each base feature's text."""
        self._met_fields = self._met_values = np.empty(0, np.int64)

    def see(self, requests: RawRecords) -> None:
        """Learns from a batch of requests, and skips those that are invalid."""
        for parsed in parse(requests, REQUESTS, FOREVER - 1, to_score=True):
            features, records = features_by_record(parsed)
            keys = features >> 34
            self._met_fields, for_fields = _meet(self._met_fields, keys, records, _MOST_FIELDS)
            wanted = ~np.isin(features >> 32 & 3, (INTEGER, REAL))
            for key in self._passed_over:
                wanted &= keys != key
            if self._chosen is not None:
                wanted &= np.isin(keys, list(self._chosen))
            self._met_values, for_values = _meet(self._met_values, features[wanted], records[wanted], _MOST_VALUES)
            self._decode(requests.record(index) for index in np.union1d(for_fields, for_values).tolist())

    @property
    def seen(self) -> dict[int, str]:
        """Returns the fields that some ad had."""
        return {key: self.field(key) for key in self._met_fields.tolist()}

    def field(self, key: int) -> str:
        return self.fields.get(key, f"field #{key:08x}")

    def value(self, feature: int) -> str:
        """Returns a base feature's value as text. A label or a word is spelled as it was first seen."""
        bits = np.uint32(feature & VALUE_MASK)
        if type_of(feature) == INTEGER:
            return str(bits.view(np.int32))
        if type_of(feature) == REAL:
            return str(bits.view(np.float32))
        return self.values.get(feature, f"#{bits:08x}")

    def _decode(self, records: Iterable[bytes]) -> None:
        values: dict[Field, dict[str, Any]] = defaultdict(dict)
        for record in records:
            for field, value in _leaves_of_request(json.loads(record, parse_int=_integer)):
                values[field][json.dumps(value)] = value
        for field, distinct in values.items():
            key = field.key
            if len(self.fields) < _MOST_FIELDS:
                self.fields.setdefault(key, field.name)
            if key not in self._passed_over and (self._chosen is None or key in self._chosen):
                self._spell(field, _words(distinct.values()) if key in (TEXT, POSTS) else list(distinct.values()))

    def _spell(self, field: Field, values: list[Any]) -> None:
        features, indices = features_of_values(field, values)
        met = np.isin(features, self._met_values)
        for feature, index in zip(features[met].tolist(), indices[met].tolist(), strict=True):
            value = values[index]
            self.values.setdefault(feature, value if isinstance(value, str) else json.dumps(value))


def _meet(met: Array, found: Array, records: Array, limit: int) -> tuple[Array, Array]:
    """Returns all the keys seen so far, up to `limit`, and the record in which each new one first came."""
    if len(met) >= limit:
        return met, records[:0]
    is_new = ~np.isin(found, met)
    new, firsts = np.unique(found[is_new], return_index=True)
    earliest = np.argsort(firsts)[: limit - len(met)]
    return np.union1d(met, new[earliest]), records[is_new][firsts[earliest]]


def _integer(digits: str) -> int | float:
    """Python refuses an integer of thousands of digits, which a valid request may hold in a field that is ignored."""
    return int(digits) if len(digits) < 640 else float(digits)


def _leaves_of_request(request: dict[str, Any]) -> Iterator[tuple[Field, Any]]:
    yield Field.named("user_id"), request["user_id"]
    objects = [(USER, request.get("user")), (CONTEXT, request.get("context"))]
    for ad in request["ads"]:
        own = {member: ad.get(member) for member in ("ad_id", "advertiser_id", *AD_BAGS)}
        objects += (AD, own), (AD_FEATURES, ad.get("features"))
    for scope, members in objects:
        for member, value in (members or {}).items():
            yield from _leaves(Field(scope, member), value)


def _leaves(field: Field, value: Any) -> Iterator[tuple[Field, Any]]:
    if isinstance(value, dict):
        is_prose = field.key in (TEXT, POSTS)
        for member, inner in value.items():
            yield from _leaves(field if is_prose else Field(field.scope, f"{field.member}.{member}"), inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(field, inner)
    elif value is not None:
        yield field, value


def _words(values: Iterable[Any]) -> list[Any]:
    """Returns every candidate word, shortest first, so that a hash is first found in the text of that word alone."""
    others, pieces = [], {}
    for value in values:
        if not isinstance(value, str):
            others.append(value)
            continue
        runs = ["".join(run) for _, run in groupby(value, lambda letter: unicodedata.category(letter)[0] in "LMN")]
        # Where a script has no spaces, a word is a character or two, and ends any word of another script.
        runs += ["".join(run) for whole in runs for _, run in groupby(whole, lambda letter: letter < "\u0e00")]
        pairs = [first + second for first, second in pairwise(value) if min(first, second) >= "\u0e00"]
        pieces.update(dict.fromkeys([*runs, *pairs, *(letter for letter in value if letter >= "\u0e00")]))
    return others + sorted(pieces, key=len)

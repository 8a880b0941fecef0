"""A bounded sample of one stream's events. It is chosen by a hash of the ids, so copies of an event stay together."""

import codecs
import json
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.ingest.step import IngestedEvents
from pipeline.times import FOREVER, NEVER

MOST_ADS = 5000
_MOST_COPIES = 8


class Ids(NamedTuple):
    user_id: str
    request_id: str
    ad_id: str


class SampledEvent(NamedTuple):
    ids: Ids
    """For a request, `ad_id` is left empty."""
    time_ms: int
    place: str


class _RawIds(msgspec.Struct):
    user_id: msgspec.Raw
    request_id: msgspec.Raw
    ad_id: msgspec.Raw = msgspec.Raw(b'""')


_read_ids = msgspec.json.Decoder(_RawIds).decode


class Sample:
    def __init__(self, *, of_callbacks: bool) -> None:
        self._of_callbacks = of_callbacks
        self._keys = np.empty(0, np.int64)
        self._copies: dict[int, list[SampledEvent]] = {}
        self.population, self.first_ms, self.last_ms = 0, FOREVER, NEVER
        """These cover all the events that reach the join, whether or not they are sampled."""

    def add(self, ingested: IngestedEvents, place: Callable[[int], str]) -> None:
        """Keeps the events with the lowest keys. `place` gives the file and line, or the offset, of a record."""
        rows, parsed = ingested.events.rows, ingested.parsed
        keys, times = (rows[name][rows["first"] != 0] for name in ("ad", "time"))
        numbers = parsed.first + np.flatnonzero(ingested.kept & (parsed.verdicts["rows"] > 0))
        if not len(keys):
            return
        self.population += len(keys)
        self.first_ms, self.last_ms = min(self.first_ms, int(times.min())), max(self.last_ms, int(times.max()))
        met = np.union1d(self._keys, keys if len(self._keys) < MOST_ADS else keys[keys < self._keys[-1]])
        for key in self._keys[self._keys > met[:MOST_ADS][-1]].tolist():
            del self._copies[key]
        self._keys = met[:MOST_ADS]
        chosen = keys <= self._keys[-1]
        for key, time_ms, number in zip(*(column[chosen].tolist() for column in (keys, times, numbers)), strict=True):
            if len(copies := self._copies.setdefault(key, [])) < _MOST_COPIES:
                copies.append(SampledEvent(self._ids(ingested.texts.record(number)), time_ms, place(number)))

    @property
    def copies(self) -> list[list[SampledEvent]]:
        """The sampled events, grouped by their ids, with the earliest first."""
        ordered = (sorted(copies, key=lambda event: event.time_ms) for copies in self._copies.values())
        return sorted(ordered, key=lambda copies: (copies[0].time_ms, copies[0].ids))

    def _ids(self, record: bytes) -> Ids:
        raw = _read_ids(record.removeprefix(codecs.BOM_UTF8))
        return Ids(_text(raw.user_id), _text(raw.request_id), _text(raw.ad_id) if self._of_callbacks else "")


def _text(raw: msgspec.Raw) -> str:
    """Reads an id as the parser does, so that 7, 7.0 and "7" are the same."""
    text = bytes(raw).decode()
    return str(json.loads(text) if text.startswith('"') else int(Decimal(text)))

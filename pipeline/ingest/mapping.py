"""The step before parsing, which routes each record to its streams and rewrites it with pctr's field names.

Everything that reads the input topics or an event folder goes through a `Mapper`. It first turns the records into JSON
(`as_json`), so nothing after that depends on the wire format.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import asdict

from pipeline.config.json_paths import JsonPath, alternatives, gathered, list_levels
from pipeline.config.limits import MAX_ADS, MAX_EVENT_BYTES
from pipeline.config.settings import Mappings, Settings
from pipeline.config.streams import STREAMS
from pipeline.ingest.projection import JsonColumn, Projector, RecordWriter, decode_each, first_of, unquote_numbers
from pipeline.ingest.rejections import Reason
from pipeline.ingest.schema_registry import as_json
from pipeline.ingest.validation import AD_MEMBERS, MEMBERS, MISSING, NOT_JSON, WHOLE
from pipeline.native.kernels import Array
from pipeline.types.ads import AMOUNTS
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords

_NUMERIC_MEMBERS = ("position", *AMOUNTS)
_UNTYPED = b"{}"
"""The parser is given this in place of a record that has no type, so that the record is rejected."""


class MappedRecords(NamedTuple):
    """The records of a batch that belong to one stream, in pctr's shape. There is at least one."""

    stream: int
    texts: RawRecords
    numbers: Array
    """The index of each record in `batch`."""
    batch: RawRecords
    mappings: Mappings | None
    """This is None if the records were not rewritten."""

    def times(self, written_ms: Array | int) -> Array | int:
        """Returns these records' Kafka timestamps, given those of the whole batch."""
        return written_ms if isinstance(written_ms, int) else written_ms[self.numbers]

    def between(self, start: int, end: int) -> MappedRecords | None:
        """Returns the records whose index in the batch is in this range, or None if there are none."""
        first, last = np.searchsorted(self.numbers, [start, end]).tolist()
        if first == last:
            return None
        return self._replace(texts=self.texts.between(first, last), numbers=self.numbers[first:last])

    def trace_back(self, index: int, reason: Reason) -> tuple[int, Reason]:
        """Traces a rejection of `texts[index]` back to its index in the batch, and to the sender's field names."""
        number = int(self.numbers[index])
        if reason.fault == NOT_JSON:
            return number, reason._replace(record=self.batch.record(number))
        if self.mappings is None:
            return number, reason
        if reason.record == _UNTYPED:
            field, note = self.mappings.type_field, " See mapping.type_field."
            return number, Reason(MISSING, WHOLE, WHOLE, self.batch.record(number), field, note)
        return number, _in_senders_terms(reason, self.mappings, STREAMS[self.stream])


class MappingResult(NamedTuple):
    by_stream: list[MappedRecords]
    """These are in stream order. A record may be in several streams, but an unreadable one is in just one."""
    unclaimed: Array
    """The indices of the records whose type no stream lists."""
    unclaimed_types: list[str]


class Mapper:
    def __init__(self, settings: Settings) -> None:
        self._mappings = mappings = settings.mapping
        self.sharing = [tuple(map(STREAMS.index, settings.sharing_with(name))) for name in STREAMS]
        """For each stream, all the streams that are read from its topic."""
        self._found: list[set[tuple[JsonPath, ...]]] = [set() for _ in STREAMS]
        self._writers = {
            stream: _writer(mappings, stream, self._found[stream])
            for stream, name in enumerate(STREAMS)
            if settings.is_mapped(name)
        }
        self._types = [{str(each).lower() for each in getattr(mappings, name).types} for name in STREAMS]
        self._type_paths = alternatives(mappings.type_field)
        self._projector = Projector(self._type_paths)

    def translate(self, batch: RawRecords, stream: int, *, alone: bool = False) -> MappingResult:
        """Maps a batch from the topic or file of `stream`. With `alone`, the other streams in it are skipped."""
        texts, numbers = as_json(batch), np.arange(len(batch.starts))
        if stream not in self._writers or not len(numbers):
            unchanged = [MappedRecords(stream, texts, numbers, batch, None)] if len(numbers) else []
            return MappingResult(unchanged, numbers[:0], [])

        data, streams = bytes(texts.data), self.sharing[stream]
        records = list(map(data.__getitem__, map(slice, texts.starts.tolist(), texts.ends.tolist(), strict=True)))
        objects = self._projector.objects(records)
        is_readable = np.array([each is not self._projector.blank for each in objects])
        is_readable &= texts.ends - texts.starts <= MAX_EVENT_BYTES
        names, codes = [""], np.zeros(len(records), np.int64)
        if any(self._types[each] for each in streams):
            names, codes = _encode_types(first_of(self._projector.project(records, objects), self._type_paths))
        claims = {
            each: is_readable & np.array([not self._types[each] or name in self._types[each] for name in names])[codes]
            for each in streams
        }
        is_unclaimed = is_readable & ~np.any(list(claims.values()), axis=0)
        is_untyped = is_unclaimed & np.array([not name for name in names])[codes]

        mapped = []
        for each in (stream,) if alone else streams:
            claimed = np.flatnonzero(claims[each])
            written = self._writers[each].write(list(map(records.__getitem__, claimed.tolist())))
            # Faulty records go to the topic's first stream, so that the parser rejects each of them once.
            if each == streams[0] and (is_faulty := ~is_readable | is_untyped).any():
                by_number = dict(zip(claimed.tolist(), written, strict=True))
                by_number |= dict.fromkeys(np.flatnonzero(is_untyped).tolist(), _UNTYPED)
                claimed = np.flatnonzero(claims[each] | is_faulty)
                written = [by_number.get(number, records[number]) for number in claimed.tolist()]
            if written:
                mapped.append(MappedRecords(each, RawRecords.of(written), claimed, batch, self._mappings))
        unclaimed = np.flatnonzero(is_unclaimed & ~is_untyped)
        return MappingResult(mapped, unclaimed, list(map(names.__getitem__, codes[unclaimed].tolist())))

    def never_found(self) -> Iterator[tuple[str, str]]:
        """Yields each optional setting and path at which no record has had a value. The path may be misspelled."""
        for name, found in zip(STREAMS, self._found, strict=True):
            defaults = asdict(getattr(Mappings(), name))
            for member, given in asdict(getattr(self._mappings, name)).items():
                if not found or not given or given == defaults[member] or not defaults[member] or member == "ads":
                    continue
                items = [given] if isinstance(given, str) else given
                paths = [alternatives(given)] if isinstance(given, str) else [each.paths for each in gathered(given)]
                absent = (item for item, path in zip(items, paths, strict=True) if path not in found)
                yield from ((f"mapping.{name}.{member}", item) for item in absent)


def _encode_types(types: JsonColumn) -> tuple[list[str], Array]:
    """Returns the distinct types in lower case, and each record's index into them. An absent type is ""."""
    distinct: dict[bytes, int] = {}
    codes = np.array([distinct.setdefault(text, len(distinct)) for text in map(bytes, types)])
    texts = decode_each(msgspec.json.Decoder(str).decode, list(distinct), None)
    others = ("" if raw == b"null" else raw.decode(errors="replace") for raw in distinct)
    return [(other if text is None else text).lower() for text, other in zip(texts, others, strict=True)], codes


def _writer(mappings: Mappings, stream: int, found: set[tuple[JsonPath, ...]]) -> RecordWriter:
    """Builds the writer of a stream's records. It writes each member that has a setting in the stream's mapping."""
    event, ad, name = RecordWriter(found), RecordWriter(found), STREAMS[stream]
    for member, setting in asdict(getattr(mappings, name)).items():
        if member in ("types", "ads"):
            continue
        writer = ad if stream == REQUESTS and member in AD_MEMBERS else event
        if isinstance(setting, tuple):
            writer.gather(member, gathered(setting))
        else:
            paths = alternatives(mappings.path(name, member))
            writer.add(member, paths, unquote_numbers if member in _NUMERIC_MEMBERS else None)
    if stream != REQUESTS:
        return event

    outer, *inner = list_levels(mappings.requests.ads)
    if outer or inner:
        event.add("ads", (outer,), partial(_lists_of_ads, ad, [(path, Projector([path])) for path in inner]))
    else:
        event.add("ads", (outer,), lambda records: list(map(b"[%b]".__mod__, ad.write(records))))
    return event


class _Object(msgspec.Struct, gc=False):
    pass


_read_ads = msgspec.json.Decoder(list[msgspec.Raw] | _Object | None).decode


def _lists_of_ads(ad: RecordWriter, levels: Sequence[tuple[JsonPath, Projector]], column: JsonColumn) -> JsonColumn:
    """Rewrites each record's ads. A value that is neither a list nor an object is left for the parser to reject."""
    written = zip(column, _ads(ad, levels, column), strict=True)
    return [text if ads is None else b"[%b]" % ads for text, ads in written]


def _ads(ad: RecordWriter, levels: Sequence[tuple[JsonPath, Projector]], column: JsonColumn) -> list[bytes | None]:
    """Returns the ads in each value, joined by commas. It stops at one past the limit, which gets a rejection."""
    lists = [
        [text] if isinstance(found, _Object) else found and found[: MAX_ADS + 1]
        for text, found in zip(column, decode_each(_read_ads, column, None), strict=True)
    ]
    items = list(chain.from_iterable(filter(None, lists)))
    if levels:
        (path, projector), *deeper = levels
        written = iter(_ads(ad, deeper, projector.project(items)[path]))
    else:
        written = iter(ad.write(items))
    return [None if found is None else b",".join(filter(None, islice(written, len(found)))) for found in lists]


def _in_senders_terms(reason: Reason, mappings: Mappings, stream: str) -> Reason:
    """Rewords a rejection with the sender's name for the field, and the setting that maps it."""
    if reason.member == WHOLE:
        return reason
    member, ads = MEMBERS[reason.member], mappings.requests.ads
    field = mappings.path(stream, member)
    is_common = field != member and getattr(getattr(mappings, stream), member) is None
    note = f" See mapping.{member}." if is_common else f" See mapping.{stream}.{member}."
    if member == "ads" and reason.fault == MISSING:
        note = ' Set mapping.requests.ads to where they are, or to "." if each record is one ad.'
    inside = "" if reason.ad == WHOLE or ads == "." else f"{ads}[{reason.ad}]."
    return reason._replace(place=inside + field, note=note)

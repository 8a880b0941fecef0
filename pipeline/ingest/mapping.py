"""The step before parsing: finds which streams each record belongs to, and rewrites it with pctr's field names.

Everything that reads the input topics or an event folder goes through a `Mapper`.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import asdict

from pipeline.config.json_paths import Path, alternatives, gathered, list_levels
from pipeline.config.limits import MAX_ADS, MAX_EVENT_BYTES
from pipeline.config.settings import Mappings, Settings
from pipeline.config.streams import STREAMS
from pipeline.ingest.projection import Column, Projector, RecordWriter, decoded, first_of, unquoting
from pipeline.ingest.rejections import Reason
from pipeline.ingest.schema_registry import unframed
from pipeline.ingest.validation import MEMBERS, MISSING, NOT_JSON, WHOLE
from pipeline.native.kernels import Array
from pipeline.types.ads import AMOUNTS
from pipeline.types.events import ENGAGEMENTS, REQUESTS
from pipeline.types.raw_records import RawRecords

_NUMBER = unquoting(rb"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_UNTYPED = b"{}"
"""What the parser is given for a record that has no type, so that it is rejected."""


class MappedRecords(NamedTuple):
    """The records of a batch that belong to one stream, in pctr's shape. There is at least one."""

    stream: int
    texts: RawRecords
    numbers: Array
    """Which record of the batch each is."""
    batch: RawRecords
    mappings: Mappings | None
    """None if the records were not rewritten."""

    def times(self, written_ms: Array | int) -> Array | int:
        """Given those of the batch."""
        return written_ms if isinstance(written_ms, int) else written_ms[self.numbers]

    def between(self, start: int, end: int) -> MappedRecords | None:
        """Those among these records of the batch."""
        first, last = np.searchsorted(self.numbers, [start, end]).tolist()
        if first == last:
            return None
        return self._replace(texts=self.texts.between(first, last), numbers=self.numbers[first:last])

    def traced(self, index: int, reason: Reason) -> tuple[int, Reason]:
        """A rejection of one of `texts`, as one of the batch's records and in the words of its sender."""
        number = int(self.numbers[index])
        if reason.fault == NOT_JSON:
            return number, reason._replace(record=self.batch.record(number))
        if self.mappings is None:
            return number, reason
        if reason.record == _UNTYPED:
            field, note = self.mappings.type_field, " See mapping.type_field."
            return number, Reason(MISSING, WHOLE, WHOLE, self.batch.record(number), field, note)
        return number, _in_their_words(reason, self.mappings, STREAMS[self.stream])


class MappingResult(NamedTuple):
    shares: list[MappedRecords]
    """In the order of the streams. A record may be in several. One that cannot be read is in just one."""
    unclaimed: Array
    """The numbers of the records whose type no stream lists."""
    unclaimed_types: list[str]


class Mapper:
    def __init__(self, settings: Settings) -> None:
        self._mappings = mappings = settings.mapping
        self.sharing = [tuple(map(STREAMS.index, settings.sharing_with(name))) for name in STREAMS]
        """For each stream, all those in its topic."""
        self._found: list[set[tuple[Path, ...]]] = [set() for _ in STREAMS]
        self._writers = {
            stream: _writer(mappings, stream, self._found[stream])
            for stream, name in enumerate(STREAMS)
            if settings.is_mapped(name)
        }
        self._types = [{str(each).lower() for each in getattr(mappings, name).types} for name in STREAMS]
        self._type_paths = alternatives(mappings.type_field)
        self._picker = Projector(self._type_paths)

    def translate(self, batch: RawRecords, stream: int, *, alone: bool = False) -> MappingResult:
        """`batch` is from the topic or the file of `stream`. With `alone`, the others there are not rewritten."""
        texts, numbers = unframed(batch), np.arange(len(batch.starts))
        if stream not in self._writers or not len(numbers):
            return MappingResult(
                [MappedRecords(stream, texts, numbers, batch, None)] if len(numbers) else [], numbers[:0], []
            )

        data, sharing = bytes(texts.data), self.sharing[stream]
        records = list(map(data.__getitem__, map(slice, texts.starts.tolist(), texts.ends.tolist(), strict=True)))
        objects = self._picker.objects(records)
        is_readable = np.array([each is not self._picker.blank for each in objects])
        is_readable &= texts.ends - texts.starts <= MAX_EVENT_BYTES
        names, codes = [""], np.zeros(len(records), np.int64)
        if any(self._types[each] for each in sharing):
            names, codes = _named(first_of(self._picker.pick(records, objects), self._type_paths))
        claims = {
            each: is_readable & np.array([not self._types[each] or name in self._types[each] for name in names])[codes]
            for each in sharing
        }
        is_left = is_readable & ~np.any(list(claims.values()), axis=0)
        is_untyped = is_left & np.array([not name for name in names])[codes]

        shares = []
        for each in (stream,) if alone else sharing:
            claimed = np.flatnonzero(claims[each])
            written = self._writers[each].write(list(map(records.__getitem__, claimed.tolist())))
            if each == sharing[0] and (is_faulty := ~is_readable | is_untyped).any():
                by_number = dict(zip(claimed.tolist(), written, strict=True))
                by_number |= dict.fromkeys(np.flatnonzero(is_untyped).tolist(), _UNTYPED)
                claimed = np.flatnonzero(claims[each] | is_faulty)
                written = [by_number.get(number, records[number]) for number in claimed.tolist()]
            if written:
                shares.append(MappedRecords(each, RawRecords.of(written), claimed, batch, self._mappings))
        unclaimed = np.flatnonzero(is_left & ~is_untyped)
        return MappingResult(shares, unclaimed, list(map(names.__getitem__, codes[unclaimed].tolist())))

    def never_found(self) -> Iterator[tuple[str, str]]:
        """Each optional setting, with a path of it, that has led to no value so far. It may be misspelled."""
        for name, found in zip(STREAMS, self._found, strict=True):
            usual = asdict(getattr(Mappings(), name))
            for member, given in asdict(getattr(self._mappings, name)).items():
                if not found or not given or given == usual[member] or not usual[member] or member == "ads":
                    continue
                items = [given] if isinstance(given, str) else given
                paths = [alternatives(given)] if isinstance(given, str) else [each.paths for each in gathered(given)]
                absent = (item for item, path in zip(items, paths, strict=True) if path not in found)
                yield from ((f"mapping.{name}.{member}", item) for item in absent)


def _named(types: Column) -> tuple[list[str], Array]:
    """The types' names in lower case, and which of them each record has. An absent type is named ""."""
    spellings: dict[bytes, int] = {}
    codes = np.array([spellings.setdefault(text, len(spellings)) for text in map(bytes, types)])
    texts = decoded(msgspec.json.Decoder(str).decode, list(spellings), None)
    others = ("" if spelling == b"null" else spelling.decode(errors="replace") for spelling in spellings)
    return [(other if text is None else text).lower() for text, other in zip(texts, others, strict=True)], codes


def _writer(mappings: Mappings, stream: int, found: set[tuple[Path, ...]]) -> RecordWriter:
    def paths(member: str) -> tuple[Path, ...]:
        return alternatives(mappings.path(STREAMS[stream], member))

    event = RecordWriter(found)
    event.add("user_id", paths("user_id"))
    event.add("request_id", paths("request_id"))
    event.add("timestamp", paths("timestamp"))
    if stream == ENGAGEMENTS:
        event.add("kind", paths("kind"))
    if stream != REQUESTS:
        event.add("ad_id", paths("ad_id"))
        return event

    ad, requests = RecordWriter(found), mappings.requests
    for member in "ad_id", "advertiser_id", "text", "topics", "keywords":
        ad.add(member, paths(member))
    for member in "position", *AMOUNTS:
        ad.add(member, paths(member), _NUMBER)
    ad.gather("features", gathered(requests.features))
    event.add("arm", paths("arm"))
    event.gather("user", gathered(requests.user))
    event.gather("context", gathered(requests.context))
    outer, *inner = list_levels(requests.ads)
    if outer or inner:
        event.add("ads", (outer,), partial(_lists_of_ads, ad, [(path, Projector([path])) for path in inner]))
    else:
        event.add("ads", (outer,), lambda records: list(map(b"[%b]".__mod__, ad.write(records))))
    return event


class _Object(msgspec.Struct, gc=False):
    pass


_read_ads = msgspec.json.Decoder(list[msgspec.Raw] | _Object | None).decode


def _lists_of_ads(ad: RecordWriter, levels: Sequence[tuple[Path, Projector]], column: Column) -> Column:
    """What is neither a list nor an object is left as it is, for the parser to reject."""
    written = zip(column, _ads(ad, levels, column), strict=True)
    return [text if ads is None else b"[%b]" % ads for text, ads in written]


def _ads(ad: RecordWriter, levels: Sequence[tuple[Path, Projector]], column: Column) -> list[bytes | None]:
    """The ads under each text, with commas between. One past the limit is enough to have the request rejected."""
    lists = [
        [text] if isinstance(found, _Object) else found and found[: MAX_ADS + 1]
        for text, found in zip(column, decoded(_read_ads, column, None), strict=True)
    ]
    items = list(chain.from_iterable(filter(None, lists)))
    if levels:
        (path, picker), *deeper = levels
        written = iter(_ads(ad, deeper, picker.pick(items)[path]))
    else:
        written = iter(ad.write(items))
    return [None if found is None else b",".join(filter(None, islice(written, len(found)))) for found in lists]


def _in_their_words(reason: Reason, mappings: Mappings, stream: str) -> Reason:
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

"""Summarises dead letters, and sends corrected records back to where they were rejected from."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.ingest.mapping import Mapper
from pipeline.ingest.parse import parse
from pipeline.ingest.rejections import explain
from pipeline.ingest.validation import VALID
from pipeline.kafka.clients import Cluster
from pipeline.kafka.topics import TopicNames, require_writable_inputs
from pipeline.kafka.transactions import ANY_PARTITION, Outgoing, Transactor
from pipeline.times import now_ms
from pipeline.types.raw_records import RawRecords

_MOST_RESENT_BYTES = 256 << 20
_LARGEST_RESENT_BYTES = 990_000


@dataclass
class DeadLetterGroup:
    """The dead letters of one topic that were rejected for one kind of reason."""

    topic: str
    code: str
    count: int
    first_ms: int
    last_ms: int
    example: str


def summarise(letters: Iterable[dict[str, Any]]) -> list[DeadLetterGroup]:
    groups: dict[tuple[str, str], DeadLetterGroup] = {}
    for letter in letters:
        key, time_ms = (letter["topic"], letter["code"]), letter["timestamp"]
        group = groups.setdefault(key, DeadLetterGroup(*key, 0, time_ms, time_ms, letter["reason"]))
        group.count += 1
        group.first_ms, group.last_ms = min(group.first_ms, time_ms), max(group.last_ms, time_ms)
    return sorted(groups.values(), key=lambda group: -group.count)


class _Corrected(msgspec.Struct):
    topic: str
    value: msgspec.Raw
    """This is the record as a JSON string, or the event itself."""
    key: str | None = None


def resend(settings: Settings, file: Path) -> int:
    """Sends every record in the file or, if any is still invalid, none. So running it again never sends one twice."""
    require_writable_inputs(settings)
    inputs = TopicNames.of(settings).inputs
    Cluster(settings).partition_counts(inputs)
    records = list(_corrected_records(file, inputs, Mapper(settings)))
    if records:
        with closing(Transactor(settings, f"{settings.prefix}resend", inputs)) as transactor:
            transactor.commit(records)
    return len(records)


def _corrected_records(file: Path, inputs: tuple[str, ...], mapper: Mapper) -> Iterator[Outgoing]:
    with file.open("rb") as lines:
        content = lines.read(_MOST_RESENT_BYTES + 1)
    if len(content) > _MOST_RESENT_BYTES:
        raise PctrError(f"{file} is larger than {_MOST_RESENT_BYTES >> 20} MB. Split it, and send each part.")
    for number, line in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            if line.strip():
                yield _checked(msgspec.json.decode(line, type=_Corrected), inputs, mapper)
        except (ValueError, RecursionError) as error:
            raise PctrError(f"{file}:{number}: {str(error).rstrip('.')}. Nothing was sent.") from None


def _checked(corrected: _Corrected, inputs: tuple[str, ...], mapper: Mapper) -> Outgoing:
    if corrected.topic not in inputs:
        raise ValueError(f"its topic is not one of {', '.join(inputs)}")
    value = bytes(corrected.value)
    if value.startswith(b'"'):
        value = msgspec.json.decode(value, type=str).encode()
    parts, _, unclaimed_types = mapper.translate(RawRecords.of([value]), inputs.index(corrected.topic))
    if unclaimed_types:
        raise ValueError(f"no stream's mapping lists its type, {unclaimed_types[0][:60]!r}")
    for part in parts:
        (parsed,) = parse(part.texts, part.stream, now_ms())
        if parsed.verdicts["fault"][0] != VALID:
            _, reason = part.trace_back(0, explain(parsed.verdicts[0], part.texts.record(0)))
            raise ValueError(f"it would be rejected again: {reason.text}")
    if len(value) > _LARGEST_RESENT_BYTES:
        raise ValueError(f"it is longer than {_LARGEST_RESENT_BYTES:,} bytes")
    return Outgoing(corrected.topic, ANY_PARTITION, None if corrected.key is None else corrected.key.encode(), value)

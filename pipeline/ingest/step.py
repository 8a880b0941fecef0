"""The ingest step, which validates and parses records, and counts those that go no further."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.config.streams import STREAMS
from pipeline.ingest.mapping import MappedRecords, MappingResult
from pipeline.ingest.parse import Parsed, kind_digests, parse
from pipeline.ingest.rejections import Reason, explain
from pipeline.ingest.validation import EMPTY, VALID
from pipeline.native.kernels import Array
from pipeline.times import FOREVER, NEVER
from pipeline.types.counts import Counts, count_by_name
from pipeline.types.events import ENGAGEMENTS, REQUESTS, Events
from pipeline.types.raw_records import RawRecords


class Selection(NamedTuple):
    """Which events to use. Valid events outside the selection are skipped, and not counted."""

    since_ms: int = NEVER
    until_ms: int = FOREVER
    share_of_users: float = 1.0

    def holds(self, verdicts: Array) -> Array:
        held: Array = (verdicts["fault"] == VALID) & (verdicts["time"] >= self.since_ms)
        held &= verdicts["time"] < self.until_ms
        if self.share_of_users < 1:
            held &= verdicts["user"] >> 8 & 0xFFFFFF < self.share_of_users * 0x1000000
        return held


class Rejection(NamedTuple):
    number: int
    """The record's index in the batch."""
    reason: Reason


class IngestedEvents(NamedTuple):
    events: Events
    times: Array
    """The time of each valid event, including those that give no rows."""
    rejections: list[Rejection]
    end: int
    """How many of the records have been processed so far."""
    texts: RawRecords
    parsed: Parsed
    kept: Array
    """For each of `parsed.verdicts`, whether its rows are in `events`."""


class IngestedRange(NamedTuple):
    """The results, in every stream, of a range of a batch's records. A commit may end after any range."""

    parts: list[tuple[int, IngestedEvents]]
    """Each part comes with its stream."""
    rejections: dict[int, Reason]
    """These are keyed by index in the batch, so a record that two streams reject is here once."""
    end: int


class Ingest:
    def __init__(self, targets: Sequence[str], selection: Selection, counts: Counts) -> None:
        self._selection, self.counts = selection, counts
        self._targets = kind_digests(targets)

    def read(self, mapping: MappingResult, written_ms: Array) -> Iterator[IngestedRange]:
        """Ingests a batch from one topic, a range of records at a time.

        Only requests can be parsed in several parts. They come first, so the first stream decides the ranges.
        """
        start, (streams, unclaimed, types) = 0, mapping
        for parts, end in self._first_stream_parts(streams, written_ms):
            for whole in streams[1:]:
                if mapped := whole.between(start, end):
                    parts += [
                        (mapped, part) for part in self.step(mapped.texts, mapped.stream, mapped.times(written_ms))
                    ]
            traced = [mapped.trace_back(*rejection) for mapped, part in parts for rejection in part.rejections]
            first, last = np.searchsorted(unclaimed, [start, end]).tolist()
            count_by_name(self.counts, "unclaimed_types", Counter(types[first:last]))
            yield IngestedRange([(mapped.stream, part) for mapped, part in parts], dict(reversed(traced)), end)
            start = end

    def _first_stream_parts(
        self, streams: list[MappedRecords], written_ms: Array
    ) -> Iterator[tuple[list[tuple[MappedRecords, IngestedEvents]], int]]:
        """Yields each part of the first stream, and the index in the batch at which its range ends."""
        if streams:
            mapped = streams[0]
            for part in self.step(mapped.texts, mapped.stream, mapped.times(written_ms)):
                is_last = part.end == len(mapped.numbers)
                yield [(mapped, part)], len(written_ms) if is_last else int(mapped.numbers[part.end])
        elif len(written_ms):
            yield [], len(written_ms)

    def step(
        self, texts: RawRecords, stream: int, written_ms: Array | int, *, are_lines: bool = False
    ) -> Iterator[IngestedEvents]:
        """Ingests records of one stream. An empty record is rejected, unless `are_lines`: a blank line is skipped."""
        name = STREAMS[stream]
        for parsed in parse(texts, stream, written_ms):
            verdicts = parsed.verdicts
            faulty = np.flatnonzero(verdicts["fault"] > (EMPTY if are_lines else VALID))
            rejections = [
                Rejection(parsed.first + index, explain(verdicts[index], texts.record(parsed.first + index)))
                for index in faulty.tolist()
            ]
            wanted = self._selection.holds(verdicts)
            times = verdicts["time"][wanted]
            self.counts[f"{name}.read"] += len(times) + len(rejections)
            self.counts[f"{name}.rejected"] += len(rejections)
            self.counts.update(f"rejected_reasons.{name}.{rejection.reason.code}" for rejection in rejections)
            if stream == REQUESTS:
                self.counts["requests.used"] += int((wanted & (verdicts["rows"] == 0)).sum())
            elif stream == ENGAGEMENTS:
                wanted &= ~self._count_ignored(parsed, wanted)
            end = parsed.first + len(verdicts)
            yield IngestedEvents(parsed.events_of(wanted), times, rejections, end, texts, parsed, wanted)

    def _count_ignored(self, parsed: Parsed, wanted: Array) -> Array:
        """Flags and counts the engagements whose kind no model has as a target."""
        kinds = np.zeros(len(wanted), np.int32)
        kinds[parsed.verdicts["fault"] == VALID] = parsed.events.rows["digest"]
        ignored: Array = wanted & ~np.isin(kinds, self._targets)
        self.counts["engagements.ignored"] += int(ignored.sum())
        _, firsts, totals = np.unique(kinds[ignored], return_index=True, return_counts=True)
        named: Counts = Counter()
        for verdict, count in zip(parsed.verdicts[np.flatnonzero(ignored)[firsts]], totals.tolist(), strict=True):
            label = parsed.label(verdict)
            named["click" if label is None else label.lower()] += count
        count_by_name(self.counts, "ignored_kinds", named)
        return ignored

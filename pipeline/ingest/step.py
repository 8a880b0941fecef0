"""Ingest: validates and parses records, and counts those that go no further."""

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
    """Valid events outside it are passed over, and not counted."""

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
    """Which of the texts it is."""
    reason: Reason


class IngestedEvents(NamedTuple):
    events: Events
    times: Array
    """Of each valid event, also those that give no rows."""
    rejections: list[Rejection]
    end: int
    """How many of the texts have been dealt with."""
    texts: RawRecords
    parsed: Parsed
    kept: Array
    """For each of `parsed.verdicts`, whether its rows are in `events`."""


class IngestedRange(NamedTuple):
    """All that came of the next records of a batch, in every stream, so that a commit may end after it."""

    parts: list[tuple[int, IngestedEvents]]
    """Each with its stream."""
    rejections: dict[int, Reason]
    """By the record's number in the batch. One that two streams reject is here once."""
    end: int


class Ingest:
    def __init__(self, targets: Sequence[str], selection: Selection, counts: Counts) -> None:
        self._selection, self.counts = selection, counts
        self._targets = kind_digests(targets)

    def read(self, translation: MappingResult, written_ms: Array) -> Iterator[IngestedRange]:
        """A batch of one topic. Only requests can come in several parts, so the other streams keep pace with them."""
        start, (shares, unclaimed, types) = 0, translation
        for leading, end in self._leading_parts(shares[:1], written_ms):
            parts = leading + [
                (some, part)
                for share in shares[1:]
                if (some := share.between(start, end))
                for part in self.step(some.texts, some.stream, some.times(written_ms))
            ]
            traced = [share.traced(*rejection) for share, part in parts for rejection in part.rejections]
            first, last = np.searchsorted(unclaimed, [start, end]).tolist()
            count_by_name(self.counts, "unclaimed_types", Counter(types[first:last]))
            yield IngestedRange([(share.stream, part) for share, part in parts], dict(reversed(traced)), end)
            start = end

    def _leading_parts(
        self, shares: list[MappedRecords], written_ms: Array
    ) -> Iterator[tuple[list[tuple[MappedRecords, IngestedEvents]], int]]:
        """Each part of the share, if there is one, and how many records of the batch come before the next."""
        for share in shares:
            for part in self.step(share.texts, share.stream, share.times(written_ms)):
                is_last = part.end == len(share.numbers)
                yield [(share, part)], len(written_ms) if is_last else int(share.numbers[part.end])
        if len(written_ms) and not shares:
            yield [], len(written_ms)

    def step(
        self, texts: RawRecords, stream: int, written_ms: Array | int, *, are_lines: bool = False
    ) -> Iterator[IngestedEvents]:
        """A blank line is not an event, but an empty Kafka record is a rejected one."""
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

"""Ingest: validates and parses records, and counts those that go no further."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.counts import Counts, under
from pipeline.events import ENGAGEMENTS, REQUESTS, STREAMS, Events
from pipeline.features.envelope import EMPTY, VALID
from pipeline.features.parse import Parsed, Texts, kind_digests, parse
from pipeline.features.reasons import Reason, explain
from pipeline.kernels import Array
from pipeline.times import FOREVER, NEVER

_MOST_KIND_NAMES = 100
_LONGEST_KIND_NAME = 64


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


class Ingested(NamedTuple):
    events: Events
    times: Array
    """Of each valid event, also those that give no rows."""
    rejections: list[Rejection]
    end: int
    """How many of the texts have been dealt with."""


class Ingest:
    def __init__(self, targets: Sequence[str], selection: Selection, counts: Counts) -> None:
        self._selection, self.counts = selection, counts
        self._targets = kind_digests(targets)

    def step(
        self, texts: Texts, stream: int, written_ms: Array | int, *, are_lines: bool = False
    ) -> Iterator[Ingested]:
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
            yield Ingested(parsed.events_of(wanted), times, rejections, parsed.first + len(verdicts))

    def _count_ignored(self, parsed: Parsed, wanted: Array) -> Array:
        kinds = np.zeros(len(wanted), np.int32)
        kinds[parsed.verdicts["fault"] == VALID] = parsed.events.rows["digest"]
        ignored: Array = wanted & ~np.isin(kinds, self._targets)
        self.counts["engagements.ignored"] += int(ignored.sum())
        _, firsts, totals = np.unique(kinds[ignored], return_index=True, return_counts=True)
        names = set(under(self.counts, "ignored_kinds"))
        for verdict, count in zip(parsed.verdicts[np.flatnonzero(ignored)[firsts]], totals.tolist(), strict=True):
            label = parsed.label(verdict)
            name = "click" if label is None else label.lower()[:_LONGEST_KIND_NAME]
            if len(names) < _MOST_KIND_NAMES:
                names.add(name)
            self.counts[f"ignored_kinds.{name if name in names else '(others)'}"] += count
        return ignored

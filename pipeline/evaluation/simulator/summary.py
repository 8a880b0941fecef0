"""Summarises a simulation, with the best score that a model could expect on it."""

from msgspec import Struct

from pipeline.config.streams import STREAMS
from pipeline.evaluation.simulator.lines import REQUESTS
from pipeline.evaluation.simulator.stream import Slice
from pipeline.evaluation.simulator.truth import Truth
from pipeline.evaluation.warmup import default_warmup_ms
from pipeline.model.metrics import Quality, measure
from pipeline.times import FOREVER, NEVER


class Summary(Struct, frozen=True, kw_only=True):
    events: dict[str, int]
    """The number of lines in each stream, including duplicates."""
    shown: int
    clicks: int
    scored_from_ms: int
    """The end of a replay's default warm-up."""
    best: Quality
    """The score of the true probabilities, on the requests from `scored_from_ms` on."""


class SummaryBuilder:
    """Builds a summary from the slices, as they are written."""

    def __init__(self) -> None:
        self.events = dict.fromkeys(STREAMS, 0)
        self._truths = [Truth.empty()]
        self._earliest_ms, self._latest_ms = FOREVER, NEVER

    def add(self, part: Slice) -> None:
        self._truths.append(part.truth)
        for time_ms, stream, _, _ in part.events:
            self.events[stream] += 1
            if stream == REQUESTS:
                self._earliest_ms, self._latest_ms = min(self._earliest_ms, time_ms), time_ms

    def summary(self) -> Summary:
        truth = Truth.concatenate(self._truths)
        self._truths = [truth]
        scored_from_ms = self._earliest_ms + default_warmup_ms(self._latest_ms - self._earliest_ms)
        _, scored = truth.split(scored_from_ms)
        return Summary(
            events=dict(self.events),
            shown=len(truth.clicked),
            clicks=int(truth.clicked.sum()),
            scored_from_ms=scored_from_ms,
            best=measure(scored.pctr, scored.clicked, scored.request),
        )

"""The steps of a validation, in order."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeline.config.settings import Settings
from pipeline.config.streams import STREAMS
from pipeline.config.targets import DEFAULT_TARGET, all_kinds
from pipeline.evaluation.validation import timing, volumes
from pipeline.evaluation.validation.disorder import Disorder
from pipeline.evaluation.validation.findings import Finding
from pipeline.evaluation.validation.sample import Sample
from pipeline.evaluation.validation.search import AdSearch, Match
from pipeline.evaluation.validation.unmatched import explain_unmatched
from pipeline.ingest.step import IngestedEvents
from pipeline.native.kernels import Array
from pipeline.types.counts import Counts
from pipeline.types.instances import SERVED, Instances

QUANTILES = {"p1": 0.01, "p10": 0.1, "p50": 0.5, "p90": 0.9, "p99": 0.99}
_CALLBACKS = STREAMS[1:]


class ValidationResult(NamedTuple):
    rates: dict[str, float | None]
    periods: dict[str, dict[str, int] | None]
    delays_ms: dict[str, dict[str, int] | None]
    disorder: dict[str, dict[str, Any]]
    findings: list[Finding]
    """The problems come before the notes."""


class Validator:
    """Call `see` with everything that is ingested, and then `conclude` with what the join makes of it."""

    def __init__(self, settings: Settings, *, is_live: bool) -> None:
        """`is_live` means that the events are in the order in which the running pipeline would read them."""
        self._settings, self._is_live = settings, is_live
        self._samples = {stream: Sample(of_callbacks=stream in _CALLBACKS) for stream in STREAMS}
        self._disorder: dict[tuple[int, str], Disorder] = {}

    def see(
        self, stream: int, ingested: IngestedEvents, place: Callable[[int], str], sources: dict[str, Array]
    ) -> None:
        """`sources` has a mask for each file or partition, which flags the records that came from it."""
        self._samples[STREAMS[stream]].add(ingested, place)
        first, verdicts = ingested.parsed.first, ingested.parsed.verdicts
        for name, holds in sources.items():
            if (stream, name) not in self._disorder:
                self._disorder[stream, name] = Disorder(STREAMS[stream], self._settings.join.max_disorder)
            self._disorder[stream, name].observe(verdicts["time"][ingested.kept & holds[first : first + len(verdicts)]])

    def conclude(self, joined: Iterable[Instances], counts: Counts) -> ValidationResult:
        """`counts` must be complete by the time that `joined` is exhausted."""
        sampled = {name: [each for copies in self._samples[name].copies for each in copies] for name in STREAMS}
        search, served = AdSearch(sampled["impressions"] + sampled["engagements"], self._settings.join.label_window), 0
        for instances in joined:
            search.see(instances)
            served += int(((instances.rows["kind"] == SERVED) & (instances.rows["target"] == DEFAULT_TARGET)).sum())
        everything, impressions = search.matches(), len(sampled["impressions"])
        matches = {"impressions": everything[:impressions], "engagements": everything[impressions:]}
        disorder = self._sources()
        findings = [
            *volumes.check_empty(counts),
            *self._check_callbacks(matches, timing.times_of(sampled["requests"]), counts),
            *timing.check_precision(timing.times_of(sampled["requests"])),
            *volumes.check_kinds(counts, all_kinds(self._settings)),
            *volumes.check_types(counts),
            *volumes.check_click_rate(counts),
            *(each for name in STREAMS for each in volumes.check_duplicates(name, counts, self._samples[name])),
            *volumes.check_disorder(disorder, self._settings.join.max_disorder, is_live=self._is_live),
        ]
        return ValidationResult(
            self._rates(counts, served),
            {
                name: {"first": sample.first_ms, "last": sample.last_ms} if sample.population else None
                for name, sample in self._samples.items()
            },
            {name: _delays(some) for name, some in matches.items()},
            {
                name: {"events": each.events, "beyond": each.beyond, "p99_ms": each.p99_ms, "worst_ms": each.worst_ms}
                for name, each in disorder.items()
            },
            sorted(findings, key=lambda finding: not finding.is_problem),
        )

    def _sources(self) -> dict[str, Disorder]:
        """Names each file or partition. One that holds several streams is named once for each."""
        names = [name for _, name in self._disorder]
        ordered = sorted(self._disorder, key=lambda key: (key[0], len(key[1]), key[1]))
        return {
            name if names.count(name) == 1 else f"{name} ({STREAMS[stream]})": self._disorder[stream, name]
            for stream, name in ordered
        }

    def _check_callbacks(
        self, matches: dict[str, list[Match]], requests_ms: Array, counts: Counts
    ) -> Iterator[Finding]:
        """Runs the checks of callbacks, and leaves out findings that only follow from one already reported."""
        yield from (units := list(timing.check_units(self._samples)))
        if not (requests := self._samples["requests"]).population:
            return
        misread = {finding.stream for finding in units if finding.is_problem}
        earlier, earlier_ms, impressions_fail = "requests", requests_ms, not matches["impressions"]
        for stream, some in matches.items():
            clock = [] if misread & {stream, "requests"} else list(timing.check_clock(stream, some))
            follows = {"no_impression"} if impressions_fail else set()
            if clock or misread & {stream, "requests"}:
                follows.add("outside_window")
            else:
                yield from (gaps := list(timing.check_period(stream, some, earlier, earlier_ms)))
                impressions_fail |= bool(gaps)
            count, total = counts[f"{stream}.unmatched"], self._samples[stream].population
            causes = list(explain_unmatched(stream, some, count, requests, self._settings.join.label_window, total))
            yield from clock
            yield from (cause for cause in causes if cause.code not in follows)
            impressions_fail |= any(cause.is_problem for cause in causes)
            if some:
                earlier, earlier_ms = stream, timing.request_times(some)

    def _rates(self, counts: Counts, served: int) -> dict[str, float | None]:
        matched = {name: (counts[f"{name}.used"] + counts[f"{name}.duplicate"]) for name in _CALLBACKS}
        parts = {f"{name}_matched": (matched[name], self._samples[name].population) for name in _CALLBACKS}
        parts["ads_shown"] = counts["instances.negative"], served
        parts["click_rate"] = counts["instances.positive"], counts["instances.negative"]
        return {name: part / whole if whole else None for name, (part, whole) in parts.items()}


def _delays(matches: list[Match]) -> dict[str, int] | None:
    if not (delays := [each.delay_ms for each in matches if each.ad]):
        return None
    found = np.quantile(delays, list(QUANTILES.values()), method="nearest").tolist()
    return dict(zip(QUANTILES, found, strict=True)) | {"sampled": len(delays)}

"""Finds faults that show in the counts: empty streams, unknown kinds, duplicates, too many clicks, disorder."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pipeline.config.streams import STREAMS
from pipeline.evaluation.validation.disorder import Disorder
from pipeline.evaluation.validation.findings import (
    Finding,
    beyond_chance,
    describe_event,
    format_duration,
    percentage,
    portion,
    round_up_duration,
    too_many,
)
from pipeline.evaluation.validation.sample import Sample
from pipeline.times import Duration
from pipeline.types.counts import Counts, under
from pipeline.wording import quoted

_WITHOUT = {"requests": "nothing can match", "impressions": "no ad is learned", "engagements": "no ad is ever clicked"}
_USUAL_DUPLICATES = 0.2
_HIGHEST_CLICK_RATE = 0.8
_NEGATIONS = re.compile(r"(un|undo|dis|no|not|non|invalid|fraud)")
_MOST_KINDS_NAMED = 8


def check_empty(counts: Counts) -> Iterator[Finding]:
    for stream in STREAMS:
        if counts[f"{stream}.read"] == counts[f"{stream}.rejected"]:
            what = f"There are no {'valid ' * bool(counts[f'{stream}.read'])}{stream}, so {_WITHOUT[stream]}."
            advice = "Check the file or the topic's name, any mapping in the config, and --since and --until."
            yield Finding("empty", stream, True, what, advice)


def check_kinds(counts: Counts, targets: Sequence[str]) -> Iterator[Finding]:
    total, others = counts["engagements.read"], {}
    advice = f"If a kind should count as a click, add it to models.default.targets. Now: {', '.join(targets)}."
    for kind, count in under(counts, "ignored_kinds").items():
        if target := _resembled(kind, targets):
            what = f"{count:,} engagements are ignored, since their kind is {quoted(kind)} and not {quoted(target)}."
            yield Finding("misspelled_kind", "engagements", True, what, advice, events=count)
        else:
            others[kind] = count
    if ignored := sum(others.values()):
        kinds = _commonest(others)
        what = f"{portion(ignored, total, 'engagements')}: ignored, being of the kind {kinds}."
        is_problem = ignored == total or beyond_chance(ignored, total, 0.5)
        yield Finding("unknown_kind", "engagements", is_problem, what, advice, events=ignored)


def check_types(counts: Counts) -> Iterator[Finding]:
    if types := under(counts, "unclaimed_types"):
        what = f"{sum(types.values()):,} records are passed over, being of the type {_commonest(types)}."
        advice = "If one of these is an impression or an engagement, list it in that stream's mapping."
        yield Finding("unclaimed_type", "engagements", False, what, advice, events=sum(types.values()))


def check_paths(never_found: Iterable[tuple[str, str]]) -> Iterator[Finding]:
    """Reports the mapping's settings, each with its path, at which no record had a value."""
    for setting, path in never_found:
        stream = next((stream for stream in STREAMS if f".{stream}." in setting), STREAMS[0])
        what = f"{setting} names {path}, but no record has a value there."
        yield Finding("unused_path", stream, False, what, "Check its spelling and letter case against a record.")


def check_duplicates(stream: str, counts: Counts, sample: Sample) -> Iterator[Finding]:
    count, total = counts[f"{stream}.duplicate"], counts[f"{stream}.read"]
    if not count:
        return
    repeated = [copies for copies in sample.copies if len(copies) > 1]
    later = [copies for copies in repeated if copies[0].time_ms != copies[-1].time_ms]
    what = f"{portion(count, total, stream)}: duplicates"
    if 2 * len(later) > len(repeated):
        code, repeated, what = "reused_ids", later, f"{what}, mostly with the same ids at another time."
        advice = "Only the earliest counts. If these are different events, give each request an id of its own."
    else:
        code, what = "duplicates", what + (", mostly sent twice." if repeated else ".")
        advice = "Each counts once, so they cost only traffic. Look for retries, or a file or topic loaded twice."
    example = f"{describe_event(repeated[0][0])}, and {repeated[0][-1].place} repeats it" if repeated else None
    if example and code == "reused_ids":
        example += f" {format_duration(repeated[0][-1].time_ms - repeated[0][0].time_ms)} later"
    yield Finding(code, stream, too_many(count, total, _USUAL_DUPLICATES), what, advice, example, count)


def check_click_rate(counts: Counts) -> Iterator[Finding]:
    clicks, shown = counts["instances.positive"], counts["instances.negative"]
    if beyond_chance(clicks, shown, _HIGHEST_CLICK_RATE):
        what = f"{percentage(clicks, shown)} of the shown ads are clicked."
        advice = (
            "Check that impressions and engagements are not swapped or the same, that unclicked ads have impressions "
            'too, and that an engagement has a "kind": without one it is a click.'
        )
        yield Finding("click_rate", "engagements", True, what, advice)


def check_disorder(sources: Mapping[str, Disorder], allowed: Duration, *, is_live: bool) -> Iterator[Finding]:
    for stream in STREAMS:
        own = {name: disorder for name, disorder in sources.items() if disorder.stream == stream}
        if not (late := sum(disorder.beyond for disorder in own.values())):
            continue
        total, worst = sum(each.events for each in own.values()), max(own, key=lambda name: own[name].worst_ms)
        what = f"{portion(late, total, stream)}: out of order by more than join.max_disorder"
        advice = "`pctr replay` and `pctr produce` sort a folder, so it matters only if they reach Kafka in this order."
        if is_live:
            advice = "Live, they may be late: still joined, but learned out of turn and in fewer pairs."
            if (enough := max(each.p99_ms for each in own.values())) > allowed:
                advice += f' join.max_disorder = "{round_up_duration(enough)}" covers 99%, and delays learning as much.'
        example = f"{worst} goes back by as much as {format_duration(own[worst].worst_ms)}"
        is_problem = is_live and too_many(late, total)
        yield Finding("disorder", stream, is_problem, f"{what} ({allowed}).", advice, example, late)


def _commonest(totals: Mapping[str, int]) -> str:
    names = sorted(totals, key=lambda name: -totals[name])
    return ", ".join(map(quoted, names[:_MOST_KINDS_NAMED])) + " and others" * (len(names) > _MOST_KINDS_NAMED)


def _resembled(kind: str, targets: Sequence[str]) -> str | None:
    """Returns the target that a kind is probably a misspelling of. A negation, such as "unfavorite", is not one."""
    if _NEGATIONS.match(kind):
        return None
    alike = [target for target in targets if target in kind] or difflib.get_close_matches(kind, targets, 1, 0.8)
    return alike[0] if alike else None

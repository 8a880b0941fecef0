"""Explains why callbacks matched no ad."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.evaluation.validation.findings import (
    USUAL_LOSS,
    Finding,
    describe_event,
    describe_ids,
    format_duration,
    portion,
    quoted_id,
    round_up_duration,
    too_many,
)
from pipeline.evaluation.validation.sample import Sample
from pipeline.evaluation.validation.search import Match
from pipeline.evaluation.validation.spellings import SWAPPED, UNRELATED, Difference
from pipeline.times import Duration, format_instant

_USUAL_MISSPELLING = 1e-4
_DELAYS_TO_COVER = 0.99


def explain_unmatched(
    stream: str, matches: Sequence[Match], count: int, requests: Sample, window: Duration, total: int
) -> Iterator[Finding]:
    """Apportions the `count` unmatched events, of the stream's `total`, among the causes found in the sample."""
    causes: dict[Difference | str, list[Match]] = defaultdict(list)
    sampled = 0
    for each in matches:
        found = _causes_of(each, stream, requests, window)
        sampled += bool(found)
        for cause in found:
            causes[cause].append(each)
    for cause, some in causes.items():
        events = max(1, round(count * len(some) / sampled))
        subject = "About " * (sampled != count) + portion(events, total, stream)
        if isinstance(cause, Difference):
            code, what, advice, example = _describe_difference(cause, some[0])
        else:
            code, (what, advice, example) = cause, _describe(cause, some, matches, requests, window)
        usual = _USUAL_MISSPELLING if isinstance(cause, Difference) and cause.misspelling != UNRELATED else USUAL_LOSS
        is_problem = too_many(len(some), len(matches), usual)
        yield Finding(code, stream, is_problem, f"{subject}: {what}.", advice, example, events)
    if count and not sampled:
        what = f"{portion(count, total, stream)}: unmatched, but too rare to be in the sample."
        yield Finding("unmatched", stream, False, what, "A shorter period may show why.", events=count)


def _causes_of(match: Match, stream: str, requests: Sample, window: Duration) -> Sequence[Difference | str]:
    if match.differences:
        return match.differences
    if not match.ad:
        return ["no_request" if requests.first_ms <= match.callback.time_ms <= requests.last_ms else "other_period"]
    if abs(match.delay_ms) > window:
        return ["outside_window"]
    return ["no_impression"] if stream == "engagements" and not match.is_shown else []


def _describe_difference(difference: Difference, match: Match) -> tuple[str, str, str, str]:
    assert match.ad
    (field, misspelling), callback = difference, match.callback
    if misspelling == SWAPPED:
        example = f"{callback.place} has {describe_ids(callback.ids)}, and its request has {describe_ids(match.ad)}"
        return "ids:swapped", f"{field} are swapped", misspelling.advice, example
    ours, theirs = (quoted_id(getattr(ids, field)) for ids in (callback.ids, match.ad))
    example = f"{callback.place} has {field} {ours}, and the request {quoted_id(match.ad.request_id)} has {theirs}"
    what = f"{field} differs from the request's {misspelling.how}"
    if misspelling == UNRELATED and field == "request_id":
        what = "no request has that request_id, though the user was sent that ad within minutes"
        example = f"{callback.place} has request_id {ours}, but the nearest request with that user and ad is {theirs}"
    return f"ids:{field}:{misspelling.code}", what, misspelling.advice, example


def _describe(
    cause: str, some: Sequence[Match], matches: Sequence[Match], requests: Sample, window: Duration
) -> tuple[str, str, str]:
    callback = some[0].callback
    if cause == "outside_window":
        delays = sorted(abs(each.delay_ms) for each in matches if each.ad)
        enough = max(delays[int(_DELAYS_TO_COVER * len(delays))], delays[-1 - (len(some) - 1) // 2])
        delay = some[0].delay_ms
        return (
            f"more than join.label_window ({window}) from the request",
            f'join.label_window = "{round_up_duration(enough)}" would match most of them, and keep ads for that long.',
            f"{callback.place} is {format_duration(abs(delay))} {'after' if delay > 0 else 'before'} its request",
        )
    if cause == "no_impression":
        return (
            "the ad was requested but has no impression that matches, so the click is not learned from",
            "Send an impression for every ad that is seen, and at the latest with its click.",
            describe_event(callback),
        )
    if cause == "other_period":
        return (
            f"no request, and outside the requests' period of {format_instant(requests.first_ms)} to "
            f"{format_instant(requests.last_ms)}",
            "Take all three streams from one period. Check the topics' retention, or narrow with --since and --until.",
            describe_event(callback),
        )
    near = min((copies[0] for copies in requests.copies), key=lambda request: abs(request.time_ms - callback.time_ms))
    return (
        "no request has these ids, or any like them",
        "Check that every request is logged and none is rejected, and that a callback repeats its request's ids.",
        f"{describe_event(callback)}. For comparison, {describe_event(near)}",
    )

"""Why callbacks found no ad."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.evaluation.validation.findings import (
    USUAL_LOSS,
    Finding,
    cited,
    named,
    quoted,
    share,
    span,
    span_to_allow,
    too_many,
)
from pipeline.evaluation.validation.sample import Sample
from pipeline.evaluation.validation.search import Traced
from pipeline.evaluation.validation.spellings import SWAPPED, UNRELATED, Difference
from pipeline.times import Duration, format_instant

_USUAL_MISSPELLING = 1e-4
_DELAYS_TO_COVER = 0.99


def explain_unmatched(
    stream: str, traced: Sequence[Traced], count: int, requests: Sample, window: Duration, total: int
) -> Iterator[Finding]:
    """`count` of the stream's `total` events are unmatched. The sample shares them out among the causes."""
    causes: dict[Difference | str, list[Traced]] = defaultdict(list)
    sampled = 0
    for each in traced:
        found = _causes_of(each, stream, requests, window)
        sampled += bool(found)
        for cause in found:
            causes[cause].append(each)
    for cause, some in causes.items():
        events = max(1, round(count * len(some) / sampled))
        subject = f"{'About ' * (sampled != count)}{events:,} of {total:,} {stream} ({share(events, total)})"
        if isinstance(cause, Difference):
            code, what, advice, example = _describe_ids(cause, some[0])
        else:
            code, (what, advice, example) = cause, _describe(cause, some, traced, requests, window)
        usual = _USUAL_MISSPELLING if isinstance(cause, Difference) and cause.misspelling != UNRELATED else USUAL_LOSS
        is_problem = too_many(len(some), len(traced), usual)
        yield Finding(code, stream, is_problem, f"{subject}: {what}.", advice, example, events)
    if count and not sampled:
        what = f"{count:,} of {total:,} {stream} ({share(count, total)}): unmatched, but too rare to be in the sample."
        yield Finding("unmatched", stream, False, what, "A shorter stretch may show why.", events=count)


def _causes_of(traced: Traced, stream: str, requests: Sample, window: Duration) -> Sequence[Difference | str]:
    if traced.differences:
        return traced.differences
    if not traced.ad:
        return ["no_request" if requests.first_ms <= traced.callback.time_ms <= requests.last_ms else "other_period"]
    if abs(traced.delay_ms) > window:
        return ["outside_window"]
    return ["no_impression"] if stream == "engagements" and not traced.is_shown else []


def _describe_ids(difference: Difference, traced: Traced) -> tuple[str, str, str, str]:
    assert traced.ad
    (field, misspelling), callback = difference, traced.callback
    if misspelling == SWAPPED:
        example = f"{callback.place} has {named(callback.ids)}, and its request has {named(traced.ad)}"
        return "ids:swapped", f"{field} are swapped", misspelling.advice, example
    ours, theirs = (quoted(getattr(ids, field)) for ids in (callback.ids, traced.ad))
    example = f"{callback.place} has {field} {ours}, and the request {quoted(traced.ad.request_id)} has {theirs}"
    what = f"{field} differs from the request's {misspelling.how}"
    if misspelling == UNRELATED and field == "request_id":
        what = "no request has that request_id, though the user was sent that ad within minutes"
    return f"ids:{field}:{misspelling.code}", what, misspelling.advice, example


def _describe(
    cause: str, some: Sequence[Traced], traced: Sequence[Traced], requests: Sample, window: Duration
) -> tuple[str, str, str]:
    callback = some[0].callback
    if cause == "outside_window":
        delays = sorted(abs(each.delay_ms) for each in traced if each.ad)
        enough = max(delays[int(_DELAYS_TO_COVER * len(delays))], delays[-1 - (len(some) - 1) // 2])
        delay = some[0].delay_ms
        return (
            f"more than join.label_window ({window}) from the request",
            f'join.label_window = "{span_to_allow(enough)}" would match most of them, and keep ads for that long.',
            f"{callback.place} is {span(abs(delay))} {'after' if delay > 0 else 'before'} its request",
        )
    if cause == "no_impression":
        return (
            "the ad was requested but has no impression that matches, so the click teaches nothing",
            "Send an impression for every ad that is seen, and at the latest with its click.",
            cited(callback),
        )
    if cause == "other_period":
        return (
            f"no request, and outside the requests' period of {format_instant(requests.first_ms)} to "
            f"{format_instant(requests.last_ms)}",
            "Take all three streams from one period. Check the topics' retention, or narrow with --since and --until.",
            cited(callback),
        )
    near = min((copies[0] for copies in requests.copies), key=lambda request: abs(request.time_ms - callback.time_ms))
    return (
        "no request has these ids, or any like them",
        "Check that every request is logged and none is rejected, and that a callback repeats its request's ids.",
        f"{cited(callback)}. For comparison, {cited(near)}",
    )

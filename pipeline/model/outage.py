"""Leaves out the ads whose clicks were lost, so that a broken click logger does not teach that nobody clicks.

The join waits for clicks that are only behind. This is for those that never come. It sees each ad with its label, as
the ad leaves the queue, and runs a one-sided CUSUM test: an ad adds the usual click rate to a deficit, and a click
takes five off. An outage begins when the deficit reaches its limit, and ends when it is back at 0. The test is also run
on what joins the queue, so an outage is seen while its first ads still wait, and next to none of it is learned.

A model remembers its last 16 outages. A click that was made in an earlier one is learned without its impression.
"""

import math

import msgspec

from pipeline.model.clock import follow
from pipeline.model.delays import WAITS_BEFORE_OUTAGE, time_click, wait_ms_of
from pipeline.model.state import KEPT_OUTAGES
from pipeline.model.tables import State
from pipeline.native.kernels import Array, Record, inline, inner, kernel, shared
from pipeline.times import DAY_MS, HOUR_MS
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED

_MOST_DEFICIT, _CREDIT_FOR_CLICK = 20.0, 5.0
_SUSPICIOUS_DEFICIT = _MOST_DEFICIT / 2
_HIGHEST_RATE = 0.1
"""The usual rate is capped, because even where clicks are commoner, one person's whole session may have none."""
_UNBELIEVABLE_RATE = 0.9
"""Ads that were nearly all clicked are tests, or the top of a sorted table, and say nothing of what is usual."""
_GRACE_CLICKS = 2.0
"""Ads that would bring this many clicks need none after them. Always stopping at a click would bias the model up."""
_LONGEST_RUN = 250_000
"""This bounds the queue while the click rate is unknown."""

_RATE_CLICKS = 500
_FASTEST_RISE, _MOST_ALLOWANCE, _FREE_CLICKS = 2.0, 50.0, 100
"""The usual rate counts at most twice the clicks that it expects, so the end of a bot's wave is not an outage."""

_FALL_CLICKS, _FALL_MS, _TRICKLE_SHARE, _TRICKLE_MS = 100, HOUR_MS, 1 / 20, DAY_MS
"""A lower rate is accepted after so many clicks and so long. A trickle is likelier to be noise, so must last longer."""


class Unlearned(msgspec.Struct, frozen=True):
    """Counts the outages that a model has met, and the impressions that it left out because of them."""

    outages: int = 0
    impressions: int = 0

    @classmethod
    def of(cls, model: State, waits_for_labels: bool) -> Unlearned:
        (totals,) = model.totals
        return cls(int(totals["outages"]), int(totals["unlearned"])) if waits_for_labels else cls()

    def describe(self) -> str:
        times = "once" if self.outages == 1 else f"{self.outages:,} times"
        return (
            f"clicks stopped {times} while impressions went on, so {self.impressions:,} impressions were not learned."
        )


@inline
def is_out(totals: Record) -> bool:
    return bool(totals.is_out)


@inline
def awaits_click(totals: Record, clock_ms: int) -> bool:
    """Decides whether an ad that was shown then stays in the queue until another click is made."""
    has_grace = 0 < (totals.unclicked + 1) * totals.usual_rate <= _GRACE_CLICKS
    # If clicks have stopped, so have those of the ads that were waiting at the time.
    is_in_doubt = totals.unanswered > _longest_run(totals) and clock_ms > totals.calm_clock_ms - totals.wait_ms
    return not totals.is_out and (is_in_doubt or not (clock_ms <= totals.clicked_clock_ms or has_grace))


@inline
def note_arrival(totals: Record, is_click: bool) -> None:
    """Runs the test on what joins the queue, counting in impressions. No ad leaves while the test is in doubt."""
    longest = _longest_run(totals)
    step = -longest * _CREDIT_FOR_CLICK / _MOST_DEFICIT if is_click else 1.0
    totals.unanswered = max(0.0, min(totals.unanswered + step, 2.0 * longest))
    if totals.unanswered <= longest:
        totals.calm_clock_ms = totals.clock_ms


@inline
def has_been_silent(totals: Record) -> bool:
    has_lasted = totals.clock_ms - totals.calm_clock_ms > WAITS_BEFORE_OUTAGE * totals.wait_ms
    return bool(has_lasted and totals.unanswered > _longest_run(totals))


@inline
def _longest_run(totals: Record) -> int:
    """Returns how many ads in a row may go without a click."""
    return int(_MOST_DEFICIT / max(totals.usual_rate, _MOST_DEFICIT / _LONGEST_RUN))


@inner
def begin(totals: Record, request_ms: int, clock_ms: int) -> None:
    for number in range(KEPT_OUTAGES - 1, 0, -1):
        totals.outage_from_ms[number] = totals.outage_from_ms[number - 1]
        totals.outage_to_ms[number] = totals.outage_to_ms[number - 1]
    totals.outage_from_ms[0] = totals.outage_to_ms[0] = min(request_ms, totals.time_ms)
    totals.outages += 1
    totals.is_out, totals.deficit, totals.outage_clock_ms = True, _MOST_DEFICIT, clock_ms
    totals.outage_shown = totals.outage_clicks = 0


@inline
def admits(totals: Record, request_ms: int, clock_ms: int, is_clicked: bool) -> bool:
    """Decides whether to learn an ad that is leaving the queue."""
    if not totals.is_out and totals.deficit >= _MOST_DEFICIT:
        begin(totals, request_ms, clock_ms)
    return _count_ad(totals, request_ms, is_clicked)


@inline
def _count_ad(totals: Record, request_ms: int, is_clicked: bool) -> bool:
    totals.deficit = min(totals.deficit + totals.usual_rate, _MOST_DEFICIT)
    was_out = is_out(totals)
    if was_out:
        # An outlying time moves neither end.
        totals.outage_to_ms[0] = min(max(totals.outage_to_ms[0], request_ms + 1), totals.time_ms + 1)
        totals.outage_shown += 1
        totals.unlearned += 1
    else:
        totals.unclicked += 1
    if is_clicked:
        _on_click(totals)
    return not was_out


@inline
def admits_late_click(totals: Record, time_ms: int) -> bool:
    """Refuses a late click that was made in an outage. One made afterwards takes the place of those that were lost."""
    was_left_out = is_in_outage(totals, time_ms)
    if totals.is_out or not was_left_out:
        _on_click(totals)
    else:
        # It says nothing of the rate, but it shows that the logger works.
        totals.deficit = max(0.0, totals.deficit - _CREDIT_FOR_CLICK)
    return not was_left_out


@inline
def is_in_outage(totals: Record, request_ms: int) -> bool:
    for number in range(min(totals.outages, KEPT_OUTAGES)):
        if totals.outage_from_ms[number] <= request_ms < totals.outage_to_ms[number]:
            return True
    return False


@kernel
def watch(all_totals: Array, instances: Array) -> None:
    """Runs the test on instances, for the release gates of a method that learns every instance at once.

    There a block of ads comes before its clicks, so a deficit counts only once those have had time to come.
    """
    totals = all_totals[0]
    for row in range(len(instances)):
        instance = instances[row]
        if instance.kind != SERVED:
            follow(totals, instance)
        if instance.kind == NEGATIVE:
            if not totals.timed_clicks:
                totals.wait_ms = wait_ms_of(totals)
            if totals.deficit < _CREDIT_FOR_CLICK:
                totals.calm_clock_ms = totals.clock_ms
            if clicks_are_overdue(totals):
                admits(totals, instance.request_time, totals.clock_ms, False)
            else:
                _count_ad(totals, instance.request_time, False)
        elif instance.kind == POSITIVE:
            time_click(totals, instance.time - instance.request_time)
            admits_late_click(totals, instance.time)


@shared
def clicks_are_overdue(totals: Record) -> bool:
    """Tells whether `watch` is at least half way to an outage, which is before most of the harm is done."""
    has_lasted = totals["clock_ms"] - totals["calm_clock_ms"] > WAITS_BEFORE_OUTAGE * totals["wait_ms"]
    return bool(totals["is_out"] or (has_lasted and totals["deficit"] >= _SUSPICIOUS_DEFICIT))


@inner
def _on_click(totals: Record) -> None:
    totals.deficit = max(0.0, totals.deficit - _CREDIT_FOR_CLICK)
    if totals.is_out:
        totals.outage_clicks += 1
        if _has_fallen(totals):
            totals.usual_clicks, totals.usual_shown, totals.deficit = totals.outage_clicks, totals.outage_shown, 0
            totals.unanswered = 0
        totals.is_out = totals.deficit > 0 or totals.unanswered > _longest_run(totals)
    else:
        earned = _FASTEST_RISE * totals.unclicked * totals.usual_clicks / max(totals.usual_shown, 1)
        totals.allowance = min(totals.allowance + earned, max(_MOST_ALLOWANCE, earned))
        counted = 1.0 if totals.usual_clicks < _FREE_CLICKS else min(totals.allowance, 1.0)
        totals.allowance = max(0.0, totals.allowance - counted)
        kept = 1 - counted / _RATE_CLICKS
        totals.usual_clicks = totals.usual_clicks * kept + counted
        totals.usual_shown = totals.usual_shown * kept + totals.unclicked
    totals.unclicked = 0
    # The estimate is set two standard errors low.
    clicks = max(0.0, totals.usual_clicks - 2 * math.sqrt(max(0.0, totals.usual_clicks)))
    is_believed = totals.usual_clicks <= _UNBELIEVABLE_RATE * totals.usual_shown
    totals.usual_rate = min(clicks / max(totals.usual_shown, 1), _HIGHEST_RATE) if is_believed else 0.0


@inline
def _has_fallen(totals: Record) -> bool:
    is_trickle = totals.outage_clicks < _TRICKLE_SHARE * totals.usual_rate * totals.outage_shown
    has_lasted = totals.clock_ms - totals.outage_clock_ms >= (_TRICKLE_MS if is_trickle else _FALL_MS)
    # Without the last condition, the first clicks of a recovery would pass for the last of a trickle.
    return bool(
        has_lasted and totals.outage_clicks >= _FALL_CLICKS and totals.deficit >= _MOST_DEFICIT - _CREDIT_FOR_CLICK
    )

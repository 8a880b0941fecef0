"""Notices when clicks stop while impressions flow, and says which instances that puts in doubt.

Each impression adds the usual click rate to the clicks that are *owed*, and each click pays off several. A *drought* is
a time when more than a few are owed. It becomes an *outage* once too many are owed, and it has lasted too long to be
put down to the clicks' delay. It ends when clicks come back, or when a trickle has gone on so long that it is the rate.

An outage is kept as a stretch of request times. So an ad is in doubt with all its instances or with none, however late
its click comes. All this depends on the instances and their order alone, and its state is in the model's totals.
"""

import math

import msgspec

from pipeline.instances import NEGATIVE, POSITIVE, SERVED
from pipeline.kernels import Array, Record, inline, inner, kernel
from pipeline.model.state import KEPT_OUTAGES, Model
from pipeline.times import DAY_MS, FOREVER, HOUR_MS, SECOND_MS

_FEWEST_CLICKS, _FEWEST_SHOWN = 20, 500
"""Before these, nothing is known of the usual rate."""
_HIGHEST_RATE = 0.6
"""No feed is clicked so often. A log that lists its clicked rows first is."""
_RECENT_CLICKS, _LASTING_CLICKS, _LASTING_MS = 100, 500, DAY_MS
_FASTEST_RISE, _LEAST_ALLOWANCE, _FREE_CLICKS = 2.0, 50.0, 100
"""The lasting rate counts no more than twice the clicks that it expects, so a bot's wave does not become the norm."""

_PAID_BY_CLICK = 5.0
_DROUGHT_OWED, _OUTAGE_OWED, _OUTAGE_SHOWN = 3.0, 24.0, 200
_TIMES_THE_WORST = 2.0
"""Where clicks come in lumps, an outage must owe this many times what recent droughts did."""
_TIMES_THE_DELAY, _DELAY_STEP = 2.0, 1.05
_SHORTEST_MS, _SHORTEST_SHARE_OF_AGE = 2 * SECOND_MS, 1 / 20

_COMEBACK_CLICKS, _COMEBACK_SHARE = 8.0, 1 / 4
"""Clicks are back when they are this many ahead of this share of the usual rate."""
_FALL_MS, _FALL_CLICKS, _FALL_SHARE = HOUR_MS, 100, 1 / 20
_TRICKLE_MS = DAY_MS


class Unlearned(msgspec.Struct, frozen=True):
    """What a model has left out."""

    outages: int = 0
    impressions: int = 0

    @classmethod
    def of(cls, model: Model, skips_outages: bool) -> "Unlearned":
        (totals,) = model.totals
        return cls(int(totals["outages"]), int(totals["doubted"])) if skips_outages else cls()

    def describe(self) -> str:
        times = "once" if self.outages == 1 else f"{self.outages:,} times"
        return (
            f"clicks stopped {times} while impressions went on, so {self.impressions:,} impressions were not learned."
        )


@kernel
def watch(totals: Array, instances: Array, in_doubt: Array) -> None:
    """Takes instances in learning order, and marks those in doubt."""
    state = totals[0]
    for row in range(len(instances)):
        instance = instances[row]
        if instance.kind == NEGATIVE:
            _on_impression(state, max(instance.learn_ms, 0))
        elif instance.kind == POSITIVE:
            _on_click(state, instance)
        in_doubt[row] = instance.kind != SERVED and (
            is_in_doubt(state, instance.request_time)
            or (instance.kind > POSITIVE and is_in_doubt(state, instance.skipped_request_time))
        )
        state.doubted += in_doubt[row] and instance.kind == NEGATIVE


@inline
def is_in_doubt(state: Record, request_ms: int) -> bool:
    for number in range(KEPT_OUTAGES):
        if request_ms >= state.outage_from_ms[number]:
            return bool(request_ms < state.outage_to_ms[number])
    return False


@inline
def is_overdue(state: Record, click: Record) -> bool:
    """Whether a click was held up by an outage, and so says nothing of the present rate."""
    return bool(is_in_doubt(state, click.time))


@inline
def _is_out(state: Record) -> bool:
    return bool(state.outage_to_ms[0] == FOREVER)


@inline
def _on_impression(state: Record, now: int) -> None:
    # Only between instants: in a log of whole hours, an hour's impressions all come before any of their clicks.
    if now > state.shown_ms:
        if state.drought_ms and not _is_out(state):
            _judge(state, now)
        if not state.shown_ms:
            state.first_ms = state.clicked_ms = now
        elif now - state.shown_ms >= state.pause_ms or now - state.paused_ms > _TIMES_THE_DELAY * state.delay_ms:
            state.pause_ms, state.paused_ms = now - state.shown_ms, now
        state.shown_ms = now
    state.unclicked += 1
    state.owed += state.usual_rate
    state.comeback = max(0.0, state.comeback - _COMEBACK_SHARE * state.usual_rate)
    if not state.drought_ms and state.owed > _DROUGHT_OWED:
        state.drought_ms, state.lull_ms = now, now - state.clicked_ms
        state.drought_shown = state.drought_clicks = state.drought_owed = state.comeback = 0
    state.drought_shown += 1


@inner
def _judge(state: Record, now: int) -> None:
    """Sets the alarm, on which 1 is an outage."""
    limit, lasted_ms = _most_owed(state), now - state.drought_ms
    # A surge of traffic owes clicks that are merely on their way. But it cannot stop those of the earlier traffic.
    spacing_ms = max(state.recent_ms / state.recent_clicks, 1e-3)
    spacing_ms = max(spacing_ms, state.lull_ms - _PAID_BY_CLICK * spacing_ms)
    missed = (state.shown_ms - state.drought_ms - state.pause_ms) / spacing_ms - _PAID_BY_CLICK * state.drought_clicks
    overdue = max(missed / limit, lasted_ms / (_TIMES_THE_DELAY * state.delay_ms))
    shortest_ms = min(_SHORTEST_MS, 1 + _SHORTEST_SHARE_OF_AGE * (state.drought_ms - state.first_ms))
    state.alarm = min(state.owed / limit, state.drought_shown / _OUTAGE_SHOWN, overdue, lasted_ms / shortest_ms)
    if state.alarm >= 1:
        for number in range(KEPT_OUTAGES - 1, 0, -1):
            state.outage_from_ms[number] = state.outage_from_ms[number - 1]
            state.outage_to_ms[number] = state.outage_to_ms[number - 1]
        state.outage_from_ms[0], state.outage_to_ms[0] = state.shown_ms + 1, FOREVER
        state.outages += 1
        state.drought_owed = state.owed


@inline
def _most_owed(state: Record) -> float:
    return float(max(_OUTAGE_OWED, _TIMES_THE_WORST * state.worst_owed))


@inner
def _on_click(state: Record, click: Record) -> None:
    now = max(click.learn_ms, state.clicked_ms)
    state.drought_clicks += 1
    state.comeback += 1
    if _is_out(state):
        has_fallen = _has_fallen(state, now)
        if has_fallen:
            state.recent_clicks = state.lasting_clicks = state.drought_clicks
            state.recent_shown = state.lasting_shown = state.drought_shown
            state.recent_ms = now - state.drought_ms
        if has_fallen or state.comeback >= _COMEBACK_CLICKS:
            state.outage_to_ms[0] = state.shown_ms + 1
            _end_drought(state)
    else:
        if not is_overdue(state, click):
            _count_click(state, now, max(click.time - click.request_time, 1))
        state.drought_owed = max(state.drought_owed, state.owed)
        state.owed -= _PAID_BY_CLICK
        state.alarm = min(state.alarm, state.owed / _most_owed(state))
        if state.owed <= 0 or (state.drought_ms and state.comeback >= _COMEBACK_CLICKS):
            _end_drought(state)
    state.unclicked, state.clicked_ms = 0, now
    if state.lasting_clicks >= _FEWEST_CLICKS and state.lasting_shown >= _FEWEST_SHOWN:
        rate = min(
            _cautious_rate(state.recent_clicks, state.recent_shown),
            _cautious_rate(state.lasting_clicks, state.lasting_shown),
        )
        state.usual_rate = rate if rate <= _HIGHEST_RATE else 0.0


@inline
def _has_fallen(state: Record, now: int) -> bool:
    """The thinner the clicks, the likelier that they are strays, and the longer they must last to be believed."""
    clicks, lasted_ms = state.drought_clicks, now - state.drought_ms
    is_steady = clicks >= max(_FALL_CLICKS, _FALL_SHARE * state.usual_rate * state.drought_shown)
    # Or the first clicks of a comeback would pass for the last of a trickle.
    return bool(
        state.comeback <= 1 and clicks >= _FALL_CLICKS and lasted_ms >= (_FALL_MS if is_steady else _TRICKLE_MS)
    )


@inline
def _end_drought(state: Record) -> None:
    state.worst_owed = max(state.worst_owed, state.drought_owed)
    state.owed = state.drought_owed = state.alarm = 0.0
    state.drought_ms = 0


@inline
def _count_click(state: Record, now: int, delay_ms: int) -> None:
    # Each memory spans several of the worst droughts, or lumpy clicks would be forgotten between lumps.
    kept = 1 - 1 / max(_RECENT_CLICKS, 8 * state.worst_owed)
    state.recent_clicks = state.recent_clicks * kept + 1
    state.recent_shown = state.recent_shown * kept + state.unclicked
    state.recent_ms = state.recent_ms * kept + (now - state.clicked_ms)
    state.worst_owed *= 1 - 1 / max(_LASTING_CLICKS, 20 * state.worst_owed)

    earned = _FASTEST_RISE * state.unclicked * state.lasting_clicks / max(state.lasting_shown, 1)
    state.allowance = min(state.allowance + earned, max(_LEAST_ALLOWANCE, earned))
    counts = 1.0 if state.lasting_clicks < _FREE_CLICKS else min(state.allowance, 1.0)
    state.allowance = max(0.0, state.allowance - counts)
    kept = 1 - min(1 / _LASTING_CLICKS, (now - state.clicked_ms) / _LASTING_MS)
    state.lasting_clicks = state.lasting_clicks * kept + counts
    state.lasting_shown = state.lasting_shown * kept + state.unclicked

    # Steps of equal size toward each delay settle on the median.
    step = _DELAY_STEP if delay_ms > state.delay_ms else 1 / _DELAY_STEP
    state.delay_ms = state.delay_ms * step if state.delay_ms else delay_ms


@inline
def _cautious_rate(clicks: float, shown: float) -> float:
    """One standard error low."""
    return max(0.0, clicks - math.sqrt(max(0.0, clicks))) / max(shown, 1)

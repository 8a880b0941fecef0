"""The join rules. Every state transition of the window is in this file.

An ad is UNSHOWN from its request, SKIPPED once an impression matches, and CLICKED once it has both an impression and
an engagement, in either order. A callback that finds no ad waits as an entry of its own, for a request still to come.

Events are taken an instant at a time. First all of the instant's events change the state, and each change is noted as
*news*. Then each piece of news gives its single instance and its pairs. So nothing depends on the order within an
instant, and an ad that is shown and clicked at once is never the skipped one of a pair.

A late event takes the same path, and finds the window as it is by then.
"""

from typing import NamedTuple

from pipeline.formats.container import record_type
from pipeline.join.index import (
    BY_AD,
    BY_REQUEST,
    CLICKED,
    CLICKED_BY_REQUEST,
    EARLY,
    EARLY_ENGAGEMENT,
    EARLY_IMPRESSION,
    HIGHEST,
    LOWEST,
    MATCHED,
    NONE,
    SKIPPED,
    UNSHOWN,
    Index,
    expect,
    first_in,
    link,
    next_in,
    plant,
    plant_sown,
    root_slot,
    seek_before,
    sow,
    step_back,
    unlink,
    uproot,
)
from pipeline.native.hashing import combine
from pipeline.native.kernels import Array, Record, inline, inner, kernel
from pipeline.times import FOREVER
from pipeline.types.ads import NO_AD
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from pipeline.types.instances import NEGATIVE, POSITIVE, PSEUDO_PAIR, SERVED, SESSION_PAIR, pseudo_pair_weight

RULES = record_type(
    label_window_ms="i8",
    session_window_ms="i8",
    pseudo_window_ms="i8",
    max_pseudo_pairs="i8",
    impressions_pair="i8",
    target="i8",
    # Entries that were kept until before this have expired, though they may still be in the index.
    horizon_ms="i8",
    # How many entries there are, and how many callbacks have ever waited.
    entries="i8",
    serial="i8",
)
ON_TIME = FOREVER
NEWS = record_type(time="i8", entry="i4", kind="i4")
CURSOR = record_type(
    # When these events are learned. With ON_TIME they are on time, and the turn is for any that turn out to be ahead.
    learn_ms="i8",
    turn="i8",
    # The watermark before these events.
    watermark_ms="i8",
    **dict.fromkeys(("now", "event", "news", "told", "emitted", "changed", "listed"), "i8"),
)
_AHEAD = 6
OUTCOMES = ("used", "duplicate", "unmatched")
USED, DUPLICATE, UNMATCHED = range(3)


class Run(NamedTuple):
    """One pass over some events."""

    rules: Array
    cursor: Array
    news: Array
    changed: Array
    """The entries to save."""
    outcomes: Array
    """[stream, outcome]"""
    instances: Array
    """Their places are positions in `listed`."""
    listed: Array
    """The entries of the ads that the instances need, each once."""
    positions: Array
    """For an entry that is listed, where. For the others, anything."""
    path: Array
    expired: Array
    """The stretches of time whose ads have expired, in order, as rows of a first and a last time."""


@kernel
def apply_rules(index: Index, run: Run, events: Array, enough: int) -> bool:
    """Events must be in time order. It stops between instants once it has given `enough` instances.

    False means that `instances` is full: make it longer, and call again.
    """
    cursor = run.cursor[0]
    while True:
        while cursor.told < cursor.news:
            before = cursor.emitted
            _tell(index, run, run.news[cursor.told])
            if cursor.emitted >= len(run.instances):
                cursor.emitted = before
                return False
            cursor.told += 1
        _plant_clicks_of_the_instant(index, run)
        if cursor.event == len(events) or cursor.emitted >= enough:
            return True
        cursor.news = cursor.told = 0
        cursor.now = events[cursor.event].time
        while cursor.event < len(events) and events[cursor.event].time == cursor.now:
            if events[cursor.event].stream == REQUESTS:
                cursor.event = _on_request(index, run, events, cursor.event)
            else:
                _look_ahead(index, events, cursor.event)
                _on_callback(index, run, events[cursor.event])
                cursor.event += 1


@inline
def _look_ahead(index: Index, events: Array, row: int) -> None:
    if row + 2 * _AHEAD < len(events):
        expect(index, events[row + 2 * _AHEAD], events[row + _AHEAD])


@inline
def _on_request(index: Index, run: Run, events: Array, row: int) -> int:
    """Takes all the rows of one request, and gives the row after them."""
    outcome = UNMATCHED if _has_expired(run, events[row].time) else DUPLICATE
    while True:
        _look_ahead(index, events, row)
        if outcome != UNMATCHED and _find_ad(index, run.rules[0], events[row]) == NONE:
            outcome = USED
            number = _add(index, run, events[row], UNSHOWN, events[row].place)
            _note(run, SERVED, number, events[row].time)
            if first_in(index, EARLY, events[row].ad) != NONE:
                _take_early_callbacks(index, run, number)
        row += 1
        if row == len(events) or events[row].first:
            run.outcomes[REQUESTS, outcome] += 1
            return row


@inline
def _on_callback(index: Index, run: Run, event: Record) -> None:
    rules = run.rules[0]
    number = _find_ad(index, rules, event)
    if number != NONE and event.stream == IMPRESSIONS:
        _on_impressions(index, run, number, event.time, 1)
    elif number != NONE:
        _on_engagements(index, run, number, event.time, 1)
    elif _has_expired(run, event.time):
        run.outcomes[event.stream, UNMATCHED] += 1
    else:
        rules.serial += 1
        _add(index, run, event, EARLY_IMPRESSION if event.stream == IMPRESSIONS else EARLY_ENGAGEMENT, -rules.serial)


@inline
def _has_expired(run: Run, time: int) -> bool:
    """An event of such a time may be a copy of one that was joined. One of a time that was never seen is history."""
    number = len(run.expired) - 1
    while number >= 0 and time < run.expired[number, 0]:
        number -= 1
    return bool(number >= 0 and time <= run.expired[number, 1])


@inline
def _matches(rules: Record, entry: Record, other: Record) -> bool:
    return bool(
        entry.ad == other.ad
        and entry.request == other.request
        and abs(entry.time - other.time) <= rules.label_window_ms
        and entry.kept_ms >= rules.horizon_ms
    )


@inline
def _find_ad(index: Index, rules: Record, event: Record) -> int:
    """The earliest ad that the event matches."""
    found, number = NONE, first_in(index, BY_AD, event.ad)
    while number != NONE:
        entry = index.entries[number]
        if _matches(rules, entry, event) and (found == NONE or entry.time < index.entries[found].time):
            found = number
        number = next_in(index, BY_AD, number)
    return found


@inner
def _take_early_callbacks(index: Index, run: Run, ad: int) -> None:
    impressions = engagements = 0
    impression_ms = engagement_ms = FOREVER
    newer, number = NONE, first_in(index, EARLY, index.entries[ad].ad)
    while number != NONE:
        entry = index.entries[number]
        if _matches(run.rules[0], entry, index.entries[ad]):
            if entry.state == EARLY_IMPRESSION:
                impressions, impression_ms = impressions + 1, min(impression_ms, entry.time)
            else:
                engagements, engagement_ms = engagements + 1, min(engagement_ms, entry.time)
            _change(index, run, number, MATCHED, entry.stamp)
            unlink(index, EARLY, newer, number)
        else:
            newer = number
        number = next_in(index, EARLY, number)
    if engagements:
        _on_engagements(index, run, ad, engagement_ms, engagements)
    if impressions:
        _on_impressions(index, run, ad, impression_ms, impressions)


@inline
def _on_impressions(index: Index, run: Run, number: int, earliest_ms: int, count: int) -> None:
    entry = index.entries[number]
    run.outcomes[IMPRESSIONS, DUPLICATE] += count - (entry.state == UNSHOWN)
    if entry.state != UNSHOWN:
        return
    run.outcomes[IMPRESSIONS, USED] += 1
    engagement_ms, engagements = entry.stamp, entry.waiting
    entry.waiting = 0
    _change(index, run, number, SKIPPED, max(earliest_ms, entry.time))
    sow(index, number)
    _note(run, NEGATIVE, number, entry.stamp)
    if engagements:
        _on_engagements(index, run, number, engagement_ms, engagements)


@inner
def _on_engagements(index: Index, run: Run, number: int, earliest_ms: int, count: int) -> None:
    entry = index.entries[number]
    if entry.state == UNSHOWN:
        entry.waiting += count
        _change(index, run, number, UNSHOWN, min(entry.stamp, earliest_ms))
        return
    run.outcomes[ENGAGEMENTS, DUPLICATE] += count - (entry.state == SKIPPED)
    if entry.state == SKIPPED:
        run.outcomes[ENGAGEMENTS, USED] += 1
        plant_sown(index, entry.user)
        uproot(index, number)
        _change(index, run, number, CLICKED, max(earliest_ms, entry.stamp))
        if entry.stamp != run.cursor[0].now:
            plant(index, number)
        _note(run, POSITIVE, number, entry.stamp)


@inline
def _plant_clicks_of_the_instant(index: Index, run: Run) -> None:
    """Only once its news is told: none of its impressions pairs with them, and each would have to step over them."""
    for number in range(run.cursor[0].news):
        news = run.news[number]
        if news.kind == POSITIVE and news.time == run.cursor[0].now:
            plant(index, news.entry)


@inline
def _add(index: Index, run: Run, event: Record, state: int, place: int) -> int:
    number: int = run.rules[0].entries
    run.rules[0].entries += 1
    entry = index.entries[number]
    entry.user, entry.request, entry.ad = event.user, event.request, event.ad
    entry.time, entry.place, entry.kept_ms = event.time, place, max(event.time, run.cursor[0].watermark_ms)
    _change(index, run, number, state, FOREVER)
    link(index, number)
    return number


@inline
def _change(index: Index, run: Run, number: int, state: int, stamp: int) -> None:
    entry, cursor = index.entries[number], run.cursor[0]
    entry.state, entry.stamp = state, stamp
    if not entry.unsaved:
        entry.unsaved, run.changed[cursor.changed] = True, number
        cursor.changed += 1


@inline
def _note(run: Run, kind: int, number: int, time: int) -> None:
    news = run.news[run.cursor[0].news]
    news.kind, news.entry, news.time = kind, number, time
    run.cursor[0].news += 1


@inline
def _tell(index: Index, run: Run, news: Record) -> None:
    """It can be tried again: beside the output, it changes only what is planted."""
    entry = index.entries[news.entry]
    _emit(index, run, news.kind, news.entry, NONE, news.time)
    if news.kind == POSITIVE:
        plant_sown(index, entry.user)
        _pair(index, run, news.entry, SKIPPED)
    elif news.kind == NEGATIVE and entry.state == SKIPPED and run.rules[0].impressions_pair:  # noqa: SIM102
        if index.tree[root_slot(index, entry.user, CLICKED)] != NONE:
            _pair(index, run, news.entry, CLICKED)


@inner
def _pair(index: Index, run: Run, own: int, partners: int) -> None:
    """The pairs formed by the callback that has just made an ad skipped or clicked."""
    entry = index.entries[own]
    rules, now = run.rules[0], entry.stamp
    # An ad shown at the very instant of a click is paired by the click.
    settled_ms, table = (now, BY_REQUEST) if partners == SKIPPED else (now - 1, CLICKED_BY_REQUEST)

    opens_ms = max(now - rules.session_window_ms, rules.horizon_ms)
    number = first_in(index, table, entry.request) if entry.time >= opens_ms else NONE
    while number != NONE and index.entries[number].time >= opens_ms:
        other = index.entries[number]
        if other.request == entry.request and other.state == partners and other.stamp <= settled_ms:
            _emit_pair(index, run, SESSION_PAIR, own, number, 0)
        number = next_in(index, table, number)

    opens_ms, rank = max(now - rules.pseudo_window_ms + 1, rules.horizon_ms), 0
    depth = seek_before(index, run.path, partners, entry.user, settled_ms, HIGHEST, HIGHEST)
    while depth and rank < rules.max_pseudo_pairs:
        other = index.entries[run.path[depth - 1]]
        if other.user != entry.user or min(entry.time, other.time) < opens_ms:
            break
        if other.request == entry.request:
            depth = seek_before(index, run.path, partners, entry.user, other.time, other.request, LOWEST)
            continue
        if other.stamp <= settled_ms:
            _emit_pair(index, run, PSEUDO_PAIR, own, run.path[depth - 1], rank)
            rank += 1
        depth = step_back(index, run.path, depth)


@inline
def _emit_pair(index: Index, run: Run, kind: int, own: int, partner: int, rank: int) -> None:
    by_click = index.entries[own].state == CLICKED
    clicked, skipped = (own, partner) if by_click else (partner, own)
    instance = _emit(index, run, kind, clicked, skipped, index.entries[own].stamp)
    instance.rank, instance.formed_by_click = rank, by_click
    if kind == PSEUDO_PAIR:
        gap_ms = abs(instance.request_time - instance.skipped_request_time)
        instance.weight = pseudo_pair_weight(gap_ms, run.rules[0].pseudo_window_ms)


@inline
def _emit(index: Index, run: Run, kind: int, number: int, skipped: int, time: int) -> Record:
    """Counts on when the output is full, writing over its spare last row, so that only `apply_rules` need check."""
    cursor, ad = run.cursor[0], index.entries[number]
    instance = run.instances[min(cursor.emitted, len(run.instances) - 1)]
    cursor.emitted += 1
    instance.kind, instance.time, instance.target = kind, time, run.rules[0].target
    instance.weight, instance.rank, instance.formed_by_click = 1.0, 0, False
    # A callback for an ad that was joined ahead of the clock gives an instance that is ahead too.
    instance.learn_ms = cursor.now if cursor.learn_ms == ON_TIME else cursor.learn_ms
    instance.turn = 0 if cursor.learn_ms == ON_TIME and time == cursor.now else cursor.turn
    instance.request, instance.request_time, instance.skipped_request_time = ad.request, ad.time, ad.time
    instance.key, instance.place, instance.skipped_place = combine(ad.ad, ad.time), _list(run, number), NO_AD
    if skipped != NONE:
        other = index.entries[skipped]
        instance.key = combine(instance.key ^ other.time, other.ad)
        instance.skipped_request_time, instance.skipped_place = other.time, _list(run, skipped)
    return instance


@inline
def _list(run: Run, number: int) -> int:
    cursor, position = run.cursor[0], run.positions[number]
    if not (0 <= position < cursor.listed and run.listed[position] == number):
        position = run.positions[number] = cursor.listed
        run.listed[position] = number
        cursor.listed += 1
    return int(position)

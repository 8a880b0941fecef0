"""The join rules. Every state transition of the window is in this file.

An ad is UNSHOWN from its request, SKIPPED once an impression matches, and CLICKED once it has both an impression and
an engagement, in either order. A callback that finds no ad waits as an entry of its own, for a request still to come.

Events that share a timestamp are taken together. First they all change the state, and each transition is recorded.
Then each transition emits its single instance and its pairs. So nothing depends on their order, and an ad that is
shown and clicked at the same instant is never the skipped one of a pair.

A late event, which is one that comes after the watermark has passed it, takes the same path through `_on_callback` or
`_on_request`. It is matched if its ad is still in the window, and its instances are learned at the current watermark.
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
    defer_insert,
    first_in,
    insert_deferred,
    link,
    next_in,
    prefetch_for,
    root_slot,
    seek_before,
    step_back,
    tree_insert,
    tree_remove,
    unlink,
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
TRANSITION = record_type(time="i8", entry="i4", kind="i4")
CURSOR = record_type(
    # The watermark at which these events are learned. With ON_TIME, each is learned at its own time.
    learn_ms="i8",
    turn="i8",
    # The watermark before these events.
    watermark_ms="i8",
    **dict.fromkeys(("now", "event", "transitions", "handled", "emitted", "changed", "listed"), "i8"),
)
_AHEAD = 6
OUTCOMES = ("used", "duplicate", "unmatched")
USED, DUPLICATE, UNMATCHED = range(3)


class RulePass(NamedTuple):
    """The working arrays for one pass of the rules over some events."""

    rules: Array
    cursor: Array
    transitions: Array
    changed: Array
    """The entries to save."""
    outcomes: Array
    """Counts of events, by stream and outcome."""
    instances: Array
    """The output. Each `place` in it is an index into `listed`."""
    listed: Array
    """The entries of the ads that the instances need, each once."""
    positions: Array
    """The index in `listed` of each entry that is there. It is not initialised for the others."""
    path: Array
    expired: Array
    """The ranges of time whose ads have expired, in order, as rows of a first and a last time."""


@kernel
def apply_rules(index: Index, run: RulePass, events: Array, enough: int) -> bool:
    """Joins events, which must be in time order. It stops between timestamps once it has emitted `enough` instances.

    Returns False if `instances` is full. The caller then makes it longer, and calls again.
    """
    cursor = run.cursor[0]
    while True:
        while cursor.handled < cursor.transitions:
            before = cursor.emitted
            _emit_for(index, run, run.transitions[cursor.handled])
            if cursor.emitted >= len(run.instances):
                cursor.emitted = before
                return False
            cursor.handled += 1
        _insert_clicks_of_the_instant(index, run)
        if cursor.event == len(events) or cursor.emitted >= enough:
            return True
        cursor.transitions = cursor.handled = 0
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
        prefetch_for(index, events[row + 2 * _AHEAD], events[row + _AHEAD])


@inline
def _on_request(index: Index, run: RulePass, events: Array, row: int) -> int:
    """Adds all the ads of one request, and returns the index of the row after them."""
    outcome = UNMATCHED if _has_expired(run, events[row].time) else DUPLICATE
    while True:
        _look_ahead(index, events, row)
        if outcome != UNMATCHED and _find_ad(index, run.rules[0], events[row]) == NONE:
            outcome = USED
            number = _add(index, run, events[row], UNSHOWN, events[row].place)
            _record(run, SERVED, number, events[row].time)
            if first_in(index, EARLY, events[row].ad) != NONE:
                _take_early_callbacks(index, run, number)
        row += 1
        if row == len(events) or events[row].first:
            run.outcomes[REQUESTS, outcome] += 1
            return row


@inline
def _on_callback(index: Index, run: RulePass, event: Record) -> None:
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
def _has_expired(run: RulePass, time: int) -> bool:
    """Whether ads of this time have left the window, so that an event may be a copy of one that was joined."""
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
    """Returns the entry of the earliest ad that the event matches, or NONE."""
    found, number = NONE, first_in(index, BY_AD, event.ad)
    while number != NONE:
        entry = index.entries[number]
        if _matches(rules, entry, event) and (found == NONE or entry.time < index.entries[found].time):
            found = number
        number = next_in(index, BY_AD, number)
    return found


@inner
def _take_early_callbacks(index: Index, run: RulePass, ad: int) -> None:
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
            _change(index, run, number, MATCHED, entry.state_ms)
            unlink(index, EARLY, newer, number)
        else:
            newer = number
        number = next_in(index, EARLY, number)
    if engagements:
        _on_engagements(index, run, ad, engagement_ms, engagements)
    if impressions:
        _on_impressions(index, run, ad, impression_ms, impressions)


@inline
def _on_impressions(index: Index, run: RulePass, number: int, earliest_ms: int, count: int) -> None:
    entry = index.entries[number]
    run.outcomes[IMPRESSIONS, DUPLICATE] += count - (entry.state == UNSHOWN)
    if entry.state != UNSHOWN:
        return
    run.outcomes[IMPRESSIONS, USED] += 1
    engagement_ms, engagements = entry.state_ms, entry.waiting
    entry.waiting = 0
    _change(index, run, number, SKIPPED, max(earliest_ms, entry.time))
    defer_insert(index, number)
    _record(run, NEGATIVE, number, entry.state_ms)
    if engagements:
        _on_engagements(index, run, number, engagement_ms, engagements)


@inner
def _on_engagements(index: Index, run: RulePass, number: int, earliest_ms: int, count: int) -> None:
    entry = index.entries[number]
    if entry.state == UNSHOWN:
        entry.waiting += count
        _change(index, run, number, UNSHOWN, min(entry.state_ms, earliest_ms))
        return
    run.outcomes[ENGAGEMENTS, DUPLICATE] += count - (entry.state == SKIPPED)
    if entry.state == SKIPPED:
        run.outcomes[ENGAGEMENTS, USED] += 1
        insert_deferred(index, entry.user)
        tree_remove(index, number)
        _change(index, run, number, CLICKED, max(earliest_ms, entry.state_ms))
        if entry.state_ms != run.cursor[0].now:
            tree_insert(index, number)
        _record(run, POSITIVE, number, entry.state_ms)


@inline
def _insert_clicks_of_the_instant(index: Index, run: RulePass) -> None:
    """Runs after the instant's pairs are emitted, so that its impressions need not step over its own clicks."""
    for number in range(run.cursor[0].transitions):
        transition = run.transitions[number]
        if transition.kind == POSITIVE and transition.time == run.cursor[0].now:
            tree_insert(index, transition.entry)


@inline
def _add(index: Index, run: RulePass, event: Record, state: int, place: int) -> int:
    number: int = run.rules[0].entries
    run.rules[0].entries += 1
    entry = index.entries[number]
    entry.user, entry.request, entry.ad = event.user, event.request, event.ad
    entry.time, entry.place, entry.kept_ms = event.time, place, max(event.time, run.cursor[0].watermark_ms)
    _change(index, run, number, state, FOREVER)
    link(index, number)
    return number


@inline
def _change(index: Index, run: RulePass, number: int, state: int, state_ms: int) -> None:
    entry, cursor = index.entries[number], run.cursor[0]
    entry.state, entry.state_ms = state, state_ms
    if not entry.unsaved:
        entry.unsaved, run.changed[cursor.changed] = True, number
        cursor.changed += 1


@inline
def _record(run: RulePass, kind: int, number: int, time: int) -> None:
    transition = run.transitions[run.cursor[0].transitions]
    transition.kind, transition.entry, transition.time = kind, number, time
    run.cursor[0].transitions += 1


@inline
def _emit_for(index: Index, run: RulePass, transition: Record) -> None:
    """Emits the instances of one transition. It is safe to repeat after the output was found full."""
    entry = index.entries[transition.entry]
    _emit(index, run, transition.kind, transition.entry, NONE, transition.time)
    if transition.kind == POSITIVE:
        insert_deferred(index, entry.user)
        _pair(index, run, transition.entry, SKIPPED)
    elif transition.kind == NEGATIVE and entry.state == SKIPPED and run.rules[0].impressions_pair:  # noqa: SIM102
        if index.tree[root_slot(index, entry.user, CLICKED)] != NONE:
            _pair(index, run, transition.entry, CLICKED)


@inner
def _pair(index: Index, run: RulePass, own: int, partners: int) -> None:
    """Pairs an ad that has just been skipped or clicked with its user's ads in the state `partners`."""
    entry = index.entries[own]
    rules, now = run.rules[0], entry.state_ms
    # An ad shown at the very instant of a click is paired by the click.
    settled_ms, table = (now, BY_REQUEST) if partners == SKIPPED else (now - 1, CLICKED_BY_REQUEST)

    opens_ms = max(now - rules.session_window_ms, rules.horizon_ms)
    number = first_in(index, table, entry.request) if entry.time >= opens_ms else NONE
    while number != NONE and index.entries[number].time >= opens_ms:
        other = index.entries[number]
        if other.request == entry.request and other.state == partners and other.state_ms <= settled_ms:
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
        if other.state_ms <= settled_ms:
            _emit_pair(index, run, PSEUDO_PAIR, own, run.path[depth - 1], rank)
            rank += 1
        depth = step_back(index, run.path, depth)


@inline
def _emit_pair(index: Index, run: RulePass, kind: int, own: int, partner: int, rank: int) -> None:
    by_click = index.entries[own].state == CLICKED
    clicked, skipped = (own, partner) if by_click else (partner, own)
    instance = _emit(index, run, kind, clicked, skipped, index.entries[own].state_ms)
    instance.rank, instance.formed_by_click = rank, by_click
    if kind == PSEUDO_PAIR:
        gap_ms = abs(instance.request_time - instance.skipped_request_time)
        instance.weight = pseudo_pair_weight(gap_ms, run.rules[0].pseudo_window_ms)


@inline
def _emit(index: Index, run: RulePass, kind: int, number: int, skipped: int, time: int) -> Record:
    """Appends an instance. A full output has its last row overwritten, so only `apply_rules` has to check."""
    cursor, ad = run.cursor[0], index.entries[number]
    instance = run.instances[min(cursor.emitted, len(run.instances) - 1)]
    cursor.emitted += 1
    instance.kind, instance.time, instance.target = kind, time, run.rules[0].target
    instance.weight, instance.rank, instance.formed_by_click = 1.0, 0, False
    # A callback for an ad that was joined ahead of the watermark gives an instance that is ahead too.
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
def _list(run: RulePass, number: int) -> int:
    cursor, position = run.cursor[0], run.positions[number]
    if not (0 <= position < cursor.listed and run.listed[position] == number):
        position = run.positions[number] = cursor.listed
        run.listed[position] = number
        cursor.listed += 1
    return int(position)

"""Decides when the default learner learns each ad, and with which label.

Instances give an impression as a negative at once, and its click later. Learned in that order, any block of either
swings the model: a slate, a log stamped in hours, a surge. So a shown ad joins a queue, and is learned once, with its
label, when both of these hold:

- it has waited for twice the usual delay of a click;
- some click has been made since it was shown, which proves that the click stream has got that far; or so few ads have
  gone unclicked that no click is overdue.

A click that comes after the wait is a *late click*, and corrects the negative. A pair keeps its place in the queue,
or it would give away the labels of its ads before they are learned.

Everything here goes by the instances' own times and order, so a live run and a replay agree.
"""

from typing import NamedTuple

import numpy as np

from pipeline.model import bursts, outage, pending_clicks
from pipeline.model.clock import clock_at, follow
from pipeline.model.delays import time_click, wait_ms_of
from pipeline.model.journal import touch
from pipeline.model.pending import PENDING, PendingQueue
from pipeline.model.state import ModelState
from pipeline.model.updates import COUNT, LATE_CLICK, UPDATE
from pipeline.native.hashing import combine
from pipeline.native.kernels import Array, Record, inline, inner, kernel
from pipeline.times import HOUR_MS
from pipeline.types.ads import NO_AD, features_of
from pipeline.types.base_features import AD_ID, USER_ID, field_of
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED, Instances

_SHORT_QUEUE = 128
"""In sparse traffic every time is a jump, and the clock lags. So a queue this short goes by the times themselves."""

_COARSE_MS = 20 * HOUR_MS
"""In a log stamped in days, what a fading weight learns of one day is gone before any ad is predicted with it."""

_NONE = -1


class _Run(NamedTuple):
    """The buffers for one pass over some instances."""

    model: ModelState
    queue: Array
    buckets: Array
    earlier: Array
    """These two index the queue by key: they hold the newest row of each bucket, and the row before each row."""
    cursor: Array
    updates: Array
    touched: Array
    """The journal's bitmap for `weights`."""


_CURSOR = np.dtype([(name, "i8") for name in ("head", "tail", "updates")])


def schedule(model: ModelState, pending: PendingQueue, ordered: Instances, touched: Array) -> Array:
    """Returns the updates that these instances allow. Their ads stay in the queue's heap until the next call.

    The instances of one instant must come in one call.
    """
    start = pending.store(ordered.heap)
    waiting, most = len(pending.rows), len(pending.rows) + len(ordered.rows)
    run = _Run(
        model=model,
        queue=np.empty(most, PENDING),
        buckets=np.full(1 << most.bit_length(), _NONE, np.int32),
        earlier=np.empty(most, np.int32),
        cursor=np.zeros(1, _CURSOR),
        updates=np.empty(most + len(ordered.rows), UPDATE),
        touched=touched,
    )
    run.queue[:waiting].view(np.uint8)[:] = pending.rows.view(np.uint8)
    _schedule(run, waiting, ordered.rows, pending.heap, start)
    head, tail, updates = run.cursor[0].tolist()
    pending.rows = run.queue[head:tail]
    model.totals["pending"] = tail - head
    return run.updates[:updates]


@kernel
def _schedule(run: _Run, waiting: int, instances: Array, heap: Array, start: int) -> None:
    totals, has_impression = run.model.totals[0], False
    for _ in range(waiting):
        _link(run)
    for row in range(len(instances)):
        instance = instances[row]
        # A request can end the wait of earlier ads. If it is old, or none waits, it leaves the model as it is.
        if instance.kind != SERVED or (instance.time >= totals.time_ms and _waits_only_for_time(run)):
            follow(totals, instance)
            if instance.kind <= NEGATIVE:
                # The clicks of this very instant are still to come.
                _release(run, instance.time - 1)
        if instance.kind == NEGATIVE:
            has_impression = True
            _on_impression(run, instance, heap, start + instance.place)
        elif instance.kind == POSITIVE:
            _on_click(run, instance, heap, start + instance.place)
        elif instance.kind == SERVED:
            _emit(run, SERVED, start + instance.place, 0)
        else:
            _next_row(run, instance, start + instance.place).skipped_place = start + instance.skipped_place
            _push(run)
        if row + 1 == len(instances) or not _is_same_instant(instances[row + 1], instance):
            # Clicks alone release nothing, so a block of ads with one time waits for all of its own.
            if has_impression:
                _release(run, instance.time)
            has_impression = False


@inline
def _is_same_instant(one: Record, other: Record) -> bool:
    """Late instances may share a time, but a call may end between any two watermarks."""
    return bool(one.time == other.time and one.learn_ms == other.learn_ms and one.turn == other.turn)


@inline
def _on_impression(run: _Run, instance: Record, heap: Array, place: int) -> None:
    totals, ad = run.model.totals[0], _describe(run, instance, heap, place)
    if not totals.timed_clicks:
        totals.wait_ms = wait_ms_of(totals)
    if instance.time != totals.shown_ms:
        totals.shown_ms, totals.tick_ms = instance.time, abs(instance.time - totals.shown_ms)
    ad.is_coarse = _COARSE_MS <= totals.tick_ms < instance.time
    outage.note_arrival(totals, False)
    ad.is_new_user = bursts.count_impression(run.model, run.touched, ad)
    _push(run)
    _count_pending(run, _emit(run, COUNT, NO_AD, 0), ad, 1, 0)


@inner
def _on_click(run: _Run, instance: Record, heap: Array, place: int) -> None:
    totals = run.model.totals[0]
    click, shown = _describe(run, instance, heap, place), _find(run, instance.key)
    outage.note_arrival(totals, True)
    totals.clicked_clock_ms = max(totals.clicked_clock_ms, clock_at(totals, instance.time))
    time_click(totals, instance.time - (instance.request_time if shown == _NONE else run.queue[shown].time))
    if shown == _NONE:
        click.is_new_user = bursts.is_new_user(run.model, click)
        bursts.count_click(run.model, run.touched, click)
        if outage.admits_late_click(totals, instance.time):
            update = _emit(run, LATE_CLICK, place, totals.clock_ms)
            bursts.describe(run.model, click, update)
            _count_pending(run, update, click, 0, 0)
        return
    click.place, click.is_new_user = NO_AD, run.queue[shown].is_new_user
    click.is_counted = bursts.count_click(run.model, run.touched, click)
    _push(run)
    _count_pending(run, _emit(run, COUNT, NO_AD, 0), click, 0, click.is_counted)


@inner
def _release(run: _Run, now_ms: int) -> None:
    totals, cursor = run.model.totals[0], run.cursor[0]
    while cursor.head < cursor.tail:
        ad = run.queue[cursor.head]
        if ad.kind == NEGATIVE:
            if not _has_waited(run, ad, now_ms):
                return
            if outage.awaits_click(totals, ad.clock_ms):
                if not outage.has_been_silent(totals):
                    return
                outage.begin(totals, ad.request_time, ad.clock_ms)
        _pop(run)


@inline
def _waits_only_for_time(run: _Run) -> bool:
    totals, cursor = run.model.totals[0], run.cursor[0]
    return bool(cursor.head < cursor.tail and not outage.awaits_click(totals, run.queue[cursor.head].clock_ms))


@inline
def _has_waited(run: _Run, row: Record, now_ms: int) -> bool:
    """`now_ms` is the latest event time whose instances have all arrived."""
    totals, cursor, wait_ms = run.model.totals[0], run.cursor[0], run.model.totals[0].wait_ms
    if -1 - wait_ms <= now_ms - row.time < wait_ms:
        return False
    return bool(totals.clock_ms - row.clock_ms >= wait_ms or cursor.tail - cursor.head <= _SHORT_QUEUE)


@inner
def _pop(run: _Run) -> None:
    cursor = run.cursor[0]
    ad = run.queue[cursor.head]
    if ad.kind > POSITIVE and not outage.is_out(run.model.totals[0]):
        update = _emit(run, ad.kind, ad.place, ad.clock_ms)
        update.skipped_place, update.weight = ad.skipped_place, ad.weight
    elif ad.kind == NEGATIVE:
        last = run.queue[_find(run, ad.key)]
        is_clicked = last.kind == POSITIVE
        if outage.admits(run.model.totals[0], ad.request_time, ad.clock_ms, is_clicked):
            update = _emit(run, POSITIVE if is_clicked else NEGATIVE, ad.place, ad.clock_ms)
            update.requested_ms = ad.clock_ms - (ad.time - ad.request_time)
            update.is_coarse = ad.is_coarse
            bursts.describe(run.model, ad, update)
        else:
            update = _emit(run, COUNT, NO_AD, 0)
        _count_pending(run, update, ad, -1, -last.is_counted)
    cursor.head += 1


@inline
def _next_row(run: _Run, instance: Record, place: int) -> Record:
    """Fills in the row after the queue's last."""
    row = run.queue[run.cursor[0].tail]
    row.key, row.time, row.request_time, row.place = instance.key, instance.time, instance.request_time, place
    row.clock_ms, row.user, row.ad, row.is_new_user, row.is_counted = run.model.totals[0].clock_ms, 0, 0, 0, 0
    row.kind, row.weight, row.skipped_place = instance.kind, instance.weight, NO_AD
    row.is_coarse = False
    return row


@inline
def _describe(run: _Run, instance: Record, heap: Array, place: int) -> Record:
    row = _next_row(run, instance, place)
    for word in features_of(heap, place):
        row.user = word if field_of(word) == USER_ID else row.user
        row.ad = word if field_of(word) == AD_ID else row.ad
    return row


@inline
def _push(run: _Run) -> None:
    totals, row = run.model.totals[0], run.queue[run.cursor[0].tail]
    totals.queued += 1
    totals.queued_hash = combine(totals.queued_hash ^ row.time, row.key)
    _link(run)


@inline
def _link(run: _Run) -> None:
    cursor = run.cursor[0]
    bucket = run.queue[cursor.tail].key & len(run.buckets) - 1
    run.earlier[cursor.tail], run.buckets[bucket] = run.buckets[bucket], cursor.tail
    cursor.tail += 1


@inline
def _find(run: _Run, key: int) -> int:
    """Returns the index of the newest row in the queue that has the key, or `_NONE`."""
    number = int(run.buckets[key & len(run.buckets) - 1])
    while number >= run.cursor[0].head:
        if run.queue[number].key == key:
            return number
        number = int(run.earlier[number])
    return _NONE


@inline
def _emit(run: _Run, kind: int, place: int, clock_ms: int) -> Record:
    update = run.updates[run.cursor[0].updates]
    run.cursor[0].updates += 1
    update.kind, update.place, update.skipped_place, update.weight = kind, place, NO_AD, 1.0
    update.clock_ms, update.requested_ms, update.counter, update.is_coarse = clock_ms, 0, 0, False
    return update


@inline
def _count_pending(run: _Run, update: Record, ad: Record, shown: int, clicks: int) -> None:
    update.counter = pending_clicks.counter_of_ad(run.model, ad.ad)
    update.shown, update.clicks, update.new_users_clicks = shown, clicks, clicks * ad.is_new_user
    touch(run.touched, update.counter)

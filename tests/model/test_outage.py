"""When ads are left out as an outage, and when they are not. That needs no features, so these logs are bare rows."""

from typing import NamedTuple

import numpy as np
import pytest

from pipeline.model.labels import schedule
from pipeline.model.outage import clicks_are_overdue, watch
from pipeline.model.pending import PendingQueue
from pipeline.model.state import TOTALS, ModelState
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from pipeline.types.ads import WORD
from pipeline.types.instances import INSTANCE, NEGATIVE, POSITIVE, PSEUDO_PAIR, Instances
from tests.support.driver import EPOCH_MS


def spread(rng, count):
    """The simulator's delays: 16 s at the median, with a tail of hours."""
    return np.minimum(1000 + 15_000 * np.exp(rng.logistic(0, 1 / 0.7, count)), 8 * HOUR_MS)


def log(*phases, delay=spread, tick_ms=1, list_length=1, seed=0):
    """Each phase is (impressions, how long they take, their click rate)."""
    rng, times, rates, start_ms = np.random.default_rng(seed), [], [], 0
    for count, span_ms, rate in phases:
        times.append(np.sort(rng.uniform(start_ms, start_ms + span_ms, count // list_length)).repeat(list_length))
        rates.append(np.full(len(times[-1]), rate))
        start_ms += span_ms
    shown_ms = EPOCH_MS + np.concatenate(times).astype(np.int64) // tick_ms * tick_ms
    shown = np.zeros(len(shown_ms), INSTANCE)
    shown["kind"], shown["key"] = NEGATIVE, np.arange(len(shown))
    shown["time"] = shown["learn_ms"] = shown["request_time"] = shown_ms
    clicks = shown[rng.random(len(shown)) < np.concatenate(rates)]
    clicks["kind"] = POSITIVE
    clicks["time"] = clicks["learn_ms"] = clicks["time"] + (delay(rng, len(clicks)) if callable(delay) else delay)
    return np.concatenate([shown, clicks])


def logger_down(rows, from_ms, to_ms, *, strays=0.0, catches_up=False):
    hit = (rows["kind"] == POSITIVE) & (rows["time"] >= EPOCH_MS + from_ms) & (rows["time"] < EPOCH_MS + to_ms)
    hit &= np.random.default_rng(0).random(len(rows)) >= strays
    rows["learn_ms"][hit] = EPOCH_MS + to_ms
    return rows if catches_up else rows[~hit]


class Watched(NamedTuple):
    rows: np.ndarray
    left_out: np.ndarray
    """Of an impression, a late click or a pair. One that still waits is not left out."""
    outages: int

    def learned_ms(self, from_ms, to_ms):
        """Returns for how much of that time range impressions were learned."""
        since_ms = self.rows["time"] - EPOCH_MS
        within = (self.rows["kind"] == NEGATIVE) & (since_ms >= from_ms) & (since_ms < to_ms)
        return (1 - self.left_out[within].mean()) * (to_ms - from_ms)


def watched(rows):
    """Each row has an ad of its own with no features, so an update's place tells its row."""
    rows, size = Instances(rows, None).in_learning_order().rows, 8
    heap, model, pending = np.zeros(size * len(rows), WORD), ModelState.prior(10), PendingQueue()
    heap[::size], rows["place"], rows["skipped_place"] = size, np.arange(0, len(heap), size), 0
    updates = schedule(model, pending, Instances(rows, heap), np.empty(0, np.uint64))
    places = np.concatenate([updates["place"], pending.rows["place"]])
    return Watched(rows, ~np.isin(rows["place"], places), int(model.totals["outages"][0]))


DAY_AND_NIGHT = [(30_000, 12 * HOUR_MS, 0.03), (300, 12 * HOUR_MS, 0.015)] * 3
OFFICE_HOURS = [(30_000, 8 * HOUR_MS, 0.05), (0, 16 * HOUR_MS, 0)] * 3
HONEST = {
    "a cold start with rare clicks": ([(200_000, DAY_MS, 0.0003)], {}),
    "no clicks at all": ([(50_000, DAY_MS, 0)], {}),
    "clicks on 30%": ([(100_000, HOUR_MS, 0.3)], {}),
    "20,000 a second": ([(400_000, 20 * SECOND_MS, 0.02)], {}),
    "nights": (DAY_AND_NIGHT, {}),
    "office hours, and clicks ten minutes late": (OFFICE_HOURS, {"delay": 10 * MINUTE_MS}),
    "whole hours": (DAY_AND_NIGHT, {"delay": 30 * SECOND_MS, "tick_ms": HOUR_MS}),
    "whole days": (DAY_AND_NIGHT, {"delay": 30 * SECOND_MS, "tick_ms": DAY_MS}),
    "whole seconds": ([(200_000, 40 * SECOND_MS, 0.05)], {"delay": 5 * SECOND_MS, "tick_ms": SECOND_MS}),
    "whole minutes, and clicks at once": ([(100_000, HOUR_MS, 0.05)], {"delay": 0, "tick_ms": MINUTE_MS}),
    "lists of 1,000": ([(200_000, HOUR_MS, 0.1)], {"list_length": 1000}),
    "lists of 1,000 that overlap": ([(200_000, 20 * MINUTE_MS, 0.1)], {"list_length": 1000, "delay": 30 * SECOND_MS}),
    "the clicked rows first": ([(2000, HOUR_MS, 1), (50_000, DAY_MS, 0)], {"delay": 30 * SECOND_MS}),
    "a halving": ([(50_000, HOUR_MS, 0.04), (50_000, HOUR_MS, 0.02)], {}),
    "the end of a bot's wave": ([(50_000, HOUR_MS, 0.02), (15_000, 15 * MINUTE_MS, 0.6), (50_000, HOUR_MS, 0.02)], {}),
    "a surge": ([(20_000, HOUR_MS, 0.03), (100_000, 3 * MINUTE_MS, 0.03)], {"delay": 30 * SECOND_MS}),
    "a pause": (
        [(60_000, MINUTE_MS, 0.03), (0, 10 * SECOND_MS, 0), (60_000, MINUTE_MS, 0.03)],
        {"delay": 30 * SECOND_MS},
    ),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_traffic_is_no_outage(name):
    phases, options = HONEST[name]
    assert [watched(log(*phases, **options, seed=seed)).outages for seed in range(3)] == [0, 0, 0]


@pytest.mark.parametrize("name", HONEST)
def test_nor_is_it_one_for_the_gates_of_a_method_that_does_not_wait_for_labels(name):
    (phases, options), totals = HONEST[name], np.zeros(1, TOTALS)
    rows = Instances(log(*phases, **options), None).in_learning_order().rows
    for part in np.split(rows, np.searchsorted(rows["time"], rows["time"][::500])):
        watch(totals, part)
        assert not clicks_are_overdue(totals[0])
    assert totals["outages"] == 0


@pytest.mark.parametrize(("phases", "delay_ms"), [(DAY_AND_NIGHT, 2 * HOUR_MS), (OFFICE_HOURS, 30 * MINUTE_MS)])
def test_where_every_click_takes_longer_than_any_wait_only_the_start_of_a_day_is_left_out(phases, delay_ms):
    result = watched(log(*phases, delay=delay_ms))
    busy_ms = phases[0][1]
    assert result.outages <= 3
    assert result.learned_ms(DAY_MS + delay_ms + 10 * MINUTE_MS, DAY_MS + busy_ms) == pytest.approx(
        busy_ms - delay_ms - 10 * MINUTE_MS
    )


@pytest.mark.parametrize("strays", [0, 0.02])
@pytest.mark.parametrize(("per_second", "third_s", "noticed_s"), [(10, 3600, 240), (20_000, 20, 2.5)])
def test_an_outage_is_soon_noticed_and_soon_over(per_second, third_s, noticed_s, strays):
    third_ms = third_s * SECOND_MS
    rows = log((3 * third_s * per_second, 3 * third_ms, 0.02), delay=SECOND_MS)
    result = watched(logger_down(rows, third_ms, 2 * third_ms, strays=strays))
    assert result.outages == 1
    assert result.learned_ms(third_ms, 2 * third_ms) < noticed_s * SECOND_MS
    assert result.learned_ms(2 * third_ms, 3 * third_ms) > 0.96 * third_ms


@pytest.mark.parametrize("healthy_ms", [MINUTE_MS, HOUR_MS])
@pytest.mark.parametrize("silent_ms", [10 * MINUTE_MS, 10 * HOUR_MS])
def test_a_few_thousand_healthy_events_are_enough_to_know_an_outage(healthy_ms, silent_ms):
    result = watched(log((3000, healthy_ms, 0.05), (30_000, silent_ms, 0), delay=3 * SECOND_MS))
    assert result.left_out[result.rows["kind"] == NEGATIVE].sum() > 29_000


def test_a_late_click_is_left_out_just_when_it_was_made_in_an_outage():
    rows = logger_down(log((150_000, 5 * HOUR_MS, 0.05)), HOUR_MS, 2 * HOUR_MS, catches_up=True)
    rows, left_out, outages = watched(logger_down(rows, 3 * HOUR_MS, 4 * HOUR_MS, catches_up=True))
    is_late = (rows["kind"] == POSITIVE) & (rows["learn_ms"] - rows["request_time"] > 20 * MINUTE_MS)
    hours = (rows["time"] - EPOCH_MS) / HOUR_MS
    is_clear = is_late & (np.abs(hours - hours.round()) > 0.1) & (hours < 4.9)
    assert outages == 2
    assert min(left_out[is_clear].sum() / 1000, (~left_out[is_clear]).sum() / 50) > 1
    np.testing.assert_array_equal(left_out[is_clear], np.isin(hours[is_clear] // 1, [1, 3]))


def test_a_pair_that_is_formed_in_an_outage_is_left_out():
    pairs = np.zeros(3, INSTANCE)
    pairs["kind"], pairs["key"] = PSEUDO_PAIR, [-1, -2, -3]
    pairs["learn_ms"] = pairs["time"] = pairs["request_time"] = EPOCH_MS + MINUTE_MS * np.array([30, 90, 170])
    result = watched(np.concatenate([logger_down(log((90_000, 3 * HOUR_MS, 0.05)), HOUR_MS, 2 * HOUR_MS), pairs]))
    assert result.left_out[result.rows["kind"] == PSEUDO_PAIR].tolist() == [False, True, False]


@pytest.mark.parametrize(("share", "believed_h"), [(0.1, (1, 2.5)), (0.01, (24, 25))])
def test_a_lasting_fall_is_believed_in_the_end(share, believed_h):
    """At a tenth of the rate, a few clicks in a row may end the outage by chance, and then its hour starts again."""
    result = watched(log((25_000, HOUR_MS, 0.1), (500_000, 30 * HOUR_MS, 0.1 * share), delay=SECOND_MS))
    last_ms = (
        result.rows["request_time"][result.left_out & (result.rows["kind"] == NEGATIVE)].max() - EPOCH_MS - HOUR_MS
    )
    assert believed_h[0] < last_ms / HOUR_MS < believed_h[1]


def test_silence_is_never_believed():
    result = watched(log((5000, HOUR_MS, 0.05), (100_000, 30 * DAY_MS, 0), delay=SECOND_MS))
    assert result.learned_ms(DAY_MS, 30 * DAY_MS) == 0


def test_a_logger_that_stamps_its_clicks_in_lumps_is_no_outage():
    """Lumps with true times are only behind, and the join waits for those."""
    rows = log((300_000, 5 * HOUR_MS, 0.05), delay=SECOND_MS)
    for name in "time", "learn_ms":
        rows[name][rows["kind"] == POSITIVE] += -rows[name][rows["kind"] == POSITIVE] % (5 * MINUTE_MS)
    assert watched(rows).learned_ms(HOUR_MS, 5 * HOUR_MS) == 4 * HOUR_MS

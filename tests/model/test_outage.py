"""When the outage guard fires, and when it does not. It needs no ads, so these logs are bare rows."""

from typing import NamedTuple

import numpy as np
import pytest

from pipeline.instances import INSTANCE, NEGATIVE, POSITIVE, PSEUDO_PAIR, Instances
from pipeline.model.outage import watch
from pipeline.model.state import TOTALS
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from tests.driver import EPOCH_MS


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
    in_doubt: np.ndarray
    outages: int

    def learned_ms(self, from_ms, to_ms):
        """For how much of that stretch impressions were learned."""
        since_ms = self.rows["time"] - EPOCH_MS
        within = (self.rows["kind"] == NEGATIVE) & (since_ms >= from_ms) & (since_ms < to_ms)
        return (1 - self.in_doubt[within].mean()) * (to_ms - from_ms)


def watched(rows, batches=1):
    rows = Instances(rows, None).in_learning_order().rows
    totals, in_doubt = np.zeros(1, TOTALS), np.empty(len(rows), np.bool_)
    for part, marks in zip(np.array_split(rows, batches), np.array_split(in_doubt, batches), strict=True):
        watch(totals, part, marks)
    return Watched(rows, in_doubt, int(totals["outages"][0]))


DAY_AND_NIGHT = [(30_000, 12 * HOUR_MS, 0.03), (300, 12 * HOUR_MS, 0.015)] * 3
OFFICE_HOURS = [(30_000, 8 * HOUR_MS, 0.05), (0, 16 * HOUR_MS, 0)] * 3
HONEST = {
    "a cold start with rare clicks": ([(200_000, DAY_MS, 0.0003)], {}),
    "no clicks at all": ([(50_000, DAY_MS, 0)], {}),
    "clicks on 30%": ([(100_000, HOUR_MS, 0.3)], {}),
    "20,000 a second": ([(400_000, 20 * SECOND_MS, 0.02)], {}),
    "nights": (DAY_AND_NIGHT, {}),
    "nights, and clicks two hours late": (DAY_AND_NIGHT, {"delay": 2 * HOUR_MS}),
    "office hours, and clicks half an hour late": (OFFICE_HOURS, {"delay": 30 * MINUTE_MS}),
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
    assert result.in_doubt.sum() > 29_000


def test_a_click_is_in_doubt_just_when_its_impression_was_however_late_it_comes():
    rows = logger_down(log((150_000, 5 * HOUR_MS, 0.05)), HOUR_MS, 2 * HOUR_MS, catches_up=True)
    rows, in_doubt, outages = watched(logger_down(rows, 3 * HOUR_MS, 4 * HOUR_MS, catches_up=True), batches=97)
    is_click = rows["kind"] == POSITIVE
    doubted_ads = rows["key"][in_doubt & ~is_click]
    assert outages == 2
    assert in_doubt[is_click].sum() > 2000
    np.testing.assert_array_equal(in_doubt[is_click], np.isin(rows["key"][is_click], doubted_ads))


def test_a_pair_is_in_doubt_if_either_ad_is():
    pairs = np.zeros(3, INSTANCE)
    pairs["kind"], pairs["key"], pairs["learn_ms"] = PSEUDO_PAIR, range(3), EPOCH_MS + 3 * HOUR_MS
    pairs["request_time"] = EPOCH_MS + MINUTE_MS * np.array([170, 170, 90])
    pairs["skipped_request_time"] = EPOCH_MS + MINUTE_MS * np.array([30, 90, 30])
    result = watched(np.concatenate([logger_down(log((90_000, 3 * HOUR_MS, 0.05)), HOUR_MS, 2 * HOUR_MS), pairs]))
    assert result.in_doubt[result.rows["kind"] == PSEUDO_PAIR].tolist() == [False, True, True]


@pytest.mark.parametrize(("share", "believed_h"), [(0.1, 1.5), (0.01, 25)])
def test_a_lasting_fall_is_believed_in_the_end(share, believed_h):
    result = watched(log((25_000, HOUR_MS, 0.1), (500_000, 30 * HOUR_MS, 0.1 * share), delay=SECOND_MS))
    last_ms = result.rows["request_time"][result.in_doubt].max() - EPOCH_MS - HOUR_MS
    assert 0.6 * believed_h < last_ms / HOUR_MS < believed_h


def test_silence_is_never_believed():
    result = watched(log((5000, HOUR_MS, 0.05), (100_000, 30 * DAY_MS, 0), delay=SECOND_MS))
    assert result.learned_ms(DAY_MS, 30 * DAY_MS) == 0


def test_a_logger_that_always_sends_in_lumps_becomes_usual():
    rows = log((300_000, 5 * HOUR_MS, 0.05), delay=SECOND_MS)
    rows["learn_ms"][rows["kind"] == POSITIVE] += -rows["time"][rows["kind"] == POSITIVE] % (5 * MINUTE_MS)
    assert watched(rows).learned_ms(HOUR_MS, 5 * HOUR_MS) == 4 * HOUR_MS

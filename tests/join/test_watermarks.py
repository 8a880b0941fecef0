from itertools import permutations
from random import Random

import pytest

from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, NEVER, SECOND_MS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from pipeline.types.instances import Watermark
from tests.join.logs import chunks, disordered, singles, steady_log, time_of
from tests.support.driver import EPOCH_MS, Topology, Training, expected, replayed, settings_with

SETTINGS = settings_with()
WEEK = steady_log(7 * 48, 30 * MINUTE_MS)


def only(stream, log):
    return [entry for entry in log if entry[0] == stream]


def assert_nothing_was_late(topology, log):
    topology.settle()
    assert topology.count("late") == 0
    assert topology.joined() == expected(topology.settings, log)


@pytest.mark.parametrize("has_had_events", [False, True])
def test_an_empty_or_idle_partition_never_stalls_the_clock(has_had_events):
    topology, log = Topology(SETTINGS, inputs=(2, 2, 2), user_partitions=2), steady_log(100, 200)
    for number, chunk in enumerate(chunks(log, 3)):
        topology.write(chunk, partition=None if has_had_events and number < 20 else 0)
        topology.flow()
    assert min(topology.watermarks()).time_ms > time_of(log[-1]) - 4 * SECOND_MS
    assert_nothing_was_late(topology, log)


def test_an_empty_partition_does_not_keep_a_backfill_from_expiring():
    topology = Topology(SETTINGS, inputs=(2, 2, 2))
    for chunk in chunks(WEEK, 10):
        topology.write(chunk, partition=0)
        topology.flow()
    assert topology.horizons_ms()[0] > EPOCH_MS + 5 * DAY_MS


def test_with_no_input_at_all_every_partition_says_that_it_is_done():
    topology = Topology(SETTINGS, inputs=(2, 1, 3), user_partitions=3)
    topology.settle()
    assert topology.watermarks() == [Watermark(NEVER, 1)] * 3


def test_a_idle_period_releases_everything_and_takes_the_clock_no_further():
    topology, log = Topology(SETTINGS, user_partitions=2), steady_log(30, 100)
    topology.settle(log)
    assert topology.count("pending") == 0
    assert {watermark.time_ms for watermark in topology.watermarks()} == {time_of(log[-1])}


def test_a_idle_period_is_no_shorter_than_the_disorder_that_is_allowed():
    settings, log = settings_with(max_disorder="30s"), steady_log(200, 100)
    topology = Topology(settings)
    topology.flow(log[:300] + log[310:])
    for _ in range(20):
        topology.flow(takes_ms=SECOND_MS)
    assert topology.count("used") == 0
    topology.flow(log[300:310])
    assert_nothing_was_late(topology, log)
    assert topology.training.finish().checksum == replayed(settings, log).checksum


@pytest.mark.parametrize("is_heard", [False, True])
def test_a_slow_or_unheard_partition_holds_the_clock(is_heard):
    topology = Topology(SETTINGS, inputs=(1, 2, 1), user_partitions=2)
    topology.write(WEEK)
    for _ in range(5):
        if is_heard:
            topology.ingest((IMPRESSIONS, 1), 4)
        topology.flow(places=[place for place in topology.places if place[1] == 0], takes_ms=MINUTE_MS)
    assert_nothing_was_late(topology, WEEK)


def test_a_partition_that_is_added_is_waited_for():
    topology = Topology(SETTINGS)
    topology.settle(WEEK[:70])
    before = topology.places
    topology.add_input_partition(REQUESTS)
    for chunk in chunks(WEEK[70:], 100):
        topology.flow(chunk, places=before, takes_ms=MINUTE_MS)
    assert_nothing_was_late(topology, WEEK)


@pytest.mark.parametrize("downtime_ms", [SECOND_MS, 7 * DAY_MS])
def test_a_stale_report_of_quiet_releases_none_of_the_backlog_after_a_restart(downtime_ms):
    topology = Topology(SETTINGS, inputs=(2, 2, 2), user_partitions=2)
    topology.settle(WEEK[:70])
    stale = topology.heartbeat()
    topology.write(WEEK[70:])
    topology.wait(downtime_ms)
    topology.restart_join(0)
    for place in topology.places:
        topology.flow(places=[place], takes_ms=SECOND_MS)
        topology.deliver(stale)
    assert_nothing_was_late(topology, WEEK)


@pytest.mark.parametrize("order", list(permutations([REQUESTS, IMPRESSIONS, ENGAGEMENTS])))
@pytest.mark.parametrize(("partitions", "batch"), [(1, 40), (3, 40), (3, 1000)])
def test_last_weeks_topics_loaded_one_after_another_lose_no_single_instance(order, partitions, batch):
    topology = Topology(SETTINGS, inputs=[partitions] * 3, user_partitions=2)
    topology.settle()
    for stream in order:
        for chunk in chunks(only(stream, WEEK), batch):
            topology.flow(chunk)
        topology.settle()
    assert singles(topology.instances()) == singles(expected(SETTINGS, WEEK).instances)
    topology.settle(steady_log(1, 30 * MINUTE_MS, start=7 * 48))
    assert min(topology.horizons_ms()) > EPOCH_MS + 5 * DAY_MS


@pytest.mark.parametrize("stream", [REQUESTS, IMPRESSIONS, ENGAGEMENTS])
@pytest.mark.parametrize("by_ms", [365 * DAY_MS, -365 * DAY_MS])
@pytest.mark.parametrize("after", [0, 1, 35])
def test_one_stray_timestamp_moves_no_clock_and_expires_nothing(stream, by_ms, after):
    log = steady_log(30, SECOND_MS)
    stray = (stream, only(stream, log)[0][1] | {"user_id": "stray", "timestamp": EPOCH_MS + by_ms})
    topology = Topology(SETTINGS, user_partitions=2)
    topology.settle([*log[:after], stray])
    assert max(topology.watermarks()).time_ms <= time_of(log[after])
    topology.settle(log[after:])
    assert all(
        time_of(log[-1]) - 10 * SECOND_MS < watermark.time_ms <= time_of(log[-1]) for watermark in topology.watermarks()
    )
    assert max(topology.horizons_ms()) < EPOCH_MS - 8 * HOUR_MS
    assert topology.count("late") <= (by_ms < 0)
    assert topology.instances() == expected(SETTINGS, log).instances


@pytest.mark.parametrize("stream", [REQUESTS, IMPRESSIONS, ENGAGEMENTS])
@pytest.mark.parametrize("burst", [3, 16])
def test_a_burst_from_a_producer_whose_clock_is_fast_makes_nothing_late(stream, burst):
    log, topology = steady_log(120, SECOND_MS), Topology(SETTINGS, user_partitions=2)
    fast = only(stream, log)[0][1] | {"user_id": "fast", "timestamp": EPOCH_MS + 50 * MINUTE_MS}
    log[140:140] = [(stream, fast | {"request_id": f"fast{number}"}) for number in range(burst)]
    for chunk in chunks(log, 7):
        topology.settle(chunk)
    assert_nothing_was_late(topology, log)


def test_sparse_events_that_the_clock_does_not_follow_are_still_learned_as_in_a_replay():
    topology = Topology(SETTINGS, inputs=(2, 2, 2), user_partitions=3)
    for chunk in chunks(WEEK[:60], 7):
        topology.settle(chunk)
    assert topology.count("ahead") > 0
    assert topology.training.finish().checksum == replayed(SETTINGS, WEEK[:60]).checksum


@pytest.mark.parametrize("seed", range(12))
def test_and_also_when_some_partitions_of_the_join_read_through_many_idle_periods_at_once(seed):
    random, topology = Random(seed), Topology(SETTINGS, inputs=(2, 2, 2), user_partitions=3)
    for chunk in chunks(WEEK[:60], random.choice([3, 7])):
        topology.write(chunk)
        for place in topology.places:
            topology.ingest(place)
        topology.wait(SECOND_MS)
        topology.heartbeat()
        partition = random.choice(topology.partitions)
        topology.join(partition, random.choice([2, None]))
        topology.restart_join(partition)
    assert_nothing_was_late(topology, WEEK[:60])
    assert topology.training.finish().checksum == replayed(SETTINGS, WEEK[:60]).checksum


@pytest.mark.parametrize("seed", range(3))
def test_events_half_an_hour_out_of_order_lose_no_single_instance(seed):
    settings = settings_with(label_window="1m", session_window="1m", pseudo_window="1m")
    topology, log = Topology(settings, inputs=(2, 1, 1), user_partitions=2), steady_log(1600, 15 * SECOND_MS)
    for chunk in chunks(disordered(Random(seed), log, 30 * MINUTE_MS), 100):
        topology.flow(chunk)
        topology.training.read(seed % 2)
    topology.settle()
    assert topology.count("late") > 50
    assert min(topology.horizons_ms()) > EPOCH_MS + 4 * HOUR_MS
    assert singles(topology.instances()) == singles(expected(settings, log).instances)
    assert topology.training.finish().checksum == Training(settings, topology.instance_topic).finish().checksum


def test_a_topic_that_stays_empty_holds_expiry_back_for_one_window_of_wall_time():
    topology = Topology(SETTINGS)
    for chunk in chunks([entry for entry in WEEK if entry[0] != ENGAGEMENTS], 4):
        topology.flow(chunk, takes_ms=HOUR_MS)
    assert time_of(WEEK[-1]) - DAY_MS < topology.horizons_ms()[0] < time_of(WEEK[-1]) - 17 * HOUR_MS

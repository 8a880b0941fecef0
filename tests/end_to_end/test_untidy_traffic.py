"""However events arrive, and whatever a few producers do, the served level holds and no event is lost."""

from collections import Counter
from functools import cache
from itertools import permutations
from random import Random

import numpy as np
import pytest

from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from tests.join.logs import chunks, time_of
from tests.support.driver import EPOCH_MS, Training, replayed
from tests.support.untidy import CHANCES, SETTINGS, Arrival, Pipeline, clicked, honest, on_time, scores

TRAINING, LATER = 7000, 9000
"""Requests."""


def sizes(log):
    counts = Counter(stream for stream, *_ in log)
    return [counts[stream] for stream in (REQUESTS, IMPRESSIONS, ENGAGEMENTS)]


def only(stream, log):
    return [entry for entry in log if entry[0] == stream]


def assert_level_held(pipeline, since=1):
    levels = pipeline.levels[since - 1 :]
    assert 0.85 < min(levels) <= max(levels) < 1.15


def divergence(pipeline):
    """The log loss that its scores give away to the truth, as a share of what the truth gains on a constant."""
    truth, served = np.array(CHANCES), scores(pipeline.training.learner).reshape(-1, len(CHANCES))

    def loss(pctr):
        return -np.mean(truth * np.log(pctr) + (1 - truth) * np.log1p(-pctr))

    return (loss(served) - loss(truth)) / (loss(truth.mean()) - loss(truth))


def delayed(random, arrivals, pipeline, start_ms, span_ms):
    """One stream, or one partition of it, stalls, lags or comes in lumps."""
    stream, partition = random.choice([REQUESTS, IMPRESSIONS, ENGAGEMENTS, ENGAGEMENTS]), random.choice([None, 1])
    delay_ms = min(int(span_ms * random.choice([0.1, 0.4, 2])), SETTINGS.join.label_window)
    when = random.choice(
        [
            lambda at_ms: max(at_ms, start_ms + delay_ms),
            lambda at_ms: at_ms + delay_ms,
            lambda at_ms: at_ms + (start_ms - at_ms) % delay_ms,
        ]
    )
    return [
        each._replace(wall_ms=when(each.wall_ms))
        if each.stream == stream and partition in (None, pipeline.partition_of(each.event))
        else each
        for each in arrivals
    ]


def wrong_clock(random, wall_ms):
    """A few events, or enough to move the watermark, from a host whose clock is wrong."""
    error_ms = random.choice([50 * MINUTE_MS, 300 * DAY_MS, -300 * DAY_MS, -EPOCH_MS - wall_ms + DAY_MS * 2000])
    if random.random() < 0.5:
        log = clicked("wrong", random.choice([3, 12]), EPOCH_MS + wall_ms + error_ms, user=random.choice([None, str]))
    else:
        log = honest("wrong", 150, 100, EPOCH_MS + wall_ms + error_ms)
    return [Arrival(wall_ms, *entry) for entry in log]


def bots(random, wall_ms):
    return on_time(clicked("bot", 150, EPOCH_MS + wall_ms, user=random.choice([None, lambda _: "bot"])))


@pytest.mark.parametrize("seed", range(12))
def test_under_any_schedule_the_level_holds_and_every_event_is_used(seed):
    random, pipeline = Random(seed), Pipeline()
    gap_ms, step_ms = random.choice([(3000, 9 * MINUTE_MS), (400, MINUTE_MS), (10, SECOND_MS)])
    start_ms, span_ms = TRAINING * gap_ms + random.choice([0, 0, 40 * DAY_MS]), LATER * gap_ms
    first, later = honest("first", TRAINING, gap_ms), honest(f"later{seed}", LATER, gap_ms, EPOCH_MS + start_ms)
    arrivals = on_time(later)
    for mishap in random.sample([wrong_clock, bots], random.randint(0, 2)):
        arrivals += mishap(random, start_ms + random.randrange(span_ms // 2))
    arrivals = delayed(random, arrivals, pipeline, start_ms, span_ms)
    arrivals += [each for each in on_time(first) if each.wall_ms >= TRAINING * gap_ms]

    pipeline.send([entry for entry in first if time_of(entry) < EPOCH_MS + TRAINING * gap_ms])
    pipeline.run(arrivals, step_ms)
    assert_level_held(pipeline)
    requests, impressions, clicks = sizes(first + later)
    extra = sizes([each[1:] for each in arrivals if not each.event["request_id"].startswith(("first", "later"))])
    assert pipeline.used() == [requests + extra[0], impressions + extra[1], clicks + extra[2]]
    assert divergence(pipeline) < 0.25
    assert pipeline.training.finish().checksum == Training(SETTINGS, pipeline.instance_topic).finish().checksum


@cache
def logs():
    return honest("first", TRAINING, 500), honest("later", LATER, 500, EPOCH_MS + 70 * MINUTE_MS)


@cache
def checksum_in_order():
    return replayed(SETTINGS, logs()[0] + logs()[1]).checksum


@pytest.mark.parametrize("order", list(permutations([REQUESTS, IMPRESSIONS, ENGAGEMENTS])))
def test_topics_loaded_one_after_another_give_the_very_weights_of_a_replay(order):
    first, later = logs()
    pipeline = Pipeline().send(first)
    for stream in order:
        pipeline.send(only(stream, later), takes_ms=10 * SECOND_MS)
    assert_level_held(pipeline)
    assert pipeline.used() == sizes(first + later)
    if order[0] != ENGAGEMENTS:
        assert pipeline.training.finish().checksum == checksum_in_order()


def test_on_a_new_pipeline_impressions_wait_for_the_first_click():
    (log, _), pipeline = logs(), Pipeline()
    prior = pipeline.send([]).levels[0]
    pipeline.send(only(REQUESTS, log)).send(only(IMPRESSIONS, log))
    assert pipeline.levels[-1] == prior
    assert list(pipeline.joins[0].waiting_ms) == ["engagements"]
    pipeline.send(only(ENGAGEMENTS, log))
    assert pipeline.training.finish().checksum == replayed(SETTINGS, log).checksum


def test_while_traffic_flows_clicks_that_fall_behind_give_the_very_weights_of_a_replay():
    log, pipeline = honest("busy", 6000, 20), Pipeline(partitions=1)
    pipeline.run(
        [
            each._replace(wall_ms=max(each.wall_ms, 100_000))
            if each.stream == ENGAGEMENTS and each.wall_ms > 50_000
            else each
            for each in on_time(log)
        ],
        500,
    )
    assert pipeline.count("late") == 0
    assert pipeline.training.finish().checksum == replayed(SETTINGS, log).checksum


@pytest.mark.parametrize("strays", [1, 12])
def test_a_few_current_clicks_do_not_end_the_wait_for_the_rest(strays):
    first, later = logs()
    pipeline, clicks = Pipeline().send(first), only(ENGAGEMENTS, later)
    pipeline.send([entry for entry in later if entry[0] != ENGAGEMENTS]).send(clicks[-strays:]).send(clicks[:-strays])
    assert pipeline.training.finish().checksum == checksum_in_order()


def test_strays_at_the_end_of_an_outage_do_not_make_it_last():
    first, later = logs()
    lost = [entry for entry in later[:6000] if entry[0] != ENGAGEMENTS]
    pipeline = Pipeline().send(first).send(lost + later[6000:6300] + only(ENGAGEMENTS, later[6300:7000]))
    pipeline.send(clicked("fast", 12, EPOCH_MS + 300 * DAY_MS))
    pipeline.send([entry for entry in later[6300:7000] if entry[0] != ENGAGEMENTS] + later[7000:])
    (totals,) = pipeline.training.learner.model.totals
    assert totals["outages"] == 1
    assert totals["outage_to_ms"].max() < time_of(later[8000])


def test_clocks_that_are_ahead_of_the_wall_expire_nothing():
    (first, later), pipeline = logs(), Pipeline()
    pipeline.wall_ms = time_of(later[9000])
    pipeline.send(first + later[:9000])
    fast = [honest(f"fast{days}", 300, 3 * MINUTE_MS, EPOCH_MS + days * DAY_MS) for days in (100, 300)]
    for log in *fast, later[9000:]:
        pipeline.send(log)
    assert pipeline.used() == sizes(first + later + fast[0] + fast[1])


def test_a_busy_partition_with_a_slow_clock_is_reported_and_waited_for_one_window():
    pipeline = Pipeline(partitions=2)
    for step in range(14):
        for partition, start_ms in enumerate([EPOCH_MS, EPOCH_MS - 300 * DAY_MS]):
            pipeline.write(honest(f"{partition}-{step}-", 300, 12 * SECOND_MS, start_ms + step * HOUR_MS), partition)
        pipeline.send([], goes_quiet=False, takes_ms=HOUR_MS)
        assert "requests" in pipeline.joins[0].waiting_ms
    assert pipeline.used()[IMPRESSIONS] > (14 + 2) * 300


def test_one_partition_of_several_with_a_slow_clock_holds_up_no_other():
    pipeline, log = Pipeline(), honest("live", 6000, 10)
    for chunk in chunks(log, 200):
        for stream, event in chunk:
            error_ms = 90 * DAY_MS * (pipeline.partition_of(event) == 0)
            pipeline.write(
                [(stream, event | {"timestamp": event["timestamp"] - error_ms})], pipeline.partition_of(event)
            )
        pipeline.send([], goes_quiet=False, takes_ms=SECOND_MS)
    assert pipeline.used()[IMPRESSIONS] > 5700
    assert pipeline.send([]).used() == sizes(log)


def test_a_partition_that_trails_while_history_is_loaded_is_not_taken_for_a_slow_clock():
    pipeline, log = Pipeline(), honest("old", 3000, 4 * MINUTE_MS)
    days = [[entry for entry in log if (time_of(entry) - EPOCH_MS) // DAY_MS == day] for day in range(11)]
    for day, day_before in zip(days, [[], *days], strict=False):
        for entry in day:
            if partition := pipeline.partition_of(entry[1]):
                pipeline.write([entry], partition)
        pipeline.write([entry for entry in day_before if not pipeline.partition_of(entry[1])], 0)
        pipeline.send([], goes_quiet=False, takes_ms=200)
    assert pipeline.send([]).used() == sizes(log)
    assert pipeline.count("late") == 0


def test_a_sticky_partitioner_is_not_waited_for():
    first, later = logs()
    pipeline = Pipeline().send(first)
    for number, chunk in enumerate(chunks(later, 1500)):
        pipeline.write(chunk, partition=number // 3)
        assert not pipeline.send([]).joins[0].waiting_ms
    assert pipeline.used() == sizes(first + later)


def test_clicks_that_never_come_are_waited_for_one_window_and_their_ads_are_left_out():
    first, _ = logs()
    lost = [entry for entry in honest("lost", 9000, 5000, EPOCH_MS + HOUR_MS) if entry[0] != ENGAGEMENTS]
    back = honest("back", 2000, 500, EPOCH_MS + 14 * HOUR_MS)
    pipeline = Pipeline().send(first).run(on_time(lost), 20 * MINUTE_MS)
    assert TRAINING + 1000 < pipeline.used()[IMPRESSIONS] < TRAINING + 3000
    standing = pipeline.send(back).training.finish().guard_state
    assert_level_held(pipeline)
    assert (standing["outages"], "outage_since_ms" in standing) == (1, False)
    assert 8950 <= standing["unlearned"] < 9300


@pytest.mark.parametrize("ahead_ms", [50 * MINUTE_MS, 300 * DAY_MS])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_dozen_events_move_no_watermark_and_no_level(ahead_ms, is_first):
    (first, later), pipeline = logs(), Pipeline()
    strays = clicked("fast", 12, EPOCH_MS + 70 * MINUTE_MS + ahead_ms, user=lambda _: "one host")
    for log in (strays, first) if is_first else (first, strays):
        pipeline.send(log)
        assert max(watermark.time_ms for watermark in pipeline.watermarks()) <= time_of(first[-1])
    assert_level_held(pipeline.send(later), since=2)
    assert (pipeline.count("late"), pipeline.used()) == (0, sizes(first + strays + later))


def test_a_watermark_that_went_wrong_comes_back_and_the_window_is_whole():
    (first, later), pipeline = logs(), Pipeline()
    fast, cut = honest("fast", 300, 500, EPOCH_MS + 300 * DAY_MS), len(later) // 2
    pipeline.send(first + later[:cut]).send(fast)
    assert min(watermark.time_ms for watermark in pipeline.watermarks()) > EPOCH_MS + 300 * DAY_MS
    for chunk in chunks(later[cut:], 1000):
        pipeline.send(chunk)
    assert time_of(later[-100]) < max(watermark.time_ms for watermark in pipeline.watermarks()) <= time_of(later[-1])
    assert pipeline.used() == sizes(first + fast + later)
    assert_level_held(pipeline)


@cache
def two_days():
    return honest("live", 4000, 43 * SECOND_MS, EPOCH_MS + 20 * DAY_MS), honest("history", 6000, 29 * SECOND_MS)


@pytest.mark.parametrize("by_topic", [False, True])
def test_history_that_is_loaded_after_live_traffic_is_joined_and_learned(by_topic):
    (live, history), pipeline = two_days(), Pipeline()
    pipeline.send(live[:-300])
    for log in [only(stream, history) for stream in range(3)] if by_topic else chunks(history, 2000):
        pipeline.send(log)
        pipeline.restart_join(0)
    assert EPOCH_MS + DAY_MS < max(pipeline.horizons_ms()) < EPOCH_MS + 2 * DAY_MS
    manifest = pipeline.send(live[-300:]).training.finish()
    assert pipeline.used() == sizes(live + history)
    assert (manifest.counts["negative"], manifest.guard_state["unlearned"]) == (10_000, 0)
    assert_level_held(pipeline)


def test_history_that_trickles_in_beside_live_traffic_joins_with_itself():
    (live, history), pipeline = two_days(), Pipeline()
    pipeline.send(live[:4000])
    for new, old in zip(chunks(live[4000:], 100), chunks(history, 10), strict=False):
        pipeline.send(old + new)
        assert pipeline.count("unmatched") == 0
    assert {watermark.epoch for watermark in pipeline.watermarks()} == {0}
    assert pipeline.used()[IMPRESSIONS] > 4180


def test_a_log_that_is_sent_again_is_not_learned_again():
    log, _ = two_days()
    pipeline = Pipeline().send(log)
    counts = pipeline.training.finish().counts
    for chunk in chunks(log, 2000):
        pipeline.send(chunk)
        pipeline.restart_join(1)
    assert pipeline.training.finish().counts == counts


@pytest.mark.parametrize("user", [None, lambda number: f"u{number}"], ids=["new users", "known users"])
def test_a_burst_of_clicks_on_a_new_ad_moves_its_score_at_once(user):
    first, _ = logs()
    pipeline = Pipeline().send(first)
    before = scores(pipeline.training.learner, [99]).mean()
    pipeline.send(clicked("burst", 20, time_of(first[-1]), ad=99, user=user, every_ms=50))
    assert scores(pipeline.training.learner, [99]).mean() > (3 if user else 1.5) * before
    assert_level_held(pipeline)

"""What the person on call is told."""

import pytest

from pipeline.cli.commands.status import describe
from pipeline.kafka.checkpoints import RECENT_MS, CheckpointHistory
from pipeline.ops.health import CHECKS
from pipeline.ops.status_types import Health
from pipeline.times import DAY_MS, FOREVER, HOUR_MS, MINUTE_MS, SECOND_MS, now_ms
from tests.support.statuses import UNREACHABLE, Pipeline, history, quality


def printed(pipeline):
    report = pipeline.report()
    return describe(report.kafka, report.health)


def ago(time_ms):
    return now_ms() - time_ms


def kafka_goes_down(pipeline):
    pipeline.is_down, pipeline.served["published_ms"] = True, ago(3 * HOUR_MS)


def a_version_cannot_be_loaded(pipeline):
    pipeline.served |= {"newest": 413, "published_ms": ago(2 * HOUR_MS), "newest_published_ms": ago(HOUR_MS)}


def the_scorer_stops_following(pipeline):
    pipeline.served |= {"newest": 900, "published_ms": ago(2 * HOUR_MS)}


def the_join_stops(pipeline):
    pipeline.status["processes"]["join"] |= {"wait_ms": 5 * MINUTE_MS, "committed_ms": ago(6 * MINUTE_MS)}


def the_trainer_has_just_gone(pipeline):
    pipeline.status["processes"]["train"] |= {"committed_ms": ago(11 * SECOND_MS), "is_gone": True}


def no_monitor_is_run(pipeline):
    pipeline.status["processes"]["monitor"] |= {"wait_ms": DAY_MS, "committed_ms": None}


def ingest_falls_behind(pipeline):
    pipeline.status["processes"]["ingest"]["wait_ms"] = 15 * MINUTE_MS


def data_was_lost_long_ago(pipeline):
    pipeline.status["lost"] = {"pctr.requests (ingest)": 1234}


def data_is_lost(pipeline):
    data_was_lost_long_ago(pipeline)
    pipeline.status["recent"]["lost"] = 1234


def a_partition_is_truncated(pipeline):
    pipeline.status["resets"], pipeline.status["recent"]["resets"] = {"pctr.requests (ingest)": 1}, 1


def a_version_is_held(pipeline):
    a_version_cannot_be_loaded(pipeline)
    pipeline.status["models"]["default"]["held"] = pipeline.served["held"] = "It is miscalibrated."


def clicks_stop(pipeline):
    a_version_is_held(pipeline)
    pipeline.status["models"]["default"]["standing"]["outage_since_ms"] = 1_790_000_000_000.0


def a_rewind_passes_an_old_outage(pipeline):
    clicks_stop(pipeline)
    pipeline.status["retraining"] = ["default"]


def clicks_fall_behind(pipeline):
    pipeline.status["behind"] = {"engagements": 1_790_000_000_000}


def clicks_stay_behind(pipeline):
    clicks_fall_behind(pipeline)
    pipeline.status["recent"]["events"]["engagements"]["read"] = 0


def impressions_stop(pipeline):
    pipeline.status["recent"]["events"]["impressions"]["read"] = 0


def a_version_is_pinned(pipeline):
    the_scorer_stops_following(pipeline)
    pipeline.status["pins"]["default"] = pipeline.served["pinned"] = 412


def predictions_double(pipeline):
    pipeline.figures = history(calibration=2.0)


def a_sender_breaks(pipeline):
    pipeline.status["recent"]["events"]["requests"]["rejected"] = 9000
    pipeline.status["recent"]["rejected_reasons"] = {"requests": {"empty": 1, "missing:user_id": 8999}}


def impressions_come_late(pipeline):
    pipeline.status["recent"]["events"]["impressions"]["late"] = 30_000


def events_stop(pipeline):
    predictions_double(pipeline)
    pipeline.status["clock"]["last_event_ms"] = ago(90 * MINUTE_MS)


TROUBLES = [
    (kafka_goes_down, "kafka", "critical", "still serves version 412, which is 3h old", UNREACHABLE),
    (a_version_cannot_be_loaded, "stale_model", "critical", "2h old. The newest is 413", "restart the trainer"),
    (the_scorer_stops_following, "stale_model", "critical", "The newest is 900", "log"),
    (the_join_stops, "stopped", "critical", "join role has stopped, and its input has waited over 5m", "pctr run join"),
    (the_trainer_has_just_gone, "stopped", "critical", "has stopped, and its input is waiting", "pctr run train"),
    (no_monitor_is_run, "stopped", "warning", "monitor role has never run", "pctr run monitor"),
    (ingest_falls_behind, "lag", "warning", "ingest role is over 15m behind", "pctr run ingest"),
    (data_is_lost, "data_lost", "critical", "1,234 records", "retention.ms"),
    (a_partition_is_truncated, "data_lost", "critical", "pctr.requests", "send them"),
    (data_was_lost_long_ago, "data_lost", "notice", "pctr.requests", "retention.ms"),
    (a_version_is_held, "held", "warning", "It is miscalibrated.", "pctr model rewind"),
    (a_rewind_passes_an_old_outage, "held", "warning", "is held back", "Wait: it has got to"),
    (clicks_stop, "clicks_stopped", "critical", "stopped at 2026-09-21T14:13:20Z", "click logger"),
    (clicks_fall_behind, "behind", "warning", "only to 2026-09-21T14:13:20Z", "whatever logs them"),
    (clicks_stay_behind, "clicks_stopped", "critical", "stopped at 2026-09-21T14:13:20Z", "click logger"),
    (impressions_stop, "impressions_stopped", "warning", "90,000 requests", "logs impressions"),
    (a_version_is_pinned, "pinned", "warning", "Version 412 of default is pinned", "`pctr model unpin`"),
    (predictions_double, "calibration", "warning", "predicted 6,600 clicks lately, and there were 3,300", "model pin"),
    (a_sender_breaks, "rejected", "warning", "10.0% of recent requests were rejected, mostly for missing", "dead-"),
    (impressions_come_late, "late", "warning", "25.0% of recent impressions", "join.max_disorder"),
    (events_stop, "no_events", "notice", "for 1h", "senders"),
]


@pytest.mark.parametrize(("trouble", "check", "severity", "summary", "next_step"), TROUBLES)
def test_each_trouble_gives_one_finding_with_its_next_step(trouble, check, severity, summary, next_step):
    trouble(pipeline := Pipeline())
    health = pipeline.report().health
    (finding,) = health.findings
    assert (finding.check, finding.severity) == (check, severity)
    assert summary in finding.summary
    assert next_step in finding.next_step
    assert health.verdict == ("healthy" if severity == "notice" else severity)


def test_every_check_is_seen_to_fail():
    assert {check for _, check, *_ in TROUBLES} == set(CHECKS)


def a_role_is_idle_with_nothing_to_do(pipeline):
    pipeline.status["processes"]["train"]["committed_ms"] = ago(DAY_MS)


def the_first_version_after_an_idle_period_is_being_loaded(pipeline):
    pipeline.served |= {"newest": 413, "published_ms": ago(DAY_MS)}


def a_held_model_was_taken_out_of_the_settings(pipeline):
    last = {"model": "old", "held": "It is miscalibrated.", "published_ms": ago(DAY_MS)}
    pipeline.status["models"]["old"] = pipeline.status["models"]["default"] | last


def many_were_rejected_last_week(pipeline):
    pipeline.status["events"]["requests"]["rejected"] = 50_000


def one_of_three_events_is_rejected(pipeline):
    pipeline.status["recent"]["events"]["engagements"] |= {"read": 3, "rejected": 1}


def the_newest_ads_still_wait_for_clicks(pipeline):
    pipeline.figures = history(buckets=9, calibration=3.0)


def the_prior_scored_a_backfill(pipeline):
    for bucket in pipeline.figures["series"][:100]:
        bucket["models"]["default"] = quality(1000, 30, calibration=3.0, nrig=0.0)


def clicks_are_back_after_an_outage(pipeline):
    for bucket in pipeline.figures["series"][20:80]:
        bucket["models"]["default"] = quality(1000, 0) | {"predicted": 30.0}
    pipeline.status["models"]["default"]["standing"]["outage_ms"] = pipeline.figures["series"][80]["time_ms"]


def there_are_too_few_clicks_to_judge(pipeline):
    pipeline.figures = history(buckets=11, calibration=1.6)


@pytest.mark.parametrize(
    "state",
    [
        a_role_is_idle_with_nothing_to_do,
        the_first_version_after_an_idle_period_is_being_loaded,
        a_held_model_was_taken_out_of_the_settings,
        many_were_rejected_last_week,
        one_of_three_events_is_rejected,
        the_newest_ads_still_wait_for_clicks,
        the_prior_scored_a_backfill,
        clicks_are_back_after_an_outage,
        there_are_too_few_clicks_to_judge,
    ],
)
def test_what_is_normal_raises_no_alarm(state):
    state(pipeline := Pipeline())
    assert pipeline.report().health == Health("healthy", ())


def test_the_terminal_gives_the_worst_first_and_obeys_no_text_of_a_user():
    pipeline = Pipeline()
    pipeline.figures = history(arms=["\x1b[2Jtrial"])
    a_version_is_pinned(pipeline)
    the_join_stops(pipeline)
    text = printed(pipeline)
    assert text.startswith("UNHEALTHY.\n  critical The join role has stopped")
    assert "default is pinned to v412" in text
    assert "Rejected requests: 7 missing:user_id, 3 not_json" in text
    assert "\\x1b[2Jtrial" in text
    assert "\x1b" not in text


def test_the_terminal_says_what_is_served_through_an_outage():
    clicks_stop(pipeline := Pipeline())
    pipeline.status["models"]["default"]["last_good"] = {"version": 400, "weights": {"snapshot": 400, "offset": 0}}
    assert "default v412 is held, so scorers serve v400" in printed(pipeline)


def test_a_checkpoint_history_tells_what_a_task_did_lately_from_what_it_did_before():
    checkpoints = CheckpointHistory()
    for second in range(3600):
        checkpoints.add(second * SECOND_MS, second)
    assert checkpoints.at(FOREVER).record == 3599
    assert 2999 - 30 <= checkpoints.at(3599 * SECOND_MS - RECENT_MS).record <= 2999
    checkpoints.add(DAY_MS, "after an idle period")
    assert checkpoints.at(DAY_MS - RECENT_MS).record == 3599


def test_a_young_checkpoint_history_goes_back_to_its_first_checkpoint():
    checkpoints = CheckpointHistory()
    for time_ms in range(5):
        checkpoints.add(DAY_MS + time_ms, time_ms)
    assert (checkpoints.at(0).record, checkpoints.at(FOREVER).record) == (0, 4)


def test_a_scorer_that_has_not_even_heard_of_newer_versions_is_stale():
    pipeline = Pipeline()
    pipeline.served |= {"version": 300, "newest": 300, "published_ms": now_ms() - HOUR_MS}
    status = pipeline.report()
    assert [(each.check, each.severity) for each in status.health.findings] == [("stale_model", "critical")]
    assert status.serving["default"].stale_ms >= HOUR_MS

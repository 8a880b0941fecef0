from collections import Counter

import numpy as np
import pytest

from pipeline.config.settings import Model, Settings
from pipeline.evaluation.comparison import compare
from pipeline.evaluation.event_sources import read_history
from pipeline.evaluation.names import Names
from pipeline.evaluation.options import HistoryOptions, Observer
from pipeline.evaluation.report.breakdown import NEW_AD_IMPRESSIONS, curve_of, slicings_of
from pipeline.evaluation.slices import MOST_PARTS, ScoredRows, by_prediction, by_time, count_earlier
from pipeline.model.metrics import measure
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS
from tests.support.studies import START_MS, by_device, objects_in, output_of, write_log

FIELDS = ["context.device", "topics", "user.age", "user.score"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def decorate(request, random):
        request["user"]["score"] = random.choice([-1.5, 0.25, 3, None])

    return write_log(tmp_path_factory.mktemp("log"), 1500, by_device, decorate=decorate)


@pytest.fixture(scope="module")
def ads(folder):
    """Each shown ad as a dict: its request, itself, and its line of --predictions."""
    output_of("replay", folder, "--predictions", folder / "predictions")
    lines = {(line["request_id"], line["ad_id"]): line for line in objects_in(folder / "predictions")}
    requests = objects_in(folder / "requests.jsonl")
    return [request | ad | lines[request["request_id"], ad["ad_id"]] for request in requests for ad in request["ads"]]


@pytest.fixture(scope="module")
def scored(ads):
    return [ad for ad in ads if ad["timestamp"] >= START_MS + DAY_MS]


@pytest.fixture(scope="module")
def found(folder):
    settings, names = Settings(models={"default": Model(bits=14)}), Names(None)
    with read_history(HistoryOptions(folder, warmup_ms=DAY_MS), settings, Observer(), names.see) as history:
        rows = compare(history, settings, ["default"]).rows
        *_, (_, coded) = slicings_of(history, rows, names, ["user.age"], ids=["user.age"])
        return dict(slicings_of(history, rows, names, FIELDS), days=curve_of(history, rows).parts, coded=coded)


def assert_measures(part, ads):
    predictions, labels = [ad["pctr"] for ad in ads], [ad["label"] for ad in ads]
    expected = measure(predictions, labels, [int(ad["request_id"][1:]) for ad in ads])
    assert (part.shown, part.clicks) == (len(ads), sum(labels))
    assert part.predicted["default"] == pytest.approx(np.mean(predictions))
    assert (part.models["default"].nrig, part.models["default"].auc) == pytest.approx((expected.nrig, expected.auc))
    clicked, skipped = ({ad["request_id"] for ad in ads if ad["label"] == label} for label in (1, 0))
    assert part.auc_requests == len(clicked & skipped)


@pytest.mark.parametrize(
    ("title", "labels_of"),
    [
        ("Position", lambda ad: [str(ad["position"])]),
        ("context.device", lambda ad: [ad["context"]["device"]]),
        ("ad.topics", lambda ad: ad["topics"] or ["not given"]),
        ("user.score", lambda ad: [str(ad["user"]["score"] or "not given")]),
    ],
)
def test_each_value_of_a_field_is_measured_on_the_scored_ads_that_have_it(found, scored, title, labels_of):
    assert {part.label for part in found[title]} == {label for ad in scored for label in labels_of(ad)}
    for part in found[title]:
        assert_measures(part, [ad for ad in scored if part.label in labels_of(ad)])


def test_the_commonest_advertisers_get_a_row_and_the_rest_share_one(found, scored):
    *common, rest = found["Advertiser"]
    counts = Counter(ad["advertiser_id"] for ad in scored)
    assert [part.shown for part in common] == [count for _, count in counts.most_common(MOST_PARTS)]
    for part in common:
        assert_measures(part, [ad for ad in scored if ad["advertiser_id"] == part.label])
    assert rest.label == f"{len(counts) - MOST_PARTS} others"
    assert_measures(rest, [ad for ad in scored if ad["advertiser_id"] not in {part.label for part in common}])


def test_many_numbers_fall_into_ranges_that_leave_none_out(found, scored):
    for part in found["user.age"]:
        low, high = map(int, part.label.split(" to "))
        assert_measures(part, [ad for ad in scored if low <= ad["user"]["age"] <= high])
    assert sum(part.shown for part in found["user.age"]) == len(scored)


def test_numbers_that_are_only_codes_do_not(found, scored):
    for part in found["coded"][:MOST_PARTS]:
        assert_measures(part, [ad for ad in scored if ad["user"]["age"] == int(part.label)])


@pytest.mark.parametrize(("kind", "key", "limit"), [("ads", "ad_id", NEW_AD_IMPRESSIONS), ("users", "user_id", 1)])
def test_what_was_met_in_the_warm_up_is_known_after_it(found, ads, scored, kind, key, limit):
    times = {}
    for ad in ads:
        times.setdefault(ad[key], []).append(ad["timestamp"])

    def is_new(ad):
        return sum(time < ad["timestamp"] for time in times[ad[key]]) < limit

    (new, known), newness = found[f"New and known {kind}"], [is_new(ad) for ad in scored]
    assert_measures(new, [ad for ad, fresh in zip(scored, newness, strict=True) if fresh])
    assert_measures(known, [ad for ad, fresh in zip(scored, newness, strict=True) if not fresh])


def test_the_curve_scores_each_day_alone_and_includes_the_warm_up(found, ads):
    assert len(found["days"]) == 6
    for day, part in enumerate(found["days"]):
        assert_measures(part, [ad for ad in ads if (ad["timestamp"] - START_MS) // DAY_MS == day])


@pytest.mark.parametrize(
    ("span_ms", "clicks", "period"),
    [
        (20 * MINUTE_MS, 2000, "minute"),
        (30 * HOUR_MS, 2000, "hour"),
        (30 * HOUR_MS, 100, "6 hours"),
        (7 * DAY_MS, 2000, "day"),
        (40 * DAY_MS, 2000, "day"),
        (200 * DAY_MS, 2000, "week"),
    ],
)
def test_the_period_suits_the_log_and_a_stray_timestamp_changes_nothing(span_ms, clicks, period):
    times_ms = np.append(0, START_MS + np.linspace(0, span_ms, 2000).astype(np.int64))
    curve = by_time(ScoredRows(np.arange(2001) < clicks, np.arange(2001), {}), times_ms)
    assert curve.period == period
    assert curve.starts_ms[0] > START_MS - curve.period_ms


def test_rows_at_one_instant_are_not_earlier_than_each_other():
    assert count_earlier(np.array([7, 7, 3, 7, 7]), np.array([5, 1, 9, 1, 6])).tolist() == [2, 0, 0, 0, 3]


def test_calibration_bins_keep_equal_predictions_together_and_leave_out_the_missing():
    pctr = np.repeat([0.5, np.nan, 0.1], 400)
    clicked = np.arange(1200) % 400 < np.repeat([200, 400, 60], 400)
    bins = [(each.predicted, each.shown, each.clicks) for each in by_prediction(pctr, clicked)]
    assert bins == [pytest.approx((0.1, 400, 60)), (0.5, 400, 200)]

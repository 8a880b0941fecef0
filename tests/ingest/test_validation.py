"""Ids, times, positions and kinds."""

import math

import numpy as np
import pytest

from pipeline.config.limits import MAX_TIME_MS
from pipeline.ingest.parse import parse
from pipeline.times import FOREVER, HOUR_MS
from pipeline.types.ads import AMOUNTS, NO_POSITION, amounts_of, positions
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from pipeline.types.raw_records import RawRecords
from tests.ingest.parsing import NOW_MS, OMIT, Raw, callback, content, events_of, features, ids, reason_for, request


def time_of(timestamp):
    return events_of(callback(timestamp=timestamp), IMPRESSIONS, FOREVER).rows["time"][0]


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (7, "7"),
        (-7, "-7"),
        (0, "0"),
        (Raw("-0"), "0"),
        (Raw("7.0"), "7"),
        (Raw("70e-1"), "7"),
        (Raw("1E3"), "1000"),
        (Raw("-999999999999999.0"), "-999999999999999"),
        (2**53 + 1, "9007199254740993"),
        (10**255 + 1, "1" + "0" * 254 + "1"),
        (Raw(r'"\u00e9\ud83d\ude00\n\u0000"'), "é😀\n\0"),
    ],
)
def test_an_id_is_its_text_however_it_is_written(given, text):
    def all_ids(value):
        return request({"ad_id": value, "advertiser_id": value}, user_id=value, request_id=value, arm=value)

    assert ids(all_ids(given)) == (text, text, text)
    assert content(all_ids(given)) == content(all_ids(text))


def test_ids_that_are_respelled_do_not_overwrite_each_other():
    assert ids(request({"ad_id": Raw("3e2")}, user_id=Raw("1.0"), request_id=Raw("-2e14"))) == (
        "1",
        "-200000000000000",
        "300",
    )


@pytest.mark.parametrize(("one", "other"), [(2**64, 2**64 + 1), (7, "07"), (7, "7.0"), ("a", "A"), ("a", "a ")])
@pytest.mark.parametrize("field", ["user_id", "request_id", "ad_id"])
def test_ids_that_differ_name_different_ads(field, one, other):
    first, second = (events_of(callback(**{field: value}), IMPRESSIONS).rows["ad"][0] for value in (one, other))
    assert first != second


@pytest.mark.parametrize("stream", [IMPRESSIONS, ENGAGEMENTS])
def test_a_callback_has_the_fingerprints_of_its_ad(stream):
    ad = events_of(request({"ad_id": 7}, user_id="8")).rows[["user", "request", "ad"]]
    assert events_of(callback(ad_id="7", user_id=8), stream).rows[["user", "request", "ad"]].tolist() == ad.tolist()


@pytest.mark.parametrize(
    ("timestamp", "time_ms"),
    [
        (0, 0),
        (1_790_000_000, NOW_MS),
        (Raw("1790000000.25"), NOW_MS + 250),
        (Raw("1790000000.0004999999999999999999"), NOW_MS),
        (Raw("1790000000.0005"), NOW_MS + 1),
        (Raw("1.79e12"), NOW_MS),
        (Raw("1790000000000.5"), NOW_MS + 1),
        (NOW_MS * 10**3 + 499, NOW_MS),
        (NOW_MS * 10**3 + 500, NOW_MS + 1),
        (NOW_MS * 10**6 + 499_999, NOW_MS),
        (NOW_MS * 10**6 + 500_000, NOW_MS + 1),
        (10**11 - 1, 10**14 - 1000),
        (10**11, 10**11),
        (10**14 - 1, 10**14 - 1),
        (10**14, 10**11),
        (10**17 - 1, 10**14),
        (10**17, 10**11),
        (10**20, 10**14),
        (Raw("1e-999"), 0),
    ],
)
def test_a_timestamp_is_told_its_unit_by_size_and_rounded_to_the_millisecond(timestamp, time_ms):
    assert time_of(timestamp) == time_ms


@pytest.mark.parametrize(
    ("text", "after_ms"),
    [
        ("2026-09-21T14:13:20Z", 0),
        ("2026-09-21t14:13:20z", 0),
        ("2026-09-21 14:13:20", 0),
        ("2026-09-22T02:13:20+12:00", 0),
        ("2026-09-21T10:43:20-03:30", 0),
        ("2026-09-21T15:13:20+0100", 0),
        ("2026-09-21 15:13:20+01", 0),
        ("2026-09-21T14:13Z", -20_000),
        ("2026-09-21T14:13:20.25Z", 250),
        ("2026-09-21T14:13:20.000499999Z", 0),
        ("2026-09-21T14:13:20.9995Z", 1000),
        ("2026-09-21T14:13:60Z", 40_000),
        (Raw(r'"2026-09-21T15:13:20\u002b01:00"'), 0),
    ],
)
def test_a_timestamp_may_be_rfc_3339_and_is_utc_without_a_zone(text, after_ms):
    assert time_of(text) == NOW_MS + after_ms


@pytest.mark.parametrize(
    "text",
    [
        "",
        "2026-09-21",
        "20260921",
        "2026092114x",
        "20260921141320",
        "2026-02-30T00:00:00Z",
        "2026-09-20T24:00:00Z",
        "2026-W39-1T14:13:20Z",
        "2026-09-21T14:13.5Z",
        "2026-09-21T14:13:20+00:99",
        "2026-09-21T14:13:20+24:00",
        "2026-09-21x14:13:20",
    ],
)
def test_other_text_is_not_a_time(text):
    assert reason_for(request(timestamp=text)).code == "not_a_time:timestamp"


@pytest.mark.parametrize("digits", ["1790000000", "1790000000000", "1790000000000000", r"\u0031790000000000000000"])
def test_an_epoch_time_may_be_in_quotes(digits):
    record = request(timestamp="TIME").replace(b"TIME", digits.encode())
    (parsed,) = parse(RawRecords.of([record]), REQUESTS, 1_790_000_000_000)
    assert parsed.events.rows["time"].tolist() == [1_790_000_000_000]


@pytest.mark.parametrize(("event", "stream"), [(request, REQUESTS), (callback, IMPRESSIONS), (callback, ENGAGEMENTS)])
def test_an_event_may_be_an_hour_ahead_of_its_record_and_no_more(event, stream):
    assert reason_for(event(), stream, np.array([NOW_MS - HOUR_MS])) is None
    assert reason_for(event(), stream, np.array([NOW_MS - HOUR_MS - 1])).code == "in_the_future:timestamp"


@pytest.mark.parametrize("timestamp", [(MAX_TIME_MS + 1) * 10**6, Raw("1e999"), "9999-12-31T23:59:59-01:00"])
def test_a_record_with_an_absurd_time_of_its_own_excuses_no_time_past_the_year_9999(timestamp):
    written_ms = np.array([2**63 - 1])
    assert reason_for(request(timestamp=MAX_TIME_MS * 10**6), REQUESTS, written_ms) is None
    assert reason_for(request(timestamp=timestamp), REQUESTS, written_ms).code == "in_the_future:timestamp"


@pytest.mark.parametrize(("given", "position"), [(0, 0), (3, 3), (3.0, 3), (None, NO_POSITION), (OMIT, NO_POSITION)])
def test_a_position_is_kept_and_one_that_is_absent_is_left_to_the_model(given, position):
    rows, heap = events_of(request({"position": given}))
    assert positions(heap, rows["place"]).tolist() == [position]


def test_the_arm_and_the_amounts_are_kept_and_are_never_features():
    ad = {"bid": 0.8, "price": Raw("25e-2")}
    rows, heap = events_of(request(ad, arm="treatment"))
    bid, price, pctr = (amounts_of(heap, rows["place"], name).item() for name in AMOUNTS)
    assert (bid, price, math.isnan(pctr)) == (0.8, 0.25, True)
    assert b"u1r1a1treatment" in heap.tobytes()
    assert features(ad | {"pctr": 0.01}, arm="treatment") == []


@pytest.mark.parametrize(("kind", "same"), [("CLICK", "click"), (OMIT, "click"), (None, "Click"), ("Отказ", "ОТКАЗ")])
def test_a_kind_is_in_any_case_and_absent_means_click(kind, same):
    assert content(callback(kind=kind), ENGAGEMENTS) == content(callback(kind=same), ENGAGEMENTS)
    assert content(callback(kind=kind), ENGAGEMENTS) != content(callback(kind="reply"), ENGAGEMENTS)


def test_unknown_fields_are_ignored_whatever_they_hold():
    strange = {"user_id": [Raw("1e999999999999"), 10**400], "ads": {"ad_id": None}}
    assert content(request({"extra": strange, "user": 1}, extra=strange, kind=1, model=1)) == content(request())
    assert content(callback(ads=1, user=1, kind=1), IMPRESSIONS) == content(callback(), IMPRESSIONS)


def test_of_two_members_with_one_name_the_last_counts():
    assert ids(request()[:-1] + b',"user_id":"u2"}')[0] == "u2"


def test_a_request_has_a_row_for_each_ad_and_may_have_none():
    assert events_of(request(ads=[{"ad_id": 1}, {"ad_id": 2}, {"ad_id": 3}])).rows["first"].tolist() == [1, 0, 0]
    assert len(events_of(request(ads=[])).rows) == 0


def test_a_byte_order_mark_and_space_around_an_event_are_no_part_of_it():
    assert content(b"\xef\xbb\xbf \t\n" + request() + b"\r\n") == content(request())

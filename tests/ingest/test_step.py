import json
from collections import Counter

import numpy as np
import pytest

from pipeline.ingest.parse import parse
from pipeline.ingest.step import Ingest, Selection
from pipeline.types.counts import under
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS, Events
from pipeline.types.raw_records import RawRecords
from tests.ingest.parsing import NOW_MS, OMIT, callback, dense_request, request


class Ingester:
    def __init__(self, targets=("click", "retweet"), **selection):
        self.counts = Counter()
        self._ingest = Ingest(targets, Selection(**selection), self.counts)

    def read(self, stream, records, **options):
        self.parts = list(self._ingest.step(RawRecords.of(records), stream, NOW_MS, **options))
        self.rows = Events.of([part.events for part in self.parts]).rows
        self.times = [time for part in self.parts for time in part.times.tolist()]
        self.rejected = [(number, reason.code) for part in self.parts for number, reason in part.rejections]
        return self


def test_a_bad_record_is_counted_and_stops_nothing():
    ingester = Ingester().read(IMPRESSIONS, [callback(), b"{", callback(ad_id=OMIT), callback(timestamp=NOW_MS - 1)])
    assert ingester.rejected == [(1, "not_json"), (2, "missing:ad_id")]
    assert ingester.rows["time"].tolist() == ingester.times == [NOW_MS, NOW_MS - 1]
    assert +ingester.counts == {
        "impressions.read": 4,
        "impressions.rejected": 2,
        "rejected_reasons.impressions.not_json": 1,
        "rejected_reasons.impressions.missing:ad_id": 1,
    }


def test_an_empty_record_is_rejected_but_a_blank_line_is_no_event():
    records = [b"", b" \r", callback()]
    assert +Ingester().read(IMPRESSIONS, records).counts == {
        "impressions.read": 3,
        "impressions.rejected": 2,
        "rejected_reasons.impressions.empty": 2,
    }
    assert +Ingester().read(IMPRESSIONS, records, are_lines=True).counts == {"impressions.read": 1}


def test_a_request_is_rejected_whole_for_one_bad_ad():
    ingester = Ingester().read(REQUESTS, [request(ads=[{"ad_id": 1}, {}]), request()])
    assert (len(ingester.rows), ingester.rejected) == (1, [(0, "missing:ad_id")])


def test_a_request_with_no_ads_is_used_at_once_and_still_tells_the_time():
    ingester = Ingester().read(REQUESTS, [request(ads=[])])
    assert (len(ingester.rows), ingester.times) == (0, [NOW_MS])
    assert +ingester.counts == {"requests.read": 1, "requests.used": 1}


def test_kinds_that_are_no_target_are_counted_by_name_and_go_no_further():
    kinds = ["Dismiss", "CLICK", "dismiss", OMIT, 5, "report", "ReTweet"]
    records = [callback(kind=kind, timestamp=NOW_MS + index) for index, kind in enumerate(kinds)]
    ingester = Ingester().read(ENGAGEMENTS, [callback(kind="hide", timestamp="never"), *records])
    assert (ingester.rows["time"] - NOW_MS).tolist() == [1, 3, 6]
    assert under(ingester.counts, "engagements") == {"read": 8, "rejected": 2, "ignored": 3}
    assert under(ingester.counts, "ignored_kinds") == {"dismiss": 2, "report": 1}


def test_a_model_may_have_any_kind_as_its_target():
    ingester = Ingester(targets=["Dismiss"]).read(ENGAGEMENTS, [callback(kind="DISMISS"), callback(), callback()])
    assert (len(ingester.rows), under(ingester.counts, "ignored_kinds")) == (1, {"click": 2})


def test_a_sender_that_makes_up_kinds_cannot_grow_the_counts_without_end():
    ingester = Ingester().read(ENGAGEMENTS, [callback(kind="x" * 1000)])
    for batch in range(3):
        ingester.read(ENGAGEMENTS, [callback(kind=f"kind {batch} {number}") for number in range(70)])
    ingester.read(ENGAGEMENTS, [callback(kind="kind 0 0")])
    names = under(ingester.counts, "ignored_kinds")
    assert (len(names), names["(others)"], names["kind 0 0"], names["x" * 64]) == (101, 111, 2, 1)
    assert sum(names.values()) == ingester.counts["engagements.ignored"] == 212


def test_events_outside_the_stretch_are_not_counted_but_bad_ones_are():
    records = [callback(timestamp=NOW_MS + after_ms, kind="dismiss") for after_ms in (-1, 0, 9, 10)]
    ingester = Ingester(since_ms=NOW_MS, until_ms=NOW_MS + 10).read(ENGAGEMENTS, [*records, b"?"])
    assert ingester.times == [NOW_MS, NOW_MS + 9]
    assert under(ingester.counts, "engagements") == {"read": 3, "rejected": 1, "ignored": 2}


def test_a_sample_holds_the_same_users_in_every_stream_and_grows_with_its_share():
    def users(share, stream, event):
        return set(Ingester(share_of_users=share).read(stream, [event(user_id=n) for n in range(4000)]).rows["user"])

    tenth = users(0.1, REQUESTS, request)
    assert len(tenth) == pytest.approx(400, abs=60)
    assert tenth == users(0.1, IMPRESSIONS, callback) == users(0.1, ENGAGEMENTS, callback)
    assert tenth < users(0.5, REQUESTS, request)


def test_dense_requests_come_in_parts_of_bounded_size_and_rejections_keep_their_numbers():
    ingester = Ingester().read(REQUESTS, [dense_request(1000, 1048), b"?"] * 3)
    assert max(part.events.heap.nbytes for part in ingester.parts) < 10 << 20
    assert [number for number, _ in ingester.rejected] == [1, 3, 5]
    assert np.count_nonzero(ingester.rows["first"]) == 3


def test_a_request_with_no_ads_still_has_its_arm_and_fingerprints():
    request = {"user_id": "u", "request_id": "r", "timestamp": 1790000000000}
    records = [request | {"ads": [], "arm": "é"}, request | {"ads": [{"ad_id": 1}]}, request | {"ads": [], "arm": 7}]
    (parsed,) = parse(RawRecords.of([json.dumps(record).encode() for record in records]), REQUESTS, 1790000000000)
    table = parsed.requests_table(parsed.verdicts["fault"] == 0)
    assert [table.arms[code] for code in table.arm] == ["é", "", "7"]
    assert table.ads.tolist() == [0, 1, 0]
    assert set(table.request.tolist()) == set(parsed.events.rows["request"].tolist())

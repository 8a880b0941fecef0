"""Each reason for a rejection, and each limit at its edge."""

import pytest

from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS
from tests.ingest.parsing import OMIT, Raw, callback, dense_request, events_of, reason_for, request

NO_ID = "is not an id. Use text or an integer, of 1 to 256 bytes."
NO_TIME = "is not a time. Use milliseconds since 1970, or RFC 3339."
NO_POSITION = "is not a whole number from 0 to 1,000,000."
HUGE = Raw("1e309")

REJECTED = [
    (b"", "empty", "the record is empty."),
    (b"\xef\xbb\xbf \r\n", "empty", "the record is empty."),
    (b'{"user_id": "\xe9"}', "not_json", "not valid JSON: it is not UTF-8."),
    (b"[1]", "not_an_object", "the event [1] is not a JSON object."),
    (b"\xef\xbb\xbf null ", "not_an_object", "the event null is not a JSON object."),
    (request(user_id=OMIT), "missing:user_id", "user_id is missing."),
    (request(request_id=None), "missing:request_id", "request_id is missing."),
    (request(timestamp=OMIT), "missing:timestamp", "timestamp is missing."),
    (request(ads=OMIT), "missing:ads", "ads is missing."),
    (request(ads=[{"ad_id": 1}, {}]), "missing:ad_id", "ads[1].ad_id is missing."),
    (request(user_id=""), "not_an_id:user_id", f'user_id "" {NO_ID}'),
    (request(user_id=True), "not_an_id:user_id", f"user_id true {NO_ID}"),
    (request(request_id=1.5), "not_an_id:request_id", f"request_id 1.5 {NO_ID}"),
    (request(user_id=Raw("1.2345678901e18")), "not_an_id:user_id", f"user_id 1.2345678901e18 {NO_ID}"),
    (request(user_id=10**400), "not_an_id:user_id", f"user_id 1{'0' * 59}... {NO_ID}"),
    (request(arm=Raw('[\n  "a"\n]'), other=HUGE), "not_an_id:arm", f'arm [ "a" ] {NO_ID}'),
    (request({"advertiser_id": {}}), "not_an_id:advertiser_id", f"ads[0].advertiser_id {{}} {NO_ID}"),
    (request(timestamp="yesterday"), "not_a_time:timestamp", f'timestamp "yesterday" {NO_TIME}'),
    (request(timestamp=False), "not_a_time:timestamp", f"timestamp false {NO_TIME}"),
    (request(timestamp=-1), "before_1970:timestamp", "timestamp -1 is before 1970."),
    (
        request(timestamp="1969-12-31T23:59:59Z"),
        "before_1970:timestamp",
        'timestamp "1969-12-31T23:59:59Z" is before 1970.',
    ),
    (
        request(timestamp=HUGE),
        "in_the_future:timestamp",
        "timestamp 1e309 is more than an hour in the future. Check the sender's clock.",
    ),
    (request(ads={"ad_id": 1}), "not_a_list:ads", 'ads {"ad_id":1} is not a list.'),
    (request(ads=["a1"]), "not_an_object", 'ads[0] "a1" is not a JSON object.'),
    (request(user="u1"), "not_an_object:user", 'user "u1" is not a JSON object.'),
    (request({"features": []}), "not_an_object:features", "ads[0].features [] is not a JSON object."),
    (request({"position": "1"}), "not_a_position:position", f'ads[0].position "1" {NO_POSITION}'),
    (request({"position": -1}), "not_a_position:position", f"ads[0].position -1 {NO_POSITION}"),
    (request({"position": 1.5}), "not_a_position:position", f"ads[0].position 1.5 {NO_POSITION}"),
    (request({"bid": "0.8"}), "not_a_number:bid", 'ads[0].bid "0.8" is not a finite number.'),
    (request({"price": HUGE}), "not_a_number:price", "ads[0].price 1e309 is not a finite number."),
    (request(context={"x": [HUGE]}), "huge_number:context", "context holds a number too large for a 64-bit float."),
    (request({"topics": HUGE}), "huge_number:topics", "ads[0].topics holds a number too large for a 64-bit float."),
]


@pytest.mark.parametrize(("record", "code", "text"), REJECTED, ids=[code for _, code, _ in REJECTED])
def test_a_rejection_names_the_place_and_the_cause(record, code, text):
    reason = reason_for(record)
    assert (reason.code, reason.text) == (code, text)


def test_a_callback_needs_an_ad_and_its_kind_must_be_text():
    assert reason_for(callback(ad_id=OMIT), IMPRESSIONS).text == "ad_id is missing."
    assert reason_for(callback(kind=1), ENGAGEMENTS).text == "kind 1 is not text."


@pytest.mark.parametrize(("record", "at"), [(b'{"a": NaN}', 7), ('{"é": 1}}'.encode(), 9)])
def test_a_syntax_error_says_at_which_character(record, at):
    text = reason_for(record).text
    assert text.startswith("not valid JSON: ")
    assert text.endswith(f", at character {at}.")


def nested(depth):
    return Raw("[" * depth + "1" + "]" * depth)


def spread_over_ads(values):
    """128 ads of 8,192 values each, and any that are left over in the last."""
    last = {"ad_id": "last", "features": {"x": [0] * (values - 128 * 8192)}}
    return request(user={"bag": [0] * 8190}, ads=[*({"ad_id": ad} for ad in range(127)), last])


LIMITS = {
    "bytes": (2**20, lambda size: request().ljust(size), "longer than 1,048,576 bytes"),
    "depth": (64, lambda depth: request(user={"x": nested(depth - 2)}), "nested more than 64 deep"),
    "digits of an id": (256, lambda size: request(user_id=10 ** (size - 1)), NO_ID),
    "bytes of an id": (256, lambda size: request({"ad_id": "é" * 100 + "x" * (size - 200)}), NO_ID),
    "escapes of an id": (256, lambda size: request(arm=Raw('"' + r"\u0041" * size + '"')), NO_ID),
    "digits of an id with a fraction": (15, lambda size: request(user_id=Raw("9" * size + ".0")), NO_ID),
    "ads": (1000, lambda ads: dense_request(ads, 2), "more than 1,000 ads"),
    "position": (1_000_000, lambda position: request({"position": position}), NO_POSITION),
    "a number": (308, lambda power: request(user={"x": Raw(f"1e{power}")}), "too large"),
    "shared values": (16_384, lambda values: dense_request(1, values), "an ad may have 16,384"),
    "an ad's values": (16_384, lambda values: request({"features": {"x": [0] * (values - 2)}}), "may have 16,384"),
    "words": (16_384, lambda values: request({"text": "a " * (values - 2)}), "an ad may have 16,384"),
    "a request's values": (2**20, spread_over_ads, "the ads of a request 1,048,576 together"),
}


@pytest.mark.parametrize(("limit", "event", "words"), LIMITS.values(), ids=LIMITS)
def test_a_limit_may_be_reached_but_not_passed(limit, event, words):
    assert reason_for(event(limit)) is None
    assert words in reason_for(event(limit + 1)).text


def test_a_request_at_every_limit_at_once_is_whole():
    long = "x" * 256
    ads = [{"ad_id": f"{ad:0256}"} for ad in range(1000)]
    rows, heap = events_of(request(user_id=long, request_id=long, arm=long, user={"bag": [0] * 1046}, ads=ads))
    assert len(set(rows["ad"])) == 1000
    assert heap.tobytes().endswith(f"{long}{long}{999:0256}{long}".encode())

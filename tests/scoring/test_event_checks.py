import json

import pytest

from pipeline.scoring.event_checks import MAX_CALLBACKS, TooManyCallbacks, check_callbacks, check_events
from pipeline.scoring.scores import BadRequest
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS

NOW = 1_790_000_000_000
IDS = b'"user_id": "u", "request_id": "r", "ad_id": "a"'


def lines(body, stream=IMPRESSIONS):
    return check_callbacks(body, stream, NOW).lines


@pytest.mark.parametrize("body", [b"{%b}", b'{"timestamp": null, %b}', b"\xef\xbb\xbf [\r\n {\n%b\n}\n]\n"])
def test_a_callback_with_no_timestamp_happened_now_and_is_written_on_one_line(body):
    (line,) = lines(body % IDS)
    assert json.loads(line) == {"user_id": "u", "request_id": "r", "ad_id": "a", "timestamp": NOW}
    assert len(line.splitlines()) == 1


def test_an_event_with_a_byte_order_watermark_is_given_its_time_too():
    assert check_events([b"\xef\xbb\xbf{%b}" % IDS], IMPRESSIONS, NOW, listed=False).lines == lines(b"{%b}" % IDS)


def test_ids_and_times_stay_as_they_were_spelled():
    item = b'{"user_id": 123456789012345678901234567890, "request_id": 7.0, "ad_id": "\\u00e9", "timestamp": 1.79e9}'
    assert lines(b"[%b, %b]" % (item, item)) == [item, item]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "the record is empty"),
        (b"{}", "user_id is missing"),
        (b"{", "not valid JSON"),
        (b"7", "the event 7 is not a JSON object"),
        (b"[{%b},]" % IDS, "the list is not valid JSON"),
        (b"[{%b}, null]" % IDS, "item 1: the event null is not a JSON object"),
        (b"[[{%b}]]" % IDS, "item 0: the event .* is not a JSON object"),
        (b'[{%b}, {%b, "kind": 3}, {}]' % (IDS, IDS), "item 1: kind 3 is not text"),
        (b'{%b, "timestamp": "yesterday"}' % IDS, 'timestamp "yesterday" is not a time'),
        (b'{%b, "timestamp": %d}' % (IDS, NOW + 3_600_001), "more than an hour in the future"),
        (b'{%b, "kind": "two\nlines"}' % IDS, "not valid JSON"),
        (b'[{%b, "kind": "\xff"}]' % IDS, "not UTF-8"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="deep list"),
        pytest.param(b'{"a":' * 100_000, "nested more than", id="deep object"),
    ],
)
def test_what_ingest_would_reject_is_refused_with_its_place(body, reason):
    with pytest.raises(BadRequest, match=reason):
        lines(body, ENGAGEMENTS)


def test_a_list_may_be_just_as_long_as_its_limit():
    items = [b"{%b}" % IDS] * MAX_CALLBACKS
    assert len(lines(b"[%b]" % b",".join(items))) == MAX_CALLBACKS
    with pytest.raises(TooManyCallbacks):
        lines(b"[%b,{}]" % b",".join(items))

import numpy as np
import orjson
import pytest

from pipeline.errors import FormatError
from pipeline.ingest.parse import parse
from pipeline.join.by_user import EventBatch, by_user
from pipeline.join.progress import SOURCE, ProgressTracker
from pipeline.times import FOREVER, NEVER
from pipeline.types.ads import NO_AD, ids_of
from pipeline.types.events import IMPRESSIONS, REQUESTS, Events
from pipeline.types.raw_records import RawRecords
from tests.support.driver import EPOCH_MS


def events_of(stream, count, users):
    common = {"timestamp": EPOCH_MS, "ad_id": "a", "ads": [{"ad_id": "a"}, {"ad_id": "b"}]}
    texts = [orjson.dumps({"user_id": number % users, "request_id": number} | common) for number in range(count)]
    return Events.of([part.events for part in parse(RawRecords.of(texts), stream, FOREVER)])


def delivery():
    sources = np.array([ProgressTracker(REQUESTS, 1, 40).as_row(NEVER)], SOURCE)
    return EventBatch(
        np.array([2, 1, 1]), sources, Events.of([events_of(REQUESTS, 2, 2), events_of(IMPRESSIONS, 2, 2)])
    )


@pytest.mark.parametrize("partitions", [1, 3, 8, 300])
def test_a_users_events_go_to_one_partition_in_their_order_with_their_ads(partitions):
    callbacks, found = dict(by_user(events_of(IMPRESSIONS, 200, 50), partitions)), []
    for partition, share in by_user(events_of(REQUESTS, 200, 50), partitions):
        assert 0 <= partition < partitions
        assert set(share.rows["user"]) == set(callbacks[partition].rows["user"])
        _, request_ids, ad_ids = ids_of(share.heap, share.rows["place"])
        ads = list(zip(map(int, request_ids), ad_ids, strict=True))
        assert ads == sorted(ads)
        found += ads
    assert sorted(found) == [(number, ad_id) for number in range(200) for ad_id in "ab"]
    assert sum(len(set(share.rows["user"])) for share in callbacks.values()) == 50


@pytest.mark.parametrize("partitions", [4, 7])
def test_users_are_spread_evenly(partitions):
    sizes = [len(share.rows) for _, share in by_user(events_of(IMPRESSIONS, 7000, 7000), partitions)]
    assert sizes == pytest.approx([7000 / partitions] * partitions, rel=0.12)


def test_a_delivery_survives_packing():
    sent = delivery()
    received = EventBatch.unpack(sent.pack())
    assert [part.tolist() for part in (*received[:2], *received.events)] == [
        part.tolist() for part in (*sent[:2], *sent.events)
    ]


def test_a_delivery_that_is_cut_short_is_refused():
    packed = delivery().pack()
    for length in range(len(packed)):
        with pytest.raises(FormatError):
            EventBatch.unpack(packed[:length])


@pytest.mark.parametrize(
    ("row", "field", "value"),
    [
        (0, "stream", 3),
        (0, "time", -1),
        (0, "place", NO_AD),
        (1, "place", 1),
        (-1, "place", 0),
        (-1, "first", 0),
        (0, "first", 0),
    ],
)
def test_rows_that_the_join_could_not_trust_are_refused(row, field, value):
    damaged = delivery()
    damaged.events.rows[field][row] = value
    with pytest.raises(FormatError):
        EventBatch.unpack(damaged.pack())


@pytest.mark.parametrize(("field", "value"), [("stream", 3), ("stream", -1), ("partition", -1)])
def test_word_of_an_input_partition_that_does_not_exist_is_refused(field, value):
    damaged = delivery()
    damaged.sources[field] = value
    with pytest.raises(FormatError):
        EventBatch.unpack(damaged.pack())

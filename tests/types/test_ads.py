import numpy as np

from pipeline.types.ads import TEXTS, amounts_of, arms_of, base_features, ids_of, positions, set_positions, text_hashes
from tests.ingest.parsing import events_of, request


def two_ads():
    ads = [{"ad_id": "ä1", "bid": 0.5, "position": 3}, {"ad_id": "a-long-id", "price": 2, "text": "hello"}]
    rows, heap = events_of(request(ads=ads, arm="blue"))
    return rows, heap, rows["place"]


def test_each_field_is_read_by_its_name():
    rows, heap, places = two_ads()
    assert ids_of(heap, places, TEXTS[::-1]) == [["blue"] * 2, ["ä1", "a-long-id"], ["r1"] * 2, ["u1"] * 2]
    np.testing.assert_equal([amounts_of(heap, places, name) for name in ("bid", "price")], [[0.5, np.nan], [np.nan, 2]])
    assert arms_of(heap, places)[1] == ["blue"]
    assert text_hashes(heap, places, "user_id").tolist() == rows["user"].tolist()


def test_moving_an_ad_changes_nothing_but_its_position():
    _, heap, places = two_ads()
    before = ids_of(heap, places), base_features(heap, places)[0].tolist()
    set_positions(heap, places, np.array([-1, 7]))
    assert positions(heap, places).tolist() == [-1, 7]
    assert (ids_of(heap, places), base_features(heap, places)[0].tolist()) == before

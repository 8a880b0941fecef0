import json

import pytest

from pipeline.errors import PctrError
from pipeline.evaluation import names as collecting
from pipeline.evaluation.names import Names
from pipeline.features.field_names import full_name, key_of
from pipeline.features.lookup import features_by_record
from pipeline.ingest.parse import parse
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords

REQUEST = {
    "user_id": 7,
    "user": {"country": "NZ", "geo": {"città": "Napoli"}, "verified": True, "followers": 312, "interests": ["Coffee"]},
    "context": {"posts": [{"body": "東京タワーiPhone"}], "zoom": 1.5, "card": 12345678901234567890123},
    "ads": [{"ad_id": "a1", "advertiser_id": "v1", "text": "Gravel tyres, हिन्दी!", "features": {"sizes": ["s", "m"]}}],
}


def texts_of(*requests):
    return RawRecords.of([json.dumps(request).encode() for request in requests])


def spelled(names, request):
    (parsed,) = parse(texts_of(request), REQUESTS, 0, to_score=True)
    return {(names.field(word >> 34), names.value(word)) for word in features_by_record(parsed)[0].tolist()}


@pytest.mark.parametrize(
    ("short", "full"),
    [
        ("features.format", "ad.features.format"),
        ("ads.features.format", "ad.features.format"),
        ("advertiser_id", "ad.advertiser_id"),
        ("ad.ad_id", "ad_id"),
        ("ad.position", "position"),
        ("interests", "user.interests"),
        ("text", "ad.text"),
    ],
)
def test_a_short_name_means_the_same_as_the_full_one(short, full):
    assert full_name(short) == full
    assert key_of(short) == key_of(full)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("usr.country", "Did you mean 'user.country'?"),
        ("ad.format", "Did you mean 'ad.features.format'?"),
        ("ad.topic", "Did you mean 'ad.topics'?"),
        ("country", "'user.country', 'context.country', 'ad.features.country'"),
        ("ad.bid", "No model learns from bid."),
        ("", "1 to 200 characters"),
    ],
)
def test_a_bad_name_is_refused_with_a_way_out(name, advice):
    with pytest.raises(PctrError) as raised:
        key_of(name)
    assert advice in str(raised.value)


def test_every_field_and_value_of_a_request_gets_its_text_back():
    names = Names(None)
    names.see(texts_of({"not": "a request"}, REQUEST))
    found = spelled(names, REQUEST)
    assert not [pair for pair in found if "#" in "".join(pair)]
    assert found >= {
        ("user_id", "7"),
        ("user.geo.città", "Napoli"),
        ("user.verified", "true"),
        ("user.followers", "312"),
        ("user.interests", "Coffee"),
        ("context.zoom", "1.5"),
        ("context.card", "12345678901234567890123"),
        ("context.posts", "東京"),
        ("context.posts", "iPhone"),
        ("ad.text", "हिन्दी"),
        ("ad.text", "tyres"),
        ("ad.features.sizes", "m"),
    }
    assert all(key_of(name) == key for key, name in names.fields.items())


def test_only_a_record_with_something_new_is_decoded(monkeypatch):
    decoded, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda record, **options: decoded.append(record) or loads(record, **options))
    requests = [{"user_id": n, "user": {"country": "AB"[n % 2]}, "ads": [{"ad_id": n}]} for n in range(100)]
    names = Names(["user.country"])
    names.see(texts_of(*requests[:50]))
    names.see(texts_of(*requests[50:]))
    assert len(decoded) == 2
    assert ("user.country", "B") in spelled(names, requests[99])


def test_past_its_limit_it_answers_with_hashes(monkeypatch):
    monkeypatch.setattr(collecting, "_MOST_VALUES", 10)
    requests = [{"user_id": 0, "ads": [{"ad_id": f"a{n}"}]} for n in range(12)]
    names = Names(["ad_id"])
    names.see(texts_of(*requests))
    assert [dict(spelled(names, request))["ad_id"][0] for request in requests] == ["a"] * 10 + ["#"] * 2

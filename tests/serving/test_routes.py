"""An ad server's calls: the auction, the callbacks, and their description."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from pipeline.config.settings import Arm
from pipeline.config.streams import STREAMS
from pipeline.kafka.input_topics import InputTopics
from pipeline.kafka.topics import create_topics
from pipeline.times import now_ms
from tests.support.brokers import scratch_settings
from tests.support.commands import call, fetch, ready
from tools.harness import RunningWorker

CANDIDATES = [{"ad_id": "low", "bid": 0.2}, {"ad_id": "high", "bid": 0.9}, {"ad_id": "middle", "bid": 0.5}]


@pytest.fixture(scope="module")
def cluster(kafka_address):
    with scratch_settings(kafka_address, arms={"all": Arm(bins="0-199")}) as settings:
        create_topics(settings, partitions=2)
        yield settings


@pytest.fixture(scope="module")
def url(cluster, tmp_path_factory):
    with RunningWorker(cluster, tmp_path_factory.mktemp("calls") / "state", "score", "--port", 0) as worker:
        yield ready(worker)


def written(settings, stream, user):
    """What the topic holds of one user's at this moment."""
    parts = [part for part in InputTopics(settings).read(lambda _: None) if STREAMS[part.stream] == stream]
    events = [json.loads(record.value()) for part in parts for record in part.records]
    return [event for event in events if event["user_id"] == user]


def test_an_auction_is_in_kafka_by_the_time_that_it_is_answered_whether_or_not_anything_wins(url, cluster):
    status, sold = call(f"{url}/v1/auction", {"user_id": "buyer", "request_id": "sold", "ads": CANDIDATES})
    _, unsold = call(f"{url}/v1/auction", {"user_id": "buyer", "ads": [{"ad_id": "mean", "bid": 0.001}]})
    events = {event["request_id"]: event for event in written(cluster, "requests", "buyer")}

    assert status == 200
    assert [(winner["ad_id"], winner["position"]) for winner in sold["winners"]] == [("high", 1), ("middle", 2)]
    assert [{name: ad[name] for name in sold["winners"][0]} for ad in events["sold"]["ads"]] == sold["winners"]
    assert events["sold"]["arm"] == sold["arm"] == "all"
    assert events[unsold["request_id"]]["ads"] == unsold["winners"] == []
    metrics = fetch(f"{url}/metrics")[1].decode()
    assert 'pctr_auctions_total{arm="all",outcome="empty"}' in metrics
    assert 'pctr_http_requests_total{route="/v1/auction",status="200"}' in metrics


def test_callbacks_from_many_callers_are_each_written_once(url, cluster):
    def show(number):
        ads = [{"user_id": "crowd", "request_id": number, "ad_id": 2**70 + ad} for ad in range(3)]
        return call(f"{url}/v1/impressions", json.dumps(ads).encode())

    before = now_ms()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(show, range(40))) == [(200, {"accepted": 3})] * 40
    events = written(cluster, "impressions", "crowd")
    assert sorted((event["request_id"], event["ad_id"]) for event in events) == [
        (number, 2**70 + ad) for number in range(40) for ad in range(3)
    ]
    assert all(before <= event["timestamp"] <= now_ms() for event in events)


def test_nothing_is_written_of_a_list_with_an_invalid_item(url, cluster):
    click = {"user_id": "clicker", "request_id": "r1", "ad_id": "a1", "timestamp": 1_790_000_000_000, "kind": "reply"}
    invalid = json.dumps([click, click | {"ad_id": None}]).encode()
    assert call(f"{url}/v1/engagements", invalid) == (400, {"error": "item 1: ad_id is missing."})
    assert call(f"{url}/v1/engagements", json.dumps([click] * 1001).encode())[0] == 413
    assert call(f"{url}/v1/engagements", b"[]") == (200, {"accepted": 0})
    assert call(f"{url}/v1/engagements", click) == (200, {"accepted": 1})
    assert written(cluster, "engagements", "clicker") == [click]


def test_the_description_is_valid_and_says_what_each_route_really_takes_and_answers(url):
    _, described = call(f"{url}/openapi.json")
    validate(described)

    def check(content, value):
        schema = content["application/json"]["schema"] | {"components": described["components"]}
        Draft202012Validator(schema).validate(value)

    operations = {(method, path): it for path, methods in described["paths"].items() for method, it in methods.items()}
    listed = call(f"{url}/nowhere")[1]["error"].partition("routes are ")[2].removesuffix(".").split(", ")
    assert sorted(listed) == sorted(f"{method.upper()} {path}" for method, path in operations)

    for (method, path), operation in operations.items():
        bodies = {200: None}
        if method == "post":
            content = operation["requestBody"]["content"]
            check(content, example := content["application/json"]["example"])
            bodies = {200: json.dumps(example).encode(), 400: b"{}"}
        for expected, body in bodies.items():
            status, answer, headers = fetch(url + path, body)
            content = operation["responses"][str(status)]["content"]
            assert (status, [headers.get_content_type()]) == (expected, list(content)), path
            if "application/json" in content:
                check(content, json.loads(answer))

"""The scorer, over HTTP."""

import json
import socket
import threading

import pytest
from msgspec.structs import replace

from pipeline.config.settings import Http
from pipeline.kafka.clients import producer
from pipeline.kafka.topics import create_topics
from tests.support.brokers import scratch_settings
from tests.support.commands import PRIOR, call, callback, ready, refusal, request, send, status_when
from tools.harness import RunningWorker, pctr, tailed, wait_for

ASK = {"user_id": "u1", "ads": [{"ad_id": "liked"}, {"ad_id": "dull"}]}
UP_TO_SCORE = "ingest", "join", "train", "score"


@pytest.fixture(scope="module")
def scorer(kafka_address, tmp_path_factory):
    with scratch_settings(kafka_address) as settings:
        create_topics(settings, partitions=1)
        with RunningWorker(settings, tmp_path_factory.mktemp("scorer") / "state", "score", "--port", 0) as worker:
            yield ready(worker)


def teach(settings, first, count):
    numbers = range(first, first + count)
    send(settings, "requests", [request(number, number, ("liked", "dull")) for number in numbers])
    send(settings, "impressions", [callback(number, number, ad) for number in numbers for ad in ("liked", "dull")])
    send(settings, "engagements", [callback(number, number, "liked") for number in numbers[::3]])
    learned = 2 * (first + count)

    def is_done(status):
        return (
            not status["lag"]["train"]
            and status["instances"]["negative"] == learned
            and not any(counts["pending"] or status["lag"]["ingest"] for counts in status["events"].values())
        )

    return status_when(settings, is_done, "the trainer")["models"]["default"]["version"]


def test_before_any_version_it_answers_with_the_prior(scorer):
    ads = [{"ad_id": "liked", "pctr": pytest.approx(PRIOR)}, {"ad_id": "dull", "pctr": pytest.approx(PRIOR)}]
    assert call(f"{scorer}/v1/score", ASK) == (200, {"model": "default", "version": 0, "ads": ads})
    assert call(f"{scorer}/healthz")[0] == 200


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (b"{", 400, "not valid JSON"),
        (b"", 400, "empty"),
        ({"user_id": "u"}, 400, "ads is missing"),
        ({"user_id": "u", "ads": [{"ad_id": n} for n in range(1001)]}, 400, "more than 1,000 ads"),
        (ASK | {"model": "other"}, 404, 'no model "other"'),
        (None, 405, "POST /v1/score"),
    ],
)
def test_a_bad_call_is_told_why(scorer, body, status, reason):
    found, answer = call(f"{scorer}/v1/score", body)
    assert found == status
    assert reason in answer["error"]


def test_a_body_past_the_limit_is_refused_before_it_is_sent(scorer):
    host, port = scorer.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port)), timeout=10) as connection:
        connection.sendall(b"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("headers", [{"Origin": "https://shop.example"}, {"Origin": "null"}, {"Host": "shop.example"}])
def test_a_page_from_another_origin_cannot_post(scorer, headers):
    assert call(f"{scorer}/v1/score", ASK, **headers)[0] == 403
    assert call(f"{scorer}/v1/score", ASK, Origin=scorer)[0] == 200


def test_beyond_loopback_it_needs_a_token_for_all_but_the_probes(settings):
    create_topics(settings, partitions=1)
    assert "http.token" in refusal(pctr("run", "score", "--host", "0.0.0.0", settings=settings))

    guarded = replace(settings, http=Http(port=0, token="open-sesame"))
    with RunningWorker(guarded, settings.state_dir, "score") as worker:
        url = ready(worker)
        assert call(f"{url}/healthz")[0] == 200
        assert call(f"{url}/v1/score", ASK)[0] == 401
        assert call(f"{url}/v1/score", ASK, Authorization="Bearer guess")[0] == 401
        assert call(f"{url}/v1/score", ASK, Authorization="Bearer open-sesame")[0] == 200
        assert "open-sesame" not in worker.log


def test_it_follows_versions_and_every_scorer_gives_one_answer_for_each(settings, tmp_path):
    create_topics(settings, partitions=2)
    answers, done = [], threading.Event()
    with RunningWorker(settings, tmp_path / "first", *UP_TO_SCORE, "--port", 0) as first:
        url = ready(first)

        def keep_asking():
            while not done.wait(0.005):
                answers.append(call(f"{url}/v1/score", ASK)[1])

        asker = threading.Thread(target=keep_asking)
        asker.start()
        try:
            teach(settings, 0, 300)
            newest = teach(settings, 300, 300)
            wait_for(lambda: answers[-1]["version"] == newest, "the newest version")
        finally:
            done.set()
            asker.join()

        versions = [answer["version"] for answer in answers]
        assert versions == sorted(versions)
        assert len({json.dumps(answer) for answer in answers}) == len(set(versions)) >= 3
        liked, dull = (ad["pctr"] for ad in answers[-1]["ads"])
        assert liked > 0.2 > 0.05 > dull

        with RunningWorker(settings, tmp_path / "second", "score", "--port", 0) as second:
            assert call(f"{ready(second)}/v1/score", ASK)[1] == answers[-1]
            send(settings, "requests", [request(9999, 600, ("liked", "dull"))])
            status_when(settings, lambda status: status["predictions"] == 601, "the prediction")
        (last,) = [scored for scored in tailed("predictions", settings) if scored["request_id"] == "r9999"]
        assert last == answers[-1] | {"request_id": "r9999", "user_id": "u1"}


def test_it_keeps_the_last_good_version_when_the_next_is_damaged(settings):
    create_topics(settings, partitions=1)
    with RunningWorker(settings, settings.state_dir, *UP_TO_SCORE, "--port", 0) as worker:
        url, newest = ready(worker), teach(settings, 0, 30)
        good = wait_for(
            lambda: (answer := call(f"{url}/v1/score", ASK)[1])["version"] == newest and answer, "a version"
        )

        forged = tailed("models", settings)[-1] | {"version": newest + 1, "parent": newest}
        writer = producer(settings)
        writer.produce(f"{settings.prefix}weights", b"not weights", key=b"default/stray")
        writer.flush(10)
        writer.produce(f"{settings.prefix}models", json.dumps(forged), key=b"default")
        writer.flush(10)

        wait_for(lambda: f"Still serving version {newest}" in worker.log, "the scorer to notice")
        assert call(f"{url}/v1/score", ASK) == (200, good)

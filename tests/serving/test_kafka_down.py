"""A worker while Kafka is down. It has a broker of its own, to stop."""

import re

import msgspec
import pytest

from pipeline import Scorer
from pipeline.config.settings import Settings
from pipeline.config.streams import STREAMS
from pipeline.kafka.topics import create_topics
from pipeline.system.processes import free_port
from tests.support.commands import PRIOR, call, callback, fetch, ready, refusal, request, send
from tools.brokers import Brokers
from tools.harness import RunningWorker, pctr, wait_for

pytestmark = pytest.mark.live

ASK = {"user_id": "u1", "ads": [{"ad_id": "a1", "bid": 1}]}


def test_a_scorer_answers_through_an_outage_and_a_restart_and_then_the_worker_learns_again(tmp_path):
    with Brokers(tmp_path) as kafka:
        settings = Settings(bootstrap_servers=kafka.address)
        create_topics(settings, partitions=1)
        send(settings, "requests", [request(1, 0)])
        send(settings, "impressions", [callback(1, 1)])
        send(settings, "engagements", [callback(1, 1)])
        roles = "ingest", "join", "train", "score"
        with RunningWorker(settings, tmp_path / "state", *roles, "--port", free_port()) as worker:
            url = ready(worker)

            def score():
                return call(f"{url}/v1/score", ASK)[1]

            learned = wait_for(lambda: (found := score())["ads"][0]["pctr"] > 1.01 * PRIOR and found, "a version", 120)
            Scorer.follow(settings, folder=tmp_path / "copy").close()
            kafka.kill(1)
            for path, body in ("auction", ASK), ("engagements", callback(1, 2)):
                status, answer = call(f"{url}/v1/{path}", body)
                assert status == 503
                assert f"Kafka at {kafka.address}" in answer["error"]
            last = score()
            assert last["ads"] == learned["ads"]

            worker.kill()
            worker.start()
            wait_for(lambda: "The roles will start once it answers" in worker.log, "the worker to start")
            ready(worker)
            assert score() == last
            (stale_s,) = re.findall(rb"^pctr_model_staleness_seconds\S* (.+)", fetch(f"{url}/metrics")[1], re.MULTILINE)
            assert float(stale_s) > 1
            with Scorer.follow(settings, folder=tmp_path / "copy") as scorer:
                assert msgspec.to_builtins(scorer.score(ASK))["ads"] == last["ads"]

            kafka.nodes[1].start()
            ids = {"request_id": "again", "user_id": "u2"}
            for path, body in ("auction", ASK | ids), *((path, ids | {"ad_id": "a1"}) for path in STREAMS[1:]):
                wait_for(lambda path=path, body=body: call(f"{url}/v1/{path}", body)[0] == 200, f"Kafka to take {path}")
            wait_for(lambda: score()["ads"][0]["pctr"] > last["ads"][0]["pctr"], "the click to be learned", 120)
            assert "Traceback" not in worker.log


def test_a_first_start_with_no_kafka_fails_however_often_it_is_tried(tmp_path):
    settings = Settings(bootstrap_servers=f"127.0.0.1:{free_port()}", state_dir=str(tmp_path))
    for _ in range(2):
        assert "nothing listens there" in refusal(pctr("run", "score", "--port", 0, settings=settings))

"""Tests the Python API on Kafka."""

import asyncio
import json
import random
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest
from confluent_kafka.admin import NewTopic
from msgspec.structs import replace

import pipeline
from pipeline.config.settings import Topics
from pipeline.kafka.clients import Cluster
from pipeline.kafka.topics import create_topics
from pipeline.serving.event_writer import EventWriter
from pipeline.types.events import IMPRESSIONS
from tests.support.commands import T0, callback, request
from tests.support.manual import blocks
from tools.harness import environment_for, output, wait_for


def test_the_manuals_examples_run_and_a_scorer_follows_versions_and_pins(settings, tmp_path, monkeypatch):
    def learn():
        output("run", "ingest", "join", "train", "--until-caught-up", settings=settings)

    create_topics(settings, partitions=1)
    with pipeline.Sender(settings) as sender:
        sender.requests(request(0, 0))
        sender.impressions(callback(0, 1))
    learn()
    monkeypatch.chdir(tmp_path)
    for name, value in environment_for(settings).items():
        monkeypatch.setenv(name, value)
    output("model", "export", "model.pctr", settings=settings)
    output("simulate", "events", "--requests", 500)

    names = {}
    for block in (*blocks("docs/serve.md"), *blocks("docs/evaluate.md")):
        if block.language == "python":
            exec(block.text, names)
    assert names["piece"].end_ms >= names["DAY_MS"]
    first = names["live"]
    assert first == names["saved"]
    assert (first.version > 0, names["best"].ad_id) == (True, "a1")
    assert names["result"].events["requests"].used == 500
    assert pipeline.replay().instances == {"negative": 3, "positive": 1, "session_pair": 1, "pseudo_pair": 0}

    with pipeline.Scorer.follow() as scorer:
        learn()
        wait_for(lambda: scorer.score(names["request"]).ads[0].pctr > first.ads[0].pctr, "the click to be learned")
        output("model", "pin", first.version, settings=settings)
        wait_for(lambda: scorer.score(names["request"]) == first, "the pin")
    with pytest.raises(pipeline.PctrError, match="closed"):
        scorer.score(names["request"])


def test_a_sender_sends_nothing_of_a_call_with_an_invalid_event_and_loses_nothing_of_earlier_calls(settings):
    create_topics(settings, partitions=2)
    at = datetime.fromtimestamp(T0 / 1000, UTC)

    def send():
        with sender:
            sender.requests(request(1, 0, ads=[2**70]) | {"timestamp": at, "user": {"age": np.int64(3)}})
            sender.impressions(iter([callback(1, 1, ad=str(2**70))]))
            sender.engagements([callback(1, 2, ad=2**70), {"user_id": "u1"}])

    sender = pipeline.Sender(settings)
    with pytest.raises(pipeline.PctrError, match="item 1: request_id is missing"):
        send()
    with pytest.raises(pipeline.PctrError, match="closed"):
        sender.impressions(callback(1, 1))
    assert [counts.used for counts in pipeline.replay(settings=settings).events.values()] == [1, 1, 0]


def test_a_sender_writes_its_own_streams_beside_a_topic_that_is_someone_elses_and_need_not_be_closed(settings):
    create_topics(settings, partitions=1)
    sender = pipeline.Sender(replace(settings, topics=Topics(requests="theirs")))
    with pytest.raises(pipeline.PctrError, match="someone else's"):
        sender.requests(request(1, 0))
    sender.impressions(callback(1, 1))
    del sender
    assert pipeline.replay(settings=settings).events["impressions"].read == 1


def test_a_scorer_with_the_wrong_prefix_says_so_at_once(settings):
    with pytest.raises(pipeline.PctrError, match="has no topic"):
        pipeline.Scorer.follow(settings)


def test_an_event_that_kafka_refuses_is_an_error_for_a_sender_and_for_a_call(settings):
    Cluster(settings).create([NewTopic(f"{settings.prefix}impressions", 1, config={"max.message.bytes": "500"})])
    create_topics(settings, partitions=1)
    large = json.dumps(callback(1, 0) | {"note": random.Random(0).randbytes(2000).hex()}).encode()

    async def write():
        with closing(EventWriter(settings)) as events:
            await events.write(IMPRESSIONS, [large])

    def send():
        sender.impressions(large)
        sender.flush()

    with pipeline.Sender(settings) as sender:
        with pytest.raises(pipeline.KafkaTrouble, match="too large"):
            send()
        sender.impressions(callback(1, 0))
    assert pipeline.replay(settings=settings).events["impressions"].read == 1
    with pytest.raises(pipeline.KafkaTrouble, match="too large"):
        asyncio.run(write())

"""One shared topic in someone else's shape, on real Kafka."""

import json
import threading

import pytest
from msgspec.structs import replace

from pipeline.api.sender import Sender
from pipeline.config.settings import Topics
from pipeline.errors import PctrError
from pipeline.kafka.clients import producer
from pipeline.kafka.topics import create_topics
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from tests.support.commands import call, callback, ready, refusal, request, send, status_when
from tests.support.mapped import MAPPING, PAGE_VIEW, framed, theirs
from tests.support.traffic import traffic, write_folder
from tools.harness import RunningWorker, differences_from_replay, output, pctr, read_status, tailed


@pytest.fixture
def shared(settings):
    log = settings.prefix + "log"
    topics = Topics(requests=log, impressions=log, engagements=log, write_overridden_inputs=True)
    return replace(settings, topics=topics, mapping=MAPPING)


def test_a_shared_topic_gives_the_model_of_three_clean_ones_and_then_keeps_time(shared, settings, tmp_path):
    create_topics(shared, partitions=2)
    log = traffic(0, 400)
    dump, half = write_folder(tmp_path / "dump", []), len(log) // 2
    (dump / "requests.jsonl").write_bytes(b"\n".join([PAGE_VIEW, *(theirs(*entry) for entry in log[:half])]))
    assert output("produce", dump, settings=shared) == f"Sent {half + 1:,} records to {shared.topics.requests}.\n"
    output("run", "ingest", "--until-caught-up", settings=shared)
    bad = framed(theirs(IMPRESSIONS, callback(1, 1) | {"timestamp": "soon"}))
    send(shared, "log", [*(framed(theirs(*entry)) for entry in log[half:]), bad, PAGE_VIEW])
    output("run", "--until-caught-up", settings=shared)

    assert differences_from_replay(shared, tmp_path) == []
    clean = json.loads(output("replay", write_folder(tmp_path / "clean", log), "--json", settings=settings))
    status = read_status(shared)
    assert status["models"]["default"]["checksum"] == clean["models"]["default"]["checksum"]
    assert (status["unclaimed_types"], status["predictions"]) == ({"page view": 2}, 400)
    assert set(status["lag"].values()) == {0}
    (letter,) = tailed("dead-letters", shared)
    assert letter["value"].encode() == bad
    assert letter["reason"].startswith('meta.at "soon" is not a time.')

    fix = tmp_path / "fix.jsonl"
    fix.write_text(json.dumps(letter))
    assert "rejected again: meta.at" in refusal(pctr("dead-letters", "--resend", fix, settings=shared))
    fix.write_text(json.dumps(letter).replace("soon", str(callback(1, 1)["timestamp"])))
    assert output("dead-letters", "--resend", fix, settings=shared) == "Sent 1 records back.\n"
    with pytest.raises(PctrError, match="read through a mapping"):
        Sender(shared)

    # The partitions are never quiet from here on, and there is only one click.
    stopping = threading.Event()

    def keep_busy():
        client, topic = producer(shared, **{"linger.ms": 0}), shared.topics.requests
        client.produce(topic, theirs(ENGAGEMENTS, callback(1000, 1002)))
        second = 1000
        while not stopping.wait(0.15):
            client.produce(topic, theirs(REQUESTS, request(second, second, user=second)), partition=second % 2)
            client.produce(topic, theirs(IMPRESSIONS, callback(second, second, user=second)), partition=second % 2)
            second += 1
        client.flush(30)

    with RunningWorker(shared, tmp_path / "worker", "ingest", "join", "score", "--port", 0) as worker:
        url = ready(worker)
        code, answer = call(f"{url}/v1/impressions", callback(1, 1))
        assert (code, "read through a mapping" in str(answer)) == (403, True)
        (busy := threading.Thread(target=keep_busy)).start()
        try:
            shown = status["instances"]["negative"] + 20
            status_when(shared, lambda now: now["instances"]["negative"] > shown, "the clock to pass the only click")
        finally:
            stopping.set()
            busy.join()

"""The short form of the fault run, and the faults that need a scene of their own."""

import json
from functools import partial

import msgspec
import pytest
import rocksdict
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from pipeline.kafka.checkpoints import Checkpoint
from pipeline.kafka.clients import client_config, producer
from pipeline.kafka.topics import create_topics
from tests.support.commands import callback, request, send
from tools.faults import kinds
from tools.faults.__main__ import run
from tools.harness import output, pctr, read_status, tailed

pytestmark = pytest.mark.live


def catch_up(settings, *roles):
    return pctr("run", *roles, "--until-caught-up", "--port", 0, settings=settings)


@pytest.mark.timeout(600)
def test_whatever_crashes_the_result_is_a_replays(tmp_path):
    faults = [
        *(
            partial(kinds.kill_at_commit, role=role, point=point)
            for role, point in [("ingest", "before"), ("join", "after"), ("monitor", "after"), ("score", "after")]
        ),
        partial(kinds.kill_in_rewind, point="before"),
        kinds.kill_role,
        kinds.corrupt_state,
        partial(kinds.freeze_at_commit, role="join"),
        partial(kinds.delay_stream, stream="engagements"),
        kinds.run_clock_fast,
        kinds.kill_broker,
        kinds.scale_out_and_back,
    ]
    assert run(tmp_path, faults, seed=1) == []


def test_the_fault_run_fails_when_output_is_committed_before_the_position(tmp_path):
    faults = [partial(kinds.kill_at_commit, role="score", point="after")] * 2
    assert any("predictions holds" in problem for problem in run(tmp_path, faults, seed=1, broken_role="score"))


def test_input_that_retention_deleted_unread_is_reported_loudly(settings):
    create_topics(settings, partitions=1)
    send(settings, "requests", [request(0, 0)])
    assert catch_up(settings, "ingest").returncode == 0
    send(settings, "requests", [request(number, number) for number in range(1, 10)])
    admin, place = AdminClient(client_config(settings)), TopicPartition(f"{settings.prefix}requests", 0, 8)
    admin.delete_records([place])[place].result()

    result = catch_up(settings, "ingest")

    assert f"DATA LOST: retention deleted offsets 1 to 7 of {place.topic}[0]" in result.stderr
    assert result.returncode == 1
    status = read_status(settings)
    assert (status["lost"], status["events"]["requests"]["read"]) == ({f"{place.topic} (ingest)": 7}, 3)
    assert "DATA LOST" in output("status", settings=settings)
    assert catch_up(settings, "ingest").returncode == 0


@pytest.mark.parametrize(
    ("role", "topic", "key", "record"),
    [
        ("join", "by-user", None, b"PCEV\x63\x00\x04\x00" + bytes(32)),
        ("train", "instances", None, b"PCIN\x63\x00\x03\x00" + bytes(24)),
        ("join", "join-changelog", b"m", b'{"format": 99}'),
        ("ingest", "checkpoints", b"ingest/0", b'{"format": 99}'),
    ],
)
def test_a_record_of_an_unknown_format_is_refused(settings, role, topic, key, record):
    create_topics(settings, partitions=1)
    writer = producer(settings)
    # A role whose output has no checkpoint beside it would refuse for that reason.
    other = Checkpoint(role=role, task=1, positions=[], counts={}, state=msgspec.Raw(b"{}"))
    writer.produce(f"{settings.prefix}checkpoints", msgspec.json.encode(other), f"{role}/1".encode())
    writer.produce(settings.prefix + topic, record, key)
    writer.flush(10)
    result = pctr("run", role, settings=settings)
    assert result.returncode == 1
    assert "in format 99" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_state_folder_of_an_unknown_format_is_refused_and_left_alone(settings):
    create_topics(settings, partitions=1)
    send(settings, "requests", [request(1, 0)])
    assert catch_up(settings, "ingest", "join").returncode == 0
    folder, options = f"{settings.state_dir}/join/0", rocksdict.Options(raw_mode=True)
    with rocksdict.Rdict(folder, options) as table:
        table[b"\0origin"] = future = json.dumps(json.loads(table[b"\0origin"]) | {"format": 99}).encode()
    send(settings, "impressions", [callback(1, 1)])

    result = catch_up(settings, "ingest", "join")

    assert result.returncode == 1
    assert f"{folder} in format 99" in result.stderr
    assert tailed("instances", settings) == []
    with rocksdict.Rdict(folder, options) as table:
        assert table[b"\0origin"] == future

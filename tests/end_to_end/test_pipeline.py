"""The whole pipeline on real Kafka and RocksDB gives what a replay gives."""

import base64
import json
import shutil

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from msgspec.structs import replace

from pipeline.config.settings import Topics
from pipeline.config.streams import STREAMS
from pipeline.kafka.clients import Cluster, client_config
from pipeline.kafka.topics import create_topics
from tests.support.commands import T0, callback, ready, refusal, request, send, status_when
from tools.harness import RunningWorker, differences_from_replay, output, pctr, read_status, tailed, wait_for


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    output("simulate", folder, "--requests", 20_000, "--seed", 3)
    return folder


def lines_of(folder, stream):
    return (folder / f"{stream}.jsonl").read_bytes().splitlines()


def catch_up(settings, *arguments):
    result = pctr("run", *arguments, "--until-caught-up", settings=settings, timeout=240)
    assert result.returncode == 0, result.stderr
    return result.stderr


def singles(instances):
    return sorted(json.dumps(instance) for instance in instances if instance["kind"] == "single")


def add_partitions(settings, count, *topics):
    admin = AdminClient(client_config(settings))
    for answer in admin.create_partitions([NewPartitions(settings.prefix + topic, count) for topic in topics]).values():
        answer.result()
    names = [settings.prefix + topic for topic in topics]
    wait_for(lambda: set(Cluster(settings).partition_counts(names).values()) == {count}, "the new partitions")


def test_unkeyed_events_sent_engagements_first_give_what_a_replay_gives(settings, week, tmp_path):
    counts = dict(zip(STREAMS, (3, 5, 2), strict=True))
    Cluster(settings).create([NewTopic(settings.prefix + stream, count, 1) for stream, count in counts.items()])
    create_topics(settings)
    for stream in reversed(STREAMS):
        send(settings, stream, lines_of(week, stream))

    catch_up(settings)

    assert differences_from_replay(settings, tmp_path, week) == []
    assert differences_from_replay(settings, tmp_path) == []
    status = read_status(settings)
    assert min(status["instances"].values()) > 0
    assert status["lag"] == {"ingest": 0, "join": 0, "train": 0, "score": 0, "monitor": 0}
    # Kafka's own tools see the same lag.
    admin, group = AdminClient(client_config(settings)), f"{settings.prefix}ingest"
    shown = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result().topic_partitions
    assert sum(place.offset for place in shown) == sum(counts["read"] for counts in status["events"].values())


def test_a_run_that_is_killed_and_restarted_gives_what_a_replay_gives(settings, week, tmp_path):
    create_topics(settings, partitions=3)
    events = {stream: [json.loads(line) for line in lines_of(week, stream)] for stream in STREAMS}
    times = [event["timestamp"] for event in events["requests"]]
    cuts = [0, times[7000], times[14_000], times[-1] * 2]

    for third, (start, end) in enumerate(zip(cuts, cuts[1:], strict=False)):  # noqa: RUF007
        for stream in STREAMS:
            send(settings, stream, [event for event in events[stream] if start <= event["timestamp"] < end])
        learned = read_status(settings)["models"].get("default", {}).get("version", 0)
        with RunningWorker(settings, settings.state_dir) as worker:
            if third == 0:
                # Once with a window and a model to go on from, and once in the middle of things with a lost disk.
                status_when(settings, lambda s: s["models"] and not any(s["lag"].values()), "the first third")
            else:
                status_when(settings, lambda s, v=learned: s["models"]["default"]["version"] > v, "another version")
            worker.kill()
        if third == 1:
            shutil.rmtree(settings.state_dir)
            catch_up(settings)
    catch_up(settings)

    assert differences_from_replay(settings, tmp_path, week) == []


def test_a_folder_produced_into_running_workers_gives_what_a_replay_gives(settings, week, tmp_path):
    create_topics(settings)
    with RunningWorker(settings, settings.state_dir) as worker:
        ready(worker)
        assert output("produce", week, settings=settings).startswith("Sent 20,000 requests")
        expected = json.loads(output("replay", week, "--json"))["models"]["default"]["checksum"]
        status_when(settings, lambda s: s["models"].get("default", {}).get("checksum") == expected, "the checksum")
        assert worker.stop() == 0
    catch_up(settings, "score")
    assert differences_from_replay(settings, tmp_path, week) == []


def test_topics_loaded_one_after_another_give_the_result_of_a_replay(settings, week, tmp_path):
    create_topics(settings)
    with RunningWorker(settings, settings.state_dir, "ingest", "join", "train"):
        for stream in STREAMS:
            send(settings, stream, lines := lines_of(week, stream))
            status_when(
                settings,
                lambda s, name=stream, count=len(lines): s["events"][name]["read"] == count and not s["lag"]["join"],  # noqa: B008
                f"the {stream}",
            )
            awaited = list(STREAMS[STREAMS.index(stream) + 1 :][:1])
            status_when(settings, lambda s, awaited=awaited: list(s["behind"])[:1] == awaited, f"a wait for {awaited}")
    catch_up(settings, "ingest", "join", "train", "score")
    assert differences_from_replay(settings, tmp_path, week) == []

    status = read_status(settings)
    again = replace(settings, prefix=f"{settings.prefix}again.", topics=Topics(instances=f"{settings.prefix}instances"))
    create_topics(again)
    catch_up(again, "train")
    assert tailed("models", again)[-1]["checksum"] == status["models"]["default"]["checksum"]


def test_bad_records_go_whole_to_dead_letters_and_stop_nothing(settings):
    create_topics(settings, partitions=1)
    # Escaping makes its dead letter several times too large for one Kafka record.
    huge = b"\x01" * 900_000
    bad = [b"{", None, b"", b"\xff\xfe", json.dumps({"user_id": "u"}).encode(), b'{"timestamp": NaN}', huge]
    send(settings, "requests", [*bad, request(1, 0)])
    send(settings, "impressions", [callback(1, 2), callback(1, 10**9)])

    catch_up(settings, "ingest", "join", "score")

    letters = {(letter["topic"], letter["offset"]): letter for letter in tailed("dead-letters", settings)}
    for offset, record in enumerate(bad):
        letter = letters.pop((f"{settings.prefix}requests", offset))
        text = letter["value"]
        kept = base64.b64decode(letter["value_base64"]) if "value_base64" in letter else text and text.encode()
        assert (kept or None, text is None) == (record or None, record in (None, b"\xff\xfe"))
        assert letter["partition"] == 0
        assert letter["reason"]
    (future,) = letters.values()
    assert future["code"] == "in_the_future:timestamp"
    assert [instance["timestamp"] for instance in tailed("instances", settings)] == [T0 + 2000]
    assert [prediction["request_id"] for prediction in tailed("predictions", settings)] == ["r1"]


def test_the_largest_request_passes_through_records_that_a_broker_takes(settings, tmp_path):
    create_topics(settings, partitions=1)
    ads = [f"a{number}" for number in range(1000)]
    user = {f"field{number}": f"value{number}" for number in range(1000)}
    send(settings, "requests", [request(1, 0, ads) | {"user": user}])
    send(settings, "impressions", [callback(1, 1, ad) for ad in ads])
    send(settings, "engagements", [callback(1, 2, ad) for ad in ads[:20]])

    catch_up(settings)

    assert read_status(settings)["instances"]["session_pair"] == 20 * 980
    assert differences_from_replay(settings, tmp_path) == []


def test_empty_topics_are_caught_up_at_once(settings):
    create_topics(settings)
    catch_up(settings)
    assert tailed("models", settings) == []
    assert "No model version yet" in output("status", settings=settings)


def test_roles_can_run_one_at_a_time_and_since_skips_older_events_for_good(settings):
    create_topics(settings, partitions=2)
    send(settings, "requests", [request(number, number) for number in range(10)])
    send(settings, "impressions", [callback(number, number) for number in range(10)])
    for role in "ingest", "join", "train", "score":
        catch_up(settings, role, "--since", T0 + 6000)
    send(settings, "requests", [request(0, 0), request(10, 10)])
    catch_up(settings)

    assert sorted(instance["request_id"] for instance in tailed("instances", settings)) == ["r6", "r7", "r8", "r9"]
    assert len(tailed("predictions", settings)) == read_status(settings)["events"]["requests"]["read"] == 5
    assert tailed("models", settings)[-1]["counts"]["negative"] == 4


def test_input_partitions_added_while_running_are_picked_up(settings):
    create_topics(settings, partitions=1)
    with RunningWorker(settings, settings.state_dir, "ingest", "join"):
        send(settings, "requests", [request(1, 0)])
        status_when(settings, lambda s: s["events"]["requests"]["used"], "the first request")
        add_partitions(settings, 3, "impressions")
        send(settings, "impressions", [callback(1, 1)], partition=2)
        status_when(settings, lambda s: s["instances"]["negative"] == 1, "the impression in the new partition")


def test_a_change_in_the_internal_partitions_is_refused_with_the_way_to_rescale(settings):
    create_topics(settings, partitions=1)
    catch_up(settings, "ingest", "join", "train")
    add_partitions(settings, 2, "by-user")
    assert "To rescale" in refusal(pctr("run", "ingest", "join", settings=settings))

    add_partitions(settings, 2, "join-changelog", "instances", "scores", "monitor-changelog", "quality")
    for role in "ingest", "join", "train":
        result = pctr("run", role, settings=settings)
        assert result.returncode == 1
        assert "has 2 partitions, and had 1" in result.stderr
        assert "To rescale" in result.stderr


@pytest.mark.parametrize("state_dir", ["pctr-state", "my {state} folder/é"])
def test_the_state_folder_may_be_relative_and_have_any_name(settings, state_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_topics(settings, partitions=1)
    send(settings, "requests", [request(1, 0)])
    assert "Restarting" not in catch_up(replace(settings, state_dir=state_dir))
    assert (tmp_path / state_dir / "join" / "0" / "CURRENT").exists()

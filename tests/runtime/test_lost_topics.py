"""Topics that are deleted or made again, and state folders that are copied."""

import shutil
from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient

from pipeline.errors import PctrError
from pipeline.kafka.checkpoints import Checkpoints
from pipeline.kafka.clients import Cluster, client_config
from pipeline.kafka.topics import TopicNames, create_topics
from pipeline.kafka.transactions import Transactor
from tests.support.commands import call, callback, ready, request, send, status_when
from tools.harness import RunningWorker, output, pctr, read_status, wait_for


def delete(settings, name):
    admin, topic = AdminClient(client_config(settings)), settings.prefix + name
    admin.delete_topics([topic])[topic].result()
    wait_for(lambda: not Cluster(settings).existing([topic]), "the topic to go")


def show(settings, numbers):
    send(settings, "requests", [request(number, number) for number in numbers])
    send(settings, "impressions", [callback(number, number) for number in numbers])


def learned(settings, count):
    def has_learned(status):
        return status["models"].get("default", {}).get("counts", {}).get("negative") == count

    return status_when(settings, has_learned, f"{count} impressions to be learned")


def test_scoring_outlasts_lost_topics_and_learning_goes_on_where_it_can(settings, tmp_path):
    create_topics(settings, partitions=1)
    show(settings, range(5))
    with RunningWorker(settings, settings.state_dir, "ingest", "join", "train", "score", "--port", 0) as worker:
        url = ready(worker)
        learned(settings, 5)

        delete(settings, "impressions")
        wait_for(lambda: "--prefix. Trying again" in worker.log, "ingest to wait for its topic")
        assert call(f"{url}/v1/score", request(99, 5))[0] == 200
        with pytest.raises(PctrError, match=f"no topic {settings.prefix}impressions"):
            read_status(settings)

        # Fewer than before, so the join would ignore ingest's reports if their offsets fell.
        create_topics(settings, partitions=1)
        show(settings, [6, 7])
        status = learned(settings, 7)
        assert status["resets"] == {f"{settings.prefix}impressions (ingest)": 1}
        assert f"DATA LOST: {settings.prefix}impressions[0] has been deleted and made again" in worker.log

        delete(settings, "checkpoints")
        create_topics(settings, partitions=1)
        refusals = [f"made again since {role} wrote" for role in ("ingest", "join", "train")]
        wait_for(lambda: all(refusal in worker.log for refusal in refusals), "each role to refuse")
        with pytest.raises(PctrError, match="checkpoints has been emptied or made again"):
            read_status(settings)
        assert call(f"{url}/v1/score", request(99, 5))[0] == 200
        assert worker.stop() == 0
    output("model", "export", tmp_path / "saved", settings=settings)

    delete(settings, "requests")
    with RunningWorker(settings, tmp_path / "new", "score", "--port", 0) as worker:
        assert call(f"{ready(worker)}/v1/score", request(99, 5))[0] == 200


def test_catching_up_reads_a_remade_topic_from_its_start_and_then_fails(settings):
    create_topics(settings, partitions=1)
    show(settings, range(3))
    output("run", "ingest", "--until-caught-up", settings=settings)
    delete(settings, "requests")
    create_topics(settings, partitions=1)
    send(settings, "requests", [request(number, number) for number in range(3, 6)])

    result = pctr("run", "ingest", "--until-caught-up", settings=settings)

    assert result.returncode == 1
    assert "a topic had been truncated or made again" in result.stderr
    assert read_status(settings)["events"]["requests"]["read"] == 6

    # A commit that is under way can land in a new checkpoints topic, without those of the other tasks.
    with closing(Checkpoints(settings, Cluster(settings))) as checkpoints:
        checkpoint = checkpoints.refresh(past_open_transactions=True).of("ingest")[0]
    delete(settings, "checkpoints")
    create_topics(settings, partitions=1)
    names = TopicNames.of(settings)
    Transactor(settings, f"{settings.prefix}test", [names.checkpoints]).commit([checkpoint.as_record(names)])
    with pytest.raises(PctrError, match="checkpoints has been emptied or made again"):
        read_status(settings)


def test_workers_with_copies_of_one_state_folder_share_the_work_and_keep_their_names(settings, tmp_path):
    create_topics(settings, partitions=2)
    admin, group = AdminClient(client_config(settings)), f"{settings.prefix}ingest"

    def members():
        found = admin.describe_consumer_groups([group])[group].result().members
        return {member.group_instance_id for member in found if member.assignment.topic_partitions}

    with RunningWorker(settings, tmp_path / "first", "ingest") as first:
        status_when(settings, lambda status: status["processes"]["ingest"]["committed_ms"], "the first worker")
        with RunningWorker(settings, shutil.copytree(first.state_dir, tmp_path / "copy"), "ingest") as second:
            names = wait_for(lambda: len(found := members()) == 2 and found, "both to have partitions", timeout_s=30)
            for partition in 0, 1:
                send(settings, "requests", [request(partition, 0)], partition)
            status_when(settings, lambda status: status["events"]["requests"]["read"] == 2, "both to work")
    assert {(worker.state_dir / "ingest/instance-id").read_text() for worker in (first, second)} == names

import socket
import time
from dataclasses import astuple

import pytest
from confluent_kafka import KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from msgspec.structs import replace

from pipeline.config.settings import Settings, Topics
from pipeline.errors import PctrError
from pipeline.kafka.catalogue import catalogue
from pipeline.kafka.clients import Cluster, client_config, consumer, producer
from pipeline.kafka.topics import TopicNames, check_topics, create_topics, require_topics
from pipeline.system.processes import free_port
from tests.support.commands import pctr, refusal


def make_by_hand(settings, name, partitions=1, changes=None):
    """One of pctr's topics, as the catalogue has it but for `changes`."""
    (spec,) = (spec for spec in catalogue().topics if spec.name == name)
    config = {setting: str(value) for setting, value in (spec.config | (changes or {})).items()}
    Cluster(settings).create([NewTopic(settings.prefix + name, partitions, config=config)])
    return settings.prefix + name


def eventually(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_create_makes_every_topic_once_and_check_is_content(settings):
    assert pctr("topics", "check", settings=settings).returncode == 1

    first = pctr("topics", "create", "--partitions", 2, settings=settings)
    assert (first.returncode, first.stdout.count("Created"), first.stderr) == (0, len(catalogue().topics), "")
    second = pctr("topics", "create", "--partitions", 3, settings=settings)
    assert (second.returncode, second.stdout) == (0, "The topics are ready.\n")
    assert "stays at 2" in second.stderr

    names = TopicNames.of(settings)
    single = {names.models, names.weights, names.releases, names.checkpoints, names.dead_letters}
    expected = {name: 1 if name in single else 2 for name in astuple(names)}
    assert Cluster(settings).partition_counts(astuple(names)) == expected
    checked = pctr("topics", "check", "--bootstrap-servers", settings.bootstrap_servers, "--prefix", settings.prefix)
    assert (checked.returncode, checked.stdout) == (0, "The topics are ready.\n")


def test_a_missing_topic_is_named_with_the_command_that_makes_it(settings):
    missing = rf"no topic {settings.prefix}requests.*`pctr topics create`"
    with pytest.raises(PctrError, match=missing):
        require_topics(settings)
    with pytest.raises(PctrError, match=missing):
        Cluster(settings).end_offsets([TopicNames.of(settings).requests])


def test_a_missing_internal_topic_follows_its_siblings(settings):
    make_by_hand(settings, "instances", partitions=3)
    create_topics(settings, partitions=1)
    names = TopicNames.of(settings)
    counts = Cluster(settings).partition_counts([names.by_user, names.join_changelog, names.requests])
    assert list(counts.values()) == [3, 3, 1]


def test_unequal_internal_partitions_are_refused_with_the_way_to_rescale(settings):
    make_by_hand(settings, "by-user", partitions=2)
    make_by_hand(settings, "instances", partitions=1)
    create_topics(settings, partitions=1)
    with pytest.raises(PctrError, match=r"by-user has 2.*instances has 1\. To rescale.*--prefix"):
        require_topics(settings)


def test_someone_elses_input_is_made_only_when_allowed(settings):
    theirs = f"{settings.prefix}theirs"
    settings = replace(settings, topics=Topics(impressions=theirs))
    assert theirs not in create_topics(settings, partitions=1)
    with pytest.raises(PctrError, match=rf"no topic {theirs}\. Check topics\.impressions"):
        require_topics(settings)

    settings = replace(settings, topics=Topics(impressions=theirs, write_overridden_inputs=True))
    assert create_topics(settings, partitions=1) == [theirs]
    require_topics(settings)


@pytest.mark.parametrize(
    ("name", "setting", "value", "fatal"),
    [
        ("join-changelog", "cleanup.policy", "delete", True),
        ("weights", "cleanup.policy", "compact,delete", True),
        ("join-changelog", "delete.retention.ms", 1000, False),
        ("instances", "cleanup.policy", "compact", True),
        ("by-user", "max.message.bytes", 500_000, True),
        ("requests", "cleanup.policy", "compact", False),
        ("by-user", "retention.ms", 3_600_000, False),
        ("instances", "retention.bytes", 10**9, False),
        ("models", "min.compaction.lag.ms", 0, False),
    ],
)
def test_a_setting_that_can_lose_records_is_caught(settings, name, setting, value, fatal):
    topic = make_by_hand(settings, name, changes={setting: value})
    (problem,) = (problem for problem in check_topics(settings) if problem.message.startswith(topic))
    assert problem.message.startswith(f"{topic} has {setting}={value}, so ")
    assert problem.fatal == fatal


def test_longer_retention_is_no_problem_and_advice_stops_nothing(settings):
    make_by_hand(settings, "requests", changes={"retention.ms": -1})
    short = make_by_hand(settings, "impressions", changes={"retention.ms": 3_600_000})
    result = pctr("topics", "create", "--partitions", 1, settings=settings)
    (advice,) = (line for line in result.stdout.splitlines() if line.startswith(("advice", "error")))
    assert advice.startswith(f"advice: {short} has retention.ms")
    assert result.returncode == 0
    require_topics(settings)


def test_models_split_over_partitions_are_refused(settings):
    make_by_hand(settings, "models", partitions=2)
    result = pctr("topics", "create", "--partitions", 1, settings=settings)
    assert result.returncode == 1
    assert f"error: {settings.prefix}models has 2 partitions" in result.stdout


def test_an_open_transaction_holds_the_committed_end_and_an_aborted_one_is_never_read(settings):
    topic, cluster = make_by_hand(settings, "instances"), Cluster(settings)
    writer = producer(settings, **{"transactional.id": f"{settings.prefix}writer"})
    writer.init_transactions(30)
    writer.begin_transaction()
    writer.produce(topic, b"aborted")
    writer.flush(10)
    assert cluster.end_offsets([topic]) == {(topic, 0): 0}
    assert cluster.end_offsets([topic], committed=False) == {(topic, 0): 1}

    writer.abort_transaction(10)
    writer.begin_transaction()
    writer.produce(topic, bytes(900_000))
    writer.commit_transaction(10)
    eventually(lambda: cluster.end_offsets([topic]) == {(topic, 0): 4})
    reader = consumer(settings)
    reader.assign([TopicPartition(topic, 0, 0)])
    assert reader.poll(10).value() == bytes(900_000)
    assert reader.poll(10).error().code() == KafkaError._PARTITION_EOF
    reader.close()


def test_deleted_records_are_reported_and_not_skipped(settings):
    topic = make_by_hand(settings, "requests")
    writer, admin = producer(settings), AdminClient(client_config(settings))
    for value in (b"0", b"1", b"2"):
        writer.produce(topic, value)
    writer.flush(10)
    for answer in admin.delete_records([TopicPartition(topic, 0, 2)]).values():
        answer.result()
    assert Cluster(settings).start_offsets([topic]) == {(topic, 0): 2}
    reader = consumer(settings)
    reader.assign([TopicPartition(topic, 0, 0)])
    assert reader.poll(10).error().code() == KafkaError._AUTO_OFFSET_RESET
    reader.close()


def test_a_topic_made_again_has_a_new_id(settings):
    topic, cluster, admin = make_by_hand(settings, "models"), Cluster(settings), AdminClient(client_config(settings))
    first = cluster.topic_id(topic)
    assert cluster.topic_id(topic) == first
    admin.delete_topics([topic])[topic].result()
    eventually(lambda: not cluster.existing([topic]))
    make_by_hand(settings, "models")
    assert cluster.topic_id(topic) != first


def test_one_dead_address_among_the_bootstrap_servers_does_no_harm(settings):
    servers = f"127.0.0.1:{free_port()}, {settings.bootstrap_servers}"
    assert Cluster(replace(settings, bootstrap_servers=servers)).broker_count >= 1


def test_an_address_where_nothing_listens_is_one_line():
    address = f"localhost:{free_port()}"
    line = refusal(pctr("topics", "check", "--bootstrap-servers", address, timeout=10))
    assert f"{address}: it is unreachable: nothing listens there" in line


def test_a_server_that_never_answers_is_given_up_within_ten_seconds():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        began = time.monotonic()
        with pytest.raises(PctrError, match="does not answer"):
            Cluster(Settings(bootstrap_servers=f"127.0.0.1:{mute.getsockname()[1]}"))
        assert time.monotonic() - began < 10

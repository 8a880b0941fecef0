import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from confluent_kafka import TopicPartition

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.kafka.clients import Cluster, consumer, producer
from pipeline.kafka.local_broker import LocalBroker
from pipeline.kafka.topics import check_topics, create_topics
from pipeline.system.processes import free_port, spawn, stop
from tests.support.commands import PCTR, pctr, refusal

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Shared, because formatting a folder takes longer than starting on one. Its name is awkward on purpose."""
    return tmp_path_factory.mktemp("broker") / "données, 1"


@contextmanager
def broker_command(data_dir, **variables):
    arguments = [*PCTR, "broker", "--data-dir", data_dir, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with spawn(arguments, process_group=0, env=os.environ | variables, **pipes) as command:
        try:
            yield command, command.stdout.readline().strip()
        finally:
            stop([command], 20)


def has_ended(process):
    try:
        process.wait(5)
    except psutil.TimeoutExpired:
        # In a container, nothing may be there to collect an orphan.
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_records_survive_a_restart_on_another_port(data_dir):
    with LocalBroker(data_dir) as broker:
        settings = Settings(bootstrap_servers=broker.address)
        create_topics(settings, partitions=1)
        writer = producer(settings)
        writer.produce("pctr.requests", b"kept")
        assert writer.flush(10) == 0
        port = free_port()
    assert not psutil.pid_exists(broker.pid)

    with LocalBroker(data_dir, port) as broker:
        reader = consumer(Settings(bootstrap_servers=broker.address))
        reader.assign([TopicPartition("pctr.requests", 0, 0)])
        assert reader.poll(10).value() == b"kept"
        reader.close()


def test_a_running_broker_is_on_loopback_only_and_keeps_its_folder_to_itself(data_dir):
    with LocalBroker(data_dir) as broker:
        sockets = psutil.Process(broker.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        assert "in use by another broker" in refusal(pctr("broker", "--data-dir", data_dir, "--port", 0))
        assert Cluster(Settings(bootstrap_servers=broker.address)).broker_count == 1


def test_once_fetched_kafka_starts_without_a_network(data_dir):
    with LocalBroker(data_dir):
        pass
    dead_end = f"http://127.0.0.1:{free_port()}"
    with broker_command(data_dir, https_proxy=dead_end, no_proxy="") as (_, address):
        assert Cluster(Settings(bootstrap_servers=address)).broker_count == 1


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.killpg, signal.SIGINT, 0), (os.kill, signal.SIGTERM, 0), (os.kill, signal.SIGKILL, -signal.SIGKILL)],
    ids=["ctrl-c", "sigterm", "kill-9"],
)
def test_no_java_is_left_behind(data_dir, send, number, status):
    with broker_command(data_dir) as (command, _):
        (java,) = psutil.Process(command.pid).children()
        send(command.pid, number)
        assert command.wait(20) == status
        assert has_ended(java)
        assert "Traceback" not in command.stderr.read()


def test_a_broker_that_dies_fails_the_command(data_dir):
    with broker_command(data_dir) as (command, _):
        psutil.Process(command.pid).children()[0].kill()
        assert command.wait(10) == 1
        assert "Kafka was killed by signal 9" in command.stderr.read()


def test_a_port_in_use_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"{port}: address already in use" in refusal(pctr("broker", "--data-dir", tmp_path, "--port", port))


def test_a_folder_of_other_files_is_left_untouched(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    assert "thesis.tex" in refusal(pctr("broker", "--data-dir", tmp_path, "--port", 0))
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    ("version", "cause"), [(None, "none was found"), ("1.8.0_392", "Java 8"), ("21.0.2", "Java 21")]
)
def test_a_missing_or_old_java_says_what_to_install(tmp_path, version, cause):
    if version:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        (tmp_path / "java").chmod(0o755)
    line = refusal(pctr("broker", "--data-dir", tmp_path / "data", "--port", 0, PATH=str(tmp_path), JAVA_HOME=""))
    assert cause in line
    assert "Install Java 25" in line


def test_a_failed_download_is_one_line_and_leaves_nothing_half_fetched(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "example.invalid")
    with pytest.raises(PctrError, match=r"^Could not fetch Apache Kafka .* try again\.$"):
        LocalBroker(tmp_path / "data").start()
    assert not list(tmp_path.rglob("kafka-4*"))


def test_a_property_that_kafka_refuses_is_named(data_dir):
    with pytest.raises(PctrError, match=r"^Kafka .*num\.io\.threads.*kafka\.log\.$"):
        LocalBroker(data_dir, properties={"num.io.threads": "many"}).start()


def test_on_three_brokers_topics_are_replicated_three_times(tmp_path):
    controller = f"127.0.0.1:{free_port()}"
    shared = {"cluster.id": "three-brokers-00000000", "controller.quorum.voters": f"1@{controller}"}

    def node(number):
        port = free_port()
        listener = f"PLAINTEXT://127.0.0.1:{port}"
        own = {"listeners": listener, "process.roles": "broker"}
        if number == 1:
            own = {"listeners": f"{listener},CONTROLLER://{controller}"}
        return LocalBroker(tmp_path / str(number), port, shared | own | {"node.id": str(number)})

    brokers = [node(number) for number in (1, 2, 3)]
    with ExitStack() as running:
        # The controller stops last, because the others wait for its leave.
        for broker in brokers:
            running.callback(broker.stop)
        # The threads end while their brokers have to live on.
        with ThreadPoolExecutor() as pool:
            list(pool.map(LocalBroker.start, brokers))
        settings = Settings(bootstrap_servers=brokers[2].address)
        made = create_topics(settings, partitions=2)
        cluster = Cluster(settings)
        topics = cluster.existing(made).values()
        assert {len(partition.replicas) for topic in topics for partition in topic.partitions.values()} == {3}
        assert {cluster.topic_config(name)["min.insync.replicas"] for name in made} == {"2"}
        assert check_topics(settings) == []

"""One real Kafka for all the live tests, each of which gets topics of its own."""

import os
import uuid

import docker
import pytest

from pipeline.adapters.broker import LocalBroker
from pipeline.settings import Settings
from tests.live.secured import secured_kafka


def docker_answers():
    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


@pytest.fixture(scope="session")
def kafka_address(tmp_path_factory):
    """The broker named by TEST_KAFKA, else one in a container, else one on this machine's Java."""
    if address := os.environ.get("TEST_KAFKA"):
        yield address
    elif docker_answers():
        from testcontainers.community.kafka import KafkaContainer

        container = KafkaContainer().with_kraft()
        container.with_envs(
            KAFKA_AUTO_CREATE_TOPICS_ENABLE="false",
            KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS="1",
            KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR="1",
            KAFKA_TRANSACTION_STATE_LOG_MIN_ISR="1",
            KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS="1000",
        )
        with container:
            yield container.get_bootstrap_server()
    else:
        with LocalBroker(tmp_path_factory.mktemp("kafka")) as broker:
            yield broker.address


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    """A second broker. `secured.settings(mode, prefix)` connects to it in each of `tests.live.secured.MODES`."""
    with secured_kafka(tmp_path_factory.mktemp("secured")) as kafka:
        yield kafka


@pytest.fixture
def prefix():
    return f"test-{uuid.uuid4().hex[:12]}."


@pytest.fixture
def settings(kafka_address, prefix, tmp_path):
    """Settings for topics that do not exist yet."""
    return Settings(bootstrap_servers=kafka_address, prefix=prefix, state_dir=str(tmp_path / "state"))
